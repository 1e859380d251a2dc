"""A limit on the length of a vector, as three rows."""

import numpy as np

from tempopt_ros.compiled import kernel
from tempopt_ros.em.factor import Rows


@kernel
def face_outward(rows: Rows) -> None:
    """Reflect each group's three rows so that the first is the vector's length, which its bounds then limit.

    The other two are zero. They get the weight that gives the limit its curvature.
    """
    value, jacobian = rows.value, rows.jacobian
    for group in range(len(value)):
        x, y, z = value[group, 0], value[group, 1], value[group, 2]
        length = np.sqrt(x * x + y * y + z * z)
        side = 1.0 if x >= 0 else -1.0
        x += side * (length + 1e-12)
        scale = 2 / (x * x + y * y + z * z)
        for column in range(jacobian.shape[2]):
            u, v, w = jacobian[group, 0, column], jacobian[group, 1, column], jacobian[group, 2, column]
            along = scale * (x * u + y * v + z * w)
            jacobian[group, 0, column] = side * (along * x - u)
            jacobian[group, 1, column], jacobian[group, 2, column] = v - along * y, w - along * z
        value[group, 0], value[group, 1], value[group, 2] = length, 0.0, 0.0
        rows.weight[group, 1] = rows.weight[group, 2] = max(rows.pull[group, 0], 0.0) / max(length, 0.5)
