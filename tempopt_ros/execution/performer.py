"""Carries out the grips, releases and waits of a task, and changes the scene as they happen."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from tempopt_ros.collision.course import moves_gripper
from tempopt_ros.collision.scene import Scene
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import gripping
from tempopt_ros.execution.departures import NotYet
from tempopt_ros.execution.driver import Driver, Phase
from tempopt_ros.execution.following import follows
from tempopt_ros.execution.gripping import Gripper, GripperResult
from tempopt_ros.execution.requests import Job, Worker, as_refusal
from tempopt_ros.execution.tasks import SAME_TIME, Task
from tempopt_ros.model.trajectory import Action, Trajectory


@dataclass(eq=False)
class _Act:
    """A grip or a release under way. A stop lets it end, as a gripper that is halted half-way may or may not hold."""

    job: Job
    task: Task
    action: Action
    began: float
    awaited: Gripper | None = None  # the gripper that has yet to answer


class Performer:
    """`begin_update` notes a change of the scene, and its result is called once that is made.

    There is a gripper for each tip, or one alone for `robot.tip`, or none.
    """

    def __init__(
        self,
        scene: Scene,
        driver: Driver,
        grippers: Sequence[Gripper],
        worker: Worker,
        begin_update: Callable[[], Callable[[], None]],
    ) -> None:
        robot = scene.robot
        self._grippers = dict(zip(robot.tips if len(grippers) > 1 else [robot.tip], grippers, strict=False))
        self._scene, self._driver, self._worker = scene, driver, worker
        self._begin_update = begin_update
        self._act: _Act | None = None
        self._awaiting: tuple[Task, Action] | None = None  # an event that has been announced, and waits

    @property
    def acting(self) -> bool:
        return self._act is not None

    @property
    def awaited_event(self) -> Action | None:
        task = self._driver.waiting_task
        return task.due if task and self._awaiting and self._awaiting[0] is task else None

    def check_gripper(self, trajectory: Trajectory) -> None:
        """Refuse to begin a task that the gripper could not finish."""
        actions = [action for action in trajectory.actions if moves_gripper(action)]
        for action in actions if self._grippers else ():
            gripper = self._gripper_for(action)
            gripping.goal_for(action, self._driver.readings.options)
            if not gripper.connect():
                raise NotYet(Code.NO_CONTROLLER, f"no gripper action is served on {gripper.name}; see `gripper`")

    def end_wait(self) -> Action | None:
        """Let the arm go on from the event that it waits at, if it does."""
        if (event := self.awaited_event) and self._awaiting:
            self._awaiting[0].complete(event)
            self._awaiting = None
        return event

    def step(self, may_begin: bool) -> None:
        driver, now = self._driver, self._driver.readings.clock()
        job, task = driver.job, driver.waiting_task
        if self._act:
            self._watch_gripper(self._act, now)
        elif may_begin and job and task and task.due and now >= task.rests_until and not self.awaited_event:
            self._begin(_Act(job, task, task.due, now))
        elif job and job.task and driver.phase is Phase.MOVING and (action := job.task.next_action) and follows(action):
            self._begin_on_the_move(_Act(job, job.task, action, now), may_begin)

    def _begin_on_the_move(self, act: _Act, may_begin: bool) -> None:
        """Once the real arm has caught up with the target, and as long as the command still follows that."""
        readings, lead, time = self._driver.readings, act.task.trajectory.lead, self._following_time()
        if act.task.time < act.action.time - SAME_TIME or readings.staleness():
            return
        if time is None:
            cause = f"the arm did not come within goal_tolerance of '{act.action.name}' while it followed that"
            self._driver.stop(PlanningError(Code.NOT_FOLLOWING, f"{cause}; is `lag` right?"))
        elif may_begin and not act.job.outdated and time >= act.action.time:
            miss, _ = readings.gap(readings.posture(), act.task.trajectory.at(time - lead).position)
            if miss <= readings.options.goal_tolerance:
                self._begin(act)

    def _following_time(self) -> float | None:
        """The task's time at which the command is, unless it has begun to stop."""
        driver = self._driver
        if driver.phase is not Phase.MOVING or not (course := driver.current.course):
            return None
        time = course.task_time(driver.playback.pace.time - driver.current.origin)
        return time if time < course.parting else None

    def _gripper_for(self, action: Action) -> Gripper:
        """That of the hand on which the action's link is fixed."""
        robot = self._scene.robot
        link = action.link or robot.tip
        for tip, gripper in self._grippers.items():
            if robot.links[tip].body == robot.links[link].body:
                return gripper
        cause = f"the {action.kind} of '{action.name}' is by {link}"
        raise PlanningError(Code.INVALID_REQUEST, f"{cause}, but `gripper` drives only the gripper at the tip")

    def _begin(self, act: _Act) -> None:
        task, action = act.task, act.action
        if not moves_gripper(action):
            self._awaiting = task, action
            task.announce(action)
            return
        self._act, task.acting = act, True
        try:
            if action.kind != "event":
                task.check_object(action, self._scene)
            self.check_gripper(task.trajectory)
            task.announce(action)
            if self._grippers:
                act.awaited = self._gripper_for(action)
                goal = gripping.goal_for(action, self._driver.readings.options)
                act.awaited.send(goal, partial(self._hear_gripper, act))
            else:
                self._change_scene(act)
        except Exception as error:
            self._end(act, error)

    def _watch_gripper(self, act: _Act, now: float) -> None:
        timeout = self._driver.readings.options.gripper_timeout
        if (gripper := act.awaited) and now - act.began > timeout:
            self._fail(act, f"gave no result within gripper_timeout, {timeout:g} s")
            gripper.cancel()

    def _hear_gripper(self, act: _Act, result: GripperResult) -> None:
        if not act.awaited:
            return
        if objection := gripping.objection(act.action, result, self._driver.readings.options):
            self._fail(act, objection)
        else:
            act.awaited = None
            if follows(act.action) and self._following_time() is None:
                cause = f"the arm stopped following '{act.action.name}' before its {act.action.kind} was done"
                act.job.end(PlanningError(Code.CONTROLLER_FAILED, f"{cause}; is `dwell` long enough?"))
            self._change_scene(act)

    def _fail(self, act: _Act, cause: str) -> None:
        assert act.awaited
        message = f"the {act.action.kind} of '{act.action.name}' failed: {act.awaited.name} {cause}"
        self._end(act, PlanningError(Code.CONTROLLER_FAILED, message))

    def _change_scene(self, act: _Act) -> None:
        """On the worker, since another thread may keep the scene locked for long."""
        self._driver.readings.expect(act.action.joints)
        posture = act.task.trajectory.at(act.action.time).position
        time = act.task.trajectory.scene_time(act.action.time) if follows(act.action) else self._driver.scene_clock()
        work = partial(self._scene.perform, act.action, posture, time)
        self._worker(work, partial(self._scene_changed, act, self._begin_update()))

    def _scene_changed(self, act: _Act, end_update: Callable[[], None], result: Future) -> None:
        self._end(act, result.exception())
        end_update()

    def _end(self, act: _Act, error: BaseException | None) -> None:
        self._act, act.task.acting, act.awaited = None, False, None
        if error is None:
            act.task.rests_until = act.began + (0.0 if follows(act.action) else act.action.dwell)
            act.task.complete(act.action)
        elif act.job.ending:
            act.job.warnings.append(as_refusal(error).message)
        else:
            act.job.end(as_refusal(error))
