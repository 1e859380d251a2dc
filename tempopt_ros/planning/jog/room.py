"""The free space of a jog.

The verifier lets the padding give way near a motion's ends, and lets light contact at its start be left. Granted anew
in each cycle, that would let the arm creep into an obstacle. So a jog is granted it at one posture only, its anchor.
"""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.queries import standing
from tempopt_ros.collision.world import Contact, TooClose, World
from tempopt_ros.model.options import PlannerOptions
from tempopt_ros.model.splicing import section
from tempopt_ros.model.tracking_ranges import SIGMAS
from tempopt_ros.model.trajectory import Trajectory

LEAST_CLEARANCE = 0.001  # m beyond the padding at which a jog aims to stop
SHORT_OF = 0.999  # of the way to a contact, which is then free of it


class Room:
    def __init__(self, world: World, options: PlannerOptions, start: Array, anchor: Array | None, when: float) -> None:
        """`world` has its padding, and the arm is at the `start` at the scene's time `when`.

        The anchor moves to the `start` if there is none, or if the arm has room there.
        """
        self.joint_names = names = world.robot.joint_names
        noise = SIGMAS * options.tracking.per_joint(names).noise if options.tracking else np.zeros(0)
        self._band = np.append(np.zeros_like(noise), noise) if noise.any() else np.zeros(0)
        margin = world.padding + max(options.clearance, LEAST_CLEARANCE)
        self._wide, self._when = world.padded(margin), when
        cramped = self._wide.lack_of_room(self._in_band(start)) or self._near_traffic(start, 0.0)
        self.anchor = anchor if cramped and anchor is not None else start
        self._world = world.leaving(self.anchor) if cramped else world
        if self._world is not world:
            self._wide = self._world.padded(margin)

    def ahead(self, distances: Array, postures: Array, directions: Array, bends: Array) -> Contact | None:
        """The first place on a path at which the arm lacks its clearance. The contact's time is the distance to it."""
        path = Trajectory(self.joint_names, distances, postures, directions, bends)
        contact = self._first_contact(self._wide, path)
        if contact and contact.time and not isinstance(contact, TooClose):  # a touch hides a lack of room before it
            return self._first_contact(self._wide, section(path, 0.0, SHORT_OF * contact.time)) or contact
        return contact

    def objection(self, motion: Trajectory) -> Contact | None:
        """Where a motion lacks its padding, or ends without its clearance from what moves, unseen by `ahead`."""
        contact = self._first_contact(self._world, motion)
        return contact or self._near_traffic(motion.positions[-1], motion.duration, self._in_band(self.anchor))

    def _near_traffic(self, posture: Array, time: float, anchor: Array | None = None) -> Contact | None:
        if not (traffic := self._wide.traffic):
            return None
        sweep = traffic.sweep([(posture, self._when + time)], anchor, self._when)
        return sweep(standing(self._in_band(posture)), np.full(2, time))

    def _first_contact(self, world: World, path: Trajectory) -> Contact | None:
        return world.first_contact_on(self._in_band(path.control_points), path.times, [self._in_band(self.anchor)])

    def _in_band(self, postures: Array) -> Array:
        """With the room that the real arm's noise takes."""
        band = np.broadcast_to(self._band, (*postures.shape[:-1], len(self._band)))
        return np.concatenate([postures, band], axis=-1)
