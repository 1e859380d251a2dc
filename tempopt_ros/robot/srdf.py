"""What an SRDF adds to a URDF: pairs of links that need no check, named postures, and where chains end."""

from collections.abc import Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.groups import Group, GroupState, read_groups
from tempopt_ros.robot.urdf import Description, blame, numbers


class Semantics(NamedTuple):
    disabled_pairs: frozenset[frozenset[str]] | None = None
    postures: tuple[GroupState, ...] = ()  # names repeat between groups
    groups: tuple[frozenset[str], ...] = ()  # the links that each group names or moves
    notes: tuple[str, ...] = ()
    enabled_pairs: frozenset[frozenset[str]] = frozenset()
    named_groups: Mapping[str, Group] = {}


def read_srdf(robot: Element, origin: str, description: Description) -> Semantics:
    if robot.find("link") is not None:
        raise PlanningError(Code.INVALID_FILE, f"{origin} is a URDF, but was given as the SRDF")
    links = set(description.links)

    def pairs(tag: str) -> set[frozenset[str]]:
        return {frozenset((each.get("link1", ""), each.get("link2", ""))) for each in robot.findall(tag)}

    ignored = {each.get("link", "") for each in robot.findall("disable_default_collisions")}
    by_default = {frozenset((link, other)) for link in ignored for other in links}
    enabled = frozenset(pairs("enable_collisions") - pairs("disable_collisions"))  # in MoveIt too, disabling wins
    disabled = (by_default - enabled) | pairs("disable_collisions")
    known = frozenset(pair for pair in disabled if len(pair) == 2 and pair <= links)
    strangers = ", ".join(sorted(set().union(*disabled) - links))
    if strangers and not known:
        raise PlanningError(Code.INVALID_FILE, f"{origin} is for another robot: the URDF has no {strangers:.200}")
    strangers = ", ".join(sorted(set().union(*disabled, *enabled) - links))

    joints = {joint.name: joint for joint in description.joints.values()}
    postures = []
    for state in robot.findall("group_state"):
        with blame(f"{origin}, group_state '{state.get('name')}'"):
            known_joints = [each for each in state.findall("joint") if each.get("name") in joints]
            values = {each.attrib["name"]: numbers(each, "value", 1)[0] for each in known_joints}
        postures.append(GroupState(state.get("name", ""), state.get("group", ""), values))

    groups, flanges = [], {each.get("parent_link", "") for each in robot.findall("end_effector")}
    for group in robot.findall("group"):  # a nested group is also listed by itself
        members = {each.get("tip_link", "") for each in group.findall("chain")}
        members |= {each.get("name", "") for each in group.findall("link")}
        moved = {joints[name].child for each in group.findall("joint") if (name := each.get("name", "")) in joints}
        # A list of joints does not tell which of the frames fixed to its last link is the tool's.
        for link, joint in description.joints.items():
            if joint.parent in moved - flanges and joint.kind == "fixed":
                moved.add(link)
        members |= moved
        groups.append(frozenset(members & links))
    notes = (f"{origin} names links that the URDF does not have: {strangers:.200}",) if strangers else ()
    return Semantics(known, tuple(postures), tuple(groups), notes, enabled, read_groups(robot, description))
