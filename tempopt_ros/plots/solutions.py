"""Figures of what `optimise` found, and of how it got there."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tempopt_ros.control.solution import Solution
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.plots.style import FAINT, LIMIT, colour, plain, styled

BAND = 2  # standard deviations on either side of the mean
MOST_NAMED = 10  # curves in a legend


def solution_figure(solution: Solution, names: Sequence[str] | None = None) -> Figure:
    """The states with their uncertainty bands, above the controls. `names` has one for each coordinate.

    A state with an even number of coordinates is drawn as two halves, which suits positions and velocities.
    """
    size = solution.states.shape[1]
    if isinstance(names, str):
        names = [names]
    names = [f"x{index}" for index in range(size)] if names is None else list(names)
    if len(names) != size:
        raise PlanningError(Code.INVALID_REQUEST, f"names must have {size} entries, not {len(names)}")
    parts = np.split(np.arange(size), 2 - size % 2)
    with styled():
        figure = Figure(figsize=(8.5, 2.4 * (len(parts) + 1)), dpi=110, layout="constrained")
        *panels, bottom = figure.subplots(len(parts) + 1, sharex=True)
        for axes, part in zip(panels, parts, strict=True):
            for number, index in enumerate(part):
                draw_band(axes, solution, index, colour(number), plain(str(names[index]), 24))
            axes.set_ylabel(f"mean ± {BAND} σ")
        for number, control in enumerate(solution.controls.T):
            bottom.stairs(control, solution.times, baseline=None, color=colour(number), label=f"u{number}", lw=1.5)
        bottom.set(xlabel="time (s); grey lines mark the targets", ylabel="control")
        for axes in figure.axes:
            for time in solution.target_times:
                axes.axvline(time, color=FAINT, lw=2, zorder=0)
            if len((labelled := axes.get_legend_handles_labels())[0]) <= MOST_NAMED:
                axes.legend(*labelled, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        if solution.converged:
            figure.suptitle(f"{solution.duration:.3f} s, {solution.message}")
        else:
            figure.suptitle(solution.message.partition(";")[0], color=LIMIT)
    return figure


def draw_band(axes: Axes, solution: Solution, coordinate: int, shade: str, label: str = "") -> None:
    """One coordinate's mean against time, within its band."""
    mean, width = solution.states[:, coordinate], BAND * solution.deviations[:, coordinate]
    axes.fill_between(solution.times, mean - width, mean + width, color=shade, alpha=0.18, lw=0)
    axes.plot(solution.times, mean, color=shade, label=label)


def convergence_figure(solutions: Solution | Mapping[str, Solution]) -> Figure:
    """The duration and the log evidence at each iteration, of one run or of several by name."""
    runs = {"": solutions} if isinstance(solutions, Solution) else solutions
    with styled():
        figure = Figure(figsize=(9, 3.6), dpi=110, layout="constrained")
        left, right = figure.subplots(1, 2, sharex=True)
        for number, (name, run) in enumerate(runs.items()):
            iterations, label = (
                np.arange(run.iterations) + 1,
                plain(name, 30) + " (not converged)" * (not run.converged),
            )
            left.plot(iterations, run.duration_history, ".-", color=colour(number), label=label.strip())
            right.plot(iterations, run.log_evidence, ".-", color=colour(number))
        left.set(xlabel="iteration", ylabel="duration (s)")
        right.set(xlabel="iteration", ylabel="log evidence")
        if max((run.iterations for run in runs.values()), default=0) > 50:
            left.set_xscale("log")
            left.xaxis.set_major_formatter("{x:g}")
            left.xaxis.set_minor_formatter("")
        else:
            left.xaxis.set_major_locator(MaxNLocator(integer=True))
        if left.get_legend_handles_labels()[0]:
            left.legend(frameon=False)
    return figure
