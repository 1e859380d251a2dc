"""Controllers that halt, pause, run slow or fall silent, arms that lag, and readings that lie."""

import numpy as np
import pytest
from arms import PAN, one_joint, one_joint_urdf
from rig import Rig

from tempopt_ros import JointGoal, Robot
from tempopt_ros.simulation.controller import Message, Point

DEMO = Robot.demo()
ROLL = np.eye(7)[2]
LINKS = {"joints": {}, "topic": {"controller_state": True}, "action": {"controller_state": True, "action": True}}
every_link = pytest.mark.parametrize("link", LINKS)
with_state = pytest.mark.parametrize("link", ["topic", "action"])


def under_way(link, seconds=0.5, lag=0.0, **options):
    """The demo arm, with its mass, at full speed."""
    rig = Rig(DEMO, DEMO.home - 2.5 * PAN, **LINKS[link], **options)
    rig.arm.lag = lag
    outcomes = rig.move(DEMO.home + 2.5 * PAN)
    rig.run(seconds)
    assert rig.arm.velocity[0] > 1.5
    return rig, outcomes


def hold_point(rig):
    rig.controller.receive(Message(0, DEMO.joint_names, [Point(0, rig.arm.position)]), rig.arm.time)


def abort(rig):
    rig.controller.default_tolerance = 0.01
    rig.run(until=lambda: rig.controller.aborted)
    rig.controller.default_tolerance = 0.0


def restart(rig):
    rig.controller.set_active(False)
    rig.run(0.02)
    rig.controller.set_active(True)


@every_link
@pytest.mark.parametrize("halt", [hold_point, abort, restart])
@pytest.mark.parametrize("after", [0.01, 0.05, 0.2])
def test_a_stop_does_not_set_a_halted_controller_going(link, halt, after):
    rig, outcomes = under_way(link, lag=0.02)
    halt(rig)
    rig.run(after)
    halted = len(rig.commands)
    rig.commander.stop()
    assert rig.outcome(outcomes).code in ("stopped", "controller_failed")
    rig.run(0.5)
    assert np.ptp(rig.commands[halted:], axis=0).max() < (0.002 if link == "joints" else 1e-9)
    rig.arrive(DEMO.home)


@with_state
@pytest.mark.parametrize("lag", [0.0, 0.03, 0.1])
@pytest.mark.parametrize("silence", [0.03, 0.1, 0.27])
@pytest.mark.parametrize("order", ["stop", "goal"])
def test_a_controller_that_comes_back_just_as_an_order_is_given_gets_no_jump(link, lag, silence, order):
    rig, outcomes = under_way(link, lag=lag)
    rig.controller.set_active(False)
    rig.run(silence)
    sent, halted = len(rig.sent), len(rig.commands)
    rig.commander.stop() if order == "stop" else rig.move(DEMO.home)
    latest = rig.now + 0.1
    rig.run(until=lambda: len(rig.sent) > sent or rig.now > latest)
    rig.controller.set_active(True)
    assert not rig.outcome(outcomes).success
    rig.run(0.5)
    assert rig.largest_step(halted) <= 1e-3 * DEMO.limits.velocity.max()


@with_state
@pytest.mark.parametrize("lag", [0.0, 0.03, 0.1])
@pytest.mark.parametrize("silence", [0.01, 0.03, 0.15])
def test_a_stop_waits_for_a_silent_controller_only_until_the_arm_is_seen_to_go_on(link, lag, silence):
    rig, outcomes = under_way(link, lag=lag)
    rig.controller_state = False
    rig.run(silence)
    sent, asked = len(rig.sent), rig.now
    rig.commander.stop()
    rig.run(until=lambda: len(rig.sent) > sent)
    assert rig.now - asked <= max(lag - silence, 0.0) + 0.035
    assert not rig.outcome(outcomes).success
    rig.assert_smooth()


@with_state
@pytest.mark.parametrize("stop_after", [0.03, 0.4, None])
def test_a_silent_controller_that_drives_a_blocked_arm_is_halted(link, stop_after):
    rig, outcomes = under_way(link, lag=0.03)
    blocked, random = rig.arm.position.copy(), np.random.default_rng(0)
    rig.controller_state = False
    rig.sense = lambda *_: (blocked + random.normal(0, 1e-5, 7), np.zeros(7))
    if stop_after:
        rig.run(stop_after)
        rig.commander.stop()
    assert not rig.outcome(outcomes, seconds=1.0).success
    answered = len(rig.commands)
    rig.run(0.5)
    assert np.ptp(rig.commands[answered:], axis=0).max() < 1e-6


