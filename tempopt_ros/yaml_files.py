"""The one reader of limit, scene and problem files, written in YAML or JSON.

A file whose name ends in .json goes to a JSON parser first. For YAML, plain data is built from libyaml's events:
PyYAML's own loader would read `1e3` as text and `010` as eight, drop all but the last of a repeated key, and crash on
deep nesting.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from tempopt_ros.errors import Code, PlanningError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 64
MAX_REPEATS = 2_000_000  # values that aliases may add

FilePath = str | PathLike[str]

_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORDS = {
    **dict.fromkeys(["", "~", "null"]),
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
    **{".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan},
}
_UNITS = {"!degrees": math.pi / 180, "!radians": 1.0, "!meters": 1.0, "!millimeters": 1e-3}
_STANDARD = "tag:yaml.org,2002:"


def read_bytes(path: FilePath) -> bytes:
    """The content of a user's file, or a refusal that says why it cannot be had."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = getattr(error, "strerror", error)
        raise PlanningError(Code.INVALID_FILE, f"cannot read '{path!s:.300}': {reason}") from None
    if len(content) > MAX_BYTES:
        raise PlanningError(Code.INVALID_FILE, f"{path} is larger than {MAX_BYTES >> 20} MB")
    return content


def load(path: FilePath) -> Any:
    """The file as dicts, lists and scalars, or None if it is empty. Keys are always text.

    Mappings under a repeated key are merged, as ROS merges repeated `/**:` sections; values that disagree are refused.
    """
    content = read_bytes(path)
    return _from_json(path, content) if Path(path).suffix.lower() == ".json" else _from_yaml(path, content)


def parse(name: str, text: str) -> Any:
    """As `load`, for text that came another way. `name` stands for it in a refusal."""
    content = text.encode(errors="replace")
    return _from_json(name, content) if text.lstrip().startswith("{") else _from_yaml(name, content)


def unquoted(value: Any) -> Any:
    """The number that a text spells. Any other value stays as it is."""
    return _number(text) if isinstance(value, str) and _NUMBER.fullmatch(text := value.strip()) else value


def _from_json(path: FilePath, content: bytes) -> Any:
    try:
        data = json.loads(content, object_pairs_hook=_json_object, parse_int=_number)
        _check_json(data, 0)
    except json.JSONDecodeError as error:
        with suppress(PlanningError):  # YAML allows what people add by hand: trailing commas and # comments
            return _from_yaml(path, content)
        nearby = error.doc[max(error.pos - 40, 0) : error.pos + 40]
        message = f"{path}, line {error.lineno}: {error.msg}, in {nearby!r}"
    except UnicodeError as error:
        message = f"{path} is not UTF-8 text: {error}"
    except RecursionError:
        message = f"{path}: nested more than {MAX_DEPTH} deep"
    except ValueError as error:
        message = f"{path}: {error}"
    else:
        return data
    raise PlanningError(Code.INVALID_FILE, message)


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        _insert(values, key, value)
    return values


def _check_json(value: Any, depth: int) -> None:
    """Refuse what the parser lets through: deep nesting, and half of a surrogate pair, which cannot be written out."""
    if isinstance(value, str):
        value.encode()
    elif isinstance(value, list | dict):
        if depth >= MAX_DEPTH:
            raise RecursionError
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_json(item, depth + 1)


def _from_yaml(path: FilePath, content: bytes) -> Any:
    events = yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        return _Reader(events).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"{path}, line {line}: {error.problem}"
        if isinstance(
            error, yaml.scanner.ScannerError | yaml.parser.ParserError
        ):  # the quote shows tabs and odd spaces
            nearby = [text[:80].decode(errors="replace") for text in content.splitlines()[max(line - 2, 0) : line]]
            message += f", in {' '.join(map(repr, nearby))}; indent with plain spaces and close each bracket and quote"
        raise PlanningError(Code.INVALID_FILE, message) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise PlanningError(Code.INVALID_FILE, f"{path} is not UTF-8 text: {str(error).splitlines()[0]}") from None


