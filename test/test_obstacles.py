"""Planning among obstacles, from start to finish."""

import json

import numpy as np
import oracle
import pytest
from arms import random_postures, vendor_arm

from tempopt_ros import Box, Code, Cylinder, JointGoal, Planner, PlanningError, PointCloud, Robot, Sphere

ARM = Robot.demo()
LEFT, RIGHT = ARM.home + np.eye(7)[0], ARM.home - np.eye(7)[0]
POST = Box((0.1, 0.1, 0.7), position=(0.4, 0, 0.35))


def planner_with(**options):
    planner = Planner(ARM, **{"timeout": 600, **options})
    planner.scene.add("post", POST)
    return planner


def keeps_away(trajectory, distance):
    """Whether the motion misses a post that is larger all round."""
    planner = Planner(ARM)
    planner.scene.add("post", Box(np.add(POST.size, 2 * distance / np.sqrt(3)), position=POST.position))
    return not any(map(planner.scene.world().contact, oracle.sampled(trajectory, period=0.005).q))


@pytest.mark.parametrize("clearance", [0.005, 0.05])
def test_the_way_round_is_quick_and_keeps_the_clearance(clearance):
    trajectory = planner_with(clearance=clearance).plan(LEFT, JointGoal(RIGHT))
    oracle.assert_within_limits(ARM, trajectory)
    assert keeps_away(trajectory, clearance - 0.003)
    assert trajectory.duration < 1.15 * Planner(ARM).plan(LEFT, JointGoal(RIGHT)).duration


def test_the_clearance_is_kept_where_the_straight_way_only_just_misses():
    start, goal = (posture + np.array([0, -0.75, 0, 0, 0, 0, 0]) for posture in (LEFT, RIGHT))
    straight = planner_with(clearance=0).plan(start, JointGoal(goal))
    needed = next(gap for gap in np.arange(0.01, 0.4, 0.01) if not keeps_away(straight, gap)) + 0.02
    assert keeps_away(planner_with(clearance=needed).plan(start, JointGoal(goal)), needed - 0.005)


def test_goals_closer_than_the_clearance_still_plan():
    planner = planner_with(clearance=0.05)
    close = min(
        (q for q in np.linspace(LEFT, ARM.home, 500) if not planner.scene.world().contact(q)), key=lambda q: q[0]
    )
    for start, goal in (close, RIGHT), (RIGHT, close):
        trajectory = planner.plan(start, JointGoal(goal))
        assert keeps_away(trajectory, 0)
        assert not trajectory.notes


def test_poses_and_via_points_go_round_too():
    via, goal = oracle.pose_goal(ARM, RIGHT), oracle.pose_goal(ARM, LEFT, oriented=False)
    trajectory = planner_with().plan(LEFT, goal, [via])
    assert keeps_away(trajectory, 0.001)
    assert max(oracle.pose_miss(ARM, trajectory.at(trajectory.via_times[0]).position, via)) < 1e-3


def test_a_start_or_goal_in_contact_names_the_link_and_the_object():
    for start, goal, code in (ARM.home, LEFT, Code.START_IN_COLLISION), (LEFT, ARM.home, Code.GOAL_IN_COLLISION):
        with pytest.raises(PlanningError, match=r"(link\d|hand|finger) touches post") as refusal:
            planner_with().plan(start, JointGoal(goal))
        assert refusal.value.code == code


def test_a_walled_off_goal_is_refused_at_the_timeout(counted_time):
    planner = Planner(ARM)
    planner.warm_up()
    for side in (1, -1):  # too near the column for the shoulder to turn past
        planner.scene.add(f"wall {side}", Box((2, 0.01, 2), position=(1.1 * side, 0, 1)))
    planner.scene.add("lid", Box((0.3, 0.01, 1), position=(0, 0, 1.1)))
    with pytest.raises(PlanningError, match="walled off") as refusal:
        planner.plan(ARM.home + np.eye(7)[0] * 1.5, JointGoal(ARM.home - np.eye(7)[0] * 1.5), timeout=0.2)
    assert refusal.value.code == Code.TIMEOUT


def test_a_held_object_goes_round_a_cloud():
    planner = Planner(ARM, timeout=600)
    planner.scene.attach("rod", shape=Cylinder(0.01, 0.2, position=(0, 0, 0.12)))
    points = np.random.default_rng(0).uniform((0.3, -0.05, 0), (0.5, 0.05, 0.33), (20_000, 3))
    planner.scene.add("cloud", PointCloud(points))
    postures = oracle.sampled(planner.plan(LEFT, JointGoal(RIGHT)), period=0.01).q
    positions, rotations = oracle.tool_poses(ARM, postures)
    rod_ends = positions + 0.22 * rotations[:, :, 2]
    assert np.linalg.norm(rod_ends[:, None] - points[::10], axis=2).min() > 0.005


def add_obstacles(scene, obstacles):
    scene.clear()
    for number, each in enumerate(obstacles):
        kind = {"box": Box, "cylinder": Cylinder, "sphere": Sphere}[each["type"]]
        sizes = {key: each[key] for key in ("size", "radius", "height") if key in each}
        scene.add(str(number), kind(**sizes, position=each["position"], orientation=each["quaternion_xyzw"]))


def test_benchmark_scenes_pass_the_referee(shared, referee_module):
    planner, referee = Planner(vendor_arm(shared, "panda"), timeout=600), referee_module.benchmark_panda()
    for file in sorted((shared / "bench/problems").glob("mbm_*.json")):
        first, second = json.loads(file.read_text())[:2]
        for problem, goal in (first, JointGoal), (second, lambda q: oracle.pose_goal(planner.robot, q)):
            add_obstacles(planner.scene, problem["obstacles"])
            trajectory = planner.plan(problem["start"], goal(problem["goal"]))
            assert referee.faults(trajectory, problem["obstacles"]) == []


@pytest.mark.parametrize("name", ["ur5e", "ur3e", "fr3", "gen3", "iiwa14", "open_manipulator_x"])
def test_vendors_arms_reach_random_poses(shared, name):
    planner = Planner(robot := vendor_arm(shared, name), timeout=600)
    postures = [q for q in random_postures(robot, 60) if not planner.scene.world().contact(q)][:12]
    for start, source in zip(postures[::2], postures[1::2], strict=True):
        trajectory = planner.plan(start, goal := oracle.pose_goal(robot, source))
        oracle.assert_within_limits(robot, trajectory)
        assert max(oracle.pose_miss(robot, trajectory.positions[-1], goal)) < 1e-3


def test_the_fr3_keeps_scaled_limits_and_plans_with_a_finger_out_of_range(shared):
    planner = Planner(robot := vendor_arm(shared, "fr3"), timeout=600)
    planner.measure({"fr3_finger_joint1": -0.002})
    for scale in (1, 0.3):
        trajectory = planner.plan(robot.home, JointGoal(robot.home + 0.6 * np.eye(7)[0]), acceleration_scale=scale)
        assert 3.7 * scale < np.abs(oracle.sampled(trajectory).a).max() <= 3.75 * scale
