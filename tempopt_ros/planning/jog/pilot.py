"""Finds each cycle's motion: as much of the commanded velocity as is safe for a moment, and then a stop."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.course import Cell
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.options import PathOptions, PlannerOptions
from tempopt_ros.model.splicing import hold
from tempopt_ros.model.trajectory import State, Trajectory
from tempopt_ros.planning.jog.commands import Jog
from tempopt_ros.planning.jog.lookahead import SINGULAR, Allowance, Hindrance, allowance, singular_place
from tempopt_ros.planning.jog.room import Room
from tempopt_ros.planning.jog.steering import steer
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.limits import Limits
from tempopt_ros.verify.limits import check_rates, check_rest

STEP = 0.02  # s between two knots, at most
SHARES = 1.0, 0.6, 0.3, 0.0  # of the allowed speed, tried in turn
SAME_DIRECTION = 0.9  # a cosine
ANCHOR_RANGE = 0.1  # rad or m that a joint must have moved for the arm to get a new anchor
GENTLEST = 0.1  # share of the acceleration limits below which no more is taken off for the sake of torque


class Cycle(NamedTuple):
    """What holds for one motion."""

    cell: Cell
    settings: PlannerOptions
    scales: PathOptions
    override: float
    start: State
    drive: float  # s after which it begins to brake
    when: float  # the scene's time at its start


class Steered(NamedTuple):
    motion: Trajectory | None  # None if the arm is to stay at rest, or to go on with the motion that it has
    speed: float  # that it makes for
    hindrance: Hindrance | None


class Pilot:
    """For one stream of commands, with the anchor of the stream before. It is not thread-safe."""

    def __init__(self, anchor: Array | None = None) -> None:
        self.anchor = anchor
        self._direction: Array | None = None  # that was commanded there
        self._effort = 1.0  # the share of the acceleration limits that the motors have not refused

    def motion(self, jog: Jog, cycle: Cycle, verify: Callable[[Trajectory], object]) -> Steered:
        """`verify` has the last word on a motion, and raises a `PlanningError` against it."""
        room = self._room(jog, cycle)
        limits = cycle.cell.scene.robot.limits.scaled(cycle.scales.velocity_scale, cycle.scales.acceleration_scale)
        used = replace(limits, acceleration=self._effort * limits.acceleration)
        speed, hindrance = _allowance(jog, cycle, used, room)
        is_resting = not (cycle.start.velocity.any() or cycle.start.acceleration.any())
        for target in dict.fromkeys(share * speed for share in SHARES):
            if is_resting and not target:
                break
            motion = _steered(jog, cycle, used, target)
            if not (objection := _objection(jog, motion, limits, room) or self._refusal(verify, motion)):
                return Steered(motion, target, hindrance)
            hindrance = objection
        return Steered(None, 0.0, hindrance)

    def _room(self, jog: Jog, cycle: Cycle) -> Room:
        """A new direction gets a new anchor if the arm needs one to leave. Each lets it come a little nearer."""
        start = cycle.start.position
        room = Room(cycle.cell.world, cycle.settings, start, self.anchor, cycle.when)
        if jog.speed and (self._direction is None or self._direction @ jog.direction < SAME_DIRECTION):
            self._direction = jog.direction
            if room.anchor is not start and not _serves(room, start):
                room = Room(cycle.cell.world, cycle.settings, start, None, cycle.when)
        self.anchor = room.anchor
        return room

    def _refusal(self, verify: Callable[[Trajectory], object], motion: Trajectory) -> Hindrance | None:
        try:
            verify(motion)
        except PlanningError as error:
            if error.code == Code.LIMIT_EXCEEDED:  # the joints' other limits have been checked, so it is a torque
                self._effort = max(self._effort / 2, GENTLEST)
            return Hindrance(error.code.value, error.message)
        return None


def _serves(room: Room, posture: Array) -> bool:
    """Whether the arm has room at a posture, and to go on from there, by the anchor that it has."""
    if np.abs(room.anchor - posture).max() > ANCHOR_RANGE:
        return False
    rest = hold(room.joint_names, posture)
    return not (room.ahead(rest.times, rest.positions, rest.velocities, rest.accelerations) or room.objection(rest))


def _objection(jog: Jog, motion: Trajectory, limits: Limits, room: Room) -> Hindrance | None:
    """What a jog must keep beyond any motion. The way ahead is not enough, as the arm may be turning into it."""
    if violation := check_rest(motion) or check_rates(motion, limits):
        return Hindrance(violation.code.value, violation.message)
    if jog.link:
        _, jacobians = tip_motion(jog.heading.kinematics, motion.positions)
        if singular_place(jog, motion.positions, jacobians, SINGULAR / 2) is not None:
            return Hindrance("singularity", "the arm is near a singularity")
    if contact := room.objection(motion):
        return Hindrance(Code.COLLISION.value, f"{contact.link} is near {contact.other}")
    return None


def _allowance(jog: Jog, cycle: Cycle, limits: Limits, room: Room) -> Allowance:
    if not jog.speed:
        return Allowance(0.0)
    speed, hindrance = allowance(jog, np.array(cycle.start.position), limits, room)
    top, linear = cycle.scales.max_tool_speed, _tool_speed(jog, cycle)
    if top and speed * linear > top:
        speed, hindrance = top / linear, Hindrance("speed_limit", f"jog_max_speed, {top:g} m/s")
    if cycle.override < 1:
        hindrance = hindrance or Hindrance("speed_limit", f"speed_override, {cycle.override:g}")
    return Allowance(cycle.override * speed, hindrance)


def _tool_speed(jog: Jog, cycle: Cycle) -> float:
    """That of the fastest tip, for a unit of the jog's speed."""
    if jog.link or not cycle.scales.max_tool_speed:
        return float(np.linalg.norm(jog.heading.twist[:3]))
    robot, posture = cycle.cell.scene.robot, cycle.start.position[None]
    jacobians = [tip_motion(robot.kinematics_to(tip), posture)[1][0, :3] for tip in robot.tips]
    return float(np.linalg.norm(np.array(jacobians) @ jog.heading.joints, axis=1).max())


def _steered(jog: Jog, cycle: Cycle, limits: Limits, speed: float) -> Trajectory:
    """The steps divide the time for which it is driven, so that it begins to brake just then."""
    driven = ceil(cycle.drive / STEP)
    step = round(cycle.drive / driven, 6) if speed else STEP
    q, v, a = steer(jog.heading, np.array(cycle.start), speed, limits.rates, step, driven)
    times = np.linspace(0.0, step * (len(q) - 1), len(q)).round(9)
    return Trajectory(cycle.cell.scene.robot.joint_names, times, q, v, a)
