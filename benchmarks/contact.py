"""The referee's test for contact, at postures that are evenly spaced along a motion."""

from typing import Any

import coal
import numpy as np
import pinocchio as pin
from trimesh.triangles import closest_point

from benchmarks.reference import box
from tempopt_ros import Box, Trajectory
from tempopt_ros.arrays import Array

SPACING = 0.02  # rad in any joint between the postures
LIGHT_CONTACT = 0.0051  # m deep, that a motion may start in and slide along


def spaced(motion: Trajectory) -> Array:
    postures = motion.at(np.linspace(motion.times[:-1], motion.times[1:], 8).T.ravel()).position
    travel = np.abs(np.diff(postures, axis=0, prepend=postures[:1])).max(axis=1).cumsum()
    _, kept = np.unique(travel // SPACING, return_index=True)
    return postures[kept]


def touches(referee: Any, postures: Array, obstacles: list[Any]) -> bool:
    """coal's test of a sphere against a mesh flickers, so such a contact is measured from the triangles."""
    boxes = [box(each.size, each.position, each.orientation) for each in obstacles if isinstance(each, Box)]
    if referee.first_contact(postures, boxes) is not None:
        return True
    for ball in (each for each in obstacles if not isinstance(each, Box)):
        written, left = [{"type": "sphere", "radius": ball.radius, "position": ball.position}], postures
        while (index := referee.first_contact(left, written)) is not None:
            if _distance(referee, left[index], ball.position) <= ball.radius:
                return True
            left = left[index + 1 :]
    return False


def _distance(referee: Any, posture: Array, point: Array) -> float:
    """From the nearest of the robot's moving shapes."""
    shapes, placed = referee.shapes, referee.shapes.createData()
    pin.updateGeometryPlacements(
        referee.model, referee.model.createData(), shapes, placed, referee.configuration(posture)
    )
    distances = []
    for shape, pose in zip(shapes.geometryObjects, placed.oMg, strict=True):
        if not shape.parentJoint:
            continue
        geometry, local = shape.geometry, pose.actInv(np.asarray(point))
        if isinstance(geometry, coal.BVHModelBase):
            corners = [[geometry.tri_indices(i)[k] for k in range(3)] for i in range(geometry.num_tris)]
            nearest = closest_point(geometry.vertices()[corners], np.tile(local, (len(corners), 1)))
            distances.append(np.linalg.norm(nearest - local, axis=1).min())
        else:
            at, query = coal.Transform3s(np.eye(3), local), (coal.DistanceRequest(), coal.DistanceResult())
            distances.append(coal.distance(geometry, coal.Transform3s(), coal.Sphere(0.0), at, *query))
    return float(min(distances))
