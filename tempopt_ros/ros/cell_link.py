"""Tells other planners what this arm does, on `~/cell`, and listens to those that are its `neighbours`."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from rclpy.qos import QoSProfile
from rclpy.time import Time
from sensor_msgs.msg import JointState
from tempopt_interfaces.msg import CellMember

from tempopt_ros.arrays import Array
from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.scene import Scene
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.execution.commander import Commander
from tempopt_ros.execution.neighbours import Arm, Neighbours, moving_links, sibling
from tempopt_ros.execution.requests import Outcome
from tempopt_ros.execution.turns import Bid
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros import conversions
from tempopt_ros.ros.lanes import Lane
from tempopt_ros.ros.running import RunningNode
from tempopt_ros.ros.rviz.drawing import carried
from tempopt_ros.ros.scene_messages import assembled, entries_of, pose_from, pose_message, shape_from

_HEARTBEAT = 0.1  # s
_NEWEST = QoSProfile(depth=1)


def check_cell(node: RunningNode, settings: Mapping[str, Any]) -> None:
    _cell_pose(settings["cell_pose"])
    if _neighbour_names(node, settings) and not settings["cell_pose"]:
        raise PlanningError(Code.INVALID_REQUEST, "with `neighbours`, set `cell_pose` to where this robot stands")


def _cell_pose(given: Sequence[Any]) -> Array:
    numbers = finite("cell_pose", given or (0, 0, 0), -1)
    if len(numbers) not in (3, 7):
        raise PlanningError(Code.INVALID_REQUEST, f"cell_pose is x, y, z and perhaps a quaternion, not {given!r:.80}")
    turn = numbers[3:] if len(numbers) == 7 else (0, 0, 0, 1)
    return conversions.pose_matrix("cell_pose", numbers[:3], turn, Code.INVALID_REQUEST)


def _neighbour_names(node: RunningNode, settings: Mapping[str, Any]) -> list[str]:
    """In full. One without a leading slash is in this node's namespace."""
    try:
        return [node.resolve_topic_name(name, only_expand=True) for name in settings["neighbours"] if name != ""]
    except Exception as error:
        raise PlanningError(Code.INVALID_REQUEST, f"neighbours must be the names of nodes: {error!s:.200}") from None


