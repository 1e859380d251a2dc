"""What a start in motion adds to a first guess that was made from rest."""

from collections.abc import Sequence

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.knots import POSITION, KnotLayout
from tempopt_ros.constraints.overspeed import Overspeed, easing_time
from tempopt_ros.em.chain import FREE, LOG_DURATION, PINNED, Chain
from tempopt_ros.model.trajectory import State
from tempopt_ros.planning.legs import Leg, is_timed, schedule
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.problem import Problem
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.travel_time import ample_braking_time

START_STEPS = 5  # for a moving start's change of speed; they may use the whole of the limits, as the start itself may
FADING = 3  # braking times over which the start's velocity dies away
SHORTEST_FIRST_STEP = 1 / 20  # of its usual length; beside a much shorter one the chain is ill-conditioned
BRAKING_FIRST_STEP = 1 / 4  # of its usual length, so that a start that must brake at once need not overshoot
PEAK_STEP = 2.0  # times its usual length, up to which the first step ends at a peak of speed that is forced
NO_ROOM = 0.9  # share of the room below a velocity limit that such a peak takes
SLOWING = 2  # braking times in which a start with much time to spare slows down
MUCH_TIME = 1.2  # times what slowing down and then going as quickly as possible would take


class MovingStart:
    def __init__(self, problem: Problem, limits: Limits) -> None:
        self._start = problem.start
        self._limits = limits
        self.overspeed = problem.overspeed(limits)
        self.settled = State(*self.overspeed.states[-1]) if self.overspeed else problem.start  # within the limits
        self.braking_time = ample_braking_time(self.settled.velocity, self.settled.acceleration, limits)
        self.easing_time = easing_time(self.settled, limits.rates)
        if self.overspeed:
            self.braking_time = max(self.braking_time, self.overspeed.durations[-1])

    @property
    def _is_bound_for_top_speed(self) -> bool:
        """Whether some joint must ease off nearly as hard as it can, to keep its velocity limit."""
        headroom = self._limits.velocity - self.settled.velocity * np.sign(self.settled.acceleration)
        return bool((self.settled.acceleration**2 / (2 * self._limits.jerk) > NO_ROOM * headroom).any())

    def rate_bounds(self, rates: Array) -> Array:
        """The bounds on the first steps, for `JointLimits`, given the limits of every step."""
        if self.overspeed:
            after = rates[len(self.overspeed.durations)]
            return np.concatenate([self.overspeed.bounds, np.array([[-after], [after]])], axis=1)
        return np.array([-rates[:START_STEPS], rates[:START_STEPS]])

    def led_in(self, chain: Chain, layout: KnotLayout, first_end: int, fineness: float, slowdown: float) -> Chain:
        """The chain with the start's motion, which dies away before the knot `first_end`, and any braking in front."""
        # The first step keeps its length, which lets every joint ease off its acceleration before its top speed.
        # On a finer chain the next two do as well, for joints that need longer to ease off.
        longest = chain.durations[0] / (slowdown * max(fineness, 1.0))
        first = min(max(self.easing_time, SHORTEST_FIRST_STEP * longest), longest)
        if SHORTEST_FIRST_STEP * longest < self.easing_time < PEAK_STEP * longest and self._is_bound_for_top_speed:
            first = self.easing_time  # the control points round the peak then stand no higher than it
        elif chain.durations[:first_end].sum() < FADING * self.braking_time:
            first = min(first, BRAKING_FIRST_STEP * longest)
        fixed_steps = [first, longest, 2 * longest] if fineness > 1 else [first]
        chain.knots[: len(fixed_steps), LOG_DURATION] = np.log(fixed_steps)
        chain.roles[: len(fixed_steps), LOG_DURATION] = PINNED

        states = layout.states(chain.knots)
        self._add_fading_motion(states[1:first_end], chain.durations[:first_end])
        states[0] = self.settled
        for knot, step in enumerate(fixed_steps):
            states[knot + 1] = self.eased(State(*states[knot]), step)
        return self._after_braking(chain, layout, self.overspeed) if self.overspeed else chain

    @staticmethod
    def _after_braking(chain: Chain, layout: KnotLayout, braking: Overspeed) -> Chain:
        """The chain behind the steps, of fixed length, that bring the start within its scaled limits."""
        count = len(braking.durations)
        knots = np.zeros((count, layout.size))
        roles = np.full((count, layout.size), FREE, np.int8)
        layout.states(knots)[:] = braking.states[:-1]
        knots[:, LOG_DURATION] = np.log(braking.durations)
        roles[0] = roles[:, LOG_DURATION] = PINNED
        chain.roles[0, :LOG_DURATION] = FREE
        roles = np.vstack([roles, chain.roles])
        layout.states(roles)[1 : count + 1].swapaxes(0, 1)[:, braking.is_given] = PINNED
        return layout.chain(np.vstack([knots, chain.knots]), roles)

    def _add_fading_motion(self, states: Array, durations: Array) -> None:
        """Add quintics that leave the settled start's position at its velocity, and end at nothing."""
        span = min(FADING * self.braking_time, durations.sum())
        gone = np.minimum(durations[:-1].cumsum() / span, 1.0)[:, None]
        left = 1 - gone
        shapes = np.stack([span * gone * left**4, (1 - 5 * gone) * left**3, (20 * gone - 8) * left**2 / span], axis=1)
        states += shapes * self.settled.velocity
        if self.overspeed:
            states[:, POSITION] += (1 + 4 * gone) * left**4 * (self.settled.position - self._start.position)

    def eased(self, state: State, step: float) -> State:
        """After a step in which half the jerk limit takes the acceleration towards zero."""
        q, v, a = state
        most = step * self._limits.jerk / 2
        eased = a - np.clip(a, -most, most)
        return State(q + step * (v + step * (a / 3 + eased / 6)), v + step * (a + eased) / 2, eased)


def slowing_down_first(problem: Problem, legs: Sequence[Leg]) -> Sequence[Leg]:
    """With much time to spare, a moving start first slows down. The smoothest motion would coast far past the goal."""
    first = legs[1]
    if not (problem.starts_moving and is_timed(legs)) or first.has_fixed_path or first.span:
        return legs
    start = MovingStart(problem, first.segment.limits)
    time = SLOWING * start.braking_time + (start.overspeed.durations.sum() if start.overspeed else 0.0)
    quickest = TimedPolyline(legs).leg_durations
    if schedule(legs, quickest)[0] < MUCH_TIME * (quickest[0] + time):
        return legs
    return [legs[0], _slowing_leg(start, first)._replace(earliest=time, latest=time), *legs[1:]]


def braking_first(problem: Problem, legs: Sequence[Leg], share: float) -> list[Leg]:
    """The legs after one in which a moving start slows down, for at least that share of its braking time."""
    start = MovingStart(problem, legs[1].segment.limits)
    return [legs[0], _slowing_leg(start, legs[1])._replace(earliest=share * start.braking_time), *legs[1:]]


def _slowing_leg(start: MovingStart, first: Leg) -> Leg:
    position, velocity, _ = start.settled
    slowed = np.clip(position + velocity * start.braking_time / 2, first.limits.lower, first.limits.upper)
    return Leg(first.segment, slowed, first.rules, first.limits, is_loose=True, goals=0)
