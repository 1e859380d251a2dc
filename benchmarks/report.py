"""Tables, the marked blocks of docs/performance.md, and the plot."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.measure import Results, Row
from benchmarks.reference import ROOT
from tempopt_ros.files.output import write_bytes
from tempopt_ros.plots.style import colour, save, styled

PAGE = ROOT / "docs" / "performance.md"
PLOT = ROOT / "docs" / "performance.png"
PACKAGES = ("numpy", "numba", "pin", "ruckig", "casadi", "toppra", "roboplan", "crocoddyl")


def table(rows: Sequence[Row]) -> str:
    """Markdown that reads well as plain text too."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [headings, *([_cell(row.get(heading)) for heading in headings] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:.{3 if abs(value) < 10 else 1 if abs(value) < 1000 else 0}f}"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {each.name: each.version for each in distributions()}
    packages = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    system = f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {platform.system()}"
    return f"{system}. Python {platform.python_version()}, {packages}."


def rewrite(blocks: Mapping[str, str], page: Path = PAGE) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`."""
    text = page.read_text("utf-8")
    for name, block in blocks.items():
        before, marker, rest = text.partition(f"<!-- {name} -->\n")
        if marker:
            text = f"{before}{marker}\n{block}\n\n{rest[rest.index('<!-- end -->') :]}"
        else:
            print(f"{page.name} has no block '{name}'")
    write_bytes(page, text.encode())


def plot(sets: Mapping[str, Sequence[Results]], path: Path = PLOT) -> None:
    """Each planner's median time, with a bar up to its p95, against its mean duration."""
    names = list(dict.fromkeys(result.name for results in sets.values() for result in results))
    with styled():
        figure = Figure(figsize=(4.4 * len(sets), 4.2), dpi=110, layout="constrained")
        for axes, (title, results) in zip(figure.subplots(1, len(sets), squeeze=False)[0], sets.items(), strict=True):
            for result in results:
                x, y, shade = result.ms(), np.nanmean(result.durations), colour(names.index(result.name))
                valid = result.faults is not None and result.faults <= len(result.solved) / 2
                axes.plot([x, result.ms(95)], [y, y], color=shade, marker="|", markevery=[1])
                axes.plot(x, y, "o", color=shade, markersize=9, markerfacecolor=shade if valid else "white")
                axes.annotate(result.name, (x, y), (0, 9), textcoords="offset points", ha="center", color=shade)
            axes.set(xscale="log", title=title, xlabel="planning time (ms), median to p95")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.margins(0.2)
            axes.grid()
        figure.axes[0].set_ylabel("mean duration of the motion (s)")
        figure.supxlabel(
            "Lower left is better. Hollow: mostly faulted by the referee, or (Ruckig) not judged.", size=10
        )
    save(figure, path)
