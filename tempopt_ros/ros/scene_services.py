"""The services that change and read the scene. A request is applied whole or not at all."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from tempopt_interfaces import srv
from tempopt_interfaces.msg import SceneObject

from tempopt_ros.collision.scene import MAX_OBJECTS
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.commander import Done
from tempopt_ros.execution.requests import OK, Outcome
from tempopt_ros.ros.conversions import check_count, pose_matrix, position_and_quaternion
from tempopt_ros.ros.move_action import QUEUE
from tempopt_ros.ros.scene_messages import (
    Part,
    about,
    check_current,
    entries_of,
    joined,
    measured_posture,
    omissions,
    relative,
    shape_from,
)

if TYPE_CHECKING:
    from tempopt_ros.ros.planner_node import PlannerNode

Parts = dict[str, list[tuple[SceneObject, Shape]]]


class SceneServices:
    """Requests pass through one worker, which keeps their order and keeps large shapes off the executor."""

    def __init__(self, node: "PlannerNode") -> None:
        self._node, self._scene, self._worker = node, node.commander.planner.scene, node.new_worker()
        self._offer(srv.AddObjects, "~/add_objects", partial(self._change, self._add), _parts)
        self._offer(srv.MoveObject, "~/move_object", partial(self._change, self._move))
        self._offer(srv.RemoveObjects, "~/remove_objects", partial(self._change, self._remove))
        self._offer(srv.AttachObject, "~/attach_object", partial(self._change, self._attach))
        self._offer(srv.DetachObject, "~/detach_object", partial(self._change, self._detach))
        self._offer(srv.GetScene, "~/get_scene", lambda *_: self._summary(), self._read)

    def _offer(self, kind: Any, name: str, finish: Callable, prepare: Callable = lambda *_: None) -> None:
        """`prepare(request, response)` runs on the worker, and `finish(request, prepared)` on the executor."""
        node = self._node

        async def serve(request: Any, response: Any) -> Any:
            def prepared(done: Done, result: Future) -> None:
                try:
                    done(Outcome(OK, finish(request, result.result())))
                except Exception as error:
                    done(Outcome.of(error))

            work = partial(prepare, request, response)
            outcome = await node.outcome_of(lambda done: self._worker(work, partial(prepared, done)))
            if not outcome.success:
                node.get_logger().warning(f"{name} refused, {outcome.code}: {outcome.message}")
            response.success, response.code, response.message = outcome.success, outcome.code, outcome.message
            return response

        node.create_service(kind, name, serve, qos_profile=QUEUE, callback_group=node.concurrent)

    def _change(self, apply: Callable[[Any, Any], None], request: Any, prepared: Any) -> str:
        with self._scene.change():
            apply(request, prepared)
        self._node.commander.scene_changed()
        return self._summary()

    def _summary(self) -> str:
        counts = f"obstacles: {len(self._scene.objects)}, attached: {len(self._scene.attached)}"
        refused = ", ".join(map(repr, self._scene.unreadable))
        return f"{counts}; refused, so that nothing is planned: {refused:.1000}" if refused else counts

    def _add(self, request: srv.AddObjects.Request, objects: Parts) -> None:
        if request.replace_all:
            kept = {name: why for name, why in omissions(self._scene).items() if why.part != Part.WORLD}
            self._scene.clear(attached=False)
            for name, why in kept.items():
                self._scene.mark_unreadable(name, why)
        # Obstacles come first, as an attached object may name them in `touch`.
        for name, parts in sorted(objects.items(), key=lambda item: bool(item[1][0][0].link)):
            with about(name):
                first, frame_pose = parts[0][0], self._node.frames.transform
                if any(entry.link != first.link for entry, _ in parts):
                    raise PlanningError(Code.INVALID_REQUEST, "its parts must all have the same `link`")
                pieces = [
                    shape.transformed(relative(frame_pose, entry.frame, first.link)) if entry.frame else shape
                    for entry, shape in parts
                ]
                shape = pieces[0] if len(pieces) == 1 else joined(pieces, pieces[0].pose)
                touch = {other for entry, _ in parts for other in entry.touch}
                if first.link:
                    self._scene.attach(name, first.link, shape=shape, touch=touch)
                elif touch:
                    raise PlanningError(Code.INVALID_REQUEST, "`touch` needs the `link` that holds it")
                else:
                    self._scene.add(name, shape)

    def _move(self, request: srv.MoveObject.Request, _: None) -> None:
        if not (request.position or request.orientation):
            raise PlanningError(Code.INVALID_REQUEST, "give a `position`, an `orientation` or both")
        check_current(self._scene, request.name)
        given = request.position or (0, 0, 0), request.orientation or (0, 0, 0, 1)
        pose = self._node.frames.transform(request.frame) @ pose_matrix("the object", *given, Code.INVALID_REQUEST)
        position, orientation = position_and_quaternion(pose)
        self._scene.move(
            request.name, position if request.position else None, orientation if request.orientation else None
        )

    def _remove(self, request: srv.RemoveObjects.Request, _: None) -> None:
        if request.all == bool(request.names):
            raise PlanningError(Code.INVALID_REQUEST, "give either `names` or `all`")
        if request.all:
            self._scene.clear()
        for name in dict.fromkeys(request.names):
            self._scene.remove(name)

    def _attach(self, request: srv.AttachObject.Request, _: None) -> None:
        check_current(self._scene, request.name)
        posture = measured_posture(self._node.commander)
        self._scene.attach(request.name, request.link or None, posture=posture, touch=request.touch)

    def _detach(self, request: srv.DetachObject.Request, _: None) -> None:
        self._scene.detach(request.name, measured_posture(self._node.commander))

    def _read(self, _: srv.GetScene.Request, response: srv.GetScene.Response) -> None:
        with self._scene.change():  # so that both are of one moment
            objects, attached = self._scene.objects, self._scene.attached
        for name, shape in objects.items():
            response.objects.extend(entries_of(name, shape, self._scene.robot.root))
        for name, (shape, link, touch) in attached.items():
            response.objects.extend(entries_of(name, shape, link, link=link, touch=sorted(touch)))


def _parts(request: srv.AddObjects.Request, _: object) -> Parts:
    check_count("objects", len(request.objects), MAX_OBJECTS)
    if not (request.objects or request.replace_all):
        raise PlanningError(Code.INVALID_REQUEST, "`objects` is empty")
    parts: Parts = defaultdict(list)
    for entry in request.objects:
        with about(entry.name):
            parts[entry.name].append((entry, shape_from(entry)))
    return parts
