from contextlib import suppress

import numpy as np
import pytest
import yaml
from arms import one_joint_urdf, vendor_arm, vendor_files
from hypothesis import given, settings
from hypothesis import strategies as st

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.report import report
from tempopt_ros.robot.robot import Robot

MASS = '<link name="arm"><inertial><mass value="1"/></inertial></link>'
LIMIT = 'lower="-2" upper="2" velocity="3" effort="50"'


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limites é")

    def load(*texts, kind="revolute", limit=LIMIT, extra=""):
        paths = [folder / f"{number}.yaml" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return Robot.from_xml(one_joint_urdf(kind, limit, extra).replace('<link name="arm"/>', MASS), limits=paths)

    return load


def entry(keys):
    return f"joint_limits:\n  j: {{{keys}}}\n"


@pytest.mark.parametrize(
    "text",
    [
        entry("has_jerk_limits: true, max_jerk: 1000.0"),
        entry("has_jerk_limits: True, max_jerk: 1000"),
        entry("has_jerk_limits: 'true', max_jerk: '1000'"),
        entry("has_jerk_limits: null, max_jerk: 1e3"),
        "\ufeff# à vérifier\r\njoint_limits:\r\n  j:\r\n    max_jerk: 1E+3  # rad/s³\r\n",
        "robot_description_planning:\n  joint_limits: {j: {max_jerk: 1000}}",
        "/**:\n  ros__parameters:\n    joint_limits: {j: {max_jerk: 1000}}\n/**:\n  ros__parameters: {rate: 5}",
        "move_group:\n  ros__parameters:\n    robot_description_planning.joint_limits: {j: {max_jerk: 1000}}",
    ],
)
def test_every_shape_gives_the_same_limit(load, text):
    assert load(text).limits.jerk == [1000]


@pytest.mark.parametrize(
    ("keys", "kind", "value"),
    [
        ("has_velocity_limits: true, max_velocity: 9", "velocity", 3),
        ("has_velocity_limits: false, max_velocity: 1", "velocity", 3),
        ("has_velocity_limits: true, max_velocity: !degrees 90", "velocity", np.pi / 2),
        ("max_velocity: 2, min_velocity: -1", "velocity", 1),
        ("has_acceleration_limits: false, max_acceleration: 0", "acceleration", 1),
        ("has_acceleration_limits: true, max_acceleration: .inf", "acceleration", 1),
        ("max_acceleration: .nan", "acceleration", 1),
        ("max_acceleration: 5, has_deceleration_limits: true, max_deceleration: -4", "acceleration", 4),
        ("max_acceleration: 5", "jerk", 100),
        ("has_effort_limits: true, max_effort: 20", "torque", 20),
        ("has_position_limits: false, min_position: -1, max_position: 1", "upper", 1),
        ("has_position_limits: false, min_position: 0, max_position: 0", "upper", 2),
        ("min_position: -3", "lower", -2),
        ("has_soft_limits: true, soft_lower_limit: -1.5", "lower", -1.5),
        ("has_soft_limits: false, soft_lower_limit: -1.5", "lower", -2),
    ],
)
def test_what_each_key_does(load, keys, kind, value):
    assert getattr(load(entry(keys)).limits, kind) == pytest.approx([value])


def test_the_tightest_value_wins_in_any_order_and_the_report_says_whose(load):
    first = entry("max_velocity: 2, max_acceleration: 9") + "default_velocity_scaling_factor: 0.1"
    second = entry("max_velocity: 4, max_acceleration: 6") + "default_velocity_scaling_factor: 0.5"
    soft = '<safety_controller soft_lower_limit="-1.9" soft_upper_limit="2.5" k_velocity="1"/>'
    for robot in (load(second, first, extra=soft), load(first, second, extra=soft)):
        limits = robot.limits
        assert np.r_[limits.lower, limits.upper, limits.velocity, limits.acceleration].tolist() == [-1.9, 2, 2, 6]
        assert (limits.velocity_scale, limits.acceleration_scale) == (0.1, 1)
    lines = [" ".join(line.split()) for line in report(robot).splitlines()]
    assert "j revolute -1.9 [1] 2 URDF 2 [2] 6 [3] 120 default 50 URDF" in lines
    assert [line[-6:] for line in lines if line.startswith("[")] == [" limit", "0.yaml", "1.yaml"]
    assert "0.yaml gives j a looser velocity limit than the URDF" in report(load(second))


def test_missing_limits_get_finite_defaults_and_one_note_each(load):
    turning, sliding = load(kind="continuous", limit=""), load(kind="prismatic", limit='upper="1" velocity="0"')
    for robot, defaults in [(turning, [0.5, 1, 20]), (sliding, [0.1, 0.25, 5])]:
        assert np.r_[robot.limits.velocity, robot.limits.acceleration, robot.limits.jerk].tolist() == defaults
        for kind in ("velocity", "acceleration", "jerk", "effort"):
            assert sum(f"no {kind} limit" in note for note in robot.notes) == 1
    assert np.r_[turning.limits.lower, turning.limits.upper, turning.limits.torque].tolist() == [-np.inf, *[np.inf] * 2]


def test_a_continuous_joint_ignores_the_urdfs_range_but_not_a_files(load):
    assert load(kind="continuous").limits.continuous.all()
    assert not load(entry("min_position: -4, max_position: 4"), kind="continuous").limits.continuous.any()
    with pytest.raises(PlanningError, match="both a lower and an upper"):
        load(entry("max_position: 4"), kind="continuous")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("joint_limits: {other: {max_velocity: 1}}", "matches no joint: it names other, but the chain has j"),
        ("joint_limits: [j]", "joint_limits must look like"),
        ("joint_limits: {j: 3}", "expected keys"),
        ("joint_limits:\n  k: {}\nj: {max_velocity: 1}", "'j' is outside the joint_limits section"),
        (entry("") + "joint_limits.j.max_velocity: 1", "outside the joint_limits section"),
        (entry("max_acceleraton: 1"), "did you mean 'max_acceleration'"),
        (entry("max_velocity: '1,5'"), "max_velocity must be a number"),
        (entry("max_velocity: true"), "max_velocity must be a number"),
        (entry("max_velocity: -1"), "joint 'j': max_velocity must be above 0"),
        (entry("max_velocity: 1e-30"), "j cannot move"),
        (entry("has_jerk_limits: true, max_jerk: 0"), "max_jerk must be above 0"),
        (entry("has_jerk_limits: true, max_jerk: .nan"), "max_jerk must be above 0"),
        (entry("has_jerk_limits: maybe"), "true or false"),
        (entry("min_position: 3"), r"j cannot move: its range is from 3 \(.*0.yaml\) to 2 \(URDF\)"),
        (entry("min_position: .inf"), "j cannot move"),
        (entry("") + "default_velocity_scaling_factor: 10", "from 0 to 1"),
        (entry("") + "default_velocity_scaling_facto: 0.1", "did you mean"),
    ],
)
def test_refusals_name_the_cause(load, text, cause):
    with pytest.raises(PlanningError, match=cause) as refusal:
        load(text)
    assert refusal.value.code is Code.INVALID_FILE


