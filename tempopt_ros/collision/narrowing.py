"""The proof for a wide band: where it fails, the band is cut in two, which lessens what its linearisation misses."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.bands import BLOCKS, MIDDLE, WIDTH
from tempopt_ros.collision.contacts import Contact
from tempopt_ros.collision.traffic import Sweep
from tempopt_ros.collision.world import World

_CUTS = 7  # in a row, after which about a quarter of the second order is left
_CURVES = 2  # that are cut together
_NARROW = 0.01  # rad of all joints together: the second order of such a band is 0.05 mm for each metre of the arm


def first_contact_in_band(world: World, sweep: Sweep, curves: Array, times: Array, cuts: int = _CUTS) -> Contact | None:
    """As `sweep`, though another part of the band may meet something up to two curves sooner.

    Light contact is left only once, so a world that has any is swept whole.
    """
    while len(curves) and (contact := sweep(curves, times)):
        first = min(int(times.searchsorted(contact.time, "right")) - 1, len(curves) - 1)
        stop = min(first + _CURVES, len(curves))
        blocks = curves[first:stop].reshape(stop - first, 6, BLOCKS, -1)
        widths = blocks[:, :, WIDTH].max(axis=(0, 1))
        if not cuts or world.has_light_contact or widths.sum() < _NARROW:
            return contact
        joint = _joint_to_cut(world, contact, widths)
        for side in -1, 1:
            half = blocks.copy()
            half[:, :, WIDTH, joint] /= 2
            half[:, :, MIDDLE, joint] += side * half[:, :, WIDTH, joint]
            own = half.reshape(len(half), 6, -1)
            if contact := first_contact_in_band(world, sweep, own, times[first : stop + 1], cuts - 1):
                return contact
        curves, times = curves[stop:], times[stop:]
    return None


def _joint_to_cut(world: World, contact: Contact, widths: Array) -> int:
    """The widest, where each counts for more the further it is from the link."""
    held = world.attached.get(contact.link)
    joints = world.robot.kinematics.joints_to(world.robot.links[held.link if held else contact.link].body)
    return joints[int(np.argmax(widths[joints] * np.arange(1, len(joints) + 1)))]
