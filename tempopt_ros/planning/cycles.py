"""A long task, solved a cycle at a time.

When the arm rests with all that it has gripped released, the motion before and the motion after share nothing but that
posture. So the search and the repairs stay local, and the planning time grows in step with the number of cycles.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from tempopt_ros.errors import PlanningError
from tempopt_ros.model.splicing import join, section
from tempopt_ros.model.trajectory import BindingLimit, State, Trajectory
from tempopt_ros.planning import strategy
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.latest_start import with_latest_start
from tempopt_ros.planning.result import Passage, finished, passages_of
from tempopt_ros.planning.search.order import Solution, solve_in_any_order
from tempopt_ros.problem import Node, Problem, Segment, copy_with, segments_in

LOOKAHEAD = 2  # straight moves after a release, such as the retreat, that must be possible from where it is done


def solve(problem: Problem, budget: Budget | None = None) -> Trajectory:
    """The quickest verified motion that is found. It depends on nothing but the problem."""
    budget = budget or Budget.from_now(problem.settings.timeout)
    try:
        trajectory, passages = solve_in_any_order(problem, budget, _solve_cycles)
    except PlanningError as refusal:
        if not problem.has_moving_target:
            raise
        raise with_latest_start(refusal, problem, budget, _solve_cycles) from None
    is_tied = problem.is_tied_to_time or any(passage.segment.velocity is not None for passage in passages)
    clock = {"start_time": problem.sending_time, "lead": problem.lead, "tied_to_time": is_tied}
    return copy_with(finished(trajectory, passages), **clock)


def _solve_cycles(problem: Problem, budget: Budget) -> Solution:
    if not (cuts := list(_cuts(problem))):
        solved, trajectory = strategy.solve(problem, budget)
        return trajectory, passages_of(solved, trajectory)

    whole: Trajectory | None = None
    passages: list[Passage] = []
    notes: list[str] = []
    savings: defaultdict[tuple[str, str], float] = defaultdict(float)
    rest = problem
    for first, end in pairwise([0, *cuts, len(problem.steps)]):
        ahead = tuple(takewhile(_is_straight, problem.steps[end : end + LOOKAHEAD]))
        solved, piece = strategy.solve(replace(rest, steps=problem.steps[first:end] + ahead), budget)
        own = passages_of(solved, piece)[: len(solved.steps) - len(ahead)]
        elapsed = whole.duration if whole else 0.0
        passages += [passage.later(elapsed) for passage in own]
        notes += piece.notes
        cut = own[-1].departure if ahead else piece.duration
        for limit, joint, saving in piece.explanation:
            savings[limit, joint] += saving * cut / piece.duration
        if cut:
            kept = section(piece, 0.0, cut)
            whole = join(whole, kept) if whole else kept
        rest = replace(problem, start=State(*piece.at(cut)), before=own[-1].segment, start_time=rest.start_time + cut)
    assert whole is not None
    explanation = tuple(BindingLimit(*limit, saving) for limit, saving in Counter(savings).most_common())
    return replace(whole, explanation=explanation, notes=tuple(dict.fromkeys(notes))), passages


def _cuts(problem: Problem) -> Iterator[int]:
    """The steps that begin a new cycle. A time ties the whole task together."""
    if (
        not problem.is_task
        or problem.duration
        or any(each.goal.time is not None for each in segments_in(problem.steps))
    ):
        return
    last_grip = max((index for index, node in enumerate(problem.steps) if _grips([node])), default=0)
    held: set[str] = set()
    for index, node in enumerate(problem.steps[:last_grip]):
        if isinstance(node, Segment) and node.action:
            if node.does("grip"):
                held.add(node.action.name)
            elif node.does("release"):
                held.discard(node.action.name)
                if not held and node.velocity is None:
                    yield index + 1


def _grips(nodes: Sequence[Node]) -> bool:
    return any(segment.does("grip") for segment in segments_in(nodes))


def _is_straight(node: Node) -> bool:
    return isinstance(node, Segment) and node.has_fixed_path
