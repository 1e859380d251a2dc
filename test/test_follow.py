"""The step Follow, judged by the oracle's kinematics."""

import re
from dataclasses import replace

import numpy as np
import oracle
import pytest
from arms import vendor_arm
from contours import followed, gasket, gasket_by_the_wrist_singularity, polygon
from scipy.spatial.transform import Rotation

from tempopt_ros import (
    AnyOf,
    Box,
    Code,
    Event,
    Follow,
    Hold,
    Inside,
    JointGoal,
    Payload,
    Plane,
    Planner,
    PlanningError,
    PoseGoal,
    Robot,
    Shift,
    Sphere,
    Tool,
)
from tempopt_ros.planning.poses import along_contour
from tempopt_ros.verify.contour import check_contour

ARM = Robot.demo()
DOWN = (1, 0, 0, 0)
CENTER = np.array([0.45, 0.0, 0.25])
SQUARE = 0.06 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])


def in_space(points):
    return CENTER + np.pad(points, ((0, 0), (0, 1)))


def poses_at(points, orientation=DOWN, **keywords):
    return [PoseGoal(position, orientation, **keywords) for position in in_space(points)]


def circle(angles, radius=0.08):
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


def plan(step, planner=None, **options):
    planner = planner or Planner(ARM)
    trajectory = planner.plan(planner.robot.home, step, timeout=60, **options)
    assert not trajectory.notes
    return trajectory


def best_speed(refusal):
    assert refusal.value.code == Code.LIMIT_EXCEEDED
    return float(re.search(r"the best possible is (\S+) m/s", str(refusal.value))[1])


TURN = np.linspace(0, 2 * np.pi, 400)
UNEVEN = np.r_[0, np.sort(np.random.default_rng(0).uniform(0, 2 * np.pi, 50)), 2 * np.pi]
END = circle(np.linspace(-np.pi / 2, np.pi / 2, 25), 0.02) + np.array([0.08, 0])
SLOT = np.vstack([END, -END, END[:1]])
EIGHT = 0.08 * np.column_stack([np.sin(TURN), np.sin(2 * TURN) / 2])
CHAMFERED = 0.01 * np.array([(-6, -5), (5, -5), (6, -4), (6, 4), (5, 5), (-6, 5)])
SHAPES = {  # the given points, and the curve that they stand for
    "two points": (SQUARE[:2], SQUARE[:2]),
    "eight points of a circle": (circle(np.linspace(0, 2 * np.pi, 9)), circle(TURN)),
    "an unevenly sampled circle": (circle(UNEVEN), circle(TURN)),
    "repeated points": (circle(TURN).repeat(3, axis=0), circle(TURN)),
    "noisy points": (gasket(3000, 0.4) + np.random.default_rng(0).normal(0, 3e-5, (3000, 2)), gasket(400, 0.4)),
    "twice round": (circle(2 * TURN, 0.04), circle(TURN, 0.04)),
    "a figure of eight": (EIGHT, EIGHT),
    "the corners of a square": (SQUARE, SQUARE),
    "a dense square": (polygon(SQUARE, 37), SQUARE),
    "a slot as a drawing gives it": (SLOT, SLOT),
    "chamfers": (CHAMFERED, CHAMFERED),
}


