"""Tools: their centre point, collision geometry and mass."""

import copy
import pickle

import numpy as np
import pinocchio as pin
import pytest
from contacts import OWN, Judge, box_mesh, random_shape

from tempopt_ros import Box, Compound, Cylinder, Plane, Planner, PlanningError, PoseGoal, Robot, Scene, Sphere, Tool
from tempopt_ros.files.problems import read_problems
from tempopt_ros.plots.surfaces import of_links, placed
from tempopt_ros.robot.dynamics import Dynamics

DEMO = Robot.demo()
CUP = Tool((0.05, 0, 0.15), (1, 2, 0, 6), Cylinder(0.02, 0.14, position=(0, 0, 0.07)), mass=0.4)
WITH_CUP = DEMO.with_tool(CUP)


def test_the_tip_is_the_tool_centre_point_and_the_bare_robot_stays_as_it_was():
    offset = pin.XYZQUATToSE3(np.r_[0.05, 0, 0.15, np.array([1, 2, 0, 6]) / np.sqrt(41)]).homogeneous
    assert WITH_CUP.tip == "tcp"
    assert WITH_CUP.pose(DEMO.home) == pytest.approx(DEMO.pose(DEMO.home) @ offset)
    assert DEMO.with_tool(CUP, "hand").pose(DEMO.home) == pytest.approx(DEMO.pose(DEMO.home, "hand") @ offset)
    assert "tcp" not in DEMO.links


def test_a_line_and_its_speed_are_those_of_the_centre_point():
    start = WITH_CUP.pose(DEMO.home)[:3, 3]
    turned = pin.Quaternion(pin.exp3(np.array([0, 0, 0.6])) @ WITH_CUP.pose(DEMO.home)[:3, :3]).coeffs()
    goal = PoseGoal(np.add(start, (0, 0.15, 0)), turned, line=True, max_tool_speed=0.1)
    trajectory = Planner(WITH_CUP, timeout=300).plan(DEMO.home, goal)
    times = np.linspace(0, trajectory.duration, 200)
    path = np.array([(DEMO.pose(posture) @ CUP.pose)[:3, 3] for posture in trajectory.at(times).position])
    assert path[-1] == pytest.approx(goal.position, abs=1e-3)
    assert np.abs(path - start)[:, [0, 2]].max() < 0.002
    assert 0.09 < np.linalg.norm(np.diff(path, axis=0), axis=1).max() / times[1] < 0.101


@pytest.mark.parametrize("kind", range(7))
def test_the_shape_lies_in_the_flanges_frame_and_touches_what_coal_says(kind):
    random = np.random.default_rng(kind)
    shape = random_shape(random, kind, (0, 0.03, 0.15), 0.25)
    tooled, holding = Scene(DEMO.with_tool(Tool((0.1, 0, 0.2), (3, 1, 0, 2), shape))), Scene(DEMO)
    holding.attach("tcp", shape=shape)
    for scene in (tooled, holding):
        scene.add("ground", Plane(position=(0, 0, -0.01)))
    judge, world, touches = Judge(holding), tooled.world(), 0
    for posture in random.uniform(DEMO.limits.lower, DEMO.limits.upper, (300, 7)):
        if pairs := judge.touching(posture):
            touches += all("tcp" in pair for pair in pairs)
            assert world.contact(posture)
        elif not judge.touching(posture, 0.001):
            assert world.contact(posture) is None
    assert touches


def test_a_piece_that_always_touches_a_link_does_not_excuse_the_others():
    to_flange = np.linalg.inv(DEMO.pose(DEMO.home))
    forearm = next(solid for solid in DEMO.solids if solid.link == "link5")
    collar = Sphere(0.03).transformed(to_flange @ DEMO.pose(DEMO.home, "link6"))
    hook = Sphere(0.01).transformed(to_flange @ DEMO.pose(DEMO.home, "link5") @ forearm.placement)
    assert Scene(DEMO.with_tool(Tool((0, 0, 0.1), shape=collar))).world().contact(DEMO.home) is None
    world = Scene(DEMO.with_tool(Tool((0, 0, 0.1), shape=Compound([collar, hook])))).world()
    assert world.contact(DEMO.home).link == "tcp"


def test_a_tool_is_checked_against_the_link_before_a_flange_without_geometry():
    robot = Robot.from_xml("""<robot name="r"><link name="base"/><link name="flange"/>
      <link name="arm"><collision><geometry><box size="0.4 0.05 0.05"/></geometry></collision></link>
      <joint name="a" type="continuous"><parent link="base"/><child link="arm"/><axis xyz="0 0 1"/></joint>
      <joint name="b" type="continuous"><parent link="arm"/><child link="flange"/><axis xyz="0 0 1"/>
      <origin xyz="0.3 0 0"/></joint></robot>""")
    world = Scene(robot.with_tool(Tool((0.3, 0, 0), shape=Box((0.3, 0.02, 0.02), position=(0.15, 0, 0))))).world()
    assert world.contact([0, 0]) is None
    assert world.contact([0, np.pi])[:2] == ("tcp", "arm")


