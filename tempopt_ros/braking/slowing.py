"""The quickest way to slow a trajectory's clock to a halt, which keeps the arm on its path.

With s the trajectory's own time, r = ds/dt goes from 1 to 0, and u = dr/dt is linear in each step and 0 at both ends.

    velocity = q' r        acceleration = q'' r² + q' u        torque = gravity + moving r² + inertial u

Damping adds `viscous` r to the torque, and counts only where that makes it larger. A constant r of at most 1 keeps
every limit that the trajectory kept, but for rare cases of damping, which the caller's check finds. So a state is safe
if u can be eased back to 0 from it, and each step brakes as hard as leads to a safe state.
"""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel, nested

SHORT = 1e-4  # s; in a shorter step, the rounding of positions shows up as jerk
PASSED_OVER = 3e-6  # s; a knot this close ahead is taken for passed
MIN_STEP = 1e-3  # s
STEPS = 24  # over the expected stop; steps lengthen if it takes longer
MAX_STEPS = 2000


class Course(NamedTuple):
    """The part of a trajectory on which the arm is to stop."""

    knots: Array
    powers: Array  # (knots, 6, joints): the polynomial from each knot on, in rising powers of the time since
    limits: Array  # (3, joints): acceleration, jerk, torque
    grid: Array  # the times at which `torques` are known; empty if they do not matter
    torques: Array  # (grid, 4, joints): gravity, moving, inertial, viscous
    expected: float  # a guess at the stop's duration


class Clock(NamedTuple):
    t: float  # NaN marks a step that cannot be taken
    s: float
    r: float
    u: float


@kernel
def slow_down(course: Course, time: float, horizon: float) -> Array:
    """The clock at each knot of the stop from `time`, as rows. It ends at rest, or else past the `horizon`."""
    rows, clock, count = np.empty((MAX_STEPS, 4)), Clock(0.0, time, 1.0, 0.0), 0
    while True:
        rows[count, 0], rows[count, 1], rows[count, 2], rows[count, 3] = clock
        count += 1
        if not (clock.r > 0 and clock.s < horizon and count < MAX_STEPS):
            return rows[:count]
        best = _ease(course, clock)
        safe, reckless = best.u, -2 * clock.r / _span(course, clock) - clock.u
        for _ in range(14 if best.r > 0 and reckless < safe else 0):
            u = (safe + reckless) / 2
            later = eased = _step(course, clock, u)
            for _ in range(2 * STEPS):
                if eased.t >= 0 and eased.u < 0:
                    eased = _ease(course, eased)
            if eased.t >= 0 and eased.u == 0:
                best, safe = later, u
            else:
                reckless = u
        clock = best


@nested
def _ease(course: Course, clock: Clock) -> Clock:
    """The step that brings u towards 0 as fast as jerk allows."""
    _, s, r, u = clock
    later = _step(course, clock, 0.0)
    if later.t >= 0:
        return later
    knot, rate = _knot_before(course.knots, s + PASSED_OVER), np.inf
    for j in range(course.powers.shape[2]):
        _, v, a, jerk = _derivatives(course, knot, j, s)
        rate = min(rate, (course.limits[1, j] - np.sign(v) * (jerk * r**3 + 3 * a * r * u)) / (abs(v) + 1e-12))
    change = min(rate * _duration(course, clock, u), -u)
    for share in (0.99, 0.93, 0.8, 0.5, 0.0):
        later = _step(course, clock, u + share * change)
        if later.t >= 0:
            break
    return later


@kernel
def _step(course: Course, clock: Clock, u: float) -> Clock:
    """The clock after the next step, if that ends at `u` and the quintic between its knots keeps the limits."""
    h = _duration(course, clock, u)
    halts = u == 0 and clock.r + h * clock.u / 2 <= 0
    h = np.rint(1e9 * (-2 * clock.r / clock.u if halts else h)) / 1e9  # as the controller gets it
    s, r = clock.s + h * (clock.r + h * (2 * clock.u + u) / 6), 0.0 if halts else clock.r + h * (clock.u + u) / 2
    later, refused = Clock(clock.t + h, s, r, u), Clock(np.nan, s, r, u)
    if s > course.knots[-1] - 1e-9:  # the trajectory has come to rest by itself
        later = Clock(later.t, course.knots[-1], 0.0, 0.0)
    if clock.u == 0 and u == 0:
        return later
    if not (h >= SHORT and (r > 0 or halts)):
        return refused

    first, last = _knot_before(course.knots, clock.s), _knot_before(course.knots, s)
    for j in range(course.powers.shape[2]):
        q0, v0, a0, _ = _derivatives(course, first, j, clock.s)
        q1, v1, a1, _ = _derivatives(course, last, j, s)
        a0, a1 = a0 * clock.r**2 + v0 * clock.u, a1 * r**2 + v1 * u
        acceleration, jerk = _peaks(h, q1 - q0, v0 * clock.r, v1 * r, a0, a1)
        rounding = 5e-14 * abs(q0) / h**3
        if not (acceleration <= course.limits[0, j] and jerk + rounding <= course.limits[1, j]):
            return refused
    if len(course.grid):
        half = h / 2, (clock.u + u) / 2
        middle = clock.s + half[0] * (clock.r + half[0] * (2 * clock.u + half[1]) / 6)
        if _overloads(course, middle, clock.r + half[0] * (clock.u + half[1]) / 2, half[1]):
            return refused
        if _overloads(course, s, r, u):
            return refused
    return later