def test_what_is_not_used_is_mentioned(load):
    notes = "\n".join(load(entry("colour: red, has_jerk_limits: true") + "  jj: {max_velocity: 1}").notes)
    assert all(part in notes for part in ("unknown key 'colour'", "but no max_jerk", "does not have: jj"))


def test_vendors_files(shared):
    ur5e, iiwa, gen3 = (vendor_arm(shared, name).limits for name in ("ur5e", "iiwa14", "gen3"))
    assert np.r_[ur5e.velocity, ur5e.acceleration] == pytest.approx([np.pi] * 6 + [5] * 6)
    assert iiwa.velocity.min() == pytest.approx(1.309, abs=1e-3)
    assert np.isinf(iiwa.torque).all()
    assert gen3.continuous.tolist() == [True, False] * 3 + [True]
    assert (gen3.velocity_scale, gen3.acceleration_scale) == (0.1, 0.1)


@pytest.mark.parametrize(
    ("name", "file", "cause"),
    [
        ("fr3", "franka_description/robots/fr3/joint_limits.yaml", "input for a vendor's xacro"),
        ("fr3", "franka_fr3_moveit_config/config/fr3_ros_controllers.yaml", "no joint_limits section"),
        ("gen3", "kortex_description/arms/gen3/7dof/config/joint_limits.yaml", "parallel lists"),
    ],
)
def test_other_schemas_are_refused_by_name(shared, name, file, cause):
    files = vendor_files(shared, name)
    with pytest.raises(PlanningError, match=cause):
        Robot.from_urdf(**files | {"limits": files["package_dirs"][0] / file})


