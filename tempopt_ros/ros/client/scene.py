"""The node's scene, with the methods of the library's."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tempopt_interfaces import srv
from tempopt_interfaces.msg import SceneObject

from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.movers import Track
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.ros.client.connection import Connection
from tempopt_ros.ros.client.stamps import Moment, stamp_message
from tempopt_ros.ros.object_motions import motion_fields
from tempopt_ros.ros.scene_messages import TIP, assembled, entries_of, shape_from

SERVICES = {
    "add_objects": srv.AddObjects,
    "move_object": srv.MoveObject,
    "remove_objects": srv.RemoveObjects,
    "attach_object": srv.AttachObject,
    "detach_object": srv.DetachObject,
    "get_scene": srv.GetScene,
}


@dataclass
class _Batch:
    entries: dict[str, list[SceneObject]] = field(default_factory=dict)  # by the object's name
    replace_all: bool = False


class _ThreadState(threading.local):
    batch: _Batch | None = None


class RemoteScene:
    """Each call is one request to the node, and has taken effect when it returns. The posture is the measured one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._thread = _ThreadState()

    @contextmanager
    def change(self) -> Iterator[None]:
        """Send the objects that this thread adds in a `with` block as one request: all of them are taken, or none.

        The block may also use `clear(attached=False)` and attach shapes. Any other call in it is refused.
        """
        if self._thread.batch:
            yield
            return
        batch = self._thread.batch = _Batch()
        try:
            yield
        finally:
            self._thread.batch = None
        if batch.entries or batch.replace_all:
            entries = [entry for parts in batch.entries.values() for entry in parts]
            self._call("add_objects", objects=entries, replace_all=batch.replace_all)

    @property
    def objects(self) -> dict[str, Shape]:
        """The obstacles by name, placed in the root frame."""
        return {name: _shape(entries) for name, entries in self._entries().items() if not entries[0].link}

    @property
    def attached(self) -> dict[str, Attachment]:
        """The objects that the arm holds, by name."""
        held = {name: entries for name, entries in self._entries().items() if entries[0].link}
        return {name: Attachment(_shape(each), each[0].link, frozenset(each[0].touch)) for name, each in held.items()}

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._entries()

    def add(
        self,
        name: str,
        shape: Shape,
        frame: str | None = None,
        *,
        velocity: ArrayLike | None = None,
        track: Track | None = None,
        stamp: Moment | None = None,
        timeout: float = 0.0,
    ) -> None:
        """Add an obstacle, or replace the one of that name. `frame` is a link or a TF frame; by default the root.

        It was at its pose at `stamp`, by default now, and a track's times count from then. It becomes uncertain at the
        age `timeout`, or else once its updates stop.
        """
        age = timeout if isinstance(timeout, float) and timeout == np.inf else float(finite("timeout", timeout))
        motion = {"stamp": stamp_message("stamp", stamp), "timeout": age, **motion_fields(velocity, track)}
        self._add(name, entries_of(_name(name), _checked(name, shape), _optional(frame), **motion))

    def move(
        self,
        name: str,
        position: ArrayLike | None = None,
        orientation: ArrayLike | None = None,
        frame: str | None = None,
        *,
        velocity: ArrayLike | None = None,
        stamp: Moment | None = None,
    ) -> None:
        """Give an obstacle another position, orientation or velocity, as it had them at `stamp`."""
        self._call(
            "move_object",
            name=_name(name),
            position=[] if position is None else finite("the position", position, 3).tolist(),
            orientation=[] if orientation is None else finite("the orientation", orientation, 4).tolist(),
            frame=_optional(frame),
            stamp=stamp_message("stamp", stamp),
            **motion_fields(velocity, None),
        )

    def remove(self, name: str) -> None:
        """Remove an obstacle or an attached object."""
        self._call("remove_objects", names=[_name(name)])

    def clear(self, attached: bool = True) -> None:
        """Remove every obstacle and, unless `attached` is false, every attached object."""
        if attached:
            self._call("remove_objects", all=True)
        elif batch := self._thread.batch:
            batch.entries = {name: parts for name, parts in batch.entries.items() if parts[0].link}
            batch.replace_all = True
        else:
            self._call("add_objects", replace_all=True)

    def attach(
        self, name: str, link: str | None = None, *, shape: Shape | None = None, touch: Iterable[str] = ()
    ) -> None:
        """Fix an object to a link, by default the tip: the scene's where it is, or `shape` in the link's frame."""
        touched = [_name(other) for other in ([touch] if isinstance(touch, str) or not np.iterable(touch) else touch)]
        if shape is None:
            self._call("attach_object", name=_name(name), link=_optional(link), touch=touched)
        else:
            entries = entries_of(_name(name), _checked(name, shape), "", link=_optional(link) or TIP, touch=touched)
            self._add(name, entries)

    def detach(self, name: str) -> None:
        """Leave an attached object in the world, where it is now."""
        self._call("detach_object", name=_name(name))

    def _add(self, name: str, entries: list[SceneObject]) -> None:
        if batch := self._thread.batch:
            batch.entries[name] = entries
        else:
            self._call("add_objects", objects=entries)

    def _call(self, service: str, **fields: Any) -> Any:
        if self._thread.batch:
            allowed = "add, attach with a shape, and clear(attached=False)"
            raise PlanningError(Code.INVALID_REQUEST, f"a change of the node's scene takes only {allowed}")
        return self._connection.call(service, SERVICES[service].Request(**fields))

    def _entries(self) -> dict[str, list[SceneObject]]:
        by_name = defaultdict(list)
        for entry in self._call("get_scene").objects:
            by_name[entry.name].append(entry)
        return by_name


def _shape(entries: list[SceneObject]) -> Shape:
    return assembled([shape_from(entry) for entry in entries])


def _checked(name: str, shape: Shape) -> Shape:
    if not isinstance(shape, Shape) or type(shape) is Shape:
        raise PlanningError(Code.INVALID_REQUEST, f"{name!r:.80} must be a shape, such as a Box, not {shape!r:.80}")
    return shape


def _optional(name: str | None) -> str:
    return "" if name is None else _name(name)


def _name(name: object) -> str:
    """Anything else in a message's text would end the process, or be cut short."""
    if not isinstance(name, str) or any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in name):
        raise PlanningError(Code.INVALID_REQUEST, f"a name must be plain text, not {name!r:.80}")
    return str(name)
