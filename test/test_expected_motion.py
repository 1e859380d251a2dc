"""The motion is the one that the user expects: small for a small step, in one configuration, and braking at once."""

import numpy as np
import oracle
import pytest
from arms import random_postures, vendor_arm
from scipy.spatial.transform import Rotation

from tempopt_ros import (
    AnyOf,
    Box,
    Code,
    Constraint,
    Cost,
    Hold,
    Inside,
    JointGoal,
    LookAt,
    Payload,
    Planner,
    PlanningError,
    PoseGoal,
    Robot,
    Sphere,
    Upright,
)

ARM = Robot.demo()
HOME = ARM.home
SWING = np.eye(7)[0]
BENT = np.array([0.2, 0.3, 0.9, 0.3, 0.9, 0.1])


def industrial_arm(wrist_range=(-2.2, 2.2)):
    """Six joints with a shoulder offset and a spherical wrist. At zero it stands straight up."""
    joints = [("0 0 .4", "0 0 1"), (".1 0 0", "0 1 0"), ("0 0 .5", "0 1 0"), ("0 0 .1", "0 0 1")]
    joints += [("0 0 .4", "0 1 0"), ("0 0 .1", "0 0 1")]
    ranges = [(-3.1, 3.1), (-2.5, 2.5), (-2.6, 2.6), (-3.3, 3.3), wrist_range, (-6, 6)]
    parts = [
        f'<link name="l{i + 1}"/><joint name="j{i + 1}" type="revolute"><parent link="l{i}"/><child link="l{i + 1}"/>'
        f'<origin xyz="{at}"/><axis xyz="{axis}"/>'
        f'<limit lower="{lower}" upper="{upper}" velocity="2" acceleration="5" effort="0"/></joint>'
        for i, ((at, axis), (lower, upper)) in enumerate(zip(joints, ranges, strict=True))
    ]
    return Robot.from_xml(f'<robot name="six"><link name="l0"/>{"".join(parts)}</robot>')


def industrial_sides(q):
    """In closed form: the wrist centre before or behind the first axis, the elbow's bend and the wrist's."""
    return np.sign([0.1 + 0.5 * np.sin(q[1]) + 0.5 * np.sin(q[1] + q[2]), q[2], q[4]]).tolist()


def stepped(robot, posture, shift, turn, **keywords):
    pose = robot.pose(posture)
    rotation = Rotation.from_rotvec(turn) * Rotation.from_matrix(pose[:3, :3])
    return PoseGoal(pose[:3, 3] + shift, rotation.as_quat(), **keywords)


def travel(trajectory, begin=0.0):
    return np.ptp(oracle.sampled(trajectory, begin, period=0.01).q, axis=0)


@pytest.mark.parametrize("keywords", [{}, {"free_spin": True}, {"oriented": False}, {"orientation_tolerance": 0.5}])
def test_a_six_joint_arm_keeps_its_sides_and_any_is_quicker(keywords):
    robot, random, durations = industrial_arm(), np.random.default_rng(0), []
    for _ in range(20):
        start, end = BENT + random.uniform(-1, 1, (2, 6)) * [2.8, 0.4, 0.7, 2.8, 0.8, 3]
        goal = oracle.pose_goal(robot, end, **keywords)
        plans = [
            Planner(robot, configuration=word, timeout=600).plan(start, goal) for word in ("prefer", "keep", "any")
        ]
        for kept in plans[:2]:
            assert industrial_sides(kept.positions[-1] + 0.011 * np.eye(6)[[2, 4]].sum(axis=0))[1:] == [1, 1]
            assert industrial_sides(kept.positions[-1])[0] == 1
            assert kept.notes == ()
        durations.append([each.duration for each in plans])
    prefer, _, quickest = np.mean(durations, axis=0)
    assert quickest < prefer


