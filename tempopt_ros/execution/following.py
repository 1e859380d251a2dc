"""A grip or a release on a moving target, at which the arm cannot halt.

The controller gets a leg that follows the target and comes to rest within the action's dwell. What comes after is
spliced on once the gripper has succeeded. So here too, it cannot run past a grip that fails.
"""

from dataclasses import replace

import numpy as np

from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import rotation_matrix
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.splicing import cut_after, join, section
from tempopt_ros.model.trajectory import Action, Touch, Trajectory
from tempopt_ros.planning.stopping import Brakes
from tempopt_ros.verify.handled import check_unmoved

SPLICING_TIME = 0.1  # s to change the scene and prepare what comes after
STOPPING_TIME = 0.1  # s of the dwell that are left for the stop, in case that is not spliced on
STRIDE = 0.02  # s between the times that are tried for the beginning of that stop


def follows(action: Action | None) -> bool:
    return bool(action and action.kind != "event" and any(action.velocity))


def extra_dwell(latency: float) -> float:
    """The seconds for which the node has to follow, besides those that the gripper takes."""
    return latency + SPLICING_TIME + STOPPING_TIME


def leg_through(task: Trajectory, begin: float, action: Action, brakes: Brakes) -> tuple[Trajectory, float]:
    """The leg from the task's time `begin`, and the task's time at which it begins to stop."""
    end = parting = action.time + action.dwell
    while (parting := parting - STRIDE) > max(action.time, begin):
        cut = cut_after(task, parting)
        braking, clocks = brakes.stop_with_clock(task, cut)
        if clocks[-1, 1] <= end:
            leg = replace(join(section(task, begin, cut), braking), actions=())
            return replace(leg, touches=_touches(leg, action.time - begin, action.name)), cut
    cause = f"the dwell of the {action.kind} of '{action.name}' is too short to stop in if it fails"
    raise PlanningError(Code.TOO_LITTLE_TIME, f"{cause}: raise it")


def check_part(task: Trajectory, action: Action | None, scene: Scene) -> None:
    """Refuse to go on towards a grip of a moving part that is no longer predicted to be there."""
    if action and follows(action) and action.kind == "grip" and action.pose and (part := scene.moving.get(action.name)):
        planned = np.column_stack([rotation_matrix(action.pose[3:]), action.pose[:3]])
        if moved := check_unmoved(action, planned, part.at(task.scene_time(action.time)).pose):
            raise moved.refusal()


def _touches(leg: Trajectory, time: float, name: str) -> tuple[Touch, ...]:
    """From the action on, the leg is checked with the object held or loose, so it may touch what either may."""
    names = {name, *(each for touch in leg.touches if touch.end >= time and not touch.leaving for each in touch.names)}
    before = [touch._replace(end=leg.duration) if touch.end >= time else touch for touch in leg.touches]
    return *before, Touch(round(max(time, 0.0), 9), leg.duration, tuple(sorted(names)))
