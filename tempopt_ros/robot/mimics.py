"""Mimic joints: followers, whose position is a multiple of their leader's plus an offset. Only leaders are planned."""

from collections.abc import Iterable, Sequence

from tempopt_ros.robot.urdf import Description, Joint


def independent(description: Description, path: Iterable[Joint]) -> tuple[Joint, ...]:
    """The joints that decide where these stand. A leader from elsewhere takes the place of its first follower."""
    by_name = {joint.name: joint for joint in description.joints.values()}
    path = list(path)
    names = {joint.name for joint in path}
    found = {}
    for joint in path:
        if not joint.mimic:
            found[joint.name] = joint
        elif joint.mimic.multiplier and joint.mimic.leader not in names:
            found.setdefault(joint.mimic.leader, by_name[joint.mimic.leader])
    return tuple(joint for joint in found.values() if joint.kind != "fixed")


def followers_of(description: Description, chain: Sequence[Joint]) -> tuple[Joint, ...]:
    """The mimic joints that move when the chain does, wherever they are in the tree."""
    leaders = {joint.name for joint in chain}
    mimics = ((joint, joint.mimic) for joint in description.joints.values() if joint.mimic)
    return tuple(joint for joint, mimic in mimics if mimic.leader in leaders and mimic.multiplier)


def is_periodic(joint: Joint, followers: Iterable[Joint]) -> bool:
    """Whether a whole turn of a joint leaves every link where it was."""
    geared = [(each.kind, each.tie.multiplier) for each in (joint, *followers) if each.tie.leader == joint.name]
    return all(kind != "prismatic" and multiplier.is_integer() for kind, multiplier in geared)
