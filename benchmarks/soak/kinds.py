"""Which requests the soak test makes, how often, and on which robots."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.reference import Arm
from benchmarks.soak import goals, mistakes, paths, surroundings

WITH_A_BARE_FLANGE = "panda", "ur5e", "fr3", "iiwa14"  # or with fingers that a suction cup reaches past
SEVEN_JOINTS = "panda", "fr3", "gen3", "iiwa14"
SIX_OR_MORE = *SEVEN_JOINTS, "ur5e", "ur3e", "ur5", "fetch"
ONE_ARM = *SIX_OR_MORE, "open_manipulator_x"
ROBOTS = *ONE_ARM, "baxter"


class Kind(NamedTuple):
    faults: Callable[[Arm, np.random.Generator], list[str]]  # draws a request, plans it, and judges the answer
    robots: Sequence[str]
    share: float  # roughly the less, the longer it takes to judge
    least_valid: float = 0.5  # share of its requests, so that refusing all is no way to pass


KINDS = {
    "Mixed": Kind(goals.mixed, ONE_ARM, 40),
    "Any posture or pose, among boxes": Kind(goals.anywhere, ROBOTS, 10),
    "Two hands": Kind(goals.two_hands, ["baxter"], 1),
    "AnyOf and AnyOrder": Kind(goals.chosen, ONE_ARM, 3),
    "Constraints": Kind(goals.with_a_constraint, SEVEN_JOINTS, 1),
    "Replanning": Kind(goals.replanned, ONE_ARM, 5),
    "Moving targets": Kind(goals.moving_target, ONE_ARM, 3),
    "Stopping": Kind(paths.stopped, ONE_ARM, 5),
    "Retiming": Kind(paths.retimed, ONE_ARM, 3),
    "Lines and arcs": Kind(paths.line_or_arc, ONE_ARM, 2),
    "Follow": Kind(paths.followed, SIX_OR_MORE, 1),
    "Obstacles at 2 mm": Kind(surroundings.tight, ONE_ARM, 2),
    "Padding": Kind(surroundings.padded, ONE_ARM, 2),
    "Tracking": Kind(surroundings.lagging, ONE_ARM, 2),
    "Moving obstacles": Kind(surroundings.crossed, ONE_ARM, 3),
    "Pick and place": Kind(surroundings.task, WITH_A_BARE_FLANGE, 0.2),
    "One wrong value": Kind(mistakes.mistaken, ONE_ARM, 17, least_valid=0.0),
}
