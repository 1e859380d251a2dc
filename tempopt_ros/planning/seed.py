"""A first guess for the optimiser: a path of straight segments, timed and cut into steps.

Speeds along a segment are shares of the fastest that the joints allow, and lengths are seconds at that speed.
"""

import numpy as np

from tempopt_ros.compiled import inner, kernel
from tempopt_ros.errors import Array, Indices

CORNER, PASS, REST = range(3)  # a waypoint may be cut, must be passed through, or is stopped at

# The columns of a profile, which has a trapezoid of speed for each segment. BLUR is the time that jerk takes.
LENGTH, PUSH, BLUR, ENTRY, PEAK, EXIT, BEGIN, END = range(8)
TINY = 1e-9
RAMP, JOLT = 1.3, 1.5  # the steps for speeding up, and for reaching full acceleration, against the time each takes


@kernel
def time_path(waypoints: Array, kinds: Indices, rates: Array, least_lengths: Array) -> Array:
    """The profile of the quickest motion along the path that slows for its corners. `rates` is (3, joints)."""
    segments, joints = len(waypoints) - 1, waypoints.shape[1]
    profile, needs = np.zeros((segments, 8)), np.zeros((segments, 3))
    for i in range(segments):
        needs[i, 0] = least_lengths[i]
        for order in range(3):
            for j in range(joints):
                needs[i, order] = max(
                    needs[i, order], (abs(waypoints[i + 1, j] - waypoints[i, j]) + TINY) / rates[order, j]
                )
    first, length, ramp, jolt = 0, 0.0, 0.0, 0.0
    for last in range(segments):
        length, ramp, jolt = length + needs[last, 0], ramp + needs[last, 1], jolt + needs[last, 2]
        if kinds[last + 1] == REST:
            blur = min(jolt / ramp, (jolt / 2) ** (1 / 3), np.sqrt(jolt / length))  # short moves never reach a limit
            for i in range(first, last + 1):
                profile[i, LENGTH], profile[i, BLUR] = needs[i, 0], blur
                profile[i, PUSH] = needs[i, 0] / max(needs[i, 1], needs[i, 2] / blur)
            first, length, ramp, jolt = last + 1, 0.0, 0.0, 0.0

    for i in range(1, segments):
        before, after, turn, swerve = needs[i - 1, 0], needs[i, 0], TINY, 0.0
        for j in range(joints):
            change = abs(
                (waypoints[i + 1, j] - waypoints[i, j]) / after - (waypoints[i, j] - waypoints[i - 1, j]) / before
            )
            turn, swerve = max(turn, change / rates[1, j]), max(swerve, change / rates[0, j])
        speed = min(1.0, np.sqrt(min(before, after) / turn))
        speed = speed if kinds[i] == CORNER else min(speed, max(1 - swerve, 0.0)) * (kinds[i] == PASS)
        profile[i, ENTRY] = min(speed, np.sqrt(profile[i - 1, ENTRY] ** 2 + 2 * profile[i - 1, PUSH] * before))
    for i in range(segments - 1, -1, -1):
        length, push = profile[i, LENGTH], profile[i, PUSH]
        exit_ = profile[i, EXIT] = profile[i + 1, ENTRY] if i + 1 < segments else 0.0
        entry = profile[i, ENTRY] = min(profile[i, ENTRY], np.sqrt(exit_**2 + 2 * push * length))
        peak = profile[i, PEAK] = min(1.0, np.sqrt(push * length + (entry**2 + exit_**2) / 2))
        profile[i, END] = length / peak + ((peak - entry) ** 2 + (peak - exit_) ** 2) / (2 * push * peak)
    for i in range(segments):
        pause = (profile[i - 1, BLUR] + profile[i, BLUR]) / 2 * (kinds[i] == REST)
        profile[i, BEGIN] = profile[i - 1, END] + pause if i else profile[i, BLUR] / 2
        profile[i, END] += profile[i, BEGIN]
    return profile


