"""Judges motions of the bundled arm among boxes and balls, with SciPy, Pinocchio and coal alone."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import coal
import numpy as np
import pinocchio as pin
import yaml
from scipy.interpolate import BPoly

from tempopt_ros.arrays import Array
from tempopt_ros.robot.robot import DEMO

PERIOD = 1e-3  # s between samples
ROUNDING = 1.001  # share of a limit that passes
RANGE_ROUNDING = 1e-6  # rad


class DemoReferee:
    """It has the attributes and methods that the benchmark asks of the reference folder's."""

    def __init__(self) -> None:
        self.model = model = pin.buildModelFromUrdf(DEMO / "arm.urdf")
        self._data = model.createData()
        self._shapes = pin.buildGeomFromUrdf(model, DEMO / "arm.urdf", pin.COLLISION)
        for (first, one), (second, other) in combinations(enumerate(self._shapes.geometryObjects), 2):
            if one.parentJoint != other.parentJoint:
                self._shapes.addCollisionPair(pin.CollisionPair(first, second))
        pin.removeCollisionPairs(model, self._shapes, str(DEMO / "arm.srdf"))
        self.lower, self.upper = model.lowerPositionLimit, model.upperPositionLimit
        self.velocity, self.torque = model.velocityLimit, model.effortLimit
        rates = yaml.safe_load((DEMO / "joint_limits.yaml").read_bytes())["joint_limits"]
        self.acceleration = np.array([rates[joint]["max_acceleration"] for joint in list(model.names)[1:]])
        self.jerk = np.array([rates[joint]["max_jerk"] for joint in list(model.names)[1:]])

    def pose(self, posture: Array, frame: str) -> pin.SE3:
        pin.framesForwardKinematics(self.model, self._data, np.asarray(posture))
        return self._data.oMf[self.model.getFrameId(frame)].copy()

    def first_contact(self, postures: Sequence[Array], obstacles: Sequence[dict] = ()) -> int | None:
        """The index of the first posture that touches something."""
        shapes = self._among(obstacles)
        places = shapes.createData()
        for index, posture in enumerate(postures):
            if pin.computeCollisions(self.model, self._data, shapes, places, np.asarray(posture), True):
                return index
        return None

    def faults(self, motion: Any, obstacles: Sequence[dict] = (), padding: float = 0) -> list[str]:
        """On the quintic spline that a controller would build from the points."""
        if padding:
            raise NotImplementedError("only the reference folder's referee judges a padding")
        spline = BPoly.from_derivatives(
            motion.times, np.stack([motion.positions, motion.velocities, motion.accelerations], axis=1)
        )
        times = np.append(np.arange(0, motion.times[-1], PERIOD), motion.times[-1])
        q, v, a, j = (spline(times, order) for order in range(4))
        torques = np.array([pin.rnea(self.model, self._data, *state) for state in zip(q, v, a, strict=True)])
        values = {"velocity": v, "acceleration": a, "jerk": j, "torque": torques}
        peaks = {kind: (np.abs(own) / getattr(self, kind)).max() for kind, own in values.items()}
        faults = [f"{kind} at {peak:.3f} times its limit" for kind, peak in peaks.items() if peak > ROUNDING]
        if max((self.lower - q).max(), (q - self.upper).max()) > RANGE_ROUNDING:
            faults.append("a joint leaves its range")
        if (contact := self.first_contact(q, obstacles)) is not None:
            faults.append(f"contact at {times[contact]:.3f} s")
        return faults

    def _among(self, obstacles: Sequence[dict]) -> pin.GeometryModel:
        shapes = self._shapes.copy()
        moving = [index for index, shape in enumerate(shapes.geometryObjects) if shape.parentJoint]
        for number, obstacle in enumerate(obstacles):
            turn = np.array(obstacle.get("quaternion_xyzw", (0, 0, 0, 1)))
            pose = pin.XYZQUATToSE3(np.r_[obstacle["position"], turn / np.linalg.norm(turn)])
            shape = coal.Box(*obstacle["size"]) if obstacle["type"] == "box" else coal.Sphere(obstacle["radius"])
            added = shapes.addGeometryObject(pin.GeometryObject(f"{number}", 0, 0, pose, shape))
            for link in moving:
                shapes.addCollisionPair(pin.CollisionPair(link, added))
        return shapes
