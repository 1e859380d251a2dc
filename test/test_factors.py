"""Every factor's Jacobian against central differences of its own values, and the values against the true curve."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from scipy.spatial.transform import Rotation

from tempopt_ros import Box, Constraint, Cost, Inside, LookAt, Plane, Planner, Robot, Sphere, Trajectory, Upright
from tempopt_ros.constraints.arc import Arc
from tempopt_ros.constraints.clearance import Clearance
from tempopt_ros.constraints.clock import KnotTimes, ShortestSteps
from tempopt_ros.constraints.curve import Samples, spread_samples
from tempopt_ros.constraints.knots import KnotLayout
from tempopt_ros.constraints.limits import JointLimits
from tempopt_ros.constraints.line import StraightLine
from tempopt_ros.constraints.pose import ROTATION, TRANSLATION, Aim, Poses
from tempopt_ros.constraints.rule import Span
from tempopt_ros.constraints.speed import ToolSpeed
from tempopt_ros.constraints.torque import Effort, TorqueLimits
from tempopt_ros.constraints.tube import Tube
from tempopt_ros.em.chain import Chain
from tempopt_ros.em.sites import Sites
from tempopt_ros.robot.dynamics import Dynamics, Load
from tempopt_ros.robot.pose_error import AXIS, POSE, PoseTarget

ARM = Robot.demo()
STEPS, SIZE = 2, 23
LAYOUT = KnotLayout(7, timed=True)
TIP = ARM.pose(ARM.home)
TURNED = Rotation.from_rotvec([0.3, -0.4, 0.2]).as_matrix() @ TIP[:3, :3]
TARGET = PoseTarget(TIP[:3, 3] + 0.1, TURNED, POSE, 0.02, 0.1)
HEAVY = Dynamics(ARM, [Load(ARM.tip, 15.0, (0, 0, 0.05))])


def random_knots():
    knots = np.random.default_rng(0).uniform(-0.3, 0.3, (STEPS + 1, SIZE))
    knots[:, :7] += ARM.home
    knots[:, -1] += np.log(0.4)
    return knots


def chain_at(knots):
    return Chain(knots, np.zeros(knots.shape, np.int8))


def samples():
    return Samples(*spread_samples(np.full(STEPS, 3)))


def clearance():
    planner = Planner(ARM)
    planner.scene.add("wall", Box((0.1, 1, 1), position=(0.55, 0, 0.4)))
    return Clearance(planner.scene.world(), samples(), 0.2, np.zeros((3 * STEPS, 14)), 1.0)


def factor_of(constraint):
    span = Span(LAYOUT, random_knots(), np.array([0, STEPS]), samples(), 1.0, 1.0)
    return lambda: constraint.bind(ARM, ARM.home + 0.5).factors(span)[0]


def of_a_link(positions, rotations):
    return np.column_stack([positions[:, 0] * rotations[:, 1, 2], rotations[:, 0, 0] + positions[:, 2] ** 2])


RANGES, RATES = np.array([ARM.limits.lower, ARM.limits.upper]), np.array([ARM.limits.rates] * STEPS)
EXACT = [Aim(1, TARGET, TRANSLATION), Aim(2, TARGET._replace(mode=AXIS), ROTATION)]
LOOSE = [Aim(1, TARGET, ROTATION / 0.1), Aim(2, TARGET, TRANSLATION / 0.02)]
FACTORS = {
    "joint limits": lambda: JointLimits(chain_at(random_knots()), RANGES, RATES, np.ones((STEPS, 7, 4))),
    "effort": lambda: Effort(Dynamics(ARM, gravity=False), ARM.limits, np.ones(STEPS), 1.0, 1.0, 3),
    "torque limits": lambda: TorqueLimits(HEAVY, ARM.limits, samples(), 1.0),
    "damped torque": lambda: TorqueLimits(HEAVY, replace(ARM.limits, damping=np.full(7, 5.0)), samples(), 1.0),
    "exact poses": lambda: Poses(ARM.kinematics, LAYOUT, EXACT, True),
    "loose poses": lambda: Poses(ARM.kinematics, LAYOUT, LOOSE, False),
    "tilt": factor_of(Upright(0.2)),
    "upright": factor_of(Upright(0.2, (1, 2, 0), "link4")),
    "look at": factor_of(LookAt((0.5, 0.4, 0), 0.2, (0, 1, 1), "link6")),
    "inside a box": factor_of(Inside(Box((0.1, 0.5, 1), orientation=(1, 2, 3, 4)), "link5")),
    "inside a sphere": factor_of(Inside(Sphere(0.3, position=(0.1, 0, 0)))),
    "inside a plane": factor_of(Inside(Plane((1, 0, 1), orientation=(1, 2, 3, 4)))),
    "of a link": factor_of(Constraint(of_a_link, [-1, None], 2, "link6")),
    "of the posture": factor_of(Constraint(lambda q: np.sin(q[:, 0]) * q[:, 3], upper=1)),
    "cost": factor_of(Cost(of_a_link, 3, ARM.tip)),
    "line": factor_of(StraightLine(TARGET, 1e-3)),
    "arc": factor_of(Arc(TARGET, np.array([0.1, 0.5, 0.2]), 1e-3)),
    "tool speed": lambda: ToolSpeed(ARM.kinematics, samples(), 0.5, 1.0),
    "clock": lambda: KnotTimes(LAYOUT, np.zeros(STEPS), np.ones((STEPS, 2))),
    "shortest steps": lambda: ShortestSteps(LAYOUT, np.arange(STEPS), np.ones(STEPS)),
    "tube": lambda: Tube(LAYOUT, random_knots()[:, :7] + 0.1, np.array([0.1, 0.2]), np.arange(3)),
    "clearance": clearance,
}
BALLS = "loose poses", "tilt", "upright", "look at", "tool speed"


def linearised(name, knots):
    """A fresh factor's values, and its Jacobian on all the knots."""
    factor = FACTORS[name]()
    sites = Sites(chain_at(knots), [factor], 0.0)
    sites.linearise()
    rows, jacobian = sites.rows[factor], np.zeros((len(factor.steps), factor.count, knots.size))
    for group, step in enumerate(factor.steps):
        columns = np.arange(2 * SIZE) if factor.columns is None else factor.columns[group]
        jacobian[group][:, step * SIZE + columns] = rows.jacobian[group][:, : len(columns)]
    kept = slice(1) if name in BALLS else slice(None)  # a ball's other rows only carry its curvature
    return rows.value[:, kept], jacobian[:, kept]