class CellLink:
    """It has a lane of its own, so that no large message makes this planner seem silent."""

    def __init__(self, node: RunningNode, scene: Scene, commander: Commander, settings: Mapping[str, Any]) -> None:
        self._node, self._scene, self._commander, self._settings = node, scene, commander, settings
        self.lane, self._pose = Lane(node), _cell_pose(settings["cell_pose"])
        self._name = node.get_fully_qualified_name()
        self.neighbours = Neighbours(
            self._name, _neighbour_names(node, settings), scene, commander.clock, lambda: commander.options
        )
        commander.share_cell(self.neighbours, partial(self.lane.post, self._publish))
        self._told: tuple[tuple[object, ...], CellMember] = (), CellMember()
        self._revisions: dict[str, int] = {}
        self._robots: dict[str, tuple[object, Robot, frozenset[str]]] = {}
        self._publisher = node.create_publisher(CellMember, "~/cell", _NEWEST)
        for name in self.neighbours.names:
            hear = partial(self._hear, name)
            node.create_subscription(CellMember, f"{name}/cell", hear, _NEWEST, callback_group=self.lane)
        node.every(_HEARTBEAT, self._beat, self.lane)

    def _beat(self) -> None:
        self._publish()
        self._update_scene()

    def _update_scene(self) -> None:
        if self.neighbours.outdated:
            end = self._commander.begin_scene_update()
            try:
                self.neighbours.update()
            finally:
                end()

    def _publish(self) -> None:
        """Nothing is sent while the arm's state is lost, so the others then treat it as uncertain."""
        news, clock = self._commander.announcer.news, self._commander.clock
        if not (news and self._publisher.get_subscription_count()):
            return
        message, bid = self._about(news[0]), news[1]
        message.ticket, message.blocked_by = bid.ticket, sorted(bid.blocked_by)
        message.neighbours, message.tickets = list(bid.echoes), list(bid.echoes.values())
        message.delays = list(map(self.neighbours.delay, bid.echoes))
        message.stamp = Time(nanoseconds=max(clock.stamp_of(clock()), 0)).to_msg()
        self._publisher.publish(message)

    def _about(self, trajectory: Trajectory) -> CellMember:
        robot, held = self._scene.robot, tuple(self._scene.attached.values())
        others = self._commander.other_joints()
        joints = {name: round(others[name], 3) for name in others if name not in self.neighbours.joints}
        if (subject := (trajectory, tuple(id(each.shape) for each in held), joints)) != self._told[0]:
            stamp = max(self._commander.clock.stamp_of(trajectory.start_time), 0)
            message = CellMember(name=self._name, revision=time.time_ns(), urdf=robot.urdf, tips=_flanges(robot))
            message.root = pose_message(self._pose)
            message.trajectory = conversions.trajectory_message(trajectory, stamp)
            message.other_joints = JointState(name=list(joints), position=list(joints.values()))
            for number, (shape, link, _) in enumerate(carried(robot, held)):
                message.attached.extend(entries_of(str(number), shape, "", link=link))
            self._told = subject, message
        return self._told[1]

    def _hear(self, name: str, message: CellMember) -> None:
        sent = self._commander.clock.time_of(conversions.nanoseconds(message.stamp))
        delays = dict(zip(message.neighbours, message.delays, strict=False))
        self.neighbours.compare_clocks(name, sent, delays.get(self._name, 0.0))
        if self._revisions.get(name) == message.revision:
            self.neighbours.hear(name)
            self._update_scene()
        else:
            self._hear_arm(name, message)
        echoes = dict(zip(message.neighbours, message.tickets, strict=False))
        self._commander.hear_bid(name, Bid(message.ticket, echoes, frozenset(message.blocked_by)))

    def _hear_arm(self, name: str, message: CellMember) -> None:
        self._revisions[name], end = message.revision, self._commander.begin_scene_update()
        try:
            self.neighbours.hear(name, self._arm(name, message))
            self.neighbours.update()
        except Exception as error:
            cause = Outcome.of(error).message
            self._node.get_logger().warning(f"what {name} says cannot be used: {cause}", throttle_duration_sec=10)
            self.neighbours.lose(name, cause)
            self.neighbours.update()
        finally:
            end()

    def _arm(self, name: str, message: CellMember) -> Arm:
        clock, trajectory = self._commander.clock, conversions.trajectory_from(message.trajectory)
        start_time = clock.time_of(conversions.nanoseconds(message.trajectory.header.stamp))
        others = dict(zip(message.other_joints.name, message.other_joints.position, strict=False))
        parts = defaultdict(list)
        for entry in message.attached:
            parts[entry.name, entry.link].append(shape_from(entry))
        attached = {key: Attachment(assembled(shapes), link, frozenset()) for (key, link), shapes in parts.items()}
        robot, links = self._robot(name, message)
        return Arm(robot.with_joints(others), replace(trajectory, start_time=start_time), attached, links)

    def _robot(self, name: str, message: CellMember) -> tuple[Robot, frozenset[str]]:
        """With the links of this planner's own robot that it moves."""
        key = message.urdf, message.tips, message.root, message.trajectory.joint_names
        if name not in self._robots or self._robots[name][0] != key:
            load = partial(Robot.from_xml, message.urdf, message.tips, package_dirs=self._settings["package_dirs"])
            robot = load()
            if held := [joint for joint in robot.joint_names if joint not in message.trajectory.joint_names]:
                robot = load(hold=held)
            pose = np.linalg.inv(self._pose) @ pose_from("its cell_pose", message.root)
            if np.allclose(pose, np.eye(4)) and message.urdf == self._scene.robot.urdf:
                self._robots[name] = key, sibling(self._scene.robot, robot), moving_links(robot)
            else:
                self._robots[name] = key, robot.placed(*conversions.position_and_quaternion(pose)), frozenset()
        return self._robots[name][1:]


def _flanges(robot: Robot) -> list[str]:
    """The URDF's links that carry its tips."""
    flanges = []
    for link in robot.tips:
        while link in robot.description.tools:
            link = robot.description.joints[link].parent
        flanges.append(link)
    return flanges
