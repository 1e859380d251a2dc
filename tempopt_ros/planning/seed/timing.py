"""A first guess for the optimiser: a path of straight lines, timed and cut into steps.

Speeds along a line are shares of the fastest that the joints allow, and lengths are seconds at that speed.
"""

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.compiled import inner, kernel
from tempopt_ros.constraints.knots import column
from tempopt_ros.em.chain import LOG_DURATION
from tempopt_ros.robot.travel_time import peak_speed, trapezoid_time

CORNER, PASS, REST = range(3)  # a waypoint may be cut, must be passed through, or is stopped at

# The columns of a profile, which has a trapezoid of speed for each line.
LENGTH, ACCELERATION, JERK_TIME, ENTRY, PEAK, EXIT, BEGIN, END = range(8)
TINY = 1e-9  # added to each distance, so that a line of no length still has a direction and a time
RAMP_STEPS = 1.3  # the length of the steps for a change of speed, against the time that it takes
JERK_STEP = 1.5  # and of the step for reaching full acceleration
JERK_STEP_SHARES = 1 / 200, 1 / 7  # the least and the most of its leg that this step takes
JERK_STEP_OF_RAMP = 1 / 3  # and the most of its ramp, which leaves the rest for the steady acceleration
LEAST_CRUISE = 1.5  # jerk steps kept between the ramps, where acceleration changes its sign
LONG_CRUISE = 2  # ramps; a cruise that is longer gets a second step
SHORT_LEG_SHARES = 1 / 6, 1 / 2  # of a ramp, above which a leg between close via points gets a second and a third step
SIMPSON = (-0.5, 1 / 12), (-0.25, 1 / 3), (0.0, 1 / 6), (0.25, 1 / 3), (0.5, 1 / 12)  # places in a window, and weights


@kernel
def time_lines(waypoints: Array, kinds: Indices, rates: Array, least_lengths: Array) -> Array:
    """The profile of the quickest motion along the path that slows for its corners. `rates` is (lines, 3, joints)."""
    profile = np.zeros((len(waypoints) - 1, END + 1))
    _measure_lines(waypoints, kinds, rates, least_lengths, profile)
    for i in range(1, len(profile)):  # forwards, the speed that each waypoint can be reached at
        reachable = np.sqrt(profile[i - 1, ENTRY] ** 2 + 2 * profile[i - 1, ACCELERATION] * profile[i - 1, LENGTH])
        profile[i, ENTRY] = min(_corner_speed(waypoints, kinds[i], rates[i], profile, i), reachable)
    for i in range(len(profile) - 1, -1, -1):  # backwards, the speed that can still be braked from
        length, acceleration = profile[i, LENGTH], profile[i, ACCELERATION]
        exit_ = profile[i + 1, ENTRY] if i + 1 < len(profile) else 0.0
        entry = min(profile[i, ENTRY], np.sqrt(exit_**2 + 2 * acceleration * length))
        peak = peak_speed(length, entry, exit_, 1.0, acceleration)
        profile[i, ENTRY], profile[i, PEAK], profile[i, EXIT] = entry, peak, exit_
        profile[i, END] = trapezoid_time(length, entry, exit_, peak, acceleration)
    for i in range(len(profile)):  # the lines end to end, with time for the jerk at each rest
        pause = (profile[i - 1, JERK_TIME] + profile[i, JERK_TIME]) / 2 * (kinds[i] == REST)
        profile[i, BEGIN] = profile[i - 1, END] + pause if i else profile[i, JERK_TIME] / 2
        profile[i, END] += profile[i, BEGIN]
    return profile


