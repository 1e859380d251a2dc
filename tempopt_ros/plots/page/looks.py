"""What the robot's links look like: the URDF's visuals, or else their collision shapes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import trimesh
from matplotlib.colors import to_rgb

from tempopt_ros.arrays import Array
from tempopt_ros.plots import surfaces
from tempopt_ros.plots.style import ARM
from tempopt_ros.robot.robot import Robot
from tempopt_ros.robot.sources import Sources
from tempopt_ros.robot.urdf import numbers, read_origin, read_solids

_COLOURED = (".dae", ".obj", ".glb", ".gltf")  # formats with materials of their own, which RViz prefers to the URDF's

Colour = tuple[float, ...]  # red, green and blue, from 0 to 1


class Surface(NamedTuple):
    triangles: Array
    colour: Colour


Look = Surface | bytes  # or a binary glTF file


class Looks(NamedTuple):
    links: Mapping[str, list[Look]]  # in each link's frame
    unread: list[str]  # the links whose visuals could not be read


def looks_of(robot: Robot) -> Looks:
    """Visuals have no bearing on a plan, and are often not installed, so a fault in one is no refusal."""
    urdf = ElementTree.fromstring(robot.urdf)
    materials = {each.get("name"): each for each in urdf.iter("material") if each.find("color") is not None}
    links: dict[str, list[Look]] = defaultdict(list)
    for solid in robot.solids:
        links[solid.link].append(Surface(surfaces.of_solid(solid, surfaces.FINE), to_rgb(ARM)))
    unread = []
    for link in urdf.iterfind("link[visual]"):
        name = link.attrib["name"]
        try:
            visuals = link.findall("visual")
            links[name] = [look for each in visuals for look in _visual(each, materials, robot.description.sources)]
        except Exception:  # the libraries raise nearly anything on a damaged file
            unread.append(name)
    return Looks({link: own for link, own in links.items() if link in robot.links}, unread)


def _visual(visual: Element, materials: Mapping[Any, Element], sources: Sources) -> Iterator[Look]:
    mesh = visual.find("geometry/mesh")
    if mesh is not None and (uri := mesh.get("filename", "").strip()).lower().endswith(_COLOURED):
        parts: Any = trimesh.load(str(sources.find(uri)), force="scene")
        if any(part.visual.defined for part in parts.geometry.values()):
            scale = np.diag([*_metres(parts) * np.array(numbers(mesh, "scale", 3, "1 1 1")), 1.0])
            yield parts.apply_transform(read_origin(visual) @ scale).export(file_type="glb", include_normals=True)
            return
    for solid in read_solids("", visual, sources):
        yield Surface(surfaces.of_solid(solid, surfaces.FINE), _colour(visual.find("material"), materials))


def _metres(parts: Any) -> float:
    """In one of the file's units."""
    return float(trimesh.units.unit_conversion(parts.units, "meters")) if parts.units else 1.0


def _colour(material: Element | None, materials: Mapping[Any, Element]) -> Colour:
    if material is not None and material.find("color") is None:
        material = materials.get(material.get("name"))
    if material is None:
        return to_rgb(ARM)
    return tuple(np.clip(numbers(material.find("color"), "rgba", 4)[:3], 0, 1))
