"""`tempopt plan`: from a problem file to trajectory files and plots."""

import os
import re
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from numba.core import event

from tempopt_ros import clock
from tempopt_ros.cli.summary import details, problem_label
from tempopt_ros.cli.terminal import Exit, say
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.output import PICTURES, TRAJECTORIES, is_replaceable, spare_picture, suffix_of
from tempopt_ros.files.problems import FileProblem, read_problems
from tempopt_ros.files.trajectories import is_own_trajectory, sampled, write_trajectory
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner


def plan(source: Path, output: Path | None, plot: Path | Literal[False] | None, period: float | None) -> Exit:
    """A refused problem is reported, and the others go on."""
    for path, suffixes in (output, TRAJECTORIES), (plot, PICTURES):
        if path:
            suffix_of(path, suffixes)
    robot, problems, inputs = read_problems(source)
    files = _destinations(source, output, plot, problems, inputs)
    for note in robot.notes:
        say(f"Note: {note}", sys.stderr)

    codes = []
    previous: Trajectory | None = None
    with event.install_listener("numba:compile", compiling := _Compiling()):
        planner = Planner(robot)
        for index, (problem, *paths) in enumerate(zip(problems, *files, strict=True)):
            label = problem_label(index, len(problems), problem.name or source.stem)
            try:
                trajectory, seconds = _solve(problem, planner, previous, compiling)
            except PlanningError as error:
                left = f" ({paths[0]} is from an earlier run)" * os.path.exists(paths[0])  # noqa: PTH110
                say(f"{label}: refused ({error.code}): {error}{left}", sys.stderr)
                codes.append(Exit.of(error))
                previous = None
                continue
            previous = trajectory
            write_trajectory(trajectory if period is None else sampled(trajectory, period), paths[0])
            if plot is not False:
                _draw(planner, problem, trajectory, paths[1])
            compiling.end_line()
            say(f"{label}: {trajectory.duration:.3f} s, planned in {1000 * seconds:.0f} ms")
            say("\n".join(f"  {line}" for line in [*details(trajectory), f"wrote {' and '.join(map(str, paths))}"]))
    if len(problems) > 1:
        say(f"{len(problems) - len(codes)} of {len(problems)} planned")
    return max(codes, default=Exit.DONE)


def _destinations(
    source: Path,
    output: Path | None,
    plot: Path | Literal[False] | None,
    problems: Sequence[FileProblem],
    inputs: Collection[Path],
) -> list[list[Path]]:
    """Each problem's trajectory file and then, if wanted, its picture. Only a file that was named may be another's."""
    stem = output or Path(f"{source.stem}_trajectory.json")
    trajectories = _numbered(stem, problems, inputs)
    for path in trajectories:
        if path != output and not is_replaceable(path, is_own_trajectory):
            message = f"{path} was not written by tempopt, and will not be replaced; move it, or give another --output"
            raise PlanningError(Code.INVALID_FILE, message)
    if plot is False:
        return [trajectories]
    pictures = _numbered(plot or stem.with_suffix(".png"), problems, inputs)
    return [trajectories, [path if path == plot else spare_picture(path) for path in pictures]]


def _numbered(path: Path, problems: Sequence[FileProblem], inputs: Collection[Path]) -> list[Path]:
    """Each problem's file, none of which is an input. Of a name, only letters, digits and dashes are used."""
    paths, digits = [path], len(str(len(problems)))
    if len(problems) > 1:
        parts = ([f"{i:0{digits}}", *re.findall(r"\w+", each.name[:40])] for i, each in enumerate(problems, 1))
        paths = [path.with_stem("-".join([path.stem, *words])) for words in parts]
    protected = set(map(_identity, inputs)) - {None}
    for each in paths:
        if _identity(each) in protected:
            raise PlanningError(Code.INVALID_FILE, f"{each} is an input, and will not be overwritten")
    return paths


def _identity(path: Path) -> tuple[int, int] | None:
    """What every name and link of one file has in common."""
    try:
        status = Path(os.path.realpath(path)).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


class _Compiling(event.Listener):
    """Tells the user, once and then with dots, while kernels are compiled rather than loaded."""

    def __init__(self) -> None:
        self.count, self._shown, self._in_line = 0, 0.0, False

    def on_start(self, _: event.Event) -> None:
        if not self.count:
            say("Compiling the planner for this machine. This happens once, and takes a minute or two.", sys.stderr)
        self.count += 1

    def on_end(self, _: event.Event) -> None:
        if time.monotonic() > self._shown + 1:
            self._shown, self._in_line = time.monotonic(), True
            say(".", sys.stderr, end="")

    def end_line(self) -> None:
        if self._in_line:
            self._in_line = False
            say("", sys.stderr)


def _solve(
    problem: FileProblem, planner: Planner, previous: Trajectory | None, compiling: _Compiling
) -> tuple[Trajectory, float]:
    """Kernels load on demand. If one had to be compiled, so are all the others, and no later run waits."""
    try:
        started = clock.now()
        return problem.solve(planner, previous), clock.now() - started
    finally:
        if compiling.count:
            planner.warm_up()
            compiling.end_line()


def _draw(planner: Planner, problem: FileProblem, trajectory: Trajectory, path: Path) -> None:
    from tempopt_ros.plots.motions import Motion, figure, save  # Matplotlib is slow to import

    options = MoveOptions(**{key: value for key, value in problem.request.items() if key in MoveOptions.declared()})
    motion = Motion(trajectory, problem.name, problem.request.get("payload"), options)
    save(figure(planner.scene, motion, floor=planner.options.floor), path)
