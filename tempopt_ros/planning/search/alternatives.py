"""Which steps a choice between alternatives depends on, and what to say when none of them is possible."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.problem import Alternatives, Node, Segment, segments_in

MOST_CAUSES = 4  # that a refusal spells out


class Unworded(NamedTuple):
    """A refusal whose message takes a search of its own. Most are never shown, so that waits until one is."""

    code: Code
    word: Callable[[], PlanningError]


class DeadEnd(NamedTuple):
    step: int  # of the request, at which no route went on
    cause: PlanningError | Unworded

    @property
    def refusal(self) -> PlanningError:
        return self.cause.word() if isinstance(self.cause, Unworded) else self.cause


def end_of_decision(steps: Sequence[Node], index: int) -> int:
    """Where the steps end by which the one at `index` is judged.

    A grasp is judged by the whole cycle: up to the release of its object, and on until the next grasp is chosen.
    """
    end = index + 1
    if not (gripped := _gripped(steps, index)):
        return end
    held = set(gripped) - _released(steps[index])
    while end < len(steps) and (held or not _gripped(steps, end)):
        held -= _released(steps[end])
        end += 1
    return end


def _released(step: Node) -> set[str]:
    return {each.action.name for each in segments_in([step]) if each.action and each.does("release")}


def _gripped(steps: Sequence[Node], index: int) -> list[str]:
    """The objects whose grasps are chosen by the alternatives at `index`: in them, or before the next choice."""
    if not isinstance(steps[index], Alternatives):
        return []
    end = index + 1
    while end < len(steps) and isinstance(steps[end], Segment):
        end += 1
    actions = [each.action for each in segments_in(steps[index:end]) if each.action and not each.is_marker]
    # What follows a release is the next cycle, so a place decides no grasp.
    return [action.name for action in actions if action.kind == "grip"] if actions and actions[0].kind == "grip" else []


def summed_up(name: str, dead_ends: Mapping[int, DeadEnd]) -> DeadEnd:
    """From that of each alternative, by its place. Those that fail at one step in one way are told once."""
    kinds: dict[tuple[int, Code], list[int]] = {}
    for choice, (step, cause) in sorted(dead_ends.items()):
        kinds.setdefault((step, cause.code), []).append(choice)
    refusals = {first: dead_ends[first].refusal for first, *_ in kinds.values()}
    causes = []
    for first, *others in list(kinds.values())[:MOST_CAUSES]:
        alike = f" ({len(others)} more fail in that way)" if others else ""
        causes.append(f"for {f'alternative {first + 1}' if first else 'the first'}, {refusals[first]}{alike}")
    message = f"{name}: none of {len(dead_ends)} alternatives is possible; {'; '.join(causes)}"
    involved = dict.fromkeys(name for refusal in refusals.values() for name in refusal.involved)
    return DeadEnd(dead_ends[0].step, PlanningError(refusals[0].code, message, involved))
