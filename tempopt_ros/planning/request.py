"""One planning request, checked: the world it is in, where it starts, and the limits and time that it has."""

from dataclasses import dataclass, replace
from functools import cached_property
from threading import Event

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros import clock
from tempopt_ros.collision.world import World
from tempopt_ros.errors import Array, Code, PlanningError, finite
from tempopt_ros.options import MoveOptions, PlannerOptions
from tempopt_ros.planning.overspeed import Overspeed, overspeed_of
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.robot import Robot
from tempopt_ros.trajectory import State

AT_REST = 1e-3  # a start with no larger velocity or acceleration counts as rest
HAIR = 0.01  # how far outside its range a joint may be read, and still plan
OPENING_STEPS = 5  # steps in which a moving start may use the whole of its limits, with no margin


@dataclass(frozen=True, eq=False)
class Request:
    world: World
    dynamics: Dynamics | None  # with the loads; None if no torque limit is known
    weightless: Dynamics | None  # the same without gravity
    start: State
    options: MoveOptions
    settings: PlannerOptions
    began: float  # by clock.now
    cancel: Event | None = None
    patient: bool = False  # whether to let goals be late, to find out how soon goals can be reached
    origin: Array | None = None  # where the whole motion began, if this request is for a later part of it
    may_flip: bool = False  # whether the configuration that is preferred has been given up
    brakes_to_rest: bool = False  # whether a joint that starts beyond its scaled limits brakes all the way

    @property
    def robot(self) -> Robot:
        return self.world.robot

    @cached_property
    def moving(self) -> bool:
        return bool(self.start.velocity.any() or self.start.acceleration.any())

    @cached_property
    def limits(self) -> Limits:
        """The scaled limits, with each range widened to hold the start."""
        full, options, position = self.robot.limits, self.options, self.start.position
        return replace(
            full,
            lower=np.minimum(full.lower, position),
            upper=np.maximum(full.upper, position),
            velocity=full.velocity * options.velocity_scale,
            acceleration=full.acceleration * options.acceleration_scale,
            jerk=full.jerk * options.acceleration_scale,
        )

    @cached_property
    def rates(self) -> Array:
        """The scaled velocity, acceleration and jerk limits as one array."""
        return np.array([self.limits.velocity, self.limits.acceleration, self.limits.jerk])

    @cached_property
    def overspeed(self) -> Overspeed | None:
        return overspeed_of(self.start, self.robot.limits, self.limits, self.brakes_to_rest) if self.moving else None

    @cached_property
    def settled(self) -> State:
        """The start, or about its state once it has braked to the scaled limits."""
        return State(*self.overspeed.states[-1]) if self.overspeed else self.start

    @cached_property
    def braking_time(self) -> float:
        """Ample time in which to bring the start to rest, once it has settled."""
        if not self.moving:
            return 0.0
        (speed, push), limits = np.abs(self.settled[1:]), self.limits
        ample = speed / limits.acceleration + np.sqrt(2 * speed / limits.jerk) + 2 * push / limits.jerk
        return max(float(ample.max()), self.overspeed.durations[-1] if self.overspeed else 0.0)

    @cached_property
    def upright(self) -> Array:
        """The tool's rotation from which `max_tilt` is measured."""
        return self.robot.pose(self.start.position if self.origin is None else self.origin)[:3, :3].copy()

    @property
    def timeout(self) -> float:
        return self.options.timeout or self.settings.timeout

    @property
    def deadline(self) -> float:
        return self.began + self.timeout

    def check_time(self, doing: str) -> None:
        """Give up if the request was cancelled or has run out of time."""
        if self.cancel is not None and self.cancel.is_set():
            raise PlanningError(Code.PREEMPTED, "planning was cancelled")
        if clock.now() > self.deadline:
            raise PlanningError(Code.TIMEOUT, f"the timeout of {self.timeout:g} s ran out while {doing}")

    def check_posture(self, posture: Array, name: str, codes: tuple[Code, Code]) -> None:
        """Refuse a posture in contact with the first code, and one that the motors cannot hold with the second."""
        if contact := self.world.contact(posture):
            raise PlanningError(codes[0], f"at {name}, {contact.link} touches {contact.other}")
        if self.dynamics is not None:
            rest, limits = np.zeros((1, len(posture))), self.limits.torque
            (needed,) = np.abs(self.dynamics.torques(posture[None], rest, rest))
            if (needed > limits).any():
                j = np.argmax(needed / limits)
                message = f"{self.robot.joint_names[j]} cannot hold the arm and its payload at {name}"
                raise PlanningError(
                    codes[1], f"{message}: it needs a torque of {needed[j]:.4g}, and has {limits[j]:.4g}"
                )


def start_state(robot: Robot, position: ArrayLike, velocity: ArrayLike | None, acceleration: ArrayLike | None) -> State:
    """The user's start, refused unless the robot's limits allow it."""
    limits, names, code = robot.limits, robot.joint_names, Code.INVALID_START
    q = finite("the start", position, len(names), code=code)
    check_range(robot, limits, q, "the start", code, HAIR)
    rates = np.zeros((2, len(names)))
    for rate, kind, given in zip(rates, ("velocity", "acceleration"), (velocity, acceleration), strict=True):
        if given is not None:
            rate[:], limit = finite(f"start_{kind}", given, len(names), code=code), getattr(limits, kind)
            j = np.argmax(np.abs(rate) / limit)
            if abs(rate[j]) > limit[j] * (1 + 1e-4):
                raise PlanningError(
                    code, f"the start {kind} of {names[j]} is {rate[j]:g}, past its limit of {limit[j]:g}"
                )
    v, a = rates
    if velocity is not None or acceleration is not None:
        peak = np.abs(v + a * np.abs(a) / (2 * limits.jerk))
        if (peak / limits.velocity)[j := np.argmax(peak / limits.velocity)] > 1.001:
            cause = f"{names[j]} speeds up too hard at the start: it must reach {peak[j]:.4g}"
            raise PlanningError(code, f"{cause}, past its velocity limit of {limits.velocity[j]:g}")
        halt = q + v * np.abs(v) / (2 * limits.acceleration)
        check_range(robot, limits, halt, "braking at once from the start", code, HAIR)
    return State(q, *(rates if np.abs(rates).max() > AT_REST else np.zeros_like(rates)))


def check_range(robot: Robot, limits: Limits, posture: Array, name: str, code: Code, slack: float = 0.0) -> None:
    excess = np.maximum(limits.lower - posture, posture - limits.upper)
    if excess[j := excess.argmax()] > slack:
        limit = limits.lower[j] if posture[j] < limits.lower[j] else limits.upper[j]
        where = f"{name} has {robot.joint_names[j]} at {posture[j]:g}"
        raise PlanningError(code, f"{where}, which is {excess[j]:.4g} past its limit of {limit:g}")
    if np.abs(posture).max() > 1e6:
        raise PlanningError(code, f"{name} has a joint at {np.abs(posture).max():g}; the most is 1e6")
