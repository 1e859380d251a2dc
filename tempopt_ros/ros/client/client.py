"""The planner's node, commanded with the library's own objects."""

import atexit
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from diagnostic_msgs.msg import DiagnosticStatus
from numpy.typing import ArrayLike
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.serialization import serialize_message
from std_srvs.srv import Trigger
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import TaskEvent
from tempopt_interfaces.srv import Plan

from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.execution.jogger import JogStatus
from tempopt_ros.execution.requests import notify
from tempopt_ros.files.tasks import write_task
from tempopt_ros.model.goals import Payload
from tempopt_ros.model.steps import Step
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.ros.client import jogs, moves, scene
from tempopt_ros.ros.client.connection import Connection
from tempopt_ros.ros.client.endpoints import Interfaces, resolved
from tempopt_ros.ros.client.moves import RunningMove
from tempopt_ros.ros.client.stamps import Moment, stamp_message, take_stamps
from tempopt_ros.ros.conversions import action_from, execute_goal, planned_from

_SERVICES = {
    "plan": Plan,
    **dict.fromkeys(["stop", "pause", "resume"], Trigger),
    "get_parameters": GetParameters,
    "set_parameters": SetParameters,
    **scene.SERVICES,
    **moves.SERVICES,
}
_OVERRIDE = "speed_override"


