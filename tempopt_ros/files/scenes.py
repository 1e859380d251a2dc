"""Scene files: named obstacles, and objects that the arm holds."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from tempopt_ros.arrays import Array
from tempopt_ros.collision.scene import MAX_ATTACHED, MAX_OBJECTS, Scene
from tempopt_ros.collision.shapes import Box, Compound, Cylinder, Mesh, Plane, PointCloud, Shape, Sphere
from tempopt_ros.files.entries import Entry, keywords
from tempopt_ros.files.points import read_points
from tempopt_ros.yaml_files import FilePath

SHAPES: dict[str, type[Shape]] = {
    re.sub("(?<=.)([A-Z])", r"_\1", shape.__name__).lower(): shape
    for shape in (Box, Cylinder, Sphere, Plane, Mesh, PointCloud, Compound)
}
_HOLDING = ("link", "touch")


@dataclass(frozen=True)
class Contents:
    """What a file puts in a scene. Each entry is kept so that a refusal by the scene can name its place."""

    objects: dict[str, tuple[Entry, Shape]] = field(default_factory=dict)
    attached: dict[str, tuple[Entry, Shape, str | None, list[str]]] = field(default_factory=dict)

    def add_to(self, scene: Scene) -> None:
        """Add everything, or nothing."""
        with scene.change():
            for name, (entry, shape) in self.objects.items():
                with entry.blamed():
                    scene.add(name, shape)
            for name, (entry, shape, link, touch) in self.attached.items():
                with entry.blamed():
                    scene.attach(name, link, shape=shape, touch=touch)


def load_scene(path: FilePath, scene: Scene) -> None:
    """Add a scene file's objects to a scene. If the file is refused, the scene stays as it was."""
    read_contents(Entry.load(path)).add_to(scene)


def read_contents(entry: Entry) -> Contents:
    contents, groups = Contents(), {key: each.mapping() for key, each in entry.mapping(["objects", "attached"]).items()}
    objects, attached = groups.get("objects", {}), groups.get("attached", {})
    if len(objects) > MAX_OBJECTS or len(attached) > MAX_ATTACHED:
        raise entry.refusal(f"a scene holds at most {MAX_OBJECTS:,} objects and {MAX_ATTACHED} attached ones")
    for name, each in objects.items():
        contents.objects[name] = each, read_shape(each)
    for name, each in attached.items():
        if name in objects:
            raise each.refusal("this name is under 'objects' too")
        keys = each.mapping()
        link = keys["link"].text() if "link" in keys else None
        touch = [other.text() for other in keys["touch"].one_or_more()] if "touch" in keys else []
        contents.attached[name] = each, read_shape(each, _HOLDING), link, touch
    return contents


def read_shape(entry: Entry, extra: Collection[str] = ()) -> Shape:
    keys, extra = entry.mapping(), ["type", *extra]
    if "type" not in keys:
        entry.mapping({*extra, "file", "scale", *(key for kind in SHAPES.values() for key in keywords(kind))})
    kind = entry.kind(SHAPES)
    if kind is Mesh and "vertices" not in keys:
        return _mesh_file(entry, extra)
    return entry.build(
        kind, extra, shapes=lambda members: [read_shape(each) for each in members.items()], points=_points
    )


def _mesh_file(entry: Entry, extra: Collection[str]) -> Mesh:
    keys = entry.mapping(["file", "scale", *keywords(Shape), *extra], required=["file"])
    path, values = keys.pop("file").path(), {key: each.numeric() for key, each in keys.items() if key not in extra}
    with entry.blamed():
        return Mesh.from_file(path, **values)


def _points(entry: Entry) -> Array:
    if not isinstance(entry.value, str):
        return entry.numeric()
    path = entry.path()
    with entry.blamed():
        return read_points(path)
