"""Goals for the tool, made from random postures so that each can be reached."""

from collections.abc import Iterator

import numpy as np
import pinocchio as pin

from benchmarks.measure import OURS, Results, Row, judge, race
from benchmarks.reference import Arm, Problem, Reference, points
from tempopt_ros import Planner

VENDORS = ("ur5e", "ur3e", "fr3", "gen3", "iiwa14", "open_manipulator_x")


def poses(reference: Reference) -> Iterator[Row]:
    arm = reference.arm()
    planners = {"Pose goal": arm.plan_to_pose, "Joint goal": arm.plan}
    planners["Ruckig, joint goal"] = lambda problem: reference.ruckig.move(*points(problem))
    pose, joint, ruckig = results = race(_problems(reference, arm, 500), planners)
    judge(reference, arm.referee, pose, joint)
    for result in results:
        ratios = {"Time / joint goal": result.ms() / joint.ms(), "Duration / Ruckig": result.duration_over(ruckig)}
        yield {"Request": result.name} | result.row() | ratios | (misses(arm, pose) if result is pose else {})


def arms(reference: Reference) -> Iterator[Row]:
    """Only an arm of six joints has a configuration to keep."""
    for name in VENDORS:
        arm = reference.arm(name)
        words = ("prefer", "any") if len(arm.planner.robot.joint_names) == 6 else ("prefer",)
        planners = {word: Arm(Planner(arm.planner.robot, configuration=word), arm.referee) for word in words}
        names = {f"{OURS} on {name}, {word}": each.plan_to_pose for word, each in planners.items()}
        results = race(_problems(reference, arm, 100), names)
        judge(reference, arm.referee, *results)
        for word, result in zip(words, results, strict=True):
            yield {"Arm": name, "Configuration": word} | result.row() | misses(arm, result)


def misses(arm: Arm, results: Results) -> Row:
    """The largest distance and angle from a goal at the end of a motion."""
    errors = [(0.0, 0.0)]
    for problem, motion in results.solved:
        reached = arm.referee.pose(motion.positions[-1], arm.planner.robot.tip)
        miss = reached.actInv(pin.XYZQUATToSE3(np.concatenate(problem["pose"])))
        errors.append((np.linalg.norm(miss.translation), np.linalg.norm(pin.log3(miss.rotation))))
    distance, angle = 1000 * np.max(errors, axis=0)
    return {"Worst miss, mm": distance, "Worst miss, mrad": angle}


def _problems(reference: Reference, arm: Arm, count: int) -> list[Problem]:
    random = reference.random()
    return arm.add_poses([arm.random_problem(random) for _ in range(reference.count(count))])
