"""The planner's public face."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros import clock
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.world import World
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.goals import Goal, Payload
from tempopt_ros.options import MoveOptions, PlannerOptions
from tempopt_ros.planning import retime, search
from tempopt_ros.planning.request import Request, start_state
from tempopt_ros.planning.stopping import Brakes
from tempopt_ros.planning.verify import check_clear, check_limits, objection, well_formed
from tempopt_ros.planning.waypoints import with_waypoints
from tempopt_ros.robot.dynamics import Dynamics, Load
from tempopt_ros.robot.robot import Robot
from tempopt_ros.trajectory import Trajectory

DEVIATIONS = 1e-4, 10.0
MAX_PATH_POINTS = 100_000


class Planner:
    """Plans for one robot among the objects of `scene`. The keywords are those of `PlannerOptions`.

    Every motion that it plans or retimes has passed the verifier, and every refusal is a `PlanningError`. Threads
    may share a planner.
    """

    def __init__(self, robot: Robot, **options: Any) -> None:
        if not isinstance(robot, Robot):
            raise PlanningError(Code.INVALID_REQUEST, f"a Planner needs a Robot, not {robot!r:.80}")
        self.options = PlannerOptions.of(**options)
        self.scene = Scene(robot)

    @property
    def robot(self) -> Robot:
        return self.scene.robot

    def measure(self, joints: Mapping[str, float]) -> None:
        """Set joints outside the chain, such as a gripper's, for the collision checks. Others are ignored."""
        if not isinstance(joints, Mapping):
            raise PlanningError(Code.INVALID_REQUEST, f"measure takes positions by joint name, not {joints!r:.80}")
        self.scene.robot = self.robot.with_joints(joints)

    def plan(
        self,
        start: ArrayLike,
        goal: Goal,
        via: Iterable[Goal] = (),
        *,
        start_velocity: ArrayLike | None = None,
        start_acceleration: ArrayLike | None = None,
        payload: Payload | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Trajectory:
        """The quickest motion from `start`, through each of `via`, to rest at `goal`.

        The further keywords are those of `MoveOptions`. Setting `cancel` from another thread ends the planning.
        """
        if via is not None and not np.iterable(via):
            raise PlanningError(Code.INVALID_GOAL, f"via must be a list of goals, not {via!r:.80}")
        request = self._request(start, start_velocity, start_acceleration, payload, cancel, options)
        return self._with_waypoints(search.plan(request, [*(() if via is None else via), goal]))

    def retime(
        self,
        path: ArrayLike,
        deviation: float = 0.01,
        *,
        payload: Payload | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Trajectory:
        """The quickest motion, from rest to rest, along the straight segments between the postures of `path`.

        It stays within `deviation` of them, as a Euclidean distance between postures.
        """
        points = finite("the path", path, -1, len(self.robot.joint_names))
        if not 0 < len(points) <= MAX_PATH_POINTS:
            raise PlanningError(Code.INVALID_REQUEST, f"a path has 1 to {MAX_PATH_POINTS} points, not {len(points)}")
        if not DEVIATIONS[0] <= finite("deviation", deviation) <= DEVIATIONS[1]:
            raise PlanningError(
                Code.INVALID_REQUEST, "deviation must be from {:g} to {:g}, not ".format(*DEVIATIONS) + str(deviation)
            )
        request = self._request(points[0], None, None, payload, cancel, options)
        return self._with_waypoints(retime.retime(request, points, float(deviation)))

    def with_waypoints(self, trajectory: Trajectory) -> Trajectory:
        """The same curve, with enough points that straight lines between them stay within 0.5 mm of it at every link.

        What `plan` and `retime` return has them already.
        """
        checked = well_formed(trajectory, self.robot)
        knots = {name: getattr(checked, name) for name in ("times", "positions", "velocities", "accelerations")}
        return self._with_waypoints(replace(trajectory, **knots))

    def stop(self, trajectory: Trajectory, time: float, payload: Payload | None = None) -> Trajectory:
        """Brake along the trajectory's own path from its state at `time`, as hard as the full limits allow.

        An arm must stop even so: if contact or an overload cannot be avoided, the result's `notes` say it.
        """
        world = self.scene.world(self.options.floor)
        braking = self.brakes(payload).stop(well_formed(trajectory, world.robot), float(finite("time", time)))
        if contact := objection(check_clear, braking, world):
            return replace(braking, notes=(*braking.notes, f"contact cannot be avoided: {contact}"))
        return braking

    def brakes(self, payload: Payload | None = None) -> Brakes:
        """What it takes to stop the arm with what it holds now, for a caller that cannot wait for the scene later."""
        world = self.scene.world(self.options.floor)
        return Brakes(world.robot, tuple(self.scene.attached.values()), partial(self._dynamics, world, payload))

    def verify(self, trajectory: Trajectory, payload: Payload | None = None) -> None:
        """Refuse a trajectory unless it ends at rest, keeps the full limits and is clear of the present scene."""
        world = self.scene.world(self.options.floor)
        trajectory = well_formed(trajectory, world.robot)
        check_limits(trajectory, world.robot.limits, self._dynamics(world, payload))
        check_clear(trajectory, world)

    def warm_up(self) -> None:
        """Compile every kernel or load it from the cache, and build this robot's collision model."""
        from tempopt_ros.planning.warm_up import warm_up  # it plans with a Planner of its own

        warm_up()
        self.scene.world(self.options.floor)

    def _with_waypoints(self, trajectory: Trajectory) -> Trajectory:
        return with_waypoints(trajectory, self.robot, self.scene.attached.values())

    def _request(
        self,
        position: ArrayLike,
        velocity: ArrayLike | None,
        acceleration: ArrayLike | None,
        payload: Payload | None,
        cancel: threading.Event | None,
        options: Mapping[str, Any],
    ) -> Request:
        if not isinstance(cancel, threading.Event | None):
            raise PlanningError(Code.INVALID_REQUEST, f"cancel must be a threading.Event, not {cancel!r:.80}")
        settings, move = self.options, MoveOptions.of(**options)
        began = clock.now()
        world = self.scene.world(settings.floor, deadline=began + (move.timeout or settings.timeout), cancel=cancel)
        start = start_state(world.robot, position, velocity, acceleration)
        dynamics, weightless = (self._dynamics(world, payload, gravity) for gravity in (True, False))
        request = Request(world, dynamics, weightless, start, move, settings, began, cancel)
        request.check_posture(start.position, "the start", (Code.START_IN_COLLISION, Code.LIMIT_EXCEEDED))
        return request

    def _dynamics(self, world: World, payload: Payload | None, gravity: bool = True) -> Dynamics | None:
        if not isinstance(payload, Payload | None):
            raise PlanningError(Code.INVALID_REQUEST, f"payload must be a Payload, not {payload!r:.80}")
        loads = [*world.loads, *([Load(world.robot.tip, payload.mass, payload.center)] if payload else [])]
        key = tuple((link, mass, *np.asarray(center)) for link, mass, center in loads)
        return _dynamics(world.robot, key, gravity, threading.get_ident())


@lru_cache(maxsize=32)
def _dynamics(robot: Robot, loads: tuple[tuple[Any, ...], ...], gravity: bool, thread: int) -> Dynamics | None:
    """One for each thread, or None if there is no torque limit to keep."""
    masses = [Load(link, mass, center) for link, mass, *center in loads]
    return Dynamics(robot, masses, gravity) if np.isfinite(robot.limits.torque).any() else None
