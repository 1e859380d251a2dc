"""Random requests with one constraint among obstacles, each feasible by construction, and independent checks."""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import oracle
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from tempopt_ros import Box, Constraint, Hold, Inside, JointGoal, LookAt, Plane, Scene, Sphere, Upright
from tempopt_ros.model.trajectory import polyline
from tempopt_ros.planning.search.tracing import follow
from tempopt_ros.robot.pose_error import AXIS, PoseTarget

ROOM = 0.02  # m between the witness and each obstacle or face


class Request(NamedTuple):
    start: np.ndarray
    goal: Any
    constraint: Any
    holds: Callable[[np.ndarray], bool]  # of the postures of a motion, by Pinocchio's kinematics
    obstacles: dict


def _swung(robot, random):
    """A smooth way with a bend in it, as the first joint turns by 1 to 2.5 rad."""
    knots = robot.home + random.uniform(-0.5, 0.5, (3, len(robot.home)))
    knots[:, 0] += random.choice([-1, 1]) * random.uniform(0.5, 1.25) * np.array([-1, 0, 1])
    return CubicSpline([0, 0.5, 1], knots)(np.linspace(0, 1, 60)).clip(robot.limits.lower, robot.limits.upper)


def _aimed(robot, way, axes):
    """The tool's positions along a way, with its axis along the given ones, as far as the arm can follow."""
    positions, _ = oracle.tool_poses(robot, way)
    rotations = [Rotation.align_vectors([axis], [[0, 0, 1]])[0].as_matrix() for axis in axes(positions)]
    postures = follow(robot, way[0], [PoseTarget(*pose, AXIS) for pose in zip(positions, rotations, strict=True)])
    return postures if len(postures) == len(way) else None


def _angles(directions, others):
    cosines = (directions * others).sum(axis=-1) / np.linalg.norm(others, axis=-1)
    return np.arccos(cosines.clip(-1, 1))


def upright(robot, way, random):
    angle, first = random.uniform(0.03, 0.3), oracle.tool_poses(robot, way[0])[1][0, :, 2]

    def holds(postures):
        axes = oracle.tool_poses(robot, postures)[1][:, :, 2]
        return _angles(axes, axes[0]).max() <= angle

    return _aimed(robot, way, lambda positions: [first] * len(positions)), Upright(angle), holds


def look_at(robot, way, random):
    (position,), (rotation,) = oracle.tool_poses(robot, way[0])
    angle, point = random.uniform(0.03, 0.3), position + random.uniform(0.4, 1.0) * rotation[:, 2]

    def holds(postures):
        positions, rotations = oracle.tool_poses(robot, postures)
        return _angles(rotations[:, :, 2], point - positions).max() <= angle

    return _aimed(robot, way, lambda positions: point - positions), LookAt(point, angle), holds


def inside(robot, way, random):
    """The tightest box, sphere or half-space about the way, at a random angle."""
    positions, turn = oracle.tool_poses(robot, way)[0], Rotation.from_quat(random.normal(size=4))
    local = turn.inv().apply(positions)
    lowest, highest = local.min(axis=0) - ROOM, local.max(axis=0) + ROOM
    center = turn.apply((lowest + highest) / 2)
    radius = np.linalg.norm(positions - center, axis=1).max() + ROOM
    shape, contains = [
        (
            Box(highest - lowest, position=center, orientation=turn.as_quat()),
            lambda _, x: (lowest <= x) & (x <= highest),
        ),
        (Sphere(radius, position=center), lambda points, _: np.linalg.norm(points - center, axis=1) <= radius),
        (Plane(position=turn.apply(highest), orientation=turn.as_quat()), lambda _, x: x[:, 2] <= highest[2]),
    ][random.integers(3)]

    def holds(postures):
        points, _ = oracle.tool_poses(robot, postures)
        return contains(points, turn.inv().apply(points)).all()

    return way, Inside(shape), holds


def hold(robot, way, random):
    joints = random.choice(np.arange(1, len(robot.home)), random.integers(1, 3), replace=False)
    way[:, joints] = way[0, joints]
    return way, Hold([robot.joint_names[j] for j in joints]), lambda q: np.ptp(q[:, joints], axis=0).max() < 1e-9


def own(robot, way, random):
    """The height of a point 10 cm beyond the tool stays in a band."""

    def height(positions, rotations):
        return positions[:, 2] + 0.1 * rotations[:, 2, 2]

    heights = height(*oracle.tool_poses(robot, way))
    lowest, highest = heights.min() - ROOM, heights.max() + ROOM

    def holds(postures):
        found = height(*oracle.tool_poses(robot, postures))
        return lowest <= found.min() and found.max() <= highest

    return way, Constraint(height, lowest, highest, robot.tip), holds


KINDS = {"Upright": upright, "LookAt": look_at, "Inside": inside, "Hold": hold, "Constraint": own}


def random_request(robot, kind, seed):
    """Up to six boxes stand near the straight way, wherever the witness leaves room. Odd seeds have a pose goal."""
    random, scene = np.random.default_rng(seed), Scene(robot)
    for _ in count():
        way, constraint, holds = KINDS[kind](robot, _swung(robot, random), random)
        if (
            way is not None
            and holds(way)
            and not scene.world().first_contact(witness := polyline(robot.joint_names, way))
        ):
            break
    obstacles = {}
    for number in range(30):
        beside = robot.pose(way[0] + random.uniform(0.2, 0.8) * (way[-1] - way[0]))[:3, 3] + random.normal(0, 0.1, 3)
        size, place = random.uniform(0.05, 0.2, 3), {"position": beside, "orientation": random.normal(size=4)}
        scene.add("trial", Box(size + 2 * ROOM, **place))
        if len(obstacles) < 6 and not scene.world().first_contact(witness):
            obstacles[f"box {number}"] = Box(size, **place)
    goal = oracle.pose_goal(robot, way[-1]) if seed % 2 else JointGoal(way[-1])
    return Request(way[0], goal, constraint, holds, obstacles)


def set_scene(planner, request):
    planner.scene.clear()
    for name, box in request.obstacles.items():
        planner.scene.add(name, box)
    planner.scene.world()
