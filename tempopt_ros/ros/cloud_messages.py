"""The points of a sensor_msgs/PointCloud2."""

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError

MAX_POINTS = 20_000_000
_TYPES = {PointField.FLOAT32: "f4", PointField.FLOAT64: "f8"}


def measured_points(message: PointCloud2) -> Array:
    """In the message's frame, without the NaNs, infinities and (0, 0, 0) by which cameras mark a pixel as blind."""
    count = message.width * message.height
    if count > MAX_POINTS:
        raise _refusal(f"it has {count:,} points, and the limit is {MAX_POINTS:,}")
    if not count and not len(message.data):
        return np.empty((0, 3))
    axes = np.array([_field(message, name) for name in "xyz"]).reshape(3, -1)
    valid = np.isfinite(axes).all(axis=0) & axes.any(axis=0)
    if not valid.any():
        raise _refusal(f"none of its {count:,} points is a measurement; is the camera covered?")
    return axes.compress(valid, axis=1).T


def _field(message: PointCloud2, name: str) -> Array:
    """A view of one coordinate, by row and column."""
    fields = {field.name: field for field in message.fields}
    if name not in fields:
        raise _refusal(f"it has no field '{name}', only: {', '.join(fields) or 'none':.200}")
    field, row_step = fields[name], _row_step(message)
    if field.datatype not in _TYPES:
        raise _refusal(f"its field '{name}' must be FLOAT32 or FLOAT64, not of datatype {field.datatype}")
    kind = np.dtype((">" if message.is_bigendian else "<") + _TYPES[field.datatype])
    if field.offset + kind.itemsize > message.point_step:
        raise _refusal(f"its field '{name}', at offset {field.offset}, does not fit point_step {message.point_step}")
    return np.ndarray((message.height, message.width), kind, message.data, field.offset, (row_step, message.point_step))


def _row_step(message: PointCloud2) -> int:
    """Rows may be padded. Some publishers leave `row_step` at 0, or at its value before they filtered the cloud."""
    packed, size = message.width * message.point_step, len(message.data)
    for row_step in (packed, message.row_step):
        if 0 < packed <= row_step and size == message.height * row_step:
            return row_step
    layout = f"height {message.height}, width {message.width}, point_step {message.point_step}"
    raise _refusal(f"its data has {size:,} bytes, which does not match {layout} and row_step {message.row_step}")


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)
