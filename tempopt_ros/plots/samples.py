"""The motions that a figure shows, and their values at the times that it draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.inertia import load_of
from tempopt_ros.collision.scene import Scene
from tempopt_ros.model.goals import Payload
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.plots.story import Scenes, scenes_along
from tempopt_ros.robot.dynamics import Dynamics, Load
from tempopt_ros.robot.kinematics import tip_motion

SAMPLES = 400  # in all, and more where there are many knots


@dataclass(frozen=True)
class Motion:
    """A trajectory, with what it was planned for."""

    trajectory: Trajectory
    name: str = ""
    payload: Payload | None = None
    options: MoveOptions = field(default_factory=MoveOptions)


class SampledMotion(NamedTuple):
    """The arrays have a row for each time. Times count from the start of the first motion."""

    motion: Motion
    scenes: Scenes  # by the trajectory's own times
    time: Array
    position: Array
    velocity: Array
    acceleration: Array
    jerk: Array
    torque: Array
    tool: Array
    tool_speed: Array


def sample(scene: Scene, motions: Sequence[Motion]) -> list[SampledMotion]:
    """One motion after another, with both sides of every knot, where the jerk jumps. `scene` is that at the start."""
    robot, found, start = scene.robot, [], 0.0
    for motion in motions:
        trajectory = motion.trajectory
        knots, count = trajectory.times, SAMPLES // len(motions) // len(trajectory.times) + 4
        times = np.linspace(knots[:-1], knots[1:] - 1e-3 * np.diff(knots), count, axis=1).ravel()
        nudge = np.repeat(1e-4 * np.diff(knots), count)
        q, v, a = trajectory.at(times)
        jerk = (trajectory.at(times + nudge).acceleration - a) / nudge[:, None]
        scenes = scenes_along(scene, trajectory)
        spans = np.split(np.arange(len(times)), np.searchsorted(times, [begin for begin, _ in scenes[1:]]))
        torque = np.empty_like(q)
        for (_, present), rows in zip(scenes, spans, strict=True):
            if len(rows):
                torque[rows] = _dynamics(present, motion.payload).torques(q[rows], v[rows], a[rows])
        torque += robot.limits.damping * v + robot.limits.friction * np.sign(v)
        tips, jacobians = tip_motion(robot.kinematics, q)
        speed = np.linalg.norm(np.einsum("mij,mj->mi", jacobians[:, :3], v), axis=1)
        found.append(SampledMotion(motion, scenes, start + times, q, v, a, jerk, torque, tips[:, :, 3], speed))
        start += trajectory.duration
        scene = scenes[-1][1]
    return found


def _dynamics(scene: Scene, payload: Payload | None) -> Dynamics:
    loads = [load_of(shape, link) for shape, link, _ in scene.attached.values()]
    if payload:
        loads.append(Load(scene.robot.tip, payload.mass, payload.center))
    return Dynamics(scene.robot, loads)
