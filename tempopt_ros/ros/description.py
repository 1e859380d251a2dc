"""Finds a node's robot: in its parameters, or else on the topics that robot_state_publisher and MoveIt latch."""

import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from std_msgs.msg import String

from tempopt_ros import yaml_files
from tempopt_ros.files.entries import Entry
from tempopt_ros.files.tools import with_tool
from tempopt_ros.robot.robot import DEMO, Robot
from tempopt_ros.robot.sources import Sources
from tempopt_ros.ros.running import LATCHED, RunningNode

_URDF, _SRDF = "robot_description", "robot_description_semantic"
_MAPPING = re.compile(r"^\s*\{|:\s")  # which tells YAML from the name of a file
_SRDF_WAIT = 0.5  # s after the URDF has come, and six times that if the SRDF is known to have a publisher


class Description:
    """`offer` gives a function that loads the robot, once for each description that is complete."""

    def __init__(self, node: RunningNode, settings: Mapping[str, Any]) -> None:
        self._node, self._settings = node, settings
        self._texts = {name: settings[name] for name in (_URDF, _SRDF)}
        self._offered: dict[str, str] | None = None
        self._came = 0.0
        self.from_topic = not (settings["urdf"] or settings[_URDF])
        if self.from_topic:
            self.topic = node.resolve_topic_name(_URDF)
            for name in (_URDF,) if settings["srdf"] or settings[_SRDF] else (_URDF, _SRDF):
                node.create_subscription(String, name, partial(self._receive, name), LATCHED)

    @property
    def changed(self) -> bool:
        """Whether the URDF on the topic is no longer the one that was offered last."""
        return self._offered is not None and self._offered[_URDF] != self._texts[_URDF]

    def offer(self) -> Callable[[], Robot] | None:
        settings, texts = self._settings, self._texts
        srdf = settings["srdf"] or texts[_SRDF]
        if texts == self._offered or (self.from_topic and not (texts[_URDF] and (srdf or self._srdf_overdue()))):
            return None
        self._offered = dict(texts)
        return partial(self._load, texts[_URDF], srdf)

    def file(self, name: Any) -> Any:
        """The file that a parameter names, which may be as package://."""
        return _file(name, self._settings)

    def srdf(self) -> Element | None:
        """The SRDF of the robot that was offered last, if it has one."""
        settings = self._settings
        srdf = settings["srdf"] or (self._offered or self._texts)[_SRDF]
        if not srdf:
            return _read(DEMO / "arm.srdf", settings) if settings["urdf"] == "demo" else None
        return Sources((), None).parse(srdf, "the SRDF") if srdf.lstrip().startswith("<") else _read(srdf, settings)

    def _load(self, text: str, srdf: Any) -> Robot:
        settings = self._settings
        urdf, tip, limits = settings["urdf"], settings["tip"], list(map(self.file, settings["limits"]))
        if urdf == "demo":
            urdf, tip, srdf = DEMO / "arm.urdf", tip if any(tip) else "tool", srdf or DEMO / "arm.srdf"
            limits.append(DEMO / "joint_limits.yaml")
        arguments = tip, self.file(srdf), limits, settings["package_dirs"], settings["xacro_args"]
        selection = {"group": settings.get("group"), "hold": settings.get("hold")}
        load = partial(Robot.from_urdf, self.file(urdf)) if urdf else partial(Robot.from_xml, text)
        robot = load(*arguments, **selection)
        return with_tool(robot, self._tool_entry(tool)) if (tool := settings.get("tool")) else robot

    def _tool_entry(self, tool: str | dict[str, Any]) -> Entry:
        if isinstance(tool, str) and not _MAPPING.search(tool):
            return Entry.load(self.file(tool))
        if isinstance(tool, str):
            tool = yaml_files.parse("tool", tool)
        return Entry(tool, Path("tool"), set())

    def _receive(self, name: str, message: String) -> None:
        self._texts[name], self._came = message.data, time.monotonic()

    def _srdf_overdue(self) -> bool:
        expected = self._node.count_publishers(self._node.resolve_topic_name(_SRDF))
        return time.monotonic() - self._came > _SRDF_WAIT * (6 if expected else 1)


def urdf_text(settings: Mapping[str, Any]) -> str:
    """The URDF that some parameters give, with any xacro expanded. Empty if they give none."""
    if not (urdf := settings.get("urdf")):
        return settings.get(_URDF, "")
    return tostring(_read(DEMO / "arm.urdf" if urdf == "demo" else urdf, settings), encoding="unicode")


def _file(name: Any, settings: Mapping[str, Any]) -> Any:
    in_package = isinstance(name, str) and name.startswith("package://")
    return Sources(settings.get("package_dirs", ()), None).find(name) if in_package else name


def _read(name: str | Path, settings: Mapping[str, Any]) -> Element:
    """As when the robot is loaded, xacro finds packages above the URDF too."""
    path, urdf = (Path(_file(each, settings)).expanduser() for each in (name, settings.get("urdf") or name))
    return Sources(settings.get("package_dirs", ()), settings.get("xacro_args"), urdf).read(path)
