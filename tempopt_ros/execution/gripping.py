"""What a gripper is told at a grip or a release, and what its answer means."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.model.trajectory import Action
from tempopt_ros.robot.robot import Robot


class GripperGoal(NamedTuple):
    joint: str  # empty if the step names none
    position: float
    effort: float  # 0 leaves it to the controller


class GripperResult(NamedTuple):
    """ros2_control's gripper controllers stall on an object, and reach their goal whether or not one is there."""

    succeeded: bool  # the status of the goal, which after a stall depends on their `allow_stalling`
    stalled: bool = False
    reached_goal: bool = False


class Gripper(Protocol):
    """The link to a gripper's action."""

    @property
    def name(self) -> str: ...

    def connect(self) -> bool:
        """Whether its server is there."""

    def send(self, goal: GripperGoal, report: Callable[[GripperResult], None]) -> None: ...

    def cancel(self) -> None: ...


def check_gripper_count(robot: Robot, count: int) -> None:
    if count > 1 and count != len(robot.tips):
        wanted = f"`grippers` needs one for each tip, which are {', '.join(robot.tips)}"
        raise PlanningError(Code.INVALID_REQUEST, f"{wanted}, but it has {count}")


def stroke(name: str, joints: Mapping[str, float], link: str = "") -> Action:
    """A motion of the fingers that grips and releases nothing: an event that has joints, and waits for the gripper."""
    return Action(0.0, "event", name, joints, wait=True, link=link)


def goal_for(action: Action, options: ExecutionOptions) -> GripperGoal:
    """Both kinds of gripper action take one joint, so it is the first that the step names."""
    for joint, position in action.joints.items():
        return GripperGoal(joint, position, options.gripper_effort)
    parameter = "gripper_closed" if action.kind == "grip" else "gripper_open"
    if (usual := getattr(options, parameter)) is None:
        message = f"the {action.kind} of '{action.name}' has no position for the gripper"
        raise PlanningError(Code.INVALID_REQUEST, f"{message}: give the step `joints`, or set `{parameter}`")
    return GripperGoal("", usual, options.gripper_effort)


def objection(action: Action, result: GripperResult, options: ExecutionOptions) -> str | None:
    """Why a result does not show the action done, if it does not."""
    blocked = result.stalled and not result.reached_goal
    if action.kind == "release" and blocked:
        return "stalled before it was open"
    if not result.succeeded and blocked:
        return "stalled and aborted; if it stalls on the object, set its `allow_stalling`"
    if not result.succeeded:
        return "rejected, aborted or cancelled the goal"
    if action.kind == "grip" and options.grip_check == "stall" and not result.stalled:
        return "closed without meeting anything"
    return None
