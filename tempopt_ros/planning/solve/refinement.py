"""How much the optimiser attends to, and what it adds when the verifier objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.model.splicing import SLIVER
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.legs import Leg, has_traffic, needs_clock
from tempopt_ros.planning.seed.flying import set_flying
from tempopt_ros.planning.seed.initial_guess import InitialGuess
from tempopt_ros.planning.solve.real_arm import error_size, passes_accurately, stopping_for_accuracy, tight_place
from tempopt_ros.planning.solve.tight_paths import slowed_where_tight
from tempopt_ros.problem import Problem
from tempopt_ros.tracking.factors import TightPlace
from tempopt_ros.verify.violation import Check, Violation

MORE_MARGIN = 0.005  # share of a sampled limit that each objection keeps back
FAR_OVER = 1.4  # times a torque limit: the first guess is then too fast to start from
LEAST_DERATING = 0.1  # a larger overload is mostly gravity, which no slower guess cures
GENTLE_GUESS = 0.05  # share of the acceleration; among sharp corners, the optimiser stalls on a guess that is too fast
NARROW_TUBE = 4e-5  # m: with it, a held box keeps well within the depth that it may press into its neighbours
NARROWER = 3  # times, with each further contact
MORE_ACCURATE = 1.1  # times more than the verifier asks for
MUCH_TOO_CLOSE = 1.5  # times too large an error, from which the command must not use a line's tolerance up
MOST_DENSITY = 4.0  # that the real arm's objections lead to
OF_THE_REAL_ARM = Check.TRACKING, Check.ACCURACY
# What a change of the rows can cure. Anything else means that the optimiser failed.
CURABLE = Check.CONTACT, Check.TRAFFIC, Check.TORQUE, Check.CONSTRAINT, Check.CONFIGURATION, *OF_THE_REAL_ARM


class Refinement(NamedTuple):
    """Clearances and torque limits seldom bind and cost more than all other rows, so at first they are left out."""

    clearance: bool = False
    torque: bool = False
    density: float = 1.0  # of the samples of the curve
    usable: float = 0.99  # share of a sampled limit; the rest is for what happens between samples
    derating: float = 1.0  # share of the acceleration limits that the motors seem to manage
    keeps_unnamed_still: bool = True  # on the way to a goal that leaves joints out
    fixed_postures: bool = False  # whether each pose is met at the posture that the search chose
    tube_radius: float = np.inf  # m from a fixed path that the tool may go, if less than its tolerance
    command_clearance: bool = False  # whether the command has clearance rows beside the real arm's
    accuracy: float = 1.0  # share of a goal's accuracy, or of the error at a grip, that the real arm may use
    stops_for_accuracy: bool = False  # whether the arm rests at each goal that has one
    tight_places: tuple[TightPlace, ...] = ()
    flies: bool = False  # whether the first guess keeps the start's speed through the via points

    @classmethod
    def first(cls, legs: Sequence[Leg]) -> "Refinement":
        # A corner in an otherwise empty scene is there for something that moves.
        bent = (leg for leg in legs if leg.corners is not None and not leg.has_fixed_path)
        has_detour = any(not leg.span or leg.segment.world.has_obstacles for leg in bent)
        return cls(clearance=has_detour, keeps_unnamed_still=any(leg.segment.unnamed is not None for leg in legs))

    def with_clearance(self) -> "Refinement":
        return self._replace(clearance=True)

    def initial_guess(self, problem: Problem, legs: Sequence[Leg]) -> InitialGuess:
        has_shape = any(rule.needs_short_steps for leg in legs for rule in leg.rules)
        way_matters = has_shape or self.clearance or self.derating < 1 or self.density > 1 or has_traffic(legs)
        if self.fixed_postures:
            legs = [leg._replace(target=None) for leg in legs]
        if self.stops_for_accuracy:
            legs = stopping_for_accuracy(problem, legs)
        fineness = self.density if way_matters else 0.0
        errors = error_size(problem)
        if errors and not (self.clearance or has_traffic(legs) or passes_accurately(problem, legs)):
            errors = 0
        guess = InitialGuess(problem, legs, fineness, self.derating, errors)
        if self.flies and not legs[1].knots:
            set_flying(guess, problem.start)
        if self.keeps_unnamed_still:
            _keep_unnamed_still(problem, guess)
        return guess

    def after(
        self, violation: Violation, problem: Problem, legs: Sequence[Leg], departures: Array
    ) -> tuple["Refinement", bool] | None:
        """What to try next, and whether that needs a new first guess; or None if nothing would help.

        `departures` are the times at which the legs ended, with their dwells.
        """
        check = violation.check
        if check is Check.CONTACT and _is_on_placed_path(violation.time, legs, departures):
            if self.tube_radius > NARROW_TUBE:
                return self._replace(tube_radius=NARROW_TUBE), True
            narrower = self._replace(tube_radius=self.tube_radius / NARROWER, density=2 * self.density)
            return narrower.with_clearance(), True
        if check is Check.TORQUE and not self.torque:
            derating = max(1 / violation.ratio, LEAST_DERATING) if violation.ratio > FAR_OVER else 1.0
            return self._replace(torque=True, derating=derating), derating < 1
        if check is Check.CONTACT and not self.clearance:
            return self._replace(clearance=True, command_clearance=True), True
        if check is Check.CONTACT and problem.settings.tracking and not self.command_clearance:
            return self._replace(command_clearance=True), False
        if check is Check.CONFIGURATION and not self.fixed_postures:
            return self._replace(fixed_postures=True), True
        if check not in CURABLE and self._may_stop(problem, legs):
            return self._replace(accuracy=1.0, stops_for_accuracy=True), True
        if self.keeps_unnamed_still and check is not Check.TORQUE:
            return self._replace(keeps_unnamed_still=False), True
        denser = self._replace(density=2 * self.density, usable=self.usable - MORE_MARGIN)
        if check is Check.CONSTRAINT:
            return denser, any(leg.has_fixed_path for leg in legs)  # such a path has too few knots to bend with
        if check in CURABLE:
            return denser, False
        if check is Check.JOINT_LIMITS and problem.starts_moving:  # its first steps were too long
            return denser, True
        if check is Check.JOINT_LIMITS and self.derating == 1 and _is_free_to_slow_on_a_path(legs):
            return self._replace(derating=GENTLE_GUESS), True
        return None

    def _may_stop(self, problem: Problem, legs: Sequence[Leg]) -> bool:
        return bool(problem.settings.tracking) and not self.stops_for_accuracy and passes_accurately(problem, legs)

    def for_real_arm(
        self, violation: Violation, problem: Problem, legs: Sequence[Leg], trajectory: Trajectory, departures: Array
    ) -> tuple["Refinement", Sequence[Leg], bool]:
        """As `after`, with new legs too, for a valid command that the real arm does not follow well enough."""
        tracking = problem.settings.tracking
        assert tracking is not None
        if violation.check is Check.ACCURACY and self.accuracy < 1 and self._may_stop(problem, legs):
            return self._replace(accuracy=1.0, stops_for_accuracy=True), legs, True
        if violation.check is Check.ACCURACY or _is_at_an_action(violation.time, problem, trajectory):
            return self._replace(accuracy=self.accuracy / (MORE_ACCURATE * violation.ratio)), legs, False
        index = max(_leg_at(violation.time - float(np.mean(tracking.lag)), departures), 1)
        if legs[index].has_fixed_path and (self.clearance or _is_placed(legs[index]) or legs[index].corners is None):
            span = departures[index - 1 : index + 1]
            narrow = self._replace(tube_radius=min(self.tube_radius, NARROW_TUBE))
            return (
                narrow if violation.ratio > MUCH_TOO_CLOSE else self,
                slowed_where_tight(legs, index, span, trajectory, violation, tracking),
                True,
            )
        if not self.clearance:
            return self.with_clearance(), legs, True
        # Between the goals, the cause is mostly what passes between samples. Near one, it is a lack of room.
        place = tight_place(problem, legs, index, trajectory, violation)
        is_near_a_goal = place.end is not place.begin
        places = (*self.tight_places, place) if is_near_a_goal or self.density > 1 else self.tight_places
        density = self.density if is_near_a_goal and not self.tight_places else min(2 * self.density, MOST_DENSITY)
        return self._replace(tight_places=places, density=max(density, self.density)), legs, False


def _keep_unnamed_still(problem: Problem, guess: InitialGuess) -> None:
    """From one rest to the next, the joints that no goal names and that the search did not have to move."""
    first, is_idle = 0, (problem.start.velocity == 0) & (problem.start.acceleration == 0)
    for index, leg in enumerate(guess.legs[1:]):
        is_left_out = leg.segment.unnamed is not None and not any(rule.ties_arms for rule in leg.rules)
        is_idle &= is_left_out and leg.segment.unnamed & (guess.travel[index] == 0)
        if leg.rest:
            for each in range(first, index + 1):
                guess.keep_still(each, is_idle)
            first, is_idle = index + 1, np.ones_like(is_idle)


def _is_on_placed_path(time: float, legs: Sequence[Leg], departures: Array) -> bool:
    """Whether the tool's pose is dictated then. The search found the exact path free, so keeping closer to it helps."""
    return _is_placed(legs[_leg_at(time, departures)])


def _is_free_to_slow_on_a_path(legs: Sequence[Leg]) -> bool:
    return any(leg.has_fixed_path for leg in legs) and not (needs_clock(legs) or any(leg.path for leg in legs))


def _is_at_an_action(time: float, problem: Problem, trajectory: Trajectory) -> bool:
    """A part that has just been gripped may have less room than the wait before it has left of the error."""
    arrivals = zip(problem.segments, trajectory.via_times, strict=False)
    return any(each.acts_at_rest and -SLIVER < time - arrival < each.goal.dwell + SLIVER for each, arrival in arrivals)


def _is_placed(leg: Leg) -> bool:
    return any(rule.placed_body for rule in leg.rules)


def _leg_at(time: float, departures: Array) -> int:
    return min(int(departures.searchsorted(time)), len(departures) - 1)
