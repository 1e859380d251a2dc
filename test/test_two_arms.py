"""Groups, several tips, AllOf, inverse kinematics, and two arms in one plan. Pinocchio's own model is the oracle."""

import re
from pathlib import Path

import numpy as np
import pinocchio as pin
import pytest
from twins import HANDS, READY, SRDF, URDF, twins

from tempopt_ros import (
    AllOf,
    AnyOf,
    Box,
    Grip,
    JointGoal,
    Pick,
    Place,
    Planner,
    PlanningError,
    PoseGoal,
    RelativePose,
    Shift,
    Sphere,
    Tool,
)
from tempopt_ros.constraints.configuration import sides_of
from tempopt_ros.files.problems import read_problems
from tempopt_ros.files.tasks import read_task, write_task

ARMS, ALL = twins(group="arms"), twins(group="all")
LEFT, RIGHT = HANDS
START = np.array(READY * 2)
MODEL = pin.buildModelFromXML(URDF)


def placed(robot, posture, link):
    by_name, data = dict(zip(robot.joint_names, posture, strict=True)), MODEL.createData()
    pin.framesForwardKinematics(MODEL, data, np.array([by_name.get(name, 0.0) for name in list(MODEL.names)[1:]]))
    return data.oMf[MODEL.getFrameId(link)].copy()


def pose_at(robot, posture, link, **keywords):
    pose = pin.SE3ToXYZQUAT(placed(robot, posture, link))
    return PoseGoal(pose[:3], pose[3:], link=link, **keywords)


def miss(robot, posture, other, link):
    return np.abs(pin.log6(placed(robot, posture, link).actInv(placed(robot, other, link))).vector).max()


def samples(motion):
    return motion.at(np.linspace(0, motion.duration, 300)).position


def free_posture(planner, random):
    while planner.scene.world().contact(posture := random.uniform(-2, 2, len(planner.robot.joint_names))):
        pass
    return posture


def test_groups_tips_and_hold_choose_the_joints():
    left, right = ([f"{side}_{number}" for number in range(1, 7)] for side in ("left", "right"))
    assert (list(ARMS.joint_names), ARMS.tips) == (left + right, HANDS)
    assert list(ALL.joint_names) == ["waist", *left, *right]
    assert list(twins(tip=[RIGHT, LEFT]).joint_names) == ["waist", *right, *left]
    assert list(twins(tip=RIGHT, hold=["waist", "right_6"]).joint_names) == right[:-1]
    assert twins(group="arms", tip=RIGHT).tips == (RIGHT, LEFT)
    assert ARMS.home.tolist() == READY * 2


def test_a_joint_outside_the_group_is_where_it_is_measured():
    planner = Planner(twins(group="left"))
    planner.measure({"waist": 0.7})
    assert np.allclose(planner.robot.pose(READY), placed(ALL, [0.7, *START], LEFT).homogeneous)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"group": "legs"}, "legs"),
        ({"group": "left", "tip": RIGHT}, "outside the group"),
        ({"tip": LEFT, "hold": ["wait"]}, "waist"),
        ({"tip": [LEFT, 3]}, "list of names"),
    ],
)
def test_a_wrong_choice_of_joints_is_refused(keywords, words):
    with pytest.raises(PlanningError, match=words):
        twins(**keywords)


def test_each_arm_takes_its_own_tool():
    robot = ARMS.with_tool(Tool((0, 0, 0.1), name="a"), LEFT).with_tool(Tool((0, 0, 0.2), name="b"), RIGHT)
    assert (robot.tips, robot.tip) == (("a", "b"), "b")
    assert np.allclose(robot.pose(START)[:3, 3], placed(ARMS, START, RIGHT).act(np.array([0, 0, 0.2])))


def test_a_named_state_is_a_goal_for_its_own_joints():
    planner = Planner(ARMS)
    assert planner.plan(START, JointGoal("turned")).positions[-1, [5, 11]].tolist() == [1, 1]
    motion = planner.plan(START, JointGoal("right/turned"))
    assert motion.positions[-1, 11] == 1 and np.allclose(samples(motion)[:, :11], START[:11], atol=1e-9)
    with pytest.raises(PlanningError, match="turned"):
        planner.plan(START, JointGoal("tuned"))


