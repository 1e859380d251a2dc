"""The chain of knots for a list of stretches: how it starts out, and the trajectory that it stands for."""

import numpy as np

from tempopt_ros.em.chain import FREE, PINNED, TIED, Chain
from tempopt_ros.errors import Array, Indices
from tempopt_ros.planning.request import OPENING_STEPS, Request
from tempopt_ros.planning.seed import (
    BEGIN,
    BLUR,
    CORNER,
    PASS,
    REST,
    arrival_times,
    cut_into_steps,
    smooth_states,
    time_path,
)
from tempopt_ros.planning.stretches import Stretch, is_timed, schedule
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.pose_error import POSE

LEISURE = 1.2  # the optimiser converges fastest from a motion that is this much slower than the limits allow


class Guide:
    """The straight segments through the stretches' corners and ends, timed as if `derating` of the acceleration."""

    def __init__(self, request: Request, stretches: list[Stretch], derating: float = 1.0) -> None:
        points, kinds, stops = [stretches[0].posture], [REST], [0]
        for stretch in stretches[1:]:
            corners = () if stretch.corners is None else stretch.corners
            points += [*corners, stretch.posture]
            kinds += [CORNER] * len(corners) + [REST if stretch.rest else PASS]
            stops.append(len(points) - 1)
        self.waypoints, self.stops, limits = np.array(points), np.array(stops), request.limits
        rates = np.array([limits.velocity, limits.acceleration * derating, limits.jerk])
        self.profile = time_path(self.waypoints, np.array(kinds), rates, tool_times(request, self.waypoints))
        self.arrivals = arrival_times(self.profile, np.array(kinds), self.stops)


def tool_times(request: Request, waypoints: Array) -> Array:
    """The least time for each segment at the tool's speed limit."""
    if request.options.max_tool_speed is None:
        return np.zeros(len(waypoints) - 1)
    postures = waypoints[:-1, None] + np.diff(waypoints, axis=0)[:, None] * np.linspace(0, 1, 5)[:, None]
    tips, _ = tip_motion(request.robot.kinematics, postures.reshape(-1, waypoints.shape[1]))
    chords = np.diff(tips[:, :, 3].reshape(-1, 5, 3), axis=1)
    return np.linalg.norm(chords, axis=2).sum(axis=1) / request.options.max_tool_speed


