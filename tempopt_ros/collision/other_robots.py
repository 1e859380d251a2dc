"""Another robot and its trajectory, as an obstacle. Each body gets a track that is proved to be near its motion."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.movers import MAX_TIME, Uncertainty, check_uncertainty, knots_through, within
from tempopt_ros.collision.shapes import Compound, Shape, solid_tree
from tempopt_ros.collision.trees import Records, Tree
from tempopt_ros.compiled import kernel
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.robot.kinematics import Kinematics, place_bodies
from tempopt_ros.robot.robot import Robot, Solid

ERROR = 1e-3  # m by which a point on a body's track may differ from its true place
MAX_KNOTS = 1_500_000  # of all bodies together, which is 240 MB, or about ten minutes of an arm at full speed
TIME_DECIMALS = 6  # of a second; between knots that are any closer, rounding would read as speed
_STATE = "positions", "velocities", "accelerations"


@dataclass(frozen=True, eq=False)
class LinkSolid(Shape):
    """One of a robot's solids, at a pose of its own."""

    robot: Robot
    index: int

    @property
    def solid(self) -> Solid:
        return self.robot.solids[self.index]

    def _grow(self) -> Tree:
        return solid_tree(self.solid)


class _Grasp(NamedTuple):
    """An object goes with a body between two times of the trajectory."""

    begin: float
    end: float
    body: int
    pose: Array  # of the object's frame on that body


@dataclass(frozen=True, eq=False)
class OtherRobot:
    """It stands at the trajectory's start until its `start_time`, and at its end afterwards.

    It holds the `attached` objects at first, and may grip any of the `loose` ones. Its gripper counts as being at all
    of the trajectory's openings at once.
    """

    robot: Robot
    trajectory: Trajectory
    attached: Mapping[str, Attachment] = field(default_factory=dict)
    uncertainty: Uncertainty | None = None
    loose: Mapping[str, Shape] = field(default_factory=dict)

    error = ERROR

    def __post_init__(self) -> None:
        check_uncertainty(self.uncertainty)
        if not isinstance(self.robot, Robot) or not self.robot.solids:
            raise _refusal(f"add_robot needs a Robot that has collision geometry, not {self.robot!r:.80}")
        held = self.attached
        if not isinstance(held, Mapping) or not all(
            isinstance(each, Attachment) and each.link in self.robot.links for each in held.values()
        ):
            raise _refusal(f"attached must be the `attached` of that robot's own scene, not {held!r:.80}")
        trajectory = _checked(self.trajectory, self.robot)
        loose = {name: self.loose[name] for _, _, name, *_ in trajectory.actions if name in self.loose}
        vars(self).update(trajectory=trajectory, attached=dict(held), loose=loose)
        if (count := self._counts.sum() * (len(self._bodies) + len(self._loads))) > MAX_KNOTS:
            raise _refusal(f"the other robot's motion is {count / MAX_KNOTS:.2g} times too long; give a part of it")

    @property
    def shape(self) -> Shape:
        return self.at(self.trajectory.start_time)

    @property
    def end(self) -> float:
        """The time from which it is an obstacle like any other."""
        return np.inf if self.uncertainty else self.trajectory.start_time + self.trajectory.duration

    def at(self, time: float) -> Shape:
        """Where it is predicted to be at a time of the scene."""
        frames = self.poses(np.array([time - self.trajectory.start_time]))
        return Compound([piece.transformed(poses[0]) for shape, poses in frames for piece in shape.pieces()])

    def frames(self) -> Iterator[tuple[Shape, Records]]:
        """Each rigid part, placed in a frame, with the knots which that follows."""
        return iter(self._tracks)

    def poses(self, times: Array) -> Iterator[tuple[Shape, Array]]:
        """Each rigid part, with the 4 x 4 pose of its frame at some times of the trajectory."""
        frames = self._frames_at(times)
        yield from ((Compound(pieces), frames[:, body]) for body, pieces in self._bodies.items())
        for shape, grasps in self._loads.values():
            poses = np.empty((len(times), 4, 4))
            for number, (begin, end, body, pose) in enumerate(grasps):
                own = (times >= begin) | (number == 0)
                poses[own] = self._frames_at(np.clip(times[own], begin, end))[:, body] @ pose
            yield shape, poses

    def _frames_at(self, times: Array) -> Array:
        poses = np.tile(np.eye(4), (len(times), len(self.robot.kinematics.drives) + 2, 1, 1))
        poses[:, :, :3] = _frames(self.robot.kinematics, self.trajectory.at(times).position)
        return poses

    @cached_property
    def _bodies(self) -> dict[int, list[Shape]]:
        robots = [self.robot]
        for action in self.trajectory.actions:
            robots.append(robots[-1].with_joints(action.joints))
        bodies: dict[int, list[Shape]] = defaultdict(list)
        for index, solid in enumerate(self.robot.solids):
            offsets = {(offset := robot.links[solid.link].offset).tobytes(): offset for robot in robots}
            own = (LinkSolid(self.robot, index).transformed(offset @ solid.placement) for offset in offsets.values())
            bodies[self.robot.links[solid.link].body] += own
        return bodies

    @cached_property
    def _loads(self) -> dict[str, tuple[Shape, list[_Grasp]]]:
        """What it holds at any time, placed in a frame of its own, and how that frame is carried."""
        links, tip = self.robot.links, self.robot.tip
        loads = {name: (shape, [_Grasp(0.0, np.inf, *links[link])]) for name, (shape, link, _) in self.attached.items()}
        for action in (each for each in self.trajectory.actions if each.kind != "event"):
            time, name, (frames,) = action.time, action.name, self._frames_at(np.array([action.time]))
            if name not in loads and name in self.loose:
                shape = self.loose[name]
                loads[name] = shape.moved((0, 0, 0), (0, 0, 0, 1)), []
            grasps = loads[name][1] if name in loads else None
            if grasps is None or (action.kind == "release") != bool(grasps and grasps[-1].end == np.inf):
                needs = "it must stand still in this scene, or be `attached` at first"
                raise _refusal(f"the other robot cannot {action.kind} {name!r:.80}: {needs}")
            if action.kind == "release":
                grasps[-1] = grasps[-1]._replace(end=time)
                continue
            lies = self.loose[name].pose if not grasps else self._left_by(grasps[-1])
            body = links[action.link or tip].body
            grasps.append(_Grasp(time, np.inf, body, np.linalg.inv(frames[body]) @ lies))
        return loads

    def _left_by(self, grasp: _Grasp) -> Array:
        return self._frames_at(np.array([grasp.end]))[0, grasp.body] @ grasp.pose

    @cached_property
    def _tracks(self) -> list[tuple[Shape, Records]]:
        from scipy.spatial.transform import Rotation  # slow to import, and seldom needed

        trajectory = self.trajectory
        places = np.append(0, self._counts.cumsum())
        times = np.interp(np.arange(places[-1] + 1), places, trajectory.times)
        times = np.append(times, [action.time for action in trajectory.actions])
        times = np.unique((trajectory.start_time + times).round(TIME_DECIMALS))
        return [
            (shape, knots_through(times, poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat()))
            for shape, poses in self.poses(times - trajectory.start_time)
        ]

    @cached_property
    def _counts(self) -> np.ndarray:
        """The knots for each step. A point and its stand-in each stray from their common chord by an eighth of a bend.

        A bend is the second derivative in the step's share, and is bounded joint by joint from each body to the root.
        """
        kinematics, curves = self.robot.kinematics, self.trajectory.control_points
        values = curves @ kinematics.coupling().T
        extents, rates, changes = (np.abs(np.diff(values, order, axis=1)).max(axis=1) for order in range(3))
        rates, changes, worst = 5 * rates, 20 * changes, np.zeros(len(curves))
        reaches = [(body, max(map(_reach, pieces))) for body, pieces in self._bodies.items()]
        for shape, grasps in self._loads.values():
            size = max(map(_reach, shape.pieces()), default=0.0)
            reaches += [(grasp.body, size + float(np.linalg.norm(grasp.pose[:3, 3]))) for grasp in grasps]
        for body, size in reaches:
            lever = size
            travel = bend = turn = 0 * worst
            for j in (each - 1 for each in kinematics.bodies_to(body)):
                if kinematics.drives["turn"][j]:
                    bend = bend + lever * changes[:, j] + rates[:, j] * (lever * rates[:, j] + 2 * travel)
                    travel, turn = travel + lever * rates[:, j], turn + rates[:, j]
                else:
                    bend, travel, lever = bend + changes[:, j], travel + rates[:, j], lever + extents[:, j]
                lever = lever + np.linalg.norm(kinematics.offsets[j, :, 3])
            worst = np.maximum(worst, bend + size * turn**2)
        return np.ceil(np.clip(np.sqrt(worst / (8 * ERROR)), 1, 2 * MAX_KNOTS)).astype(np.int64)


