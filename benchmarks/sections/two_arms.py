"""Both of Baxter's arms at a bookshelf, to joint goals and to a pose for each hand."""

from collections.abc import Iterator

import pinocchio as pin

from benchmarks.measure import Row, judge, race
from benchmarks.peers.ruckig import Ruckig
from benchmarks.reference import Arm, Problem, Reference
from tempopt_ros import AllOf, PoseGoal, Trajectory


def two_arms(reference: Reference) -> Iterator[Row]:
    arms = reference.arm("baxter")
    problems = [problem | {"poses": _poses(arms, problem)} for problem in reference.among_obstacles("baxter")]
    ruckig = Ruckig(arms.referee)

    def to_poses(problem: Problem) -> Trajectory:
        return arms.planner.plan(problem["start"], problem["poses"])

    planners = {
        "Joint goals": arms.plan,
        "Two pose goals": to_poses,
        "Ruckig": lambda problem: ruckig.move(problem["start"], problem["goal"]),
    }
    *ours, bound = race(problems, planners, lambda problem: arms.set_obstacles(problem["obstacles"]))
    judge(reference, arms.referee, *ours)
    for result in ours:
        yield {"Request": result.name} | result.row() | {"Duration / Ruckig": result.duration_over(bound)}


def _poses(arms: Arm, problem: Problem) -> AllOf:
    poses = {hand: pin.SE3ToXYZQUAT(arms.referee.pose(problem["goal"], hand)) for hand in arms.planner.robot.tips}
    return AllOf([PoseGoal(pose[:3], pose[3:], link=hand) for hand, pose in poses.items()])
