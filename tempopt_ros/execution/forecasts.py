"""A plan that was made ahead of its turn, for a scene that was only foreseen."""

from typing import NamedTuple, Self

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.scene import Scene
from tempopt_ros.model.trajectory import Trajectory

SAME_POSE = 1e-6


class Forecast(NamedTuple):
    """The verifier would find a new obstacle, but not that an object will be put down in the wrong place."""

    trajectory: Trajectory
    poses: dict[tuple[str, str], Array]

    @classmethod
    def of(cls, trajectory: Trajectory, scene: Scene) -> Self:
        return cls(trajectory, _handled(trajectory, scene))

    def holds_in(self, scene: Scene) -> bool:
        poses = _handled(self.trajectory, scene)
        return poses.keys() == self.poses.keys() and all(
            np.abs(pose - self.poses[key]).max() <= SAME_POSE for key, pose in poses.items()
        )


def _handled(trajectory: Trajectory, scene: Scene) -> dict[tuple[str, str], Array]:
    """The poses of what is held or will be gripped, by name and holding link."""
    objects, gripped = scene.objects, {action.name for action in trajectory.actions if action.kind == "grip"}
    held = {(name, link): shape.pose for name, (shape, link, _) in scene.attached.items()}
    return held | {(name, ""): objects[name].pose for name in gripped & objects.keys()}