@kernel
def arrival_times(profile: Array, kinds: Indices, stops: Indices) -> Array:
    """When the waypoints `stops` are reached. The first of them is the start."""
    times = np.zeros(len(stops))
    for i in range(1, len(stops)):
        last = stops[i] - 1
        times[i] = profile[last, END] + profile[last, BLUR] / 2 * (kinds[stops[i]] == REST)
    return times


@kernel
def cut_into_steps(
    profile: Array, stops: Indices, arrivals: Array, ramps: Indices, least_steps: Array, extra: Array
) -> tuple[Array, Indices]:
    """Knot times, and the knot of each stop. Steps are short where acceleration changes and long where it does not.

    `ramps[i]` is the number of steps for speeding up or slowing down beside stop i. With more than one, the
    nearest is for the jerk. No step is longer than its stretch over that stretch's `least_steps`. The ramps
    at a stretch's two ends are longer by `extra`, (2, stretches).
    """
    times, knots_at = [0.0], np.zeros(len(stops), np.int64)
    for i in range(len(stops) - 1):
        longest = stops[i]
        for segment in range(stops[i], stops[i + 1]):
            longest = segment if profile[segment, LENGTH] > profile[longest, LENGTH] else longest
        span, blur, push = arrivals[i + 1] - arrivals[i], profile[longest, BLUR], profile[longest, PUSH]
        ramp, jolt = RAMP / push + blur, min(max(JOLT * blur, span / 200, extra[1, i] / 3), span / 7)
        if ramps[i] == ramps[i + 1] == 1 and span < ramp:
            parts = [(span, 1 + (span > ramp / 6) + (span > ramp / 2))]
        else:
            head, tail = ramp + extra[0, i], ramp + extra[1, i]
            fit = min(1.0, (span - 1.5 * jolt) / (head + tail))
            head, tail = head * fit, tail * fit
            cruise = span - head - tail
            first, last = min(jolt, head / 3) * (ramps[i] > 1), min(jolt, tail / 3) * (ramps[i + 1] > 1)
            parts = [(first, 1), (head - first, max(ramps[i] - 1, 1)), (cruise, 1 + (cruise > 2 * ramp))]
            parts.append((tail - last, max(ramps[i + 1] - 1, 1)))
            parts.append((last, 1))
        for length, count in parts:
            count = max(count, int(np.ceil(least_steps[i] * length / span))) * (length > 0)
            for _ in range(count):
                times.append(times[-1] + length / count)
        knots_at[i + 1] = len(times) - 1
    return np.array(times), knots_at


@kernel
def smooth_states(waypoints: Array, profile: Array, times: Array, widths: Array) -> Array:
    """q, v and a, (times, 3, joints), of the profile's motion averaged over a window of each width."""
    states, segment = np.zeros((len(times), 3, waypoints.shape[1])), 0
    for k, time in enumerate(times):
        for share, weight in ((-0.5, 1 / 12), (-0.25, 1 / 3), (0.0, 1 / 6), (0.25, 1 / 3), (0.5, 1 / 12)):
            now = time + share * widths[k]
            while segment > 0 and now < profile[segment, BEGIN]:
                segment -= 1
            while segment + 1 < len(profile) and now >= profile[segment + 1, BEGIN]:
                segment += 1
            distance, speed = _progress(profile, segment, now)
            edge = int(2 * share) / widths[k]
            for j in range(waypoints.shape[1]):
                direction = (waypoints[segment + 1, j] - waypoints[segment, j]) / profile[segment, LENGTH]
                position = waypoints[segment, j] + distance * direction
                states[k, 0, j] += weight * position
                states[k, 1, j] += edge * position
                states[k, 2, j] += edge * speed * direction
    return states


@inner
def _progress(profile: Array, i: int, time: float) -> tuple[float, float]:
    span, push, entry, peak = profile[i, END] - profile[i, BEGIN], profile[i, PUSH], profile[i, ENTRY], profile[i, PEAK]
    t = min(max(time - profile[i, BEGIN], 0.0), span)
    rising, falling = min(t, (peak - entry) / push), max(t - span + (peak - profile[i, EXIT]) / push, 0.0)
    return entry * t + push * (rising * (t - rising / 2) - falling**2 / 2), entry + push * (rising - falling)
