"""A move that the node has been asked for, from its goal to its result.

It speaks to the action's three services itself. Unlike rclpy's goal handle, a goal's id outlives a context's shutdown.
"""

import threading
import time
import uuid
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from action_msgs.msg import GoalInfo
from action_msgs.srv import CancelGoal
from tempopt_interfaces.action import Execute, Move
from unique_identifier_msgs.msg import UUID

from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.ros.client.connection import POLL, Connection, ShutDownError
from tempopt_ros.ros.conversions import planned_from

LONGEST_BRAKING = 10.0  # s for which a caller that leaves waits for the arm to rest

ACTIONS = {"move": Move, "execute": Execute}
SERVICES = {
    f"{name}/_action/{service}": kind
    for name, action in ACTIONS.items()
    for service, kind in [
        ("send_goal", action.Impl.SendGoalService),
        ("get_result", action.Impl.GetResultService),
        ("cancel_goal", CancelGoal),
    ]
}
FEEDBACK = {f"{name}/_action/feedback": action.Impl.FeedbackMessage for name, action in ACTIONS.items()}


class RunningMove:
    """What `start_move` and `start_execute` return. Any thread may use it."""

    def __init__(self, connection: Connection, action: str, trajectory: Trajectory | None) -> None:
        self._connection = connection
        self._prefix = f"{action}/_action/"
        self._trajectory = trajectory
        self._id = UUID(uuid=list(uuid.uuid4().bytes))
        self._result: Future = Future()
        self._taken = threading.Event()
        self._cancelled = threading.Event()
        self.time = 0.0  # along the trajectory, as last reported

    @property
    def done(self) -> bool:
        return self._result.done()

    @property
    def planning_time(self) -> float:
        """This and the next two wait for the move's end, whether it succeeds or not."""
        return self._result.result().planning_time

    @property
    def tracking_error(self) -> float:
        return self._result.result().tracking_error

    @property
    def actions_done(self) -> int:
        return self._result.result().actions_done

    def wait(self, timeout: float | None = None, cancel: threading.Event | None = None) -> Trajectory:
        """The trajectory, once the arm has arrived. Ctrl-C or `cancel` stops the arm; a TimeoutError does not."""
        deadline = float("inf") if timeout is None else time.monotonic() + float(finite("timeout", timeout))
        try:
            while not wait([self._result], POLL).done and time.monotonic() < deadline:
                if cancel is not None and cancel.is_set():
                    self.cancel()
        except BaseException:
            self.abandon()
            raise
        if not self.done:
            raise TimeoutError(f"the move has not ended within {timeout:g} s, and goes on")
        result = self._result.result()
        if not result.success:
            raise PlanningError(Code(result.code or Code.STOPPED), result.message or "the node does not know the goal")
        return self._trajectory or planned_from(result)

    def cancel(self) -> None:
        """Brake along the path, or drop the move if it has not begun. `wait` then raises with the code `stopped`."""
        if not (self._cancelled.is_set() or self.done):
            self._cancelled.set()
            self._connection.post(self._prefix + "cancel_goal", self._cancel_request())

    def abandon(self) -> None:
        """Cancel, and wait a while for the arm to rest."""
        self.cancel()
        wait([self._result], LONGEST_BRAKING)

    def begin(self, goal: Any) -> None:
        """Return once the node has the goal, so that a stop or another move that is sent next comes after it."""
        try:
            threading.Thread(target=self._follow, args=[goal], daemon=True).start()  # out of Ctrl-C's reach
            self._taken.wait()
        except BaseException:
            self.abandon()
            raise
        if self.done and (error := self._result.exception()):
            raise error

    def hear(self, feedback: Any) -> None:
        if feedback.goal_id == self._id:
            self.time = feedback.feedback.time

    def _follow(self, goal: Any) -> None:
        try:
            with suppress(ShutDownError):  # the node may have the goal even so
                self._send_goal(goal)
            self._taken.set()
            self._result.set_result(self._await_result())
        except Exception as error:
            self._result.set_exception(error)
            self._taken.set()

    def _send_goal(self, goal: Any) -> None:
        service = self._prefix + "send_goal"
        request = SERVICES[service].Request(goal_id=self._id, goal=goal)
        if not self._connection.send(service, request, self._cancelled).result().accepted:
            raise PlanningError(Code.NOT_READY, "the node rejected the goal")

    def _await_result(self) -> Any:
        service = self._prefix + "get_result"
        while True:
            with suppress(ShutDownError):
                if self._cancelled.is_set():  # what `cancel` posted may have been lost, or have come before the goal
                    self._connection.send(self._prefix + "cancel_goal", self._cancel_request())
                return self._connection.send(service, SERVICES[service].Request(goal_id=self._id)).result().result

    def _cancel_request(self) -> CancelGoal.Request:
        return CancelGoal.Request(goal_info=GoalInfo(goal_id=self._id))
