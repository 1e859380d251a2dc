"""What happens along a motion, for the plots and RViz alike: where its objects are, and which moments to label."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tempopt_ros.arrays import Array
from tempopt_ros.collision.course import Cell, stretches
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.model.trajectory import Action, Trajectory

GOLDEN = 0.6180339887  # steps of this share fill a range evenly, and favour no period such as grip, release

Item = TypeVar("Item")
Scenes = Sequence[tuple[float, Scene]]  # each with the time from which it holds
RELIEFS = {  # what each margin's entry in an explanation stands for
    "accuracy": "an accuracy 10% looser",
    "padding": "10% less padding",
    "tracking": "10% less tracking error",
    "settling": "an arm that need not settle",
}


class Moment(NamedTuple):
    time: float
    words: str
    is_event: bool = False


def scenes_along(scene: Scene, trajectory: Trajectory) -> Scenes:
    """The scene at the start, and after each grip or release. They are only to be read."""
    cell = Cell(scene)
    scenes = [(0.0, cell.scene)]
    for stretch in stretches(cell, trajectory) if trajectory.actions else ():
        if stretch.cell.scene is not scenes[-1][1]:
            scenes.append((stretch.begin, stretch.cell.scene))
    return scenes


def scene_at(scenes: Scenes, time: float) -> Scene:
    return scenes[bisect_right(scenes, time, key=lambda entry: entry[0]) - 1][1]


def moving_shapes(scenes: Scenes, trajectory: Trajectory, time: float) -> dict[str, Shape]:
    """The objects that move, where they will be at a time of the trajectory."""
    return {name: each.at(trajectory.scene_time(time)) for name, each in scene_at(scenes, time).moving.items()}


def handled(trajectory: Trajectory) -> list[str]:
    """The objects that are gripped or released."""
    return list(dict.fromkeys(action.name for action in trajectory.actions if action.kind != "event"))


def held_shapes(scene: Scene, posture: Array) -> dict[str, Shape]:
    """What the arm holds, placed in the root frame."""
    pose = scene.robot.pose
    return {name: shape.transformed(pose(posture, link)) for name, (shape, link, _) in scene.attached.items()}


def goal_times(trajectory: Trajectory) -> list[float]:
    """When every goal is reached or, of a trajectory that does not tell, every step."""
    return [visit.time for visit in trajectory.visits] or [*trajectory.via_times, trajectory.duration]


def moments(trajectory: Trajectory) -> list[Moment]:
    """The last goal, the events, and then the other goals: the order in which they deserve a label."""
    events = [Moment(action.time, event_words(action), True) for action in trajectory.actions]
    *vias, last = goal_times(trajectory)
    event_times = {event.time for event in events}
    passed = [Moment(time, f"via {number}") for number, time in enumerate(vias, 1) if time not in event_times]
    return [*[Moment(last, "goal")] * (last not in event_times), *spread(events), *spread(passed)]


def event_words(action: Action) -> str:
    if action.kind != "event":
        return f"{action.kind} {action.name}"
    return f"wait: {action.name}" if action.wait else action.name


def spread(items: Sequence[Item]) -> list[Item]:
    """The first, the last, and then the others in such an order that any first few cover the whole."""
    count = len(items)
    between = [int(count * (step * GOLDEN % 1)) for step in range(count)]
    return [items[index] for index in dict.fromkeys([0, count - 1, *between, *range(count)])] if items else []
