"""Requests that differ in their goals. Each function plans one, and returns the faults of the answer."""

from dataclasses import replace

import constrained
import numpy as np
import oracle
import pinocchio as pin
import witnesses

from benchmarks.contact import spaced
from benchmarks.reference import Arm
from benchmarks.soak.judging import at_rest, broken, drawn, faults, from_rest_among_boxes, is_met
from tempopt_ros import AllOf, AnyOf, AnyOrder, Box, JointGoal, PoseGoal
from tempopt_ros.model.splicing import section

MISS = 1e-3  # m and rad by which a pose may be missed
PATIENCE = 0.3  # s of planning, where there need be no way


def mixed(arm: Arm, random: np.random.Generator) -> list[str]:
    case = drawn(arm, random)
    return faults(arm, case, case.plan(arm.planner))


def anywhere(arm: Arm, random: np.random.Generator) -> list[str]:
    """The boxes may be in the way of the start, of the goal, or of every motion."""
    problem, robot = arm.random_problem(random), arm.planner.robot
    is_pose = len(robot.tips) == 1 and random.random() < 0.5
    goal = oracle.pose_goal(robot, problem["goal"]) if is_pose else JointGoal(problem["goal"])
    case = at_rest(arm, problem["start"], [goal], _boxes(random), timeout=PATIENCE)
    return faults(arm, case, case.plan(arm.planner))


def _boxes(random: np.random.Generator) -> list[Box]:
    """Down to plates of 1 mm."""
    count = random.integers(6)
    sizes, places = 10 ** random.uniform(-3, -0.3, (count, 3)), random.uniform((-0.8, -0.8, 0), 0.8, (count, 3))
    return [Box(size, position=at, orientation=random.normal(size=4)) for size, at in zip(sizes, places, strict=True)]


def two_hands(arm: Arm, random: np.random.Generator) -> list[str]:
    problem, hands = arm.random_problem(random), arm.planner.robot.tips
    wanted = {hand: arm.referee.pose(problem["goal"], hand) for hand in hands}
    goal = AllOf([PoseGoal(*np.split(pin.SE3ToXYZQUAT(wanted[hand]), [3]), link=hand) for hand in hands])
    case = at_rest(arm, problem["start"], [goal], _boxes(random), timeout=PATIENCE)
    motion = case.plan(arm.planner)
    misses = {hand: wanted[hand].actInv(arm.referee.pose(motion.positions[-1], hand)) for hand in hands}
    sizes = {hand: np.linalg.norm([miss.translation, pin.log3(miss.rotation)], axis=1) for hand, miss in misses.items()}
    return faults(arm, case._replace(goals=[]), motion) + broken({hand: sizes[hand].max() <= MISS for hand in hands})


def chosen(arm: Arm, random: np.random.Generator) -> list[str]:
    """One of the postures along a witness, or all in any order."""
    known, robot = from_rest_among_boxes(arm, random), arm.planner.robot
    postures = known.witness.at(random.uniform(0, known.witness.duration, random.integers(2, 7))).position
    postures = postures.clip(robot.limits.lower, robot.limits.upper)
    goals = [oracle.pose_goal(robot, each) if random.random() < 0.5 else JointGoal(each) for each in postures]
    is_choice = random.random() < 0.5
    case = known._replace(goals=[AnyOf(goals) if is_choice else AnyOrder(goals)], keywords={})
    motion = case.plan(arm.planner)
    taken = [motion.choice] if is_choice else motion.orders[0]
    holds = {"each goal once": is_choice or sorted(taken) == list(range(len(goals)))}
    for number, visit in zip(taken, motion.visits, strict=True):
        holds[f"goal {number}"] = is_met(arm, motion, visit.time, goals[number])
    return faults(arm, case._replace(goals=[]), motion) + broken(holds)


def with_a_constraint(arm: Arm, random: np.random.Generator) -> list[str]:
    kind = random.choice(list(constrained.KINDS))
    request = constrained.random_request(arm.planner.robot, kind, random.integers(2**63))
    case = at_rest(arm, request.start, [request.goal], request.obstacles.values())
    motion = case._replace(keywords={"constraints": [request.constraint]}).plan(arm.planner)
    return faults(arm, case, motion) + broken({kind: request.holds(spaced(motion))})


def replanned(arm: Arm, random: np.random.Generator) -> list[str]:
    """In motion, the goal moves by 0.1 mrad to 1 rad."""
    known, robot = from_rest_among_boxes(arm, random), arm.planner.robot
    end = known.witness.positions[-1]
    shift = 10 ** random.uniform(-4, 0) * random.uniform(-1, 1, len(end))
    moved = (end + shift).clip(arm.referee.lower, arm.referee.upper)
    is_pose = random.random() < 0.5
    first, second = (oracle.pose_goal(robot, each) if is_pose else JointGoal(each) for each in (end, moved))
    old = known._replace(goals=[first], keywords={}).plan(arm.planner)
    time = random.uniform(0, 0.95) * old.duration
    case = witnesses.Case(section(old, time, old.duration), [second], {}, known.obstacles)
    return faults(arm, case, arm.planner.replan(old, time, second))


def moving_target(arm: Arm, random: np.random.Generator) -> list[str]:
    """It passes the end of a witness, up to 2 s after the witness is there."""
    known, robot = from_rest_among_boxes(arm, random), arm.planner.robot
    passed = oracle.pose_goal(robot, known.witness.positions[-1], oriented=len(robot.joint_names) >= 6)
    velocity, dwell = random.normal(0, 0.06, 3), random.choice([0.0, 0.2])
    position = passed.position - (known.witness.duration + random.uniform(0, 2)) * velocity
    goal = replace(passed, position=position, velocity=velocity, dwell=dwell)
    case = known._replace(goals=[goal], keywords={"timeout": PATIENCE})
    motion = case.plan(arm.planner)
    followed = replace(passed, orientation_tolerance=2 * MISS)
    times = motion.visits[0].time + np.linspace(0, dwell, 5)
    is_followed = all(is_met(arm, motion, t, replace(followed, position=position + t * velocity)) for t in times)
    return faults(arm, case._replace(goals=[]), motion) + broken({"the target is followed": is_followed})
