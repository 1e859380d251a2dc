"""Fingers that move, stall and report as those of ros2_control's gripper controllers do with `allow_stalling`."""

from collections.abc import Callable, Mapping

from tempopt_ros.execution.gripping import GripperResult

Report = Callable[[GripperResult], None]


class SimulatedGripper:
    """Each stroke takes `stroke_time`, however long it is."""

    def __init__(self, joints: Mapping[str, float]) -> None:
        self.positions = dict(joints)
        self.stroke_time = 0.2
        self.stall_at: float | None = None  # the position at which the fingers meet an object
        self.faulty = False  # whether it aborts every goal without moving
        self._strokes: dict[str, tuple[float, float]] = {}
        self._elapsed = 0.0
        self._ending: tuple[Report, GripperResult] | None = None

    def command(self, goals: Mapping[str, float], report: Report = lambda _: None) -> None:
        """Joints that it does not have are ignored."""
        self.cancel()
        if self.faulty:
            self._ending = report, GripperResult(succeeded=False)
            return
        ends = {name: self._end(self.positions[name], goal) for name, goal in goals.items() if name in self.positions}
        self._strokes = {name: (self.positions[name], end) for name, end in ends.items()}
        stalled = any(end != goals[name] for name, end in ends.items())
        self._ending = report, GripperResult(True, stalled, not stalled)

    def cancel(self) -> None:
        ending, self._ending, self._strokes, self._elapsed = self._ending, None, {}, 0.0
        if ending:
            ending[0](GripperResult(succeeded=False))

    def step(self, seconds: float) -> None:
        if self._ending is None:
            return
        self._elapsed += seconds
        share = min(self._elapsed / self.stroke_time, 1.0) if self.stroke_time else 1.0
        self.positions |= {name: begin + share * (end - begin) for name, (begin, end) in self._strokes.items()}
        if share == 1:
            (report, result), self._ending = self._ending, None
            report(result)

    def _end(self, position: float, goal: float) -> float:
        if self.stall_at is not None and min(position, goal) + 1e-9 < self.stall_at < max(position, goal) - 1e-9:
            return self.stall_at
        return goal
