"""Requests that are only planned. They go to a worker in turn, each after the scene's changes that came before it."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution import motions
from tempopt_ros.execution.requests import Job, Worker
from tempopt_ros.execution.scene_watch import SceneWatch
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner

MAX_WAITING_PLANS = 32


class PlanQueue:
    def __init__(self, planner: Planner, scene: SceneWatch, worker: Worker, steady: Callable[[], float]) -> None:
        self.on_planned: Callable[[Job], None] = lambda _: None  # also after a refusal
        self._planner, self._scene, self._worker, self._steady = planner, scene, worker, steady
        self._held: list[Job] = []  # until the scene has changed
        self._submitted: set[Job] = set()

    @property
    def busy(self) -> bool:
        return bool(self._held or self._submitted)

    def add(self, job: Job) -> None:
        if len(self._held) + len(self._submitted) >= MAX_WAITING_PLANS:
            raise PlanningError(Code.NOT_READY, f"{MAX_WAITING_PLANS} requests are already waiting to be planned")
        self._held.append(job)

    def drop(self, reason: PlanningError) -> None:
        for job in (*self._held, *self._submitted):
            job.fail(reason)

    def step(self) -> None:
        for job in self._held:
            if self._scene.updating(job.began):
                self._refuse_if_late(job)
            else:
                self._submit(job)
        self._held = [job for job in self._held if not (job in self._submitted or job.answered.is_set())]

    def _refuse_if_late(self, job: Job) -> None:
        try:
            job.time_left(self._steady(), "the scene was being changed")
        except PlanningError as error:
            job.fail(error)

    def _submit(self, job: Job) -> None:
        self._submitted.add(job)
        self._worker(partial(self._plan, job, self._scene.moved_joints()), partial(self._answer, job))

    def _plan(self, job: Job, joints: dict[str, float]) -> Trajectory:
        """On the worker."""
        self._planner.measure(joints)
        with motions.timing(job):
            return motions.plan(self._planner, motions.within(job, self._steady()), job.answered)

    def _answer(self, job: Job, result: Future[Trajectory]) -> None:
        self._submitted.remove(job)
        if error := result.exception():
            job.fail(error)
        else:
            job.trajectory = result.result()
            job.succeed("planned")
        self.on_planned(job)
