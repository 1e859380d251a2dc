"""One problem of a file: planning it, writing its files, and what is said of it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tempopt_ros import clock
from tempopt_ros.cli.summary import details
from tempopt_ros.cli.terminal import Exit
from tempopt_ros.errors import PlanningError
from tempopt_ros.files.problems import FileProblem
from tempopt_ros.files.trajectories import sampled, write_trajectory
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner


class Report(NamedTuple):
    code: Exit
    text: str


class Job(NamedTuple):
    label: str
    problem: FileProblem
    output: Path
    picture: Path | None = None

    def refused(self, error: PlanningError) -> Report:
        left = f" ({self.output} is from an earlier run)" * os.path.exists(self.output)  # noqa: PTH110
        return Report(Exit.of(error), f"{self.label}: refused ({error.code}): {error}{left}")

    def planned(self, trajectory: Trajectory, seconds: float) -> Report:
        head = f"{self.label}: {trajectory.duration:.3f} s, planned in {1000 * seconds:.0f} ms"
        written = " and ".join(str(path) for path in (self.output, self.picture) if path)
        return Report(Exit.DONE, "\n  ".join([head, *details(trajectory), f"wrote {written}"]))


class Runner(NamedTuple):
    planner: Planner
    period: float | None

    def run(self, chain: Sequence[Job]) -> Iterator[Report]:
        """Each job but the first starts where the one before ends."""
        trajectory: Trajectory | None = None
        for job in chain:
            started = clock.now()
            try:
                trajectory = job.problem.solve(self.planner, trajectory)
            except PlanningError as error:
                trajectory = None
                yield job.refused(error)
                continue
            seconds = clock.now() - started
            write_trajectory(trajectory if self.period is None else sampled(trajectory, self.period), job.output)
            if job.picture:
                self._draw(job.problem, trajectory, job.picture)
            yield job.planned(trajectory, seconds)

    def _draw(self, problem: FileProblem, trajectory: Trajectory, path: Path) -> None:
        from tempopt_ros.plots.motions import Motion, figure, save  # Matplotlib is slow to import

        options = MoveOptions(**{key: value for key, value in problem.request.items() if key in MoveOptions.declared()})
        motion = Motion(trajectory, problem.name, problem.request.get("payload"), options)
        save(figure(self.planner.scene, motion, floor=self.planner.options.floor), path)
