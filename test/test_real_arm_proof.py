"""What the verifier proves of the real arm, judged by SciPy's integrators, Pinocchio and coal."""

from dataclasses import replace
from itertools import product

import numpy as np
import pinocchio as pin
import pytest
from contacts import Judge, arm, clutter, farthest_point
from real_arms import FRANKA_GAINS, commands, corners, lagging
from scipy.integrate import solve_ivp
from scipy.interpolate import BPoly

from tempopt_ros import Box, JointGoal, Pick, Plane, Planner, PlanningError, PoseGoal, Robot, Tracking
from tempopt_ros.collision.course import Cell
from tempopt_ros.collision.narrowing import first_contact_in_band
from tempopt_ros.collision.pairs import random_postures
from tempopt_ros.collision.queries import standing
from tempopt_ros.collision.scene import Scene
from tempopt_ros.model.options import MoveOptions, PlannerOptions
from tempopt_ros.model.splicing import remainder, section
from tempopt_ros.model.trajectory import polyline
from tempopt_ros.planning.request import Conditions, problem_to_goals
from tempopt_ros.planning.starts import start_state
from tempopt_ros.robot.dynamics import LoadedArm
from tempopt_ros.verify.envelope import envelope_of
from tempopt_ros.verify.request import check_request
from tempopt_ros.verify.violation import Check

ROBOT = Robot.demo()
DOWN = (0.0, 1.0, 0.0, 0.0)
JOINTS = len(ROBOT.home)
LEFT, AHEAD, RIGHT = (
    Planner(ROBOT).plan(ROBOT.home, PoseGoal((0.45, y, 0.25), DOWN, position_tolerance=1e-6)).positions[-1]
    for y in (0.25, 0.0, -0.25)
)
SWING = Planner(ROBOT).plan(LEFT, JointGoal(RIGHT), [JointGoal(ROBOT.home)])


def envelope(trajectory, tracking, robot=ROBOT):
    return envelope_of(trajectory, tracking.per_joint(robot.joint_names), [(0.0, LoadedArm(robot))])


def curve_of(trajectory):
    knots = np.stack([trajectory.positions, trajectory.velocities, trajectory.accelerations], axis=1)
    curve = BPoly.from_derivatives(trajectory.times, knots)
    return lambda time, order=0: curve(np.minimum(time, trajectory.duration), order)


def usage(held, times, real):
    """Of the envelope's width, with 1 µrad for the integrator's own error."""
    command, error, width = held.at(times)
    return np.abs(real - (command - error)) / (width + 1e-6)


@pytest.mark.parametrize(("lag", "spread"), [(0.1, 0.25), (0.03, 0.0), (0.002, 0.25), (0.05, 0.9)])
@pytest.mark.parametrize("start", [0.0, 0.3])
def test_the_envelope_holds_every_lag_and_little_more(lag, spread, start):
    trajectory = remainder(SWING, start)
    held, curve = envelope(trajectory, Tracking(lag=lag, spread=spread)), curve_of(trajectory)
    lags = lag * (1 + spread * np.linspace(-1, 1, 12))[:, None]
    times, first = np.linspace(0, held.times[-1], 400), trajectory.positions[0] - lags * trajectory.velocities[0]
    rate = lambda time, q: ((curve(time) - q.reshape(first.shape)) / lags).ravel()  # noqa: E731
    solved = solve_ivp(rate, times[[0, -1]], first.ravel(), "LSODA", times, rtol=1e-9, atol=1e-9, lband=0, uband=0)
    real = solved.y.T.reshape(-1, *first.shape).swapaxes(0, 1)
    assert usage(held, times, real).max() <= 1
    assert held.at(times)[2].max() <= 1.06 * np.ptp(real, axis=0).max() / 2 + 3e-5
    assert np.abs(real[:, -1] - trajectory.positions[-1]).max() < 1e-5


@pytest.mark.parametrize("tracking", [Tracking(lag=0.05), Tracking(**FRANKA_GAINS)], ids=["lag", "gains"])
def test_the_arm_settles_in_a_long_dwell_as_it_does_at_the_end(tracking):
    move = Planner(ROBOT).plan(LEFT, JointGoal(RIGHT))
    dwelling = Planner(ROBOT).plan(LEFT, JointGoal(RIGHT, dwell=600))
    times = move.duration + np.linspace(0, 0.5, 100)
    (_, error, width), held = envelope(move, tracking).at(times), envelope(dwelling, tracking)
    assert np.abs(np.subtract(held.at(times)[1:], (error, width))).max() < 0.1 * np.abs(error).max()
    assert np.abs(held.at(np.linspace(30, 600, 1000))[1:]).max() < 1e-4
    planner = Planner(ROBOT, tracking=tracking)
    expected = [planner.predict(each).expected(times) for each in (move, dwelling)]
    assert np.abs(np.subtract(*expected)).max() < 0.2 * np.abs(error).max()


