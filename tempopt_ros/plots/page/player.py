"""The page itself: viser's player with a recording of the film, and a heading."""

import html
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

import numpy as np
import viser
from viser.transforms import SO3

from tempopt_ros.arrays import Array
from tempopt_ros.files.output import PICTURE_MARK
from tempopt_ros.plots.page.film import Film, film_of
from tempopt_ros.plots.page.looks import looks_of
from tempopt_ros.plots.page.stage import Stage
from tempopt_ros.plots.samples import SampledMotion
from tempopt_ros.plots.story import event_words, goal_times
from tempopt_ros.plots.style import GREY, HELD, INK, MOVING, OBSTACLE, plain

MOST_NAMED = 200  # still objects with a node of their own, by which they can be hidden. The rest share one
MOST_LABELS = 12  # on objects, and lines of events
SCENERY_OPACITY = 0.55  # so that the arm shows behind it
LAST_FRAME = 0.5  # s for which it stays, before the film begins again
LONGEST_LINE = 120  # characters, in the heading

_HEADING = "position:fixed;right:1em;top:1em;text-align:right;pointer-events:none;font:14px/1.5 sans-serif"

Actor = tuple[viser.FrameHandle, Array]  # with its pose in each frame


def page(motions: Sequence[SampledMotion], title: str, floor: float | None) -> str:
    robot = motions[0].scenes[0][1].robot
    looks = looks_of(robot)
    film = film_of(motions, list(dict.fromkeys([*looks.links, *robot.tips])))
    with _server() as server:
        stage = Stage(server, np.concatenate([poses[:, :3, 3] for poses in film.links.values()]))
        stage.add_floor(robot.base_height if floor is None else floor)
        _add_scenery(stage, film)
        for tip in robot.tips:
            goals = [robot.pose(posture, tip)[:3, 3] for posture in _goals(motions)]
            stage.add_path(tip, film.links[tip][:, :3, 3], film.times, np.array(goals))
        actors = list(_add_props(stage, film))
        for link, own in looks.links.items():
            stage.add_looks(node := stage.add_node("robot", link), own)
            actors.append((node, film.links[link]))
        player = _recorded(server, film.times, actors)
    lines = [f"{robot.name} · {film.times[-1]:.3f} s", *_events(motions)]
    if looks.unread:
        lines.append(f"Collision shapes stand in for visuals that cannot be read: {', '.join(looks.unread)}")
    return _headed(player, title, lines)


@contextmanager
def _server() -> Iterator[viser.ViserServer]:
    """Viser records only through a server. This one is on loopback, and does not announce itself."""
    with redirect_stdout(io.StringIO()):
        server = viser.ViserServer("127.0.0.1", 0, verbose=False)
    try:
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()


def _add_scenery(stage: Stage, film: Film) -> None:
    named = list(film.scenery.items())
    for name, shape in named[:MOST_NAMED]:
        stage.add_shapes(stage.add_node("scene", name), [shape], OBSTACLE, SCENERY_OPACITY)
    if others := [shape for _, shape in named[MOST_NAMED:]]:
        stage.add_shapes(stage.add_node("scene", "others"), others, OBSTACLE, SCENERY_OPACITY)


def _add_props(stage: Stage, film: Film) -> Iterator[Actor]:
    labelled = list({prop.name: prop for prop in film.props}.values())[:MOST_LABELS]  # a robot at its last part
    for prop in film.props:
        node = stage.add_node("objects", prop.name)
        stage.add_shapes(node, [prop.shape], HELD if prop.is_held else MOVING)
        if any(prop is each for each in labelled):
            stage.add_label(node, prop.name)
        yield node, prop.poses


def _goals(motions: Sequence[SampledMotion]) -> Array:
    trajectories = [each.motion.trajectory for each in motions]
    return np.concatenate([each.at([0.0, *goal_times(each)]).position for each in trajectories])


def _recorded(server: viser.ViserServer, times: Array, actors: Sequence[Actor]) -> str:
    """After the first frame, only what has moved is placed."""
    recording = server.get_scene_serializer()
    turns = [SO3.from_matrix(poses[:, :3, :3]).wxyz for _, poses in actors]
    changes = [np.append(True, np.diff(poses, axis=0).any(axis=(1, 2))) for _, poses in actors]
    for frame, pause in enumerate([*np.diff(times), LAST_FRAME]):
        for (node, poses), wxyz, changed in zip(actors, turns, changes, strict=True):
            if changed[frame]:
                node.position, node.wxyz = poses[frame, :3, 3], wxyz[frame]
        recording.insert_sleep(float(pause))
    return recording.as_html()


def _events(motions: Sequence[SampledMotion]) -> list[str]:
    timed = [(each.time[0] + action.time, action) for each in motions for action in each.motion.trajectory.actions]
    lines = [f"{time:.2f} s: {event_words(action)}" for time, action in timed[:MOST_LABELS]]
    return lines + [f"and {len(timed) - MOST_LABELS} more events"] * (len(timed) > MOST_LABELS)


def _headed(player: str, title: str, lines: Sequence[str]) -> str:
    title, *lines = (html.escape(plain(text, LONGEST_LINE)) for text in (title, *lines))
    head = f'<title>{title}</title><meta name="generator" content="{PICTURE_MARK}">'
    heading = (
        f'<header style="{_HEADING};color:{GREY}">'
        f'<b style="font-size:18px;color:{INK}">{title}</b><br>{"<br>".join(lines)}</header>'
    )
    before, _, after = player.replace("<title>Viser</title>", head, 1).rpartition("</body>")
    return f"{before}{heading}</body>{after}"
