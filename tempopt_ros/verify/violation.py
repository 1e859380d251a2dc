"""What the verifier answers."""

from enum import Enum, auto
from typing import NamedTuple

from tempopt_ros.errors import Code, PlanningError


class Check(Enum):
    JOINT_LIMITS = auto()
    TORQUE = auto()
    CONTACT = auto()
    TRAFFIC = auto()  # contact with something that moves
    CONSTRAINT = auto()
    CONFIGURATION = auto()
    TRACKING = auto()  # the command is free, but the real arm may not be
    ACCURACY = auto()  # of the real arm at a goal or an action
    REQUEST = auto()  # the start, the goals, their times, and a path to keep near


class Violation(NamedTuple):
    check: Check
    message: str
    code: Code = Code.LIMIT_EXCEEDED
    ratio: float = 1.0  # of the peak to its limit
    time: float = 0.0  # at which it happens, if that is known
    involved: tuple[str, ...] = ()  # as in a PlanningError
    step: str = ""  # the goal that the motion is on its way to then

    def __str__(self) -> str:
        return self.message

    def refusal(self) -> PlanningError:
        return PlanningError(self.code, self.message, self.involved)
