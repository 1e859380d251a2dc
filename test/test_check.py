"""What `tempopt check` finds, and the files that it writes."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from parts import joint, link, urdf

from tempopt_ros import JointGoal, Planner, PlanningError, Robot
from tempopt_ros.cli import main


def ball(radius):
    return f'<sphere radius="{radius}"/>'


def turntable(span, *more):
    """The hand goes round a circle of 0.5 m, and touches the post within 0.403 rad of zero."""
    links = link("post", ball(0.1), "0.5 0 0.5"), link("arm", ball(0.01), "0 0 0.5")
    hand = link("hand", ball(0.1), "0.5 0 0.5"), joint("wrist", "arm", "hand", kind="fixed")
    return urdf(*links, *hand, joint("j", "post", "arm", span=span), *more)


# The hand turns 4 mm off its centre, just over the post. It touches within 2.16 rad of zero, and is never 2 mm away.
WRIST = urdf(
    link("post", ball(0.1), "0.2 0 0.5"),
    link("arm", ball(0.01), "0 0 0.8"),
    link("hand", ball(0.10225), "0.004 0 0.5"),
    joint("wrist", "arm", "hand", kind="fixed"),
    joint("j", "post", "arm"),
)


@pytest.fixture
def check(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options, code=0):
        (tmp_path / "r.urdf").write_text(text)
        assert main(["check", "r.urdf", "--tip", "hand", *options]) == code
        return "".join(capsys.readouterr())

    return run


def disabled(path="r.srdf"):
    entries = ElementTree.parse(path).findall("disable_collisions")
    return {(each.get("link1"), each.get("link2")): each.get("reason") for each in entries}


def test_a_pair_that_mostly_touches_and_never_parts_is_disabled_with_its_evidence(check, tmp_path):
    said = check(WRIST, "--write-srdf", "r.srdf", "--write-limits", "r.yaml")
    share = re.search(r"hand and post touch at home and in ([\d.]+)%", said)[1]
    assert float(share) == pytest.approx(100 * 2.16 / 3, abs=5)
    assert disabled() == {("arm", "hand"): "Adjacent", ("arm", "post"): "Adjacent", ("hand", "post"): "Default"}
    text = (tmp_path / "r.srdf").read_text()
    assert f"in {share}%" in text
    assert text.count("<!--") == 3
    with pytest.raises(PlanningError, match="touches"):
        Planner(Robot.from_urdf("r.urdf", "hand")).plan([0], JointGoal([2.5]))
    assert Planner(Robot.from_urdf("r.urdf", "hand", "r.srdf", "r.yaml")).plan([0], JointGoal([2.5])).duration > 0
    assert "touch" not in check(WRIST, "--srdf", "r.srdf")


def test_a_link_that_swings_through_another_in_most_postures_stays_checked(check):
    assert "may be real (this stays checked)" in check(turntable((-0.55, 0.55)), "--write-srdf", "r.srdf")
    robot = Robot.from_urdf("r.urdf", "hand", "r.srdf")
    assert 0.403 < abs(robot.home[0]) < 0.55
    with pytest.raises(PlanningError, match="hand touches post"):
        Planner(robot).plan(robot.home, JointGoal([0.0]))


def test_a_grippers_home_state_does_not_keep_the_arm_from_getting_one(check, tmp_path):
    finger = link("finger"), joint("close", "hand", "finger")
    state = '<group_state name="home" group="gripper"><joint name="close" value="0"/></group_state>'
    (tmp_path / "old.srdf").write_text(urdf(state))
    check(turntable((-3, 3), *finger), "--srdf", "old.srdf", "--write-srdf", "r.srdf")
    assert abs(Robot.from_urdf("r.urdf", "hand", "r.srdf").home[0]) > 0.403


def test_a_rare_contact_at_home_stays_checked_and_home_moves(check):
    assert "hand and post touch at home" in check(turntable((-3, 3)), "--write-srdf", "r.srdf")
    with pytest.raises(PlanningError, match="that is the robot's home, and `tempopt check` finds a free one"):
        Planner(Robot.from_urdf("r.urdf", "hand")).plan([0], JointGoal([1]))
    assert ("hand", "post") not in disabled()
    robot = Robot.from_urdf("r.urdf", "hand", "r.srdf")
    assert 0.403 < abs(robot.home[0]) < 0.5
    assert Planner(robot).scene.world().contact([0])


def test_contact_that_an_unmeasured_joint_may_cause_stays_checked(check):
    head = link("head", ball(0.1), "0.5 0 0.5"), joint("pan", "post", "head")
    assert "may be due to pan" in check(turntable((-0.55, 0.55), *head), "--write-srdf", "r.srdf")
    assert ("hand", "head") not in disabled()


@pytest.mark.parametrize(("carrier", "expected"), [("middle", "Default"), ("outer", None)])
def test_the_stages_of_a_telescope_nest_but_carriages_on_a_rail_collide(check, carrier, expected):
    links = [link(name, ball(0.1), "0 0 0.5") for name in ("outer", "middle", "hand")]
    slide = {"axis": "1 0 0", "kind": "prismatic", "span": (0, 1)}
    slides = joint("a", "outer", "middle", **slide), joint("b", carrier, "hand", **slide)
    check(urdf(*links, *slides), "--write-srdf", "r.srdf")
    assert disabled().get(("hand", "outer" if expected else "middle")) == expected


@pytest.mark.parametrize(("axis", "expected"), [("1 0 0", "Default"), ("0 1 0", None)])
def test_the_first_stage_of_a_telescope_nests_in_its_housing_but_that_of_a_gantry_does_not(check, axis, expected):
    links = [link(name, ball(0.1), "0 0 0.5") for name in ("housing", "sleeve", "stage")]
    slide = {"kind": "prismatic", "span": (0, 1)}
    slides = joint("a", "sleeve", "stage", axis="1 0 0", **slide), joint("b", "stage", "hand", axis=axis, **slide)
    check(
        urdf(*links, link("hand"), joint("bolt", "housing", "sleeve", kind="fixed"), *slides), "--write-srdf", "r.srdf"
    )
    assert disabled().get(("housing", "stage")) == expected


def test_a_given_srdf_is_kept_and_its_enabled_pairs_stay_checked(check, tmp_path):
    content = '<group name="g"><joint name="j"/></group><enable_collisions link1="hand" link2="post"/>'
    (tmp_path / "old.srdf").write_text(urdf(content))
    assert "enable_collisions" in check(turntable((-0.55, 0.55)), "--srdf", "old.srdf", "--write-srdf", "r.srdf")
    assert ("hand", "post") not in disabled()
    assert Robot.from_urdf("r.urdf", srdf="r.srdf", group="g").enabled_pairs


def test_the_floor_at_home_is_reported(check):
    parts = link("base"), link("hand", ball(0.1), "0 0 -0.4"), joint("j", "base", "hand", axis="0 1 0")
    assert "at home, hand touches the floor" in check(urdf(*parts))


def test_a_new_home_moves_only_the_joints_that_it_must(check):
    carriage = link("rail"), joint("slide", "rail", "post", axis="1 0 0", kind="prismatic", span=(-5, 5))
    check(turntable((-3, 3), *carriage), "--write-srdf", "r.srdf")
    slide, turn = Robot.from_urdf("r.urdf", "hand", "r.srdf").home
    assert slide == 0 and abs(turn) > 0.403


def test_friction_is_named_where_it_leaves_too_little_to_hold_the_arm(check):
    drive = joint("j", "base", "hand", axis="0 1 0", effort=60, more='<dynamics friction="20"/>')
    figures = r"49\.05.*, and has 60.*, of which friction takes 20"
    assert re.search(figures, check(urdf(link("base"), link("hand", at="0.5 0 0", mass=10), drive)))
    with pytest.raises(PlanningError, match=figures):
        Planner(Robot.from_urdf("r.urdf")).plan([0], JointGoal([1]))


def test_only_the_motor_that_cannot_hold_the_arm_is_switched_off(check):
    links = link("base"), link("arm", at="0.5 0 0", mass=10), link("hand", at="0.1 0 0", mass=1)
    joints = joint("no: #1", "base", "arm", axis="0 1 0", effort=30), joint("j2", "arm", "hand", axis="0 1 0", effort=9)
    said = check(urdf(*links, *joints), "--write-limits", "r.yaml")
    (need,) = re.findall(r"cannot hold the bare arm at home .* up to ([\d.]+) N·m, and has 30", said)
    assert float(need) == pytest.approx(9.81 * 5.1, rel=0.01)
    robot = Robot.from_urdf("r.urdf", "hand", limits="r.yaml")
    assert robot.limits.torque.tolist() == [np.inf, 9]
    assert Planner(robot).plan(robot.home, JointGoal([0.5, 0.5])).duration > 0


def test_only_named_files_are_written_and_never_an_input(check, tmp_path):
    text = turntable((-0.55, 0.55))
    check(text)
    assert [path.name for path in tmp_path.iterdir()] == ["r.urdf"]
    (tmp_path / "old.srdf").write_text(urdf())
    (tmp_path / "link.srdf").symlink_to("old.srdf")
    assert "also an input" in check(text, "--srdf", "old.srdf", "--write-srdf", "link.srdf", code=2)
    assert "must end in .srdf" in check(text, "--write-srdf", "r.urdf", code=2)
    assert (tmp_path / "old.srdf").read_text() == urdf()
