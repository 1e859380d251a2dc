"""Gets a job's next message ready to be sent. This is the slow part of dispatching, and runs on a worker."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import following, legs, motions, remainders, schedules
from tempopt_ros.execution.channel import Share
from tempopt_ros.execution.channels import OTHER_SCALING
from tempopt_ros.execution.courses import Course
from tempopt_ros.execution.departures import Departure, Fork, Rest
from tempopt_ros.execution.driver import Driver
from tempopt_ros.execution.goal_stream import lingering, predicted
from tempopt_ros.execution.messages import Message
from tempopt_ros.execution.requests import Job, Request
from tempopt_ros.execution.room import room_at
from tempopt_ros.execution.scene_watch import SceneWatch
from tempopt_ros.execution.tasks import Announce, Task, halts
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.planning.stopping import Brakes

START_WINDOW = 0.1  # s in which a message from rest can be sent so that it sets off on time
LONGEST_PREDICTING = 0.25  # s of planning for a streamed goal's estimated motion, before the goal is taken as it is
UNPREDICTED = 0.5  # s for which later goals are then taken as they are too, since a refusal takes long


class Order(NamedTuple):
    """A job, and the arm's state when its message was asked for."""

    job: Job
    request: Request  # with what is left of its time
    departure: Departure
    measured: Array
    joints: dict[str, float]  # outside the chain, if they have moved


@dataclass(frozen=True, eq=False)
class ReadyMove:
    """A move that is ready to be sent."""

    task: Task
    departure: Departure
    message: Message
    shares: list[Share]
    brakes: Brakes
    request: Request  # as it was planned, which may be what is left of the job's
    rechecked: bool = False  # once is enough before sending, or a scene that keeps changing would starve it


