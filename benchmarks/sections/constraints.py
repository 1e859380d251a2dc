"""Each constraint on the Panda among obstacles, beside the same move without it."""

import sys
from collections.abc import Iterator

from benchmarks.measure import Row, judge, race
from benchmarks.reference import ROOT, Problem, Reference, box
from tempopt_ros import Trajectory

sys.path.append(str(ROOT / "test"))  # the requests and their independent checks are the tests'


def constraints(reference: Reference) -> Iterator[Row]:
    import constrained

    arm = reference.arm()

    def plan(problem: Problem, is_constrained: bool) -> Trajectory:
        request = problem["request"]
        return arm.planner.plan(request.start, request.goal, constraints=[request.constraint] * is_constrained)

    for kind in constrained.KINDS:
        problems = []
        for number in range(reference.count(200)):
            request = constrained.random_request(arm.planner.robot, kind, 1000 * reference.seed + number)
            obstacles = [box(each.size, each.position, each.orientation) for each in request.obstacles.values()]
            problems.append({"request": request, "obstacles": obstacles})
        planners = {kind: lambda p: plan(p, True), "Plain": lambda p: plan(p, False)}
        result, plain = race(problems, planners, lambda p: constrained.set_scene(arm.planner, p["request"]))
        judge(reference, arm.referee, result)

        def broken(solved: list[tuple[Problem, Trajectory]]) -> int:
            curves = [(p["request"], reference.judge.curve(motion)) for p, motion in solved]
            return sum(not request.holds(curve(reference.judge.sample_times(curve))) for request, curve in curves)

        counts = {"Broken": broken(result.solved), "Broken by plain": broken(plain.solved)}
        ratios = {"Time / plain": result.ms() / plain.ms(), "Duration / plain": result.duration_over(plain)}
        yield {"Constraint": kind} | result.row() | counts | ratios
