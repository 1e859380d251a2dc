"""For the searches: which postures break a rule, and the nearest ones that do not."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import kernel
from tempopt_ros.constraints.pose import LEAST_TOLERANCE, PoseErrors
from tempopt_ros.constraints.rule import PostureRule, Rule, at_rest
from tempopt_ros.linear_systems import solve_in_place
from tempopt_ros.robot.kinematics import Kinematics
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import PoseTarget

AIMED_USAGE, ACCEPTED_USAGE = 0.7, 0.9  # shares of a bound: a step aims well inside, so that a few are enough
MAX_ITERATIONS = 15
LONGEST_STEP = 0.5  # rad or m of any joint in one iteration, beyond which a linear model means little
DAMPING = 1e-4  # against rows of unit length; it keeps steps short where rows conflict
POSE_WEIGHT = 100.0  # of a target's rows against a rule's: in a conflict, the target is met and the rule loses room
POSE_MET = 2e-5  # m and rad

Aims = tuple[Kinematics, Sequence[PoseTarget]]  # for one link: a target for all postures, or one for each


def broken(rules: Sequence[Rule], postures: Array) -> NDArray[np.bool_]:
    """Which postures break some rule."""
    is_broken = np.zeros(len(postures), bool)
    for rule in rules:
        if rule.on_posture and len(postures):
            is_broken |= rule.usage(at_rest(postures)).max(axis=1) > 1
    return is_broken


def smooth_rules(rules: Sequence[Rule]) -> list[PostureRule]:
    """Those that a posture can be moved onto."""
    return [rule for rule in rules if isinstance(rule, PostureRule)]


def distance_outside(rules: Sequence[PostureRule], postures: Array) -> float:
    """About how far in joint space the worst of the postures is from keeping the rules."""
    return max(float(_excess(*rule.rows(postures), rule.is_ball, 1.0)[0].max()) for rule in rules)


def projected(rules: Sequence[PostureRule], postures: Array, limits: Limits) -> Array:
    """Postures nearby that keep the rules with room to spare, as far as Gauss-Newton steps find them."""
    return projected_on_poses(rules, postures, limits, ())[0]


def projected_on_targets(
    rules: Sequence[PostureRule], postures: Array, limits: Limits, kinematics: Kinematics, targets: Sequence[PoseTarget]
) -> Array:
    """As `projected`, for postures that meet one target, or one each. One that would lose it is left alone."""
    moved, misses_target = projected_on_poses(rules, postures, limits, [(kinematics, targets)])
    return np.where(misses_target[:, None], postures, moved)


class _TargetRows:
    def __init__(self, kinematics: Kinematics, targets: Sequence[PoseTarget]) -> None:
        self._errors = PoseErrors(kinematics, targets, np.eye(6))
        self._tolerances = targets[0].position_tolerance, targets[0].orientation_tolerance

    def at(self, postures: Array) -> Iterator[tuple[Array, Array]]:
        """For the position and then the orientation, what the error exceeds its tolerance by."""
        errors, partials = self._errors.at(postures)
        for part, tolerance in zip((slice(0, 3), slice(3, 6)), self._tolerances, strict=True):
            if tolerance > LEAST_TOLERANCE:
                yield _excess(errors[:, part], partials[:, part], True, tolerance)[:2]
            else:
                yield errors[:, part], partials[:, part]


def projected_on_poses(
    rules: Sequence[PostureRule], postures: Array, limits: Limits, aims: Sequence[Aims]
) -> tuple[Array, NDArray[np.bool_]]:
    """The postures after the steps, and which of them then miss their targets."""
    targets = [_TargetRows(*each) for each in aims]
    is_free = np.full(postures.shape, limits.lower < limits.upper)
    misses_target = np.zeros(len(postures), bool)
    for iteration in range(MAX_ITERATIONS + 1):
        excesses = [_excess(*rule.rows(postures), rule.is_ball, AIMED_USAGE) for rule in rules]
        errors, jacobians = [each[0] for each in excesses], [each[1] for each in excesses]
        is_moving = np.zeros(len(postures), bool)
        for _, _, sizes in excesses:
            is_moving |= sizes.max(axis=1) > ACCEPTED_USAGE
        if targets:
            rows = [part for each in targets for part in each.at(postures)]
            misses, partials = map(np.hstack, zip(*rows, strict=True))
            misses_target = np.abs(misses).max(axis=1) > POSE_MET
            is_moving |= misses_target
            errors.append(POSE_WEIGHT * misses)
            jacobians.append(POSE_WEIGHT * partials)
        if iteration == MAX_ITERATIONS or not is_moving.any():
            break
        steps = _steps(np.concatenate(errors, axis=1), np.concatenate(jacobians, axis=1), is_moving, is_free)
        wanted = postures + steps
        postures = np.minimum(np.maximum(wanted, limits.lower), limits.upper)
        is_free &= postures == wanted  # a joint that meets its limit stays there
    if rules and misses_target.any():  # the targets may leave the rules less room than is aimed for, but still enough
        return projected_on_poses((), postures, limits, aims)
    return postures, misses_target


def _excess(values: Array, partials: Array, is_ball: bool, bound: float) -> tuple[Array, Array, Array]:
    """How far in joint space each row is past the bound, its unit gradient (zero if it is within), and its size."""
    return _measure_excess(np.ascontiguousarray(values), np.ascontiguousarray(partials), is_ball, float(bound))


@kernel
def _measure_excess(values: Array, partials: Array, is_ball: bool, bound: float) -> tuple[Array, Array, Array]:
    count, rows, joints = partials.shape
    if is_ball:  # the only row is the vector's length
        lengths, gradients = np.zeros((count, 1)), np.zeros((count, 1, joints))
        for i in range(count):
            lengths[i, 0] = np.sqrt(values[i, 0] ** 2 + values[i, 1] ** 2 + values[i, 2] ** 2)
            for row in range(rows):
                for j in range(joints):
                    gradients[i, 0, j] += values[i, row] / (lengths[i, 0] + 1e-300) * partials[i, row, j]
        values, partials, rows = lengths, gradients, 1
    distances, directions = np.empty((count, rows)), np.empty((count, rows, joints))
    for i in range(count):
        for row in range(rows):
            squared_slope = 0.0
            for j in range(joints):
                squared_slope += partials[i, row, j] ** 2
            scale = (values[i, row] > bound) / (np.sqrt(squared_slope) + 1e-9)
            distances[i, row] = scale * (values[i, row] - bound)
            for j in range(joints):
                directions[i, row, j] = scale * partials[i, row, j]
    return distances, directions, values


@kernel
def _steps(errors: Array, jacobians: Array, is_moving: NDArray[np.bool_], is_free: NDArray[np.bool_]) -> Array:
    """The damped least-squares step of each moving posture's free joints."""
    count, rows, joints = jacobians.shape
    steps = np.zeros((count, joints))
    system = np.empty((joints, joints + 1))
    for i in range(count):
        if not is_moving[i]:
            continue
        system.fill(0.0)
        for j in range(joints):
            system[j, j] = DAMPING
            for row in range(rows):
                slope = jacobians[i, row, j] * is_free[i, j]
                system[j, joints] -= slope * errors[i, row]
                for other in range(j, joints):
                    system[j, other] += slope * jacobians[i, row, other] * is_free[i, other]
        solve_in_place(system, joints, joints + 1)
        longest = LONGEST_STEP
        for j in range(joints):
            longest = max(longest, abs(system[j, joints]))
        for j in range(joints):
            steps[i, j] = system[j, joints] * LONGEST_STEP / longest
    return steps
