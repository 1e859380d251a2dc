"""The centre of mass and the inertia tensor of a shape of even density.

Moments are the 4 x 4 integral of [x y z 1]ᵀ[x y z 1] over a body. Those of several bodies add, and a pose T takes
them to T M Tᵀ. The last entry is the volume, or else the mass.
"""

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.cavities import hollowed
from tempopt_ros.collision.shapes import Box, Compound, Cylinder, Mesh, PointCloud, Shape, Sphere
from tempopt_ros.collision.topology import topology
from tempopt_ros.robot.loads import Load

_WALL = 0.001  # m: the thickness of an open mesh, where it shares a mass with solids
_LEAK = 0.02  # the share by which a mesh may fail to be closed and still weigh as a solid


def load_of(shape: Shape, link: str, extra_mass: float = 0.0) -> Load:
    """What a shape in a link's frame weighs. `extra_mass`, and a compound's own, are spread over all of its volume."""
    pieces = list(shape.pieces())
    members = shape.shapes if isinstance(shape, Compound) else ()
    mass = extra_mass + shape.mass + sum(member.mass for member in members)
    if not (mass and pieces):
        return Load(link, mass, tuple(shape.pose[:3, 3].tolist()))
    moments = np.array([piece.pose @ _moments(piece) @ piece.pose.T for piece in pieces])
    volumes = moments[:, 3, 3]
    own_masses = np.array([piece.mass for piece in pieces])
    masses = own_masses + (mass - own_masses.sum()) * volumes / volumes.sum()
    total = np.tensordot(masses / volumes, moments, 1)
    center = total[:3, 3] / mass
    spread = total[:3, :3] - mass * np.outer(center, center)
    inertia = np.trace(spread) * np.eye(3) - (spread + spread.T) / 2
    return Load(link, mass, tuple(center.tolist()), tuple(inertia.ravel().tolist()))


def _moments(shape: Shape) -> Array:
    """Of a simple shape's volume, in its own frame."""
    return shape.derive("moments", lambda: _integrate(shape))


def _integrate(shape: Shape) -> Array:
    match shape:
        case Box():
            return np.asarray(shape.size).prod() * np.diag([*np.square(shape.size) / 12, 1.0])
        case Cylinder():
            radial, axial = shape.radius**2 / 4, shape.height**2 / 12
            return np.pi * shape.radius**2 * shape.height * np.diag([radial, radial, axial, 1.0])
        case Sphere():
            return _balls(np.zeros((1, 3)), shape.radius)
        case PointCloud():
            return _balls(np.asarray(shape.points), shape.radius)
    assert isinstance(shape, Mesh)
    return _mesh(np.asarray(shape.vertices), np.asarray(shape.triangles))


def _balls(centers: Array, radius: float) -> Array:
    points = np.c_[centers, np.ones(len(centers))]
    about_centers = len(points) * radius**2 / 5 * np.diag([1.0, 1.0, 1.0, 0.0])
    return 4 / 3 * np.pi * radius**3 * (points.T @ points + about_centers)


def _mesh(vertices: Array, triangles: Indices) -> Array:
    """A solid if the mesh is closed, however its triangles are wound, and else a thin wall."""
    corners = vertices[triangles]
    middle = corners.mean(axis=(0, 1))
    a, b, c = (corners - middle).swapaxes(0, 1)
    areas = np.cross(b - a, c - a) / 2
    centroids = (a + b + c) / 3
    cones = np.einsum("ij,ij->i", areas, centroids) / 3  # the signed volume between each triangle and the middle

    _, _, weights, shells = topology(vertices, triangles)
    as_wound = np.abs(np.sign(weights)) * np.sign(cones.sum())  # for faces that meet without sharing their vertices
    for signs in (_outward(hollowed(corners, weights, shells), cones), as_wound):
        if _is_closed(areas * signs[:, None], centroids):
            apexes = np.broadcast_to(middle, (len(corners), 1, 3))
            return _simplices(np.concatenate([corners, apexes], axis=1), cones * signs)
    return _simplices(corners, _WALL * np.linalg.norm(areas, axis=1) + np.finfo(float).eps ** 2)  # never of no volume


def _outward(weights: Indices, cones: Array) -> Array:
    """The sign of each triangle that gives every sheet, less its cavities, a positive volume."""
    _, sheets = np.unique(np.abs(weights), return_inverse=True)
    volumes = np.bincount(sheets, np.sign(weights) * cones)
    return np.sign(weights) * np.sign(volumes)[sheets]


def _is_closed(areas: Array, centroids: Array) -> bool:
    """By the divergence theorem, a closed surface gives the same volume along each axis, from any origin."""
    volumes = areas.T @ centroids
    volume = np.trace(volumes) / 3
    size = np.abs(centroids).max()
    error = max(np.abs(volumes - volume * np.eye(3)).max(), size * np.abs(areas.sum(axis=0)).max())
    return bool(error < _LEAK * volume)


def _simplices(corners: Array, volumes: Array) -> Array:
    """The moments of triangles or tetrahedra, (count, 3 or 4, 3), each with its volume spread evenly over it."""
    count = corners.shape[1]
    points = np.concatenate([corners, np.ones((len(corners), count, 1))], axis=2)
    terms = [*points.swapaxes(0, 1), points.sum(axis=1)]
    return np.sum([(term.T * volumes) @ term for term in terms], axis=0) / (count * (count + 1))