@pytest.mark.parametrize(("lag", "spread"), [(0.0, 0.25), (0.0, 0.0), (0.03, 0.1)])
def test_the_envelope_holds_an_arm_on_springs(request, lag, spread):
    robot, random = arm(request, "panda"), np.random.default_rng(0)
    trajectory = Planner(robot).plan(robot.home, JointGoal(robot.home + np.array([1, 0.8, -0.7, 0.9, 1, 0.6, -1])))
    held, curve = envelope(trajectory, Tracking(lag, spread=spread, **FRANKA_GAINS), robot), curve_of(trajectory)
    model = pin.Model(robot.model)
    model.gravity, data, times = pin.Motion.Zero(), model.createData(), np.linspace(0, trajectory.duration + 0.6, 200)
    used = []
    for k, d, m, late in corners(random, 4 * (5 if spread else 1), JOINTS, spread).reshape(-1, 4, JOINTS):

        def rate(time, state, k=k, d=d, m=m, late=late):
            r, q, v = state.reshape(3, -1)
            speed = (curve(time) - r) / (lag * late) if lag else curve(time, 1)
            torque = k * FRANKA_GAINS["stiffness"] * (r - q) + d * FRANKA_GAINS["damping"] * (speed - v)
            return np.r_[speed, v, pin.aba(model, data, q, v, torque / m[0])]

        first = np.r_[robot.home, robot.home, np.zeros(JOINTS)]
        real = solve_ivp(rate, times[[0, -1]], first, "LSODA", times, rtol=1e-6, atol=1e-7).y[JOINTS:-JOINTS].T
        command, error, width = held.at(times)
        used.append((np.abs(real - command + error) / (width + 1e-4)).max())
    assert spread < max(used) <= 1


@pytest.mark.parametrize("name", ["demo", "crane", "tree", "panda"])
def test_no_corner_of_a_box_that_is_proved_free_touches_anything(request, name):
    robot, random = arm(request, name), np.random.default_rng(1)
    scene, joints, tested = Scene(robot), len(robot.joint_names), 0
    for seed, posture in enumerate(random_postures(robot)[:12]):
        clutter(scene, seed, held=seed % 2)
        world, judge, shape = scene.world(), Judge(scene), random.uniform(0, 1, joints)
        if world.contact(posture):
            continue
        free, blocked, end = 0.0, 0.5, np.r_[posture, np.zeros(2 * joints)]
        for _ in range(10):  # the widest box that is proved
            size = (free + blocked) / 2
            box = standing(np.r_[posture, size * shape, np.zeros(joints)])
            free, blocked = (free, size) if world.first_contact_on(box, np.arange(2.0), [end]) else (size, blocked)
        offsets = free * shape * np.clip(random.uniform(-3, 3, (150, joints)), -1, 1)
        assert judge.first_touch(posture + offsets) is None
        tested += free > 0.01
    assert tested >= 3


def test_a_wide_band_that_is_cut_up_is_proved_closer_to_the_truth_and_never_past_it():
    out, width, direction = (
        AHEAD + np.array([0, 0.3, 0, 0.6, 0, 0.9, 0]),
        np.full(JOINTS, 0.05),
        np.array([0.96, 0, -0.28]),
    )
    offsets = np.vstack([list(product((-1, 1), repeat=JOINTS)), np.random.default_rng(0).uniform(-1, 1, (99, JOINTS))])
    scene, end = Scene(ROBOT), np.r_[out, np.zeros(2 * JOINTS)]
    band = standing(np.r_[out, width, np.zeros(JOINTS)]), np.arange(2.0), [end]
    scene.add("wall", wall := wall_beyond(out + offsets * width, direction, 0.0))
    whole, cut = [], []
    for millimetres in range(20):
        scene.move("wall", wall.position + direction * millimetres / 1000)
        whole.append(bool(scene.world().first_contact_on(*band)))
        cut.append(bool(first_contact_in_band(scene.world(), scene.world().sweep([end]), *band[:2])))
    assert cut[0] and sum(cut) < 0.7 * sum(whole) and not whole[-1]


def wall_beyond(postures, direction, gap):
    """A plane at that distance from the farthest that the arm gets."""
    reach = max(farthest_point(ROBOT, posture, direction) @ direction for posture in postures)
    return Plane(-direction, position=(reach + gap) * direction)


def real_postures(trajectory, lag, stride=8):
    """For every corner of the lags of the joints that matter."""
    _, command = commands(trajectory, afterwards=10 * lag)
    ends = np.array([lagging(command, lag * factor)[::stride] for factor in (0.75, 1.25)])
    return [np.where(corner, *ends) for corner in product((True, False), repeat=JOINTS)]


