"""A good request with one value spoilt. It must be refused, or else get a motion that is safe."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from benchmarks.reference import Arm
from benchmarks.soak.judging import at_rest, faults, planner_among
from tempopt_ros import JointGoal, PoseGoal

NUMBERS = np.nan, np.inf, -np.inf, -1.0, 0.0, 1e-300, 1e-9, 1e9, 1e300, 10**400, True, 1j
OTHERS = None, "", "fast", b"1", [], [[]], [1.0], [1.0, 2.0], [None, None], {}, {"joint": 1.0}, np.eye(3), object()
KEYWORDS = (
    *("start", "goal", "via", "start_velocity", "start_acceleration", "start_time", "duration", "timeout", "cancel"),
    *("velocity_scale", "acceleration_scale", "max_tool_speed", "max_tilt", "constraints", "payload"),
)


def mistaken(arm: Arm, random: np.random.Generator) -> list[str]:
    problem = arm.random_problem(random)
    goal = PoseGoal(*arm.pose(problem["goal"])) if random.random() < 0.5 else JointGoal(problem["goal"])
    request: dict[str, Any] = {"start": problem["start"], "goal": goal, "timeout": 0.3}
    if random.random() < 0.5:
        key = KEYWORDS[random.integers(len(KEYWORDS))]
        request[key] = _spoilt(request.get(key), random)
    else:
        key = fields(goal)[random.integers(len(fields(goal)))].name
        request["goal"] = replace(goal, **{key: _spoilt(getattr(goal, key), random)})
    motion = planner_among(arm, {}).plan(**request)
    found = faults(arm, at_rest(arm, motion.positions[0]), motion)
    return [fault for fault in found if fault != "start"]  # a start that moves may be a good value


def _spoilt(value: Any, random: np.random.Generator) -> Any:
    """Another kind of thing, or an array with one odd number in it."""
    wrong = [*NUMBERS, *OTHERS][random.integers(len(NUMBERS) + len(OTHERS))]
    if isinstance(value, np.ndarray) and random.random() < 0.5:
        spoilt = value.tolist()
        spoilt[random.integers(len(spoilt))] = wrong
        return spoilt
    return wrong
