"""CSV recordings of commanded and measured positions, as PlotJuggler, `ros2 topic echo` and spreadsheets save them."""

import re
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.tables import Table
from tempopt_ros.yaml_files import FilePath, read_bytes

SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
RADIANS = {"rad": 1.0, "m": 1.0, "mm": 1e-3, "deg": np.pi / 180, "degrees": np.pi / 180, "°": np.pi / 180}
NANOSECONDS = 1e15  # a time beyond this, without a unit, counts them from 1970

_COMMANDED, _MEASURED = "commanded|command|cmd|reference|desired|target", "measured|feedback|actual"
_ROLE = rf"(?:(?P<commanded>{_COMMANDED})|{_MEASURED})"
_POSITIONS = [  # as in /arm/controller_state/reference/positions[2], "measured elbow" and elbow_cmd
    re.compile(rf"(?P<topic>.*[/._])?{_ROLE}[/._]positions[/._\[]?(?P<index>\d{{1,3}})\]?", re.IGNORECASE),
    re.compile(rf"{_ROLE}(?:[ _]position)?[ _:]+(?P<name>[^/]+)", re.IGNORECASE),
    re.compile(rf"(?P<name>[^/]+?)[ _:./]+{_ROLE}(?:[ _]position)?", re.IGNORECASE),
]
_TIME = re.compile(r"(?:__|%)?time(?:[ _]?stamp)?|t|stamp", re.IGNORECASE)
_UNIT = re.compile(r"(.*?)\s*[(\[]([^\d()\[\]]+)[)\]]")
_ECHOED = re.compile(rb"^\d+,\d+,[^,\n]*,[A-Za-z]", re.MULTILINE)  # a stamp, a frame and a joint's name
_ECHO_TOP = 1000  # bytes in which that is sought, since a notice may come first
_LONGEST_TITLE = 300
_HINT = "record the controller's controller_state, or name the columns 'time', 'commanded JOINT' and 'measured JOINT'"


class Recording(NamedTuple):
    times: Array
    commanded: Array
    measured: Array
    joint_names: list[str]


class _Column(NamedTuple):
    title: str
    commanded: bool
    joint: int | str  # its index in a message, or its name
    topic: str


def read_recording(path: FilePath) -> Recording:
    content = read_bytes(path)
    if _ECHOED.search(content[:_ECHO_TOP]) and not re.search(_MEASURED.encode(), content[:_ECHO_TOP], re.IGNORECASE):
        return _echoed(path, content.decode("utf-8-sig", errors="replace"))
    table = Table(path, lambda title: bool(_column(title) or _TIME.fullmatch(_split(title)[0])))
    topic, pairs = _pairs(table)
    titles = [pair[side] for side in (0, 1) for pair in pairs.values()]
    names = [_joint_name(table, topic, joint) for joint in pairs]
    table.skip_rows_without(titles)  # PlotJuggler gives each topic rows of its own
    commanded, measured = np.hsplit(table.columns(titles) * [_factor(table, title, RADIANS) for title in titles], 2)
    return Recording(_times(table, topic), commanded, measured, names)


def _split(title: str) -> tuple[str, str]:
    """A title, and the unit in brackets after it."""
    match = _UNIT.fullmatch(title := " ".join(title[:_LONGEST_TITLE].split()))
    return (match[1], match[2].strip().lower()) if match else (title, "")


def _factor(table: Table, title: str, units: dict[str, float]) -> float:
    _, unit = _split(title)
    if unit and unit not in units:
        raise table.refusal(f"the unit of '{title}' must be one of {', '.join(units)}")
    return units.get(unit, 1.0)


def _column(title: str) -> _Column | None:
    for pattern in _POSITIONS:
        if match := pattern.fullmatch(_split(title)[0]):
            parts = match.groupdict("")
            joint = int(parts["index"]) if "index" in parts else parts["name"]
            return _Column(title, bool(parts["commanded"]), joint, parts.get("topic", ""))
    return None