@kernel
def _measure_lines(waypoints: Array, kinds: Indices, rates: Array, least_lengths: Array, profile: Array) -> None:
    """Fill in each line's LENGTH, ACCELERATION and JERK_TIME."""
    needs = np.zeros((len(profile), 3))  # the largest distance over limit, for velocity, acceleration and jerk
    for i in range(len(profile)):
        needs[i, 0] = least_lengths[i]
        for j in range(waypoints.shape[1]):
            distance = abs(waypoints[i + 1, j] - waypoints[i, j]) + TINY
            for order in range(3):
                needs[i, order] = max(needs[i, order], distance / rates[i, order, j])
    first = 0
    by_velocity = by_acceleration = by_jerk = 0.0  # summed from one rest to the next
    for last in range(len(profile)):
        by_velocity += needs[last, 0]
        by_acceleration += needs[last, 1]
        by_jerk += needs[last, 2]
        if kinds[last + 1] == REST:
            # A short or slow move ends, or reaches its top speed, before jerk has brought it to full acceleration.
            jerk_time = min(by_jerk / by_acceleration, (by_jerk / 2) ** (1 / 3), np.sqrt(by_jerk / by_velocity))
            for i in range(first, last + 1):
                profile[i, LENGTH] = needs[i, 0]
                profile[i, JERK_TIME] = jerk_time
                profile[i, ACCELERATION] = needs[i, 0] / max(needs[i, 1], needs[i, 2] / jerk_time)
            first = last + 1
            by_velocity = by_acceleration = by_jerk = 0.0


@inner
def _corner_speed(waypoints: Array, kind: int, rates: Array, profile: Array, i: int) -> float:
    """The speed at which waypoint i can be cut, or passed through."""
    before, after = profile[i - 1, LENGTH], profile[i, LENGTH]
    turning_time, swerve = TINY, 0.0  # for the change of velocity at full speed, and its share of a velocity limit
    for j in range(waypoints.shape[1]):
        change = abs((waypoints[i + 1, j] - waypoints[i, j]) / after - (waypoints[i, j] - waypoints[i - 1, j]) / before)
        turning_time = max(turning_time, change / rates[1, j])
        swerve = max(swerve, change / rates[0, j])
    speed = min(1.0, np.sqrt(min(before, after) / turning_time))
    if kind == PASS:
        return min(speed, max(1 - swerve, 0.0))
    return speed if kind == CORNER else 0.0


@kernel
def arrival_times(profile: Array, kinds: Indices, ends: Indices) -> Array:
    """When the waypoints `ends` are reached. The first of them is the start."""
    times = np.zeros(len(ends))
    for i in range(1, len(ends)):
        last = ends[i] - 1
        times[i] = profile[last, END] + profile[last, JERK_TIME] / 2 * (kinds[ends[i]] == REST)
    return times


@kernel
def cut_into_steps(
    profile: Array, ends: Indices, arrivals: Array, ramps: Indices, least_steps: Array, longer_ramps: Array
) -> tuple[Array, Indices]:
    """Knot times, and the knot at each leg's end. Steps are short where acceleration changes, and else long.

    `ramps[i]` is the number of steps for speeding up or slowing down beside end i. With more than one, the nearest
    is for the jerk. A leg has about its `least_steps` at least. The ramps at its two ends are longer by
    `longer_ramps`, (2, legs).
    """
    times = [0.0]
    end_knots = np.zeros(len(ends), np.int64)
    for i in range(len(ends) - 1):
        longest = ends[i]
        for line in range(ends[i], ends[i + 1]):
            longest = line if profile[line, LENGTH] > profile[longest, LENGTH] else longest
        span = arrivals[i + 1] - arrivals[i]
        jerk_time = profile[longest, JERK_TIME]
        ramp = RAMP_STEPS / profile[longest, ACCELERATION] + jerk_time
        jerk_step = max(JERK_STEP * jerk_time, JERK_STEP_SHARES[0] * span, JERK_STEP_OF_RAMP * longer_ramps[1, i])
        jerk_step = min(jerk_step, JERK_STEP_SHARES[1] * span)
        if ramps[i] == ramps[i + 1] == 1 and span < ramp:
            parts = [(span, 1 + (span > SHORT_LEG_SHARES[0] * ramp) + (span > SHORT_LEG_SHARES[1] * ramp))]
        else:
            head, tail = ramp + longer_ramps[0, i], ramp + longer_ramps[1, i]
            fit = min(1.0, (span - LEAST_CRUISE * jerk_step) / (head + tail))
            head, tail = head * fit, tail * fit
            cruise = span - head - tail
            first = min(jerk_step, JERK_STEP_OF_RAMP * head) if ramps[i] > 1 else 0.0
            last = min(jerk_step, JERK_STEP_OF_RAMP * tail) if ramps[i + 1] > 1 else 0.0
            parts = [  # each a length, and its number of steps
                (first, 1),
                (head - first, max(ramps[i] - 1, 1)),
                (cruise, 1 + (cruise > LONG_CRUISE * ramp)),
                (tail - last, max(ramps[i + 1] - 1, 1)),
                (last, 1),
            ]
        for length, count in parts:
            count = max(count, int(np.ceil(least_steps[i] * length / span))) * (length > 0)
            for _ in range(count):
                times.append(times[-1] + length / count)
        end_knots[i + 1] = len(times) - 1
    return np.array(times), end_knots


