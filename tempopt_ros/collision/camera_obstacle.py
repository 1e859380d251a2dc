"""What a depth camera sees, less all that the scene already knows, kept in the scene as one point cloud.

Each ball of the cloud holds its voxel and the six beside it. So a measurement that noise moves into the next voxel
changes nothing, and a motion that was planned past the cloud stays clear of it.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision import voxels
from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.nearby_points import Solids
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Plane, PointCloud, Shape, arm_trees, shape_trees, solid_tree
from tempopt_ros.collision.trees import Tree
from tempopt_ros.model.options import Checked, option
from tempopt_ros.robot.robot import Robot

NAME = "~/cloud"
_OVERHANG = 0.5  # m beyond the arm's reach, for what it may yet pick up
_NO_VOXELS = np.empty(0, np.int64)


@dataclass(frozen=True, kw_only=True)
class CloudOptions(Checked):
    cloud_voxel: float = option(0.01, "m", 0.002, 0.2, "Size of the voxels to which a cloud is thinned.")
    cloud_min_points: int = option(1, "", 1, 1000, "Points that a voxel needs. Raise it for a camera with speckles.")
    cloud_margin: float = option(
        0.01, "m", 0.0, 0.5, "Gap cleared round the arm, what it holds, the named objects and the floor."
    )
    cloud_range: float | None = option(
        None, "m", 0.1, 100.0, f"Distance from the first joint to keep. By default, the arm's reach + {_OVERHANG:g} m."
    )
    cloud_time_error: float = option(0.03, "s", 0.0, 0.25, "The arm is removed this long before and after the stamp.")
    cloud_rate: float = option(10.0, "Hz", 0.1, 100.0, "Most clouds used in a second. The newest is taken each time.")
    cloud_timeout: float = option(1.0, "s", 0.1, 3600.0, "Time without a usable cloud after which that is reported.")


class CameraObstacle:
    """Threads may share it. Each change of the scene is made ready first, so that a moving arm is checked at once."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._lock = scene, threading.Lock()
        self._options, self._voxels = CloudOptions(), _NO_VOXELS
        self._cloud: PointCloud | None = None  # as it was put in the scene
        self._held: Mapping[str, Attachment] = {}
        self._named: tuple[dict[str, Shape], float | None] = {}, None
        self._named_solids = Solids(())

    @property
    def size(self) -> int:
        return len(self._voxels)

    def update(
        self, points: Array, robot: Robot, postures: Sequence[Array], floor: float | None, options: CloudOptions
    ) -> None:
        """Take measured points in the root frame. The arm was at one of `postures` when they were measured."""
        held = self._scene.attached
        arm = Solids(part for posture in postures for part in _loaded_arm_trees(robot, held, posture))
        center, reach = _workspace(robot, held)
        offsets = points - center
        within = np.einsum("ij,ij->i", offsets, offsets) <= (options.cloud_range or reach + _OVERHANG) ** 2
        seen = voxels.occupied(points.compress(within, axis=0), options.cloud_voxel, options.cloud_min_points)
        with self._lock:
            known = self._voxels if self._in_scene() and options == self._options else _NO_VOXELS
            self._options = options
            # An obstacle that the arm has come close to stays: only new voxels get the margin.
            kept = self._clear_of(arm, known[voxels.adjoining(known, seen)], margin=0.0)
            kept = self._clear_of_scene(kept, robot, postures[len(postures) // 2], floor)
            added = seen[~voxels.adjoining(seen, kept)]
            for solids in (self._named_solids, arm):
                added = self._clear_of(solids, added, options.cloud_margin)
            self._show(np.sort(np.concatenate([kept, added])))

    def follow_scene(self, robot: Robot, posture: Array | None, floor: float | None) -> None:
        """Drop the points on objects that have been named, moved or attached since the last cloud."""
        with self._lock:
            if self._in_scene():
                self._show(self._clear_of_scene(self._voxels, robot, posture, floor))

    def _in_scene(self) -> bool:
        """A user may have removed it, or replaced it."""
        return self._cloud is not None and self._scene.objects.get(NAME) is self._cloud

    def _clear_of_scene(self, keys: Indices, robot: Robot, posture: Array | None, floor: float | None) -> Indices:
        """Less the voxels on what is new in the scene since the last call."""
        objects, held, margin = self._scene.objects, self._scene.attached, self._options.cloud_margin
        for name in (NAME, *self._scene.moving):  # what moves is not where the scene lists it
            objects.pop(name, None)
        if (objects, floor) != self._named:
            shapes = [*objects.values(), *([] if floor is None else [Plane(position=(0.0, 0.0, floor))])]
            self._named, self._named_solids = (objects, floor), Solids(chain.from_iterable(map(shape_trees, shapes)))
            keys = self._clear_of(self._named_solids, keys, margin)
        if held != self._held and posture is not None:
            self._held = held
            keys = self._clear_of(Solids(_held_trees(robot, held, posture)), keys, margin)
        return keys

    def _clear_of(self, solids: Solids, keys: Indices, margin: float) -> Indices:
        size = self._options.cloud_voxel
        return keys[~solids.near(voxels.centers(keys, size), voxels.BALL_RADIUS * size + margin)]

    def _show(self, keys: Indices) -> None:
        size, cloud = self._options.cloud_voxel, self._cloud
        radius = voxels.BALL_RADIUS * size
        if cloud and cloud.radius == radius and self._in_scene() and np.array_equal(keys, self._voxels):
            return
        cloud = PointCloud(voxels.centers(keys, size), radius) if len(keys) else None
        if cloud:
            cloud.tree()
        with self._scene.change():
            if cloud:
                self._scene.add(NAME, cloud)
            elif NAME in self._scene:
                self._scene.remove(NAME)
        self._voxels, self._cloud = keys, cloud


def _held_trees(robot: Robot, held: Mapping[str, Attachment], posture: Array) -> list[tuple[Tree, Array]]:
    placed = (each.shape.transformed(robot.pose(posture, each.link)) for each in held.values())
    return [part for shape in placed for part in shape_trees(shape)]


def _loaded_arm_trees(robot: Robot, held: Mapping[str, Attachment], posture: Array) -> list[tuple[Tree, Array]]:
    return [*arm_trees(robot, posture), *_held_trees(robot, held, posture)]


def _workspace(robot: Robot, held: Mapping[str, Attachment]) -> tuple[Array, float]:
    """The centre and radius of a ball that the arm, with what it holds, can never leave."""
    offsets, drives = robot.kinematics.offsets, robot.kinematics.drives
    slides = drives[drives["slide"] != 0]
    travel = np.maximum(np.abs(robot.limits.lower), np.abs(robot.limits.upper))[slides["joint"]] * np.abs(
        slides["slide"]
    )
    on_root = robot.kinematics.parents[:-1, None] == 0  # these are measured from the first body
    chain_length = np.linalg.norm(offsets[:-1, :, 3] - on_root * offsets[0, :, 3], axis=1).sum() + travel.sum()
    parts = [(solid.link, solid_tree(solid), solid.placement) for solid in robot.solids]
    parts += [(each.link, tree, pose) for each in held.values() for tree, pose in shape_trees(each.shape)]
    extents = [_extent(tree, robot.links[link].offset @ pose) for link, tree, pose in parts if robot.links[link].body]
    to_tip = float(np.linalg.norm(offsets[-1, :, 3]))
    return offsets[0, :, 3], float(chain_length) + max([to_tip, *extents])


def _extent(tree: Tree, pose: Array) -> float:
    """How far a tree at a pose reaches from the origin, at most."""
    root = tree.nodes[0]
    return float(np.linalg.norm(pose[:3] @ (root["x"], root["y"], root["z"], 1.0)) + root["radius"])
