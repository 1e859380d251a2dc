"""A planar joint as two slides and a turn, which have the names of MoveIt's three variables."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, repeat
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.urdf import Description, Joint

VARIABLES = ("x", "y", "theta")
DEFAULT_RANGE = 10.0  # m each way: a room. The search draws postures from the range, so it must be finite


def split_planar(description: Description) -> Description:
    """The description with three joints in place of each planar one, and two bare links between them."""
    joints, planar = {}, dict(description.planar)
    taken = {*description.links, *(joint.name for joint in description.joints.values())}
    for link, joint in description.joints.items():
        if joint.kind != "planar":
            joints[link] = joint
            continue
        parts = _parts(joint)
        planar[joint.name] = tuple(part.name for part in parts)
        for name in taken.intersection(planar[joint.name]):
            raise PlanningError(Code.INVALID_FILE, f"the planar joint '{joint.name}' needs the name '{name}'")
        joints |= {part.child: part for part in parts}
    return replace(description, joints=joints, planar=planar)


def with_virtual_joint(description: Description, srdf: Element) -> Description:
    """The description on the SRDF's planar virtual joint, if it has one. That joint's parent frame is the new root."""
    for element in srdf.findall("virtual_joint"):
        name, frame, child = (element.get(key, "").strip() for key in ("name", "parent_frame", "child_link"))
        if element.get("type", "").strip().lower() != "planar" or child != description.root:
            continue  # MoveIt too ignores one that is not on the root
        frame = frame.lstrip("/")  # as ROS 1 wrote frames
        if not name or not frame or frame in description.links:
            message = "the SRDF's planar virtual_joint needs a name, and a parent_frame that is no link of the URDF"
            raise PlanningError(Code.INVALID_FILE, message)
        joint = Joint(name, "planar", frame, child, np.eye(4), np.eye(3)[2], {}, None)
        return split_planar(replace(description, root=frame, joints={child: joint, **description.joints}))
    return description


def spelled_out(srdf: Element, description: Description) -> Element:
    """The SRDF, with the three joints wherever a group or a group state names a planar one."""
    if not description.planar:
        return srdf
    srdf = copy.deepcopy(srdf)
    for section in (*srdf.findall("group"), *srdf.findall("group_state")):
        for member in list(section):
            name = member.get("name", "")
            if member.tag == "link" and name in description.joints:  # a link brings the joint that carries it
                name = description.joints[name].name.removesuffix("/theta")
            elif member.tag != "joint":
                continue
            values = member.get("value", "").split()
            for part, value in zip(description.planar.get(name, ()), chain(values, repeat("")), strict=False):
                SubElement(section, "joint", name=part, value=value)
    return srdf


def wheeled(description: Description, srdf: Element) -> list[str]:
    """The planar joints that the SRDF says cannot move sideways. A plan would make them, so they are held."""
    models = [each for each in srdf.findall("joint_property") if each.get("property_name") == "motion_model"]
    names = {each.get("joint_name") for each in models if each.get("value") != "holonomic"}
    return [name for name in description.planar if name in names]


def without_bases(groups: Iterable[frozenset[str]], description: Description) -> list[frozenset[str]]:
    """Of groups of links, those that no planar joint is in. The end of a base's group is no arm's tip."""
    slides = {names[0] for names in description.planar.values()}
    return [group for group in groups if group.isdisjoint(slides)]


def expanded(description: Description, names: Iterable[str]) -> list[str]:
    """The names of joints, with its three in place of each planar one's."""
    return [part for name in names for part in description.planar.get(name, (name,))]


def _parts(joint: Joint) -> list[Joint]:
    """The joint's axis is the plane's normal. Its <limit> is that of both slides."""
    normal = joint.axis
    along = np.eye(3)[0 if abs(normal[0]) < 0.9 else 1]
    across = np.cross(normal, along)
    across /= np.linalg.norm(across)
    limits = {"default_lower": -DEFAULT_RANGE, "default_upper": DEFAULT_RANGE, **joint.limits}
    if not limits.get("lower") and not limits.get("upper"):  # as exporters write "none"
        limits = {key: value for key, value in limits.items() if key not in ("lower", "upper")}
    x, y, theta = (f"{joint.name}/{variable}" for variable in VARIABLES)
    return [
        Joint(x, "prismatic", joint.parent, x, joint.origin, np.cross(across, normal), limits, None),
        Joint(y, "prismatic", x, y, np.eye(4), across, limits, None),
        Joint(theta, "continuous", y, joint.child, np.eye(4), normal, {}, None),
    ]