class Sketch:
    """`knots_at[i]` is the knot at which stretch i ends. No joint moves more than about `stride` in a step."""

    def __init__(self, request: Request, stretches: list[Stretch], stride: float, derating: float = 1.0) -> None:
        self.request, self.stretches, self.timed = request, stretches, is_timed(stretches)
        self.guide = guide = Guide(request, stretches, derating)
        self.joints = joints = guide.waypoints.shape[1]
        self.travel = np.add.reduceat(np.abs(guide.waypoints[1:] - guide.waypoints[:-1]), guide.stops[:-1])
        nominal = guide.arrivals[1:] - guide.arrivals[:-1]
        quickest = nominal.copy()
        if request.moving:
            quickest[0] = max(quickest[0], 1.5 * self._braking_time())
        durations = schedule(stretches, quickest)
        self.spare = durations / quickest  # above 1 where a stretch has time to spare

        ramps = np.array([3 if each.rest else 1 + (each.radius > 0 or each.line is not None) for each in stretches])
        ramps[0] += OPENING_STEPS * request.moving
        least_steps = np.maximum(self.travel.max(axis=1) / stride, 3.0 * (self.spare > 1))
        times, self.knots_at = cut_into_steps(guide.profile, guide.stops, guide.arrivals, ramps, least_steps)
        self.counts = self.knots_at[1:] - self.knots_at[:-1]
        slowdown = np.repeat(np.maximum(durations, LEISURE * quickest) / nominal, self.counts)

        steps, knots = times[1:] - times[:-1], np.zeros((len(times), 3 * joints + 1 + self.timed))
        knots[:-1, -1] = np.log(steps * slowdown)
        states = smooth_states(guide.waypoints, guide.profile, times, self._windows(times, steps))
        states[1:-1] /= np.sqrt(slowdown[1:] * slowdown[:-1])[:, None, None] ** np.arange(3)[:, None]
        knots[:, : 3 * joints] = states.reshape(len(times), -1)
        self.chain = Chain(knots, np.zeros(knots.shape, np.int8))
        self.chain.orders[joints : 2 * joints], self.chain.orders[2 * joints : 3 * joints] = 1, 2
        self._pin()
        if request.moving:
            self._blend_start()
        if self.timed:
            knots[1:, -2] = np.cumsum(self.chain.durations + self.waits)

    @property
    def waits(self) -> Array:
        """The dwell before each step."""
        waits = np.zeros(self.knots_at[-1])
        waits[self.knots_at[:-1]] = [stretch.dwell for stretch in self.stretches[:-1]]
        return waits

    def hold_idle_joints(self, hold: bool) -> None:
        """Keep joints that have nowhere to go exactly still, or set them free again."""
        start = self.request.start
        (idle,) = ((self.travel.sum(axis=0) == 0) & (start.velocity == 0) & (start.acceleration == 0)).nonzero()
        for joint in idle:
            self.chain.roles[:, joint : 3 * self.joints : self.joints] = (
                PINNED if hold else self._roles[:, joint : 3 * self.joints : self.joints]
            )

    def _windows(self, times: Array, steps: Array) -> Array:
        """Each knot is smoothed over the time that jerk takes, and among corners over the length of a step."""
        guide = self.guide
        widths = np.interp(times, guide.profile[:, BEGIN], guide.profile[:, BLUR])
        if len(guide.waypoints) > len(guide.stops):
            np.maximum(widths[1:-1], np.minimum(steps[1:], steps[:-1]), out=widths[1:-1])
        return widths

    def _pin(self) -> None:
        knots, roles, joints = self.chain.knots, self.chain.roles, self.joints
        roles[:, -1] = TIED
        roles[self.knots_at[1:] - 1, -1] = FREE
        for knot, stretch in zip(self.knots_at, self.stretches, strict=True):
            if stretch.radius and not stretch.rest:
                continue
            knots[knot, :joints] = stretch.posture
            target = stretch.target
            if target is None or (joints <= 6 and target.mode == POSE and not any(target[3:])):
                roles[knot, :joints] = PINNED
            if stretch.rest:
                knots[knot, joints : 3 * joints], roles[knot, joints : 3 * joints] = 0.0, PINNED
        roles[0, :-1] = roles[-1, -1] = PINNED
        self._roles = roles.copy()

    def _braking_time(self) -> float:
        (_, v, a), limits = self.request.start, self.request.opening
        ramps = np.abs(v) / limits.acceleration + np.sqrt(2 * np.abs(v) / limits.jerk) + 2 * np.abs(a) / limits.jerk
        return float(ramps.max())

    def _blend_start(self) -> None:
        """Add a motion that leaves with the start's velocity and acceleration, and dies away within the first stretch."""
        (_, v, a), knots, joints, limits = self.request.start, self.chain.knots, self.joints, self.request.opening
        end = self.knots_at[1]
        times = np.r_[0, np.cumsum(self.chain.durations[: end - 1])]
        span = min(3 * self._braking_time(), self.chain.durations[:end].sum())
        # t (1 − t / span)³ keeps the velocity. The acceleration, and what that term adds to it, die sooner.
        fading = np.polynomial.Polynomial([0, 1]) * np.polynomial.Polynomial([1, -1 / span]) ** 4
        for order in range(3):
            knots[:end, order * joints : (order + 1) * joints] += np.outer(
                fading.deriv(order)(np.minimum(times, span)), v
            )
        knots[0, joints : 3 * joints] = np.r_[v, a]
        # The first step has a duration of its own: near the velocity limit it may have to be very short.
        self.chain.roles[0, -1] = self._roles[0, -1] = FREE

    def motion(self) -> tuple[Array, Array, Array]:
        """The knot times in whole nanoseconds, the states, (3, knots, joints), and when each stretch ends."""
        ends, knots, joints = self.knots_at, self.chain.knots, self.joints
        states = knots[:, : 3 * joints].reshape(-1, 3, joints).transpose(1, 0, 2)
        return timed_knots(self.stretches, self.chain.durations, states, ends)


def timed_knots(stretches: list[Stretch], steps: Array, states: Array, ends: Indices) -> tuple[Array, Array, Array]:
    """Add the dwells, and take the last microseconds of error off fixed times."""
    moved = np.zeros(len(steps) + 1)
    np.cumsum(steps, out=moved[1:])
    dwells = np.array([stretch.dwell for stretch in stretches])
    waited = np.cumsum(dwells) - dwells
    if is_timed(stretches):
        earliest, latest = np.array([(stretch.earliest, stretch.latest) for stretch in stretches]).T - waited
        error, fixed = np.clip(moved[ends], earliest, latest) - moved[ends], (earliest > 0) | (latest < np.inf)
        if np.abs(error).max() < 1e-3:
            moved += np.interp(moved, moved[ends][fixed], error[fixed])
    arrivals = np.round(moved[ends] + waited, 9)
    if dwells.any():
        resting = dwells >= 1e-6
        times = moved + waited[np.searchsorted(ends, np.arange(len(moved)))]
        moved = np.insert(times, ends[resting] + 1, (arrivals + dwells)[resting])
        states = np.insert(states, ends[resting] + 1, states[:, ends[resting]], axis=1)
    return np.round(moved, 9), np.ascontiguousarray(states), arrivals
