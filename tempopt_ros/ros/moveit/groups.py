"""The planning groups of an SRDF, which MoveIt's requests name."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

from tempopt_ros.robot.urdf import Description


class Group(NamedTuple):
    joints: frozenset[str]
    tip: str  # its last link, which a request that names no link is for


def read_groups(srdf: Element | None, description: Description) -> dict[str, Group]:
    elements = {} if srdf is None else {each.get("name", ""): each for each in srdf.findall("group")}
    children = {joint.name: link for link, joint in description.joints.items()}

    def path(link: str) -> set[str]:
        return {joint.child for joint in description.path_to(link)} if link in description.links else set()

    def links(name: str, outer: frozenset[str]) -> set[str]:
        """The links whose joints are in a group."""
        found: set[str] = set()
        for member in elements[name] if name in elements and name not in outer else ():
            named = member.get("name", "")
            match member.tag:
                case "chain":
                    found |= path(member.get("tip_link", "")) - path(member.get("base_link", ""))
                case "joint":
                    found.add(children.get(named, ""))
                case "link":
                    found.add(named)
                case "group":
                    found |= links(named, outer | {name})
        return found & description.joints.keys()

    groups = {}
    for name in elements:
        if members := sorted(links(name, frozenset())):
            joints = frozenset(description.joints[link].name for link in members)
            groups[name] = Group(joints, max(members, key=lambda link: len(path(link))))
    return groups
