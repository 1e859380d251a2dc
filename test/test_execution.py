"""Moves from rest, given trajectories, and the ways in which an arm or a controller fails."""

from dataclasses import replace

import numpy as np
import pytest
from arms import PAN, one_joint, vendor_arm
from rig import Rig

from tempopt_ros.collision.shapes import Sphere
from tempopt_ros.execution.commander import MAX_TIMEOUT
from tempopt_ros.execution.messages import Verdict
from tempopt_ros.execution.plan_queue import MAX_WAITING_PLANS
from tempopt_ros.execution.requests import Request
from tempopt_ros.model.goals import JointGoal, PoseGoal
from tempopt_ros.robot.robot import Robot
from tempopt_ros.simulation.controller import Message, Point

DEMO = Robot.demo()
both_sources = pytest.mark.parametrize("controller_state", [False, True])


def simple(**options):
    return Rig(one_joint(1, 2), [0.0], **options)


def plan(rig, request):
    outcomes = []
    rig.commander.plan(request, outcomes.append)
    return rig.outcome(outcomes)


def execute(rig, trajectory):
    return rig.outcome(rig.move(None, trajectory=trajectory))


@both_sources
def test_a_move_is_sent_unstamped_and_confirmed_at_the_goal(controller_state):
    rig, heard = Rig(DEMO, controller_state=controller_state), []
    rig.commander.plan_listeners.append(lambda request, trajectory: heard.append((len(rig.sent), trajectory)))
    outcome = rig.arrive(PoseGoal((0.3, 0.3, 0.4)), via=[JointGoal(DEMO.home - 0.3 * PAN)])
    assert [stamp for _, stamp in rig.sent] == [0]
    assert heard == [(1, outcome.trajectory)]
    np.testing.assert_allclose(DEMO.pose(rig.arm.position)[:3, 3], (0.3, 0.3, 0.4), atol=1e-3)
    times = [progress.time for progress in rig.feedback]
    assert times == sorted(times) and times[0] == 0 and times[-1] > 0.9 * outcome.trajectory.duration
    assert outcome.tracking_error < 1e-4
    rig.assert_smooth()


def test_the_default_scale_is_a_quarter_or_the_limit_files_and_a_request_overrides_it():
    robot = one_joint(1, 2)
    robot = replace(robot, limits=replace(robot.limits, velocity_scale=0.1, acceleration_scale=0.5))
    rig = Rig(robot, [0.0], velocity_scale=None, acceleration_scale=None)
    assert rig.commander.scales == {"velocity_scale": 0.1, "acceleration_scale": 0.25}
    for options, speed in (({}, 0.1), ({"velocity_scale": 0.4}, 0.4)):
        trajectory = plan(rig, Request(JointGoal([2.0]), options=options)).trajectory
        assert np.abs(trajectory.velocities).max() == pytest.approx(speed, rel=0.02)
    assert not rig.sent


def test_a_goal_where_the_arm_is_succeeds():
    simple().arrive([0.0])


@both_sources
@pytest.mark.parametrize("scaling", [0.1, 0.5])
def test_a_slow_controller_is_waited_for_through_a_dwell(controller_state, scaling):
    rig = simple(controller_state=controller_state, pause_timeout=0.5)
    rig.controller.speed_scaling = scaling
    outcome = rig.arrive([0.0], via=[JointGoal([0.05], dwell=0.3)])
    assert rig.cycle / 1000 > 0.95 * outcome.trajectory.duration / scaling
    assert abs(rig.arm.position[0]) < 1e-4


@both_sources
def test_a_pause_is_waited_out(controller_state):
    rig = simple(controller_state=controller_state)
    outcomes = rig.move([1.0])
    rig.run(0.7)
    rig.controller.speed_scaling = 0.0
    rig.run(3.0)
    assert not outcomes and rig.feedback[-1].time == pytest.approx(0.7, abs=0.02)
    rig.controller.speed_scaling = 1.0
    assert rig.outcome(outcomes).success


@both_sources
def test_a_pause_that_lasts_ends_the_move_and_the_arm_does_not_go_on_afterwards(controller_state):
    rig = simple(controller_state=controller_state, pause_timeout=1.0)
    outcomes = rig.move([1.0])
    rig.run(0.7)
    rig.controller.speed_scaling = 0.0
    assert rig.outcome(outcomes).code == "not_following"
    rig.run(0.01)
    paused, rig.controller.speed_scaling = rig.arm.position, 1.0
    rig.run(1.0)
    assert rig.arm.position == pytest.approx(paused, abs=1e-6)


