"""Splices and stops at a speed scaling below 1, where it matters which control cycle takes a message."""

import numpy as np
import pytest
from arms import one_joint
from rig import Rig

from tempopt_ros.execution.messages import Message, Pace
from tempopt_ros.execution.starts import Start, Transit
from tempopt_ros.model.trajectory import Trajectory

PERIOD = 0.002
SPEED = 1.0  # rad/s


def cruising(scaling):
    rig = Rig(one_joint(SPEED, 2), [0.0], controller_state=True, action=True, period=PERIOD)
    rig.controller.speed_scaling, rig.transit = scaling, 0.001
    outcomes = rig.move([5.0])
    rig.run(0.9 / scaling)
    return rig, outcomes


def largest_jump(rig):
    return np.abs(np.diff(rig.commands, 2, axis=0)).max()


@pytest.mark.parametrize("scaling", [0.1, 0.3, 0.5, 0.8, 1.0])
@pytest.mark.parametrize("cycles_late", [1, 5])
@pytest.mark.parametrize("new_goal", [False, True])
def test_a_late_message_steps_by_the_less_of_what_the_controller_allows(scaling, cycles_late, new_goal):
    rig, outcomes = cruising(scaling)
    rig.transit += cycles_late * PERIOD
    if new_goal:
        rig.arrive([1.0])
    else:
        rig.commander.stop()
    assert rig.outcome(outcomes).code == ("preempted" if new_goal else "stopped") and len(rig.sent) == 2
    expected = min(scaling, 1 - scaling) * cycles_late * PERIOD * SPEED
    assert largest_jump(rig) == pytest.approx(expected, rel=0.02, abs=1e-5)


def test_a_stop_that_takes_too_long_to_cut_is_stamped():
    rig, outcomes = cruising(0.2)

    def encode_slowly(trajectory):
        for _ in range(3):
            rig.cycle += 1
            rig.control_cycle()
        return trajectory

    rig.encode = encode_slowly
    rig.commander.stop()
    assert rig.outcome(outcomes).code == "stopped" and rig.sent[-1][1] > 0
    assert largest_jump(rig) < 1e-5


def message_of(points):
    return Message(Trajectory(("j",), np.arange(points) * 0.01, *np.zeros((3, points, 1))), 0.0, 0.0)


@pytest.mark.parametrize("travel", [0.0003, 0.0013, 0.0024, 0.0117])
@pytest.mark.parametrize(("held_up", "points"), [(0.0, 30), (0.02, 30), (0.0, 2000)])
def test_the_cycle_is_foreseen_from_starts_at_any_phase_though_some_are_long_or_held_up(travel, held_up, points):
    transit, start, stop = Transit(), message_of(points), message_of(30)
    for wait in (0.2 * PERIOD + held_up, 0.3 * PERIOD, 0.5 * PERIOD + held_up, 0.8 * PERIOD):
        timing = start.copying_time + travel + wait
        transit.learn(Start(start, 0.5, unseen=0.0, elapsed=timing + 0.02), Pace(0.01, 0.5), longest=0.04)
    for since_cycle in np.linspace(0, 2 * PERIOD, 17):
        delay, until_taken = transit.aim(stop, since_cycle, PERIOD)
        arrival = since_cycle + delay + stop.copying_time + travel
        assert 0 <= round(delay, 9) <= PERIOD and until_taken - PERIOD < arrival < until_taken
