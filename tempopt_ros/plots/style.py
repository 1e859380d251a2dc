"""The look that every figure shares, and how one is saved."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.output import PAGE, PICTURE_MARK, picture_suffix, write_bytes
from tempopt_ros.yaml_files import FilePath

INK, GREY, FAINT, LIMIT = "#1f2933", "#66717e", "#e4e8ec", "#c0392b"
ARM, OBSTACLE, HELD, MOVING, TUBE = "#c9d3de", "#c8a97e", "#e69f00", "#d1495b", "#2a9d8f"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a51a3", "#7f7f7f", "#8c6d31", "#000000")

_SETTINGS: Any = {
    "text.parse_math": False,  # names come from users' files
    "text.usetex": False,
    "font.size": 10,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "grid.color": FAINT,
}


@contextmanager
def styled() -> Iterator[None]:
    """Make a figure's parts inside this."""
    with rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a letter that the font lacks is drawn as a box
        yield


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: str, width: int) -> str:
    """Users' text as one short line without control characters."""
    shown = "".join(letter if letter.isprintable() else " " for letter in text[:width])
    return shown if len(text) <= width else shown[:-1] + "…"


class MotionFigure(Figure):
    """A figure that can also be saved as a page in which the motion plays."""

    as_page: Callable[[], str]


def save(figure: Figure, path: FilePath) -> None:
    """Write a PNG, SVG, PDF or HTML file, as its suffix says."""
    if (suffix := picture_suffix(path)) != PAGE:
        write_bytes(path, _drawn(figure, suffix[1:]))
    elif isinstance(figure, MotionFigure):
        write_bytes(path, figure.as_page().encode())
    else:
        raise PlanningError(Code.INVALID_FILE, f"{path}: only the figure of an arm's motion can be saved as a page")


def _drawn(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    quick: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if kind == "png" else {}
    with styled():
        figure.savefig(
            content, format=kind, metadata={"Software" if kind == "png" else "Creator": PICTURE_MARK}, **quick
        )
    return content.getvalue()
