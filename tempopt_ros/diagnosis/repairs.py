"""The text of an SRDF and of a limit file that mend what was found, each entry with its evidence."""

import copy
import json
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tempopt_ros.arrays import Array
from tempopt_ros.diagnosis.findings import Findings
from tempopt_ros.robot.limits import DEFAULT
from tempopt_ros.robot.robot import HOME_NAMES, Robot


def srdf_text(robot: Robot, findings: Findings, original: Element) -> str:
    """The `original` SRDF, which may be empty, with the additions.

    Links that an SRDF names are checked against each other unless it disables them. So it also has to list the pairs
    that are skipped without one.
    """
    srdf = copy.deepcopy(original)
    srdf.attrib.setdefault("name", robot.name)
    if findings.free_home is not None and not _names_home(robot):
        _add_home(srdf, robot, findings.free_home)
    for pair in findings.pairs:
        if pair.reason:
            _comment(srdf, f"These {pair.evidence}.")
            SubElement(srdf, "disable_collisions", link1=pair.links[0], link2=pair.links[1], reason=pair.reason)
    ElementTree.indent(srdf)
    return ElementTree.tostring(srdf, encoding="unicode") + "\n"


def limits_text(robot: Robot, findings: Findings) -> str:
    """A file to give beside any others. Limits that are only defaults stand in it as comments, to be filled in."""
    evidence, lines = dict(findings.motors), ["joint_limits:"]
    for index, name in enumerate(robot.joint_names):
        entries = []
        if name in evidence:
            entries += [
                f"# It {_one_line(evidence[name])}.",
                "# Torque is not checked here until the next line gives way to the data sheet's max_effort.",
                "has_effort_limits: false",
            ]
        for kind in ("velocity", "acceleration", "jerk"):
            if robot.limit_sources[name, kind] == DEFAULT:
                entries.append(f"# max_{kind}: {getattr(robot.limits, kind)[index]:g}  # a cautious default")
        lines += [f"  {json.dumps(name, ensure_ascii=False)}:", *(f"    {entry}" for entry in entries)]
    return "\n".join(lines) + "\n"


def _names_home(robot: Robot) -> bool:
    """Whether the SRDF gives the whole of the home. A gripper's state of that name does not."""
    home = dict(zip(robot.joint_names, robot.home, strict=True))
    return any(name.rpartition("/")[2].lower() in HOME_NAMES and state == home for name, state in robot.states.items())


def _add_home(srdf: Element, robot: Robot, posture: Array) -> None:
    """A state belongs to a group, so one is added for it."""
    name, taken = "arm", {group.get("name") for group in srdf.findall("group")}
    while name in taken:
        name += "_"
    group = SubElement(srdf, "group", name=name)
    for tip in robot.tips:
        base = next(joint.parent for joint in robot.description.path_to(tip) if joint.name in robot.joint_names)
        SubElement(group, "chain", base_link=base, tip_link=tip)
    _comment(srdf, "The default home is in contact. This is a free posture near it.")
    state = SubElement(srdf, "group_state", name="home", group=name)
    for joint, position in zip(robot.joint_names, posture.tolist(), strict=True):
        SubElement(state, "joint", name=joint, value=repr(position))


def _comment(parent: Element, text: str) -> None:
    """Two hyphens in a joint's name would end the comment, or make it ill-formed."""
    parent.append(ElementTree.Comment(f" {re.sub('-+', '-', text)} "))


def _one_line(text: str) -> str:
    """A file's name must not end the comment that it stands in."""
    return re.sub(r"\s", " ", text)
