"""The keywords that are short for constraints."""

from dataclasses import replace
from typing import cast

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.arc import Arc
from tempopt_ros.constraints.line import StraightLine
from tempopt_ros.constraints.rule import PathConstraint
from tempopt_ros.constraints.speed import MaxToolSpeed
from tempopt_ros.constraints.upright import MaxTilt
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import PoseGoal
from tempopt_ros.model.options import PathOptions
from tempopt_ros.model.steps import Shift
from tempopt_ros.robot.pose_error import PoseTarget
from tempopt_ros.robot.robot import Robot

MAX_CONSTRAINTS = 100  # in one list


def constraints_of(
    listed: object, options: PathOptions, line_to: PoseTarget | None = None, through: Array | None = None
) -> tuple[PathConstraint, ...]:
    """A user's list of constraints, checked, with those that the keywords of a request or a goal ask for.

    With a point to go `through`, in the root frame, the way to `line_to` is an arc.
    """
    listed = () if listed is None else listed
    if not isinstance(listed, list | tuple) or not all(isinstance(each, PathConstraint) for each in listed):
        raise PlanningError(Code.INVALID_REQUEST, f"constraints must be a list of constraints, not {listed!r:.80}")
    if len(listed) > MAX_CONSTRAINTS:
        raise PlanningError(
            Code.INVALID_REQUEST, f"{len(listed)} constraints are too many; the most is {MAX_CONSTRAINTS}"
        )
    constraints = list(listed)
    if options.max_tool_speed:
        constraints.append(MaxToolSpeed(options.max_tool_speed))
    if options.max_tilt:
        constraints.append(MaxTilt(options.max_tilt))
    if line_to is not None:
        tolerance = cast(PoseGoal | Shift, options).line_tolerance
        constraints.append(StraightLine(line_to, tolerance) if through is None else Arc(line_to, through, tolerance))
    return tuple(constraints)


def on_every_arm(constraints: tuple[PathConstraint, ...], robot: Robot) -> tuple[PathConstraint, ...]:
    """The keywords that limit the tool hold for each tool."""
    of_tools = [each for each in constraints if isinstance(each, MaxToolSpeed | MaxTilt)]
    return (*constraints, *(replace(each, link=tip) for each in of_tools for tip in robot.tips if tip != robot.tip))
