"""Times on the node's clock, as a caller may give them."""

from typing import Any, TypeAlias

from builtin_interfaces.msg import Time as Stamp
from rclpy.time import Time

from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.ros.conversions import NANO, time_message

LAST_SECOND = 2**31 - 1  # that a message can hold

Moment: TypeAlias = float | Time | Stamp


def stamp_message(name: str, moment: Moment | None) -> Stamp:
    """Zero stands for none."""
    if moment is None or isinstance(moment, Stamp):
        return moment or Stamp()
    if isinstance(moment, Time):
        return moment.to_msg()
    if not 0 <= (seconds := float(finite(name, moment))) <= LAST_SECOND:
        raise PlanningError(Code.INVALID_REQUEST, f"{name} must be a ROS time, or its seconds, not {moment!r:.80}")
    return time_message(round(seconds * NANO))


def take_stamps(keywords: dict[str, Any]) -> dict[str, Stamp]:
    """Remove those of a request from its keywords, and return them as its fields."""
    return {name: stamp_message(name, keywords.pop(name, None)) for name in ("stamp", "start_at")}
