"""A robot mounted somewhere in its cell: a new root, and a fixed joint from that to the URDF's own."""

from collections.abc import Container
from dataclasses import replace

import numpy as np
import pinocchio as pin
from numpy.typing import ArrayLike

from tempopt_ros.errors import finite, unit_quaternion
from tempopt_ros.robot.urdf import Description, Joint

WORLD = "world"


def placed(description: Description, position: ArrayLike, orientation: ArrayLike | None) -> Description:
    """The description with the URDF's root at a pose, wherever it was before."""
    pose = np.eye(4)
    pose[:3, 3] = finite("position", position, 3)
    if orientation is not None:
        pose[:3, :3] = pin.Quaternion(unit_quaternion("orientation", orientation)).matrix()
    if not description.mounted:
        description = _with_new_root(description)
    joint = description.joints[description.mounted]
    return replace(description, joints=description.joints | {joint.child: joint._replace(origin=pose)})


def _with_new_root(description: Description) -> Description:
    joints, mounted = description.joints, description.root
    taken = {*description.links, *(joint.name for joint in joints.values())}
    if mounted == WORLD and all(solid.link != WORLD for solid in description.solids):
        # Many URDFs start with a bare link of this name. It stays the cell's frame, and what it carries moves.
        root, mounted = WORLD, _unused("mount", taken)
        joints = {
            link: joint._replace(parent=mounted) if joint.parent == WORLD else joint for link, joint in joints.items()
        }
    else:
        root = _unused(WORLD, description.links)
    joint = Joint(_unused("mount_joint", taken), "fixed", root, mounted, np.eye(4), np.zeros(3), {}, None)
    return replace(description, root=root, joints={mounted: joint, **joints}, mounted=mounted)


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
