"""What the commander learns of the arm's lag, and what it does when the arm tracks worse, on the fake clock."""

import numpy as np
import pytest
from rig import Rig
from sequences import REACH, small_arm, tip_at

from tempopt_ros import Box, Event, JointGoal, Planner, PlanningError, Robot, Tracking
from tempopt_ros.execution.tracking_options import CAUTIOUS_LAG, TrackingOptions

DEMO = Robot.demo()
AWAY = DEMO.home + np.array([1.2, 0.4, 0.6, -0.5, 0.8, -0.4, 1.0])
UNEQUAL = np.array([0.02, 0.035, 0.03, 0.025, 0.04, 0.03, 0.02])
links = pytest.mark.parametrize("state", [True, False], ids=["controller_state", "joint states"])


def learning(state=True, lag=0.03, robot=None, start=(0.0, 0.0), noise=0.0, **options):
    rig = Rig(robot or small_arm(), None if robot else start, controller_state=state, period=0.002)
    rig.commander.set_tracking(TrackingOptions(**options))
    rig.arm.lag, rig.state_period, random = np.array(lag), 0.01, np.random.default_rng(0)
    if noise:
        rig.sense = lambda q, v: (q + random.normal(0, noise, len(q)), v + random.normal(0, 20 * noise, len(q)))
    return rig


def model(rig):
    rig.run(0.05)  # for the fit
    return rig.planner.options.tracking.per_joint(rig.robot.joint_names)


@links
@pytest.mark.parametrize("lag", [UNEQUAL, 0.1], ids=["unequal", "long"])
@pytest.mark.parametrize("flawed", [False, True], ids=["exact", "noise and friction"])
def test_each_joints_lag_is_learnt_from_one_move(state, lag, flawed):
    rig = learning(state, lag, DEMO, noise=5e-5 * flawed)
    rig.arm.friction, rig.transit = 2e-4 * flawed, 0.012
    rig.arrive(AWAY)
    assert model(rig).lag == pytest.approx(lag, rel=0.1)
    assert all(rig.commander.tracking_report()[f"lag of {name}"].endswith("learnt") for name in DEMO.joint_names)


@links
def test_a_slow_controller_is_not_taken_for_a_lag(state):
    rig = learning(state)
    rig.controller.speed_scaling = 0.6
    rig.arrive([1.0, -0.6])
    assert model(rig).lag == pytest.approx(0.03, rel=0.1)


@links
def test_an_arm_that_follows_at_once_is_planned_for_without_lag(state):
    rig = learning(state, lag=0.0)
    rig.arrive([1.0, -0.6])
    assert model(rig).lag.max() < 0.002


def test_further_moves_leave_the_model_alone():
    rig = learning()
    rig.arrive([1.0, -0.6])
    model(rig)
    learnt = rig.planner.options.tracking
    for goal in ([0.2, 0.3], [-0.8, 0.0]):
        rig.arrive(goal, options={"velocity_scale": 0.6})
        model(rig)
        assert rig.planner.options.tracking == learnt


def test_a_joint_that_has_not_moved_keeps_its_lag_and_may_be_as_quick_as_the_others():
    rig = learning(lag=0.01)
    rig.arrive([1.0, 0.005])
    lag, _, _, spread, _ = model(rig)
    assert lag == pytest.approx([0.01, CAUTIOUS_LAG], rel=0.05)
    assert lag[1] * (1 - spread[1]) <= lag[0] + 1e-9


@links
def test_a_short_slow_move_in_noise_lowers_nothing(state):
    rig = learning(state, lag=0.01, noise=4e-4)
    rig.arrive([0.03, 0.03], options={"velocity_scale": 0.02})
    assert model(rig).lag.tolist() == [CAUTIOUS_LAG] * 2


def test_what_the_lag_does_not_explain_is_learnt_as_noise():
    rig = learning()
    rig.sense = lambda q, v: (np.add(q, [0.003, 0.0]), v)
    rig.arrive([1.0, -0.6])
    assert model(rig).lag == pytest.approx(0.03, rel=0.05)
    assert 3 * model(rig).noise == pytest.approx([0.003, 0.0], abs=2e-4)


