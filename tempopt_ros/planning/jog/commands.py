"""What a jog asks for, and the heading that this gives the joints."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.planning.jog.steering import Heading
from tempopt_ros.robot.robot import Robot

FASTEST = 100.0  # m/s or rad/s; more is a mistake, and not a wish for full speed
SLOWEST = 1e-6  # less is zero
FULL_ARM = 6  # joints that can give a tool any twist
TURNING_PRIORITY = 0.002  # m for each rad, so that an arm with fewer joints turns its tool rather than veer
SHORTEST_LEVER = 0.01  # m, for an arm whose joints all meet at its tip


class Jog(NamedTuple):
    """A checked command: a direction, and the speed along it."""

    heading: Heading
    speed: float
    link: str  # that a twist is for; empty in a jog by joint
    lever: float = 1.0  # m that a rad counts as: half the arm's length

    @property
    def direction(self) -> Array:
        """Of length 1, unless it is zero."""
        return np.concatenate([self.heading.twist, self.heading.joints])


def by_twist(
    robot: Robot, linear: ArrayLike, angular: ArrayLike, frame: str | Array = "", link: str | None = None
) -> Jog:
    """The velocity of a link's origin and its rate of turning, along the axes of a link or a pose in the root frame.

    The link is by default the tip of the arm that the frame belongs to.
    """
    twist = np.concatenate([_speeds("the linear velocity", linear, 3), _speeds("the angular velocity", angular, 3)])
    if isinstance(frame, str):
        tip = robot.tip_of(frame or robot.root)
        body, axes = robot.links[frame or robot.root]
    else:
        tip, body, axes = robot.tip, 0, frame
    link = link or tip
    kinematics, joints = robot.kinematics_to(link), _own_joints(robot, link)
    direction, speed = _unit((twist.reshape(2, 3) @ axes[:3, :3].T).ravel())
    offsets = kinematics.offsets[[-1, *(each - 1 for each in kinematics.bodies_to(robot.links[link].body)[:-1])]]
    lever = max(float(np.linalg.norm(offsets[:, :, 3], axis=1).sum()) / 2, SHORTEST_LEVER)
    priorities = np.repeat([1.0, lever if len(joints) >= FULL_ARM else TURNING_PRIORITY], 3)
    mobilities = np.zeros(len(robot.joint_names))
    mobilities[joints] = robot.limits.velocity[joints] / robot.limits.velocity[joints].max()
    return Jog(Heading(kinematics, int(body), direction, priorities, mobilities, 0 * mobilities), speed, link, lever)


def by_joint(robot: Robot, velocities: Mapping[str, float]) -> Jog:
    """Joints that are not named keep still. One that is not planned may be named if it is to keep still too."""
    speeds = dict(zip(velocities, _speeds("the velocities", list(velocities.values()), -1), strict=True))
    for name, speed in speeds.items():
        if name not in robot.joint_names and (speed or not robot.has_joint(name)):
            raise robot.not_planned(name)
    direction, speed = _unit(np.array([speeds.get(name, 0.0) for name in robot.joint_names]))
    heading = Heading(robot.kinematics_to(robot.tip), 0, np.zeros(6), np.zeros(6), 0 * direction, direction)
    return Jog(heading, speed, "")


def _speeds(name: str, value: ArrayLike, count: int) -> Array:
    speeds = finite(name, value, count)
    if (highest := np.abs(speeds).max(initial=0.0)) > FASTEST:
        raise PlanningError(Code.INVALID_REQUEST, f"{name} must be at most {FASTEST:g} m/s or rad/s, not {highest:g}")
    return speeds


def _unit(vector: Array) -> tuple[Array, float]:
    length = float(np.linalg.norm(vector))
    return (vector / length, length) if length >= SLOWEST else (np.zeros_like(vector), 0.0)


def _own_joints(robot: Robot, link: str) -> list[int]:
    """Those that move the link. One that carries another arm too is left alone, if the rest will do."""
    if not (joints := robot.joints_to(link)):
        raise PlanningError(Code.INVALID_REQUEST, f"no planned joint moves '{link}'")
    shared = {joint for tip in robot.tips if tip != robot.tip_of(link) for joint in robot.joints_to(tip)}
    own = [joint for joint in joints if joint not in shared]
    return own if len(own) >= FULL_ARM else joints
