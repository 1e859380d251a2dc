"""Lines and arcs that can be followed, as each is made from postures that do. Only Pinocchio finds those."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import oracle
import pinocchio as pin
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from witnesses import NoWitness

from tempopt_ros import Planner, PlanningError, PoseGoal, Scene, Sphere
from tempopt_ros.model.trajectory import polyline

LONGEST_STEP, SHORTEST_STEP = 2.0**-5, 2.0**-13  # shares of the way
JUMP = 0.05  # rad from one posture to the next
ROOM = 1e-3  # rad that a witness keeps from the joints' limits
MISS = 3e-4, 3e-3  # m and rad by which a witness may be off its path
LEVER = 0.1  # m that count as much as a radian


class Case(NamedTuple):
    postures: np.ndarray
    goal: PoseGoal
    obstacles: tuple = ()

    def plan(self, planner):
        planner.scene.clear()
        for number, shape in enumerate(self.obstacles):
            planner.scene.add(f"ball {number}", shape)
        return planner.plan(self.postures[0], self.goal)


def line_case(robot, kind, seed, **keywords):
    """`kind` is one of the functions below."""
    random = np.random.default_rng(seed)
    while True:
        with suppress(NoWitness):
            case = kind(robot, random, **keywords)
            limits = robot.limits
            is_in_range = (limits.lower <= case.postures).all() and (case.postures <= limits.upper).all()
            if is_in_range and not _touches(robot, case.postures):
                return case


def swinging(robot, random, length=0.5, turn=0.8):
    """A line or an arc, on which any spare freedom is used at random."""
    start = _posture(robot, random)
    (position,), (rotation,) = oracle.tool_poses(robot, start)
    way, turn = _direction(random) * random.uniform(0.5, 1) * length, _direction(random) * random.choice([0, turn])
    axis = np.cross(way, _direction(random))
    sweep = axis / np.linalg.norm(axis) * random.uniform(0.5, 5)
    is_arc, is_oriented = random.random() < 0.15, len(start) >= 6 and random.random() < 0.95

    def pose_at(share):
        offset = (pin.exp3(share * sweep) @ way - way) / 3 if is_arc else share * way
        return position + offset, pin.exp3(share * turn) @ rotation if is_oriented else None

    postures = _traced(robot, start, pose_at, drift=random.normal(0, 2, len(start)))
    keywords = {"arc": pose_at(0.5)[0]} if is_arc else {"line": True}
    return Case(postures, oracle.pose_goal(robot, postures[-1], is_oriented, **keywords))


def turning(robot, random):
    """For an arm with too few joints to turn the tool evenly. The witness nearly does, and the goal is rounded."""
    start = _posture(robot, random)
    (position, end), (rotation, last) = oracle.tool_poses(robot, [start, start + random.uniform(-0.5, 0.5, len(start))])
    turn = pin.log3(last @ rotation.T)
    postures = _traced(
        robot,
        start,
        lambda share: (position + share * (end - position), pin.exp3(share * turn) @ rotation),
        lever=0.005,
        most_miss=(MISS[0], 0.1),
    )
    turns = Rotation.from_matrix(oracle.tool_poses(robot, postures)[1])
    angles = (turns * turns[0].inv()).magnitude() + (turns * turns[-1].inv()).magnitude()
    if angles.max() > angles[0] + 0.025:
        raise NoWitness
    exact = oracle.pose_goal(robot, postures[-1])
    typed = Rotation.from_rotvec(9e-4 * _direction(random)) * turns[-1]
    return Case(postures, PoseGoal(exact.position.round(3), typed.as_quat(), line=True))


def blocked(robot, random, gap=0.01):
    """The same, with balls in the way of what is planned without them, and at least `gap` from the witness."""
    case, planner = swinging(robot, random), Planner(robot, timeout=60)
    if _touches(robot, case.postures):
        raise NoWitness
    swept = KDTree(_skeleton(robot, case.postures))
    with suppress(PlanningError):
        for _ in range(3):
            plain = case.plan(planner)
            postures = plain.at(np.linspace(0, plain.duration, 20)).position
            points = random.choice(_skeleton(robot, postures), 300) + random.normal(0, 0.03, (300, 3))
            centre = points[swept.query(points)[0].argmax()]
            radius = swept.query(centre)[0]
            while radius > 0.005 and _touches(robot, case.postures, Sphere(radius + gap, position=centre)):
                radius -= 0.02
            if radius > 0.005 and _touches(robot, postures, ball := Sphere(radius, position=centre)):
                case = case._replace(obstacles=(*case.obstacles, ball))
    if not case.obstacles:
        raise NoWitness
    return case


def singular(robot, random, aside=0.0, leaves=False, damping=1e-5):
    """A line through a singular posture, or from it. Or only as near to one as `aside` radians."""
    middle = _singular_posture(robot, random) + aside * _direction(random, len(robot.home))
    twist = random.normal(size=6)
    twist *= random.uniform(0.02, 0.2) / np.linalg.norm(twist[:3])
    if np.linalg.norm(twist[3:]) > 0.8:
        raise NoWitness
    (position,), (rotation,) = oracle.tool_poses(robot, middle)

    def pose_at(share):
        return position + share * twist[:3], pin.exp3(share * twist[3:]) @ rotation

    halves = [
        _traced(robot, middle, lambda share, sign=sign: pose_at(sign * share), damping=damping)
        for sign in (1, -1)[: 2 - leaves]
    ]
    postures = halves[0] if leaves else np.vstack([halves[1][:0:-1], halves[0]])
    return Case(postures, oracle.pose_goal(robot, postures[-1], line=True))


def _skeleton(robot, postures):
    """Where the joints are."""
    data, points = robot.model.createData(), []
    for posture in postures:
        pin.forwardKinematics(robot.model, data, posture)
        points += [frame.translation.copy() for frame in data.oMi]
    return np.array(points)


def _posture(robot, random):
    return random.uniform(np.maximum(robot.limits.lower, -np.pi), np.minimum(robot.limits.upper, np.pi))


def _singular_posture(robot, random):
    """Newton's method on the least singular value."""
    posture, data = _posture(robot, random), robot.model.createData()

    def least(posture):
        return np.linalg.svd(_jacobian(robot, data, posture), compute_uv=False)[-1]

    for _ in range(20):
        if (value := least(posture)) < 1e-6:
            return posture
        slope = np.array([least(posture + step) - value for step in 1e-8 * np.eye(len(posture))]) / 1e-8
        posture = posture - np.clip(value * slope / (slope @ slope + 1e-12), -0.5, 0.5)
    raise NoWitness