@both_sources
@pytest.mark.parametrize("seed", range(3))
def test_noisy_slow_lagging_states_that_settle_short_still_confirm_arrival(controller_state, seed):
    rig, random = Rig(DEMO, controller_state=controller_state), np.random.default_rng(seed)
    rig.state_period = 0.033
    rig.sense = lambda q, v: (q - 0.03 * v - 0.004 + random.normal(0, 2e-4, 7), v + random.normal(0, 0.005, 7))
    rig.run(0.3)
    there, back = DEMO.home + random.uniform(-0.3, 0.3, 7), DEMO.home
    began, outcome = rig.cycle, rig.arrive(back, via=[JointGoal(there, dwell=0.3)])
    assert 0 < (rig.cycle - began) / 1000 - outcome.trajectory.duration < 0.6


def noisy(lag):
    """Without controller_state."""
    rig, random = Rig(one_joint(2, 10), [0.0], period=0.002), np.random.default_rng(0)
    rig.arm.lag = lag
    rig.sense = lambda q, v: (q + random.normal(0, 1e-4, 1), v + random.normal(0, 2e-3, 1))
    return rig


@pytest.mark.parametrize("lag", [0.0, 0.03, 0.06])
@pytest.mark.parametrize("scaling", [0.4, 0.6, 0.8])
def test_a_noisy_arms_lag_is_told_from_a_controller_that_is_slow_from_the_start(lag, scaling):
    rig = noisy(lag)
    rig.controller.speed_scaling = scaling
    outcomes = rig.move([5.0])
    rig.run(0.6)
    rig.commander.stop()
    assert rig.outcome(outcomes).code == "stopped"
    assert rig.largest_step() < 2 * (0.002 + 0.01)  # the travel in a cycle, and in 10 ms more


def test_a_stop_does_not_wait_for_a_fit_where_the_arm_sets_off_as_it_did_before():
    rig = noisy(0.0)
    rig.arrive([0.3])
    outcomes = rig.move([5.0])
    rig.run(until=lambda: len(rig.sent) == 2)
    rig.commander.stop()
    assert rig.outcome(outcomes).code == "stopped" and rig.arm.position[0] < 0.3 + 0.2
    assert np.abs(np.diff(rig.commands, 2, axis=0)).max() < 5e-4


@pytest.mark.parametrize("velocity", [0.0, np.nan])
@pytest.mark.parametrize("action", [False, True])
@pytest.mark.parametrize("cause", ["relay", "pause"])
def test_a_stop_stops_without_a_jump_whatever_made_the_positions_freeze(cause, action, velocity):
    rig = simple(action=action)
    rig.sense = lambda q, v: (q, [velocity])
    outcomes = rig.move([5.0])
    rig.run(1.0)
    if cause == "relay":
        rig.relay = lambda q, v, stamp, frozen=rig.arm.position: (frozen, v, stamp)
    else:
        rig.controller.speed_scaling = 0.0
    rig.run(0.5)
    stopped = rig.arm.position
    rig.commander.stop()
    assert rig.outcome(outcomes, seconds=0.5).code == "stopped"
    rig.controller.speed_scaling = 1.0
    rig.run(2.0)
    assert rig.arm.position == pytest.approx(stopped, abs=0.005)
    assert rig.largest_step() < 1.01e-3  # the travel in one cycle


def test_a_short_move_that_is_lost_is_not_taken_for_the_command():
    rig = simple()
    rig.deaf = True
    rig.outcome(rig.move([0.006]))
    rig.deaf = False
    rig.arrive([0.5])
    rig.assert_smooth()


@both_sources
def test_a_controller_that_ignores_the_trajectory_is_named(controller_state):
    rig = simple(controller_state=controller_state, pause_timeout=1.0)
    rig.deaf = True
    outcome = rig.outcome(rig.move([0.0], via=[JointGoal([0.1])]))
    assert outcome.code == "not_following" and "no progress" in outcome.message
    rig.deaf = False
    rig.arrive([0.2])


def test_without_a_controller_nothing_is_sent_but_one_that_is_just_being_discovered_is_waited_for():
    rig = simple()
    rig.present = False
    assert rig.outcome(rig.move([0.1])).code == "no_controller" and not rig.sent
    rig.after(0.5, lambda: setattr(rig, "present", True))
    rig.arrive([0.1])


