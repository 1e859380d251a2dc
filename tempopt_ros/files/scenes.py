"""Scene files: named obstacles, other robots, and objects that the arm holds."""

from dataclasses import dataclass, field, replace
from typing import Any

from tempopt_ros.collision.movers import Track, Uncertainty
from tempopt_ros.collision.scene import MAX_ATTACHED, MAX_OBJECTS, Scene
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.files.entries import Entry
from tempopt_ros.files.robots import read_robot
from tempopt_ros.files.shapes import read_shape
from tempopt_ros.files.trajectories import read_trajectory
from tempopt_ros.yaml_files import FilePath

MAX_ROBOTS = 20
_HOLDING = ("link", "touch")
_MOTION: dict[str, Any] = {  # how each keyword of `Scene.add` is read
    "velocity": Entry.numeric,
    "track": lambda entry: entry.build(Track),
    "time": Entry.number,
    "uncertainty": lambda entry: entry.build(Uncertainty),
}


@dataclass(frozen=True)
class Contents:
    """What a file puts in a scene. Each entry is kept so that a refusal by the scene can name its place."""

    objects: dict[str, tuple[Entry, Shape, dict[str, Any]]] = field(default_factory=dict)
    robots: dict[str, tuple[Entry, dict[str, Any]]] = field(default_factory=dict)
    attached: dict[str, tuple[Entry, Shape, str | None, list[str]]] = field(default_factory=dict)

    def add_to(self, scene: Scene) -> None:
        """Add everything, or nothing."""
        with scene.change():
            for name, (entry, shape, motion) in self.objects.items():
                with entry.blamed():
                    scene.add(name, shape, **motion)
            for name, (entry, other) in self.robots.items():
                with entry.blamed():
                    scene.add_robot(name, **other)
            for name, (entry, shape, link, touch) in self.attached.items():
                with entry.blamed():
                    scene.attach(name, link, shape=shape, touch=touch)


def load_scene(path: FilePath, scene: Scene) -> None:
    """Add a scene file's objects to a scene. If the file is refused, the scene stays as it was."""
    read_contents(Entry.load(path)).add_to(scene)


def read_contents(entry: Entry) -> Contents:
    kinds = "objects", "attached", "robots"
    contents, groups = Contents(), {key: each.mapping() for key, each in entry.mapping(kinds).items()}
    objects, attached, robots = (groups.get(kind, {}) for kind in kinds)
    if len(robots) > MAX_ROBOTS:
        raise entry.refusal(f"a scene file holds at most {MAX_ROBOTS} other robots")
    if len(objects) > MAX_OBJECTS or len(attached) > MAX_ATTACHED:
        raise entry.refusal(f"a scene holds at most {MAX_OBJECTS:,} objects and {MAX_ATTACHED} attached ones")
    for name, each in objects.items():
        given = {key: value for key, value in each.mapping().items() if key in _MOTION and value.value is not None}
        if "time" in given and "velocity" not in given:
            raise given["time"].refusal("it goes only with a 'velocity'; the times of a track are the scene's own")
        contents.objects[name] = each, read_shape(each, _MOTION), {key: _MOTION[key](given[key]) for key in given}
    for name, each in robots.items():
        if name in objects or name in attached:
            raise each.refusal("an object has this name too")
        contents.robots[name] = each, _other_robot(each)
    for name, each in attached.items():
        if name in objects:
            raise each.refusal("this name is under 'objects' too")
        keys = each.mapping()
        link = keys["link"].text() if "link" in keys else None
        touch = [other.text() for other in keys["touch"].one_or_more()] if "touch" in keys else []
        contents.attached[name] = each, read_shape(each, _HOLDING), link, touch
    return contents


def _other_robot(entry: Entry) -> dict[str, Any]:
    """The keywords of `Scene.add_robot`."""
    keys = entry.mapping(["robot", "trajectory", "start_time", "uncertainty"], required=["robot", "trajectory"])
    path = keys["trajectory"].path()
    with keys["trajectory"].blamed():
        trajectory = read_trajectory(path)
    if "start_time" in keys:
        trajectory = replace(trajectory, start_time=keys["start_time"].number())
    uncertainty = keys["uncertainty"].build(Uncertainty) if "uncertainty" in keys else None
    return {"robot": read_robot(keys["robot"]), "trajectory": trajectory, "uncertainty": uncertainty}
