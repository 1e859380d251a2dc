"""Grips and releases on a moving belt, on the fake clock."""

import numpy as np
import pytest
from belts import DOWN
from rig import RigGripper
from timed import LAG, TimedRig

from tempopt_ros import Box, Pick, Place, PoseGoal
from tempopt_ros.execution.tracked_objects import Report, TrackedObjects

BELT, PART, SLOT = np.array([0.0, 0.2, 0.0]), np.array([0.45, -0.3, 0.1]), np.array([0.3, 0.45, 0.1])
GRIPPING = 0.15  # s
PICK = Pick("part", [PoseGoal(PART, DOWN, velocity=BELT)], dwell=GRIPPING)
PLACE = Place("part", [PoseGoal(SLOT)], dwell=GRIPPING)


class Conveyor(TimedRig):
    def __init__(self, velocity=BELT, **keywords):
        super().__init__(gripper=RigGripper({}), gripper_closed=0.0, gripper_open=0.04, **keywords)
        self.gripper.stroke_time, self.seen, self.times = GRIPPING, self.clock(), []
        self.commander.event_listeners.append(lambda _: self.times.append(self.clock()))
        self.tracked = TrackedObjects(self.scene, self.clock, lambda: self.readings.options)
        self.tracked.add("part", Box((0.03,) * 3, position=PART), Report(self.seen, velocity))

    def part_at(self, time):
        return PART + BELT * (time - self.seen)


@pytest.mark.parametrize("controller_state", [True, False])
def test_the_gripper_closes_while_the_real_tool_is_on_the_part(controller_state):
    rig = Conveyor(controller_state=controller_state, action=controller_state)
    outcome = rig.arrive([PICK, PLACE], stamp=rig.seen)
    assert rig.miss(rig.part_at, rig.times[0], rig.times[0] + GRIPPING) < 1e-3
    assert (outcome.actions_done, len(rig.sent), len(rig.gripper.goals)) == (2, 3, 2)
    assert rig.scene.objects["part"].position == pytest.approx(SLOT, abs=1e-3)
    rig.assert_smooth()


@pytest.mark.parametrize("fault", ["fails", "is slow", "has no watcher"])
def test_the_arm_does_not_lift_unless_the_grip_has_succeeded(fault):
    rig = Conveyor()
    rig.gripper.faulty, rig.gripper.stroke_time = fault == "fails", 1.0 if fault == "is slow" else GRIPPING
    outcomes = rig.move([PICK, PLACE], stamp=rig.seen)
    rig.run(until=lambda: rig.times)
    if fault == "has no watcher":
        rig.commander._step = lambda: None
    rig.run(1.5)
    assert rig.tool(rig.times[0])[1][:, 2].max() < PART[2] + 1e-3
    if fault != "has no watcher":
        assert outcomes[0].code == "controller_failed"
        assert ("part" in rig.scene.attached) == (fault == "is slow")
    rig.assert_smooth()


def test_a_part_that_slips_on_the_belt_is_not_gripped():
    rig = Conveyor()
    outcomes = rig.move(PICK, stamp=rig.seen)
    rig.run(0.3)
    rig.change_scene(lambda _: rig.tracked.move("part", rig.part_at(rig.clock()) - 0.1 * BELT, None, Report()))
    outcome = rig.outcome(outcomes)
    assert "has moved" in outcome.message
    assert not rig.gripper.goals


def test_a_pause_in_the_lift_does_not_grip_again():
    rig = Conveyor()
    outcomes = rig.move([PICK, PLACE], stamp=rig.seen)
    rig.run(until=lambda: "part" in rig.scene.attached)
    rig.commander.pause()
    rig.after(0.6, rig.commander.resume)
    outcome = rig.outcome(outcomes)
    assert (outcome.code, outcome.actions_done, len(rig.gripper.goals)) == ("ok", 2, 2), outcome.message
    assert rig.scene.objects["part"].position == pytest.approx(SLOT, abs=1e-3)
    rig.assert_smooth()


def test_a_part_is_put_on_its_moving_place_however_long_the_pick_before_took():
    rig = Conveyor(velocity=None)
    rig.gripper.stroke_time, tray = 0.6, np.array([0.55, -0.5, 0.1])
    steps = [Pick("part", [PoseGoal(PART, DOWN)]), Place("part", [PoseGoal(tray, velocity=BELT)], dwell=0.6)]
    rig.arrive(steps, stamp=rig.seen)
    now = rig.clock()
    assert rig.scene.moving["part"].at(now).position == pytest.approx(tray + BELT * (now - rig.seen), abs=1e-3)
    assert rig.miss(lambda time: tray + BELT * (time - rig.seen), rig.times[1], rig.times[1] + 0.6 - LAG) < 1e-3
    rig.assert_smooth()
