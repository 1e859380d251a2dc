"""Moves that are tied to the scene's clock, on the fake one: start times, moving targets and streamed goals."""

import numpy as np
import pytest
from belts import DOWN, ROBOT
from timed import LAG, TimedRig, over

from tempopt_ros import Box, Event, JointGoal, PoseGoal
from tempopt_ros.execution.goal_stream import GoalStream, predicted
from tempopt_ros.execution.requests import Request
from tempopt_ros.planning.planner import Planner

BELT, PART = np.array([0.0, 0.2, 0.0]), np.array([0.45, -0.35, 0.2])
LABEL = PoseGoal(PART, DOWN, velocity=BELT, dwell=0.6)
AWAY = ROBOT.home + 0.4
both_ways = pytest.mark.parametrize("controller_state", [True, False])


def followed(rig, outcome, stamp):
    """By how much the real tool misses LABEL while it follows."""
    met = outcome.trajectory.start_time + outcome.trajectory.visits[-1].time
    return rig.miss(lambda time: PART + BELT * (time - stamp), met + 3 * LAG, met + LABEL.dwell - LAG)


def set_off(rig):
    """The scene's time at which the command first changed."""
    still = np.flatnonzero(np.abs(np.array(rig.commands) - rig.commands[0]).max(axis=1) > 1e-12)[0]
    return rig.clock() - (len(rig.commands) - still - 1) * rig.period


@both_ways
@pytest.mark.parametrize(("planning", "transit"), [(0.005, 0.002), (0.3, 0.03)])
def test_the_real_tool_follows_a_target_from_its_stamp_whatever_the_delays(controller_state, planning, transit):
    rig = TimedRig(controller_state=controller_state)
    rig.planning, rig.transit, stamp = planning, transit, rig.clock() - 0.15
    outcome = rig.arrive(LABEL, stamp=stamp)
    assert followed(rig, outcome, stamp) < 1e-3
    assert set_off(rig) == pytest.approx(outcome.start_at, abs=2.5 * rig.period)
    rig.assert_smooth()


def test_the_planning_time_of_one_target_is_allowed_for_the_next():
    rig = TimedRig()
    rig.planning = 0.3
    rig.arrive(LABEL)
    sent = rig.clock()
    assert rig.arrive(LABEL).start_at - sent < 2 * rig.planning


@pytest.mark.parametrize("skew", [-3600.0, 7.0])
def test_it_does_so_with_a_controller_on_another_clock_and_long_after_the_start(skew):
    rig = TimedRig()
    rig.epoch += round((1e6 + skew) * 1e9)
    rig.arm.time += 10**15
    rig.run(0.7)
    stamp = rig.clock()
    assert followed(rig, rig.arrive(LABEL), stamp) < 1e-3


def test_a_pause_of_simulated_time_shifts_nothing():
    rig = TimedRig()
    rig.use_sim_time, stamp = True, rig.clock()
    outcomes = rig.move(LABEL)
    for _ in range(2):
        rig.clock_paused = True
        rig.run(0.7)
        rig.clock_paused = False
        rig.run(0.4)
    assert followed(rig, rig.outcome(outcomes), stamp) < 1e-3
    assert len(rig.sent) == 1


@both_ways
def test_a_move_begins_at_start_at(controller_state):
    rig = TimedRig(controller_state=controller_state)
    rig.transit, start_at = 0.02, rig.clock() + 1.0
    assert rig.arrive(AWAY, start_at=start_at).start_at is None
    assert set_off(rig) == pytest.approx(start_at, abs=2.5 * rig.period)
    rig.assert_smooth()


def test_a_move_takes_over_at_start_at():
    rig = TimedRig()
    first = rig.move(AWAY, options={"duration": 2.0})
    rig.run(0.3)
    start_at = rig.clock() + 0.5
    outcome = rig.arrive(LABEL, start_at=start_at)
    assert outcome.start_at == pytest.approx(start_at, abs=0.011)
    assert first[0].code == "preempted"
    assert followed(rig, outcome, start_at) < 1e-3
    rig.assert_smooth()


@pytest.mark.parametrize(
    ("ahead", "code"), [(-1.0, "too_little_time"), (0.15, "too_little_time"), (1e5, "invalid_request")]
)
def test_a_move_that_cannot_begin_at_start_at_does_not_begin(ahead, code):
    rig = TimedRig()
    rig.planning = 0.2
    outcome = rig.outcome(rig.move(AWAY, start_at=rig.clock() + ahead))
    assert (outcome.code, rig.sent) == (code, [])
    assert "start_at" in outcome.message


def test_a_move_that_waits_for_its_start_gives_way_to_a_stop_or_a_newer_goal():
    rig = TimedRig()
    for interrupt, code in (rig.commander.stop, "stopped"), (lambda: rig.move(ROBOT.home), "preempted"):
        outcomes = rig.move(AWAY, start_at=rig.clock() + 0.6)
        rig.run(0.2)
        interrupt()
        rig.run(0.8)
        assert (outcomes[0].code, rig.largest_step()) == (code, 0.0)