@with_state
def test_a_controller_that_publishes_its_state_at_20_hz_is_stopped_at_once(link):
    for late in range(0, 50, 7):
        rig = Rig(DEMO, DEMO.home - 2.5 * PAN, **LINKS[link])
        rig.arm.lag, add = 0.05, rig.readings.add_controller_state
        rig.readings.add_controller_state = lambda names, state, add=add: state.stamp % 50_000_000 or add(names, state)
        rig.run(0.2)
        rig.move(DEMO.home + 2.5 * PAN)
        rig.run(0.6 + late / 1000)
        sent = len(rig.sent)
        rig.commander.stop()
        assert len(rig.sent) == sent + 1


@with_state
@pytest.mark.parametrize("halt", [hold_point, abort, restart])
def test_a_halt_is_not_taken_for_a_pause(link, halt):
    rig, outcomes = under_way(link, lag=0.02, pause_timeout=600)
    halt(rig)
    outcome = rig.outcome(outcomes, seconds=0.5)
    assert outcome.code == "controller_failed" and len(rig.sent) == 1
    assert ("tolerance" in outcome.message) == (link == "action" and halt is abort)


@every_link
def test_a_stop_while_simulated_time_is_paused_brakes_from_where_it_stands(link):
    rig = Rig(one_joint(1, 2), [0.0], **LINKS[link])
    rig.use_sim_time = True
    outcomes = rig.move([5.0])
    rig.run(0.8)
    rig.clock_paused, paused = True, rig.arm.position[0]
    rig.run(7.0)
    assert rig.commander.stop().success
    rig.run(1.0)
    assert not outcomes
    rig.clock_paused = False
    assert rig.outcome(outcomes).code == "stopped"
    assert rig.arm.position[0] - paused < 0.25 + 0.15  # the braking distance, and the lead
    rig.assert_smooth()


@every_link
def test_a_pause_of_simulated_time_does_not_fail_a_move(link):
    rig, outcomes = under_way(link)
    rig.use_sim_time = rig.clock_paused = True
    rig.run(7.0)
    rig.clock_paused = False
    assert rig.outcome(outcomes).success and len(rig.sent) == 1


@every_link
@pytest.mark.parametrize("period", [0.001, 0.008])
@pytest.mark.parametrize("new_goal", [False, True])
def test_a_stop_or_a_goal_at_speed_scaling_zero_starts_at_the_output(link, period, new_goal):
    rig, first = under_way(link, period=period)
    rig.controller.speed_scaling = 0.0
    rig.run(0.6)
    paused = len(rig.commands)
    second = rig.move(DEMO.home) if new_goal else rig.commander.stop()
    rig.run(1.0)
    assert len(rig.sent) == 2 and rig.largest_step(since=paused) < 1e-4  # the first cycle of a motion from rest
    rig.controller.speed_scaling = 1.0
    if new_goal:
        assert rig.outcome(second).success and first[0].code == "preempted"
    else:
        assert first[0].code == "stopped"
        rig.run(0.5)
        assert rig.largest_step(since=paused) < 1e-7


@with_state
@pytest.mark.parametrize("scaling", [0.1, 0.5])
@pytest.mark.parametrize(("period", "transit"), [(0.002, 0.0007), (0.008, 0.002), (0.008, 0.0125), (0.001, 0.0205)])
def test_a_splice_and_a_stop_on_a_slow_controller_do_not_step(link, scaling, period, transit):
    rig = Rig(one_joint(1, 2), [0.0], **LINKS[link], period=period)
    rig.controller.speed_scaling, rig.transit = scaling, transit
    rig.move([5.0])
    rig.run(0.7 / scaling)
    outcomes = rig.move([-5.0])
    rig.run(0.3 / scaling)
    rig.commander.stop()
    assert rig.outcome(outcomes).code == "stopped" and len(rig.sent) == 3
    assert rig.largest_step() < 1.01 * scaling * period
    assert np.abs(np.diff(rig.commands, 2, axis=0)).max() < 1.1 * 2 * period**2


