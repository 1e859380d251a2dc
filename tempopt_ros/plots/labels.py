"""Labels that never cover one another: each takes the best free place beside its point, or is left out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from tempopt_ros.arrays import Array
from tempopt_ros.plots.style import GREY

GAP = 4.0  # pixels round a label, which hold its frame
_LEADER = {"arrowstyle": "-", "color": GREY, "linewidth": 0.7, "shrinkA": 0, "shrinkB": 3}


class Labels:
    """`directions` are those in which a label may stand off its point, the preferred first, in pixels."""

    def __init__(self, axes: Axes, directions: Sequence[tuple[float, float]], avoided: Array | None = None) -> None:
        """`avoided` are points in the axes' coordinates, of which as few as possible are covered."""
        self._axes = axes
        self._directions = np.array(directions, float)
        self._avoided = np.empty((0, 2)) if avoided is None else axes.transData.transform(avoided)
        self._taken: list[Bbox] = []

    def __len__(self) -> int:
        return len(self._taken)

    def add(self, text: str, point: Sequence[float] | Array, **style: Any) -> bool:
        """Whether there was room for it."""
        axes = self._axes
        label = axes.annotate(text, (point[0], point[1]), (0, 0), textcoords="offset points", arrowprops=_LEADER)
        label.set(ha="center", va="center", annotation_clip=False, **style)
        half = np.array(Text.get_window_extent(label).size) / 2 + GAP  # without its leader
        spot, room = axes.transData.transform(point), axes.bbox
        centres = spot + self._directions + np.sign(self._directions) * half
        centres[:, 0] = centres[:, 0].clip(room.x0 + half[0], room.x1 - half[0])
        boxes = [Bbox([centre - half, centre + half]) for centre in centres]
        free = [box for box in boxes if not box.count_overlaps(self._taken)]
        if not free:
            label.remove()
            return False
        box = min(free, key=lambda box: box.count_contains(self._avoided))
        label.xyann = tuple((half + box.min - spot) * 72 / axes.figure.dpi)
        self._taken.append(box)
        return True
