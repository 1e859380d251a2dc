"""Two arms on a controller each, on the fake clock."""

from types import SimpleNamespace

import numpy as np
import pytest
from pair_sequences import PairSequence, PairTaskSequence, two_small_arms
from rig import Rig, RigGripper
from sequences import small_arm

from tempopt_ros import Grip, JointGoal, PlanningError, Sphere
from tempopt_ros.execution.channels import Channels, joints_of
from tempopt_ros.execution.gripping import stroke
from tempopt_ros.execution.requests import Request
from tempopt_ros.simulation.controller import Message, Point

LINKS = {"joint states": {}, "topic": {"controller_state": True}, "action": {"controller_state": True, "action": True}}
GOAL = [2.0, 0.6, -1.5, -0.9]
links = pytest.mark.parametrize("link", LINKS)


class Two(Rig):
    """The near arm's rig, which also runs the far one's."""

    far = None

    def __init__(self, link="action", grippers=(), **options):
        super().__init__(small_arm(), period=0.002, **LINKS[link], **options)
        far = Rig(small_arm("far_"), period=0.002, **LINKS[link])
        far.name, far.transit, far._due = "the far controller", 0.016, self._due
        self.grippers = grippers
        self.command(two_small_arms(), [self, far], self.readings.options, grippers)
        self.far, far.readings = far, self.readings
        self.run(0.2)

    def control_cycle(self):
        super().control_cycle()
        if self.far:
            self.far.cycle = self.cycle
            self.far.control_cycle()
            for gripper in self.grippers:
                gripper.step(self.period)

    @property
    def both(self):
        return np.hstack([self.commands, self.far.commands])

    def under_way(self, goal=GOAL):
        outcomes = self.move(goal)
        self.run(0.6)
        return outcomes

    def assert_both_smooth(self):
        self.assert_smooth()
        self.far.assert_smooth()

    def assert_on_path(self, trajectory):
        path = trajectory.at(np.arange(0, trajectory.duration, 1e-4)).position
        assert max(np.abs(path - command).max(axis=1).min() for command in self.both[::5]) < 2e-4


@links
def test_each_controller_gets_its_own_joints_and_one_stamp_keeps_them_in_step(link):
    rig = Two(link)
    outcome = rig.arrive(GOAL)
    ((near, stamp),), ((far, far_stamp),) = rig.sent, rig.far.sent
    assert (near.joint_names, far.joint_names) == (("pan", "tilt"), ("far_pan", "far_tilt"))
    assert stamp == far_stamp != 0
    rig.assert_on_path(outcome.trajectory)  # although one message takes 14 ms longer
    rig.assert_both_smooth()


@links
def test_a_stop_a_pause_and_an_override_keep_both_on_the_common_path(link):
    rig = Two(link)
    outcomes = rig.under_way()
    rig.commander.pause()
    rig.run(0.8)
    assert not rig.arm.velocity.round(3).any() and not rig.far.arm.velocity.round(3).any()
    rig.commander.resume()
    rig.run(0.5)
    rig.set(speed_override=0.5)
    rig.run(0.5)
    rig.commander.stop()
    outcome = rig.outcome(outcomes)
    assert (outcome.code, outcome.message) == ("stopped", "stopped on request")
    rig.assert_on_path(outcome.trajectory)
    rig.assert_both_smooth()


@links
@pytest.mark.parametrize("first", [GOAL, [2.0, 0.6, 0.0, 0.0]], ids=["both moving", "one at rest"])
def test_a_new_goal_is_spliced_onto_both(link, first):
    rig = Two(link)
    replaced = rig.under_way(first)
    rig.arrive([0.5, -0.5, 0.5, 0.5])
    assert replaced[0].code == "preempted" and len(rig.sent) == len(rig.far.sent) == 2
    rig.assert_both_smooth()


@links
def test_an_arm_may_keep_still_or_set_off_late(link):
    rig = Two(link)
    rig.arrive([JointGoal({"pan": 2.0}), JointGoal({"far_pan": 1.0}, stop=True), JointGoal({"tilt": 0.5})])
    rig.arrive(JointGoal({"far_tilt": 0.01}))
    rig.assert_both_smooth()


def test_a_short_move_ends_although_the_controllers_tell_no_progress():
    rig = Two("topic")
    rig.tells_progress = rig.far.tells_progress = False
    rig.arrive([0.0] * 4)
    rig.arrive([JointGoal({"pan": 2.0}), JointGoal({"far_pan": 1.0}, stop=True)])
    rig.assert_both_smooth()


@pytest.mark.parametrize("seed", [7, 82])
def test_nothing_is_sent_in_a_lead_in_that_cannot_be_seen(seed):
    assert PairSequence(seed).play()["ok"]


def test_no_new_goal_is_spliced_onto_a_controller_that_may_have_halted():
    assert PairSequence(195).play()["ok"]


def test_a_pause_of_simulated_time_does_not_end_the_doubt_about_a_halt():
    assert PairTaskSequence(374).play()["ok"]


def halt(far):
    far.controller.receive(Message(0, far.joints, [Point(0, far.arm.position)]), far.arm.time)


