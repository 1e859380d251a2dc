"""Planar joints, mounts, capsules, packages, and what is said of a description."""

import pickle

import numpy as np
import pinocchio as pin
import pytest
import yaml
from parts import joint, link, urdf
from scipy.spatial.transform import Rotation

from tempopt_ros import Box, Grip, Hold, JointGoal, Planner, PlanningError, PoseGoal, Robot, Sphere
from tempopt_ros.files.problems import read_problems
from tempopt_ros.plots.motions import figure
from tempopt_ros.robot.dynamics import Dynamics

CART = link("cart", '<box size="0.4 0.4 0.2"/>', "0 0 0.1", mass=20)
ARM = link("arm", '<sphere radius="0.05"/>', "0.4 0 0", mass=1) + link("hand")
ARM += joint("shoulder", "cart", "arm", "0 0 0.5", "0 1 0") + joint("wrist", "arm", "hand", "0.4 0 0", kind="fixed")
BASE = ("base/x", "base/y", "base/theta")
CEILING = (1, 0, 0, 0)
XACRO = '<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">{}</robot>'.format


def mobile(more="", **keywords):
    base = f'<joint name="base" type="planar"><parent link="odom"/><child link="cart"/>{more}</joint>'
    return Robot.from_xml(urdf(link("odom"), CART, ARM, base), "hand", **keywords)


def virtual(more="", **keywords):
    srdf = f"""<robot name="r"><virtual_joint name="base" type="planar" parent_frame="odom" child_link="cart"/>
        <group name="base"><joint name="base"/></group>
        <group name="arm"><chain base_link="cart" tip_link="hand"/></group>
        <group name="all"><group name="base"/><group name="arm"/></group>{more}</robot>"""
    return Robot.from_xml(urdf(CART, ARM), srdf=srdf, **keywords)


@pytest.mark.parametrize("make", [mobile, virtual, lambda: virtual(group="all")])
def test_a_planar_joint_moves_as_pinocchios(make):
    robot = make()
    assert (robot.root, robot.tip, robot.joint_names) == ("odom", "hand", (*BASE, "shoulder"))
    model = pin.buildModelFromXML(urdf(CART, ARM), pin.JointModelPlanar())
    data = model.createData()
    pin.framesForwardKinematics(model, data, np.array([1.5, -2, np.cos(4), np.sin(4), 0.3]))
    assert robot.pose([1.5, -2, 4, 0.3]) == pytest.approx(data.oMf[model.getFrameId("hand")].homogeneous)


def test_the_axis_of_a_planar_joint_is_its_normal():
    pose = mobile('<axis xyz="1 0 0"/><origin xyz="0 0 1"/>').pose([0.2, 0.3, 0.5, 0], "cart")
    assert pose[:3, 3] == pytest.approx([0, 0.2, 1.3])
    assert Rotation.from_matrix(pose[:3, :3]).as_rotvec() == pytest.approx([0.5, 0, 0])


def test_a_limit_file_replaces_the_defaults_of_a_planar_joint(tmp_path):
    (path := tmp_path / "l.yaml").write_text(
        "joint_limits: {base/x: {min_position: -30, max_position: 40, max_velocity: 1}, base: {max_velocity: 1}}"
    )
    robot = mobile(limits=path)
    assert robot.limits.upper[:3].tolist() == [40, 10, np.inf]
    assert robot.limits.velocity[:3].tolist() == [1, 0.1, 0.5]
    assert [note[:19] for note in robot.notes if "no range" in note] == ["no range for base/y"]
    assert any("base/x, base/y, base/theta" in note and str(path) in note for note in robot.notes)


def test_a_base_drives_on_the_floor_and_round_an_obstacle():
    planner = Planner(mobile(), floor=0)
    planner.scene.add("crate", Box((0.3, 0.3, 0.1), position=(1, 0, 0.05)))
    trajectory = planner.plan([0, 0, 0, 0], JointGoal([2, 0, 0, 0]))
    assert np.linalg.norm(trajectory.positions[:, :2] - [1, 0], axis=1).min() > 0.35
    assert planner.scene.world(0.2).contact([0, 0, 0, 1.5]).link == "arm"
    reach = planner.plan([0, 0, 0, 0], PoseGoal((-2, 1, 0.6)))
    assert planner.robot.pose(reach.positions[-1])[:3, 3] == pytest.approx([-2, 1, 0.6], abs=2e-3)