@kernel
def smooth_states(waypoints: Array, profile: Array, times: Array, widths: Array) -> Array:
    """q, v and a, (times, 3, joints), of the profile's motion averaged over a window of each width."""
    states = np.zeros((len(times), 3, waypoints.shape[1]))
    line = 0
    for k, time in enumerate(times):
        for share, weight in SIMPSON:
            now = time + share * widths[k]
            while line > 0 and now < profile[line, BEGIN]:
                line -= 1
            while line + 1 < len(profile) and now >= profile[line + 1, BEGIN]:
                line += 1
            distance, speed = _progress(profile, line, now)
            edge = int(2 * share) / widths[k]  # a mean's derivative is the difference of the window's two edges
            for j in range(waypoints.shape[1]):
                direction = (waypoints[line + 1, j] - waypoints[line, j]) / profile[line, LENGTH]
                position = waypoints[line, j] + distance * direction
                states[k, 0, j] += weight * position
                states[k, 1, j] += edge * position
                states[k, 2, j] += edge * speed * direction
    return states


@kernel
def slowed_knots(waypoints: Array, profile: Array, times: Array, ends: Indices, slowdowns: Array, size: int) -> Array:
    """Knots of that size at the profile's `times`, with each leg slowed down. Leg i ends at knot `ends[i + 1]`."""
    knots, widths, paces = np.zeros((len(times), size)), np.empty(len(times)), np.ones(len(times))
    has_corners, leg = len(waypoints) > len(ends), 0
    for k, time in enumerate(times):
        # Each knot is smoothed over the time that jerk takes, and among corners over the length of a step.
        widths[k] = _jerk_time(profile, time)
        if k == len(times) - 1:
            break
        before = slowdowns[leg]
        leg += k == ends[leg + 1]
        knots[k, LOG_DURATION] = np.log((times[k + 1] - time) * slowdowns[leg])
        if k:
            paces[k] = 1 / np.sqrt(before * slowdowns[leg])
            widths[k] = max(widths[k], has_corners * min(times[k + 1] - time, time - times[k - 1]))
    states = smooth_states(waypoints, profile, times, widths)
    joints = waypoints.shape[1]
    for k in range(len(times)):
        for order in range(3):
            for j in range(joints):
                knots[k, column(order, j, joints)] = states[k, order, j] * paces[k] ** order
    return knots


@inner
def _jerk_time(profile: Array, time: float) -> float:
    """Blended from the beginning of one line to that of the next."""
    line, after = 0, len(profile) - 1
    while after - line > 1:
        middle = (line + after) // 2
        line, after = (middle, after) if profile[middle, BEGIN] <= time else (line, middle)
    share = (time - profile[line, BEGIN]) / max(profile[after, BEGIN] - profile[line, BEGIN], TINY)
    return profile[line, JERK_TIME] + min(max(share, 0.0), 1.0) * (profile[after, JERK_TIME] - profile[line, JERK_TIME])


@inner
def _progress(profile: Array, i: int, time: float) -> tuple[float, float]:
    """How far along line i the motion is at a time, and how fast it goes."""
    span = profile[i, END] - profile[i, BEGIN]
    acceleration, entry, peak = profile[i, ACCELERATION], profile[i, ENTRY], profile[i, PEAK]
    t = min(max(time - profile[i, BEGIN], 0.0), span)
    rising = min(t, (peak - entry) / acceleration)
    falling = max(t - span + (peak - profile[i, EXIT]) / acceleration, 0.0)
    distance = entry * t + acceleration * (rising * (t - rising / 2) - falling**2 / 2)
    return distance, entry + acceleration * (rising - falling)
