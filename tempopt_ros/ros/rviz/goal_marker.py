"""A goal to drag in RViz, with a menu. This is the server's side of the interactive-marker protocol."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from geometry_msgs.msg import Quaternion
from visualization_msgs.msg import InteractiveMarker, InteractiveMarkerUpdate, MenuEntry
from visualization_msgs.msg import InteractiveMarkerControl as Control
from visualization_msgs.msg import InteractiveMarkerFeedback as Feedback
from visualization_msgs.srv import GetInteractiveMarkers

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.commander import Commander
from tempopt_ros.execution.requests import Job, Outcome, Request
from tempopt_ros.model.goals import PoseGoal
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import position_and_quaternion
from tempopt_ros.ros.frames import Frames
from tempopt_ros.ros.gateway import Gateway
from tempopt_ros.ros.running import RunningNode
from tempopt_ros.ros.rviz import drawing
from tempopt_ros.ros.scene_messages import pose_from, pose_message

NAMESPACE, GOAL = "~/goal_marker", "goal"
MAX_VIA_POINTS = 100
_DEPTH = 100
_SIZE = 0.2  # m
_SAME_POSE = 1e-5  # RViz keeps a pose in single precision
_HINT = "drag me, or right-click"
_STOP = "Stop"
_HALF = 0.5**0.5
_AXES = {"x": Quaternion(), "y": Quaternion(z=_HALF, w=_HALF), "z": Quaternion(y=-_HALF, w=_HALF)}  # turn x onto each


class GoalMarker:
    """Letting go of the marker plans. Only the menu's Execute moves the arm."""

    def __init__(
        self,
        node: RunningNode,
        robot: Robot,
        gateway: Gateway,
        commander: Commander,
        frames: Frames,
        clear_plan: Callable[[], None],
    ) -> None:
        self._node, self._robot, self._frames = node, robot, frames
        self._gateway, self._commander, self._clear_plan = gateway, commander, clear_plan
        self._pose: Array | None = None  # at the tool, until it is first handled
        self._via: list[Array] = []
        self._planning: Job | None = None
        self._requests_made = 0
        self._planned: Trajectory | None = None  # what the preview showed for this goal and these via points
        self._scales = self._commander.scales  # with which that was planned
        self._label, self._colour = _HINT, drawing.WHITE
        self._sequence, self._via_shown, self._dragged = 0, 0, False
        self._menu: dict[str, Callable[[], None]] = {
            "Plan": self._plan,
            "Execute": self._execute,
            "Add via point": self._add_via,
            "Clear via points": self._clear_via,
            "Return to the tool": self._return,
            _STOP: lambda: None,  # `_on_stop` has done it
        }
        self._updates = node.create_publisher(InteractiveMarkerUpdate, f"{NAMESPACE}/update", _DEPTH)
        node.create_subscription(Feedback, f"{NAMESPACE}/feedback", self._on_feedback, _DEPTH)
        node.create_subscription(
            Feedback, f"{NAMESPACE}/feedback", self._on_stop, _DEPTH, callback_group=gateway.urgent
        )
        node.create_service(GetInteractiveMarkers, f"{NAMESPACE}/get_interactive_markers", self._on_get)
        self._commander.plan_listeners.append(self._on_lane(self._on_preview))

    def _on_lane(self, callback: Callable[..., None]) -> Callable[..., None]:
        """The commander calls from any thread, and the marker belongs to the main lane."""
        return lambda *news: self._node.main_lane.post(partial(callback, *news))

    def _on_get(self, _: object, response: GetInteractiveMarkers.Response) -> GetInteractiveMarkers.Response:
        response.sequence_number, response.markers = self._sequence, self._markers()
        return response

    def _chosen(self, feedback: Feedback) -> str | None:
        """The title of the entry in the menu, if the feedback is a choice of one."""
        from_menu = feedback.marker_name == GOAL and feedback.event_type == Feedback.MENU_SELECT
        return dict(enumerate(self._menu, 1)).get(feedback.menu_entry_id) if from_menu else None

    def _on_stop(self, feedback: Feedback) -> None:
        """On the urgent lane, which reads the feedback too, so that Stop waits behind no goal."""
        if self._chosen(feedback) == _STOP and not (outcome := self._gateway.stop()).success:
            self._node.main_lane.post(partial(self._report, outcome))
            self._node.main_lane.post(self._publish)

    def _on_feedback(self, feedback: Feedback) -> None:
        event = feedback.event_type
        if feedback.marker_name != GOAL or event not in (Feedback.MOUSE_DOWN, Feedback.MOUSE_UP, Feedback.MENU_SELECT):
            return
        self._dragged = event == Feedback.MOUSE_DOWN
        if self._dragged:
            return
        chosen = self._chosen(feedback)
        try:
            moved = chosen != _STOP and self._place(feedback)  # a stop is not refused for its pose
            if chosen:
                self._menu[chosen]()
            elif moved and not self._commander.moving:
                self._plan()
        except PlanningError as error:
            self._report(Outcome.of(error))
        self._publish()

    def _place(self, feedback: Feedback) -> bool:
        """Take the pose that the user sees, and tell whether it is new."""
        frame = self._frames.transform(feedback.header.frame_id)
        pose = frame @ pose_from("the marker", feedback.pose, Code.INVALID_GOAL)
        if self._pose is not None and np.allclose(pose, self._pose, rtol=0, atol=_SAME_POSE):
            return False
        self._forget_plan()
        self._pose = pose
        return True

    def _request(self) -> Request:
        assert self._pose is not None
        *via, goal = (PoseGoal(*position_and_quaternion(pose)) for pose in (*self._via, self._pose))
        return Request(goal, via)

    def _forget_plan(self) -> None:
        job, self._planning, self._planned = self._planning, None, None
        self._requests_made += 1
        if job:
            self._commander.cancel(job)
        self._label, self._colour = _HINT, drawing.WHITE

    def _plan(self) -> None:
        self._forget_plan()
        self._label, self._scales = "planning", self._commander.scales
        self._planning = self._commander.plan(
            self._request(), self._on_lane(partial(self._on_plan, self._requests_made))
        )

    def _on_plan(self, number: int, outcome: Outcome) -> None:
        if number == self._requests_made:  # or else the marker has moved on
            self._planned = outcome.trajectory
            self._show(outcome)
            self._publish()

    def _on_preview(self, _: Request, trajectory: Trajectory) -> None:
        if trajectory is not self._planned:
            self._planned = None

    def _execute(self) -> None:
        """Run the very motion that was previewed, unless it is out of date."""
        planned = None if self._commander.moving or self._scales != self._commander.scales else self._planned
        self._forget_plan()
        self._label = "moving"
        request = Request(trajectory=planned) if planned else self._request()
        self._gateway.move(lambda: request, self._on_lane(partial(self._on_end, self._via)))

    def _on_end(self, via: list[Array], outcome: Outcome) -> None:
        if outcome.success and via is self._via:
            self._clear_via()
        if outcome.code != Code.PREEMPTED:
            self._show(outcome, "arrived after ")
            self._publish()

    def _add_via(self) -> None:
        assert self._pose is not None
        if len(self._via) >= MAX_VIA_POINTS:
            raise PlanningError(Code.INVALID_REQUEST, f"the marker takes at most {MAX_VIA_POINTS} via points")
        self._forget_plan()
        self._via = [*self._via, self._pose]

    def _clear_via(self) -> None:
        self._forget_plan()
        self._via = []

    def _return(self) -> None:
        self._forget_plan()
        self._pose = None

    def _report(self, refusal: Outcome) -> None:
        self._gateway.report(refusal)
        self._show(refusal)

    def _show(self, outcome: Outcome, prefix: str = "") -> None:
        if outcome.success and outcome.trajectory:
            self._label, self._colour = f"{prefix}{outcome.trajectory.duration:.2f} s", drawing.GREEN
        else:
            self._label, self._colour = outcome.message, drawing.RED
            self._clear_plan()  # beside a refusal, the last path would pass for this goal's

    def _publish(self) -> None:
        if self._dragged:  # an update would pull the marker from under the mouse
            return
        gone = [_via_name(index) for index in range(len(self._via), self._via_shown)]
        self._sequence, self._via_shown = self._sequence + 1, len(self._via)
        update = InteractiveMarkerUpdate(type=InteractiveMarkerUpdate.UPDATE, seq_num=self._sequence, erases=gone)
        update.server_id, update.markers = self._node.get_fully_qualified_name(), self._markers()
        self._updates.publish(update)

    def _markers(self) -> list[InteractiveMarker]:
        handles = [
            Control(name=f"{verb}_{axis}", orientation=turn, interaction_mode=mode)
            for axis, turn in _AXES.items()
            for verb, mode in (("move", Control.MOVE_AXIS), ("rotate", Control.ROTATE_AXIS))
        ]
        pose = self._tool() if self._pose is None else self._pose
        controls = [_ball(0.05, self._colour, Control.MOVE_3D), _caption(self._label, self._colour), *handles]
        goal = self._marker(GOAL, self._label, pose, controls)
        goal.menu_entries = [MenuEntry(id=number, title=title) for number, title in enumerate(self._menu, 1)]
        dot = [_ball(0.025, drawing.BLUE, Control.NONE)]
        return [goal, *(self._marker(_via_name(index), "", via, dot) for index, via in enumerate(self._via))]

    def _marker(self, name: str, label: str, pose: Array, controls: Sequence[Control]) -> InteractiveMarker:
        made = InteractiveMarker(name=name, description=label, pose=pose_message(pose), scale=_SIZE, controls=controls)
        made.header.frame_id = self._robot.root  # with a zero stamp, which never grows too old for TF
        return made

    def _tool(self) -> Array:
        try:
            return self._robot.pose(self._commander.posture())
        except PlanningError:
            return self._robot.pose(self._robot.home)


def _ball(diameter: float, colour: drawing.Colour, mode: int) -> Control:
    shape = drawing.marker("", "", drawing.ball(diameter), colour)  # with no frame, it moves with its control
    return Control(name="ball", interaction_mode=mode, always_visible=True, markers=[shape])


def _caption(label: str, colour: drawing.Colour) -> Control:
    """It stands in for the description, which RViz draws small and white, and stays upright above the rings."""
    height = drawing.REFUSAL_HEIGHT if colour == drawing.RED else drawing.LABEL_HEIGHT
    words = drawing.marker("", "", drawing.text(label, height, (0, 0, _SIZE)), colour)
    return Control(name="caption", orientation_mode=Control.FIXED, always_visible=True, markers=[words])


def _via_name(index: int) -> str:
    return f"via {index + 1}"