@pytest.mark.parametrize(("lag", "padding", "excess"), [(0.03, 0.0, 0.001), (0.1, 0.0, 0.002), (0.03, 0.01, 0.001)])
def test_a_wall_is_refused_if_a_real_arm_reaches_it_and_passed_just_beyond(lag, padding, excess):
    trajectory = Planner(ROBOT).plan(LEFT, JointGoal(RIGHT), [JointGoal(AHEAD + np.eye(JOINTS)[1] * -0.15)])
    planner, direction = Planner(ROBOT, tracking=Tracking(lag), padding=padding), np.array([1.0, 0.0, 0.0])
    postures = np.vstack(real_postures(trajectory, lag))
    tips = np.array([ROBOT.pose(posture)[0, 3] for posture in postures])
    farthest = postures[tips > tips.max() - 0.02]
    commanded = wall_beyond(commands(trajectory)[1][::4], direction, padding).position[0]
    planner.scene.add("wall", wall_beyond(farthest[:: len(farthest) // 1500 + 1], direction, padding - 2e-4))
    reached = planner.scene.objects["wall"].position[0]
    with pytest.raises(PlanningError, match="tracking error" if reached > commanded else "wall") as refusal:
        planner.verify(trajectory)
    assert refusal.value.code == "collision" and "wall" in refusal.value.involved
    planner.scene.move("wall", (max(reached, commanded) + excess, 0, 0))
    planner.verify(trajectory)


def cut_corner():
    """A motion whose command is free of a cube that the real arm runs into, as it cuts the corner at the via point."""
    planner = Planner(ROBOT, tracking=Tracking(lag=0.1))
    real = lagging(commands(SWING)[1], 0.1)
    for posture, way in product(real[::10], np.array([[0.6, 0.0, 0.8], [0.8, 0.6, 0.0], [0.8, 0.0, 0.6]])):
        planner.scene.add("cube", Box((0.004,) * 3, position=farthest_point(ROBOT, posture, way)))
        if not planner.scene.world().first_contact(SWING):
            return planner
    raise AssertionError("the real arm never leaves the command's way")


def test_a_motion_is_refused_for_the_real_arm_alone_and_the_violation_says_when_and_how_much():
    planner = cut_corner()
    planner.with_tracking(None).verify(SWING)
    with pytest.raises(PlanningError, match=r"with its tracking error, \w+ touches cube"):
        planner.verify(SWING)
    conditions = Conditions(Cell(planner.scene), planner.options, MoveOptions(), ())
    problem = problem_to_goals(
        conditions, start_state(ROBOT, LEFT, None, None), JointGoal(RIGHT), [JointGoal(ROBOT.home)]
    )
    violation = check_request(SWING, problem)
    assert violation.check is Check.TRACKING and violation.ratio > 1 and 0 < violation.time < SWING.duration
    planned = planner.plan(LEFT, JointGoal(RIGHT), [JointGoal(ROBOT.home)])
    assert Judge(planner.scene).first_touch(np.vstack(real_postures(planned, 0.1, 20)[::9])) is None


def test_an_arm_on_springs_is_refused_for_swinging_past_its_goal_after_the_command_has_ended():
    trajectory, direction = Planner(ROBOT).plan(AHEAD, JointGoal(RIGHT)), np.array([0.0, -1.0, 0.0])
    planner = Planner(ROBOT, tracking=Tracking(stiffness=100, damping=5))
    planner.scene.add("wall", wall_beyond([RIGHT], direction, 0.003))
    planner.with_tracking(Tracking(lag=0.03)).verify(trajectory)
    with pytest.raises(PlanningError, match="tracking error"):
        planner.verify(trajectory)
    assert "tracking error" in planner.stop(trajectory, trajectory.duration).notes[0]
    assert not planner.with_tracking(None).stop(trajectory, trajectory.duration).notes


def test_a_moving_start_has_the_error_of_what_came_before():
    """The real arm is still behind the start, where the command never goes again."""
    trajectory = Planner(ROBOT).plan(LEFT, JointGoal(RIGHT))
    time = trajectory.duration / 2
    past, rest = section(trajectory, 0.0, time), section(trajectory, time, trajectory.duration)
    real = lagging(commands(past)[1], 0.1)[-1]
    planner = Planner(ROBOT, tracking=Tracking(lag=0.1))
    planner.scene.add("cube", Box((0.004,) * 3, position=farthest_point(ROBOT, real, np.array([0.6, 0.8, 0]))))
    planner.with_tracking(None).verify(rest)
    with pytest.raises(PlanningError, match="tracking error"):
        planner.verify(rest, after=past)
    with pytest.raises(PlanningError, match="does not begin where"):
        planner.verify(rest, after=trajectory)

    moving = {"start_velocity": rest.velocities[0], "start_acceleration": rest.accelerations[0]}
    planned = planner.plan(rest.positions[0], JointGoal(RIGHT), **moving)
    assert "moving start has no room" in planned.notes[-1]
    planner.verify(planned)  # with no past, the arm cannot have come through the cube
    planner.scene.clear()
    assert not planner.plan(rest.positions[0], JointGoal(RIGHT), **moving).notes


def test_noise_counts_at_three_standard_deviations_along_the_normal():
    out = AHEAD + np.array([0, 0.3, 0, 0.6, 0, 0.9, 0])
    trajectory = polyline(ROBOT.joint_names, np.array([ROBOT.home, out, ROBOT.home]))
    direction, noise = np.array([0.8, 0.0, -0.6]), np.diag([0, 0.004, 0, 0.006, 0, 0, 0])
    ellipse = [np.cos(angle) * noise[1] + np.sin(angle) * noise[3] for angle in np.arange(12) * np.pi / 6]
    postures = commands(trajectory)[1][:1000:20, None]
    planner = Planner(ROBOT, tracking=Tracking(noise=noise.diagonal()))
    planner.scene.add("wall", wall_beyond(np.vstack(postures + 2.9 * np.array(ellipse)), direction, 0.0))
    with pytest.raises(PlanningError, match="tracking error"):
        planner.verify(trajectory)
    planner.scene.add("wall", wall_beyond(np.vstack(postures + 4.5 * np.array(ellipse)), direction, 0.0))
    planner.verify(trajectory)


@pytest.mark.parametrize(("gap", "has_room"), [(0.001, False), (0.02, True)])
def test_a_goal_without_room_for_the_noise_is_planned_with_a_note(gap, has_room):
    planner = Planner(ROBOT, tracking=Tracking(lag=0.03, noise=0.002))
    lowest = min(ROBOT.pose(AHEAD, link)[2, 3] for link in ("left_finger", ROBOT.tip))
    planner.scene.add("table", Box((0.2, 0.2, 0.1), position=(0.45, 0, lowest - 0.15)))
    while not Judge(planner.scene).touching(AHEAD, gap):
        planner.scene.move("table", np.add(planner.scene.objects["table"].position, (0, 0, 0.0005)))
    motion = planner.plan(ROBOT.home, JointGoal(AHEAD))
    assert any("no room from table" in note for note in motion.notes) != has_room
    planner.verify(motion)


@pytest.mark.parametrize("noise", [3e-5, 1e-4, 1e-3])
def test_noise_does_not_slow_the_lifting_of_a_part_that_rests_on_its_table(noise):
    steps, durations = [Pick("part", [PoseGoal((0.45, 0.0, 0.25), DOWN)])], []
    for each in 0.0, noise:
        planner = Planner(ROBOT, tracking=Tracking(lag=0.03, noise=each))
        planner.scene.add("table", Box((0.3, 0.8, 0.1), position=(0.5, 0, 0.15)))
        planner.scene.add("part", Box((0.02, 0.02, 0.05), position=(0.45, 0, 0.225)))
        durations.append((motion := planner.plan(ROBOT.home, steps)).duration)
    assert durations[1] < 1.05 * durations[0] and "part has no room from table" in motion.notes[0]


@pytest.mark.parametrize("is_via", [True, False])
def test_accuracy_is_refused_if_a_real_tool_misses_it(is_via):
    goal = PoseGoal((0.45, 0.0, 0.35), DOWN)
    steps = [goal, JointGoal(RIGHT)] if is_via else [goal]
    motion = Planner(ROBOT).plan(LEFT, steps)
    arrival = round(1000 * (motion.via_times[0] if is_via else motion.duration))
    window = slice(arrival, arrival + (60 if is_via else 1))
    tools = [[ROBOT.pose(q)[:3, 3] for q in real[window]] for real in real_postures(motion, 0.03, 1)]
    worst = np.linalg.norm(np.array(tools) - goal.position, axis=2).min(axis=1).max()

    def verdict(accuracy):
        conditions = Conditions(Cell(Scene(ROBOT)), PlannerOptions(tracking=Tracking(lag=0.03)), MoveOptions(), ())
        asked = [replace(goal, accuracy=accuracy), *steps[1:]]
        return check_request(motion, problem_to_goals(conditions, start_state(ROBOT, LEFT, None, None), asked))

    missed = verdict(0.95 * worst)
    assert missed.check is Check.ACCURACY and "accuracy" in missed.message
    assert verdict(0.951 * worst * missed.ratio) is None and missed.ratio < (8 if is_via else 1.15)


def test_a_motion_that_is_too_long_to_follow_is_refused():
    times = np.arange(200_000) / 100
    still = np.zeros((len(times), JOINTS))
    long = replace(SWING, times=times, positions=still + LEFT, velocities=still, accelerations=still)
    with pytest.raises(PlanningError, match="too long to verify with tracking"):
        envelope(long, Tracking(lag=0.03))
