"""Moves among obstacles that move, on the fake clock."""

import numpy as np
import pytest
from belts import DOWN, ROBOT
from timed import TimedRig, over

from tempopt_ros import Box, Event, Planner, PlanningError, PoseGoal, Sphere, Track
from tempopt_ros.execution.tracked_objects import Report, TrackedObjects

LEFT, RIGHT = np.array([0.45, -0.4, 0.25]), np.array([0.45, 0.4, 0.25])
START, GOAL = over(LEFT), PoseGoal(RIGHT, DOWN)
SLOW = {"options": {"velocity_scale": 0.6}}
HALF_WAY = Planner(ROBOT).plan(START, GOAL, **SLOW["options"]).duration / 2
both_ways = pytest.mark.parametrize("controller_state", [True, False])


class Yard(TimedRig):
    """With a ball that drops through the middle of the way from LEFT to RIGHT."""

    def __init__(self, **keywords):
        super().__init__(START, **keywords)
        self.tracked = TrackedObjects(self.scene, self.clock, lambda: self.readings.options)
        self.crossing = None

    def ball_at(self, time):
        return np.array([0.58, 0.0, 0.3 - 0.5 * (time - self.crossing)])

    def report(self, crossing=None, noise=0.0):
        self.crossing, now = crossing or self.crossing, self.clock()
        ball = Sphere(0.08, position=self.ball_at(now) + noise)
        self.change_scene(lambda _: self.tracked.add("ball", ball, Report(now, (0, 0, -0.5))))

    def block(self):
        """Set off, and then have the ball cross just as the arm would. It returns the outcomes."""
        outcomes = self.move(GOAL, **SLOW)
        self.run(until=lambda: self.feedback)
        self.report(self.clock() + self.job.trajectory.duration / 2)
        return outcomes

    def assert_untouched(self):
        scene = Planner(ROBOT).scene
        for time, posture in self.log[::2]:
            scene.add("ball", Sphere(0.08, position=self.ball_at(time)))
            assert not scene.world(None).contact(posture), f"the ball is hit at {time:.2f} s"


@both_ways
def test_reports_at_30_hz_do_not_brake_a_motion_that_was_planned_round_them(controller_state):
    rig, random = Yard(controller_state=controller_state), np.random.default_rng(0)
    rig.report(rig.clock() + HALF_WAY)
    rig.run(0.01)
    outcomes = rig.move(GOAL, **SLOW)
    while not outcomes:
        rig.report(noise=random.normal(0, 5e-4, 3))
        rig.run(1 / 30)
    assert outcomes[0].success, outcomes[0].message
    assert len(rig.sent) == 1
    rig.assert_untouched()


@both_ways
@pytest.mark.parametrize("policy", ["stop", "wait", "replan"])
def test_on_blocked_says_what_a_blocked_move_does(controller_state, policy):
    rig = Yard(controller_state=controller_state, on_blocked=policy)
    outcome = rig.outcome(rig.block())
    rig.run(0.5)
    assert outcome.code == ("collision" if policy == "stop" else "ok"), outcome.message
    assert len(rig.sent) == {"stop": 2, "wait": 3, "replan": 2}[policy]  # the last does not brake
    rig.assert_untouched()
    rig.assert_smooth()


@pytest.mark.parametrize("blocked", [False, True])
def test_a_queued_move_runs_as_it_was_planned_ahead_unless_that_is_blocked_in_its_turn(monkeypatch, blocked):
    rig, plans, plan = Yard(), [], Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda *a, **k: plans.append(planned := plan(*a, **k)) or planned)
    rig.report(rig.clock() + 60.0)
    rig.run(0.01)
    rig.move(PoseGoal(LEFT, DOWN, dwell=1.0))
    outcomes = rig.move(GOAL, queue=True, **SLOW)
    rig.run(0.5)
    if blocked:
        rig.report(plans[-1].start_time + HALF_WAY)
    assert rig.outcome(outcomes).success
    assert len(plans) == 2 + blocked
    rig.assert_untouched()


def test_a_wait_for_the_way_to_clear_ends_and_yields_to_a_stop():
    for code in "collision", "stopped":
        rig = Yard(on_blocked="wait", blocked_timeout=0.6)
        outcomes = rig.move(GOAL, **SLOW)
        rig.run(0.1)
        rig.change_scene(lambda scene: scene.add("crate", Box((0.1,) * 3, position=RIGHT)))
        rig.run(0.5)
        assert not outcomes
        if code == "stopped":
            rig.commander.stop()
        assert rig.outcome(outcomes, 1.0).code == code


