import numpy as np
import pytest
from arms import VENDORS, one_joint_urdf, random_postures, vendor_arm
from scipy.spatial.transform import Rotation

from tempopt_ros.planning.search.inverse_kinematics import nearest_miss, postures
from tempopt_ros.planning.search.tracing import follow
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.pose_error import AXIS, POSE, POSITION, PoseTarget, pose_error
from tempopt_ros.robot.robot import Robot

DEMO = Robot.demo()


def target_at(robot, posture, *rest):
    pose = robot.pose(posture)
    return PoseTarget(pose[:3, 3], pose[:3, :3], *rest)


def missed(robot, posture, target):
    pose = robot.pose(posture)
    angles = {
        POSITION: 0.0,
        AXIS: 2 * np.arcsin(np.linalg.norm(pose[:3, 2] - target.rotation[:, 2]) / 2),
        POSE: Rotation.from_matrix(target.rotation.T @ pose[:3, :3]).magnitude(),
    }
    return np.linalg.norm(pose[:3, 3] - target.position), angles[target.mode]


def first_found(robot, target, near):
    for attempt in range(4):
        if len(found := postures(robot, target, near, attempt=attempt)):
            break
    return found


def ruckig_time(limits, start, goal):
    ruckig = pytest.importorskip("ruckig", reason="needs Ruckig, from the dev dependencies")
    problem, motion = ruckig.InputParameter(len(start)), ruckig.Trajectory(len(start))
    problem.current_position, problem.target_position = start, goal
    problem.max_velocity, problem.max_acceleration, problem.max_jerk = limits.velocity, limits.acceleration, limits.jerk
    ruckig.Ruckig(len(start)).calculate(problem, motion)
    return motion.duration


def error_at(posture, target):
    (tip,), (jacobian,) = tip_motion(DEMO.kinematics, posture[None])
    error = np.empty(6)
    pose_error(target, tip, error, jacobian)
    return error, jacobian


@pytest.mark.parametrize("mode", [POSITION, AXIS, POSE])
@pytest.mark.parametrize("angle", [0.0, 1e-9, 1e-3, 1.0, 2.5, 3.1])
def test_pose_error_matches_scipy_and_finite_differences(mode, angle):
    random = np.random.default_rng(0)
    for posture in random_postures(DEMO, 10):
        turn = Rotation.random(random_state=random).apply([angle, 0, 0])
        rotation = DEMO.pose(posture)[:3, :3] @ Rotation.from_rotvec(-turn).as_matrix()
        target = PoseTarget(random.normal(size=3), rotation, mode)
        error, jacobian = error_at(posture, target)
        assert np.linalg.norm(error.reshape(2, 3), axis=1) == pytest.approx(missed(DEMO, posture, target), abs=1e-9)
        assert mode != POSE or error[3:] == pytest.approx(turn, abs=1e-9)
        slopes = [error_at(posture + d, target)[0] - error_at(posture - d, target)[0] for d in 1e-6 * np.eye(7)]
        assert jacobian == pytest.approx(np.transpose(slopes) / 2e-6, abs=1e-5)


@pytest.mark.parametrize("mode", [POSITION, AXIS, POSE])
@pytest.mark.parametrize("name", ["demo", *VENDORS])
def test_reachable_targets_are_found_even_from_a_singular_start(request, name, mode):
    robot = DEMO if name == "demo" else vendor_arm(request.getfixturevalue("shared"), name)
    limits, starts = robot.limits, random_postures(robot, 100, seed=1)
    starts[::2] = 0.0
    for start, source in zip(starts, random_postures(robot, 100, seed=2), strict=True):
        target = target_at(robot, source, mode)
        found = first_found(robot, target, start)
        assert ((limits.lower <= found) & (found <= limits.upper)).all()
        assert max(*missed(robot, found[0], target), *missed(robot, found[-1], target)) < 1.01e-7
        apart = np.abs(found[:, None] - found).max(axis=2) + np.eye(len(found))
        assert apart.min() > 0.01


def test_the_first_posture_is_quick_to_reach(shared):
    robot, times = vendor_arm(shared, "panda"), []
    for start, source in zip(random_postures(robot, 200, seed=1), random_postures(robot, 200, seed=2), strict=True):
        best = first_found(robot, target_at(robot, source), start)[0]
        times.append([ruckig_time(robot.limits, start, goal) for goal in (best, source)])
    best, source = np.mean(times, axis=0)
    assert best < 0.75 * source


def test_results_repeat_and_attempts_differ():
    target = target_at(DEMO, random_postures(DEMO, 1)[0])
    first, again, later = (postures(DEMO, target, DEMO.home, attempt=attempt) for attempt in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first[-1], later[-1])


def test_a_target_that_is_met_already_keeps_the_posture():
    assert np.array_equal(postures(DEMO, target_at(DEMO, DEMO.home), DEMO.home)[0], DEMO.home)


