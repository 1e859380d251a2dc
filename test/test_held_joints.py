"""A pose from which the next must be reached under `Hold`. Of a redundant arm's postures for it, only a few will do."""

import numpy as np
import oracle
import pytest
from arms import vendor_arm
from line_witnesses import line_case, swinging

from tempopt_ros import Code, Hold, JointGoal, Planner, PlanningError, PoseGoal, Robot
from tempopt_ros.planning.search import held_joints

ARM = Robot.demo()


def witness(robot, held, seed):
    """Two postures near home that agree in the held joints."""
    random, limits = np.random.default_rng(seed), robot.limits
    first = np.clip(robot.home + random.uniform(-0.7, 0.7, 7), limits.lower, limits.upper)
    step = random.uniform(-0.5, 0.5, 7) * ~np.isin(range(7), held)
    return first, np.clip(first + step, limits.lower, limits.upper)


def assert_holds(robot, held, seed):
    hold = Hold([robot.joint_names[j] for j in held])
    first, second = witness(robot, held, seed)
    via, goal = oracle.pose_goal(robot, first), oracle.pose_goal(robot, second, constraints=[hold])
    trajectory = Planner(robot, timeout=60).plan(robot.home, goal, [via])
    postures = oracle.sampled(trajectory, trajectory.via_times[0]).q
    assert np.ptp(postures[:, held], axis=0).max() < 1e-6
    assert max(*oracle.pose_miss(robot, postures[0], via), *oracle.pose_miss(robot, postures[-1], goal)) <= 1e-3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("held", [[3], [0, 2], [1, 4, 6], [0, 1, 2, 3, 5]])
def test_a_via_pose_gets_a_posture_from_which_the_held_joints_need_not_move(held, seed):
    assert_holds(ARM, held, seed)


@pytest.mark.parametrize("name", ["fr3", "gen3", "iiwa14"])
def test_so_it_does_on_vendors_arms(shared, name):
    assert_holds(vendor_arm(shared, name), [2, 5], seed=4)


@pytest.mark.parametrize("is_pose", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_line_swings_the_elbow_to_where_the_held_joints_must_be(seed, is_pose):
    case, held = line_case(ARM, swinging, seed), [0, 2]
    last = np.where(np.isin(range(7), held), case.postures[-1], 0.9 * case.postures[-1] + 0.1 * ARM.home)
    keywords = {"constraints": [Hold(["joint1", "joint3"])]}
    goal = oracle.pose_goal(ARM, last, **keywords) if is_pose else JointGoal(last, **keywords)
    trajectory = Planner(ARM, timeout=60).plan(case.postures[0], goal, [case.goal])
    postures = oracle.sampled(trajectory, trajectory.via_times[0]).q
    assert np.ptp(postures[:, held], axis=0).max() < 1e-6
    assert max(oracle.pose_miss(ARM, postures[0], case.goal)) <= 1e-3
    assert not trajectory.notes


def test_poses_that_no_postures_join_are_refused_with_the_held_joints():
    via = PoseGoal((0.4, 0.2, 0.3), (1, 0, 0, 0))
    goal = PoseGoal((0.4, -0.2, 0.5), (1, 0, 0, 0), constraints=[Hold(ARM.joint_names[:4])])
    with pytest.raises(PlanningError, match=r"the goal .* with joint1, joint2, joint3, joint4 kept still") as refusal:
        Planner(ARM, timeout=60).plan(ARM.home, goal, [via])
    assert refusal.value.code == Code.UNREACHABLE


def test_poses_are_not_solved_together_for_joints_that_are_held_all_along(monkeypatch):
    monkeypatch.delattr(held_joints, "_fitted")
    keywords = {"free_spin": True, "constraints": [Hold(["joint3"])]}
    via, goal = (PoseGoal((0.45, y, 0.3), (1, 0, 0, 0), line=y > 0, **keywords) for y in (-0.2, 0.2))
    trajectory = Planner(ARM, timeout=60).plan(ARM.home, goal, [via])
    assert np.ptp(oracle.sampled(trajectory).q[:, 2]) < 1e-6
