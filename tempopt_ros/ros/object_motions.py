"""The motion of an obstacle, to and from the fields of a SceneObject."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tempopt_interfaces.msg import SceneObject

from tempopt_ros.arrays import Array
from tempopt_ros.collision.movers import Track
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.execution.scene_clock import SceneClock
from tempopt_ros.execution.tracked_objects import Report
from tempopt_ros.ros.conversions import position_and_quaternion, scene_time


def report_from(message: Any, frame: Array, clock: SceneClock) -> Report:
    """That of a SceneObject or a MoveObject.Request whose frame has that pose."""
    velocity = frame[:3, :3] @ finite("the velocity", message.velocity, 3) if message.velocity else None
    report = Report(scene_time(message.stamp, clock), velocity)
    if not isinstance(message, SceneObject):
        return report
    return report._replace(track=_track(message, frame), timeout=message.timeout)


def motion_fields(velocity: ArrayLike | None, track: Track | None, since: float = 0.0) -> dict[str, list[float]]:
    """A track's times are counted from `since`."""
    fields = {} if velocity is None else {"velocity": finite("the velocity", velocity, 3).tolist()}
    if track is None:
        return fields
    if not isinstance(track, Track):
        raise PlanningError(Code.INVALID_REQUEST, f"track must be a Track, not {track!r:.80}")
    turns = () if track.orientations is None else track.orientations
    rows = {"times": np.subtract(track.times, since), "positions": track.positions, "orientations": turns}
    return fields | {f"track_{name}": np.ravel(values).tolist() for name, values in rows.items()}


def _track(entry: SceneObject, frame: Array) -> Track | None:
    times, positions, orientations = entry.track_times, entry.track_positions, entry.track_orientations
    if not (times or positions or orientations):
        return None
    if len(positions) != 3 * len(times) or len(orientations) not in (0, 4 * len(times)):
        wanted = "a track has three positions for each time, and perhaps four orientations"
        raise PlanningError(
            Code.INVALID_REQUEST, f"{wanted}, not {len(positions)} and {len(orientations)} for {len(times)}"
        )
    placed = finite("the track's positions", np.reshape(positions, (-1, 3)), -1, 3) @ frame[:3, :3].T + frame[:3, 3]
    x, y, z, w = position_and_quaternion(frame)[1]
    turn = np.array([[w, -z, y, x], [z, w, -x, y], [-y, x, w, z], [-x, -y, -z, w]])  # the product with the frame's
    return Track(list(times), placed, np.reshape(orientations, (-1, 4)) @ turn.T if orientations else None)
