"""Judges contact with coal through Pinocchio, sharing no code with the collision package; and random scenes."""

from itertools import combinations, permutations

import coal
import numpy as np
import pinocchio as pin
from arms import vendor_arm
from branched import TREE
from scipy.spatial import Delaunay

from tempopt_ros.collision.shapes import Box, Cylinder, Mesh, Plane, PointCloud, Shape, Sphere
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.robot import Robot


def _limb(name, parent, kind, axis, offset, shape):
    return f"""<link name="{name}"><collision><origin xyz="0.15 0 0" rpy="0 1.4 0"/><geometry>{shape}</geometry>
      </collision></link>
      <joint name="{name}_joint" type="{kind}"><parent link="{parent}"/><child link="{name}"/><axis xyz="{axis}"/>
      <origin xyz="{offset}"/><limit lower="-0.9" upper="0.9" velocity="1" effort="0"/></joint>"""


# Sliding and turning joints in turn, with a jaw outside the chain and no SRDF.
CRANE = f"""<robot name="crane"><link name="base"/>
  {_limb("cart", "base", "prismatic", "1 0 0", "0 0 0.3", '<box size="0.1 0.1 0.2"/>')}
  {_limb("boom", "cart", "continuous", "0 0 1", "0.2 0 0.2", '<cylinder radius="0.03" length="0.3"/>')}
  {_limb("ram", "boom", "prismatic", "1 0.2 0", "1.3 0 0", '<sphere radius="0.05"/>')}
  {_limb("palm", "ram", "revolute", "0 1 0", "0.2 0 0", '<box size="0.02 0.1 0.3"/>')}
  {_limb("jaw", "palm", "prismatic", "0 1 0", "0.2 0 0", '<box size="0.02 0.02 0.1"/>')}</robot>"""
OWN = {"demo": Robot.demo(), "crane": Robot.from_xml(CRANE, tip="palm"), "tree": TREE}


def arm(request, name):
    return OWN[name] if name in OWN else vendor_arm(request.getfixturevalue("shared"), name)


def box_mesh(size, lid=True, **keywords):
    corners = (np.array(list(np.ndindex(2, 2, 2))) - 0.5) * size
    quads = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)][: 5 + lid]
    return Mesh(corners, [triangle for a, b, c, d in quads for triangle in ((a, b, c), (a, c, d))], **keywords)


def random_shape(random, kind, position, size=0.3):
    place = {"position": position, "orientation": random.normal(size=4)}
    sizes = random.uniform(0.2, 1, 3) * size
    return [
        lambda: Box(sizes, **place),
        lambda: Box(sizes * (1.5, 1.5, 1e-3), **place),
        lambda: Cylinder(sizes[0] / 3, sizes[1], **place),
        lambda: Sphere(sizes[0] / 2, **place),
        lambda: Mesh(random.uniform(-sizes, sizes, (12, 3)) / 2, np.arange(12).reshape(4, 3), **place),
        lambda: box_mesh(sizes, lid=False, **place),
        lambda: PointCloud(random.uniform(-sizes, sizes, (12, 3)) / 2, 0.01, **place),
    ][kind % 7]()


def clutter(scene, seed, count=7, held=True):
    """Each kind of shape round the arm, and one in its hand."""
    random = np.random.default_rng(seed)
    scene.clear()
    for index in range(count):
        angle, distance = random.uniform(0, 2 * np.pi), random.uniform(0.45, 0.7)
        position = distance * np.cos(angle), distance * np.sin(angle), random.uniform(0.1, 0.9)
        scene.add(f"object {index}", random_shape(random, index, position))
    if held:
        scene.attach("held", shape=random_shape(random, seed, (0, 0, 0.2), size=0.08))


def wiggle(random, waypoints, speed=1.0):
    """A curve with steps of uneven length and random velocities and accelerations at its knots."""
    times = np.r_[0, np.cumsum(random.uniform(0.1, 0.6, len(waypoints) - 1))]
    velocities, accelerations = speed * random.normal(size=(2, *np.shape(waypoints)))
    return Trajectory(("joint",) * len(waypoints[0]), times, np.array(waypoints, float), velocities, 4 * accelerations)