@both_sources
def test_a_joint_that_sticks_is_named_and_the_rest_brake(controller_state):
    rig = Rig(DEMO, controller_state=controller_state)
    rig.sense = lambda q, v: (np.where(np.arange(7) == 6, DEMO.home, q), v)
    outcome = rig.outcome(rig.move(DEMO.home + 2.5 * PAN + np.eye(7)[6]))
    assert outcome.code == "not_following" and "joint7" in outcome.message
    rig.run(until=lambda: rig.arm.resting)
    assert rig.arm.position[0] < 1.5


def test_an_arm_that_ends_beside_its_goal_has_not_arrived():
    rig = simple(controller_state=True)
    rig.sense = lambda q, v: (0.95 * q, v)
    outcome = rig.outcome(rig.move([0.5]))
    assert outcome.code == "not_following" and "goal_tolerance" in outcome.message


@both_sources
def test_lost_state_brakes_the_arm_smoothly_and_refuses_goals(controller_state):
    rig = simple(controller_state=controller_state)
    outcomes = rig.move([5.0])
    rig.run(0.8)
    rig.publishing = False
    assert rig.outcome(outcomes).code == "stale_state"
    rig.run(until=lambda: rig.arm.resting)
    assert rig.arm.position[0] < 1.6
    assert rig.outcome(rig.move([0.0])).code == "stale_state" and len(rig.sent) == 2
    rig.assert_smooth()


def test_a_controller_that_falls_silent_ends_the_move():
    rig = simple(controller_state=True)
    outcomes = rig.move([5.0])
    rig.run(0.5)
    rig.controller_state = False
    assert rig.outcome(outcomes).code == "controller_failed"


def test_a_motion_from_someone_else_is_neither_fought_nor_spliced_onto():
    rig = Rig(DEMO, controller_state=True)
    outcomes = rig.move(DEMO.home + PAN)
    rig.run(0.3)
    rig.controller.receive(Message(0, DEMO.joint_names, [Point(10**9, DEMO.home + np.eye(7)[6])]), rig.arm.time)
    assert rig.outcome(outcomes).code == "controller_failed"
    assert rig.outcome(rig.move(DEMO.home)).code == "arm_moving"
    assert not rig.commander.stop().success
    assert len(rig.sent) == 1


def test_an_arm_that_turns_up_somewhere_else_is_not_pulled_back():
    rig = Rig(DEMO)
    outcomes = rig.move(DEMO.home + PAN)
    rig.run(0.3)
    rig.sense = lambda q, v: (DEMO.home + 0.5, 0 * v)
    assert rig.outcome(outcomes).code == "not_following" and len(rig.sent) == 1


def test_the_start_is_checked_again_before_sending():
    rig = simple()
    rig.planning = 0.5
    outcomes = rig.move([1.0])
    rig.sense = lambda q, v: (q + 0.005, v)
    assert rig.outcome(outcomes).code == "arm_moving" and not rig.sent


def test_an_obstacle_that_comes_during_planning_is_planned_round():
    rig = Rig(DEMO)
    outcomes = rig.move(DEMO.home + 1.6 * PAN)
    rig.planner.scene.add("ball", Sphere(0.03, position=DEMO.pose(DEMO.home + 0.8 * PAN)[:3, 3] + (0, 0, 0.06)))
    assert rig.outcome(outcomes).success
    ((trajectory, _),) = rig.sent
    assert rig.planner.scene.world().first_contact(trajectory) is None


@pytest.mark.parametrize(
    ("verdict", "code"), [(Verdict.DONE, "ok"), (Verdict.FAILED, "controller_failed"), (None, "controller_failed")]
)
def test_success_needs_the_controllers_word_too(verdict, code):
    rig = simple(action=True)
    rig.deliver = lambda message, report: (
        rig.controller.receive(message, rig.arm.time),
        verdict and rig.after(1.5, lambda: report(verdict, "its reason")),
    )
    outcome = rig.outcome(rig.move([0.1]))
    assert outcome.code == code and rig.cycle > 1500


@both_sources
def test_a_start_a_little_off_the_last_command_puts_no_step_in_it(shared, controller_state):
    robot = vendor_arm(shared, "fr3")
    rig = Rig(robot, controller_state=controller_state)
    if not controller_state:  # the last command is then known only if it was ours
        rig.arrive(robot.home + 0.1 * PAN)
    rig.sense = lambda q, v: (q + 2e-4, v)
    rig.run(0.2)
    rig.arrive(robot.home + 0.5 * PAN)
    rig.assert_smooth()


