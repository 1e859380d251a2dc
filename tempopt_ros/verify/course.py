"""Whether any trajectory may be executed, as the scene and the load change with its actions."""

from collections.abc import Iterator, Sequence

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.course import Cell, moves_gripper, stretches
from tempopt_ros.errors import Code
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.verify.handled import check_pose
from tempopt_ros.verify.limits import RESTING, check_clear, check_rest, check_torque
from tempopt_ros.verify.moving import check_carried
from tempopt_ros.verify.start import check_rates_from_start
from tempopt_ros.verify.violation import Check, Violation

_IN_A_DWELL = np.linspace(0, 1, 7)  # shares of it; a quintic that stands still at these does so throughout


def check_course(trajectory: Trajectory, cell: Cell, goals: Sequence[Array] = ()) -> Violation | None:
    """The padding gives way near the `goals` as it does near the trajectory's own."""
    return next(filter(None, _checks(trajectory, cell, goals)), None)


def _checks(trajectory: Trajectory, cell: Cell, goals: Sequence[Array]) -> Iterator[Violation | None]:
    limits = cell.robot.limits
    yield check_rest(trajectory) or check_rates_from_start(trajectory, limits)
    for action in trajectory.actions:
        time, kind, name, _, dwell, wait, *_ = action
        if kind != "event" and any(action.velocity):
            yield check_carried(trajectory, cell.robot, action)
        elif (wait or kind != "event") and np.abs(trajectory.at(time + dwell * _IN_A_DWELL).velocity).max() > RESTING:
            yield Violation(Check.REQUEST, f"the arm does not rest for the {kind} {name!r:.80}", Code.INVALID_REQUEST)
    yield from _check_actions(trajectory, cell)
    for stretch in stretches(cell, trajectory):
        yield check_torque(trajectory, limits, stretch.cell.arm.dynamics(), stretch.begin, stretch.end)
        yield check_clear(trajectory, stretch.world, stretch.begin, stretch.end, goals)


def _check_actions(trajectory: Trajectory, cell: Cell) -> Iterator[Violation | None]:
    """Action by action, since several at one instant make only one stretch."""
    for action in trajectory.actions:
        if moves_gripper(action):
            posture = trajectory.at(action.time).position
            cell = cell.after(action, posture, trajectory.scene_time(action.time))
            yield check_pose(action, cell.scene, posture)
            yield check_gripper(cell, posture, action.time)


def check_gripper(cell: Cell, posture: Array, time: float) -> Violation | None:
    """`cell` is that after the action."""
    if contact := cell.gripper_contact(posture):
        message = f"the gripper moves {contact.link} into {contact.other} at {time:.3f} s"
        return Violation(Check.CONTACT, message, Code.COLLISION, involved=contact[:2])
    return None
