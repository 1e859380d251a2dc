"""Where each link and object is in each frame of a film of some motions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.other_robots import OtherRobot
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.plots.samples import SampledMotion
from tempopt_ros.plots.story import handled, scene_at

RATE = 60  # frames a second, as on a screen
MOST_FRAMES = 7200  # beyond which the rate falls, so that the page stays quick to load and to rewind

_ORIGIN, _UNTURNED = (0, 0, 0), (0, 0, 0, 1)


class Prop(NamedTuple):
    """An object that moves or is handled, or one rigid part of another robot."""

    name: str
    shape: Shape  # in a frame of its own
    poses: Array  # of that frame, 4 x 4 in each frame of the film
    is_held: bool  # at some time


class Film(NamedTuple):
    times: Array
    links: dict[str, Array]  # each link's pose in each frame
    props: list[Prop]
    scenery: dict[str, Shape]  # what stands still throughout


def film_of(motions: Sequence[SampledMotion], links: Sequence[str]) -> Film:
    duration = sum(each.motion.trajectory.duration for each in motions)
    times = np.linspace(0, duration, min(int(np.ceil(duration * RATE)), MOST_FRAMES) + 1)
    moved = {name for each in motions for name in handled(each.motion.trajectory)}
    held = moved.union(motions[0].scenes[0][1].attached)
    link_poses = defaultdict(list)
    shapes: dict[tuple[str, int], Shape] = {}
    prop_poses = defaultdict(list)
    for scene, trajectory, own_times in _shots(motions, times):
        postures = trajectory.at(own_times).position
        for link in links:
            link_poses[link].append(_link_poses(scene, postures, link))
        for key, shape, poses in _parts(scene, trajectory, own_times, moved):
            shapes.setdefault(key, shape)
            prop_poses[key].append(poses)
    props = [Prop(key[0], shape, np.concatenate(prop_poses[key]), key[0] in held) for key, shape in shapes.items()]
    scenery = {name: shape for name, shape in _standing(motions[0].scenes[0][1]).items() if name not in moved}
    return Film(times, {link: np.concatenate(poses) for link, poses in link_poses.items()}, props, scenery)


def _shots(motions: Sequence[SampledMotion], times: Array) -> Iterator[tuple[Scene, Trajectory, Array]]:
    """Each run of frames with one scene and one trajectory, by that trajectory's own times."""
    starts = [each.time[0] for each in motions]
    owners = np.searchsorted(starts, times, "right") - 1
    for index, motion in enumerate(motions):
        own_times = times[owners == index] - starts[index]
        scenes = [scene_at(motion.scenes, time) for time in own_times]
        for scene, frames in groupby(range(len(scenes)), scenes.__getitem__):
            yield scene, motion.motion.trajectory, own_times[list(frames)]


def _link_poses(scene: Scene, postures: Array, link: str) -> Array:
    return np.array([scene.robot.pose(posture, link) for posture in postures])


def _parts(
    scene: Scene, trajectory: Trajectory, times: Array, moved: set[str]
) -> Iterator[tuple[tuple[str, int], Shape, Array]]:
    """Each rigid part that is no scenery, by its object's name and its number in that, with its poses."""
    scene_times = np.array([trajectory.scene_time(time) for time in times])
    for name, shape in _standing(scene).items():
        if name in moved:
            yield (name, 0), _at_origin(shape), np.tile(shape.pose, (len(times), 1, 1))
    for name, (shape, link, _) in scene.attached.items():
        yield (name, 0), _at_origin(shape), _link_poses(scene, trajectory.at(times).position, link) @ shape.pose
    for name, mover in scene.moving.items():
        if isinstance(mover, OtherRobot):
            for number, (shape, poses) in enumerate(mover.poses(scene_times - mover.trajectory.start_time)):
                yield (name, number), shape, poses
        else:
            yield (name, 0), _at_origin(mover.shape), np.array([mover.at(time).pose for time in scene_times])


def _standing(scene: Scene) -> dict[str, Shape]:
    moving = scene.moving
    return {name: shape for name, shape in scene.objects.items() if name not in moving}


def _at_origin(shape: Shape) -> Shape:
    return shape.moved(_ORIGIN, _UNTURNED)