class _Reader:
    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # a value, how many it holds, and how deep
        self.written = self.repeated = self.deepest = 0

    def document(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.value(event, 0)) is not None:
                if found is not None:
                    raise _problem(event, "a second document starts here; remove the '---' or split the file")
                found = value
        return found

    def value(self, event: Any, depth: int) -> Any:
        before, outer_deepest, self.deepest = self.written + self.repeated, self.deepest, depth
        self.written += 1
        value: Any
        if type(event) is yaml.ScalarEvent:
            value = _scalar(event)
        elif type(event) is yaml.AliasEvent:
            value = self.alias(event, depth)
        elif depth >= MAX_DEPTH:
            raise _problem(event, f"nested more than {MAX_DEPTH} deep")
        elif event.tag and not event.tag.startswith(_STANDARD):
            raise _problem(event, f"the tag {event.tag:.80} cannot stand on a list or mapping")
        elif type(event) is yaml.SequenceStartEvent:
            value = [self.value(item, depth + 1) for item in self.until(yaml.SequenceEndEvent)]
        else:
            value = self.mapping(depth + 1)
        if event.anchor and type(event) is not yaml.AliasEvent:
            self.anchors[event.anchor] = value, self.written + self.repeated - before, self.deepest - depth
        self.deepest = max(self.deepest, outer_deepest)
        return value

    def until(self, end: type) -> Iterator[Any]:
        while type(event := next(self.events)) is not end:
            yield event

    def alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise _problem(event, f"the alias *{event.anchor:.80} has no complete anchor before it")
        value, size, height = self.anchors[event.anchor]
        self.repeated += size
        self.deepest = depth + height
        if self.repeated > MAX_REPEATS or self.deepest > MAX_DEPTH:
            raise _problem(event, f"aliases repeat more than {MAX_REPEATS} values or nest more than {MAX_DEPTH} deep")
        return value

    def mapping(self, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key in self.until(yaml.MappingEndEvent):
            if type(key) is not yaml.ScalarEvent:
                raise _problem(key, "a key must be plain text")
            value = self.value(next(self.events), depth)
            if value is None and not key.style and key.value.isdigit() and own:
                raise _problem(key, f"{key.value:.80} has no value; a decimal number needs a point, not a comma")
            if key.value != "<<":
                try:
                    _insert(own, key.value, value)
                except ValueError as error:
                    raise _problem(key, str(error)) from None
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _problem(key, "'<<' takes a mapping or a list of mappings")
                inherited = base | inherited
        return inherited | own if inherited else own


def _scalar(event: Any) -> Any:
    text, tag = event.value, event.tag
    if (event.style and not tag) or tag in ("!", _STANDARD + "str"):
        return text
    number = _NUMBER.fullmatch(text)
    value: Any = _number(text) if number else _WORDS.get(text.lower(), text)
    if not tag or tag.startswith(_STANDARD):
        return value
    if tag not in _UNITS:
        raise _problem(event, f"unknown tag {tag:.80}; known: {', '.join(_UNITS)}")
    if not number:
        raise _problem(event, f"{tag} needs a number, not {text!r:.80}")
    return value * _UNITS[tag]


def _number(text: str) -> int | float:
    """A whole number stays one, unless it is too long to fit 64 bits."""
    return int(text) if _WHOLE.fullmatch(text) else float(text)


def _insert(values: dict[str, Any], key: str, value: Any) -> None:
    values[key] = _merged(values[key], value, key) if key in values else value


def _merged(first: Any, second: Any, name: str) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        shared = {each: _merged(first[each], second[each], f"{name}.{each}") for each in second if each in first}
        return first | second | shared
    if first != second:
        raise ValueError(f"'{name:.200}' is given twice, as {first!r:.40} and {second!r:.40}")
    return first


def _problem(event: Any, message: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=event.start_mark)