def test_a_virtual_joint_that_is_not_planned_for_is_left_out():
    wheels = virtual('<joint_property joint_name="base" property_name="motion_model" value="diff_drive"/>')
    for robot in virtual(group="arm"), virtual(hold="base"), wheels:
        assert (robot.root, robot.joint_names, robot.other_joints) == ("cart", ("shoulder",), {})
    assert any("sideways" in note for note in wheels.notes)
    assert virtual(hold="base/x").joint_names == (*BASE[1:], "shoulder")
    assert tuple(mobile(hold="base").other_joints) == BASE


def test_a_group_state_gives_a_planar_joint_three_values():
    state = '<group_state name="home" group="all"><joint name="base" value="{}"/><joint name="shoulder" value="0.1"/>'
    assert virtual(state.format("1 2 3") + "</group_state>").home.tolist() == [1, 2, 3, 0.1]
    with pytest.raises(PlanningError, match="group_state 'home'"):
        virtual(state.format("1") + "</group_state>")


@pytest.mark.parametrize("root", ["", link("world") + joint("bolt", "world", "cart", "0 0 0.2", kind="fixed")])
def test_poses_and_gravity_follow_a_placed_robot(root):
    bare, turn = Robot.from_xml(text := urdf(CART, ARM, root), "hand"), Rotation.from_rotvec([0.3, 1.1, -0.4])
    robot = pickle.loads(pickle.dumps(bare.placed((9, 9, 9), CEILING).placed((1, 2, 3), turn.as_quat())))
    mount = pin.SE3(turn.as_matrix(), np.array([1.0, 2, 3])).homogeneous
    assert robot.pose([0.7]) == pytest.approx(mount @ bare.pose([0.7]))
    assert robot.root == "world"
    assert robot.fixed_frame("world") == pytest.approx(np.eye(4))
    model = pin.buildModelFromXML(text)
    model.gravity.linear = turn.inv().apply([0, 0, -9.81])
    q, still = np.array([[0.7]]), np.zeros((1, 1))
    expected = pin.computeGeneralizedGravity(model, model.createData(), q[0])
    assert Dynamics(robot).torques(q, still, still)[0] == pytest.approx(expected)


@pytest.mark.parametrize(("orientation", "up"), [(CEILING, (0, 0, -1)), ((0, 1, 0, 1), (1, 0, 0))])
def test_a_placed_arm_may_touch_what_it_is_mounted_on_and_nothing_else(orientation, up):
    parts = link("base"), link("turret", '<box size="0.2 0.2 0.2"/>', "0 0 0.1"), joint("j", "base", "turret")
    planner = Planner(Robot.from_xml(urdf(*parts), "turret").placed((0, 0, 2), orientation))
    size = 1 - 0.9 * np.abs(up)
    planner.scene.add("plate", Box(size, position=(0, 0, 2) - 0.049 * np.array(up)))
    assert not planner.scene.world(0).contact([0.3])
    assert planner.scene.world(1.95).contact([0.3]).other == "floor"
    planner.scene.add("lid", Box(size, position=(0, 0, 2) + 0.249 * np.array(up)))
    assert planner.scene.world().contact([0.3]).other == "lid"


def test_a_problem_file_hangs_an_arm_from_the_ceiling(tmp_path):
    content = {
        "robot": {"urdf": "demo", "placed": {"position": [0, 0, 2], "orientation": list(CEILING)}},
        "planner": {"floor": 0},
        "start": "home",
        "goal": {"position": [0.3, 0.3, 1.5]},
    }
    (path := tmp_path / "p.yaml").write_text(yaml.safe_dump(content))
    robot, (problem,), _ = read_problems(path)
    trajectory = problem.solve(planner := Planner(robot))
    x, y, z = Robot.demo().pose(trajectory.positions[-1])[:3, 3]
    assert (x, -y, 2 - z) == pytest.approx((0.3, 0.3, 1.5), abs=2e-3)
    assert figure(planner.scene, trajectory).axes[0].get_zlim()[0] > 0.5
    content["robot"]["placed"]["position"] = [0, 0]
    path.write_text(yaml.safe_dump(content))
    with pytest.raises(PlanningError, match=r"robot\.placed: position must be 3 numbers"):
        read_problems(path)


@pytest.mark.parametrize("tag", ["capsule", 'drake:capsule xmlns:drake="http://drake.mit.edu"'])
def test_a_capsule_holds_the_points_near_its_segment(tag):
    arm = link("arm", f'<{tag} radius="0.05" length="0.2"/>', "0.1 0 0", rpy="0 1.5707963268 0")
    planner = Planner(Robot.from_xml(urdf(link("base"), arm, joint("j", "base", "arm")), "arm"))
    for point in np.random.default_rng(0).uniform([-0.08, -0.06, -0.06], [0.28, 0.06, 0.06], (60, 3)):
        planner.scene.add("ball", Sphere(0.005, position=point))
        distance = np.linalg.norm(point - [np.clip(point[0], 0, 0.2), 0, 0])
        assert bool(planner.scene.world().contact([0])) == (distance < 0.055)


