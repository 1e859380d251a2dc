"""The SRDF's groups and named states, and which of a URDF's joints a robot is planned with."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from tempopt_ros.errors import Code, PlanningError, unknown
from tempopt_ros.robot.chain import MAX_JOINTS, chain_to
from tempopt_ros.robot.mimics import independent
from tempopt_ros.robot.urdf import Description, Joint

Names = str | Sequence[str] | None  # one, several or none


class Group(NamedTuple):
    """As the SRDF writes it. A joint stands for the link that it moves."""

    links: tuple[str, ...]
    chain_tips: tuple[str, ...]
    subgroups: tuple[str, ...]
    flanges: tuple[str, ...]  # the links on which it is mounted, if it is an end effector


class GroupState(NamedTuple):
    name: str
    group: str
    positions: dict[str, float]


def read_groups(robot: Element, description: Description) -> dict[str, Group]:
    children = {joint.name: link for link, joint in description.joints.items()}
    groups = {}
    for group in robot.findall("group"):
        links, tips = [], []
        for member in group:
            if member.tag == "chain" and (tip := member.get("tip_link", "")) in description.joints:
                base = member.get("base_link", "")
                above = description.path_to(base) if base in description.joints else ()
                links += [joint.child for joint in description.path_to(tip)[len(above) :]]
                tips.append(tip)
            elif member.tag in ("link", "joint"):
                name = member.get("name", "")
                links.append(name if member.tag == "link" else children.get(name, ""))
        name = group.get("name", "")
        subgroups = tuple(each.get("name", "") for each in group.findall("group"))
        effectors = [each for each in robot.findall("end_effector") if each.get("group") == name]
        flanges = tuple(each.get("parent_link", "") for each in effectors)
        groups[name] = Group(tuple(filter(description.joints.__contains__, links)), tuple(tips), subgroups, flanges)
    return groups


def names_of(keyword: str, given: Any) -> tuple[str, ...]:
    """One name, or any collection of them, each once."""
    names = tuple(given) if np.iterable(given) and not isinstance(given, str) else () if given is None else (given,)
    if not all(isinstance(name, str) for name in names):
        raise PlanningError(Code.INVALID_REQUEST, f"{keyword} takes a name or a list of names, not {given!r:.80}")
    return tuple(dict.fromkeys(filter(None, names)))


def select_group(
    description: Description, groups: Mapping[str, Group], name: str, tips: Sequence[str]
) -> tuple[tuple[str, ...], set[str]]:
    """The `tips` with one more for each branch of a group that has none, and the joints outside that group."""
    if not isinstance(name, str) or name not in groups:
        if not groups:
            raise PlanningError(Code.INVALID_REQUEST, f"the group {name!r:.80} needs an SRDF that has groups")
        raise unknown("group", name, groups)
    parts = _with_subgroups(groups, name)
    links = list(dict.fromkeys(link for part in parts for link in part.links))
    inside = {description.joints[link].name for link in links}
    # A group's word on where it ends is the best, and then where its gripper is mounted.
    ranks = {flange: 1 for group in groups.values() for flange in group.flanges}
    ranks |= {tip: 2 for part in parts for tip in part.chain_tips}

    def movers(link: str) -> frozenset[str]:
        return frozenset(joint.name for joint in independent(description, description.path_to(link)))

    candidates = [
        *links,
        *(link for link in ranks if link in description.joints and movers(link) in map(movers, links)),
    ]
    candidates.sort(key=lambda link: (-ranks.get(link, 0), -len(description.path_to(link))))
    best = {movers(link): link for link in reversed(candidates)}
    covered = {joint.name for tip in tips for joint in chain_to(description, tip)}
    branches = [own for own in dict.fromkeys(map(movers, links)) if not any(own < other for other in best)]
    found = (*tips, *(best[own] for own in branches if own & inside - covered))
    if not found:
        raise PlanningError(Code.INVALID_REQUEST, f"the group '{name}' has no joint that moves")
    return found, {joint.name for joint in description.joints.values()} - inside


def _with_subgroups(groups: Mapping[str, Group], name: str) -> list[Group]:
    """A gripper among the subgroups is left out, as its joints move no tip."""
    names = [name]
    for each in names:
        known = [sub for sub in dict.fromkeys(groups[each].subgroups) if sub in groups and sub not in names]
        names += [sub for sub in known if not groups[sub].flanges]
    return [groups[each] for each in names]


def planned_joints(
    description: Description, tips: Sequence[str], hold: Iterable[str], outside: Collection[str]
) -> tuple[Joint, ...]:
    """Root to tip for each tip in turn, with shared joints once, and none that is held or outside the group."""
    by_name = {joint.name: joint for joint in description.joints.values()}
    still = set(outside)
    for name in hold:
        if name not in by_name:
            raise unknown("joint to hold", name, by_name)
        if mimic := by_name[name].mimic:
            raise PlanningError(Code.INVALID_REQUEST, f"{name} mimics {mimic.leader}, so hold that in its place")
        still.add(name)
    joints: dict[str, Joint] = {}
    for tip in tips:
        own = {joint.name: joint for joint in chain_to(description, tip) if joint.name not in still}
        if not own:
            message = f"every joint that moves the tip '{tip}' is held or outside the group"
            raise PlanningError(Code.INVALID_REQUEST, message)
        joints |= own
    if len(joints) > MAX_JOINTS:
        raise PlanningError(Code.INVALID_REQUEST, f"{len(joints)} joints move the tips; the most is {MAX_JOINTS}")
    return tuple(joints.values())


def named_states(states: Iterable[GroupState], joints: Sequence[str]) -> dict[str, dict[str, float]]:
    """What each state says of the planned joints, as "group/name"; and as "name" for all groups, if they agree."""
    qualified: dict[str, dict[str, float]] = {}
    merged: dict[str, dict[str, float]] = {}
    ambiguous = set()
    for name, group, positions in states:
        if own := {joint: positions[joint] for joint in joints if joint in positions}:
            qualified[f"{group}/{name}"] = own
            others = merged.setdefault(name, {})
            if any(others.get(joint, position) != position for joint, position in own.items()):
                ambiguous.add(name)
            others.update(own)
    return {name: positions for name, positions in merged.items() if name not in ambiguous} | qualified