def test_a_goal_that_needs_a_flip_is_noted_or_refused():
    robot = industrial_arm(wrist_range=(-2.2, 0.5))
    start, end = BENT * [1, 1, 1, 1, 0.3, 1], BENT * [5, 1, 1, 1, -2, 1]
    goal = oracle.pose_goal(robot, end)
    (note,) = Planner(robot, timeout=600).plan(start, goal).notes
    assert "flips its wrist" in note
    with pytest.raises(PlanningError, match=r"flip its .*wrist") as refusal:
        Planner(robot, configuration="keep", timeout=600).plan(start, goal)
    assert refusal.value.code == Code.UNREACHABLE
    assert Planner(robot, configuration="keep", timeout=600).plan(start, JointGoal(end)).notes == ()
    far = oracle.pose_goal(robot, start + np.eye(6)[0] * 2.8)
    assert Planner(robot, timeout=600).plan(start, AnyOf([goal, far])).choice == 1


def test_a_ur_keeps_its_sides_through_via_points_and_round_an_obstacle(shared):
    robot, random = vendor_arm(shared, "ur5e"), np.random.default_rng(1)
    planner, middle = Planner(robot, timeout=600), np.array([0, -1.4, 1.4, -1.5, -1.5, 0])
    planner.scene.add("post", Box((0.1, 0.1, 0.7), position=(0.55, 0.1, 0.2)))
    for _ in range(10):
        ends = (
            middle + random.uniform(-1, 1, (3, 6)) * [0.4, 0.2, 0.3, 1, 0.8, 3] + np.outer([-1.4, 1.4, 2.4], SWING[:6])
        )
        trajectory = planner.plan(ends[0], oracle.pose_goal(robot, ends[2]), [oracle.pose_goal(robot, ends[1])])
        reached = trajectory.at([*trajectory.via_times, trajectory.duration]).position
        assert np.sin(reached) == pytest.approx(np.sin(ends[1:]), abs=1e-2)


def test_an_unknown_configuration_is_refused():
    with pytest.raises(PlanningError, match="did you mean 'keep'"):
        Planner(ARM, configuration="kept")


@pytest.mark.parametrize("robot", [ARM, industrial_arm()], ids=["seven joints", "six joints"])
@pytest.mark.parametrize("form", ["goal", "line", "alternative", "via"])
def test_a_small_step_is_a_small_motion_or_names_the_joint(robot, form):
    planner, random, outcomes = Planner(robot, timeout=600), np.random.default_rng(2), []
    limits = robot.limits
    for start in random_postures(robot, 40, seed=3):
        start = np.where(random.random(len(start)) < 0.2, np.where(start < 0, limits.lower, limits.upper), start)
        goal = stepped(robot, start, random.uniform(-0.02, 0.02, 3), random.uniform(-0.1, 0.1, 3), line=form == "line")
        via = [stepped(robot, start, 0, np.zeros(3))] * (form == "via")
        try:
            trajectory = planner.plan(start, AnyOf([goal, goal]) if form == "alternative" else goal, via)
            outcomes.append("small" if travel(trajectory).max() < 1.05 else "large")
        except PlanningError as refusal:
            named = any(joint in str(refusal) for joint in robot.joint_names)
            outcomes.append("named" if named and refusal.code == Code.UNREACHABLE else str(refusal))
    assert outcomes.count("small") >= 15
    assert "named" in outcomes
    others = set(outcomes) - {"small", "named"}
    assert all(any(cause in each for cause in ("touches", "out of reach", "the line to")) for each in others), others


def test_only_any_swings_a_joint_back_from_its_limit():
    robot, start = industrial_arm(), np.r_[BENT[:5], 6.0]
    goal = oracle.pose_goal(robot, start + 0.02 * np.eye(6)[5])
    with pytest.raises(PlanningError, match="j6 would pass its limit of 6"):
        Planner(robot).plan(start, goal)
    assert travel(Planner(robot, configuration="any", timeout=600).plan(start, goal)).max() > 3


