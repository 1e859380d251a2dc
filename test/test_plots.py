import numpy as np
import pinocchio as pin
import pytest
from arms import one_joint
from matplotlib.text import Text
from scipy.interpolate import BPoly

from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box, Compound, Cylinder, Mesh, Plane, PointCloud, Sphere
from tempopt_ros.errors import PlanningError
from tempopt_ros.model.goals import Payload
from tempopt_ros.model.trajectory import BindingLimit, Trajectory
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