@pytest.mark.parametrize(
    ("kind", "limit", "near", "expected"),
    [
        ("continuous", "", 20.0, 1 + 6 * np.pi),
        ("revolute", 'lower="-6.3" upper="6.3"', -4.0, 1 - 2 * np.pi),
        ("revolute", 'lower="-6.3" upper="6.3"', 6.0, 1.0),
    ],
)
def test_joints_take_the_nearest_turn_within_their_range(kind, limit, near, expected):
    robot = Robot.from_xml(one_joint_urdf(kind, limit))
    assert postures(robot, target_at(robot, [1.0]), np.array([near])) == pytest.approx(np.array([[expected]]))


def test_a_sliding_joint_is_not_wrapped():
    robot = Robot.from_xml(one_joint_urdf("prismatic"))
    assert postures(robot, target_at(robot, [9.0]), np.zeros(1)) == pytest.approx(np.array([[9.0]]))


def test_a_target_out_of_reach_is_found_only_within_its_tolerance():
    beyond = PoseTarget(np.array([0.86, 0.0, 0.32]), np.eye(3), POSITION)  # the arm reaches 0.85 m from its shoulder
    assert nearest_miss(DEMO, beyond, DEMO.home) == pytest.approx((0.01, 0.0), abs=2e-4)
    assert not len(first_found(DEMO, beyond._replace(position_tolerance=0.009), DEMO.home))
    found = first_found(DEMO, beyond._replace(position_tolerance=0.011), DEMO.home)
    assert missed(DEMO, found[0], beyond)[0] <= 0.011


@pytest.mark.parametrize("distance", [2.0, 100.0])
def test_the_nearest_miss_of_a_distant_target(distance):
    target = PoseTarget(np.array([0.0, distance, 0.32]), np.eye(3), POSITION)
    assert nearest_miss(DEMO, target, DEMO.home)[0] == pytest.approx(distance - 0.85, abs=0.01)


def test_an_absurd_target_finds_nothing():
    assert postures(DEMO, PoseTarget(np.full(3, 1e300), np.eye(3)), DEMO.home).shape == (0, 7)


@pytest.mark.parametrize("tilt", [1e-4, 0.2])
def test_four_joints_meet_the_position_and_use_the_orientation_tolerance(shared, tilt):
    robot = vendor_arm(shared, "open_manipulator_x")
    for source in random_postures(robot, 50):
        target = target_at(robot, source, POSE, 0.0, 1.2 * tilt)
        target = target._replace(rotation=target.rotation @ Rotation.from_rotvec([tilt, 0, 0]).as_matrix())
        distance, angle = missed(robot, first_found(robot, target, robot.home)[0], target)
        assert distance < 1.01e-7
        assert angle <= 1.2 * tilt


def line(robot, start, offset, count):
    first = target_at(robot, start)
    return [
        first._replace(position=first.position + share) for share in np.linspace(np.zeros(3), offset, count + 1)[1:]
    ]


def test_following_is_smooth_and_does_not_depend_on_the_spacing():
    start = DEMO.home + np.array([0, 0, 0.5, 0, 0, 0, 2.6])
    targets = line(DEMO, start, [0.1, -0.4, -0.1], 200)
    fine, coarse = follow(DEMO, start, targets), follow(DEMO, start, targets[4::5])
    assert max(max(missed(DEMO, *pair)) for pair in zip(fine, targets, strict=True)) < 1.01e-7
    assert np.abs(np.diff(fine, 2, axis=0)).max() < 1e-3
    assert fine[4::5] == pytest.approx(coarse, abs=0.03)


def test_following_uses_spare_freedom_to_leave_a_limit():
    start = np.array([0, 0.2, 0, 1.5, 0, 0.5, 3.0])
    path = follow(DEMO, start, [target._replace(mode=AXIS) for target in line(DEMO, start, [0, 0.2, 0], 40)])
    assert len(path) == 40
    assert path[-1, 6] < 2.7


def test_following_ends_where_the_line_leaves_the_workspace():
    targets = line(DEMO, DEMO.home, [1.0, 0, 0], 200)
    path = follow(DEMO, DEMO.home, targets)
    wrist = targets[len(path)].position + np.array([0, 0, 0.18 - 0.32])  # from the shoulder, with the tool down
    assert np.linalg.norm(wrist) == pytest.approx(0.67, abs=0.006)


def test_following_never_jumps_a_turn_at_a_limit():
    robot = Robot.from_xml(one_joint_urdf(limit='lower="-3.2" upper="3.2"'))
    path = follow(robot, np.array([3.0]), [target_at(robot, [angle]) for angle in (3.09, 3.18, 3.27, 3.36)])
    assert path.ravel() == pytest.approx([3.09, 3.18])