@pytest.mark.parametrize("name", FACTORS)
def test_the_jacobian_matches_finite_differences(name):
    knots = random_knots()
    values, jacobian = linearised(name, knots)
    present = np.isfinite(values)
    assert present.sum() >= 2
    for column, nudge in enumerate(1e-6 * np.eye(knots.size).reshape(-1, *knots.shape)):
        above, below = (linearised(name, knots + sign * nudge)[0][present] for sign in (1, -1))
        scale = np.abs(jacobian[present]).max()
        assert jacobian[present][:, column] == pytest.approx((above - below) / 2e-6, abs=1e-5 * scale)


@pytest.fixture(scope="module")
def true_curve():
    knots = random_knots()
    times = np.r_[0, np.cumsum(np.exp(knots[:-1, -1]))]
    trajectory = Trajectory(ARM.joint_names, times, *knots[:, :21].reshape(-1, 3, 7).transpose(1, 0, 2))
    return trajectory, np.interp(np.arange(1, 3 * STEPS + 1) / 3, np.arange(STEPS + 1), times)


def test_sampled_rows_are_those_of_the_controllers_curve(true_curve):
    trajectory, times = true_curve
    q, v, a = (oracle.curve(trajectory)(times, order) for order in range(3))
    torques = Dynamics(ARM).torques(q, v, a) - Dynamics(ARM).torques(q, 0 * v, 0 * a)
    assert linearised("effort", random_knots())[0] == pytest.approx(torques / ARM.limits.torque)
    speeds = np.linalg.norm(oracle.tool_poses(ARM, q + 1e-7 * v)[0] - oracle.tool_poses(ARM, q)[0], axis=1) / 1e-7
    assert linearised("tool speed", random_knots())[0][:, 0] == pytest.approx(speeds / 0.5, rel=1e-5)


def test_control_points_bound_the_jerk(true_curve):
    rows = linearised("joint limits", random_knots())[0].reshape(STEPS, 7, -1)
    jerks = np.abs(oracle.sampled(true_curve[0]).j).max(axis=0) / ARM.limits.jerk
    assert (jerks <= np.abs(rows[:, :, -3:]).max(axis=(0, 2)) + 1e-9).all()
