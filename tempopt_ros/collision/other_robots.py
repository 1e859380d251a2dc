"""Another robot and its trajectory, as an obstacle. Each body gets a track that is proved to be near its motion."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.arm import Attachment
from tempopt_ros.collision.movers import MAX_TIME, Uncertainty, check_uncertainty, knots_through, within
from tempopt_ros.collision.shapes import Compound, Shape, solid_tree
from tempopt_ros.collision.trees import Records, Tree
from tempopt_ros.compiled import kernel
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.robot.kinematics import Kinematics, place_bodies
from tempopt_ros.robot.robot import Robot, Solid

ERROR = 1e-3  # m by which a point on a body's track may differ from its true place
MAX_KNOTS = 1_500_000  # of all bodies together, which is 240 MB, or about ten minutes of an arm at full speed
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


@dataclass(frozen=True, eq=False)
class OtherRobot:
    """It stands at the trajectory's start until its `start_time`, and at its end afterwards."""

    robot: Robot
    trajectory: Trajectory
    attached: Mapping[str, Attachment] = field(default_factory=dict)
    uncertainty: Uncertainty | None = None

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
        vars(self).update(trajectory=_checked(self.trajectory, self.robot), attached=dict(held))
        if (count := self._counts.sum() * len(self._bodies)) > MAX_KNOTS:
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
        (frames,) = _frames(self.robot.kinematics, self.trajectory.at([time - self.trajectory.start_time]).position)
        poses = np.concatenate([frames, np.tile([[[0.0, 0.0, 0.0, 1.0]]], (len(frames), 1, 1))], axis=1)
        return Compound([piece.transformed(poses[body]) for body, own in self._bodies.items() for piece in own])

    def frames(self) -> Iterator[tuple[Shape, Records]]:
        """Each rigid part, placed in a frame, with the knots which that follows."""
        return zip(map(Compound, self._bodies.values()), self._knots, strict=True)

    @cached_property
    def _bodies(self) -> dict[int, list[Shape]]:
        links = self.robot.links
        bodies: dict[int, list[Shape]] = defaultdict(list)
        for index, solid in enumerate(self.robot.solids):
            body, offset = links[solid.link]
            bodies[body].append(LinkSolid(self.robot, index).transformed(offset @ solid.placement))
        for shape, link, _ in self.attached.values():
            bodies[links[link].body] += shape.transformed(links[link].offset).pieces()
        return bodies

    @cached_property
    def _knots(self) -> list[Records]:
        from scipy.spatial.transform import Rotation  # slow to import, and seldom needed

        trajectory = self.trajectory
        places = np.append(0, self._counts.cumsum())
        times = np.interp(np.arange(places[-1] + 1), places, trajectory.times)
        times = np.unique(trajectory.start_time + times)  # a late clock cannot tell the closest apart
        frames = _frames(self.robot.kinematics, trajectory.at(times - trajectory.start_time).position)
        own = (frames[:, body] for body in self._bodies)
        return [knots_through(times, each[:, :, 3], Rotation.from_matrix(each[:, :, :3]).as_quat()) for each in own]

    @cached_property
    def _counts(self) -> np.ndarray:
        """The knots for each step. A point and its stand-in each stray from their common chord by an eighth of a bend.

        A bend is the second derivative in the step's share, and is bounded joint by joint from each body to the root.
        """
        kinematics, curves = self.robot.kinematics, self.trajectory.control_points
        values = curves @ kinematics.coupling().T
        extents, rates, changes = (np.abs(np.diff(values, order, axis=1)).max(axis=1) for order in range(3))
        rates, changes, worst = 5 * rates, 20 * changes, np.zeros(len(curves))
        for body, pieces in self._bodies.items():
            lever = size = max(map(_reach, pieces))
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
    if any(action.kind != "event" for action in trajectory.actions):
        raise _refusal("the other robot grips or releases; give it the trajectory without actions, and `attached`")
    times = finite("the other robot's times", trajectory.times, -1)
    if not len(times) or times[0] != 0 or (np.diff(times) <= 0).any() or times[-1] > MAX_TIME:
        raise _refusal("the other robot's times must rise strictly from 0")
    order = [list(trajectory.joint_names).index(name) for name in names]
    arrays = (finite(f"the other robot's {each}", getattr(trajectory, each), len(times), len(names)) for each in _STATE)
    q, v, a = (np.ascontiguousarray(each[:, order]) for each in arrays)
    return Trajectory(
        names, times, q, v, a, start_time=within("start_time", trajectory.start_time, -MAX_TIME, MAX_TIME)
    )


@kernel
def _frames(kinematics: Kinematics, postures: Array) -> Array:
    frames = np.empty((len(postures), len(kinematics.drives) + 2, 3, 4))
    for index in range(len(postures)):
        place_bodies(kinematics, postures[index], frames[index])
    return frames


def _refusal(message: str) -> PlanningError:
    return PlanningError(Code.INVALID_REQUEST, message)
