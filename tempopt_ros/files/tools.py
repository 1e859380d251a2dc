"""A tool, as problem files, tool files and the node's parameter give it."""

from functools import reduce

from tempopt_ros.collision.tool import Tool
from tempopt_ros.files.entries import Entry
from tempopt_ros.files.shapes import read_shape
from tempopt_ros.robot.robot import Robot


def with_tool(robot: Robot, entry: Entry) -> Robot:
    """The entry has the keywords of `Tool` and `link`, or names a file that has. A list has one for each arm."""
    return reduce(_with_one, entry.items() if isinstance(entry.value, list) else [entry], robot)


def _with_one(robot: Robot, entry: Entry) -> Robot:
    if isinstance(entry.value, str):
        entry = Entry.load(entry.path(), entry.inputs)
    tool = entry.build(Tool, ["link"], shape=lambda shape: None if shape.value is None else read_shape(shape))
    link = entry.mapping().get("link")
    name = None if link is None or link.value is None else link.text()
    with entry.blamed():
        return robot.with_tool(tool, name)
