"""The chain of knots for a list of stretches, as the optimiser first gets it."""

from itertools import pairwise

import numpy as np

from tempopt_ros.em.chain import FREE, PINNED, TIED, Chain, Roles
from tempopt_ros.errors import Array, Indices
from tempopt_ros.planning.guide import Guide
from tempopt_ros.planning.overspeed import Overspeed, easing_time
from tempopt_ros.planning.request import OPENING_STEPS, Request
from tempopt_ros.planning.seed import BEGIN, BLUR, EXIT, PEAK, cut_into_steps, smooth_states
from tempopt_ros.planning.stretches import Stretch, is_timed, schedule
from tempopt_ros.robot.pose_error import POSE

LEISURE = 1.2  # the optimiser converges fastest from a motion that is this much slower than the limits allow
STRIDE = 0.3  # rad that a joint may move in one step, if the way between the goals matters


class Sketch:
    """Stretch i ends at knot `knots_at[i]`. `fineness` above 0 limits the stride, and `derating` is the Guide's."""

    def __init__(self, request: Request, stretches: list[Stretch], fineness: float, derating: float) -> None:
        self.request, self.stretches, self.timed = request, stretches, is_timed(stretches)
        self.guide = guide = Guide(request, stretches, derating)
        self.joints = guide.waypoints.shape[1]
        self.travel = np.add.reduceat(np.abs(guide.spans), guide.stops[:-1])  # of each joint in each stretch

        nominal, leisurely = guide.arrivals[1:] - guide.arrivals[:-1], guide.leisurely_times(request)
        self.effort_matters = bool((leisurely > 0.5 * nominal).any())
        quickest, braking = np.maximum(nominal, leisurely), request.braking_time
        quickest[0] = max(quickest[0], 1.5 * braking)
        durations = schedule(stretches, quickest)
        self.spare = durations / quickest  # above 1 where a stretch has time to spare

        least_steps = np.maximum(self.travel.max(axis=1) * (fineness / STRIDE), 3.0 * (self.spare > 1))
        # A gentle motion has long ramps, and a moving start may have to turn round.
        extra = np.array([nominal * (1 - nominal / durations) / 4] * 2)
        extra[0, 0] += braking * nominal[0] / quickest[0]
        times, self.knots_at = cut_into_steps(
            guide.profile, guide.stops, guide.arrivals, self._ramps(), least_steps, extra
        )
        self.counts = self.knots_at[1:] - self.knots_at[:-1]
        self.chain = self._chain(times, (np.maximum(durations, LEISURE * quickest) / nominal).repeat(self.counts))
        self._pin()
        if request.moving:
            self._blend_start(braking, max(fineness, 1.0))
        if request.overspeed:
            self._brake_first(request.overspeed)
        if self.timed:
            self.chain.knots[1:, -2] = np.cumsum(self.chain.durations + self.waits)
        self._roles, self.coupled = self.chain.roles.copy(), False

    @property
    def states(self) -> Array:
        """q, v and a as (3, knots, joints)."""
        return self.chain.knots[:, : 3 * self.joints].reshape(-1, 3, self.joints).transpose(1, 0, 2)

    @property
    def waits(self) -> Array:
        """The dwell before each step."""
        waits = np.zeros(self.knots_at[-1])
        waits[self.knots_at[:-1]] = [stretch.dwell for stretch in self.stretches[:-1]]
        return waits

    def couple(self, coupled: bool) -> None:
        """Say whether some limit ties the joints together. Unless one does, those with nowhere to go stay still."""
        self.coupled, self.chain.roles[:] = coupled, self._roles
        if not coupled and not (busy := self.travel.any(axis=0)).all():
            idle = ~(busy | np.any(self.request.start[1:], axis=0))
            self.chain.roles[:, : 3 * self.joints][:, np.tile(idle, 3)] = PINNED

    def _ramps(self) -> Indices:
        """Steps for the change of speed beside each stop. A sharp corner of a narrow way needs them as a rest does."""
        ramps = [OPENING_STEPS if self.request.moving else 3]
        for stretch, segment in zip(self.stretches[1:], self.guide.profile[self.guide.stops[1:] - 1], strict=True):
            narrow = stretch.radius > 0 or stretch.line is not None
            ramps.append(3 if stretch.rest else 2 if narrow and segment[EXIT] < segment[PEAK] / 2 else 1)
        return np.array(ramps)

    def _chain(self, times: Array, slowdown: Array) -> Chain:
        guide, joints, steps = self.guide, self.joints, times[1:] - times[:-1]
        # Each knot is smoothed over the time that jerk takes, and among corners over the length of a step.
        widths = np.interp(times, guide.profile[:, BEGIN], guide.profile[:, BLUR])
        if len(guide.waypoints) > len(guide.stops):
            np.maximum(widths[1:-1], np.minimum(steps[1:], steps[:-1]), out=widths[1:-1])
        states = smooth_states(guide.waypoints, guide.profile, times, widths)
        states[1:-1] /= np.sqrt(slowdown[1:] * slowdown[:-1])[:, None, None] ** np.arange(3)[:, None]
        knots = np.zeros((len(times), 3 * joints + 1 + self.timed))
        knots[:, : 3 * joints], knots[:-1, -1] = states.reshape(len(times), -1), np.log(steps * slowdown)
        return self._chain_of(knots, np.zeros(knots.shape, np.int8))

    def _chain_of(self, knots: Array, roles: Roles) -> Chain:
        chain, joints = Chain(knots, roles), self.joints
        chain.orders[joints : 2 * joints], chain.orders[2 * joints : 3 * joints] = 1, 2
        return chain

    def _pin(self) -> None:
        knots, roles, joints = self.chain.knots, self.chain.roles, self.joints
        roles[:, -1] = TIED
        roles[self.knots_at[1:] - 1, -1] = FREE
        for knot, stretch in zip(self.knots_at, self.stretches, strict=True):
            if stretch.loose:
                continue
            knots[knot, :joints], target = stretch.posture, stretch.target
            if target is None or (joints <= 6 and target.mode == POSE and not any(target[3:])):
                roles[knot, :joints] = PINNED
            if stretch.rest:
                knots[knot, joints : 3 * joints], roles[knot, joints : 3 * joints] = 0.0, PINNED
        # A joint that passes a via point at the end of its range can only turn round there.
        positions, limits = knots[:, :joints], self.request.limits
        turning = (roles[:, :joints] == PINNED) & (
            np.minimum(positions - limits.lower, limits.upper - positions) < 1e-6
        )
        knots[:, joints : 2 * joints][turning], roles[:, joints : 2 * joints][turning] = 0.0, PINNED
        roles[0, :-1] = roles[-1, -1] = PINNED

    def hold_unnamed_joints(self) -> None:
        """From rest to rest, the joints that a goal does not name need not move on the way either."""
        for i, (before, stretch) in enumerate(pairwise(self.stretches)):
            if stretch.unnamed is not None and before.rest and stretch.rest and stretch.corners is None:
                inner, joints = slice(self.knots_at[i] + 1, self.knots_at[i + 1]), np.flatnonzero(stretch.unnamed)
                for order in range(3):
                    self.chain.knots[inner, order * self.joints + joints] = 0.0 if order else stretch.posture[joints]
                    self._roles[inner, order * self.joints + joints] = PINNED

    def _brake_first(self, overspeed: Overspeed) -> None:
        """Put the steps that brake to the scaled limits in front of the first knot, which is then free."""
        count, chain = len(overspeed.durations), self.chain
        knots, roles = np.zeros((count, chain.size)), np.full((count, chain.size), FREE, np.int8)
        knots[:, : 3 * self.joints] = overspeed.states[:-1].reshape(count, -1)
        knots[:, -1] = np.log(overspeed.durations)
        roles[0] = roles[:, -1] = PINNED
        chain.roles[0, :-1] = FREE
        self.chain = self._chain_of(np.vstack([knots, chain.knots]), np.vstack([roles, chain.roles]))
        self.knots_at[1:] += count
        self.counts[0] += count

    def _blend_start(self, braking: float, fineness: float) -> None:
        """Add a motion that leaves with the start's velocity, and dies away within the first stretch."""
        (q, v, a), knots, limits = self.request.settled, self.chain.knots, self.request.limits
        # The first step keeps its length, which lets every joint ease off its acceleration before its top speed.
        # On a finer sketch the next two do as well, for joints that need longer to ease off.
        easing = easing_time(self.request.settled, limits.velocity, limits.jerk)
        longest = np.exp(knots[0, -1]) / (LEISURE * fineness)
        firsts = [np.clip(easing, longest / 20, longest), longest, 2 * longest][: 1 if fineness == 1 else 3]
        knots[: len(firsts), -1], self.chain.roles[: len(firsts), -1] = np.log(firsts), PINNED

        durations = self.chain.durations[: self.knots_at[1]]
        span = min(3 * braking, durations.sum())
        gone = np.minimum(durations[:-1].cumsum() / span, 1.0)[:, None]
        left = 1 - gone
        fading = span * gone * left**4, (1 - 5 * gone) * left**3, (20 * gone - 8) * left**2 / span
        knots[1 : len(durations), : 3 * self.joints] += np.hstack([share * v for share in fading])
        knots[1 : len(durations), : self.joints] += (1 + 4 * gone) * left**4 * (q - self.request.start.position)
        knots[0, : 3 * self.joints] = np.concatenate([q, v, a])
        for knot, step in enumerate(firsts, 1):
            eased = a - np.clip(a, -step * limits.jerk / 2, step * limits.jerk / 2)
            q, v, a = q + step * (v + step * (a / 3 + eased / 6)), v + step * (a + eased) / 2, eased
            knots[knot, : 3 * self.joints] = np.concatenate([q, v, a])
