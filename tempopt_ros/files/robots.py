"""A robot as problem and scene files name it."""

from pathlib import Path
from typing import Any

from tempopt_ros.files.entries import Entry
from tempopt_ros.files.tools import with_tool
from tempopt_ros.robot.robot import Robot


def read_robot(entry: Entry) -> Robot:
    robot = _bare_robot(entry)
    keys = entry.mapping() if isinstance(entry.value, dict) else {}
    given = {key: each for key, each in keys.items() if each.value is not None}
    if "placed" in given:
        robot = given["placed"].build(robot.placed)
    return with_tool(robot, given["tool"]) if "tool" in given else robot


def _bare_robot(entry: Entry) -> Robot:
    if entry.value == "demo":
        return Robot.demo()
    if "urdf" in (keys := entry.mapping()) and keys["urdf"].value == "demo":
        entry.mapping(["urdf", "tool", "placed"])
        return Robot.demo()

    def paths(each: Entry) -> list[Path]:
        return [one.path() for one in each.one_or_more()]

    def names(each: Entry) -> list[str]:
        return [] if each.value is None else [one.text() for one in each.one_or_more()]

    def arguments(each: Entry) -> dict[str, Any]:
        return {name: one.value for name, one in each.mapping().items()}

    return entry.build(
        Robot.from_urdf,
        ["tool", "placed"],
        urdf=Entry.path,
        srdf=Entry.path,
        limits=paths,
        package_dirs=paths,
        xacro_args=arguments,
        tip=names,
        hold=names,
    )