@both_sources
def test_a_continuous_joint_whose_readings_wrap_takes_the_short_way(shared, controller_state):
    robot = vendor_arm(shared, "gen3")
    rig = Rig(robot, robot.home + (3.1 - robot.home[0]) * PAN, controller_state=controller_state)
    rig.sense = lambda q, v: ((q + np.pi) % (2 * np.pi) - np.pi, v)
    rig.run(0.2)
    for goal, position in ((-3.1, 3.183), (-3.0, 3.283), (3.0, 3.0)):
        outcome = rig.arrive(JointGoal({"joint_1": goal}))
        assert rig.arm.position[0] == pytest.approx(position, abs=1e-3)
        assert np.ptp(outcome.trajectory.positions[:, 0]) < 0.3


def test_a_finger_out_of_range_is_followed_and_does_not_stop_the_arm(shared):
    robot = vendor_arm(shared, "fr3")
    rig = Rig(robot)
    rig.readings.add_state(["fr3_finger_joint1"], [-0.002], [], 1, 0.0)
    rig.arrive(robot.home + 0.2 * PAN)
    assert rig.planner.robot.other_joints["fr3_finger_joint1"] == -0.002


def test_simulated_time_that_starts_again_in_mid_motion_is_survived():
    rig = simple(epoch=250 * 10**9)
    outcomes = rig.move([1.0])
    rig.run(0.5)
    rig.arm.time = 0
    assert rig.outcome(outcomes).success


def test_a_given_trajectory_is_led_into_from_the_command():
    rig = Rig(DEMO)
    given = rig.planner.plan(DEMO.home + 0.005, JointGoal(DEMO.home + 0.4 * PAN))
    rows = {name: getattr(given, name)[:, ::-1].copy() for name in ("positions", "velocities", "accelerations")}
    assert execute(rig, replace(given, joint_names=DEMO.joint_names[::-1], **rows)).success
    assert rig.arm.position == pytest.approx(given.positions[-1], abs=1e-4)
    rig.assert_smooth()


def test_a_given_trajectory_must_verify_and_start_where_the_arm_rests():
    rig = simple()
    good = rig.planner.plan([0.0], JointGoal([1.0]))
    assert execute(rig, replace(good, positions=good.positions + 0.02)).code == "invalid_start"
    assert execute(rig, replace(good, times=good.times / 2)).code == "limit_exceeded"
    assert execute(rig, replace(good, joint_names=("k",))).code == "invalid_request"
    assert execute(rig, rig.planner.plan([0.0], JointGoal([1.0]), start_velocity=[0.5])).code == "invalid_start"
    assert not rig.sent
    rig.move([1.0])
    rig.run(0.3)
    assert execute(rig, good).code == "arm_moving"


def test_a_path_is_retimed_and_executed():
    rig = simple()
    rig.arrive(None, path=[[0.001], [0.3], [0.1]])
    assert max(command[0] for command in rig.commands) > 0.28
    rig.assert_smooth()


def test_a_plan_starts_from_the_measured_posture_or_a_given_one():
    rig, goal = Rig(DEMO), JointGoal(DEMO.home + PAN)
    for start, first in ((None, 0), ({"joint1": 0.3}, 0.3), (DEMO.home - PAN, -1)):
        assert plan(rig, Request(goal, start=start)).trajectory.positions[0] == pytest.approx(DEMO.home + first * PAN)
    assert "joint1" in plan(rig, Request(goal, start={"joint_1": 0.3})).message
    assert not rig.sent


def test_the_queue_and_the_timeout_are_bounded():
    rig, outcomes = simple(), []
    for _ in range(MAX_WAITING_PLANS + 2):
        job = rig.commander.plan(Request(JointGoal([1.0]), options={"timeout": 3000.0}), outcomes.append)
    rig.run(0.1)
    assert [outcome.code for outcome in outcomes] == ["not_ready"] * 2 + ["ok"] * MAX_WAITING_PLANS
    assert job.request.options["timeout"] == MAX_TIMEOUT


def test_a_defect_is_answered_and_the_next_goal_works(monkeypatch):
    rig = simple()
    rig.commander.plan_listeners.append(lambda *_: 1 / 0)
    with monkeypatch.context() as patch:
        patch.setattr(rig.planner, "plan", lambda *_, **__: 1 / 0)
        assert rig.outcome(rig.move([0.1])).code == "internal_error"
    rig.arrive([0.1])
