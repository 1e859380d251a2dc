"""Timing planners against each other, and judging what they return."""

import multiprocessing
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.reference import Problem, Reference
from tempopt_ros import PlanningError, Trajectory
from tempopt_ros.arrays import Array

OURS = "tempopt"
LONG_RUN = 2000  # readings of memory; a shorter run is still filling its caches
MOST_GROWTH = 1.05  # of memory from then on

Row = dict[str, Any]  # a table's row by column heading. Floats are shown to three or four figures


@dataclass
class Results:
    """One planner's answer to each problem, None where it gave up, and the time that it took either way."""

    name: str
    problems: Sequence[Problem]
    answers: list[Any] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    faults: int | None = None  # None until judged

    @property
    def solved(self) -> list[tuple[Problem, Any]]:
        return [pair for pair in zip(self.problems, self.answers, strict=True) if pair[1] is not None]

    @property
    def durations(self) -> Array:
        """NaN where there is no answer. An answer is a motion, or just its duration."""
        return np.array([getattr(answer, "duration", answer) for answer in self.answers], dtype=float)

    def ms(self, percentile: float = 50) -> float:
        return 1000 * float(np.percentile(self.seconds, percentile))

    def duration_over(self, other: "Results") -> float:
        """The ratio of mean durations, on the problems that both solved."""
        both = np.isfinite(self.durations + other.durations)
        return self.durations[both].sum() / other.durations[both].sum() if both.any() else np.nan

    def row(self) -> Row:
        solved = f"{len(self.solved)} / {len(self.problems)}"
        duration = np.nanmean(self.durations) if self.solved else None
        times = {"Median, ms": self.ms(), "p95, ms": self.ms(95)}
        return {"Solved": solved, "With a fault": self.faults, **times, "Mean duration, s": duration}

    @classmethod
    def joined(cls, parts: Sequence["Results"]) -> "Results":
        lists = ([item for part in parts for item in getattr(part, key)] for key in ("problems", "answers", "seconds"))
        return cls(parts[0].name, *lists, None if parts[0].faults is None else sum(part.faults for part in parts))


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, or the refusal, and the processor time of every thread of this process."""
    started = time.process_time()
    try:
        result = work(*arguments)
    except PlanningError as refusal:
        result = refusal
    return result, time.process_time() - started


def resident_megabytes(process: int) -> float:
    return int(Path(f"/proc/{process}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1000


def race(
    problems: Sequence[Problem],
    planners: Mapping[str, Callable[[Problem], Any]],
    prepare: Callable[[Problem], Any] = lambda _: None,
    repeats: int = 1,
) -> list[Results]:
    """The planners take turns on each problem, after a call to warm up. `prepare` is not timed."""
    results = [Results(name, problems) for name in planners]
    for number, problem in enumerate(problems):
        prepare(problem)
        rounds = [[timed(plan, problem) for plan in planners.values()] for _ in range(repeats + (number == 0))]
        for result, tries in zip(results, zip(*rounds[-repeats:], strict=True), strict=True):
            if isinstance(answer := tries[0][0], PlanningError):
                print(f"  {result.name} refused problem {problem.get('id', number)}: {answer}")
            result.answers.append(None if isinstance(answer, PlanningError) else answer)
            result.seconds.append(float(np.median([seconds for _, seconds in tries])))
    return results


def judge(reference: Reference, referee: Any, *results: Results) -> None:
    """Count the motions that have a fault. The referee is slow, so it gets every core while nothing is timed."""
    for result in results:
        verdicts = on_every_core(partial(_faults, referee), result.solved)
        result.faults = sum(map(bool, verdicts))
        for number, ((problem, answer), faults) in enumerate(zip(result.solved, verdicts, strict=True)):
            if faults and isinstance(answer, Trajectory):
                reference.faults.append(f"{result.name}, problem {problem.get('id', number)}: {'; '.join(faults)}")
                print(f"  FAULT in {reference.faults[-1]}")


def _faults(referee: Any, problem: Problem, answer: Any) -> list[str]:
    return referee.faults(answer, problem.get("obstacles", ()), problem.get("padding", 0))


def on_every_core(function: Callable[..., Any], cases: Sequence[tuple]) -> list[Any]:
    """The function's result for each tuple of arguments, for work that is not timed. Only the results are pickled."""
    _WORK[:] = function, cases
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.map(_work_on, range(len(cases)), chunksize=1)


_WORK: list[Any] = []  # what the forked workers inherit


def _work_on(index: int) -> Any:
    function, cases = _WORK
    return function(*cases[index])


def memory_growth(megabytes: Sequence[float]) -> tuple[str, bool]:
    """The median memory in the second tenth of a run and in the last, and whether it has stayed level."""
    if len(megabytes) < LONG_RUN:
        return "too short a run to tell", True
    _, early, *_, late = map(np.median, np.array_split(megabytes, 10))
    return f"{early:.0f} and {late:.0f} MB", bool(late < MOST_GROWTH * early)