def _reach(piece: Shape) -> float:
    """From the origin of the frame that it is placed in."""
    x, y, z, radius = piece.tree().nodes[0][["x", "y", "z", "radius"]].item()
    return float(np.linalg.norm(piece.tree_pose()[:3] @ [x, y, z, 1.0]) + radius)


def _checked(trajectory: Trajectory, robot: Robot) -> Trajectory:
    """A copy of its curve, with the joints in the robot's order."""
    names = robot.joint_names
    if not isinstance(trajectory, Trajectory) or sorted(trajectory.joint_names) != sorted(names):
        raise _refusal(f"the other robot needs a Trajectory of the joints {', '.join(names)}")
    actions = tuple(trajectory.actions)
    if not all(
        isinstance(each, Action) and each.link in ("", *robot.links) and not any(each.velocity) for each in actions
    ):
        raise _refusal("the other robot's actions must be done at rest, with links of its own")
    if (
        np.diff(finite("the times of the other robot's actions", [0.0, *(each.time for each in actions)], -1)) < 0
    ).any():
        raise _refusal("the other robot's actions must be in their order")
    times = finite("the other robot's times", trajectory.times, -1)
    if not len(times) or times[0] != 0 or (np.diff(times) <= 0).any() or times[-1] > MAX_TIME:
        raise _refusal("the other robot's times must rise strictly from 0")
    order = [list(trajectory.joint_names).index(name) for name in names]
    arrays = (finite(f"the other robot's {each}", getattr(trajectory, each), len(times), len(names)) for each in _STATE)
    q, v, a = (np.ascontiguousarray(each[:, order]) for each in arrays)
    return Trajectory(
        names,
        times,
        q,
        v,
        a,
        actions=actions,
        start_time=within("start_time", trajectory.start_time, -MAX_TIME, MAX_TIME),
    )


@kernel
def _frames(kinematics: Kinematics, postures: Array) -> Array:
    frames = np.empty((len(postures), len(kinematics.drives) + 2, 3, 4))
    for index in range(len(postures)):
        place_bodies(kinematics, postures[index], frames[index])
    return frames


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)