@pytest.mark.parametrize("robot", [ARMS, ALL], ids=["apart", "on a torso"])
def test_two_poses_are_met_at_once(robot):
    planner, random = Planner(robot), np.random.default_rng(1)
    for _ in range(6):
        start, end = free_posture(planner, random), free_posture(planner, random)
        motion = planner.plan(start, AllOf([pose_at(robot, end, hand) for hand in HANDS]))
        assert max(miss(robot, motion.positions[-1], end, hand) for hand in HANDS) < 1e-3
        assert not any(map(planner.scene.world().contact, samples(motion)))


def test_a_pose_and_joints_are_met_at_once():
    end = np.array([0.5, 0.2, 0.4, 1.2, 0.1, 0.8, 0.3, *READY[:5], 1.0])
    goal = AllOf([JointGoal({"waist": 0.5}), pose_at(ALL, end, LEFT), JointGoal("right/turned")])
    assert np.allclose(Planner(ALL).plan([0, *START], goal).positions[-1], end, atol=1e-3)


def test_an_arm_with_no_goal_keeps_still_even_round_an_obstacle():
    planner, end = Planner(ARMS), START.copy()
    end[6] = -1.6
    planner.scene.add("ball", Sphere(0.06, position=placed(ARMS, (START + end) / 2, RIGHT).translation))
    motion = planner.plan(START, pose_at(ARMS, end, RIGHT))
    assert miss(ARMS, motion.positions[-1], end, RIGHT) < 1e-3
    assert np.allclose(samples(motion)[:, :6], READY, atol=1e-9)


def test_arms_that_take_turns_each_stop_at_their_goal():
    end = START + np.array([0.8, 0, 0, 0, 0, 0, -0.8, 0, 0, 0, 0, 0])
    motion = Planner(ARMS).plan(START, [pose_at(ARMS, end, hand) for hand in HANDS])
    later = motion.at(np.linspace(motion.via_times[0], motion.duration, 50)).position
    assert np.ptp(later[:, :6], axis=0).max() < 1e-9 and np.allclose(later[-1], end, atol=1e-3)


def test_an_idle_arm_makes_way_for_a_goal_where_it_stands():
    planner = Planner(ARMS)
    start = START + np.array([0.5, 0, 0, 0, 0, 0, 0.55, 0, 0, 0, 0, 0])
    taken = pin.SE3ToXYZQUAT(placed(ARMS, start, "right_link6"))
    motion = planner.plan(start, PoseGoal(taken[:3], taken[3:], link="left_link6"))
    assert np.allclose(placed(ARMS, motion.positions[-1], "left_link6").translation, taken[:3], atol=1e-3)
    assert not any(map(planner.scene.world().contact, samples(motion)))


def test_an_arm_follows_another_sooner_than_by_taking_turns():
    planner = Planner(ARMS)
    start, end = START.copy(), START.copy()
    start[[0, 6]] = -1.0, -0.1
    end[[0, 6]] = 0.1, 1.0
    between = np.r_[end[:6], start[6:]]
    together = planner.plan(start, JointGoal(end))
    assert together.duration < planner.plan(start, [JointGoal(between, stop=True), JointGoal(end)]).duration
    assert not any(map(planner.scene.world().contact, samples(together)))


def test_arms_that_would_meet_on_their_straight_ways_avoid_each_other():
    planner, random = Planner(ARMS), np.random.default_rng(2)
    world, solved = planner.scene.world(), 0
    while solved < 3:
        start, end = free_posture(planner, random), free_posture(planner, random)
        is_clear_alone = all(world.without(joints).is_clear(start, end) for joints, _ in ARMS.arms)
        if is_clear_alone and not world.is_clear(start, end):
            motion = planner.plan(start, JointGoal(end))
            assert not motion.notes and not any(map(world.contact, samples(motion)))
            solved += 1


