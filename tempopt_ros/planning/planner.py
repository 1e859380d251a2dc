"""The planner's public face."""

import copy
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.collision.course import Cell
from tempopt_ros.collision.scene import Scene
from tempopt_ros.constraints.rule import PathConstraint
from tempopt_ros.errors import Code, PlanningError, finite
from tempopt_ros.model.goals import Payload
from tempopt_ros.model.options import MoveOptions, PlannerOptions
from tempopt_ros.model.steps import Step
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.checked_stop import brakes_in, checked_stop
from tempopt_ros.planning.finishing import band_in, solved, with_waypoints_in
from tempopt_ros.planning.ik import free_postures
from tempopt_ros.planning.many.requests import listed, plan_each
from tempopt_ros.planning.request import Conditions, problem_along_path, problem_to_goals
from tempopt_ros.planning.starts import start_state
from tempopt_ros.planning.stopping import Brakes
from tempopt_ros.planning.warm_up import warm_up
from tempopt_ros.robot.robot import Robot
from tempopt_ros.verify.course import check_course
from tempopt_ros.verify.limits import leading_up_to, well_formed
from tempopt_ros.verify.moving import lead_for
from tempopt_ros.verify.real_arm import check_real_course

MIN_DEVIATION, MAX_DEVIATION = 1e-4, 10.0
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
        if self.options.tracking:
            self.options.tracking.per_joint(robot.joint_names)  # refuses a list of another length

    def __copy__(self) -> Self:
        """A planner with the same options, and a scene of its own that holds the same objects."""
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), scene=copy.copy(self.scene))
        return other

    @property
    def robot(self) -> Robot:
        return self.scene.robot

    def with_tracking(self, tracking: Tracking | None) -> Self:
        """A planner for joints that follow otherwise. It shares this one's scene."""
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), options=replace(self.options, tracking=tracking))
        if tracking:
            tracking.per_joint(self.robot.joint_names)
        return other

    def measure(self, joints: Mapping[str, float]) -> None:
        """Set joints outside the chain, such as a gripper's, for the collision checks. Others are ignored."""
        if not isinstance(joints, Mapping):
            raise PlanningError(Code.INVALID_REQUEST, f"measure takes positions by joint name, not {joints!r:.80}")
        self.scene.robot = self.robot.with_joints(joints)

    def plan(
        self,
        start: ArrayLike,
        goal: Step,
        via: Iterable[Step] = (),
        *,
        start_velocity: ArrayLike | None = None,
        start_acceleration: ArrayLike | None = None,
        constraints: Sequence[PathConstraint] = (),
        payload: Payload | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Trajectory:
        """The quickest motion from `start`, through each of `via`, to rest at `goal`, which may be a list of steps.

        The further keywords are those of `MoveOptions`. Setting `cancel` from another thread ends the planning.
        """
        conditions, budget = self._begin(constraints, payload, cancel, options)
        state = start_state(conditions.cell.robot, start, start_velocity, start_acceleration)
        problem = problem_to_goals(conditions, state, goal, via)
        return solved(problem, budget)

    def plan_many(
        self, requests: Iterable[Mapping[str, Any]], executor: Executor | None = None
    ) -> list[Trajectory | PlanningError]:
        """What `plan` returns or raises for each mapping of its arguments, in order, in the scene as it is now.

        The default is a forked worker for each core. For an executor, the planner and the requests are pickled.
        """
        requests, frozen = listed(requests), self.with_tracking(self.options.tracking)
        frozen.scene = self.scene.fork()
        if requests and executor is None:
            frozen.warm_up()  # once, for all the workers
        return plan_each(frozen.plan, requests, executor)

    def replan(
        self,
        trajectory: Trajectory,
        time: float,
        goal: Step,
        via: Iterable[Step] = (),
        *,
        constraints: Sequence[PathConstraint] = (),
        payload: Payload | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Trajectory:
        """As `plan` from the trajectory's state at `time`, and quicker if the goals that are left have changed little.

        `start_time` is by default the scene's time at that state.
        """
        checked, time = well_formed(trajectory, self.robot), float(finite("time", time))
        if time < 0:
            raise PlanningError(Code.INVALID_REQUEST, f"time must be 0 or more, not {time:g}")
        if options.get("start_time") is None:
            options["start_time"] = checked.start_time + time
        conditions, budget = self._begin(constraints, payload, cancel, options)
        state = start_state(conditions.cell.robot, *checked.at(time))
        problem = problem_to_goals(conditions, state, goal, via)
        return solved(replace(problem, earlier=(trajectory, time)), budget)

    def retime(
        self,
        path: ArrayLike,
        deviation: float = 0.01,
        *,
        constraints: Sequence[PathConstraint] = (),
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
        if not MIN_DEVIATION <= finite("deviation", deviation) <= MAX_DEVIATION:
            wanted = f"deviation must be from {MIN_DEVIATION:g} to {MAX_DEVIATION:g}"
            raise PlanningError(Code.INVALID_REQUEST, f"{wanted}, not {deviation}")
        conditions, budget = self._begin(constraints, payload, cancel, options)
        return solved(problem_along_path(conditions, points, float(deviation)), budget)

    def ik(self, goal: Step, near: ArrayLike | None = None, time: float | None = None) -> list[Array]:
        """Free postures that meet a goal, the quickest from `near` first. There may be none.

        `near` is by default the robot's home. Joints that the goal does not need are as they are there.
        Objects that move count only if the scene's `time` is given, and are then where they are at that time.
        """
        conditions, budget = self._begin((), None, None, {} if time is None else {"start_time": time})
        robot = conditions.cell.robot
        posture = robot.home if near is None else finite("near", near, len(robot.joint_names))
        return free_postures(conditions, goal, posture, budget, is_timed=time is not None)

    def with_waypoints(self, trajectory: Trajectory) -> Trajectory:
        """The same curve, with enough points that straight lines between them stay within 0.5 mm of it at every link.

        What `plan` and `retime` return has them already.
        """
        checked = well_formed(trajectory, self.robot)
        knots = {name: getattr(checked, name) for name in ("times", "positions", "velocities", "accelerations")}
        return with_waypoints_in(replace(trajectory, **knots), Cell(self.scene))

    def predict(self, trajectory: Trajectory, payload: Payload | None = None) -> Trajectory:
        """The same trajectory, with the `expected` course, `deviation` and `margin` that this planner's tracking gives.

        What `plan` and `retime` return has them already.
        """
        checked, tracking = well_formed(trajectory, self.robot), self.options.tracking
        predicted = copy.copy(trajectory)
        vars(predicted).update(
            band=tracking and band_in(checked, tracking, Cell(self.scene, self.options.floor, payload))
        )
        return predicted

    def stop(self, trajectory: Trajectory, time: float, payload: Payload | None = None) -> Trajectory:
        """Brake along the trajectory's own path from its state at `time`, as hard as the full limits allow.

        An arm must stop even so: if contact or an overload cannot be avoided, the result's `notes` say it. They also
        say if something that moves would run into the arm, while it brakes or within a minute after.
        """
        trajectory, time = well_formed(trajectory, self.robot), float(finite("time", time))
        cell = self._cell(payload, since=trajectory.start_time)
        return checked_stop(trajectory, time, cell, self.options.tracking)

    def brakes(self, payload: Payload | None = None) -> Brakes:
        """What it takes to stop the arm with what it holds now, for a caller that cannot wait for the scene later."""
        return brakes_in(self._cell(payload))

    def verify(
        self,
        trajectory: Trajectory,
        payload: Payload | None = None,
        *,
        part_of: Trajectory | None = None,
        after: Trajectory | None = None,
        start_time: float | None = None,
    ) -> None:
        """Refuse a trajectory unless it ends at rest, keeps the full limits and is clear of the present scene.

        The scene and the load change along it as its actions say. If it is `part_of` a longer one, the padding gives
        way near that one's start and goals too. With tracking, the real arm must be clear too, and the motion that it
        comes `after` settles the error at its start.

        Among objects that move, it begins at its own `start_time` unless another is given, and the place at which it
        ends must stay clear for a second. One that meets a moving target has the `lead` of this planner's tracking.
        """
        trajectory = well_formed(trajectory, self.robot)
        if start_time is not None:
            trajectory = replace(trajectory, start_time=MoveOptions.of(start_time=start_time).start_time)
        cell = self._cell(payload, since=trajectory.start_time)
        goals = _ends_of(well_formed(part_of, cell.robot)) if part_of is not None and cell.world.padding else []
        whole = part_of if isinstance(part_of, Trajectory) else None
        trajectory = replace(trajectory, lead=lead_for(self.options.tracking, trajectory, whole))
        past = None if after is None or not self.options.tracking else leading_up_to(trajectory, after, cell.robot)
        violation = check_course(trajectory, cell, goals)
        if not violation and (tracking := self.options.tracking):
            violation = check_real_course(trajectory, tracking, cell, goals, past)
        if violation:
            raise violation.refusal()

    def warm_up(self) -> None:
        """Compile every kernel or load it from the cache, and build this robot's collision model."""
        warm_up(Planner)
        self.scene.world(self.options.floor)

    def _cell(self, payload: Payload | None, budget: Budget | None = None, since: float = -np.inf) -> Cell:
        """The scene as it is now. It is prepared first, so that later requests find it ready too."""
        floor = self.options.floor
        self.scene.world(floor, deadline=budget and budget.deadline, cancel=budget and budget.cancel)
        return Cell(self.scene, floor, payload, self.options.padding, since)

    def _begin(
        self, constraints: object, payload: Payload | None, cancel: threading.Event | None, options: Mapping[str, Any]
    ) -> tuple[Conditions, Budget]:
        """Start the clock, and freeze the scene and the options."""
        settings = self.options
        move = MoveOptions.of(**options)
        budget = Budget.from_now(move.timeout or settings.timeout, cancel)
        return Conditions(self._cell(payload, budget, move.start_time), settings, move, constraints), budget


def _ends_of(trajectory: Trajectory) -> list[Array]:
    return list(trajectory.at([0.0, *trajectory.via_times, trajectory.duration]).position)