def test_close_via_points_keep_to_their_seam_by_starting_it_where_there_is_room():
    """From the nearest posture for its first point, the last joint would run out of range half-way."""
    postures = HOME + np.outer(np.linspace(0, 1, 60), [0.3, 0, 0, 0, 0, 0, -1.5]) + [0.5, 0, 0, 0, 0, 0, -2.2]
    seam = [oracle.pose_goal(ARM, posture) for posture in postures]
    trajectory = Planner(ARM, timeout=600).plan(HOME, seam[-1], seam[:-1])
    points, _ = oracle.tool_poses(ARM, oracle.sampled(trajectory, trajectory.via_times[0], period=0.005).q)
    assert oracle.distances_from_path(points, [goal.position for goal in seam]).max() < 2e-3


@pytest.mark.parametrize("keywords", [{}, {"max_tool_speed": 0.3}])
def test_joints_that_a_goal_does_not_name_stay_put(keywords):
    planner = Planner(ARM, timeout=600)
    via = [PoseGoal((0.2, -0.4, 0.4), position_tolerance=0.05, stop=True)]
    trajectory = planner.plan(HOME, JointGoal({"joint1": 0.5}), via, **keywords)
    assert travel(trajectory, trajectory.via_times[0])[1:].max() < 1e-9
    passing = planner.plan(HOME, JointGoal({"joint7": 1}), [PoseGoal((0.4, 0.3, 0.2)), JointGoal({"joint1": -0.5})])
    assert passing.positions[-1, 1:6] == pytest.approx(passing.at(passing.via_times[0]).position[1:6], abs=1e-9)


def test_unnamed_joints_move_on_the_way_if_an_obstacle_needs_it():
    planner = Planner(ARM, timeout=600)
    planner.scene.add("post", Box((0.1, 0.1, 0.6), position=(0.4, 0, 0.3)))
    assert planner.plan(HOME - SWING, JointGoal({"joint1": 1})).positions[-1] == pytest.approx(HOME + SWING)


@pytest.mark.parametrize("seed", range(12))
def test_a_start_over_the_scale_brakes_to_it_at_once_and_no_further(seed):
    random, limits, scale = np.random.default_rng(seed), ARM.limits, (0.1, 0.25, 0.5)[seed % 3]
    v = random.uniform(-0.9, 0.9, 7) * limits.velocity
    a = random.uniform(-0.4, 0.4, 7) * limits.acceleration
    scales = {"velocity_scale": scale, "acceleration_scale": scale}
    goal = JointGoal(HOME + random.uniform(-0.5, 0.5, 7))
    motion = oracle.assert_within_limits(
        ARM, Planner(ARM, timeout=600).plan(HOME, goal, start_velocity=v, start_acceleration=a, **scales)
    )
    hard = np.abs(motion.a) > 1.001 * scale * limits.acceleration
    beyond = hard | (np.abs(motion.v) > 1.001 * scale * limits.velocity)
    least = (np.abs(v) / limits.acceleration - scale * limits.velocity / limits.acceleration).max()
    assert motion.t[beyond.any(axis=1)].max() < 1.3 * (least + 2 * (limits.acceleration / limits.jerk).max())
    assert not (hard & (motion.a * motion.v > 0) & (np.abs(motion.a) > np.abs(a) + 1e-6)).any()


def test_a_fast_start_near_a_limit_brakes_all_the_way():
    start, speed = np.r_[ARM.limits.upper[0] - 0.45, HOME[1:]], 0.9 * ARM.limits.velocity * SWING
    trajectory = Planner(ARM, timeout=600).plan(
        start, JointGoal(HOME), start_velocity=speed, acceleration_scale=0.02, velocity_scale=0.5
    )
    motion = oracle.assert_within_limits(ARM, trajectory)
    assert np.abs(motion.a[motion.v[:, 0] < -1e-3, 0]).max() <= 0.0201 * ARM.limits.acceleration[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: JointGoal(HOME, time="12"),
        lambda: JointGoal(HOME, time=b"12"),
        lambda: JointGoal(HOME, time=("1", 2)),
        lambda: JointGoal({"joint1": "1"}),
        lambda: PoseGoal(["0", "1", "2"]),
        lambda: PoseGoal((0, 0, 1), np.array(list("0001"))),
        lambda: Payload("1"),
    ],
)
def test_text_is_not_taken_for_numbers(make):
    with pytest.raises(PlanningError, match=r"must be (a number|\d numbers), not .*'"):
        make()


