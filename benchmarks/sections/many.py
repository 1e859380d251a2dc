"""`plan_many` beside a loop over `plan`."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.measure import Row, timed
from benchmarks.random_scenes import scatter
from benchmarks.reference import Reference
from tempopt_ros import JointGoal, PoseGoal

REQUESTS = 2000
ROUNDS = 3


def many(reference: Reference) -> Iterator[Row]:
    arm, random = reference.arm("demo"), reference.random()
    planner = arm.planner
    for name, obstacles in {"Pose goals": (), "Joint goals among obstacles": scatter(random)}.items():
        arm.set_obstacles(obstacles)
        problems = [arm.random_problem(random, obstacles=obstacles) for _ in range(reference.count(REQUESTS))]
        goals = (JointGoal(each["goal"]) if obstacles else PoseGoal(*arm.pose(each["goal"])) for each in problems)
        requests = [{"start": each["start"], "goal": goal} for each, goal in zip(problems, goals, strict=True)]

        def in_turn(requests: list[dict]) -> list[Any]:
            return [timed(lambda own: planner.plan(**own), request)[0] for request in requests]

        rounds = [[_wall_time(plan, requests) for plan in (in_turn, planner.plan_many)] for _ in range(ROUNDS)]
        one, every = np.median([[seconds for _, seconds in pair] for pair in rounds], axis=0)
        (looped, _), (forked, _) = rounds[0]
        same = sum(_content(first) == _content(second) for first, second in zip(looped, forked, strict=True))
        times = {"A loop, s": one, "`plan_many`, s": every, "Speed-up": one / every}
        yield {"Requests": name, "Same result": f"{same} / {len(requests)}", **times}


def _wall_time(plan: Callable[[list[dict]], list[Any]], requests: list[dict]) -> tuple[list[Any], float]:
    started = time.monotonic()
    return plan(requests), time.monotonic() - started


def _content(answer: Any) -> bytes | str:
    return str(answer) if isinstance(answer, Exception) else answer.times.tobytes() + answer.positions.tobytes()
