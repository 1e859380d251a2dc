"""The picture of a plan: where the arm goes, how near its limits it runs, and which of them cost time."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tempopt_ros.collision.scene import Scene
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.plots.curves import draw_curves, quantities
from tempopt_ros.plots.events import draw_events
from tempopt_ros.plots.samples import Motion, SampledMotion, sample
from tempopt_ros.plots.space import draw_space
from tempopt_ros.plots.story import RELIEFS, goal_times
from tempopt_ros.plots.style import GREY, INK, MotionFigure, colour, plain, save, styled
from tempopt_ros.robot.robot import Robot

__all__ = ["Motion", "figure", "save"]

MOST_REASONS = 5
UNTITLED = "Planned motion"
_LEFT, _RIGHT, _BOTTOM, _TOP = 0.575, 0.985, 0.065, 0.915  # of the curves. Fixed places draw far quicker than a layout
_EVENTS = 0.062  # the height of their row


def figure(scene: Scene, *motions: Motion | Trajectory, title: str = "", floor: float | None = None) -> Figure:
    """Draw motions of the scene's robot, one after another in time. The scene is that before the first."""
    robot, shown = scene.robot, [each if isinstance(each, Motion) else Motion(each) for each in motions]
    if not shown or any(tuple(each.trajectory.joint_names) != robot.joint_names for each in shown):
        message = f"a figure needs trajectories of the joints {', '.join(robot.joint_names)}, in that order"
        raise PlanningError(Code.INVALID_REQUEST, message)
    samples = sample(scene, shown)
    with styled():
        page = MotionFigure(figsize=(15, 8.6), dpi=100)
        page.as_page = partial(_played, samples, title or shown[0].name or UNTITLED, floor)
        _heading(page, robot, shown, title)
        path = draw_space(page.add_axes((0.0, 0.2, 0.51, 0.74), projection="3d", computed_zorder=False), samples, floor)
        bar = page.colorbar(path, cax=page.add_axes((0.4, 0.935, 0.11, 0.013)), orientation="horizontal")
        bar.ax.locator_params(nbins=4)
        bar.ax.set_title("tool speed (m/s)", size=10, y=1)
        _explanation(page.add_axes((0.025, 0.025, 0.47, 0.135)), robot, shown)

        names = quantities(robot)
        top = _TOP
        if any(each.trajectory.actions for each in shown):
            top -= _EVENTS
            axes = page.add_axes((_LEFT, top, _RIGHT - _LEFT, _EVENTS))
            draw_events(axes, samples)
            axes.yaxis.set_label_coords(-0.075, 0.4)
        height = (top - _BOTTOM) / len(names)
        for row, quantity in enumerate(reversed(names)):
            axes = page.add_axes((_LEFT, _BOTTOM + row * height, _RIGHT - _LEFT, 0.88 * height))
            draw_curves(axes, quantity, robot, samples)
            axes.yaxis.set_label_coords(-0.075, 0.5)
            axes.set(xticks=[]) if row else axes.set(xlabel="time (s)")
    return page


def _played(samples: Sequence[SampledMotion], title: str, floor: float | None) -> str:
    from tempopt_ros.plots.page.player import page  # the viewer is optional, and slow to import

    return page(samples, title, floor)


def _heading(page: Figure, robot: Robot, motions: Sequence[Motion], title: str) -> None:
    duration = sum(each.trajectory.duration for each in motions)
    counts = {
        "goal": sum(len(goal_times(each.trajectory)) for each in motions),
        "event": sum(len(each.trajectory.actions) for each in motions),
    }
    facts = [robot.name, *[f"{len(motions)} motions"] * (len(motions) > 1), f"{duration:.3f} s"]
    facts += [f"{count} {word}{'s' * (count > 1)}" for word, count in counts.items() if count]
    if any(each.trajectory.tied_to_time for each in motions):
        facts.append(f"starts at {motions[0].trajectory.start_time:.3f} s")
    page.text(0.025, 0.955, plain(title or motions[0].name or UNTITLED, 42), size=15, weight="bold")
    page.text(0.025, 0.928, "  ·  ".join(plain(fact, 30) for fact in facts), color=GREY)

    names = [plain(name, 28) for name in robot.joint_names]
    columns = max(min(len(names), 84 // (max(map(len, names)) + 4)), 1)
    for joint, name in enumerate(names):
        row, column = divmod(joint, columns)
        x = _LEFT + column * (_RIGHT - _LEFT) / columns
        page.text(
            x,
            0.94 + 0.021 * ((len(names) - 1) // columns - row),
            f"● {name}",
            color=colour(joint),
            size=9,
            weight="bold",
        )


def _explanation(axes: Axes, robot: Robot, motions: Sequence[Motion]) -> None:
    """A bar for each limit that binds, summed over the motions."""
    savings: defaultdict[tuple[str, str], float] = defaultdict(float)
    for motion in motions:
        for limit, joint, saving in motion.trajectory.explanation:
            savings[limit, joint] += saving
    reasons = sorted(savings.items(), key=lambda reason: -reason[1])[:MOST_REASONS]
    axes.set(xlim=(0, 1), ylim=(MOST_REASONS - 0.5, -0.5))
    axes.set_axis_off()
    verb = "would" if all(motion.trajectory.sure_saving for motion in motions) else "might"
    heading = f"Time that 10% more of a limit {verb} save" if reasons else "No limit is reported to hold this back"
    if any(limit in RELIEFS for (limit, _), _ in reasons):
        heading = f"Time that 10% more of a limit, or a smaller margin, {verb} save"
    axes.text(0, -1, heading, weight="bold")
    for row, ((limit, joint), saving) in enumerate(reasons):
        length = 0.5 * saving / max(reasons[0][1], 1e-9)
        shade = colour(robot.joint_names.index(joint)) if joint in robot.joint_names else INK
        words = RELIEFS.get(limit) or f"{plain(joint, 24)} {plain(limit, 20).replace('_', ' ')}".strip()
        axes.text(0, row, words, va="center")
        axes.barh(row, length, left=0.38, height=0.62, color=shade)
        axes.text(0.39 + length, row, f"{1000 * saving:.0f} ms", va="center", color=GREY)