def _coal_shapes(shape):
    pose = pin.XYZQUATToSE3(np.r_[shape.position, shape.orientation])
    if isinstance(shape, PointCloud):
        return [(coal.Sphere(shape.radius), pose * pin.SE3(np.eye(3), point.copy())) for point in shape.points]
    if isinstance(shape, Mesh):
        mesh = coal.BVHModelOBBRSS()
        mesh.beginModel(0, 0)
        for corners in shape.vertices[shape.triangles]:
            mesh.addTriangle(*corners)
        mesh.endModel()
        return [(mesh, pose)]
    make = {
        Box: lambda: coal.Box(*shape.size),
        Cylinder: lambda: coal.Cylinder(shape.radius, shape.height),
        Sphere: lambda: coal.Sphere(shape.radius),
        Plane: lambda: coal.Halfspace(shape.normal.copy(), 0.0),
    }
    return [(make[type(shape)](), pose)]


def _coal_solids(solid):
    if isinstance(solid.geometry, Shape):
        return _coal_shapes(solid.geometry.transformed(solid.placement))
    return [(solid.geometry, pin.SE3(solid.placement))]


class Judge:
    """Surfaces only: to coal a mesh is hollow. Without an SRDF, the arm is not checked against itself."""

    def __init__(self, scene):
        robot, self.shapes = scene.robot, pin.GeometryModel()
        self.model, self.data, self.names = robot.model, robot.model.createData(), []
        self.coupling = robot.kinematics.coupling()
        items = [(solid.link, solid.link, *each) for solid in robot.solids for each in _coal_solids(solid)]
        items += [
            (name, held.link, *each) for name, held in scene.attached.items() for each in _coal_shapes(held.shape)
        ]
        own = len(items)
        items += [(name, robot.root, *each) for name, shape in scene.objects.items() for each in _coal_shapes(shape)]
        for name, link, geometry, pose in items:
            frame = self.model.frames[self.model.getFrameId(link, pin.FrameType.BODY)]
            self.shapes.addGeometryObject(pin.GeometryObject(name, frame.parentJoint, frame.placement * pose, geometry))
            self.names.append(name)
        joints = [each.parentJoint for each in self.shapes.geometryObjects]
        for i, j in combinations(range(len(items)), 2):
            disabled = robot.disabled_pairs is None or {self.names[i], self.names[j]} in robot.disabled_pairs
            if joints[i] != joints[j] and (j >= own or not disabled):
                self.shapes.addCollisionPair(pin.CollisionPair(i, j))
        self.placed = self.shapes.createData()

    def touching(self, posture, margin=0.0):
        """The pairs of names that are within `margin`."""
        for request in self.placed.collisionRequests:
            request.security_margin = margin
        pin.computeCollisions(self.model, self.data, self.shapes, self.placed, self.coupling @ posture, False)
        pairs = zip(self.shapes.collisionPairs, self.placed.collisionResults, strict=True)
        return [{self.names[pair.first], self.names[pair.second]} for pair, result in pairs if result.isCollision()]

    def nested(self, *names):
        """Whether, at the last posture, a point of one is in the convex hull of the other's mesh."""
        placed = zip(self.names, self.shapes.geometryObjects, self.placed.oMg, strict=True)
        solids = [(name, each.geometry, pose) for name, each, pose in placed if name in names]
        for (name, mesh, pose), (other, shape, other_pose) in permutations(solids, 2):
            point = shape.vertices()[0] if hasattr(shape, "vertices") else np.zeros(3)
            meshed = name != other and hasattr(mesh, "vertices")
            if meshed and Delaunay(mesh.vertices()).find_simplex(pose.actInv(other_pose.act(point.copy()))) >= 0:
                return True
        return False

    def first_touch(self, postures):
        for request in self.placed.collisionRequests:
            request.security_margin = 0.0
        manager = pin.BroadPhaseManager_DynamicAABBTreeCollisionManager(self.model, self.shapes, self.placed)
        touches = (pin.computeCollisions(self.model, self.data, manager, self.coupling @ q, True) for q in postures)
        return next((index for index, touch in enumerate(touches) if touch), None)


def farthest_point(robot, posture, direction):
    """Of the links that move, in a direction."""
    points = []
    for solid in robot.solids:
        if robot.links[solid.link].body:
            pose, shape = robot.pose(posture, solid.link) @ solid.placement, solid.geometry
            x, y, z = way = direction @ pose[:3, :3]
            if isinstance(shape, coal.Box):
                point = np.sign(way) * shape.halfSide
            elif isinstance(shape, coal.Cylinder):
                point = np.r_[np.array([x, y]) * shape.radius / np.hypot(x, y), np.sign(z) * shape.halfLength]
            elif isinstance(shape, coal.Sphere):
                point = way * shape.radius
            else:
                point = shape.vertices()[(shape.vertices() @ way).argmax()]
            points.append(pose[:3] @ np.r_[point, 1])
    return max(points, key=lambda point: point @ direction)