def test_a_wait_for_the_start_is_not_timed_out_by_a_scene_that_keeps_changing():
    rig = TimedRig()
    rig.planning = 0.05
    outcomes = rig.move(AWAY, start_at=rig.clock() + 1.5, options={"timeout": 0.5})
    while not (outcomes or rig.sent):
        rig.change_scene(lambda scene: scene.add("far", Box((0.1,) * 3, position=(3, 0, 0))))
        rig.run(1 / 30)
    assert rig.outcome(outcomes).code == "ok"


def test_a_move_that_waits_for_its_start_sets_off_at_the_override_of_that_time():
    rig = TimedRig()
    start_at = rig.clock() + 1.0
    outcomes = rig.move(AWAY, start_at=start_at)
    rig.run(0.3)
    rig.set(speed_override=0.2)
    assert rig.outcome(outcomes).code == "ok"
    assert set_off(rig) == pytest.approx(start_at, abs=2.5 * rig.period)
    rig.assert_smooth(0.2)


def test_a_stored_plan_runs_on_time_or_not_at_all():
    rig, planned = TimedRig(), []
    stamp = rig.clock()
    rig.commander.plan(Request(LABEL, stamp=stamp, start_at=stamp + 0.5), planned.append)
    plan = rig.outcome(planned)
    stored = {"trajectory": plan.trajectory, "start_at": plan.start_at}
    rig.arrive(None, **stored)
    assert followed(rig, plan, stamp) < 1e-3
    assert rig.outcome(rig.move(None, **stored)).code == "too_little_time"


@both_ways
def test_a_slow_controller_ends_the_way_to_a_target(controller_state):
    rig = TimedRig(controller_state=controller_state)
    outcomes = rig.move(LABEL, options={"velocity_scale": 0.4})
    rig.run(0.5)
    rig.controller.speed_scaling = 0.5
    outcome = rig.outcome(outcomes, 1.5)
    assert outcome.code == "not_following"
    assert "tied to time" in outcome.message


@both_ways
@pytest.mark.parametrize("hindrance", ["pause", "override"])
def test_after_a_pause_or_an_override_the_target_is_met_anew(controller_state, hindrance):
    rig = TimedRig(controller_state=controller_state)
    stamp, outcomes = rig.clock(), rig.move([Event("off"), LABEL])
    rig.run(0.45)
    since = len(rig.commands) + round(0.5 / rig.period)
    rig.commander.pause() if hindrance == "pause" else rig.set(speed_override=0.7)
    rig.run(0.6)
    rig.commander.resume()
    outcome = rig.outcome(outcomes)
    assert outcome.success, outcome.message
    assert followed(rig, outcome, stamp) < 1e-3
    assert (len(rig.events), outcome.actions_done) == (1, 1)
    rig.assert_smooth()
    speeds = np.abs(np.diff(rig.commands[since:], axis=0)) / rig.period / ROBOT.limits.velocity
    assert speeds.max() <= rig.readings.options.speed_override + 1e-3


def test_the_wait_at_an_event_does_not_make_the_arm_miss_a_later_target():
    rig = TimedRig()
    stamp, outcomes = (
        rig.clock(),
        rig.move([JointGoal(over(np.add(PART, [0, 0.1, 0.1]))), Event("go", wait=True), LABEL]),
    )
    rig.run(until=lambda: rig.events)
    rig.run(0.4)
    rig.commander.resume()
    assert followed(rig, rig.outcome(outcomes), stamp) < 1e-3


def test_a_goal_in_motion_is_planned_from_the_old_solution(monkeypatch):
    rig, given, replan = TimedRig(), [], Planner.replan
    monkeypatch.setattr(Planner, "replan", lambda self, old, *a, **k: given.append(old) or replan(self, old, *a, **k))
    rig.move(PoseGoal(PART, DOWN))
    rig.run(0.2)
    rig.arrive(PoseGoal(PART + 1e-3, DOWN))
    assert [old.warm_start is not None for old in given] == [True]


@both_ways
def test_a_streamed_goal_is_followed_and_the_arm_ends_at_the_last(controller_state, counted_time):
    rig = TimedRig(over(PART), controller_state=controller_state)
    began = rig.clock()

    def target(time):
        return PART + BELT * (time - began)

    outcomes = rig.stream(target, 1.8, age=0.02)
    ended = rig.clock()
    rig.settle()
    assert rig.miss(target, began + 1.0, ended) < 1e-3
    last, (_, positions) = target(ended - 0.02 - 0.034), rig.tool()
    assert positions[-1] == pytest.approx(last, abs=1e-3)
    assert positions[:, 1].max() - last[1] < 0.07
    assert {each.code for each in outcomes[30:-1]} == {"preempted"}
    assert outcomes[-1].success
    rig.assert_smooth()