def test_the_torques_are_those_of_a_urdf_with_the_same_body():
    body = """<link name="cup"><inertial><origin xyz="0 0 0.07"/><mass value="0.4"/>
      <inertia ixx="{0}" iyy="{0}" izz="{1}" ixy="0" ixz="0" iyz="0"/></inertial></link>
      <joint name="cup_mount" type="fixed"><parent link="tool"/><child link="cup"/></joint></robot>"""
    urdf = DEMO.urdf.replace("</robot>", body.format(0.4 * (3 * 0.02**2 + 0.14**2) / 12, 0.4 * 0.02**2 / 2))
    whole = pin.buildModelFromXML(urdf)
    fingers = [joint for joint, name in enumerate(whole.names) if joint and name not in DEMO.joint_names]
    model = pin.buildReducedModel(whole, fingers, pin.neutral(whole))
    q, v, a = np.random.default_rng(0).normal(size=(3, 1, 7))
    expected = pin.rnea(model, model.createData(), q[0], v[0], a[0])
    assert Dynamics(WITH_CUP).torques(q, v, a)[0] == pytest.approx(expected, abs=1e-7)


def test_without_a_shape_the_mass_is_at_the_centre_point():
    inertia = DEMO.with_tool(Tool((0, 0, 0.1), mass=2)).description.inertias["tcp"]
    assert (inertia.mass, *inertia.lever) == (2, 0, 0, 0)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda robot: pickle.loads(pickle.dumps(robot))])
def test_a_tool_survives_copies_and_follows_the_joint_that_carries_it(clone):
    shape = Compound([box_mesh(0.02, position=(0.5, 0, 0)), Sphere(0.01)])
    robot = OWN["crane"].with_tool(Tool((0.5, 0, 0), shape=shape, mass=1), "jaw")
    Scene(robot).world()
    opened = clone(robot).with_joints({"jaw_joint": 0.3})
    tip = opened.pose(robot.home)[:3, 3]
    assert tip == pytest.approx(robot.pose(robot.home)[:3, 3] + (0, 0.3, 0))
    assert pin.computeTotalMass(opened.model) == 1
    scene = Scene(opened)
    scene.add("ball", Sphere(0.005, position=tip))
    assert scene.world().contact(robot.home)[:2] == ("tcp", "ball")


def test_the_plots_draw_the_shape_where_it_is():
    robot = DEMO.with_tool(Tool((0, 0, 0.2), (1, 0, 0, 1), box_mesh((0.02, 0.04, 0.2), position=(0, 0, 0.1))))
    corners = placed(dict(of_links(robot))["tcp"], robot.description.joints["tcp"].origin).reshape(-1, 3)
    assert [*corners.min(axis=0), *corners.max(axis=0)] == pytest.approx([-0.01, -0.02, 0, 0.01, 0.02, 0.2])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Tool((0, 0)), "position must be 3 numbers"),
        (lambda: Tool((0, 0, 150)), "millimetres"),
        (lambda: Tool((0, 0, 0), (0, 0, 0, 0)), "zero quaternion"),
        (lambda: Tool((0, 0, 0), mass=-1), "mass must be from 0"),
        (lambda: Tool((0, 0, 0), name=""), "name must be text"),
        (lambda: Tool((0, 0, 0), shape="cup"), "shape must be a Box"),
        (lambda: Tool((0, 0, 0), shape=Compound([Plane()])), "plane"),
        (lambda: Tool((0, 0, 0), shape=Compound([Sphere(0.1)] * 1001)), "at most 1,000 pieces"),
        (lambda: DEMO.with_tool((0, 0, 0.1)), "must be a Tool"),
        (lambda: DEMO.with_tool(CUP, "hnad"), "did you mean 'hand'"),
        (lambda: DEMO.with_tool(CUP, DEMO.root), "does not move"),
        (lambda: WITH_CUP.with_tool(CUP), "already has a link 'tcp'"),
    ],
)
def test_a_bad_tool_is_refused(make, words):
    with pytest.raises(PlanningError, match=words):
        make()


@pytest.mark.parametrize("apart", [False, True])
def test_a_problem_file_gives_the_robot_a_tool(tmp_path, apart):
    tool = "{position: [0, 0, 0.1], link: hand, name: cup, mass: 2, shape: {type: mesh, file: cup.obj}}"
    folder = tmp_path / "tools" if apart else tmp_path
    folder.mkdir(exist_ok=True)
    (folder / "cup.obj").write_text("v 0 0 0\nv 0.03 0 0\nv 0 0.03 0\nf 1 2 3\n")
    (folder / "cup.yaml").write_text(tool)
    (file := tmp_path / "problem.yaml").write_text(
        f"robot: {{urdf: demo, tool: {'tools/cup.yaml' if apart else tool}}}\nstart: home\ngoal: {{positions: home}}"
    )
    robot, _, inputs = read_problems(file)
    assert robot.pose(DEMO.home)[:3, 3] == pytest.approx(DEMO.pose(DEMO.home, "hand")[:3] @ (0, 0, 0.1, 1))
    assert robot.description.inertias["cup"].lever == pytest.approx([0.01, 0.01, -0.1])
    assert folder / "cup.obj" in inputs


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        ("{postion: [0, 0, 1]}", "robot.tool: unknown key 'postion'; did you mean 'position'"),
        ("{position: [0, 0, 1], link: hnd}", "robot.tool: unknown frame 'hnd'"),
        ("{position: [0, 0, 1], shape: {type: box}}", "robot.tool.shape: 'size' is missing"),
        ("absent.yaml", "cannot read .*absent.yaml"),
    ],
)
def test_a_bad_tool_in_a_file_is_refused_with_its_place(tmp_path, tool, words):
    (file := tmp_path / "problem.yaml").write_text(f"robot: {{urdf: demo, tool: {tool}}}")
    with pytest.raises(PlanningError, match=words):
        read_problems(file)
