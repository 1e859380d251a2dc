"""A mass that a link carries."""

from typing import NamedTuple

import numpy as np
import pinocchio as pin
from numpy.typing import ArrayLike


class Load(NamedTuple):
    """A rigid body in a link's frame. Without `inertia`, it is a point mass."""

    link: str
    mass: float  # kg
    center: ArrayLike  # of mass
    inertia: tuple[float, ...] = (0.0,) * 9  # kg m² about the centre, row by row

    def rigid_body(self) -> pin.Inertia:
        return pin.Inertia(self.mass, np.array(self.center, dtype=float), np.reshape(self.inertia, (3, 3)))