def package(folder, name, content=""):
    folder.mkdir(parents=True)
    (folder / "package.xml").write_text(f"<package><name> {name} </name></package>")
    (folder / "part.xacro").write_text(XACRO(content))
    return folder / "part.xacro"


def test_a_package_is_found_by_its_manifest(tmp_path):
    top = package(tmp_path / "src/cell", "cell", '<xacro:include filename="$(find parts)/part.xacro"/>')
    package(tmp_path / "vendor/a/b/main", "parts", CART + ARM)
    package(tmp_path / "vendor/parts", "impostor")
    package(tmp_path / "vendor/a/a/copy", "parts")
    (tmp_path / "vendor/a/a/COLCON_IGNORE").touch()
    (tmp_path / "vendor/loop").symlink_to(tmp_path / "vendor")
    assert Robot.from_urdf(top, "hand", package_dirs=tmp_path / "vendor").joint_names == ("shoulder",)
    with pytest.raises(PlanningError, match="cannot find the package 'parts'"):
        Robot.from_urdf(top, "hand")
    package(tmp_path / "src/parts-main", "parts", CART + ARM)
    assert Robot.from_urdf(top, "hand").joint_names == ("shoulder",)


@pytest.mark.parametrize(
    ("content", "ending"),
    [
        ("""<a b="${xacro.load_yaml('$(find lost)/a.yaml')}"/>""", "or add it to package_dirs"),
        ('<a b="$(find lost)"/>', "or add it to package_dirs"),
        ('<a b="$(arg size)"/>', "it needs the argument 'size', so add size:=VALUE to xacro_args"),
        ('<xacro:property name="p" value="${q}"/><a b="${2 * p}"/>', "name 'q' is not defined"),
        ('<xacro:include filename="absent.xacro"/>', "absent.xacro"),
        ("<xacro:gripper/>", "unknown macro name: xacro:gripper"),
    ],
)
def test_a_xacro_error_is_one_sentence_that_names_the_file(tmp_path, content, ending):
    inner = package(tmp_path / "inner", "inner", content)
    top = package(tmp_path / "top", "top", f'<xacro:include filename="{inner}"/>')
    with pytest.raises(PlanningError) as refusal:
        Robot.from_urdf(top)
    message = refusal.value.message
    assert message.startswith(f"xacro fails on {inner}")
    assert message.endswith(ending)
    assert message.count(ending) == 1
    assert "<class" not in message


def test_a_guessed_tip_is_reported():
    text = urdf(CART, ARM)
    assert any("no tip was given, so goals are for 'hand'" in note for note in Robot.from_xml(text).notes)
    assert not any(
        "tip" in note for robot in (Robot.from_xml(text, "hand"), virtual(group="arm")) for note in robot.notes
    )


@pytest.mark.parametrize(
    ("name", "role"),
    [("jaw", "stays where it is measured"), ("twin", "follows jaw"), ("wrist", "is fixed"), ("base", "is planar")],
)
def test_a_joint_outside_the_plan_is_not_called_unknown(tmp_path, name, role):
    fingers = link("a"), link("b"), joint("jaw", "hand", "a"), joint("twin", "hand", "b", more='<mimic joint="jaw"/>')
    base = link("odom"), joint("base", "odom", "cart", kind="planar")
    (tmp_path / "r.urdf").write_text(urdf(CART, ARM, *fingers, *base))
    planner = Planner(Robot.from_urdf(tmp_path / "r.urdf", "hand"))
    home = planner.robot.home

    def read(**keys):
        content = {"robot": {"urdf": "r.urdf", "tip": "hand"}, "start": "home", "goal": "home", **keys}
        (tmp_path / "p.yaml").write_text(yaml.safe_dump(content))
        read_problems(tmp_path / "p.yaml")

    requests = [
        lambda: planner.plan(home, JointGoal({name: 0})),
        lambda: planner.plan(home, JointGoal(home), constraints=[Hold(name)]),
        lambda: read(start={name: 0}),
        lambda: read(goal={"positions": {name: 0}}),
    ]
    if name != "jaw":
        planner.scene.add("ball", Sphere(0.01, position=(3, 3, 3)))
        requests += [lambda: read(other_joints={name: 0}), lambda: planner.plan(home, [Grip("ball", {name: 0})])]
    for request in requests:
        with pytest.raises(PlanningError, match=f"the joint '{name}' .*: it {role}"):
            request()