FAULTS = {
    "halts": halt,
    "is deactivated": lambda far: far.controller.set_active(False),
    "pauses": lambda far: setattr(far.controller, "speed_scaling", 0.0),
    "slows": lambda far: setattr(far.controller, "speed_scaling", 0.5),
}


@links
@pytest.mark.parametrize("fault", FAULTS)
def test_when_one_controller_fails_the_other_brakes_and_the_answer_warns(link, fault):
    rig = Two(link)
    outcomes = rig.under_way([2.9, 0.6, -2.9, -0.9])
    FAULTS[fault](rig.far)
    rig.run(0.02)
    since = len(rig.commands)
    outcome = rig.outcome(outcomes)
    assert outcome.code in ("controller_failed", "not_following") and "far" in outcome.message
    assert "contact cannot be ruled out" in outcome.message or fault == "slows"
    assert rig.controller.finished and rig.commands[-1][0] - rig.commands[since][0] < 1.0  # of the 2.2 that were left
    rig.assert_smooth()

    rig.far.controller.speed_scaling = 1.0
    rig.far.controller.set_active(True)
    answered = len(rig.commands)
    rig.run(0.5)
    assert rig.far.largest_step(answered) < 1e-3, "it ran on after the answer"
    assert rig.far.largest_step(since) < (0.02 if fault == "slows" else 2e-3), "it was drawn back onto the path"
    rig.arrive([0.0] * 4)


@pytest.mark.parametrize("link", ["topic", "action"])
def test_controllers_that_slow_down_together_go_on(link):
    rig = Two(link)
    outcomes = rig.under_way()
    for scaling in (0.0, 0.5):
        rig.controller.speed_scaling = rig.far.controller.speed_scaling = scaling
        rig.run(0.5)
    assert rig.outcome(outcomes).success


@pytest.mark.parametrize(("link", "fault"), [("action", "rejecting"), ("topic", "deaf"), ("joint states", "deaf")])
@pytest.mark.parametrize("moving", [False, True])
def test_a_message_that_only_one_takes_has_each_braked_from_what_it_plays(link, fault, moving):
    rig = Two(link)
    earlier = rig.under_way([2.9, 0.6, -2.9, -0.9]) if moving else [None]
    setattr(rig.far, fault, True)
    outcomes, sent = rig.move([-2.0, 0.0, 2.0, 0.0]), len(rig.sent)
    rig.run(until=lambda: len(rig.sent) > sent)
    rig.run(0.02)
    setattr(rig.far, fault, False)
    outcome = rig.outcome(outcomes)
    assert not outcome.success and "far" in outcome.message and earlier
    assert rig.controller.finished and rig.far.controller.finished
    assert rig.arm.position[0] > -1.0 and rig.far.arm.position[0] > -2.2
    rig.assert_both_smooth()


def test_nothing_is_sent_unless_every_controller_is_there_on_one_clock():
    rig = Two()
    rig.far.present = False
    assert "nothing listens on the far controller" in rig.outcome(rig.move(GOAL)).message
    rig.far.present = True
    rig.far.arm.time += 10**9
    assert "clocks" in rig.outcome(rig.move(GOAL)).message
    assert not rig.sent and not rig.far.sent


@pytest.mark.parametrize(
    ("second", "complaint"),
    [(None, "right is not there"), (["b"], "no controller has c"), (["a", "b", "c"], "both left and right have a")],
)
def test_joints_that_are_missing_or_doubled_are_refused(second, complaint):
    controllers = [SimpleNamespace(name="left", joints=["a"]), SimpleNamespace(name="right", joints=second)]
    with pytest.raises(PlanningError, match=complaint):
        joints_of(controllers, ("a", "b", "c"))


def test_each_hand_has_its_own_gripper():
    rig = Two(grippers=[RigGripper({"": 0.0}), RigGripper({"": 0.0})], gripper_closed=1.0)
    rig.planner.scene.add("part", Sphere(0.001, position=(0.1, 3, 0)))
    rig.arrive([JointGoal([0.2] * 4), Grip("part", link="far_arm"), JointGoal([0.0] * 4)])
    assert [len(gripper.goals) for gripper in rig.grippers] == [0, 1]
    assert rig.planner.scene.attached["part"].link == "far_arm"

    outcomes = []
    rig.commander.move(Request(stroke=stroke("hand", {"": 0.5})), outcomes.append)
    assert rig.outcome(outcomes).success and rig.grippers[0].positions == {"": 0.5}


@pytest.mark.parametrize("kind", [PairSequence, PairTaskSequence])
def test_no_sequence_breaks_an_invariant_of_either_controller(kind):
    counts = [kind(seed).play() for seed in range(10, 22)]
    assert sum(each["messages"] for each in counts) > 40


def test_the_judge_notices_controllers_that_run_on_out_of_step(monkeypatch):
    monkeypatch.setattr(Channels, "skew", lambda _: None)
    sequence = PairSequence(82)
    sequence.request = lambda: Request(JointGoal([2.9, 0.0, 2.9, 0.0]))
    sequence.goal()
    sequence.run(0.6)
    sequence.far._set_speed(0.0)
    with pytest.raises(AssertionError, match="after a stop"):
        sequence.run(1.2)