def hold_joint(rig, seconds):
    held, began = rig.arm.position[0], rig.now
    rig.sense = lambda q, v: (np.r_[held, q[1:]], np.r_[0.0, v[1:]]) if rig.now < began + seconds else (q, v)


def pause(rig):
    rig.controller.speed_scaling = 0.0
    rig.after(0.4, lambda: setattr(rig.controller, "speed_scaling", 1.0))


DISTURBANCES = {
    "halted": lambda rig: rig.controller.hold(rig.arm.position),
    "paused": pause,
    "blocked": lambda rig: hold_joint(rig, np.inf),
    "held for a moment": lambda rig: hold_joint(rig, 0.1),
    "stopped": lambda rig: rig.commander.stop(),
}


@links
@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_a_disturbed_move_teaches_nothing(state, disturbance):
    rig = learning(state)
    rig.set(pause_timeout=1.0)
    before, outcomes = rig.planner.options.tracking, rig.move([1.0, -0.6], options={"velocity_scale": 0.5})
    rig.run(0.5)
    DISTURBANCES[disturbance](rig)
    assert rig.outcome(outcomes).success == (disturbance in ("paused", "held for a moment"))
    model(rig)
    assert rig.planner.options.tracking == before


@links
@pytest.mark.parametrize("when", [0.0, 0.6])
def test_the_lag_is_raised_while_the_arm_moves(state, when):
    rig, news = learning(state), []
    rig.commander.tracking_listeners.append(news.append)
    rig.arrive([-1.0, 0.6])
    assert model(rig).lag == pytest.approx(0.03, rel=0.1)
    outcomes = rig.move([1.5, -0.9])
    rig.run(when)
    rig.arm.lag = 0.1
    rig.run(0.25 if state else 0.6, until=lambda: min(rig.planner.options.tracking.lag) > 0.075)
    assert "lags by" in news[0]
    assert rig.outcome(outcomes).success
    assert model(rig).lag == pytest.approx(0.1, rel=0.2)


def test_a_lag_that_is_to_be_kept_is_only_raised():
    rig = learning(lag=[0.01, 0.1], tracking="keep")
    rig.arrive([1.0, -0.6])
    assert model(rig).lag == pytest.approx([CAUTIOUS_LAG, 0.1], rel=0.1)


def test_without_tracking_nothing_is_planned_for_or_learnt():
    rig = learning(tracking="none")
    rig.arrive([1.0, -0.6])
    rig.run(0.05)
    assert rig.planner.options.tracking is None
    assert rig.commander.tracking_report() == {"path_tolerance": "0.1", "max_lag": "0.15", "lag": "none"}


def test_the_tolerances_follow_from_the_model_unless_they_are_set():
    def tolerances(**options):
        options = learning(**options).readings.options
        return options.path_tolerance, options.max_lag

    assert tolerances() == pytest.approx((0.03, 3 * 1.25 * CAUTIOUS_LAG))
    assert tolerances(tracking_noise=0.01) == pytest.approx((0.06, 3 * 1.25 * CAUTIOUS_LAG))
    assert tolerances(state=False) == pytest.approx((0.1, 3 * 1.25 * CAUTIOUS_LAG))
    assert tolerances(path_tolerance=0.2, max_lag=0.0) == (0.2, 0.0)


def test_what_has_been_learnt_outlasts_a_change_of_anything_but_the_model():
    rig = learning()
    rig.arrive([1.0, -0.6])
    model(rig)
    rig.commander.set_tracking(TrackingOptions(path_tolerance=0.2))
    assert model(rig).lag == pytest.approx(0.03, rel=0.1)
    rig.commander.set_tracking(TrackingOptions(lag=[0.06, 0.07]))
    assert model(rig).lag.tolist() == [0.06, 0.07]