def _direction(random, size=3):
    vector = random.normal(size=size)
    return vector / np.linalg.norm(vector)


def _jacobian(robot, data, posture):
    return pin.computeFrameJacobian(
        robot.model, data, posture, robot.model.getFrameId(robot.tip), pin.LOCAL_WORLD_ALIGNED
    )


def _traced(robot, posture, pose_at, drift=0.0, damping=1e-9, lever=LEVER, most_miss=MISS):
    """`pose_at` gives the position and the rotation, or None, after a share of the way. Joints stop at their limits."""
    data, tip, limits = robot.model.createData(), robot.model.getFrameId(robot.tip), robot.limits
    postures, share, step = [posture], 0.0, LONGEST_STEP
    while share < 1:
        position, rotation = pose_at(min(share + step, 1))
        weights, posture = np.repeat([1, 0 if rotation is None else lever], 3), postures[-1] + step * drift
        for _ in range(4):
            posture = met = posture.clip(limits.lower + ROOM, limits.upper - ROOM)
            slopes, now = weights[:, None] * _jacobian(robot, data, posture), data.oMf[tip]
            turn = np.zeros(3) if rotation is None else pin.log3(rotation @ now.rotation.T)
            miss = np.concatenate([position - now.translation, turn])
            slopes *= (limits.lower + ROOM < posture) & (posture < limits.upper - ROOM)
            posture = posture + slopes.T @ np.linalg.solve(slopes @ slopes.T + damping * np.eye(6), weights * miss)
        if (np.linalg.norm(miss.reshape(2, 3), axis=1) < most_miss).all() and np.abs(met - postures[-1]).max() < JUMP:
            postures.append(met)
            share, step = share + step, min(2 * step, LONGEST_STEP)
        elif (step := step / 2) < SHORTEST_STEP or len(postures) > 400:
            raise NoWitness
    return np.array(postures)


def _touches(robot, postures, *shapes):
    scene = Scene(robot)
    for number, shape in enumerate(shapes):
        scene.add(str(number), shape)
    return scene.world().first_contact(polyline(robot.joint_names, np.array(postures)))
