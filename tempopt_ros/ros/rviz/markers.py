"""Publishes the drawings. They are made on a worker, only while someone listens, and never while a plan is wanted."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from rclpy.event_handler import PublisherEventCallbacks
from visualization_msgs.msg import Marker, MarkerArray

from tempopt_ros.execution.requests import Request
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.running import LATCHED
from tempopt_ros.ros.rviz import drawing
from tempopt_ros.trajectory import Trajectory

if TYPE_CHECKING:
    from tempopt_ros.ros.planner_node import PlannerNode

Draw = Callable[[], Iterator[Marker]]

MAX_MARKERS = 2000  # in one drawing
PREVIEW_PLAYS = 3
_PREVIEW_PAUSE = 0.5  # s at the goal
_FRAME = 0.05  # s between frames of the preview
_HOLD_BACK = 0.02  # s between looks at whether the planner is still at work


class Markers:
    def __init__(self, node: "PlannerNode") -> None:
        self._commander = commander = node.commander
        self._plan = Layer(node, "~/markers", drawing.PLAN_NAMESPACES)
        self._scene = Layer(node, "~/markers", drawing.SCENE_NAMESPACES)
        self._preview = Preview(node)
        commander.plan_listeners.append(self._show_plan)
        commander.scene_listeners.append(self._show_scene)
        self._show_scene()

    def clear_plan(self) -> None:
        """Take the last plan away, unless the arm is moving along it."""
        if not self._commander.moving:
            self._plan.show(lambda: iter(()))
            self._preview.end()

    def _show_plan(self, _: Request, trajectory: Trajectory) -> None:
        scene = self._commander.planner.scene
        self._plan.show(partial(drawing.plan_markers, scene.robot, scene.attached, trajectory))
        self._preview.play(trajectory)

    def _show_scene(self) -> None:
        self._scene.show(self._draw_scene)

    def _draw_scene(self) -> Iterator[Marker]:
        planner = self._commander.planner
        objects, held = planner.scene.objects.values(), planner.scene.attached.values()
        yield from drawing.refused_markers(planner.robot.root, planner.scene.unreadable)
        yield from drawing.scene_markers(planner.robot.root, objects, held, planner.options.floor)


class Layer:
    """A drawing that replaces its namespaces. Each has its own publisher, so that a late RViz gets every layer."""

    def __init__(self, node: "PlannerNode", topic: str, namespaces: Sequence[str]) -> None:
        self._node, self._namespaces, self._worker = node, namespaces, node.new_worker()
        self._wanted: Draw | None = None
        self._drawing = False
        events = PublisherEventCallbacks(matched=lambda _: self._begin(), use_default_callbacks=False)
        self._publisher = node.create_publisher(MarkerArray, topic, LATCHED, event_callbacks=events)

    @property
    def watched(self) -> bool:
        return self._publisher.get_subscription_count() > 0

    def show(self, draw: Draw) -> None:
        """Replace the layer. Of the drawings that come while one is being made, only the last is made."""
        self._wanted = draw
        self._begin()

    def _begin(self) -> None:
        if self._wanted and not self._drawing and self.watched:
            draw, self._wanted, self._drawing = self._wanted, None, True
            self._worker(partial(self._publish, draw), self._end)

    def _end(self, result: Future) -> None:
        self._drawing = False
        self._begin()
        result.result()

    def _publish(self, draw: Draw) -> None:
        self._give_way()
        if self._wanted:  # a newer drawing came meanwhile
            return
        markers, drawn = [], draw()
        for number, marker in enumerate(islice(drawn, MAX_MARKERS), 1):
            marker.id = number
            markers.append(marker)
            self._give_way()
        if next(drawn, None):
            self._node.get_logger().warning(f"only {MAX_MARKERS} shapes are drawn; all are avoided", once=True)
        clearing = [Marker(ns=namespace, id=0, action=Marker.DELETEALL) for namespace in self._namespaces]
        self._publisher.publish(MarkerArray(markers=clearing + markers))

    def _give_way(self) -> None:
        while self._node.commander.planning:
            time.sleep(_HOLD_BACK)


class Preview:
    """An arm that plays a plan a few times at its true speed. It gives way to the real one when that moves."""

    def __init__(self, node: "PlannerNode") -> None:
        self._commander = node.commander
        self._layer = Layer(node, "~/preview", ())  # clearing each frame would make RViz build every shape anew
        self._frames: Iterator[Draw] = iter(())
        self._timer = node.every(_FRAME, self._advance)
        self._timer.cancel()

    def play(self, trajectory: Trajectory) -> None:
        scene = self._commander.planner.scene
        if self._layer.watched and not self._commander.moving:
            self._frames = self._animate(scene.robot, drawing.arm_parts(scene.robot, scene.attached), trajectory)
            self._layer.show(_nothing)
            self._timer.reset()

    def end(self) -> None:
        self._frames = iter(())

    def _advance(self) -> None:
        frame = next(self._frames, None)
        if frame and self._layer.watched and not self._commander.moving:
            self._layer.show(frame)
        else:
            self._timer.cancel()
            self._layer.show(_nothing)

    @staticmethod
    def _animate(robot: Robot, parts: dict[str, list[drawing.Part]], trajectory: Trajectory) -> Iterator[Draw]:
        began, period = time.monotonic(), trajectory.duration + _PREVIEW_PAUSE
        while (passed := time.monotonic() - began) < PREVIEW_PLAYS * period:
            posture = trajectory.at(passed % period).position
            yield partial(drawing.arm_markers, "preview", robot, parts, posture, drawing.PREVIEW)


def _nothing() -> Iterator[Marker]:
    yield Marker(action=Marker.DELETEALL)
