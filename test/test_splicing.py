"""New goals and stops in mid-motion, judged on the controller's 1 kHz command."""

import numpy as np
import pytest
from arms import PAN, one_joint, vendor_arm
from rig import Rig

from tempopt_ros import Upright
from tempopt_ros.collision.shapes import Sphere
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import JointGoal
from tempopt_ros.robot.robot import Robot

DEMO = Robot.demo()
both_sources = pytest.mark.parametrize("controller_state", [False, True])


def under_way(seconds=0.8, **options):
    rig = Rig(one_joint(1, 2), [0.0], **options)
    outcomes = rig.move([5.0])
    rig.run(seconds)
    return rig, outcomes


@both_sources
def test_a_splice_is_smooth_despite_slow_planning_and_delay_in_transit(shared, controller_state):
    robot, start = vendor_arm(shared, "ur5e"), np.array([0, -1.571, 1.571, -1.571, -1.571, 0])
    rig = Rig(robot, start, controller_state=controller_state, velocity_scale=1 / np.pi)
    rig.planning, rig.transit = 0.3, 0.02
    first = rig.move(start + 3 * PAN[:6])
    rig.run(until=lambda: rig.arm.velocity[0] > 0.98)
    rig.arrive(start - 0.2)
    assert first[0].code == "preempted" and len(rig.sent) == 2
    assert rig.arm.position == pytest.approx(start - 0.2, abs=1e-4)
    rig.assert_smooth()


@both_sources
@pytest.mark.parametrize("seed", range(3))
def test_goals_and_stops_at_any_moment_keep_the_limits_and_the_newest_goal_wins(controller_state, seed):
    rig, random, answers = Rig(DEMO, controller_state=controller_state), np.random.default_rng(seed), []
    rig.transit = (0.001, 0.02, 0.035)[seed]
    for _ in range(15):
        rig.planning = random.choice([0.002, 0.03, 0.15])
        answers.append(rig.move(DEMO.home + random.uniform(-0.3, 0.3, 7)))
        rig.run(random.choice([0.001, 0.01, 0.1, 0.3, 0.6]) * random.uniform(1, 1.5))
        if random.random() < 0.3:
            assert rig.commander.stop().success
            rig.run(random.uniform(0, 0.3))
    rig.arrive(DEMO.home)
    assert all(len(outcomes) == 1 and outcomes[0].code in ("ok", "preempted", "stopped") for outcomes in answers)
    assert rig.arm.position == pytest.approx(DEMO.home, abs=1e-4)
    rig.assert_smooth()


@both_sources
@pytest.mark.parametrize("before_end", np.arange(-0.06, 0.2, 0.02).round(2))
def test_a_goal_as_the_motion_ends(controller_state, before_end):
    rig = Rig(one_joint(1, 2), [0.0], controller_state=controller_state)
    rig.planning = 0.03
    rig.move([0.1])
    rig.run(until=lambda: rig.sent)
    rig.run(rig.sent[0][0].duration - before_end)
    rig.arrive([0.0])
    rig.assert_smooth()


@both_sources
def test_a_splice_onto_a_slow_controller_does_not_skip(controller_state):
    rig = Rig(one_joint(1, 2), [0.0], controller_state=controller_state)
    rig.controller.speed_scaling = 0.5
    rig.move([5.0])
    rig.run(2.0)
    rig.arrive([0.5])
    assert np.abs(np.diff(rig.commands, axis=0)).max() <= 0.001 * (0.5 + 0.5 * 3) * 1.01  # it gains on the transit


def test_a_refused_goal_leaves_the_motion_running():
    rig, first = under_way()
    assert rig.outcome(rig.move([99.0])).code == "invalid_goal"
    assert rig.outcome(first).success and len(rig.sent) == 1


def too_fast_to_replan(monkeypatch):
    rig, _ = under_way()

    def refuse(*_, **__):
        raise PlanningError(Code.NO_SOLUTION, "too fast")

    monkeypatch.setattr(rig.planner, "replan", refuse)
    return rig


@pytest.mark.parametrize(("options", "code"), [({}, "ok"), ({"duration": 5.0}, "no_solution")])
def test_where_speed_is_the_trouble_it_brakes_first_unless_that_would_shift_a_time(monkeypatch, options, code):
    rig = too_fast_to_replan(monkeypatch)
    outcome = rig.outcome(rig.move([0.5], options=options))
    assert outcome.code == code and outcome.success == ("brakes first" in outcome.message)
    rig.assert_smooth()


@pytest.mark.parametrize("on_the_goal", [False, True])
def test_it_does_not_brake_first_under_a_constraint_that_braking_might_break(monkeypatch, on_the_goal):
    rig = too_fast_to_replan(monkeypatch)
    loose = {"constraints": [Upright(1.0)]}
    outcomes = rig.move(JointGoal([0.5], **loose)) if on_the_goal else rig.move([0.5], **loose)
    assert rig.outcome(outcomes).code == "no_solution"


def test_a_slower_goal_can_take_over_at_full_speed():
    rig, _ = under_way()
    rig.arrive([1.0], options={"velocity_scale": 0.25, "acceleration_scale": 0.25})
    rig.assert_smooth()


