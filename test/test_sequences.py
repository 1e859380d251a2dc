"""A short run of the random sequences, and proof that their judge would notice a fault."""

import pytest
from learning_sequences import LearningSequence, LearningTaskSequence
from sequences import Sequence
from task_sequences import TaskSequence

from tempopt_ros.collision.scene import Scene
from tempopt_ros.execution import legs
from tempopt_ros.execution.channels import Channels
from tempopt_ros.execution.dispatcher import Dispatcher
from tempopt_ros.execution.driver import Driver
from tempopt_ros.execution.messages import Takeover
from tempopt_ros.execution.scene_watch import SceneWatch


@pytest.mark.parametrize("seed", [2086, 3431, 5560, 6746, 8841, 9535, 50126])
def test_a_gap_or_a_jump_in_the_joint_states_misleads_no_stop_and_locks_out_no_goal(seed):
    assert Sequence(seed).play()["ok"]


@pytest.mark.parametrize("seed", [70, 1153, 1310, 4144, 5330, 5338, 5691, 7215, 8459, 8982, 9336, 9680, 31232, 32369])
def test_a_lag_is_told_from_a_slow_late_or_paused_controller(seed):
    assert Sequence(seed).play()["ok"]


@pytest.mark.parametrize("seed", [2929, 5356, 9561, 32853])
def test_a_late_halt_or_a_lost_start_leaves_the_command_known(seed):
    assert Sequence(seed).play()["ok"]


@pytest.mark.parametrize("seed", [20735, 21229, 21261])
def test_a_motion_that_is_sent_as_simulated_time_pauses_is_watched_when_it_resumes(seed):
    assert Sequence(seed).play()["ok"]


@pytest.mark.parametrize("first", range(0, 200, 20))
def test_no_sequence_breaks_an_invariant(first):
    counts = [Sequence(seed).play() for seed in range(first, first + 20)]
    assert sum(each["messages"] for each in counts) > 40


def test_an_arm_that_sets_off_after_a_long_rest_is_not_taken_for_resting():
    assert Sequence(6397).play()["ok"]


class LossesInPauses(Sequence):
    def event_weights(self):
        return {self.goal: 4, self.lose_message: 3, self.pause_or_go_on: 3, self.stop: 1}

    def pause_or_go_on(self):
        self._slowed = True
        self._set_speed(float(not self.controller.speed_scaling))
        self.run(0.3)


def test_a_message_that_is_lost_in_a_pause_leaves_the_old_motion_watched():
    assert Sequence(7669).play()["ok"]
    counts = [LossesInPauses(seed).play() for seed in (*range(20), 460)]
    assert sum(each["controller_failed"] for each in counts) > 0


def test_noise_on_an_arm_that_has_long_settled_is_not_taken_for_motion():
    assert TaskSequence(903).play()["ok"]


@pytest.mark.parametrize("first", range(0, 100, 20))
def test_no_sequence_with_tasks_breaks_an_invariant(first):
    counts = [TaskSequence(seed).play() for seed in range(first, first + 20)]
    assert sum(each["grips and releases"] for each in counts) > 0


@pytest.mark.parametrize(("kind", "count"), [(LearningSequence, 30), (LearningTaskSequence, 10)])
def test_no_sequence_breaks_an_invariant_or_teaches_a_wrong_lag_with_tracking(kind, count):
    counts = [kind(seed).play() for seed in range(count)]
    assert sum(each["lags learnt"] for each in counts) > 0 and sum(each["lags raised"] for each in counts) > 0


@pytest.mark.parametrize(
    ("owner", "name", "fault", "complaint"),
    [
        (Scene, "perform", lambda *_: None, "scene is not true"),
        (Dispatcher, "_brake", lambda _: None, "after a stop"),
        (legs, "_evenly", lambda _, __, leg, ___: leg, "faster than the override"),
    ],
)
def test_the_judge_of_tasks_notices_a_fault(monkeypatch, owner, name, fault, complaint):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(400):
            TaskSequence(seed).play()


@pytest.mark.parametrize(
    ("owner", "name", "fault", "complaint"),
    [
        (Takeover, "stamp_for", lambda self, message, real=Takeover.stamp_for: real(self, message) + 10**6, "steps"),
        (Channels, "brake", lambda *_: [], "after a stop"),
        (SceneWatch, "step", lambda _: None, "after a stop|hit the ball"),
        (Driver, "_braking", lambda self, job: self._finish(job), "answered while|nobody watches"),
    ],
)
def test_the_judge_notices_a_fault(monkeypatch, owner, name, fault, complaint):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(400):
            Sequence(seed).play()