KEYS = st.sampled_from(
    [f"{side}_{kind}" for side in ("min", "max") for kind in ("position", "velocity", "acceleration", "jerk", "effort")]
    + [f"has_{kind}_limits" for kind in ("position", "velocity", "jerk", "soft")]
    + ["j", "joint_limits", "default_velocity_scaling_factor", "soft_upper_limit"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(VALUES | st.dictionaries(KEYS, VALUES, max_size=3).map(lambda keys: {"joint_limits": {"j": keys}}))
def test_no_file_loosens_the_urdf_or_raises_anything_else(load, content):
    with suppress(PlanningError):
        limits = load(yaml.safe_dump(content)).limits
        assert -2 <= limits.lower < limits.upper <= 2
        assert 0 < limits.velocity <= 3
        assert 0 < limits.torque <= 50
        assert 0 < limits.acceleration * limits.jerk < np.inf


PILZ = "cartesian_limits: {max_trans_vel: 0.4, max_trans_acc: 2, max_trans_dec: -3, max_rot_vel: 1.5}\n"


def test_cartesian_limits_are_kept_and_the_tightest_wins(load):
    assert load(entry("max_jerk: 9")).limits.cartesian is None
    assert load(PILZ).limits.cartesian == (0.4, 2, 3, 1.5)
    assert load(entry("max_jerk: 9") + PILZ.replace("}", ", max_rot_acc: 9}")).limits.cartesian == (0.4, 2, 3, 1.5)
    robot = load(PILZ, "/**: {ros__parameters: {robot_description_planning.cartesian_limits.max_trans_vel: 0.1}}")
    assert robot.limits.cartesian == (0.1, 2, 3, 1.5)
    assert "max_trans_vel 0.1 [" in report(robot)


def test_cartesian_limits_may_be_given_in_part(load):
    robot = load("cartesian_limits: {max_trans_vel: '0.2', max_trans_acc: }")
    assert robot.limits.cartesian == (0.2, np.inf, np.inf, np.inf)
    assert "max_trans_vel 0.2 [" in report(robot)
    assert "max_trans_acc" not in report(robot)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cartesian_limits: {max_rot_vel: 1}", "also needs max_trans_vel"),
        (PILZ.replace("0.4", "0"), "max_trans_vel must be above 0"),
        (PILZ.replace("max_rot_vel", "max_rot_speed"), "did you mean 'max_rot_vel'"),
        (PILZ.replace("limits", "limit"), "did you mean 'cartesian_limits'"),
        ("cartesian_limits:\nmax_trans_vel: 1", "outside the cartesian_limits"),
        ("default_velocity_scaling_factor: '0,5'", "such as 1.5, not '0,5'"),
        ("joint_limits: {j: {max_velocity: 0,5}}", "needs a point, not a comma"),
        ("default_robot_padding: 0.02", "default_robot_padding is 0.02"),
        ("default_robot_pading: 0.02", "did you mean 'default_robot_padding'"),
        ("robot_description_planning: {default_robot_scale: 1.1}", "default_robot_scale is 1.1"),
        ("robot_description_planning.default_attached_padding: 0.01", "default_attached_padding is 0.01"),
        ("default_object_padding: 0.01", "default_object_padding is 0.01"),
        ("default_robot_link_padding: {base: 0, arm: 0.03}", "default_robot_link_padding is 0.03"),
        ("robot_description_planning.default_robot_link_scale.arm: 2", "default_robot_link_scale is 2"),
    ],
)
def test_a_setting_that_cannot_be_kept_is_refused(load, text, cause):
    with pytest.raises(PlanningError, match=cause):
        load(entry("max_jerk: 9") + text)


def test_padding_that_changes_nothing_is_accepted(load):
    assert load(entry("max_jerk: 9") + "default_robot_padding: 0.0\ndefault_robot_scale: 1").limits.jerk == [9]