def test_each_arm_keeps_its_configuration_and_its_small_step():
    planner = Planner(ARMS, configuration="keep")
    flipped = START + np.array([0.3, 0, 0, 0, 0, 0, -0.3, 0, 0, 2.8, -1.8, 2.8])
    motion = planner.plan(START, AllOf([pose_at(ARMS, flipped, hand) for hand in HANDS]))
    assert motion.positions[-1, 10] > 0 and np.ptp(sides_of(ARMS, motion.positions[[0, -1]]), axis=0).max() == 0
    at_a_limit = np.r_[READY, READY[:5], 2.89]
    beyond = at_a_limit + np.array([1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.1])
    with pytest.raises(PlanningError, match=r"small step.*right_6"):
        Planner(ARMS).plan(at_a_limit, AllOf([pose_at(ARMS, beyond, hand) for hand in HANDS]))


def test_the_speed_of_each_tool_is_limited():
    motion = Planner(ARMS).plan(START, JointGoal({"right_1": -1.0}), max_tool_speed=0.2)
    way = np.array([placed(ARMS, posture, RIGHT).translation for posture in samples(motion)])
    assert np.linalg.norm(np.diff(way, axis=0), axis=1).max() * 299 / motion.duration <= 0.2001


def test_the_hand_that_the_grasp_names_picks_and_places():
    planner, grasp = Planner(ARMS), np.r_[READY, -0.3, 0.5, 1.4, 0, np.pi - 1.9, 0]
    at = placed(ARMS, grasp, RIGHT).translation - [0, 0, 0.02]
    planner.scene.add("cube", Box((0.03, 0.03, 0.03), position=at))
    there = at + np.array([-0.1, -0.15, 0])
    steps = [Pick("cube", [pose_at(ARMS, grasp, RIGHT)]), Place("cube", [PoseGoal(there, (0, 0, 0, 1))])]
    motion = planner.plan(START, steps)
    assert motion.actions[0].link == RIGHT and np.allclose(samples(motion)[:, :6], READY, atol=1e-9)
    planner.verify(motion)
    planner.scene.apply(motion)
    assert np.allclose(planner.scene.objects["cube"].position, there, atol=1e-3)


def test_a_grip_needs_to_know_its_hand():
    planner = Planner(ARMS)
    planner.scene.add("cube", Box((0.03, 0.03, 0.03), position=placed(ARMS, START, RIGHT).act(np.array([0, 0, 0.03]))))
    with pytest.raises(PlanningError, match="link that grips"):
        planner.plan(START, Grip("cube"))
    motion = planner.plan(START, [Grip("cube", link=RIGHT), Shift((0, 0, 0.1))])
    lifted = placed(ARMS, motion.positions[-1], RIGHT).translation - placed(ARMS, START, RIGHT).translation
    assert np.allclose(lifted, (0, 0, 0.1), atol=1e-3)


@pytest.mark.parametrize("how", ["straight", "free", "round a post"])
def test_two_hands_keep_their_relative_pose(how):
    planner, first = Planner(ARMS), placed(ARMS, START, LEFT)
    offset = np.array([-0.05, 0.25, 0.15])
    if how == "round a post":
        planner.scene.add("post", Sphere(0.02, position=first.translation + offset / 2))
    goal = PoseGoal(first.translation + offset, pin.SE3ToXYZQUAT(first)[3:], line=how == "straight")
    motion = planner.plan(START, goal, constraints=[RelativePose(RIGHT, LEFT)])
    held = first.actInv(placed(ARMS, START, RIGHT))
    for posture in samples(motion):
        drift = held.actInv(placed(ARMS, posture, LEFT).actInv(placed(ARMS, posture, RIGHT)))
        assert np.linalg.norm(drift.translation) <= 0.002 and np.linalg.norm(pin.log3(drift.rotation)) <= 0.01
    assert not motion.notes