@every_link
@pytest.mark.parametrize("lag", [0.025, 0.05, 0.1])
def test_a_lagging_arm_takes_goal_after_goal_and_is_spliced_at_its_command(link, lag):
    rig, outcomes = under_way(link, lag=lag)
    rig.arrive(DEMO.home - PAN)
    for pan in (-0.9, -1.2, 0.5, 0.49):
        outcome = rig.arrive(DEMO.home + pan * PAN)
    assert outcomes[0].code == "preempted" and outcomes[0].tracking_error > 1.5 * lag and outcome.tracking_error < 0.01
    rig.assert_smooth()


@every_link
def test_a_goal_waits_for_an_arm_that_is_still_settling(link):
    rig = Rig(one_joint(1, 2), [0.0], **LINKS[link])
    rig.arrive([0.2])
    rig.sense = lambda q, v: (q + 0.004, v + 0.08)
    rig.run(0.01)
    rig.after(0.05, lambda: setattr(rig, "sense", lambda q, v: (q, v)))
    rig.arrive([0.4])
    rig.assert_smooth()


@with_state
@pytest.mark.parametrize("later", [0.0, 0.6])
def test_an_inactive_controller_is_named_at_once(link, later):
    rig, outcomes = under_way(link, pause_timeout=600)
    rig.controller.set_active(False)
    assert rig.outcome(outcomes, seconds=1.5).code == "controller_failed"
    rig.run(later)
    sent, refusal = len(rig.sent), rig.outcome(rig.move(DEMO.home), seconds=1.5)
    assert refusal.code == "no_controller" and "active" in refusal.message and len(rig.sent) == sent
    rig.controller.set_active(True)
    rig.arrive(DEMO.home)


@with_state
def test_a_controller_that_does_not_tell_its_progress_is_followed_by_its_reference(link):
    rig = Rig(one_joint(1, 2), [0.0], **LINKS[link])
    rig.tells_progress = False
    rig.move([5.0])
    rig.run(0.7)
    rig.arrive([0.1], via=[JointGoal([0.9], dwell=0.2)])
    rig.assert_smooth()


@with_state
def test_a_plan_from_the_measured_posture_is_executed_on_an_arm_that_rests_beside_its_command(link):
    rig = Rig(DEMO, **LINKS[link], goal_tolerance=0.03)
    rig.sense = lambda q, v: (q - 0.018 * np.eye(7)[1], v)
    rig.run(0.2)
    planned = rig.planner.plan(rig.commander.posture(), JointGoal(DEMO.home + 0.3 * PAN))
    rig.arrive(None, trajectory=planned)
    rig.assert_smooth()


@every_link
def test_a_joint_with_a_range_whose_readings_wrap_crosses_half_a_turn(link):
    robot = Robot.from_xml(one_joint_urdf(limit='lower="-6" upper="6" velocity="1" acceleration="2"'))
    rig = Rig(robot, [2.9], **LINKS[link])
    rig.sense = lambda q, v: ((q + np.pi) % (2 * np.pi) - np.pi, v)
    for goal in (3.5, 3.9, 2.0):
        rig.arrive([goal])
        assert rig.commander.posture()[0] == pytest.approx(goal, abs=1e-3)
    rig.assert_smooth()


@pytest.mark.parametrize("restamped", [False, True])
@pytest.mark.parametrize("after", [0.003, 0.6])
def test_frozen_joint_states_brake_the_arm_from_its_command(restamped, after):
    rig = Rig(one_joint(1, 2), [0.0])
    rig.transit = 0.0
    outcomes = rig.move([5.0])
    rig.run(until=lambda: rig.sent)
    rig.run(after + 0.1 * restamped)
    frozen = rig.arm.position, rig.arm.velocity, rig.arm.time
    rig.run(until=lambda: rig.readings.history[-1].stamp >= frozen[2])
    frozen = rig.arm.position, rig.arm.velocity, rig.arm.time
    rig.relay = lambda q, v, stamp: (*frozen[:2], stamp if restamped else frozen[2])
    assert rig.outcome(outcomes).code == "stale_state"
    assert rig.controller.finished and rig.arm.position[0] < 1.4
    assert rig.largest_step() < 0.003