def test_a_task_that_is_planned_again_does_not_repeat_its_steps():
    rig = Yard(on_blocked="replan")
    outcomes = rig.move(
        [PoseGoal(np.add(LEFT, [0, 0, 0.1]), DOWN, stop=True), Event("up"), GOAL, Event("over")], **SLOW
    )
    rig.run(until=lambda: rig.events)
    rig.change_scene(lambda scene: scene.add("post", Box((0.1, 0.1, 0.4), position=(0.58, 0.1, 0.2))))
    outcome = rig.outcome(outcomes)
    assert (outcome.code, outcome.actions_done, [each.name for each in rig.events]) == ("ok", 2, ["up", "over"])
    assert not any(rig.scene.world(None).contact(posture) for _, posture in rig.log)
    rig.assert_smooth()


@pytest.mark.parametrize("hindrance", ["slow controller", "override", "pause"])
def test_a_motion_that_would_be_late_for_its_gap_is_not_run_blindly(hindrance):
    rig = Yard(on_blocked="wait")
    rig.report(rig.clock() + HALF_WAY + 1.0)  # after the arm has passed, at its planned speed
    rig.run(0.01)
    outcomes = rig.move(GOAL, **SLOW)
    rig.run(0.25)
    if hindrance == "pause":
        rig.commander.pause()
        rig.after(0.8, rig.commander.resume)
    elif hindrance == "override":
        rig.set(speed_override=0.3)
    else:
        rig.controller.speed_scaling = 0.45
    assert rig.outcome(outcomes).code in ("ok", "not_following")
    assert len(rig.sent) > 1
    rig.assert_untouched()


def test_a_stop_says_if_it_leaves_the_arm_in_the_way():
    rig, said = Yard(), []
    rig.report(rig.clock() + HALF_WAY + 0.8)
    rig.run(0.01)
    outcomes = rig.move(GOAL, **SLOW)
    rig.run(until=lambda: rig.tool(rig.clock() - 0.02)[1][-1, 1] > -0.1)
    rig.commander.stop()
    rig.commander.after_stop_is_checked(said.extend)
    outcome = rig.outcome(outcomes)
    assert outcome.code == "stopped"
    assert said[0].startswith("braking leaves the arm in the way") and "ball" in said[0] and said[0] in outcome.message


def test_an_object_whose_reports_stop_is_never_gone():
    rig, velocity = Yard(), (0.0, 0.0, 0.5)
    for name, timeout in ("drone", 0.0), ("part", np.inf):
        for _ in range(3):
            rig.tracked.add(name, Sphere(0.05, position=(0.6, 0, 0.3)), Report(rig.clock(), velocity, timeout=timeout))
            rig.run(0.034)
    rig.tracked.add("once", Sphere(0.05, position=(0.6, 0, 0.3)), Report(velocity=velocity))
    assert not rig.tracked.overdue
    rig.run(2.0)
    assert rig.tracked.overdue
    assert rig.tracked.doubt_overdue() == rig.tracked.silent == ["drone"]
    assert not rig.outcome(rig.move(PoseGoal((0.6, 0, 0.3), DOWN))).success  # where it was last seen
    rig.tracked.move("drone", (0.6, 0, 1.5), None, Report(rig.clock()))
    assert not rig.tracked.silent
    rig.arrive(PoseGoal((0.6, 0, 0.3), DOWN))


def test_reports_count_from_their_stamps_and_an_old_one_is_passed_over():
    rig, ball = Yard(), Sphere(0.1, position=(2, 0, 0))
    now = rig.clock()
    rig.tracked.add("ball", ball, Report(now - 0.1, (1, 0, 0)))
    rig.tracked.add("ball", ball, Report(now - 0.2, (5, 0, 0)))
    rig.tracked.add("cart", ball, Report(now + 2, track=Track([0, 1], [(3, 0, 0), (3, 1, 0)])))
    assert rig.scene.moving["ball"].at(now).position == pytest.approx((2.1, 0, 0))
    assert rig.scene.moving["cart"].at(now + 2.5).position == pytest.approx((3, 0.5, 0))
    for bad in Report(now + 5), Report(now - 1e5), Report(timeout=np.nan), Report(velocity=(np.nan, 0, 0)):
        with pytest.raises(PlanningError):
            rig.tracked.add("other", ball, bad)
