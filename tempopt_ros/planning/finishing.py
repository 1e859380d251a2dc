"""What a trajectory gets on its way to the user: waypoints, the prediction of the real arm, and notes on that."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tempopt_ros.collision.course import Cell, Stretch, stretches
from tempopt_ros.errors import PlanningError
from tempopt_ros.model.band import Band
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.cycles import solve
from tempopt_ros.planning.starts import brought_back
from tempopt_ros.planning.waypoints import with_waypoints
from tempopt_ros.problem import Problem
from tempopt_ros.robot.dynamics import LoadedArm
from tempopt_ros.tracking.prediction import band_of
from tempopt_ros.verify.real_arm import notes_on_room


def solved(problem: Problem, budget: Budget) -> Trajectory:
    trajectory = brought_back(problem, partial(solve, budget=budget))
    finished = with_waypoints_in(trajectory, problem.cell)
    if tracking := problem.settings.tracking:
        notes = finished.notes + notes_on_room(trajectory, tracking, problem.cell)
        vars(finished).update(band=band_in(trajectory, tracking, problem.cell), notes=notes)
    return finished


def band_in(trajectory: Trajectory, tracking: Tracking, cell: Cell) -> Band:
    def arms() -> Iterator[LoadedArm]:
        """The load of each step. Only a torque-controlled arm asks for them."""
        parts = fitting_stretches(cell, trajectory)
        places = np.searchsorted([part.begin for part in parts], trajectory.times[:-1], "right") - 1
        yield from (parts[place].cell.arm for place in places)

    return band_of(trajectory, tracking.per_joint(trajectory.joint_names), arms())


def with_waypoints_in(trajectory: Trajectory, cell: Cell) -> Trajectory:
    """Close enough for all that the arm holds at any time."""
    cells = [part.cell for part in stretches(cell, trajectory)] if trajectory.actions else [cell]
    held = dict.fromkeys(attachment for each in cells for attachment in each.scene.attached.values())
    return with_waypoints(trajectory, cell.scene.robot, held)


def fitting_stretches(cell: Cell, trajectory: Trajectory) -> list[Stretch]:
    """If the actions do not fit the scene, as when they have been applied, it counts as it is."""
    try:
        return list(stretches(cell, trajectory))
    except PlanningError:
        return list(stretches(cell, replace(trajectory, actions=())))
