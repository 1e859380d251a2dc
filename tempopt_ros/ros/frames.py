"""Finds frames: the robot's links by its own kinematics, and all others through TF."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from builtin_interfaces.msg import Time as Stamp
from geometry_msgs.msg import Pose, TransformStamped
from rclpy.clock import JumpThreshold
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time
from std_msgs.msg import Header

from tempopt_ros.arrays import Array
from tempopt_ros.collision.scene import Scene
from tempopt_ros.errors import Code, PlanningError, unknown
from tempopt_ros.execution.commander import Commander
from tempopt_ros.ros.conversions import nanoseconds, pose_matrix, position_and_quaternion, xyz, xyzw
from tempopt_ros.ros.running import DISCOVERY

try:
    import tf2_ros
except ImportError:
    tf2_ros = None

_AHEAD = 0.5e9  # ns by which a stamp may be newer than the newest transform, as a goal stamped "now" always is
_RETRY = 0.02  # s
_RESET = JumpThreshold(min_forward=None, min_backward=Duration(nanoseconds=-1), on_clock_change=True)


class Frames:
    def __init__(self, node: Node, scene: Scene, commander: Commander) -> None:
        self._scene, self._commander = scene, commander
        self._heard_by = time.monotonic() + DISCOVERY  # when TF's publishers have been heard
        if tf2_ros:
            self._buffer = tf2_ros.Buffer()
            self._listener = tf2_ros.TransformListener(self._buffer, node)
            # After a simulator's reset, the transforms from before it would stay the newest.
            self._reset = node.get_clock().create_jump_callback(_RESET, post_callback=lambda _: self._buffer.clear())
            self._broadcaster = tf2_ros.StaticTransformBroadcaster(node)
            self._broadcaster.sendTransform(_node_frame(node, scene.robot.root))

    def transform(self, frame: str, stamp: Stamp | None = None) -> Array:
        """The pose of a frame in the root frame, 4 x 4. Moving links are taken where they are measured to be."""
        robot, frame = self._scene.robot, frame.removeprefix("/")
        if frame in ("", robot.root):
            return np.eye(4)
        if frame in robot.links:
            robot = robot.with_joints(self._commander.other_joints())
            return robot.pose(self._commander.posture(), frame) if robot.links[frame].body else robot.fixed_frame(frame)
        return self._look_up(frame, nanoseconds(stamp) if stamp else 0, _AHEAD)

    def await_stamped(self, frame: str, stamp: int, patience: float) -> Array:
        """The pose of a TF frame at that very time in ns, waited for `patience` seconds. Not for the main lane."""
        return _retried(partial(self._look_up, frame, stamp, 0), max(time.monotonic() + patience, self._heard_by))

    def _look_up(self, frame: str, wanted: int, ahead: float) -> Array:
        """The newest transform stands for one that is wanted up to `ahead` ns later."""
        robot = self._scene.robot
        refusal = unknown("frame", frame, robot.links, Code.UNKNOWN_FRAME)
        if not tf2_ros:
            raise PlanningError(refusal.code, f"{refusal} (other frames need tf2_ros, which is not installed)")
        try:
            found = self._buffer.lookup_transform(robot.root, frame, Time())
            newest = nanoseconds(found.header.stamp)
            if wanted > 0 and newest and not 0 <= wanted - newest <= ahead:
                found = self._buffer.lookup_transform(robot.root, frame, Time(nanoseconds=wanted))
        except (tf2_ros.TransformException, ValueError) as error:
            raise PlanningError(refusal.code, f"{refusal} (TF: {error!s:.300})") from None
        return pose_matrix(frame, xyz(found.transform.translation), xyzw(found.transform.rotation), refusal.code)

    def await_transform(self, frame: str, stamp: Stamp | None = None) -> Array:
        """As `transform`, for a message that may be older than the listener. Not for the main lane, which reads TF."""
        return _retried(partial(self.transform, frame, stamp), self._heard_by)

    def posture(self) -> Array:
        """The arm's posture, with the scene told where the other joints are: a finger may be what holds an object."""
        self._scene.robot = self._scene.robot.with_joints(self._commander.other_joints())
        return self._commander.posture()

    def resolve(self, header: Header, pose: Pose) -> tuple[Array, Array]:
        """A stamped pose as a position and a quaternion in the root frame."""
        frame = self.transform(header.frame_id, header.stamp)
        return position_and_quaternion(frame @ pose_matrix("the pose", xyz(pose.position), xyzw(pose.orientation)))


def _retried(look_up: Callable[[], Array], deadline: float) -> Array:
    while tf2_ros and time.monotonic() < deadline:
        with suppress(PlanningError):
            return look_up()
        time.sleep(_RETRY)
    return look_up()


def _node_frame(node: Node, root: str) -> TransformStamped:
    """A frame at the root link that has the node's name, so that one RViz configuration suits every robot."""
    name = node.get_fully_qualified_name().removeprefix("/")
    return TransformStamped(header=Header(frame_id=root), child_frame_id=name)
