"""A stop in a scene, with a note on any contact that it cannot avoid."""

from dataclasses import replace

from tempopt_ros.collision.course import Cell, Stretch
from tempopt_ros.model.splicing import section
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.finishing import fitting_stretches
from tempopt_ros.planning.stopping import Brakes
from tempopt_ros.verify.limits import check_clear
from tempopt_ros.verify.real_arm import Stage, check_real_stages
from tempopt_ros.verify.traffic import check_traffic
from tempopt_ros.verify.violation import Check

STANDSTILL = 60.0  # s after a stop for which it is told whether the arm is in something's way


def checked_stop(trajectory: Trajectory, time: float, cell: Cell, tracking: Tracking | None) -> Trajectory:
    """`cell` is that in which the trajectory begins."""
    now = _stretch_at(cell, trajectory, time)
    start_time, is_tied = trajectory.start_time + max(time, 0.0), trajectory.tied_to_time or cell.has_movers
    braking = brakes_in(now.cell).stop(trajectory, time)
    braking = replace(braking, start_time=start_time, tied_to_time=is_tied, lead=trajectory.lead)
    ahead = [each for each in trajectory.touches if each.end > time and each.begin < time + braking.duration]
    touch = [name for each in ahead if not each.leaving for name in each.names]
    world = now.cell.world_from(now.posture, touch, now.leaving).padded(0.0)
    contact = check_clear(braking, world)
    if not contact and tracking:
        stage = Stage(0.0, braking.duration, world, now.cell.arm)
        contact = check_real_stages(braking, tracking, [stage], (), section(trajectory, 0.0, max(time, 0.0)))
    if contact := contact or check_traffic(braking, world, 0.0, braking.duration, rest=STANDSTILL):
        in_the_way = f"braking leaves the arm in the way of {contact.involved[-1]}"
        cause = in_the_way if contact.check is Check.TRAFFIC else "contact cannot be avoided"
        return replace(braking, notes=(*braking.notes, f"{cause}: {contact}"))
    return braking


def brakes_in(cell: Cell) -> Brakes:
    return Brakes(cell.scene.robot, tuple(cell.scene.attached.values()), cell.arm.dynamics)


def _stretch_at(cell: Cell, trajectory: Trajectory, time: float) -> Stretch:
    done = tuple(action for action in trajectory.actions if action.time <= time)
    parts = fitting_stretches(cell, replace(trajectory, actions=done))
    return next((part for part in reversed(parts) if part.begin <= time), parts[0])