ODD = [None, "", "12", b"1", True, -1, 1e300, np.nan, np.inf, 1j, [], [[]], {}]
ODD += [{1: 2}, {1, 2}, object(), [None, None], range(3), np.zeros((2, 2)), [1, [2]], (np.ones(2), 1)]


def fuzzed_request(planner, random):
    """Goals that repeat and nearly repeat among obstacles, with now and then one value of an odd type."""

    def maybe(value, chance=0.004):
        return ODD[random.integers(len(ODD))] if random.random() < chance else value

    def some(**values):
        return {name: maybe(value, 0.03) for name, value in values.items() if random.random() < 0.15}

    robot = planner.robot
    joints = len(robot.home)
    postures = robot.home + random.uniform(-1.2, 1.2, (3, joints)) * (random.random((3, joints)) < 0.6)

    def constraint():
        link = maybe(random.choice([None, robot.tip, robot.root]))
        return [
            lambda: Upright(maybe(random.uniform(0.5, 2.5)), maybe((0, 1, 1)), link),
            lambda: LookAt(maybe((0, 0, -2)), maybe(2.5), link=link),
            lambda: Inside(maybe(Sphere(random.uniform(0.7, 1.5))), link),
            lambda: Hold(maybe([robot.joint_names[random.integers(joints)]])),
            lambda: Constraint(lambda q: q[:, :2] ** 2, maybe(None), maybe(1.2)),
            lambda: Cost(lambda q: q[:, 1], maybe(100)),
        ][random.integers(6)]()

    def goal():
        posture = postures[random.integers(3)] + random.choice([0, 0, 1e-9, 1e-4, 1e-2])
        arrival = some(stop=True, dwell=random.choice([1e-9, 0.2]), time=(None, random.uniform(1, 20)))
        arrival |= some(velocity_scale=0.3, acceleration_scale=0.2, max_tool_speed=0.3, constraints=[constraint()])
        if random.random() < 0.2:
            return JointGoal(maybe(posture), **arrival)
        if random.random() < 0.2:
            return JointGoal(
                maybe(dict(list(zip(robot.joint_names, posture, strict=True))[: random.integers(3)])), **arrival
            )
        pose = oracle.pose_goal(robot, posture)
        arrival |= some(line=True, free_spin=True, position_tolerance=0.03, orientation_tolerance=0.3, frame=robot.root)
        return PoseGoal(maybe(pose.position), maybe(pose.orientation) if random.random() < 0.8 else None, **arrival)

    planner.scene.clear()
    if random.random() < 0.5:
        planner.scene.add("ball", Sphere(0.05, position=robot.pose(postures[:2].mean(axis=0))[:3, 3]))
    goals = [AnyOf(maybe([goal(), goal()])) if random.random() < 0.15 else goal() for _ in range(random.integers(1, 4))]
    goals += goals[-1:] * random.choice([0, 0, 1, 20])
    options = some(
        duration=random.uniform(0.1, 30), max_tilt=1.5, max_tool_speed=1.0, payload=Payload(1), velocity_scale=0.2
    )
    options |= some(
        start_velocity=random.uniform(-1, 1, joints), start_acceleration=np.ones(joints), acceleration_scale=0.1
    )
    options |= some(constraints=[constraint()])
    return {"start": maybe(postures[0]), "goal": maybe(goals[-1]), "via": maybe(goals[:-1]), **options}


@pytest.mark.parametrize("robot", [ARM, industrial_arm()], ids=["seven joints", "six joints"])
def test_no_request_raises_anything_but_a_refusal(robot, counted_time):
    planner, solved = Planner(robot, timeout=1), 0
    for seed in range(60):
        try:
            trajectory = planner.plan(**fuzzed_request(planner, np.random.default_rng(seed)))
        except PlanningError:
            continue
        planner.verify(trajectory)
        solved += 1
    assert solved >= 15