@both_sources
def test_a_cancel_brakes_within_the_full_limits_whatever_the_scale(controller_state):
    rig = Rig(one_joint(2, 5), [0.0], controller_state=controller_state, acceleration_scale=0.3)
    outcomes = rig.move([9.0])
    rig.run(2.0)
    began, position = rig.cycle, rig.arm.position[0]
    assert rig.arm.velocity[0] == pytest.approx(2, rel=0.01)
    rig.commander.cancel(rig.job)
    assert len(rig.sent) == 2 and not outcomes
    assert rig.outcome(outcomes).code == "stopped" and abs(rig.arm.velocity[0]) < 1e-3
    assert 0.4 <= (rig.cycle - began) / 1000 < 0.7 and 0.4 <= rig.arm.position[0] - position < 0.65
    rig.assert_smooth()


@both_sources
def test_a_stop_keeps_to_a_curved_path(controller_state):
    rig = Rig(DEMO, controller_state=controller_state)
    outcomes = rig.move(DEMO.home + PAN, via=[JointGoal(DEMO.home + 0.5 * PAN + 0.4 * np.eye(7)[2])])
    rig.run(0.35)
    assert rig.commander.stop().success
    path = rig.outcome(outcomes).trajectory
    positions = path.at(np.arange(0, path.duration, 5e-5)).position
    assert max(np.abs(positions - command).max(axis=1).min() for command in rig.commands[::10]) < 2e-4
    assert np.abs(rig.arm.position - path.positions[-1]).max() > 0.05
    rig.assert_smooth()


@both_sources
@pytest.mark.parametrize("after", [0.0, 0.01, 0.03, 0.05])
def test_a_stop_before_the_controller_has_been_seen_to_start(controller_state, after):
    rig = Rig(DEMO, controller_state=controller_state)
    rig.transit = 0.035
    outcomes = rig.move(DEMO.home + PAN)
    rig.run(until=lambda: rig.sent)
    rig.run(after)
    assert rig.commander.stop().success
    assert rig.outcome(outcomes).code == "stopped" and rig.arm.position[0] < 0.25
    rig.assert_smooth()


def test_a_stop_drops_a_goal_that_is_being_planned():
    rig = Rig(one_joint(1, 2), [0.0])
    outcomes = rig.move([1.0])
    assert rig.commander.stop().success and outcomes[0].code == "stopped" and rig.job.answered.is_set()
    rig.run(0.5)
    assert not rig.sent


def test_cancelling_an_old_goal_does_not_disturb_a_newer_one():
    rig, _ = under_way()
    old, newer = rig.job, rig.move([2.0])
    rig.run(0.2)
    rig.commander.cancel(old)
    assert rig.outcome(newer).success


@both_sources
def test_a_controller_that_has_given_up_on_the_path_is_not_set_going_by_a_stop(controller_state):
    rig, _ = under_way(controller_state=controller_state)
    held = rig.arm.position
    rig.controller.hold(held)
    rig.run(0.4)
    rig.commander.stop()
    rig.run(1.0)
    assert rig.arm.position == pytest.approx(held, abs=1e-6)


def test_closing_brakes_and_refuses_what_comes_later():
    rig, outcomes = under_way()
    rig.commander.close("shutting down")
    assert rig.outcome(rig.move([0.0])).code == "not_ready"
    assert rig.outcome(outcomes).code == "stopped" and rig.arm.position[0] < 1
    rig.assert_smooth()


@pytest.mark.parametrize(
    ("pan", "code", "touches"), [(2.2, "collision", False), (0.85, "collision", True), (-0.3, "ok", False)]
)
def test_a_new_obstacle_brakes_the_arm_only_if_it_is_ahead(pan, code, touches):
    rig = Rig(DEMO, DEMO.home - 0.3 * PAN)
    outcomes = rig.move(DEMO.home + 2.5 * PAN)
    rig.run(until=lambda: rig.arm.position[0] > 0.5)
    ball = Sphere(0.03, position=DEMO.pose(DEMO.home + pan * PAN)[:3, 3] + (0, 0, 0.06))
    rig.change_scene(lambda scene: scene.add("ball", ball))
    outcome = rig.outcome(outcomes)
    assert outcome.code == code and outcome.success != ("ball" in outcome.message)
    assert touches == (outcome.message.count("ball") == 2), outcome.message
    world = rig.planner.scene.world()
    assert outcome.success or touches == any(world.contact(command) for command in rig.commands[::10])
    rig.assert_smooth()


def test_a_rejected_splice_leaves_a_motion_that_can_still_be_stopped():
    rig, _ = under_way(action=True)
    rig.rejecting = True
    assert rig.outcome(rig.move([0.0])).code == "controller_failed" and not rig.aborted
    rig.commander.stop()
    rig.run(0.2)
    assert len(rig.sent) == 5 and rig.aborted


@both_sources
def test_a_stop_that_the_controller_drops_in_silence_is_sent_again(controller_state):
    rig, outcomes = under_way(controller_state=controller_state)
    rig.deaf = True
    rig.commander.stop()
    rig.deaf = False
    assert rig.outcome(outcomes).code == "stopped" and rig.arm.position[0] < 1.5
    rig.assert_smooth()


@both_sources
def test_a_splice_that_the_controller_drops_in_silence_is_a_failure_that_leaves_it_stoppable(controller_state):
    rig, _ = under_way(controller_state=controller_state)
    rig.deaf = True
    assert "did not take" in rig.outcome(rig.move([0.0])).message
    rig.deaf = False
    assert rig.commander.stop().success
    rig.run(until=lambda: not rig.commander.moving)
    assert rig.arm.position[0] < 2
    rig.assert_smooth()
