"""The values of MoveItErrorCodes that stand for the planner's codes."""

from tempopt_ros.errors import Code
from tempopt_ros.execution.requests import OK, Outcome

ERROR_CODES: dict[str, int] = {
    OK: 1,
    Code.NO_SOLUTION: -1,
    Code.TOO_LITTLE_TIME: -1,
    Code.LIMIT_EXCEEDED: -2,
    Code.COLLISION: -3,
    Code.NO_CONTROLLER: -4,
    Code.NOT_FOLLOWING: -4,
    Code.CONTROLLER_FAILED: -4,
    Code.TIMEOUT: -6,
    Code.PREEMPTED: -7,
    Code.STOPPED: -7,
    Code.START_IN_COLLISION: -10,
    Code.GOAL_IN_COLLISION: -12,
    Code.INVALID_GOAL: -16,
    Code.UNKNOWN_FRAME: -21,
    Code.STALE_STATE: -23,
    Code.INVALID_START: -26,
    Code.ARM_MOVING: -26,
    Code.UNREACHABLE: -31,
}
FAILURE = 99999  # for any other code
INVALID_GROUP_NAME = -15


def error_value(outcome: Outcome) -> int:
    """Groups are MoveIt's alone, so the planner has no code of its own for one that is unknown."""
    if outcome.code == Code.INVALID_GOAL and outcome.message.startswith("unknown group"):
        return INVALID_GROUP_NAME
    return ERROR_CODES.get(outcome.code, FAILURE)
