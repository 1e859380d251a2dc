"""The times and velocities of a flight through goals, against a linear program over the accelerations."""

import numpy as np
import pytest
from scipy.optimize import linprog

from tempopt_ros import Robot
from tempopt_ros.robot.flights import Stage, passing_velocities, quickest_flights, soonest_times

STEPS = 120
RATES = np.array([[2.0], [5.0], [np.inf]])


def extreme_velocity(span, entry, duration, sign, rests=False):
    """The highest or the lowest at the span's end, or None if the span cannot be covered in that time."""
    step, (top, acceleration, _) = duration / STEPS, RATES[:, 0]
    gains = step * np.tri(STEPS)
    way = step * step * (STEPS - np.arange(STEPS) - 0.5)
    equal, wanted = [way, gains[-1]][: 1 + rests], [span - entry * duration, -entry][: 1 + rests]
    room = np.repeat([top - entry, top + entry], STEPS)
    found = linprog(-sign * gains[-1], np.vstack([gains, -gains]), room, equal, wanted, (-acceleration, acceleration))
    return entry + gains[-1] @ found.x if found.success else None


def drawn(seed):
    span, entry = np.random.default_rng(seed).uniform(-1.9, 1.9, 2)
    return span, entry, np.full((1, 2, 1), entry)


@pytest.mark.parametrize("seed", range(8))
def test_the_soonest_times_can_be_kept_and_not_beaten(seed):
    span, entry, velocities = drawn(seed)
    for rests, time in enumerate(soonest_times(np.full((1, 1, 1), span), velocities, RATES).ravel()):
        assert extreme_velocity(span, entry, 1.005 * time, 1, rests) is not None
        assert extreme_velocity(span, entry, 0.995 * time, 1, rests) is None


@pytest.mark.parametrize("seed", range(8))
def test_the_passing_velocities_are_the_extremes(seed):
    span, entry, velocities = drawn(seed)
    durations = np.array([0.3 + abs(span)])
    found = passing_velocities(np.array([[span]]), velocities, RATES, durations).ravel()
    assert found == pytest.approx([extreme_velocity(span, entry, durations[0], sign) for sign in (-1, 1)], abs=0.02)


def test_a_flight_takes_the_further_posture_that_lies_on_its_way():
    limits, joint = Robot.demo().limits, np.eye(7)[0]
    stages = [Stage(np.outer([-0.3, 0.6], joint), limits.rates), Stage(1.2 * joint[None], limits.rates, rests=True)]
    best, *_ = quickest_flights(np.zeros(7), np.zeros(7), stages, limits)
    assert best.postures[:, 0] == pytest.approx([0.6, 1.2])
