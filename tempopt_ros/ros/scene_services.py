"""The services that change and read the scene. A request is applied whole or not at all."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from rclpy.node import Node
from tempopt_interfaces import srv
from tempopt_interfaces.msg import SceneObject

from tempopt_ros.collision.movers import Mover
from tempopt_ros.collision.scene import MAX_OBJECTS, Scene
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.commander import Commander
from tempopt_ros.execution.requests import OK, Outcome
from tempopt_ros.execution.tracked_objects import TrackedObjects, objects_at
from tempopt_ros.ros.conversions import check_count, pose_matrix, position_and_quaternion, time_message
from tempopt_ros.ros.frames import Frames
from tempopt_ros.ros.gateway import pause_arm
from tempopt_ros.ros.lanes import QUEUE, Lane
from tempopt_ros.ros.object_motions import motion_fields, report_from
from tempopt_ros.ros.scene_messages import (
    TIP,
    Part,
    about,
    assembled,
    check_current,
    entries_of,
    number_count,
    omissions,
    relative,
    shape_from,
)

_LARGE_SCENE = 1_000_000  # numbers in a reply; rclpy copies these in about 20 ms, in which no other thread runs
_LARGE_FILES = 1 << 20  # bytes of meshes in a request; some formats' parsers let no other thread run either

Parts = dict[str, list[tuple[SceneObject, Shape]]]


class SceneServices:
    """Changes are served in their order on one lane, and `~/get_scene` on another."""

    def __init__(
        self,
        node: Node,
        scene: Scene,
        tracked: TrackedObjects,
        frames: Frames,
        commander: Commander,
        changes: Lane,
        queries: Lane,
    ) -> None:
        self._node, self._scene, self._tracked, self._frames = node, scene, tracked, frames
        self._commander, self._changes, self._queries = commander, changes, queries
        self._offer(srv.AddObjects, "~/add_objects", self._add_objects, changes)
        self._offer(srv.MoveObject, "~/move_object", self._move, changes)
        self._offer(srv.RemoveObjects, "~/remove_objects", self._remove, changes)
        self._offer(srv.AttachObject, "~/attach_object", self._attach, changes)
        self._offer(srv.DetachObject, "~/detach_object", self._detach, changes)
        self._offer(srv.GetScene, "~/get_scene", self._read, queries)

    def _offer(self, kind: Any, name: str, apply: Callable[[Any, Any], None], lane: Lane) -> None:
        def serve(request: Any, response: Any) -> Any:
            try:
                apply(request, response)
                outcome = Outcome(OK, self._summary())
            except Exception as error:
                outcome = Outcome.of(error)
                self._node.get_logger().warning(f"{name} refused, {outcome.code}: {outcome.message}")
            response.success, response.code, response.message = outcome.success, outcome.code, outcome.message
            return response

        self._node.create_service(kind, name, serve, qos_profile=QUEUE, callback_group=lane)

    def _summary(self) -> str:
        counts = f"obstacles: {len(self._scene.objects)}, attached: {len(self._scene.attached)}"
        refused = ", ".join(map(repr, self._scene.unreadable))
        return f"{counts}; refused, so that nothing is planned: {refused:.1000}" if refused else counts

    def _add_objects(self, request: srv.AddObjects.Request, _: object) -> None:
        if sum(_file_size(entry.file) for entry in request.objects if entry.file) > _LARGE_FILES:
            pause_arm(self._commander, self._changes)
        objects = _parts(request)  # outside the scene's lock, as large shapes take long
        with self._tracked.change():
            self._add(request, objects)

    def _add(self, request: srv.AddObjects.Request, objects: Parts) -> None:
        if request.replace_all:
            kept = {name: why for name, why in omissions(self._scene).items() if why.part != Part.WORLD}
            self._scene.clear(attached=False)
            for name, why in kept.items():
                self._scene.mark_unreadable(name, why)
        # Obstacles come first, as an attached object may name them in `touch`.
        for name, parts in sorted(objects.items(), key=lambda item: bool(item[1][0][0].link)):
            with about(name):
                first, frame_pose = parts[0][0], self._frames.transform
                if any(entry.link != first.link for entry, _ in parts):
                    raise PlanningError(Code.INVALID_REQUEST, "its parts must all have the same `link`")
                link = self._scene.robot.tip if first.link == TIP else first.link
                pieces = [
                    shape.transformed(relative(frame_pose, entry.frame, link, entry.stamp)) if entry.frame else shape
                    for entry, shape in parts
                ]
                shape = assembled(pieces)
                touch = {other for entry, _ in parts for other in entry.touch}
                frame = np.eye(4) if link else frame_pose(first.frame, first.stamp)
                report = report_from(first, frame, self._commander.clock)
                if link and (first.velocity or report.track):
                    raise PlanningError(Code.INVALID_REQUEST, "an object that a `link` holds has no motion of its own")
                if link:
                    self._scene.attach(name, link, shape=shape, touch=touch)
                elif touch:
                    raise PlanningError(Code.INVALID_REQUEST, "`touch` needs the `link` that holds it")
                else:
                    self._tracked.add(name, shape, report)

    def _move(self, request: srv.MoveObject.Request, _: object) -> None:
        if not (request.position or request.orientation or request.velocity):
            raise PlanningError(Code.INVALID_REQUEST, "give a `position`, an `orientation` or both, or a `velocity`")
        check_current(self._scene, request.name)
        given = request.position or (0, 0, 0), request.orientation or (0, 0, 0, 1)
        frame = self._frames.transform(request.frame, request.stamp)
        pose = frame @ pose_matrix("the object", *given, Code.INVALID_REQUEST)
        position, orientation = position_and_quaternion(pose)
        placement = position if request.position else None, orientation if request.orientation else None
        self._tracked.move(request.name, *placement, report_from(request, frame, self._commander.clock))

    def _remove(self, request: srv.RemoveObjects.Request, _: object) -> None:
        if request.all == bool(request.names):
            raise PlanningError(Code.INVALID_REQUEST, "give either `names` or `all`")
        with self._scene.change():
            if request.all:
                self._scene.clear()
            for name in dict.fromkeys(request.names):
                self._scene.remove(name)

    def _attach(self, request: srv.AttachObject.Request, _: object) -> None:
        check_current(self._scene, request.name)
        posture = self._frames.posture()
        self._scene.attach(
            request.name, request.link or None, posture=posture, touch=request.touch, time=self._commander.clock()
        )

    def _detach(self, request: srv.DetachObject.Request, _: object) -> None:
        self._scene.detach(request.name, self._frames.posture())

    def _read(self, _: srv.GetScene.Request, response: srv.GetScene.Response) -> None:
        now = self._commander.clock()
        with self._scene.change():  # so that all are of one moment
            objects, attached, moving = objects_at(self._scene, now), self._scene.attached, self._scene.moving
        shapes = *objects.values(), *(held.shape for held in attached.values())
        if sum(map(number_count, shapes)) > _LARGE_SCENE:  # copying it would hold up a stop
            pause_arm(self._commander, self._queries)
        for name, shape in objects.items():
            motion: dict[str, Any] = {}
            if isinstance(mover := moving.get(name), Mover):
                motion = motion_fields(mover.velocity, mover.track, now)
                motion["stamp"] = time_message(self._commander.clock.stamp_of(now))
            response.objects.extend(entries_of(name, shape, self._scene.robot.root, **motion))
        for name, (shape, link, touch) in attached.items():
            response.objects.extend(entries_of(name, shape, link, link=link, touch=sorted(touch)))


def _file_size(name: str) -> int:
    """0 for one that cannot be read, which the reader then refuses with the reason."""
    with suppress(OSError, RuntimeError):
        return Path(name).expanduser().stat().st_size
    return 0


def _parts(request: srv.AddObjects.Request) -> Parts:
    check_count("objects", len(request.objects), MAX_OBJECTS)
    if not (request.objects or request.replace_all):
        raise PlanningError(Code.INVALID_REQUEST, "`objects` is empty")
    parts: Parts = defaultdict(list)
    for entry in request.objects:
        with about(entry.name):
            parts[entry.name].append((entry, shape_from(entry)))
    return parts
