from itertools import combinations

import numpy as np
import pinocchio as pin
import pytest
from arms import one_joint
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation, Text
from scipy.interpolate import BPoly

from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box, Compound, Cylinder, Mesh, Plane, PointCloud, Sphere
from tempopt_ros.errors import PlanningError
from tempopt_ros.model.goals import JointGoal, Payload, PoseGoal
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.steps import AnyOf, Event, Pick, Place
from tempopt_ros.model.trajectory import Action, BindingLimit, Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.plots import surfaces
from tempopt_ros.plots.motions import Motion, figure, save
from tempopt_ros.plots.samples import sample
from tempopt_ros.robot.robot import Robot


def swing(robot, size=0.4, **extras):
    q = robot.home + size * np.array([[-1], [0.2], [1]])
    return Trajectory(
        robot.joint_names, np.array([0, 0.8, 2]), q, size * np.array([[0], [1], [0]]) + 0 * q, 0 * q, **extras
    )


def area(triangles):
    return np.linalg.norm(np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)), axis=1).sum() / 2


def test_curves_show_the_trajectory():
    robot = Robot.demo()
    trajectory = swing(robot)
    plain, loaded = sample(Scene(robot), [Motion(trajectory), Motion(trajectory, payload=Payload(2))])
    knots = np.stack([trajectory.positions, trajectory.velocities, trajectory.accelerations], axis=1)
    curve = BPoly.from_derivatives(trajectory.times, knots)
    assert plain.jerk == pytest.approx(curve(plain.time, 3), abs=0.05)
    assert loaded.time == pytest.approx(plain.time + 2)

    model, data = robot.model, robot.model.createData()
    jacobian = pin.computeFrameJacobian(
        model, data, plain.position[0], model.getFrameId("tool"), pin.LOCAL_WORLD_ALIGNED
    )
    assert loaded.torque[0] - plain.torque[0] == pytest.approx(2 * 9.81 * jacobian[2], abs=1e-6)
    travelled = np.linalg.norm(np.diff(plain.tool, axis=0), axis=1)
    assert travelled / np.diff(plain.time) == pytest.approx(
        (plain.tool_speed[1:] + plain.tool_speed[:-1]) / 2, abs=0.01
    )


def test_names_stay_text_and_goals_carry_their_times(tmp_path):
    scene, name = Scene(Robot.demo()), r"$\nope{$ 腕"
    cloud = np.random.default_rng(0).uniform(0.5, 0.6, (9000, 3))
    mesh = Mesh(cloud, np.arange(9000).reshape(-1, 3).repeat(2, axis=0))
    shapes = [Box((99, 99, 0.1)), Cylinder(0.1, 1), Plane((1, 0, 1)), PointCloud(cloud), Compound([Sphere(0.1), mesh])]
    for number, shape in enumerate(shapes):
        scene.add(str(number), shape)
    trajectory = swing(scene.robot, via_times=(0.8,), explanation=(BindingLimit("velocity", "joint2", 0.04),))
    page = figure(scene, Motion(trajectory, name), swing(scene.robot, -0.4), title=name, floor=-0.1)
    texts = "\n".join(text.get_text() for text in page.findobj(Text))
    assert all(part in texts for part in (f"{name} 2.00 s", "0.80 s", "4.00 s", "joint2 velocity", "40 ms"))
    save(page, tmp_path / "plan.png")
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_the_torque_is_that_of_the_load_of_the_moment():
    scene = Scene(robot := Robot.demo())
    trajectory = swing(
        robot, actions=(Action(0.0, "event", "go"), Action(0.5, "grip", "a"), Action(1.5, "release", "a"))
    )
    scene.add("a", Sphere(1e-4, position=robot.pose(trajectory.at(0.5).position)[:3, 3], mass=2))
    (task,) = sample(scene, [Motion(trajectory)])
    bare, loaded = (sample(Scene(robot), [Motion(swing(robot), payload=load)])[0] for load in (None, Payload(2)))
    holds = (task.time >= 0.5) & (task.time < 1.5)
    assert task.torque == pytest.approx(np.where(holds[:, None], loaded.torque, bare.torque), abs=1e-5)
    assert list(scene.objects) == ["a"]


def dashed(page, label):
    """Each limit that is dashed on one axes, as its value and the times between which it holds."""
    (axes,) = [each for each in page.axes if each.get_ylabel().startswith(label)]
    lines = [each for each in axes.findobj(LineCollection) if each.get_linestyle()[0][1] and each.get_linewidth() == 1]
    return [(y, begin, end) for each in lines for (begin, y), (end, _) in each.get_segments() if y > 0]


def test_a_task_shows_its_events_and_each_goals_own_limits():
    planner = Planner(robot := Robot.demo(), timeout=60)
    planner.scene.add("cube", Box((0.04, 0.04, 0.04), position=(0.5, -0.2, 0.2)))
    slot = PoseGoal((0.5, 0.2, 0.2), (0, 0, 0, 1), max_tool_speed=0.4, velocity_scale=0.5)
    carry = [Pick("cube", [PoseGoal((0.5, -0.2, 0.2), (0, 1, 0, 0))]), Event("lifted"), Place("cube", [slot])]
    trajectory = planner.plan(robot.home, [AnyOf([carry]), JointGoal(robot.home)], velocity_scale=0.8)
    page = figure(planner.scene, Motion(trajectory, options=MoveOptions(velocity_scale=0.8)))

    _, lifted, released = (event.time for event in trajectory.events)
    assert np.array(dashed(page, "tool speed")) == pytest.approx(np.array([(0.4, lifted, released)]))
    expected = [(80, 0, lifted), (50, lifted, released), (80, released, trajectory.duration)]
    assert np.array(dashed(page, "velocity")) == pytest.approx(np.array(expected))
    texts = [text.get_text() for text in page.findobj(Text)]
    assert {"grip cube", "lifted", "release cube", f"release cube at {released:.2f} s"} <= set(texts)
    assert any("7 goals" in text for text in texts)


def test_no_label_covers_another_among_300_goals_and_300_events():
    robot, times = Robot.demo(), np.linspace(0.01, 1.99, 300)
    actions = tuple(Action(time + 1e-3, "event", f"drop {number}") for number, time in enumerate(times))
    page = figure(Scene(robot), swing(robot, via_times=tuple(times), actions=actions))
    page.draw_without_rendering()
    for axes in (page.axes[0], next(each for each in page.axes if each.get_ylabel() == "events")):
        boxes = [Text.get_window_extent(label) for label in axes.findobj(Annotation)]
        assert len(boxes) >= 8 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.filterwarnings("error")
def test_a_bare_joint_that_stands_still_can_be_drawn(tmp_path):
    robot = one_joint(1, 2)
    save(figure(Scene(robot), swing(robot, 0.0)), tmp_path / "hold.svg")


def test_another_robots_trajectory_is_refused():
    with pytest.raises(PlanningError, match="joint1"):
        figure(Scene(Robot.demo()), swing(one_joint(1, 2)))


def test_surfaces_have_the_area_of_their_shapes():
    assert area(surfaces.of_shape(Box((1, 2, 3)))) == pytest.approx(22)
    assert area(surfaces.of_shape(Cylinder(1, 2))) == pytest.approx(6 * np.pi, rel=0.03)
    slab = surfaces.of_shape(Box((50, 50, 1), orientation=(0, 0, 0.3, 1)))
    assert area(surfaces.cropped(slab, np.array([-1, -1, 0]), np.array([1, 2, 1]))) == pytest.approx(6, rel=1e-4)