@every_link
@pytest.mark.parametrize("offset", [0.5, -0.5, np.nan])
@pytest.mark.parametrize("seconds", [0.004, 0.06, 0.4])
def test_a_glitch_leaves_the_arm_watched_and_stoppable(link, offset, seconds):
    rig, outcomes = under_way(link)
    plain, rig.relay = rig.relay, lambda q, v, stamp: (q + offset * PAN, v, stamp)
    rig.run(seconds)
    rig.relay = plain
    rig.run(0.1)
    assert rig.commander.moving or rig.controller.finished
    before = rig.arm.position[0]
    rig.commander.stop()
    assert not rig.outcome(outcomes).success and rig.controller.finished
    assert rig.arm.position[0] - before < 0.6
    rig.assert_smooth()


@every_link
def test_a_stop_that_is_lost_twice_is_sent_until_it_is_taken(link):
    rig, outcomes = under_way(link)
    rig.deaf = True
    rig.commander.stop()
    rig.run(until=lambda: len(rig.sent) == 3)
    rig.deaf = False
    assert rig.outcome(outcomes).code == "stopped" and rig.arm.position[0] < 0
    rig.assert_smooth()


def test_a_defect_while_the_motion_is_watched_brakes_it(monkeypatch):
    rig, outcomes = under_way("topic")
    monkeypatch.setattr("tempopt_ros.execution.supervision.stall", lambda *_: 1 / 0)
    assert rig.outcome(outcomes).code == "internal_error" and rig.arm.position[0] < 0
    rig.assert_smooth()


def two_joints_under_way(**options):
    rig = Rig(DEMO, DEMO.home - 2.5 * (PAN + ROLL), **options)
    outcomes = rig.move(DEMO.home + 2.5 * (PAN + ROLL))
    rig.run(0.5)
    return rig, outcomes


@pytest.mark.parametrize("trouble", ["slower readings", "late stamps", "dragged joints", "glitch then silence"])
def test_a_stop_goes_out_however_badly_the_joint_states_fit(trouble):
    (rig, outcomes), random = two_joints_under_way(), np.random.default_rng(0)
    before = rig.arm.position
    if trouble == "slower readings":
        rig.state_period = 0.08
    elif trouble == "late stamps":
        rig.state_period, rig.relay = 0.033, lambda q, v, stamp: (q, v, stamp + random.integers(30_000_000))
    elif trouble == "dragged joints":
        drag = 1 - 0.6 * PAN - 0.3 * ROLL
        rig.sense = lambda q, v: (before + drag * (q - before), drag * v)
    else:
        rig.relay = lambda q, v, stamp: (q + 0.05 * PAN, v, stamp)
        rig.after(0.03, lambda: setattr(rig, "publishing", False))
    rig.run(0.05)
    rig.commander.stop()
    assert rig.outcome(outcomes).code == "stopped" and rig.controller.finished
    assert rig.arm.position[0] - before[0] < 1.3
    assert trouble == "late stamps" or rig.largest_step() < 0.0025


@pytest.mark.parametrize("velocity", [0.0, np.nan])
def test_positions_that_freeze_without_velocities_are_not_taken_for_a_pause(velocity):
    rig = Rig(one_joint(1, 2), [0.0], pause_timeout=1.0)
    rig.sense = lambda q, v: (q, [velocity])
    outcomes = rig.move([3.0])
    rig.run(1.0)
    rig.relay = lambda q, v, stamp, frozen=rig.arm.position: (frozen, v, stamp)
    rig.run(0.5)
    rig.commander.stop()
    assert not rig.outcome(outcomes).success
    assert rig.outcome(rig.move([0.0])).code == "stale_state"
    rig.relay = lambda *state: state
    rig.run(0.5)
    resumed = len(rig.commands)
    rig.arrive([2.5])
    assert rig.largest_step() < 1.01e-3  # the halt is abrupt, but no jump
    rig.assert_smooth(since=resumed)


