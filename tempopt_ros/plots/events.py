"""The grips, releases and events along the time axis, with a bar for as long as something is held."""

from collections.abc import Sequence
from itertools import pairwise

from matplotlib.axes import Axes

from tempopt_ros.plots.labels import Labels
from tempopt_ros.plots.samples import SampledMotion
from tempopt_ros.plots.story import event_words, spread
from tempopt_ros.plots.style import HELD, INK, plain

MARKS = {"grip": "^", "release": "v", "event": "d"}
MOST_TRIED = 40  # labels; the axis has no room for more
_LINE = 0.14  # the height of the marks, as a share of the axes
_ABOVE = [(0.0, 5.0), (0.0, 29.0)]  # pixels, for two rows of labels


def draw_events(axes: Axes, motions: Sequence[SampledMotion]) -> None:
    end = motions[-1].time[-1]
    axes.set(xlim=(0, end), ylim=(0, 1), xticks=[], yticks=[], ylabel="events")
    axes.spines[:].set_visible(False)
    scenes = [(each.time[0] + begin, scene) for each in motions for begin, scene in each.scenes]
    holds = [
        (begin, until - begin)
        for (begin, scene), (until, _) in pairwise([*scenes, (end, scenes[0][1])])
        if scene.attached
    ]
    axes.broken_barh(holds, (0, 2 * _LINE), color=HELD, alpha=0.45, linewidth=0)

    events = [(each.time[0] + action.time, action) for each in motions for action in each.motion.trajectory.actions]
    for kind, mark in MARKS.items():
        times = [time for time, action in events if action.kind == kind]
        axes.plot(times, [_LINE] * len(times), mark, color=INK, markersize=5, clip_on=False)
    labels = Labels(axes, _ABOVE)
    for time, action in spread(events)[:MOST_TRIED]:
        labels.add(plain(event_words(action), 24), (time, _LINE), size=9)
