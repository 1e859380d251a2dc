"""A closed contour of 0.9 m at 50 mm/s on the UR5e: as one `Follow`, and as 300 `line` goals."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.measure import Row, judge, race
from benchmarks.reference import ROOT, Arm, Problem, Reference
from tempopt_ros import Follow, Trajectory

sys.path.append(str(ROOT / "test"))  # the contour is the tests'

SPEED = 0.05  # m/s
RUN_UP = 0.005  # m at either end, where the speed is not judged
PERIOD = 5e-3  # s
CASES = (30, 0), (1, 5)  # degrees from the wrist singularity, and of orientation tolerance


def contours(reference: Reference) -> Iterator[Row]:
    from contours import gasket_by_the_wrist_singularity

    arm = reference.arm("ur5e")
    planner = arm.planner

    def follow(problem: Problem) -> Trajectory:
        return planner.plan(problem["start"], [problem["poses"][0], Follow(problem["poses"], SPEED)])

    def lines(problem: Problem) -> Trajectory:
        return planner.plan(problem["start"], problem["lines"], timeout=60)

    for degrees, tolerance in CASES:
        poses, start = gasket_by_the_wrist_singularity(
            planner.robot, degrees, orientation_tolerance=np.radians(tolerance)
        )
        goals = [replace(poses[0], stop=True), *(replace(pose, line=True, max_tool_speed=SPEED) for pose in poses[1:])]
        problem = {"start": start, "poses": poses, "lines": goals}
        results = race([problem], {"Follow": follow, "300 lines": lines}, repeats=1 if reference.quick else 5)
        judge(reference, arm.referee, *results)
        for result in results:
            case = {"From the singularity, °": degrees, "Tolerance, °": tolerance, "Request": result.name}
            row = case | {"With a fault": result.faults, "Planning, ms": result.ms()}
            yield row | (_measured(reference, arm, *result.solved[0]) if result.solved else {})


def _measured(reference: Reference, arm: Arm, problem: Problem, motion: Trajectory) -> Row:
    """By the referee's curve and kinematics."""
    from oracle import distances_from_path

    times = np.arange(motion.via_times[0], motion.duration, PERIOD)
    positions, quaternions = map(np.array, zip(*map(arm.pose, reference.judge.curve(motion)(times)), strict=True))
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    gone = steps.cumsum()
    speeds = steps[(gone > RUN_UP) & (gone < gone[-1] - RUN_UP)] / PERIOD
    points = np.array([pose.position for pose in problem["poses"]])
    turns = 2 * np.arccos(np.abs(quaternions @ problem["poses"][0].orientation).clip(max=1))
    return {
        "Slowest, mm/s": 1000 * speeds.min(),
        "Fastest, mm/s": 1000 * speeds.max(),
        "Off the path, mm": 1000 * distances_from_path(positions, points).max(),
        "Turned, °": np.degrees(turns.max()),
    }