@pytest.mark.parametrize("noise", [0.0, 1e-4])
@pytest.mark.parametrize("stop_after", [0.1, 0.8, None])
def test_a_relay_that_freezes_before_the_start_is_not_taken_for_a_lost_message(noise, stop_after):
    rig, random = Rig(one_joint(1, 2), [0.0]), np.random.default_rng(0)
    rig.sense = lambda q, v: (q + random.normal(0, noise), v)
    rig.run(0.1)
    frozen = rig.sense(rig.arm.position, rig.arm.velocity)
    rig.relay = lambda q, v, stamp: (*frozen, stamp)
    outcomes = rig.move([3.0])
    if stop_after:
        rig.after(stop_after, rig.commander.stop)
    assert not rig.outcome(outcomes).success
    assert rig.outcome(rig.move([0.0])).code == "stale_state"
    assert 0.01 < rig.arm.position[0] < (stop_after or 3.0) + 0.2
    rig.relay = lambda *state: state
    rig.run(0.5)
    rig.arrive([2.5])
    assert rig.largest_step() < 1.01e-3 + 4 * noise


def test_a_controller_that_ignored_a_start_takes_goals_once_it_is_active():
    rig = Rig(one_joint(1, 2), [0.0])
    rig.controller.set_active(False)
    assert not rig.outcome(rig.move([1.0])).success
    rig.controller.set_active(True)
    rig.arrive([0.5])
    rig.assert_smooth()


@every_link
@pytest.mark.parametrize("goal", [0.05, 3.0])
@pytest.mark.parametrize("before", [0.0, 0.04])
def test_a_motion_sent_into_an_unannounced_pause_of_simulated_time_is_braked_when_that_ends(link, goal, before):
    rig = Rig(one_joint(1, 2), [0.0], **LINKS[link])
    rig.clock_paused = True
    rig.run(before)
    assert rig.outcome(rig.move([goal])).code == "stale_state" and rig.sent
    rig.run(2.0)
    rig.clock_paused = False
    rig.run(2.0)
    assert rig.controller.finished and rig.arm.position[0] < 2 * 0.25**2  # it speeds up for 0.25 s at most
    rig.assert_smooth()


@with_state
@pytest.mark.parametrize("scaling", [1.05, 1.5])
def test_a_speed_scaling_above_one_is_braked(link, scaling):
    rig, outcomes = under_way(link)
    rig.controller.speed_scaling = scaling
    outcome = rig.outcome(outcomes)
    assert outcome.code == "controller_failed" and f"{scaling:.2f}" in outcome.message and rig.arm.position[0] < -0.5


def test_the_last_velocity_of_someone_elses_trajectory_is_no_motion():
    rig = Rig(one_joint(1, 2), [0.0], controller_state=True)
    rig.controller.update = lambda *_: None
    rig.controller.reference = rig.controller.reference._replace(velocity=np.array([1e-7]))
    rig.move([0.1])
    rig.run(until=lambda: rig.sent, seconds=0.1)


def test_a_defect_that_repeats_still_ends_in_an_answer(monkeypatch):
    rig, outcomes = under_way("action")
    monkeypatch.setattr("tempopt_ros.execution.playback.Playback.observe", lambda _: 1 / 0)
    assert rig.outcome(outcomes).code == "internal_error" and not rig.commander.moving
    rig.run(until=lambda: rig.controller.finished)
    assert rig.arm.position[0] < 0


def test_a_real_arms_unequal_lags_at_ten_readings_a_second_fail_no_move():
    rig, random = Rig(DEMO), np.random.default_rng(0)
    lags = random.uniform(0.01, 0.045, 7)
    rig.state_period, rig.sense = 0.1, lambda q, v: (q - lags * v + 0.003 + random.normal(0, 1e-4, 7), v)
    rig.run(1.0)
    for pan in (2.0, -1.0):
        rig.arrive(DEMO.home + pan * (PAN + ROLL))
    assert len(rig.sent) == 2


@pytest.mark.parametrize("scaling", [0.15, 0.4])
def test_a_move_whose_readings_end_as_it_slows_down_is_answered_only_at_rest(scaling):
    rig = Rig(DEMO, DEMO.home, period=0.004)
    outcomes = rig.move(DEMO.home + 0.8 * PAN)
    rig.run(0.35)
    rig.controller.speed_scaling = scaling
    rig.run(0.04)
    rig.publishing = False
    assert rig.outcome(outcomes).code == "stale_state"
    assert rig.controller.finished
