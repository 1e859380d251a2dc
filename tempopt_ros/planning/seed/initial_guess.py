"""The chain of knots for a list of legs, as the optimiser first gets it."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.knots import POSITION, VELOCITY, KnotLayout
from tempopt_ros.em.chain import FREE, LOG_DURATION, PINNED, TIED, Chain
from tempopt_ros.planning.legs import Leg, needs_clock, schedule
from tempopt_ros.planning.seed.along_contour import knots_along
from tempopt_ros.planning.seed.moving_start import START_STEPS, MovingStart
from tempopt_ros.planning.seed.passing import bend_to_goals, knots_following, paced, set_in_motion
from tempopt_ros.planning.seed.polyline import TimedPolyline
from tempopt_ros.planning.seed.timing import EXIT, PEAK, cut_into_steps, slowed_knots
from tempopt_ros.planning.seed.waiting import is_long_wait, knots_waiting
from tempopt_ros.problem import Problem
from tempopt_ros.robot.pose_error import POSE

SLOWDOWN = 1.2  # the optimiser converges fastest from a motion that is this much slower than the limits allow
STRIDE = 0.3  # rad that a joint may move in one step, if the way between the goals matters
TURNING_ROUND = 1.5  # braking times that the first leg takes at least, as a moving start may have to come back
GENTLE_STEPS = 3  # that a leg with time to spare has at least
REST_STEPS, CORNER_STEPS, PASS_STEPS = 3, 2, 1  # for the change of speed beside a rest, a sharp corner and a via point
GENTLE_RAMP = 1 / 4  # share of a leg that each change of speed gains, if it has endless time to spare
AT_A_LIMIT = 1e-6  # rad or m
POSE_COORDINATES = 6  # an arm with more joints can move while its tool stands still


class InitialGuess:
    """Leg i ends at knot `ends[i]`. `fineness` above 0 limits the stride, and `derating` is the polyline's.

    The optimiser moves these knots in place, so afterwards they are its result. Each has room for `errors`
    coordinates of the tracking error.
    """

    chain: Chain

    def __init__(
        self, problem: Problem, legs: Sequence[Leg], fineness: float, derating: float, errors: int = 0
    ) -> None:
        self.legs = legs
        self.layout = KnotLayout(len(legs[0].posture), needs_clock(legs), errors)
        self.polyline = polyline = TimedPolyline(legs, derating)
        self.travel = np.add.reduceat(np.abs(polyline.spans), polyline.ends[:-1])  # of each joint in each leg
        limits = legs[1].segment.limits
        self.moving_start = MovingStart(problem, limits) if problem.starts_moving or problem.overspeed(limits) else None
        braking = self.moving_start.braking_time if self.moving_start else 0.0

        nominal = polyline.leg_durations
        gentle = polyline.gentle_times(problem.settings.time_cost)
        self.effort_share = max((gentle / nominal).tolist())  # of a leg's least time that effort alone would take
        quickest = np.maximum(nominal, gentle)
        quickest[0] = max(quickest[0], TURNING_ROUND * braking)
        if is_passing := any(leg.velocities is not None for leg in legs):
            quickest = paced(legs, quickest, SLOWDOWN)
        if any(leg.waits for leg in legs):
            quickest = np.where([leg.waits for leg in legs[1:]], [leg.span for leg in legs[1:]], quickest)
        durations = schedule(legs, quickest)
        self.spare = durations / quickest  # above 1 where a leg has time to spare

        if legs[1].knots:
            self._resume()
        else:
            self._lay_out(quickest, durations, fineness, braking)
        if is_passing:
            set_in_motion(legs, self.layout, self.chain, self.ends, self.waits)
        for index, leg in enumerate(legs[1:]):
            if leg.limits is not leg.segment.limits:  # a rule has narrowed them
                self.keep_still(index, leg.limits.lower == leg.limits.upper)
        if self.layout.timed:
            self.chain.knots[1:, self.layout.clock] = np.cumsum(self.chain.durations + self.waits)

    def _lay_out(self, quickest: Array, durations: Array, fineness: float, braking: float) -> None:
        """New knots, for legs that take those `durations`."""
        legs, polyline, nominal = self.legs, self.polyline, self.polyline.leg_durations
        least_steps, longer_ramps = _step_needs(self.travel, nominal, durations, self.spare, float(fineness))
        longer_ramps[0, 0] += braking * nominal[0] / quickest[0]
        times, self.ends = cut_into_steps(
            polyline.profile, polyline.ends, polyline.arrivals, self._ramp_steps(), least_steps, longer_ramps
        )
        slowdowns = np.maximum(durations, SLOWDOWN * quickest) / nominal
        if legs[1].span:
            slowdowns = np.maximum([leg.span for leg in legs[1:]] / nominal, 1.0)
        self._use(slowed_knots(polyline.waypoints, polyline.profile, times, self.ends, slowdowns, self.layout.size))
        if any(leg.path or leg.segment.follows or leg.waits for leg in legs):
            self._follow_contours(fineness, durations * (self.spare > 1))
        self._pin_ends()
        if self.moving_start:
            self.chain = self.moving_start.led_in(self.chain, self.layout, self.ends[1], fineness, SLOWDOWN)
            self.ends[1:] += len(self.chain.knots) - 1 - self.ends[-1]

    def _resume(self) -> None:
        """The knots that the legs have from an earlier solution, bent smoothly to the postures that are pinned."""
        durations, parts = zip(*(leg.knots for leg in self.legs[1:] if leg.knots), strict=True)
        old = np.concatenate([parts[0][:1], *(part[1:] for part in parts)])
        self.ends = np.cumsum([0, *map(len, durations)])
        knots = np.zeros((len(old), self.layout.size))
        knots[:-1, LOG_DURATION] = np.log(np.concatenate(durations))
        self._use(knots)
        self.states[:] = old
        self._pin_ends()
        if self.moving_start and self.moving_start.easing_time < 2 * self.chain.durations[0]:
            self.chain.roles[0, LOG_DURATION] = PINNED  # a longer first step would pass a velocity limit
        bend_to_goals(self.legs, self.layout, self.chain, self.ends, old)

    @property
    def states(self) -> Array:
        """A view of the knots' q, v and a."""
        return self.layout.states(self.chain.knots)

    @property
    def leg_durations(self) -> Array:
        return np.add.reduceat(self.chain.durations, self.ends[:-1])

    @property
    def step_counts(self) -> Indices:
        return self.ends[1:] - self.ends[:-1]

    @property
    def waits(self) -> Array:
        """The dwell before each step."""
        waits = np.zeros(self.ends[-1])
        waits[self.ends[:-1]] = [leg.dwell for leg in self.legs[:-1]]
        return waits

    def frozen(self) -> "InitialGuess":
        """A copy whose knots stay as they are now."""
        frozen = copy(self)
        frozen.chain = self.layout.chain(self.chain.knots.copy(), self.chain.roles)
        return frozen

    def keep_still(self, index: int, joints: np.ndarray) -> None:
        """Pin some joints at their goal's positions, on the leg that begins at knot `ends[index]`."""
        knots = slice(max(self.ends[index], 1), self.ends[index + 1] + 1)
        states = self.states[knots]
        states[:, :, joints] = 0.0
        states[:, POSITION, joints] = self.legs[index + 1].posture[joints]
        self.layout.states(self.chain.roles)[knots, :, joints] = PINNED

    def _ramp_steps(self) -> Indices:
        """Steps for the change of speed beside each leg's end."""
        steps = [START_STEPS if self.moving_start else REST_STEPS]
        profile, ends = self.polyline.profile, self.polyline.ends
        for i, (leg, after) in enumerate(zip(self.legs[1:], [*self.legs[2:], self.legs[-1]], strict=True)):
            changes_pace = leg.paces != after.paces
            if leg.rest or leg.limits.velocity is not after.limits.velocity or changes_pace:
                steps.append(REST_STEPS)
            elif leg.has_fixed_path and profile[ends[i + 1] - 1, EXIT] < profile[ends[i + 1] - 1, PEAK] / 2:
                steps.append(CORNER_STEPS)
            else:
                steps.append(PASS_STEPS)
        return np.array(steps)

    def _use(self, knots: Array) -> None:
        self.chain = self.layout.chain(knots, np.zeros(knots.shape, np.int8))  # all FREE

    def _follow_contours(self, fineness: float, least_durations: Array) -> None:
        """Replace the knots of each leg that follows a contour or a target, or waits. It rests at its ends."""
        *pieces, last = np.split(self.chain.knots, self.ends[1:])
        for index, leg in enumerate(self.legs[1:]):
            if leg.path:
                steps, states = knots_along(leg.path, fineness, least_durations[index])
            elif leg.segment.follows:
                steps, states = knots_following(self.legs[index].posture, leg, fineness)
            elif leg.waits:
                steps, states = knots_waiting(leg)
            else:
                continue
            pieces[index] = np.zeros((len(steps), self.layout.size))
            self.layout.states(pieces[index])[:] = states[:-1]
            pieces[index][:, LOG_DURATION] = np.log(steps)
        self.ends[1:] = np.cumsum([len(piece) for piece in pieces])
        self._use(np.vstack([*pieces, last]))

    def _pin_ends(self) -> None:
        """The steps of a leg share one change of duration, and each leg ends as its goal says."""
        roles = self.chain.roles
        roles[:, LOG_DURATION] = TIED
        ends = self.ends.tolist()
        for begin, end, leg in zip(ends, ends[1:], self.legs[1:], strict=False):
            roles[end - 1, LOG_DURATION] = FREE
            if (
                leg.path and not leg.path.rule.speed
            ):  # its knots cannot slide far, so each step needs a duration of its own
                roles[begin:end, LOG_DURATION] = FREE
            if is_long_wait(leg):
                roles[begin, LOG_DURATION] = roles[begin : begin + 2, : self.layout.state.stop] = PINNED
        roles[-1, LOG_DURATION] = PINNED
        states = self.states
        state_roles = self.layout.states(roles)
        for knot, leg in zip(ends, self.legs, strict=True):
            if leg.rest and (not leg.is_loose or leg.earliest == leg.latest):  # a loose one without a time may creep on
                states[knot, VELOCITY:] = 0.0
                state_roles[knot, VELOCITY:] = PINNED
            if leg.is_loose:
                continue
            states[knot, POSITION] = leg.posture
            if not self._has_freedom(leg):
                state_roles[knot, POSITION] = PINNED
            elif leg.segment.fixed is not None:
                state_roles[knot, POSITION, leg.segment.fixed] = PINNED
        if len(self.legs) > 2:  # a joint that passes a via point at the end of its range can only turn round there
            positions = states[:, POSITION]
            limits = self.legs[1].segment.limits
            room = np.minimum(positions - limits.lower, limits.upper - positions)
            is_turning = (state_roles[:, POSITION] == PINNED) & (room < AT_A_LIMIT)
            states[:, VELOCITY][is_turning] = 0.0
            state_roles[:, VELOCITY][is_turning] = PINNED
        roles[0, :LOG_DURATION] = PINNED

    def _has_freedom(self, leg: Leg) -> bool:
        """Whether nearby postures meet the leg's goal too."""
        if leg.target is None:
            return False
        targets = [pose.target for pose in leg.segment.poses]
        is_loose = any(each.mode != POSE or each.position_tolerance or each.orientation_tolerance for each in targets)
        return is_loose or int(np.count_nonzero(leg.free_joints)) > POSE_COORDINATES * len(targets)


@kernel
def _step_needs(travel: Array, nominal: Array, durations: Array, spare: Array, fineness: float) -> tuple[Array, Array]:
    """The least number of steps of each leg, and how much longer the changes of speed at its two ends may be."""
    least_steps, longer_ramps = np.empty(len(travel)), np.empty((2, len(travel)))
    for i in range(len(travel)):
        least_steps[i] = max(travel[i].max() * (fineness / STRIDE), GENTLE_STEPS * (spare[i] > 1))
        longer_ramps[0, i] = longer_ramps[1, i] = GENTLE_RAMP * nominal[i] * (1 - nominal[i] / durations[i])
    return least_steps, longer_ramps
