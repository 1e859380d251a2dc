"""Steps in any order and with any keywords give a motion that does what they say, or else a refusal."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from workcells import Workcell, down, turned

from tempopt_ros import (
    AnyOf,
    Box,
    Event,
    Grip,
    JointGoal,
    Pick,
    Place,
    PlanningError,
    PoseGoal,
    Release,
    Robot,
    Shift,
    Upright,
)

ARM = Robot.demo()
CUBES = {
    "a": Box((0.05, 0.05, 0.05), position=(0.5, -0.25, 0.025)),
    "b": Box((0.04, 0.04, 0.06), position=(0.45, -0.05, 0.03)),
}
CELL = Workcell(ARM, ARM.home, {"table": Box((0.7, 1.4, 0.1), position=(0.55, 0, -0.05)), **CUBES}, cup=0.05)


class OddTask:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.steps = self.fillers(2)
        for name in self.random.permutation(list(CUBES))[: self.random.integers(3)].tolist():
            self.steps += [self.pick(name), *self.fillers(2), self.put(name), *self.fillers(1)]
        self.steps = self.steps[: self.one(None, None, -1)] or [Event("alone")]
        moving = {"start_velocity": self.random.uniform(-0.3, 0.3, 7)}
        self.keywords = self.one({}, {}, moving, {"duration": 15.0}, {"velocity_scale": 0.3}, {"max_tool_speed": 0.5})

    def one(self, *options):
        return options[self.random.integers(len(options))]

    def timing(self):
        return self.one({}, {}, {}, {"stop": True}, {"dwell": 0.1}, {"time": (2.0, None)}, {"acceleration_scale": 0.5})

    def filler(self):
        near = self.random.uniform(-0.2, 0.2, 7)
        return self.one(
            lambda: JointGoal(ARM.home + near, **self.timing()),
            lambda: JointGoal({}, **self.timing()),
            lambda: PoseGoal((0.45, 0, 0.3) + near[:3] / 2, self.one(down(), None), **self.timing()),
            lambda: Shift(self.one((0, 0, 0), (0, 0, 1e-4), (0.02, 0.01, 0.03)), **self.timing()),
            lambda: Event("mark", wait=self.one(True, False)),
            lambda: AnyOf([self.filler(), [self.filler(), self.filler()]]),
        )()

    def fillers(self, most):
        return [self.filler() for _ in range(self.random.integers(most + 1))]

    def freedom(self):
        loose = {"free_spin": True}, {"orientation_tolerance": 0.1}, {"constraints": [Upright(0.5)]}
        return self.one({}, {}, *loose) | self.timing()

    def pick(self, name):
        top = CUBES[name].position + np.array([0, 0, CUBES[name].size[2] / 2])
        grasps = [PoseGoal(top, down(yaw), **self.freedom()) for yaw in self.random.uniform(-2, 2, self.one(1, 2, 5))]
        pick = Pick(name, grasps, self.one(0.1, 0.01, 0), self.one(0.1, 0.001, 0), dwell=self.one(0, 0.1))
        return self.one(pick, pick, [replace(grasps[0], touch=name), Grip(name, dwell=pick.dwell)])

    def put(self, name):
        spot = np.r_[self.random.uniform((0.35, 0.1), (0.55, 0.4)), CUBES[name].size[2] / 2]
        poses = [PoseGoal(spot, turned(yaw), **self.freedom()) for yaw in self.random.uniform(-2, 2, self.one(1, 5))]
        place = Place(name, poses, self.one(0.1, 0.01, 0), self.one(0.1, 0.001, 0), dwell=self.one(0, 0.1))
        return self.one(place, place, Release(name, dwell=place.dwell))


def outcome(seed):
    """The refusal, or None once the motion has been judged."""
    task, planner = OddTask(seed), CELL.planner(timeout=60)
    try:
        trajectory = planner.plan(ARM.home, task.steps, **task.keywords)
    except PlanningError as refusal:
        return refusal
    planner.verify(trajectory)
    CELL.assert_safe(trajectory)
    assert len(trajectory.choices) == len(trajectory.via_times) + 1 == len(task.steps)
    assert (np.diff([0, *trajectory.via_times, trajectory.duration]) >= 0).all()
    assert trajectory.duration == pytest.approx(task.keywords.get("duration", trajectory.duration))
    for time, kind, _, _, dwell, wait, *_ in trajectory.actions:
        assert time in trajectory.times
        if wait or kind != "event":
            assert np.abs(oracle.curve(trajectory)(np.linspace(time, time + dwell), 1)).max() < 1e-6
    return None


def test_odd_tasks_are_solved_or_refused():
    refusals = [refusal for seed in range(20) if (refusal := outcome(seed))]
    assert len(refusals) <= 3, refusals
