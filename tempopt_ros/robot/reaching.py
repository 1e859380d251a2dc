"""Damped least squares within joint limits: the one local solver behind all inverse kinematics."""

import math
from typing import Any, NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, nested
from tempopt_ros.linear_systems import solve_in_place
from tempopt_ros.robot.kinematics import Kinematics, place_bodies, tip_jacobian
from tempopt_ros.robot.pose_error import PoseTarget, pose_error

EXACT = 1e-7  # m and rad
MAX_STEPS = 100
INSIDE = 0.05  # share of a tolerance by which a step aims inside it, which gets there in a few steps


class IkSolver(NamedTuple):
    """A chain with its bounds, and room to work in."""

    kinematics: Kinematics
    lower: Array
    upper: Array
    lever: float  # metres of error that weigh as much as a radian
    freedom: Array  # how readily each joint moves
    wish: Array  # the step that is preferred, as far as the target allows it
    step: Array
    miss: Array  # the distance and angle last measured
    frames: Array
    error: Array
    jacobian: Array
    active: Array  # `freedom`, but zero for joints held at a bound
    system: Array


def solver_for(kinematics: Kinematics, lower: Array, upper: Array) -> IkSolver:
    joints = len(lower)
    shifts = kinematics.offsets[:, :, 3].tolist()
    tip = len(shifts)
    links = kinematics.bodies_to(tip)[:-1]  # from the tip to the first joint
    lever = max(0.25 * sum(math.hypot(*shifts[link - 1]) for link in links), 0.05)
    shapes: tuple[Any, ...] = (joints, joints, 2, (tip + 1, 3, 4), 6, (6, joints), joints, (6, 7))
    return IkSolver(kinematics, lower, upper, lever, np.ones(joints), *map(np.zeros, shapes))


@nested
def reach(solver: IkSolver, target: PoseTarget, posture: Array, patience: np.int64, slack: float) -> bool:
    """Move `posture` onto the target; failing that, into its tolerances; and last to within `slack`, in m and rad.

    It gives up after `patience` steps that gain little, and leaves what remains of the error in `solver.miss`.
    """
    distance = angle = 0.0  # of error that is let pass
    widest_distance, widest_angle = max(target.position_tolerance, slack), max(target.orientation_tolerance, slack)
    for stage in range(3):
        cost = settle(solver, target, posture, distance, angle, patience)
        is_widest = distance == widest_distance and angle == widest_angle
        if cost == 0 or is_widest or not cost < 4 * ((widest_distance / solver.lever) ** 2 + widest_angle**2):
            break
        distance = widest_distance if stage else target.position_tolerance
        angle = widest_angle if stage else target.orientation_tolerance
    return cost == 0


@nested
def settle(
    solver: IkSolver, target: PoseTarget, posture: Array, distance: float, angle: float, patience: np.int64
) -> float:
    """Move `posture` to within a distance and an angle of the target. Return 0, or else the least cost on the way."""
    best, last, idle, caution = np.inf, np.inf, 0, 0.1
    for steps in range(MAX_STEPS):
        aim = 1 - INSIDE * 0.5**idle  # where there is little room, only its edge can be had
        cost = measure(solver, target, posture, aim * distance, aim * angle)
        if solver.miss[0] <= max(distance, EXACT) and solver.miss[1] <= max(angle, EXACT):
            return 0.0
        best, idle = (cost, idle) if cost < 0.75 * best else (best, idle + 1)
        if idle > patience or steps == MAX_STEPS - 1:
            break
        # Damping that fades with the error is steady far away, and converges quadratically close by.
        caution, last = 4 * caution if cost > last else max(0.7 * caution, 0.1), cost
        advance(solver, posture, caution * cost + 1e-12)
    return best


@nested
def measure(solver: IkSolver, target: PoseTarget, posture: Array, distance: float, angle: float) -> float:
    """Linearise the weighted error beyond the given distance and angle, and return its square."""
    error, jacobian = solver.error, solver.jacobian
    place_bodies(solver.kinematics, posture, solver.frames)
    tip_jacobian(solver.kinematics, solver.frames, jacobian)
    pose_error(target, solver.frames[-1], error, jacobian)
    cost = 0.0
    for part in range(2):
        i, weight = 3 * part, 1.0 if part else 1 / solver.lever
        x, y, z = error[i], error[i + 1], error[i + 2]
        size = solver.miss[part] = np.sqrt(x * x + y * y + z * z)
        allowed = angle if part else distance
        kept = weight * max(1 - allowed / size, 0.0) if allowed else weight
        radial = (weight - kept) / (size * size) if size > allowed > 0 else 0.0
        for j in range(len(posture)):
            outward = radial * (x * jacobian[i, j] + y * jacobian[i + 1, j] + z * jacobian[i + 2, j])
            for row in range(i, i + 3):
                jacobian[row, j] = kept * jacobian[row, j] + outward * error[row]
        error[i], error[i + 1], error[i + 2] = kept * x, kept * y, kept * z
        cost += (kept * size) ** 2
    return cost


@nested
def advance(solver: IkSolver, posture: Array, damping: float) -> None:
    """Take the step nearest to `solver.wish` that cancels the error last measured, and use the wish up."""
    step, wish, active = solver.step, solver.wish, solver.active
    for j in range(len(posture)):
        active[j] = solver.freedom[j]
    blocked = True
    while blocked:  # a joint that would pass its bound stops there, and the others make up for it
        _least_squares(solver, damping)
        blocked = False
        for j in range(len(posture)):
            room = min(max(step[j], solver.lower[j] - posture[j]), solver.upper[j] - posture[j])
            if active[j] > 0 and abs(room - step[j]) > 0:
                active[j], wish[j], blocked = 0.0, room, True
    for j in range(len(posture)):
        posture[j] = min(max(posture[j] + step[j], solver.lower[j]), solver.upper[j])
        wish[j] = 0.0


@inner
def _least_squares(solver: IkSolver, damping: float) -> None:
    """step = wish − W Jᵀ (J W Jᵀ + damping I)⁻¹ (error + J wish)"""
    jacobian, system, active, wish = solver.jacobian, solver.system, solver.active, solver.wish
    for row in range(6):
        for column in range(row, 7):
            system[row, column] = 0.0
        system[row, row], system[row, 6] = damping, solver.error[row]
    for j in range(len(wish)):
        for row in range(6):
            weighted = active[j] * jacobian[row, j]
            for column in range(row, 6):
                system[row, column] += weighted * jacobian[column, j]
            system[row, 6] += jacobian[row, j] * wish[j]
    solve_in_place(system, 6, 7)
    for j in range(len(wish)):
        pull = 0.0
        for row in range(6):
            pull += jacobian[row, j] * system[row, 6]
        solver.step[j] = wish[j] - active[j] * pull
