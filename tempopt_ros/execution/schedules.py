"""Puts a request on the scene's clock."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tempopt_ros.collision.scene import Scene
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.following import extra_dwell
from tempopt_ros.execution.requests import Request
from tempopt_ros.model.goals import LATEST, PoseGoal
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.steps import AnyOf, AnyOrder, Event, Grip, Leaf, Pick, Place, Release, Shift, Step, leaves

_LEAST_SCALE = MoveOptions.declared()["velocity_scale"].lowest


def steps_of(request: Request) -> list[Step]:
    """Those that its trajectory has via times for, and the last."""
    goal = request.goal
    return [*request.via, *(goal if isinstance(goal, list | tuple) else [goal] if goal else [])]


def on_targets(steps: Sequence[Step]) -> Iterator[bool]:
    """For each step, whether the arm meets or follows a moving target in it."""
    following = False
    for step in steps:
        own = [following := _is_on_target(leaf, following) for leaf in leaves(step)]
        yield any(own)


def has_target(request: Request) -> bool:
    if request.trajectory:
        return any(any(action.velocity) for action in request.trajectory.actions)
    return any(on_targets(steps_of(request)))


def among_movers(scene: Scene, time: float) -> bool:
    return any(moving.end > time for moving in scene.moving.values())


def anchored(request: Request, now: float, latency: float) -> Request:
    """The request with its moving goals as at the scene's time 0, and with `start_at` in place of a `start_time`."""
    options = dict(request.options)
    start_time = MoveOptions.of(start_time=options.pop("start_time", 0.0)).start_time
    zero, start_at = request.stamp, request.start_at
    if start_time and zero is not None and start_at is not None:
        raise PlanningError(Code.INVALID_REQUEST, "give at most two of `stamp`, `start_at` and `start_time`")
    if zero is None:
        zero = now if start_at is None else start_at - start_time
    if start_time:
        start_at = zero + start_time
    request = replace(request, options=options, start_at=start_at)
    if start_at is not None:
        check_near("start_at", start_at - now)
    if not has_target(request):
        return request
    check_near("stamp", zero - now)
    anchor = _Anchor(zero, extra_dwell(latency))
    via = [_mapped(step, anchor) for step in request.via]
    return replace(request, via=via, goal=request.goal and _mapped(request.goal, anchor))


def beginning(request: Request, when: float) -> Request:
    """The request for a command that begins at that time of the scene."""
    return replace(request, options={**request.options, "start_time": when})


def as_sent(request: Request) -> Request:
    """A streamed goal without its estimated motion."""
    assert request.stream
    return replace(request, goal=request.stream.goal, stream=None)


def slowed(request: Request, override: float) -> Request:
    """A motion that is tied to time cannot be slowed afterwards. So the speed override scales its limits instead."""
    options = dict(request.options)
    options["velocity_scale"] = max(options["velocity_scale"] * override, _LEAST_SCALE)
    options["acceleration_scale"] = max(options["acceleration_scale"] * override**2, _LEAST_SCALE)
    if tool_speed := options.get("max_tool_speed"):
        options["max_tool_speed"] = tool_speed * override
    return replace(request, options=options)


class _Anchor:
    """Changes each leaf of a request in its turn."""

    def __init__(self, zero: float, dwell: float) -> None:
        self._zero, self._dwell, self._following = zero, dwell, False

    def __call__(self, leaf: Leaf) -> Leaf:
        self._following = _is_on_target(leaf, self._following)
        if not self._following or isinstance(leaf, Shift | Event):
            return leaf
        if isinstance(leaf, PoseGoal):
            return self._pose(leaf)
        changes: dict[str, Any] = {"dwell": leaf.dwell + self._dwell}
        if isinstance(leaf, Pick | Place):
            changes["grasps" if isinstance(leaf, Pick) else "poses"] = list(map(self._pose, _poses(leaf)))
        return replace(leaf, **changes)

    def _pose(self, goal: PoseGoal) -> PoseGoal:
        if goal.velocity is None:
            return goal
        return replace(goal, position=np.subtract(goal.position, self._zero * np.asarray(goal.velocity)))


def _poses(leaf: Leaf) -> Sequence[PoseGoal]:
    if isinstance(leaf, Pick | Place):
        return leaf.grasps if isinstance(leaf, Pick) else leaf.poses
    return [leaf] if isinstance(leaf, PoseGoal) else []


def _is_on_target(leaf: Leaf, following: bool) -> bool:
    """`following` is that of the leaf before."""
    if isinstance(leaf, Shift | Grip | Release | Event):
        return following and not getattr(leaf, "wait", False)
    return any(pose.velocity is not None and np.any(pose.velocity) for pose in _poses(leaf))


def _mapped(step: Step, change: Callable[[Leaf], Leaf]) -> Step:
    if isinstance(step, Leaf):
        return change(step)
    if isinstance(step, AnyOf):
        return AnyOf([_mapped(each, change) for each in step.goals])
    if isinstance(step, AnyOrder):
        return AnyOrder([_mapped(each, change) for each in step.steps])
    return [_mapped(each, change) for each in step]


def check_near(name: str, seconds: float) -> None:
    if not abs(seconds) <= LATEST:
        found = f"{name} is {abs(seconds):.0f} s {'before' if seconds < 0 else 'after'} the node's clock"
        raise PlanningError(Code.INVALID_REQUEST, f"{found}, and may be {LATEST:g} s from it; see use_sim_time")