def test_gains_widen_the_path_tolerance_by_what_they_yield_to_the_motion():
    rig, gains = learning(robot=DEMO, lag=0.0), {"stiffness": 600.0, "damping": 30.0}
    rig.commander.set_tracking(TrackingOptions(lag=0.0, **gains))
    trajectory = rig.arrive(AWAY).trajectory
    times = np.linspace(0, trajectory.duration, 200)
    error = np.abs(trajectory.expected(times) - trajectory.at(times).position).max()
    assert 0.01 < error < rig.readings.options.path_tolerance - 0.03 < 2.5 * error
    assert model(rig).lag.max() == 0


# A corner, inside which stands a post that only a lagging arm reaches.

CORNER = [JointGoal([0.0, 0.0]), JointGoal([0.0, -0.9])]
BEFORE_CORNER = (-1.2, 0.0)


def with_post(rig):
    """Returns the motion round the corner, as it is planned for the lag that the rig knows."""
    trajectory = rig.planner.plan(BEFORE_CORNER, CORNER)
    late = Planner(rig.robot, tracking=Tracking(0.2)).predict(trajectory)
    times = np.linspace(0, trajectory.duration + 0.5, 400)
    commanded, real = tip_at(trajectory.at(times).position), tip_at(late.expected(times))
    gaps = np.linalg.norm(real[:, None] - commanded, axis=2).min(axis=1)
    assert gaps.max() > 0.05 * REACH
    rig.planner.scene.add("post", Box([0.004] * 3, position=real[gaps.argmax()]))
    rig.planner.verify(trajectory)
    return trajectory


def test_an_arm_that_lags_too_much_for_the_rest_of_its_motion_is_braked():
    rig = learning(lag=0.2, start=BEFORE_CORNER, tracking="keep")
    rig.commander.set_tracking(TrackingOptions(lag=0.01))
    outcome = rig.outcome(rig.move(None, trajectory=with_post(rig)))
    assert outcome.code == "collision" and "tracks worse than was planned for" in outcome.message
    assert rig.arm.position[0] < -0.3
    rig.assert_smooth()


def test_a_stored_plan_is_verified_with_the_present_model():
    rig = learning(start=BEFORE_CORNER)
    rig.commander.set_tracking(TrackingOptions(lag=0.01))
    trajectory = with_post(rig)
    rig.commander.set_tracking(TrackingOptions(lag=0.2))
    assert rig.outcome(rig.move(None, trajectory=trajectory)).code == "collision"
    assert not rig.sent


def test_a_later_leg_of_a_task_is_verified_with_the_present_model():
    rig = learning(lag=0.01, start=(-1.3, 0.0))
    rig.commander.set_tracking(TrackingOptions(lag=0.01))
    with_post(rig)
    outcomes = rig.move([JointGoal(BEFORE_CORNER), Event("ready", wait=True), *CORNER])
    rig.run(until=lambda: rig.events)
    rig.run(0.3)
    rig.commander.set_tracking(TrackingOptions(lag=0.2))
    rig.commander.resume()
    assert rig.outcome(outcomes).code == "collision"
    assert len(rig.sent) == 1


def test_a_queued_move_is_planned_anew_for_the_present_model():
    rig = learning(lag=0.2, start=(-2.4, 0.0))
    rig.commander.set_tracking(TrackingOptions(lag=0.01))
    early = with_post(rig)
    rig.move(list(BEFORE_CORNER))
    outcome = rig.outcome(rig.move(CORNER, queue=True))
    assert outcome.success, outcome.message
    late = rig.planner.with_tracking(Tracking(0.2, spread=0.1))
    late.verify(outcome.trajectory)
    with pytest.raises(PlanningError, match="post"):
        late.verify(early)


@pytest.mark.parametrize("lost", [False, True])
def test_joint_states_that_are_read_late_teach_the_lag_and_those_with_a_gap_do_not(lost):
    rig = learning(False, UNEQUAL, DEMO)
    outcomes, tick = rig.move(AWAY), rig.commander.tick
    rig.run(0.3)
    rig.publishing, rig.commander.tick = not lost, lambda: None
    rig.run(0.15)
    rig.publishing, rig.commander.tick = True, tick
    assert rig.outcome(outcomes).success
    assert model(rig).lag == pytest.approx(CAUTIOUS_LAG if lost else UNEQUAL, rel=0.1)