def _pairs(table: Table) -> tuple[str, dict[int | str, tuple[str, str]]]:
    """The topic, and the titles of each joint's commanded and measured positions."""
    columns = [column for title in table.header if (column := _column(title))]
    if of_message := [column for column in columns if isinstance(column.joint, int)]:
        current = [column for column in of_message if not re.search("(desired|actual).positions", column.title)]
        columns = sorted(current or of_message, key=lambda column: column.joint)  # Humble has both names
    topics = sorted({column.topic for column in columns})
    if not topics:
        raise table.refusal(f"it has no commanded and measured positions: {_HINT}")
    if len(topics) > 1:
        raise table.refusal(f"it holds the states of several controllers ({', '.join(topics):.300}); export one")
    pairs = {}
    for joint in dict.fromkeys(column.joint for column in columns):
        own = sorted((column for column in columns if column.joint == joint), key=lambda column: not column.commanded)
        if [column.commanded for column in own] != [True, False]:
            found = ", ".join(f"'{column.title}'" for column in own)
            raise table.refusal(f"each joint needs one commanded and one measured column, but it has {found:.300}")
        pairs[joint] = own[0].title, own[1].title
    return topics[0], pairs


def _of_topic(table: Table, topic: str, field: str) -> str | None:
    pattern = re.compile(re.escape(topic) + field, re.IGNORECASE)
    return next((title for title in table.header if pattern.fullmatch(title)), None)


def _joint_name(table: Table, topic: str, joint: int | str) -> str:
    if isinstance(joint, str):
        return joint
    title = _of_topic(table, topic, rf"joint_names[/._\[]?{joint}\]?")
    return next((text.strip() for _, text in (table.texts(title) if title else ())), f"joint {joint}")


def _times(table: Table, topic: str) -> Array:
    """The message's own stamp if it is there, since the time of its arrival jitters."""
    whole, fraction = (_of_topic(table, topic, f"header.stamp.{part}") for part in ("sec", "nanosec"))
    if whole and fraction:
        return table.columns([whole, fraction]) @ [1.0, 1e-9]
    plain = (title for title in table.header if _TIME.fullmatch(_split(title)[0]))
    if not (title := _of_topic(table, topic, "header.stamp") or next(plain, None)):
        raise table.refusal(f"it has no column 'time'; it has {', '.join(table.header):.300}")
    times = table.columns([title])[:, 0] * _factor(table, title, SECONDS)
    return times * 1e-9 if times[0] > NANOSECONDS else times


def _echoed(path: FilePath, text: str) -> Recording:
    """`ros2 topic echo --csv` writes no header, one empty cell for an empty array, and notices of lost messages."""
    rows, names = [], list[str]()
    whole_lines = text.split("\n")[:-1]  # Ctrl-C may have cut the last short
    for number, line in enumerate(whole_lines, start=1):
        if not _ECHOED.match(line.encode()):
            continue
        seconds, nanoseconds, _, *cells = line.split(",")
        names = names or list(takewhile(lambda cell: cell[:1].isalpha() and cell != "nan", cells))
        count = len(names)
        feedback = 2 * count
        for _ in ("velocities", "accelerations", "effort"):
            feedback += count if "".join(cells[feedback : feedback + 1]) else 1
        feedback += len(("sec", "nanosec"))
        try:
            positions = np.array([cells[count : 2 * count], cells[feedback : feedback + count]], float)
            rows.append([int(seconds) + int(nanoseconds) * 1e-9, *positions.reshape(2 * count)])
        except (ValueError, OverflowError):
            raise PlanningError(Code.INVALID_FILE, f"{path}: line {number} is no controller_state: {_HINT}") from None
    times, commanded, measured = np.hsplit(np.reshape(rows, (-1, 2 * len(names) + 1)), [1, 1 + len(names)])
    return Recording(times[:, 0], commanded, measured, names)