@pytest.mark.parametrize("speed", [None, 0.03])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_tool_keeps_to_the_curve_and_the_speed(shape, speed):
    points, curve = SHAPES[shape]
    poses = poses_at(points)
    trajectory = plan(Follow(poses, speed))
    seen = followed(ARM, trajectory, poses[:: len(poses) // 200 + 1], period=1e-2 if speed else 2e-3)
    assert oracle.distances_from_path(seen.positions, in_space(curve)).max() < 1e-3
    assert seen.misses.max() < 1e-3
    assert seen.turns.max() < 0.01
    rounds = 2 if shape == "twice round" else 1
    assert seen.length == pytest.approx(rounds * np.linalg.norm(np.diff(curve, axis=0), axis=1).sum(), rel=0.02)
    if speed:
        assert seen.speeds_beyond(0.003) == pytest.approx(speed, rel=0.02)
    else:
        oracle.assert_within_limits(ARM, trajectory)
        assert seen.speeds.max() > 0.15


@pytest.mark.parametrize(("speed", "share", "tolerance"), [(0.002, 0.05, 1e-3), (0.1, 0.003, 1e-3), (0.05, 0.05, 5e-5)])
def test_slow_speeds_and_tight_tolerances_are_kept(speed, share, tolerance):
    poses = poses_at(circle(TURN), line_tolerance=tolerance)
    seen = followed(ARM, plan(Follow(poses, speed, share)), poses, period=2e-4 / speed)
    assert np.abs(np.linalg.norm(seen.positions - CENTER, axis=1) - 0.08).max() < tolerance
    assert seen.speeds_beyond(0.01) == pytest.approx(speed, rel=share)


@pytest.mark.parametrize("keywords", [{}, {"free_spin": True}, {"orientation_tolerance": 0.1}])
def test_the_orientation_follows_the_poses(keywords):
    points = in_space(circle(TURN[::8]))
    leaning = Rotation.from_rotvec(4 * np.cross((0, 0, 1), points - CENTER)) * Rotation.from_quat(DOWN)
    signs = np.random.default_rng(0).choice([-1, 1], (len(points), 1))
    poses = [PoseGoal(*pose, **keywords) for pose in zip(points, signs * leaning.as_quat(), strict=True)]
    seen = followed(ARM, plan(Follow(poses, 0.08)), poses)
    assert seen.turns.max() < keywords.get("orientation_tolerance", 0.01)
    assert seen.speeds_beyond(0.005) == pytest.approx(0.08, rel=0.02)


def test_free_spin_spares_a_joint_that_would_pass_its_limit():
    angles = 2 * TURN
    along = Rotation.from_rotvec(angles[:, None] * (0, 0, 1)) * Rotation.from_quat(DOWN)
    poses = [PoseGoal(*pose) for pose in zip(in_space(circle(angles)), along.as_quat(), strict=True)]
    with pytest.raises(PlanningError, match=r"reaches its limit, at \(.*\), after"):
        plan(Follow(poses, 0.05))
    assert plan(Follow([replace(pose, free_spin=True) for pose in poses], 0.05)).duration < 22


@pytest.mark.parametrize(("degrees", "begin"), [(30, 0), (1, 0), (0.05, 0), (1, 75)])
def test_the_tolerance_takes_a_ur_past_its_wrist_singularity(shared, referee_module, degrees, begin):
    ur = vendor_arm(shared, "ur5e")
    poses, start = gasket_by_the_wrist_singularity(ur, degrees, orientation_tolerance=np.radians(5))
    poses = poses[begin:] + poses[1 : begin + 1]
    trajectory = Planner(ur, timeout=60).plan(start, Follow(poses, 0.1))
    seen = followed(ur, trajectory, poses)
    oracle.assert_within_limits(ur, trajectory)
    assert seen.speeds_beyond(0.01) == pytest.approx(0.1, rel=0.02)
    assert seen.turns.max() < np.radians(5)
    assert degrees < 30 or np.median(seen.turns) < np.radians(1)
    assert np.abs(np.sin(seen.q[:, 4])).min() > np.sin(np.radians(2))


def test_without_a_tolerance_the_singularity_limits_the_speed(shared):
    ur = vendor_arm(shared, "ur5e")
    poses, start = gasket_by_the_wrist_singularity(ur, 1)
    planner = Planner(ur, timeout=60)
    with pytest.raises(PlanningError, match="limit of wrist") as refusal:
        planner.plan(start, Follow(poses, 0.15))
    seen = followed(ur, planner.plan(start, Follow(poses, best_speed(refusal))), poses)
    place = np.array(re.search(r"at \((.*?)\)", str(refusal.value))[1].split(","), float)
    nearest = np.linalg.norm(seen.positions - place, axis=1).argmin()
    assert abs(np.sin(seen.q[nearest, 4])) < np.sin(np.radians(2.5))


def test_a_speed_that_cannot_be_held_is_refused_with_the_place_and_the_best():
    poses = poses_at(SQUARE[:3])
    with pytest.raises(
        PlanningError, match=r"at 0.5 m/s at \(0.5[01]\d, -0.0[56]\d, 0.250\), after 0.1[12]"
    ) as refusal:
        plan(Follow(poses, 0.5))
    best = best_speed(refusal)
    assert followed(ARM, plan(Follow(poses, best)), poses).speeds_beyond(0.02) == pytest.approx(best, rel=0.05)
    with pytest.raises(PlanningError, match="the best possible"):
        plan(Follow(poses, 1.3 * best))


def test_the_requests_limits_bound_the_speed():
    poses = poses_at(circle(TURN))
    with pytest.raises(PlanningError, match="because of max_tool_speed") as refusal:
        plan(Follow(poses, 0.1), max_tool_speed=0.05)
    assert 0.045 <= best_speed(refusal) <= 0.052
    assert followed(ARM, plan(Follow(poses, 0.05), max_tool_speed=0.05), poses).speeds.max() <= 0.05
    assert oracle.tool_speeds(ARM, oracle.sampled(plan(Follow(poses, max_tool_speed=0.2)))).max() <= 0.2
    oracle.assert_within_limits(ARM, plan(Follow(poses, velocity_scale=0.2)), velocity_scale=0.2)


def test_the_torque_limits_hold():
    payload = Payload(3.0)
    start = plan(poses_at(SQUARE)[0]).positions[-1]
    holding = np.abs(oracle.torques(ARM, oracle.sampled(plan(Follow(poses_at(SQUARE), 0.05)), period=0.05), payload))
    weak = replace(ARM, limits=replace(ARM.limits, torque=1.1 * holding.max(axis=0) + 0.5))
    trajectory = Planner(weak, timeout=60).plan(start, Follow(poses_at(SQUARE)), payload=payload)
    torques = oracle.torques(weak, oracle.assert_within_limits(weak, trajectory, payload), payload)
    assert np.abs(torques / weak.limits.torque).max() > 0.97
    assert not trajectory.notes


@pytest.mark.parametrize("turns_on_the_spot", [False, True])
def test_a_path_on_which_the_tool_must_stop_has_no_speed(turns_on_the_spot):
    poses = poses_at(SQUARE[[0, 1, 0]])
    if turns_on_the_spot:
        turned = Rotation.from_euler("xz", (np.pi, 1)).as_quat()
        poses[2:] = poses_at(SQUARE[1:3], turned)
    seen = followed(ARM, plan(Follow(poses)), poses)
    assert seen.misses.max() < 1e-3
    assert seen.length == pytest.approx(0.24, rel=0.02)
    with pytest.raises(PlanningError, match=r"no speed can be held .* after 0.1[12]"):
        plan(Follow(poses, 0.02))


def test_it_is_one_step_among_others():
    poses = poses_at(circle(TURN))
    steps = [poses[0], Event("on"), Follow(poses, 0.1, dwell=0.2), Shift((0, 0, 0.1)), JointGoal(ARM.home)]
    trajectory = plan(steps)
    _, opened, done, _ = trajectory.via_times
    assert done - opened == pytest.approx(2 * np.pi * 0.08 / 0.1, rel=0.04)
    assert oracle.pose_miss(ARM, trajectory.at(done + 0.2).position, poses[-1])[0] < 1e-4


def test_the_nearer_direction_is_chosen_and_a_moving_start_is_taken():
    poses = poses_at(circle(np.linspace(0, np.pi, 30), 0.15))
    start = plan(poses[-2]).positions[-1]
    either = AnyOf([Follow(poses, 0.1), Follow(poses[::-1], 0.1)])
    assert Planner(ARM, timeout=60).plan(start, either, start_velocity=[0.2] * 7).choice == 1


@pytest.mark.parametrize("speed", [None, 0.1])
def test_a_duration_is_kept(speed):
    poses = poses_at(circle(TURN))
    trajectory = plan(Follow(poses, speed), duration=9.0)
    assert trajectory.duration == pytest.approx(9.0)
    if speed:
        assert followed(ARM, trajectory, poses).speeds_beyond(0.01) == pytest.approx(speed, rel=0.05)
        with pytest.raises(PlanningError, match="too short"):
            plan(Follow(poses, speed), duration=3.0)


def test_poses_and_arcs_are_in_their_frame_and_for_their_link(shared):
    ur = vendor_arm(shared, "ur5e")  # whose frame "base" is turned half round
    nozzle = ur.with_tool(Tool(position=(0.02, 0, 0.1)))
    planner = Planner(ur, timeout=60)
    planner.scene.attach("nozzle", shape=Sphere(0.005, position=(0.02, 0, 0.1)))
    points = in_space(circle(TURN))
    keywords = {"orientation": (0, 1, 0, 0), "frame": "base", "link": "nozzle"}
    poses = [PoseGoal(point * (-1, -1, 1), **keywords) for point in points]
    back = replace(poses[200], arc=poses[100].position)
    trajectory = planner.plan([0, -1.5, 1.5, -1.5, -1.5, 0], [Follow(poses, 0.1), back])
    seen = followed(nozzle, trajectory, poses_at(circle(TURN)))
    assert oracle.distances_from_path(seen.positions, points).max() < 1e-3
    assert seen.turns.max() < 0.01
    assert seen.length == pytest.approx(3 * np.pi * 0.08, rel=0.01)


def test_an_obstacle_in_the_tools_way_is_named_unless_it_may_be_touched():
    planner = Planner(ARM)
    planner.scene.add("clamp", Box((0.02, 0.02, 0.02), position=CENTER - (0.08, 0, 0)))
    poses = poses_at(circle(TURN))
    with pytest.raises(PlanningError, match=r"touches clamp at \(") as refusal:
        plan(Follow(poses, 0.05), planner)
    assert refusal.value.code == Code.COLLISION
    assert plan(Follow(poses, 0.05, touch=["clamp"]), planner).duration > 10


@pytest.mark.parametrize("keywords", [{}, {"free_spin": True, "orientation_tolerance": 0.1}])
@pytest.mark.parametrize("speed", [None, 0.05])
def test_a_nozzle_passes_close_over_its_work(speed, keywords):
    robot = ARM.with_tool(Tool(position=(0, 0, 0.1), shape=Sphere(0.01, position=(0, 0, 0.09))))
    planner = Planner(robot)
    planner.scene.add("plate", Box((0.3, 0.3, 0.02), position=CENTER - (0, 0, 0.0103)))
    poses = poses_at(SQUARE, **keywords)
    seen = followed(robot, plan(Follow(poses, speed), planner), poses)
    assert seen.positions[:, 2].min() > CENTER[2] - 3e-4


def elbow_heights_and_sides(motion):
    return np.array([ARM.pose(posture, "link4")[:3, 3] for posture in motion.q[::10]])


@pytest.mark.parametrize("is_obstacle", [False, True])
def test_the_elbow_makes_way(is_obstacle):
    poses = poses_at(np.array([(0, -0.25), (0, 0.25)]))
    elbows = elbow_heights_and_sides(followed(ARM, plan(Follow(poses, 0.1)), poses))
    planner, constraints = Planner(ARM), []
    if is_obstacle:
        planner.scene.add("lamp", Sphere(0.03, position=elbows[len(elbows) // 2] + (0, 0, 0.06)))
    else:
        constraints = [Inside(Plane((0, 1, 0), position=(0, elbows[-1, 1] - 0.08, 0)), "link4")]
    trajectory = plan(Follow(poses, 0.1, constraints=constraints), planner)
    seen = followed(ARM, trajectory, poses)
    assert np.abs(elbow_heights_and_sides(seen)[-len(elbows) // 2] - elbows[-len(elbows) // 2]).max() > 0.01
    assert seen.speeds_beyond(0.01) == pytest.approx(0.1, rel=0.05)
    planner.verify(trajectory)


def test_a_joint_can_be_held():
    poses = poses_at(circle(TURN))
    seen = followed(ARM, plan(Follow(poses, 0.05, constraints=[Hold("joint3")])), poses)
    assert np.ptp(seen.q[:, 2]) < 1e-6


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (PoseGoal(CENTER, DOWN), "two different poses"),
        (PoseGoal(CENTER + 0.1), "pose 2 differs from the first"),
        (PoseGoal(CENTER + 0.1, DOWN, link="link5"), "pose 2 is for another link"),
        (PoseGoal(CENTER + 0.1, DOWN, dwell=1), "pose 2 has its own dwell"),
        (PoseGoal(CENTER + 0.1, DOWN, arc=CENTER - 0.1), "pose 2 has an arc"),
        (PoseGoal(CENTER + 1e4, DOWN), "too long"),
        (PoseGoal(CENTER + 1, DOWN), "leaves the workspace"),
    ],
)
def test_what_is_no_path_is_refused(second, words):
    with pytest.raises(PlanningError, match=words):
        plan(Follow([PoseGoal(CENTER, DOWN), second]))


def test_line_on_a_pose_keeps_the_way_to_it_straight():
    points = circle(np.linspace(0, 2 * np.pi, 9))
    poses = poses_at(points[:1]) + poses_at(points[1:], line=True)
    seen = followed(ARM, plan(Follow(poses)), poses)
    assert oracle.distances_from_path(seen.positions, in_space(points)).max() < 1e-3


LOOP = circle(TURN)
SPIKED = np.insert(LOOP, 200, 1.1 * LOOP[200], axis=0)


@pytest.mark.parametrize(
    ("points", "orientation", "speed", "words"),
    [
        (LOOP, DOWN, 0.1, None),
        (LOOP, DOWN, 0.094, "follows its path at"),
        (LOOP, DOWN, 0.107, "follows its path at"),
        (LOOP[::-1], DOWN, None, "too far"),
        (LOOP[:300], DOWN, None, "too far"),
        (circle(2 * TURN), DOWN, None, "too far"),
        (SPIKED, DOWN, None, "too far"),
        (1.02 * LOOP, DOWN, None, "too far"),
        (LOOP, (1, 0.01, 0, 0), None, "too far"),
    ],
)
def test_the_verifier_judges_a_motion_against_other_requests(points, orientation, speed, words):
    poses = poses_at(LOOP)
    trajectory = plan([poses[0], Follow(poses, 0.1)])
    rule = along_contour(ARM, Follow(poses_at(points, orientation), speed), "the goal").bind(ARM, ARM.home)
    violation = check_contour(trajectory, rule, trajectory.via_times[0], trajectory.duration)
    assert violation is None if words is None else words in violation.message
