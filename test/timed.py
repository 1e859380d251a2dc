"""A rig among things that move, and where its real tool has been. The robot's `pose` is the oracle."""

import numpy as np
from belts import DOWN, ROBOT
from rig import Rig

from tempopt_ros import Planner, PoseGoal
from tempopt_ros.execution.requests import Request
from tempopt_ros.execution.tracking_options import TrackingOptions

LAG = 0.03


def over(position):
    return Planner(ROBOT).ik(PoseGoal(position, DOWN))[0]


class TimedRig(Rig):
    """It records the real arm's posture, and the scene's time, in every fifth cycle."""

    def __init__(self, start=None, lag=LAG, robot=ROBOT, **keywords):
        self.log = []
        super().__init__(robot, start, **{"controller_state": True, "period": 2e-3} | keywords)
        self.arm.lag, self.scene, self.clock = lag, self.planner.scene, self.commander.clock
        if lag:
            self.commander.set_tracking(TrackingOptions(tracking="keep", lag=lag))

    def control_cycle(self):
        super().control_cycle()
        if self.cycle % 5 == 0:
            self.log.append((self.commander.clock(), self.arm.position))

    def tool(self, begin=-np.inf, end=np.inf):
        """The scene's times, and the real tool's positions."""
        rows = [(time, *self.robot.pose(posture)[:3, 3]) for time, posture in self.log if begin <= time <= end]
        return np.array(rows)[:, 0], np.array(rows)[:, 1:]

    def miss(self, target, begin, end):
        """The furthest that the real tool is from a function of the scene's time."""
        times, positions = self.tool(begin, end)
        return max(np.linalg.norm(position - target(time)) for time, position in zip(times, positions, strict=True))

    def stream(self, target, seconds, rate=30.0, age=0.0):
        """Send a function of the scene's time as goals. It returns their outcomes."""
        outcomes = []
        for _ in range(round(seconds * rate)):
            stamp = self.clock() - age
            request = self.commander.streamed(Request(PoseGoal(target(stamp), DOWN), stamp=stamp))
            self.commander.move(request, outcomes.append)
            self.run(1 / rate)
        return outcomes

    def settle(self):
        self.run(until=lambda: not (self.commander.moving or self.commander.planning))