@both_ways
def test_a_tight_circle_is_followed_from_rest_and_one_slow_plan_is_soon_made_up_for(controller_state, counted_time):
    def target(time):
        angle = 0.2 * (time - began) / 0.12
        return np.array([0.47 - 0.12 * np.cos(angle), 0.12 * np.sin(angle), 0.25])

    rig = TimedRig(over((0.35, 0, 0.25)), controller_state=controller_state)
    rig.state_period, began = 0.01, rig.clock()
    rig.stream(target, 1.5)
    assert rig.miss(target, began + 1.0, rig.clock()) < 3e-3
    rig.planning = 0.1
    rig.stream(target, 2 / 30)
    rig.planning = 0.005
    rig.stream(target, 0.8)
    assert rig.miss(target, began + 1.1, rig.clock()) < 0.012
    rig.assert_smooth()


@pytest.mark.parametrize(("rate", "offset"), [(30, 0.0), (30, 1e-6), (100, 1e-4)])
def test_a_stream_that_begins_at_the_tool_is_caught_up_with_by_joint_states_alone(rate, offset, counted_time):
    rig = TimedRig(over(PART), controller_state=False)
    rig.state_period, rig.planning = 0.01, 0.025
    rig.arrive(PoseGoal(PART + 0.3 * BELT, DOWN))
    rig.run(0.5)
    first, began = rig.robot.pose(rig.commands[-1])[:3, 3] + offset, rig.clock()
    rig.stream(lambda time: first + BELT * (time - began), 1.2, rate)
    assert rig.miss(lambda time: first + BELT * (time - began), began + 0.8, rig.clock()) < 2e-3
    rig.assert_smooth()


def test_a_goal_that_is_repeated_is_answered_as_reached():
    rig = TimedRig(over(PART), controller_state=False)
    assert all(outcome.success for outcome in rig.stream(lambda _: PART + 0.1 * BELT, 2.0, rate=6.0)[4:])


def test_a_stream_sets_the_arm_going_although_planning_is_slow(counted_time):
    rig = TimedRig(over(PART))
    rig.planning = 0.15
    rig.stream(lambda time: PART + BELT * time, 1.5)
    assert rig.miss(lambda time: PART + BELT * time, rig.clock() - 0.2, rig.clock()) < 1e-3


def test_a_goal_that_is_dragged_up_to_a_wall_is_not_followed_into_it(counted_time):
    rig = TimedRig(over(PART))
    rig.scene.add("wall", Box((0.6, 0.02, 0.2), position=np.add(PART, [0, 0.29, 0])))
    began = rig.clock()
    outcomes = rig.stream(lambda time: PART + BELT * min(time - began, 1.0), 1.5, rate=20.0)
    rig.settle()
    assert outcomes[-1].success, outcomes[-1].message
    assert not any(rig.scene.world(None).contact(posture) for _, posture in rig.log)
    rig.assert_smooth()


def estimates(times, positions, timeout=0.2):
    stream, found = GoalStream(), []
    for time, position in zip(times, positions, strict=True):
        noted = stream.note(Request(PoseGoal(position), stamp=time), time + 0.01, timeout).stream
        goal = noted and predicted(noted, time + 0.1, position)
        found.append(goal.velocity if goal else np.zeros(3))
    return np.array(found)


@pytest.mark.parametrize("rate", [10, 30, 300])
def test_a_velocity_is_found_through_noise_and_none_in_noise_alone(rate):
    random = np.random.default_rng(rate)
    times = np.cumsum(random.uniform(0.7, 1.3, 2 * rate)) / rate
    noise = random.normal(0, 1e-3, (len(times), 3))
    assert np.abs(estimates(times, times[:, None] * BELT + noise)[rate:] - BELT).max() < 0.03
    assert estimates(times, noise).any(axis=1).mean() < 0.03


def test_a_jump_a_gap_or_a_halt_gives_no_velocity():
    times = np.arange(60) / 30
    line = times[:, None] * BELT
    jumped = estimates(times, line + (times >= 1)[:, None] * [0.03, 0, 0])
    assert not jumped[30:33].any()
    assert jumped[34:] == pytest.approx(np.tile(BELT, (26, 1)))
    assert not estimates(times + (times >= 1) * 0.5, line)[30:33].any()
    assert not estimates(times, np.minimum(line, BELT))[31:].any()
    assert not estimates(times, line, timeout=0.0).any()


def test_a_goal_on_a_circle_is_predicted_along_it():
    stream = GoalStream()

    def target(time):
        return 0.15 * np.array([np.cos(time / 0.75), np.sin(time / 0.75), 0.0])

    for time in np.arange(45) / 30:
        request = stream.note(Request(PoseGoal(target(time)), stamp=time), time, 0.2)
    goal = predicted(request.stream, time + 0.1, target(time))
    ahead = goal.position + (time + 0.2) * goal.velocity
    assert np.linalg.norm(ahead - target(time + 0.2)) < 1e-3