def test_a_goal_that_parts_the_hands_is_refused():
    with pytest.raises(PlanningError, match="RelativePose"):
        Planner(ARMS).plan(START, JointGoal({"right_1": -0.5}), constraints=[RelativePose(RIGHT, LEFT)])


@pytest.mark.parametrize(
    ("goals", "words"),
    [
        ([PoseGoal((0.5, 0, 0.5)), PoseGoal((0.4, 0, 0.5))], "two poses"),
        ([PoseGoal((0.5, 0.3, 0.5)), PoseGoal((5, 0, 0), link=RIGHT)], "right_tool comes no nearer"),
        ([PoseGoal((0.5, 0.3, 0.5)), JointGoal({"right_9": 0})], "right_9"),
        ([JointGoal({"left_6": 0}), JointGoal("turned")], "at both"),
        ([JointGoal("turned", stop=True)], "its own stop"),
        ([Shift((0, 0, 1))], "JointGoals or PoseGoals"),
    ],
)
def test_an_impossible_all_of_says_why(goals, words):
    with pytest.raises(PlanningError, match=words):
        Planner(ARMS).plan(START, AllOf(goals))


def test_ik_gives_free_postures_with_the_quickest_first():
    planner = Planner(ARMS)
    goal = pose_at(ARMS, START, RIGHT)
    found = planner.ik(goal, START + 0.05)
    assert len(found) > 1 and np.allclose(found[0][6:], READY, atol=1e-3)
    assert all(miss(ARMS, each, START, RIGHT) < 1e-3 and np.allclose(each[:6], START[:6] + 0.05) for each in found)
    assert np.allclose(planner.ik(AnyOf([PoseGoal((9, 0, 0)), AllOf([goal, pose_at(ARMS, START, LEFT)])]))[0], START)
    planner.scene.add("ball", Sphere(0.05, position=goal.position))
    assert planner.ik(goal) == []


def test_files_and_tasks_name_groups_states_and_all_of(tmp_path):
    (tmp_path / "twins.urdf").write_text(URDF)
    (tmp_path / "twins.srdf").write_text(SRDF)
    (tmp_path / "problem.yaml").write_text("""
robot:
  urdf: twins.urdf
  srdf: twins.srdf
  tip: [left_tool, right_tool]
  hold: waist
  tool: [{position: [0, 0, 0.1], name: a, link: left_tool}, {position: [0, 0, 0.1], name: b, link: right_tool}]
start: ready
goal: [right/turned, {all_of: [{position: [0.5, 0.4, 0.4], link: a}, {positions: right/ready}]}]
""")
    robot, (problem,), _ = read_problems(tmp_path / "problem.yaml")
    end = problem.solve(Planner(robot)).positions[-1]
    assert np.allclose(robot.pose(end, "a")[:3, 3], (0.5, 0.4, 0.4), atol=1e-3) and np.allclose(end[6:], READY)
    text = write_task({"goal": problem.request["goal"], "constraints": [RelativePose("a", "b", 0.01)]})
    assert write_task(read_task(text, robot)) == text


def test_the_parameters_of_a_node_choose_the_joints():
    pytest.importorskip("rclpy")
    from tempopt_ros.ros.description import Description
    from tempopt_ros.ros.parameters import ROBOT

    settings = {name: setting.default for name, setting in ROBOT.items()}
    settings |= {"robot_description": URDF, "robot_description_semantic": SRDF}
    assert Description(None, settings | {"group": "arms"}).offer()().joint_names == ARMS.joint_names
    assert Description(None, settings | {"tip": list(HANDS), "hold": ["waist"]}).offer()().tips == HANDS


def test_the_code_in_the_manual_runs(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", Path("docs/groups.md").read_text("utf-8"), re.DOTALL)), names)
    assert np.allclose(names["robot"].pose(names["trajectory"].positions[-1], RIGHT)[:3, 3], (0.5, -0.15, 0.3))


def test_home_is_the_arms_ready_state_though_that_leaves_out_the_waist():
    assert twins(group="all").home.tolist() == [0.0, *READY, *READY]
