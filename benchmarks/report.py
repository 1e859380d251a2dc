"""Tables, the marked blocks of the manual, and the plot."""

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

PAGES = ROOT / "README.md", ROOT / "docs" / "performance.md", *sorted(ROOT.glob("docs/benchmarks/*.md"))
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


def rewrite(blocks: Mapping[str, str], pages: Sequence[Path] = PAGES) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`."""
    for name, block in blocks.items():
        page, before, _, after = _find(name, pages)
        write_bytes(page, f"{before}\n{block}\n\n{after}".encode())


def written(name: str, pages: Sequence[Path] = PAGES) -> list[dict[str, str]]:
    """The rows of the table that is in a block now."""
    _, _, block, _ = _find(name, pages)
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in block.strip().splitlines())
    return [dict(zip(headings, row, strict=True)) for row in rows]


def _find(name: str, pages: Sequence[Path]) -> tuple[Path, str, str, str]:
    """The page that has a block, and its text before, in and after that."""
    for page in pages:
        if parts := re.fullmatch(rf"(.*<!-- {name} -->\n)(.*?)(<!-- end -->.*)", page.read_text("utf-8"), re.DOTALL):
            return page, parts[1], parts[2], parts[3]
    raise LookupError(f"no page has a block '{name}'")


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
