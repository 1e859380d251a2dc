"""Gets a job's next message ready to be sent. This is the slow part of dispatching, and runs on a worker."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from tempopt_ros.arrays import Array
from tempopt_ros.errors import PlanningError
from tempopt_ros.execution import legs, motions
from tempopt_ros.execution.channel import Share
from tempopt_ros.execution.courses import Course
from tempopt_ros.execution.departures import Departure, Fork, Rest
from tempopt_ros.execution.driver import Driver
from tempopt_ros.execution.messages import Message
from tempopt_ros.execution.requests import Job, Request
from tempopt_ros.execution.scene_watch import SceneWatch
from tempopt_ros.execution.tasks import Announce, Task
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.planning.stopping import Brakes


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
    rechecked: bool = False  # once is enough before sending, or a scene that keeps changing would starve it


class Preparation:
    def __init__(self, planner: Planner, driver: Driver, scene: SceneWatch, announce: Announce) -> None:
        self._planner, self._scene, self._announce = planner, scene, announce
        self._readings, self._channels = driver.readings, driver.channels

    def new_task(self, order: Order, rate: float) -> ReadyMove:
        """`rate` is that at which it takes over, if it does so in motion."""
        planner, (job, request, departure, _, _) = self._planner, order
        checked = self.look_at_scene(order)
        objects = planner.scene.objects
        with motions.timing(job):
            start = legs.at_full_speed(departure, rate) if isinstance(departure, Fork) else departure
            task = Task(self._plan(order._replace(departure=start)), self._announce, objects)
        if isinstance(departure, Fork):
            message = legs.from_fork(planner, request, departure, task.leg(), rate)
        else:
            rate = self._readings.options.speed_override
            message = legs.from_halt(planner, request, departure, task.leg(), 0.0, rate)
        if isinstance(departure, Fork) or rate != 1 or task.next_halt:  # a join, another speed or a cut has to pass too
            legs.verify(planner, request, departure, message, task.trajectory)
        return self.ready(order, task, message, checked)

    def going_on(self, order: Order, task: Task, stopped: Course | None) -> ReadyMove:
        """From rest: on the leg on which the arm was stopped, or else on the next."""
        planner, (job, request, rest, _, _) = self._planner, order
        assert isinstance(rest, Rest)
        checked, rate = self.look_at_scene(order), self._readings.options.speed_override
        motions.await_scene(planner, request, job.answered)
        if stopped:
            message = legs.from_stop(planner, request, rest, stopped, rate)
        else:
            message = legs.from_halt(planner, request, rest, task.leg(), task.time, rate)
        legs.verify(planner, request, rest, message, task.trajectory)
        return self.ready(order, task, message, checked)

    def new_speed(self, order: Order, task: Task) -> ReadyMove | None:
        """None if the speed cannot be changed at this fork. The old message goes on, and the scene watch has it."""
        planner, (job, request, fork, _, _) = self._planner, order
        assert isinstance(fork, Fork)
        checked = self.look_at_scene(order)
        try:
            motions.await_scene(planner, request, job.answered)
            message = legs.at_new_speed(planner, request, fork, self._readings.options.speed_override)
            legs.verify(planner, request, fork, message, task.trajectory)
        except PlanningError:
            return None
        return self.ready(order, task, message, checked)

    def check_again(self, order: Order, ready: ReadyMove) -> ReadyMove | None:
        """The move if it is still clear, or else None to have it prepared anew."""
        planner, request = self._planner, order.request
        checked = self.look_at_scene(order)
        motions.await_scene(planner, request, order.job.answered)
        try:
            legs.verify(planner, request, ready.departure, ready.message, ready.task.trajectory)
        except PlanningError:
            return None
        ready.message.checked = checked
        return replace(ready, brakes=planner.brakes(request.payload), rechecked=True)

    def look_at_scene(self, order: Order) -> object:
        self._planner.measure(order.joints)
        return self._scene.state

    def _plan(self, order: Order) -> Trajectory:
        planner, (job, request, departure, measured, _) = self._planner, order
        situation = job.answered, departure, measured, self._readings.options
        if job.forecast and job.forecast.holds_in(planner.scene):
            with suppress(PlanningError):
                given = replace(request, goal=None, trajectory=job.forecast.trajectory)
                return motions.plan_move(planner, given, *situation)
        return motions.plan_move(planner, request, *situation)

    def ready(self, order: Order, task: Task, message: Message, checked: object) -> ReadyMove:
        if isinstance(order.departure, Rest) and (lead_in := self._channels.lead_in):
            message = legs.after_rest(message, lead_in)
        message.checked = checked
        shares = self._channels.share(message.trajectory)
        return ReadyMove(task, order.departure, message, shares, self._planner.brakes(order.request.payload))
