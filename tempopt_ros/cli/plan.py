"""`tempopt plan`: from a problem file to trajectory files and plots."""

import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

from tempopt_ros.cli.compiling import Compiling
from tempopt_ros.cli.jobs import Job, Report, Runner
from tempopt_ros.cli.summary import problem_label
from tempopt_ros.cli.terminal import Exit, say
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.output import TRAJECTORIES, is_replaceable, picture_suffix, spare_picture, suffix_of
from tempopt_ros.files.problems import FileProblem, read_problems
from tempopt_ros.files.trajectories import is_own_trajectory
from tempopt_ros.planning.many.forked import on_every_core
from tempopt_ros.planning.planner import Planner


def plan(source: Path, output: Path | None, plot: Path | Literal[False] | None, period: float | None) -> Exit:
    """A refused problem is reported, and the others go on."""
    if output:
        suffix_of(output, TRAJECTORIES)
    if plot:
        picture_suffix(plot)
    robot, problems, inputs = read_problems(source)
    files = _destinations(source, output, plot, problems, inputs)
    for note in robot.notes:
        say(f"Note: {note}", sys.stderr)

    labels = [problem_label(index, len(problems), each.name or source.stem) for index, each in enumerate(problems)]
    jobs = [Job(label, problem, *paths) for label, problem, *paths in zip(labels, problems, *files, strict=True)]
    codes = []
    with Compiling().listening() as compiling:
        for code, text in _reports(jobs, Runner(Planner(robot), period)):
            compiling.end_line()
            say(text, sys.stdout if code is Exit.DONE else sys.stderr)
            codes.append(code)
    if len(problems) > 1:
        say(f"{codes.count(Exit.DONE)} of {len(problems)} planned")
    return max(codes)


def _reports(jobs: Sequence[Job], runner: Runner) -> Iterator[Report]:
    """In the file's order. The first chain runs here, so that the workers for the others find the kernels loaded."""
    starts = [index for index, job in enumerate(jobs) if not job.problem.is_chained]
    first, *others = (jobs[start:end] for start, end in pairwise([*starts, len(jobs)]))
    yield from runner.run(first)
    for chain, outcome in zip(others, on_every_core(lambda own: list(runner.run(own)), others), strict=True):
        if not isinstance(outcome, PlanningError):
            yield from outcome
        elif outcome.code is Code.INTERNAL_ERROR:
            yield from (job.refused(outcome) for job in chain)
        else:
            raise outcome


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
