"""A depth camera on ~/cloud. Its lane takes the newest cloud, puts it in the scene, and then rests."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
from rclpy.qos import QoSProfile
from sensor_msgs.msg import PointCloud2

from tempopt_ros.arrays import Array
from tempopt_ros.collision.camera_obstacle import NAME, CameraObstacle, CloudOptions
from tempopt_ros.errors import PlanningError
from tempopt_ros.execution.commander import Commander
from tempopt_ros.execution.readings import Readings
from tempopt_ros.execution.requests import Outcome
from tempopt_ros.planning.planner import Planner
from tempopt_ros.ros.cloud_messages import measured_points
from tempopt_ros.ros.conversions import NANO, nanoseconds
from tempopt_ros.ros.frames import Frames
from tempopt_ros.ros.intake import Intake
from tempopt_ros.ros.lanes import Lane
from tempopt_ros.ros.running import RunningNode, best_effort

_REST = 2.0  # times the processor time of a cloud, so that large ones take a third of a core at most
_PATIENCE = 0.3  # s for which a cloud waits for the joint states, and for TF, of its stamp
_RETRY = 0.01  # s
_INSTANTS = np.linspace(-1.0, 1.0, 5)  # at which the arm is removed, as shares of cloud_time_error
_STILL = 0.001  # rad within which postures count as one
_REMINDER = 5.0  # s between log lines about refused clouds


class CloudFeed:
    def __init__(
        self,
        node: RunningNode,
        planner: Planner,
        commander: Commander,
        readings: Readings,
        frames: Frames,
        options: Callable[[], CloudOptions],
    ) -> None:
        self._planner, self._commander, self._readings, self._frames = planner, commander, readings, frames
        self._log, self._options = node.get_logger(), options
        self._obstacle = CameraObstacle(planner.scene)
        self._used: float | None = None  # when the last usable cloud came
        self._free = 0.0  # from when the lane takes the next; 0 until a cloud has come
        self._refusal, self._reported, self._undrawn = "", False, False
        # Converting a cloud is one copy of its bytes, so even a large one need not pause the arm.
        self.lane = Lane(node, intake=Intake(before_large=lambda: None))
        self._topic = node.resolve_topic_name(NAME)
        # Best effort matches every camera, but can lose most large clouds. A reliable camera is heard both ways.
        self._newest = False, 0  # whether the last cloud came reliably, and when it was sent
        for reliable, qos in (False, best_effort(1)), (True, QoSProfile(depth=1)):
            receive = partial(self._receive, reliable)
            node.create_subscription(PointCloud2, NAME, receive, qos, callback_group=self.lane)

    @property
    def problem(self) -> str:
        """Why the scene may be out of date, if it may."""
        now = time.monotonic()
        if self._refusal:
            return f"the last cloud on {self._topic} was refused: {self._refusal}"
        if self._used is not None and now - self._free > self._options().cloud_timeout:
            return f"no cloud has come on {self._topic} for {now - self._used:.1f} s: stale, but its last points stay"
        return ""

    def diagnostics(self) -> dict[str, str]:
        """Nothing, until a cloud has come."""
        if self._used is None and not self._refusal:
            return {}
        return {"cloud": self.problem or "ok", "cloud points": str(self._obstacle.size)}

    def each_second(self) -> None:
        """Report a silence, and have the cloud drawn. Drawing would hold up the checks of a moving arm."""
        problem = self.problem
        if problem and not (self._reported or self._refusal):
            self._log.warning(problem)
        elif self._reported and not problem:
            self._log.info(f"clouds are coming on {self._topic} again")
        self._reported = bool(problem)
        if self._undrawn and not self._commander.moving:
            self._undrawn = False
            self._commander.announce_scene()

    def follow_scene(self) -> None:
        """Call after another change of the scene."""
        if not self._free:
            return
        posture = None
        with suppress(PlanningError):
            posture = self._commander.posture()
        robot = self._planner.robot.with_joints(self._commander.other_joints())
        self._obstacle.follow_scene(robot, posture, self._planner.options.floor)

    def _receive(self, reliable: bool, message: PointCloud2, info: Mapping[str, int]) -> None:
        was_reliable, last_sent = self._newest
        if reliable != was_reliable and info["source_timestamp"] <= last_sent:
            return
        self._newest = reliable, info["source_timestamp"]
        options, began, processor_time = self._options(), time.monotonic(), time.thread_time()
        self._free = np.inf  # a cloud has come, however long it takes
        try:
            self._use(message, options)
            self._used, self._refusal, self._undrawn = time.monotonic(), "", True
        except Exception as error:
            self._refusal = Outcome.of(error).message
            self._log.warning(f"{self.problem}; the points before it stay", throttle_duration_sec=_REMINDER)
        now = time.monotonic()
        self._free = max(began + 1 / options.cloud_rate, now + _REST * (time.thread_time() - processor_time))
        time.sleep(self._free - now)

    def _use(self, message: PointCloud2, options: CloudOptions) -> None:
        points = measured_points(message)
        stamp, frame = nanoseconds(message.header.stamp), message.header.frame_id.removeprefix("/")
        postures, other_joints = self._arm_around(stamp, options.cloud_time_error)
        robot = self._planner.robot.with_joints(other_joints)
        if frame in ("", *robot.links):
            camera = robot.pose(postures[len(postures) // 2], frame or robot.root)
        else:
            camera = self._frames.await_stamped(frame, stamp, _PATIENCE)
        in_root = (camera[:3, :3] @ points.T + camera[:3, 3:]).T
        if np.ptp(postures, axis=0).max() < _STILL:
            postures = postures[:1]
        self._obstacle.update(in_root, robot, list(postures), self._planner.options.floor, options)

    def _arm_around(self, stamp: int, error: float) -> tuple[Array, Mapping[str, float]]:
        """Its postures from `error` before a stamp until as long after, and its other joints. A stamp of 0 is now."""
        log, deadline = self._readings.log, time.monotonic() + _PATIENCE
        while log.newest < stamp + error * NANO and time.monotonic() < deadline:
            time.sleep(_RETRY)
            self._commander.posture()
        with self._commander.lock:
            self._commander.posture()  # which refuses stale joint states
            return log.around(stamp or log.newest, error * _INSTANTS)