class Preparation:
    def __init__(self, planner: Planner, driver: Driver, scene: SceneWatch, announce: Announce) -> None:
        self._planner, self._scene, self._announce = planner, scene, announce
        self._readings, self._channels = driver.readings, driver.channels
        self._mispredicted = -inf

    def new_task(self, order: Order, rate: float) -> ReadyMove | None:
        """`rate` is that at which it takes over, if it does so in motion. None asks for a fresh departure."""
        order = self._with_room(order)
        request = order.request
        if not request.stream:
            return self._new_task(order, rate)
        on_time = all(abs(channel.playback.pace.rate - 1) < OTHER_SCALING for channel in self._channels)
        may_predict = on_time and not 0 <= order.departure.when - self._mispredicted < UNPREDICTED
        lead = tracking.lead if (tracking := self._planner.options.tracking) else 0.0
        tool = self._planner.robot.pose(order.departure.state.position)[:3, 3]
        if may_predict and (goal := predicted(request.stream, order.departure.when + lead, tool)):
            options = {**request.options, "timeout": min(request.options["timeout"], LONGEST_PREDICTING)}
            with suppress(PlanningError):  # the way that it is going may be blocked, or out of reach
                return self._new_task(order._replace(request=replace(request, goal=goal, options=options)), rate)
            self._mispredicted, order.job.request = order.departure.when, schedules.as_sent(order.job.request)
            return None
        is_told = all(channel.readings.fresh_controller_state() for channel in self._channels)
        goal = request.stream.goal if is_told else lingering(request.stream)
        return self._new_task(order._replace(request=replace(request, goal=goal, stream=None)), rate)

    def anew(self, order: Order, task: Task, time: float, rate: float) -> ReadyMove:
        """What is left of a task from that time on, planned from the order's departure."""
        return self._in_place_of(task, order, self._remainder(order, task, time), rate)

    def going_on(self, order: Order, task: Task, stopped: Course | None, may_make_way: bool) -> ReadyMove:
        """From rest: along the path if that will still do, or else on a new one if that is allowed."""
        order = self._with_room(order)
        try:
            return self._going_on(order, task, stopped)
        except PlanningError:
            with suppress(PlanningError):
                if may_make_way and (ready := self._making_way(order, task)):
                    return ready
            raise

    def past_action(self, order: Order, task: Task, time: float) -> ReadyMove:
        """The next leg from the task's time at a fork, once an action on the move has succeeded."""
        fork, checked = order.departure, self.look_at_scene(order)
        assert isinstance(fork, Fork)
        motions.await_scene(self._planner, order.request, order.job.answered)
        message = self._first_leg(order, task, round(time, 9), 1.0)
        legs.verify(self._planner, order.request, fork, message, task.trajectory)
        return self.ready(order, task, message, checked, timed=True)

    def new_speed(self, order: Order, task: Task) -> ReadyMove | None:
        """None if the speed cannot be changed at this fork. The old message goes on, and the scene watch has it."""
        planner, (job, request, fork, _, _) = self._planner, order
        assert isinstance(fork, Fork)
        checked = self.look_at_scene(order)
        try:
            motions.await_scene(planner, request, job.answered)
            message = legs.at_new_speed(planner, request, fork, task.rate_for(self._readings.options.speed_override))
            legs.verify(planner, request, fork, message, task.trajectory)
        except PlanningError as refusal:
            time = fork.parent.course.task_time(fork.own_time) if fork.parent.course else inf
            is_late = refusal.code == Code.COLLISION and self._among_movers(order)  # for its gap among them
            return self.anew(order, task, time, 1.0) if is_late and task.has_no_action_until(time) else None
        return self.ready(order, task, message, checked)

    def check_again(self, order: Order, ready: ReadyMove) -> ReadyMove | None:
        """The move if it is still clear, or else None to have it prepared anew."""
        planner, request = self._planner, replace(ready.request, options=order.request.options)
        checked = self.look_at_scene(order)
        motions.await_scene(planner, request, order.job.answered)
        try:
            legs.verify(planner, request, ready.departure, ready.message, ready.task.trajectory)
        except PlanningError:
            return None
        if self._among_movers(order) and not ready.message.timed:  # it would have to begin on time now
            return None
        ready.message.checked = checked
        return replace(ready, brakes=planner.brakes(request.payload), rechecked=True)

    def look_at_scene(self, order: Order) -> object:
        self._planner.measure(order.joints)
        return self._scene.state

    def ready(self, order: Order, task: Task, message: Message, checked: object, timed: bool = False) -> ReadyMove:
        """One that is `timed` sets off at its departure's time or not at all."""
        departure, lead_in = order.departure, self._channels.lead_in
        scheduled = timed and isinstance(departure, Rest)
        if scheduled:
            lead_in = max(lead_in, self._readings.options.latency + START_WINDOW)
        if isinstance(departure, Rest) and lead_in:
            message = legs.after_rest(message, lead_in)
        message.checked, message.timed, message.scheduled = checked, timed or self._among_movers(order), scheduled
        shares, brakes = self._channels.share(message.trajectory), self._planner.brakes(order.request.payload)
        return ReadyMove(task, departure, message, shares, brakes, order.request)

    def _going_on(self, order: Order, task: Task, stopped: Course | None) -> ReadyMove:
        if task.provisional or task.meets_target or (stopped and stopped.parting < inf):
            return self.anew(order, task, task.time, 1.0)
        try:
            return self._along_path(order, task, stopped)
        except PlanningError as refusal:
            policy = self._readings.options.on_blocked
            late = policy == "stop" and task.at_halt and task.trajectory.tied_to_time  # by the gripper's doing
            if refusal.code == Code.COLLISION and (policy == "replan" or order.job.yields or late):
                with suppress(PlanningError):
                    return self.anew(order, task, task.time, 1.0)
            raise

    def _with_room(self, order: Order) -> Order:
        if not (self._scene.neighbours and isinstance(rest := order.departure, Rest)):
            return order
        motions.await_scene(self._planner, order.request, order.job.answered)
        room = room_at(self._planner, self._scene.neighbours, rest.posture, rest.when)
        return order._replace(request=replace(order.request, room=room))

    def _remainder(self, order: Order, task: Task, time: float) -> Request:
        request = remainders.remainder(order.request, task, time, self._planner.robot)
        return replace(request, options={**request.options, "timeout": self._planner.options.timeout})

    def _in_place_of(self, task: Task, order: Order, request: Request, rate: float) -> ReadyMove:
        order.job.forecast = None
        ready = self._new_task(order._replace(request=request), rate)
        ready.task.done_before = task.all_done
        return ready

    def _making_way(self, order: Order, task: Task) -> ReadyMove | None:
        """Back to where the move began, from where its steps that are left are then planned."""
        origin, left = order.job.origin, self._remainder(order, task, task.time)
        if origin is None or self._readings.gap(origin, order.measured)[0] <= self._readings.options.goal_tolerance:
            return None
        if not (back := remainders.way_back(left, origin)):
            return None
        ready = self._in_place_of(task, order, back, 1.0)
        ready.task.provisional = ready.task.makes_way = True
        return replace(ready, request=left)

    def _among_movers(self, order: Order) -> bool:
        return schedules.among_movers(self._planner.scene, order.departure.when)

    def _new_task(self, order: Order, rate: float) -> ReadyMove:
        planner, (job, request, departure, _, _) = self._planner, order
        checked, override = self.look_at_scene(order), self._readings.options.speed_override
        objects, request = planner.scene.objects, schedules.beginning(request, departure.when)
        tied = schedules.has_target(request) or self._among_movers(order)
        scaled = tied and not (request.trajectory or request.stroke)
        rate = 1.0 if scaled else rate if isinstance(departure, Fork) else override
        scale = override if scaled else 1.0
        with motions.timing(job):
            start = legs.at_full_speed(departure, rate) if isinstance(departure, Fork) else departure
            planned = schedules.slowed(request, override) if scaled else request
            task = Task(self._plan(order._replace(request=planned, departure=start), scale), self._announce, objects)
        task.override, task.provisional = scale, request.stream is not None
        task.target_until = remainders.target_until(request, task.trajectory)
        if request.trajectory and task.meets_target:
            _check_stored(task, rate)
        if request.trajectory:  # the move that closes a gap may come before its start
            departure = departure._replace(when=task.trajectory.start_time)
        order = order._replace(request=schedules.beginning(request, departure.when), departure=departure)
        message = self._first_leg(order, task, 0.0, rate)
        if isinstance(departure, Fork) or rate != 1 or task.next_halt:  # a join, another speed or a cut has to pass too
            legs.verify(planner, request, departure, message, task.trajectory)
        return self.ready(order, task, message, checked, tied or request.start_at is not None)

    def _first_leg(self, order: Order, task: Task, begin: float, rate: float) -> Message:
        """From the task's time `begin` to its next halt."""
        planner, request, departure = self._planner, order.request, order.departure
        if (halt := task.next_halt) and following.follows(halt):
            leg, parting = following.leg_through(task.trajectory, begin, halt, planner.brakes(request.payload))
        else:
            leg, parting = task.leg(begin), inf
        if isinstance(departure, Fork):
            message = legs.from_fork(planner, request, departure, leg, begin, rate)
        else:
            message = legs.from_halt(planner, request, departure, leg, begin, rate)
        message.course = message.course and replace(message.course, parting=parting)
        return message

    def _along_path(self, order: Order, task: Task, stopped: Course | None) -> ReadyMove:
        """On the leg on which the arm was stopped, or else on the next."""
        planner, rest = self._planner, order.departure
        assert isinstance(rest, Rest)
        order = order._replace(request=(request := schedules.beginning(order.request, rest.when)))
        checked, rate = self.look_at_scene(order), task.rate_for(self._readings.options.speed_override)
        motions.await_scene(planner, request, order.job.answered)
        if stopped:
            message = legs.from_stop(planner, request, rest, stopped, rate)
        else:
            message = self._first_leg(order, task, round(task.time, 9), rate)
        legs.verify(planner, request, rest, message, task.trajectory)
        return self.ready(order, task, message, checked, self._among_movers(order))

    def _plan(self, order: Order, override: float) -> Trajectory:
        """A forecast will do if it is clear at its real times, and the request is not slowed for an `override`."""
        planner, (job, request, departure, measured, _) = self._planner, order
        situation = job.answered, departure, measured, self._readings.options
        if job.forecast and override == 1 and job.forecast.holds_in(planner.scene):
            with suppress(PlanningError):
                given = replace(request, goal=None, trajectory=job.forecast.trajectory, start_at=None)
                return motions.plan_move(planner, given, *situation)
        return motions.plan_move(planner, request, *situation)


def _check_stored(task: Task, rate: float) -> None:
    """Refuse a stored plan that is tied to time, if it could not be run on time."""
    if rate != 1:
        raise PlanningError(Code.INVALID_REQUEST, "the plan is tied to time, so it cannot run at a speed_override")
    for action in task.trajectory.actions:
        if halts(action) and not following.follows(action):
            cause = f"the plan is tied to time, but it is not known how long '{action.name}' will take"
            raise PlanningError(Code.INVALID_REQUEST, f"{cause}: send it to ~/move, which plans again after that")