@inner
def _span(course: Course, clock: Clock) -> float:
    return max(max(course.expected, clock.t) / STEPS, MIN_STEP)


@inner
def _duration(course: Course, clock: Clock, u: float) -> float:
    """A step's length. It ends on the trajectory's next knot if that is near, as jerk may jump there."""
    span, knot = _span(course, clock), _knot_before(course.knots, clock.s + PASSED_OVER * clock.r) + 1
    if knot == len(course.knots):
        return span
    gap = course.knots[knot] - clock.s
    root = clock.r**2 + 4 * gap * (2 * clock.u + u) / 6
    landing = 2 * gap / (clock.r + np.sqrt(root)) if root > 0 else np.inf
    return landing if landing < 1.5 * span else span


@inner
def _knot_before(knots: Array, s: float) -> int:
    return max(int(np.searchsorted(knots, s, side="right")) - 1, 0)


@inner
def _derivatives(course: Course, knot: int, joint: int, s: float) -> tuple[float, float, float, float]:
    t, q, v, a, jerk = s - course.knots[knot], 0.0, 0.0, 0.0, 0.0
    for power in range(5, -1, -1):
        q, v, a, jerk = q * t + course.powers[knot, power, joint], v * t + q, a * t + 2 * v, jerk * t + 3 * a
    return q, v, a, jerk


@inner
def _peaks(h: float, distance: float, v0: float, v1: float, a0: float, a1: float) -> tuple[float, float]:
    """The largest acceleration and jerk of a quintic step."""
    # Over x from 0 to 1, the acceleration is a0 + b x + c x² + d x³.
    mean, moment = (v1 - v0) / h - a0, (distance / h - v0) / h - a0 / 2
    b = 60 * moment - 24 * mean + 3 * (a1 - a0)
    d = 120 * moment - 60 * mean + 10 * (a1 - a0)
    c = a1 - a0 - b - d
    acceleration, jerk = max(abs(a0), abs(a1)), max(abs(b), abs(b + 2 * c + 3 * d))
    if 0 < -c / (3 * d) < 1:
        jerk = max(jerk, abs(b - c * c / (3 * d)))
    if c * c > 3 * b * d:
        far = -c - np.copysign(np.sqrt(c * c - 3 * b * d), c)
        for x in (far / (3 * d), b / far):
            if 0 < x < 1:
                acceleration = max(acceleration, abs(a0 + x * (b + x * (c + x * d))))
    return acceleration, jerk / h


@inner
def _overloads(course: Course, s: float, r: float, u: float) -> bool:
    """Whether a torque passes both its limit, which has a margin for interpolation, and what the trajectory asked."""
    table, i = course.torques, min(_knot_before(course.grid, s), len(course.grid) - 2)
    share = min((s - course.grid[i]) / (course.grid[i + 1] - course.grid[i]), 1.0)
    for j in range(table.shape[2]):
        gravity = table[i, 0, j] + share * (table[i + 1, 0, j] - table[i, 0, j])
        moving = table[i, 1, j] + share * (table[i + 1, 1, j] - table[i, 1, j])
        inertial = table[i, 2, j] + share * (table[i + 1, 2, j] - table[i, 2, j])
        viscous = table[i, 3, j] + share * (table[i + 1, 3, j] - table[i, 3, j])
        needed, asked = gravity + moving * r * r + inertial * u, gravity + moving
        if max(abs(needed), abs(needed + viscous * r)) > max(course.limits[2, j], abs(asked), abs(asked + viscous)):
            return True
    return False
