"""AnyOrder, against a search that knows nothing but the durations of plans in a given order."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import combinations, product

import numpy as np

from benchmarks.measure import OURS, Results, Row, judge, race
from benchmarks.reference import Arm, Problem, Reference
from tempopt_ros import AnyOrder, JointGoal, PlanningError, PoseGoal

COUNTS = 5, 8, 50  # of targets; only the second is searched
PROBLEMS = 5
SPREAD = 0.7  # rad from the home posture, in each joint
PATIENCE = 60.0  # s of timeout

Order = tuple[int, ...]


def orders(reference: Reference) -> Iterator[Row]:
    arm, random = reference.arm(), reference.random()
    for kind, stop in product(("joint", "pose"), (False, True)):
        few, some, many = results = [_race(reference, arm, random, count, kind, stop) for count in COUNTS]
        judge(reference, arm.referee, *results)
        shares = [motion.duration / _searched(arm, problem, motion.orders[0]) for problem, motion in some.solved]
        yield {
            "Targets": f"{kind} goals, {'stopped at' if stop else 'passed'}",
            "Solved": Results.joined(results).row()["Solved"],
            "With a fault": Results.joined(results).faults,
            "Duration / best found, mean": np.mean(shares),
            "Worst": max(shares),
            **{f"{count} targets, ms": result.ms() for count, result in zip(COUNTS, results, strict=True)},
            "Time of 50 / of 5": many.ms() / few.ms(),
        }


def _race(reference: Reference, arm: Arm, random: np.random.Generator, count: int, kind: str, stop: bool) -> Results:
    robot, world = arm.planner.robot, arm.planner.scene.world()

    def goal() -> JointGoal | PoseGoal:
        while True:
            posture = np.clip(robot.home + random.uniform(-SPREAD, SPREAD, len(robot.home)), *_inner_range(arm))
            if not world.contact(posture):
                return JointGoal(posture, stop=stop) if kind == "joint" else PoseGoal(*arm.pose(posture), stop=stop)

    problems = [{"goals": [goal() for _ in range(count)]} for _ in range(reference.count(PROBLEMS))]
    plan = {OURS: lambda problem: arm.planner.plan(robot.home, AnyOrder(problem["goals"]), timeout=PATIENCE)}
    return race(problems, plan)[0]


def _inner_range(arm: Arm) -> tuple[np.ndarray, np.ndarray]:
    return arm.referee.lower + 0.2, arm.referee.upper - 0.2


def _searched(arm: Arm, problem: Problem, chosen: Order) -> float:
    """The shortest duration found by descending from the written order, and from the chosen one."""
    duration = cache(partial(_duration, arm, problem))
    return min(_descend(duration, order) for order in (tuple(sorted(chosen)), chosen))


def _duration(arm: Arm, problem: Problem, order: Order) -> float:
    try:
        return arm.planner.plan(arm.planner.robot.home, [problem["goals"][item] for item in order]).duration
    except PlanningError:
        return np.inf


def _descend(duration: Callable[[Order], float], order: Order) -> float:
    while better := next((other for other in _neighbours(order) if duration(other) < duration(order)), None):
        order = better
    return duration(order)


def _neighbours(order: Order) -> Iterator[Order]:
    """With a stretch reversed, or with an item moved from one end of it to the other."""
    for first, last in combinations(range(len(order)), 2):
        stretch = order[first : last + 1]
        for changed in stretch[::-1], stretch[1:] + stretch[:1], stretch[-1:] + stretch[:-1]:
            yield order[:first] + changed + order[last + 1 :]