class Client:
    """Commands the planner node called `name`, for which it waits `timeout` seconds.

    It needs no `rclpy.init` and no spinning. Given the caller's `node`, it takes that node's domain and namespace.
    Threads may share a client. Every refusal is a `PlanningError`.

    Besides the planner's keywords, a request takes a `stamp` and a `start_at`, as ROS times or their seconds.
    """

    def __init__(self, name: str = "tempopt", *, node: Node | None = None, timeout: float = 10.0) -> None:
        if not isinstance(node, Node | None):
            raise PlanningError(Code.INVALID_REQUEST, f"node must be an rclpy Node, not {node!r:.80}")
        self._moves: list[RunningMove] = []
        self._lock = threading.Lock()
        self._listeners: list[Callable[[Action], object]] = []
        self._announcer = ThreadPoolExecutor(1)  # not the connection's thread, so that a listener may use the client
        topics: dict[str, Any] = {topic: (kind, self._hear_feedback) for topic, kind in moves.FEEDBACK.items()}
        self._jogs = jogs.Jogs()
        topics["jog_status"] = DiagnosticStatus, self._jogs.hear
        interfaces = Interfaces(_SERVICES, {"events": (TaskEvent, self._announce), **topics})
        name, domain = (resolved(name, node), node.context.get_domain_id()) if node else (name, None)
        self._connection = Connection(name, interfaces, domain, float(finite("timeout", timeout)), self._cancel_moves)
        self.scene = scene.RemoteScene(self._connection)
        atexit.register(self.close)
        try:
            self._connection.await_service("plan")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel this client's moves that have not ended, wait for the arm to rest, and disconnect."""
        if self._connection.closed:
            return
        atexit.unregister(self.close)
        try:
            self._cancel_moves()
            for move in self._moves:
                move.abandon()
        finally:
            self._connection.close()
            self._announcer.shutdown(wait=False)

    def plan(
        self,
        goal: Step,
        via: Iterable[Step] = (),
        *,
        start: ArrayLike | None = None,
        start_velocity: ArrayLike | None = None,
        start_acceleration: ArrayLike | None = None,
        cancel: threading.Event | None = None,
        **keywords: Any,
    ) -> Trajectory:
        """As `Planner.plan`, by default from where the arm is. It never moves the arm."""
        stamps = take_stamps(keywords)
        request = Plan.Request(task=write_task({"goal": goal, "via": via, **keywords}), **stamps)
        request.start.position = _per_joint("the start", start)
        request.start.velocity = _per_joint("start_velocity", start_velocity)
        request.start_acceleration = _per_joint("start_acceleration", start_acceleration)
        return planned_from(self._connection.call("plan", request, _checked_event(cancel)))

    def move(
        self, goal: Step, via: Iterable[Step] = (), *, cancel: threading.Event | None = None, **keywords: Any
    ) -> Trajectory:
        """Plan and execute, and return the trajectory once the arm has arrived. Ctrl-C or `cancel` stops the arm."""
        cancel = _checked_event(cancel)
        return self.start_move(goal, via, **keywords).wait(cancel=cancel)

    def start_move(self, goal: Step, via: Iterable[Step] = (), *, queue: bool = False, **keywords: Any) -> RunningMove:
        """As `move`, without waiting. It replaces the present move or, with `queue`, runs after it."""
        stamps = take_stamps(keywords)
        task = write_task({"goal": goal, "via": via, **keywords})
        return self._start("move", Move.Goal(task=task, queue=bool(queue), **stamps))

    def execute(self, trajectory: Trajectory, *, cancel: threading.Event | None = None, **keywords: Any) -> None:
        """Run a trajectory that starts where the arm is, once the node has verified it against its scene."""
        cancel = _checked_event(cancel)
        self.start_execute(trajectory, **keywords).wait(cancel=cancel)

    def start_execute(
        self,
        trajectory: Trajectory,
        *,
        payload: Payload | None = None,
        queue: bool = False,
        start_at: Moment | None = None,
    ) -> RunningMove:
        """As `execute`, without waiting."""
        if not isinstance(trajectory, Trajectory) or not isinstance(payload, Payload | None):
            given = f"{type(trajectory).__name__} and {type(payload).__name__}"
            raise PlanningError(Code.INVALID_REQUEST, f"execute takes a Trajectory and perhaps a Payload, not {given}")
        start = stamp_message("start_at", start_at)
        try:
            goal = execute_goal(trajectory, payload, bool(queue))
            goal.start_at = start
            serialize_message(goal)  # a message's fields are not checked before this
        except (AttributeError, TypeError, ValueError, OverflowError, AssertionError) as error:
            raise PlanningError(Code.INVALID_REQUEST, f"the trajectory is malformed: {error}") from None
        return self._start("execute", goal, trajectory)

    def jog(
        self,
        linear: ArrayLike = (0, 0, 0),
        angular: ArrayLike = (0, 0, 0),
        *,
        frame: str = "",
        tip: str | None = None,
        duration: float | None = None,
    ) -> JogStatus:
        """Move the tool at a velocity in the axes of `frame` for some seconds, and return the node's last status.

        Without a `duration` it sends one command and returns, for a caller that has a loop of its own.
        """
        return self._jogs.stream(self._connection, *jogs.twists(linear, angular, frame, tip), duration)

    def jog_joints(self, velocities: Mapping[str, float], *, duration: float | None = None) -> JogStatus:
        """As `jog`, with velocities by joint name."""
        return self._jogs.stream(self._connection, *jogs.joint_velocities(velocities), duration)

    def stop(self) -> None:
        """Brake along the path and drop every move, whoever asked for it. It does not wait for the arm to rest."""
        self._connection.call("stop", Trigger.Request())

    def pause(self) -> None:
        """Brake along the path, and keep the rest of the move for `resume`."""
        self._connection.call("pause", Trigger.Request())

    def resume(self) -> None:
        """Go on after a pause, or after an event that waits."""
        self._connection.call("resume", Trigger.Request())

    @property
    def speed_override(self) -> float:
        """The share of its planned speed at which the arm runs. Setting it takes effect during a move too."""
        return self._connection.call("get_parameters", GetParameters.Request(names=[_OVERRIDE])).values[0].double_value

    @speed_override.setter
    def speed_override(self, share: float) -> None:
        parameter = Parameter(_OVERRIDE, value=float(finite(_OVERRIDE, share))).to_parameter_msg()
        (result,) = self._connection.call("set_parameters", SetParameters.Request(parameters=[parameter])).results
        if not result.successful:
            raise PlanningError(Code.INVALID_REQUEST, result.reason)

    def on_event(self, listener: Callable[[Action], object]) -> None:
        """Call `listener` with each grip, release and event as the arm comes to it, in order and on another thread."""
        if not callable(listener):
            raise PlanningError(Code.INVALID_REQUEST, f"on_event takes a function, not {listener!r:.80}")
        self._listeners.append(listener)

    def _announce(self, event: TaskEvent) -> None:
        for listener in self._listeners:
            self._announcer.submit(notify, listener, action_from(event.action))

    def _hear_feedback(self, feedback: Any) -> None:
        for move in self._moves:
            move.hear(feedback)

    def _cancel_moves(self) -> None:
        for move in reversed(self._moves):  # the last first, so that none that is queued begins
            move.cancel()

    def _start(self, action: str, goal: Any, trajectory: Trajectory | None = None) -> RunningMove:
        move = RunningMove(self._connection, action, trajectory)
        with self._lock:
            self._moves = [*(earlier for earlier in self._moves if not earlier.done), move]
        move.begin(goal)
        return move


def _per_joint(name: str, values: ArrayLike | None) -> list[float]:
    if values is None:
        return []
    if not (numbers := finite(name, values, -1, code=Code.INVALID_START).tolist()):
        raise PlanningError(Code.INVALID_START, f"{name} is empty")
    return numbers


def _checked_event(cancel: Any) -> threading.Event | None:
    if not isinstance(cancel, threading.Event | None):
        raise PlanningError(Code.INVALID_REQUEST, f"cancel must be a threading.Event, not {cancel!r:.80}")
    return cancel
