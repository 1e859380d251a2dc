"""A value in a user's file that knows where it stands, so that a refusal can say so."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

from tempopt_ros import yaml_files
from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, finite, unknown
from tempopt_ros.robot.sources import Sources

VERSION = 3  # 2 added the steps of tasks and their events; 3, things that move and start times
VERSIONS = range(1, VERSION + 1)
_SPELLINGS = [spelling for version in VERSIONS for spelling in (f"{version}", f"{version}.0")]

Made = TypeVar("Made")


@dataclass(frozen=True)
class Entry:
    value: Any
    file: Path
    inputs: set[Path]  # every file named so far, shared by the entries of one reading
    where: str = ""  # such as "problems[2].goal"

    @classmethod
    def load(cls, path: yaml_files.FilePath, inputs: set[Path] | None = None) -> Self:
        """The top of a YAML or JSON file, with its format version checked and taken out."""
        top = cls(yaml_files.load(path), Path(path).expanduser(), set() if inputs is None else inputs)
        top.inputs.add(top.file)
        if top.value is None:
            raise top.refusal("the file is empty")
        if isinstance(top.value, dict) and str(version := top.value.pop("version", VERSION)) not in _SPELLINGS:
            raise top.refusal(f"format version {version!r:.80} is not known; this release reads 1 to {VERSION}")
        return top

    def refusal(self, message: str) -> PlanningError:
        return PlanningError(Code.INVALID_FILE, ": ".join(filter(None, [str(self.file), self.where, message])))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this place in front of a refusal that does not know it."""
        try:
            yield
        except PlanningError as error:
            raise self.refusal(error.message) from None

    def mapping(self, known: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, Self]:
        """The entries under each key. A key with nothing under it stands for an empty mapping."""
        values = {} if self.value is None else self._of_type(dict, "a mapping of keys to values")
        for key in values:
            if known is not None and key not in known:
                raise self.refusal(unknown("key", key, known).message)
        for key in required:
            if key not in values:
                raise self.refusal(f"'{key}' is missing")
        prefix = self.where and self.where + "."
        return {key: self._part(value, f"{prefix}{key:.80}") for key, value in values.items()}

    def items(self, most: int = 100_000) -> list[Self]:
        """The entries of a list."""
        values = [] if self.value is None else self._of_type(list, "a list")
        if len(values) > most:
            raise self.refusal(f"at most {most:,} items are allowed, not {len(values):,}")
        return [self._part(value, f"{self.where}[{i}]") for i, value in enumerate(values)]

    def one_or_more(self) -> list[Self]:
        return [self] if type(self.value) in (str, int) else self.items()

    def text(self) -> str:
        """Whole numbers count, as names such as 12 are rarely quoted."""
        return str(self.value) if type(self.value) is int else self._of_type(str, "text")

    def flag(self) -> bool:
        return self._of_type(bool, "true or false")

    def numeric(self) -> Any:
        """The value with each number in quotes read as that number. `yes`, which would count as 1, is refused."""
        return self._unquoted(self.value)

    def number(self) -> float:
        return float(self.numbers())

    def whole(self) -> int:
        value = yaml_files.unquoted(self.value)
        if type(value) not in (int, float) or value < 0 or value % 1 != 0:
            raise self.refusal(f"expected a whole number from 0, not {self.value!r:.80}")
        return int(value)

    def numbers(self, *shape: int) -> Array:
        value = self.numeric()
        with self.blamed():
            return finite("it", value, *shape)

    def path(self) -> Path:
        """A package:// or file:// name, or a path from this file's folder."""
        name = self.text()
        with self.blamed():
            try:
                path = Sources((), None, self.file).find(name) if "://" in name else Path(name).expanduser()
            except (OSError, ValueError, RuntimeError) as error:
                raise PlanningError(Code.INVALID_FILE, f"cannot find {name!r:.300}: {error}") from None
        self.inputs.add(self.file.parent / path)
        return self.file.parent / path

    def kind(self, kinds: Mapping[str, Made]) -> Made:
        """The one that this mapping's `type` names."""
        keys = self.mapping()
        if "type" not in keys:
            raise self.refusal(f"'type' is missing; it is one of {', '.join(kinds)}")
        if (name := keys["type"].text().lower()) not in kinds:
            raise keys["type"].refusal(unknown("type", keys["type"].value, kinds).message)
        return kinds[name]

    def build(
        self,
        make: Callable[..., Made],
        ignored: Collection[str] = (),
        first_key: str = "",
        **readers: Callable[[Self], Any],
    ) -> Made:
        """Call `make` with this mapping as its keywords, each read by its reader or else as its annotation says.

        Its first argument stands under `first_key`, if that is given.
        """
        wanted = keywords(make)
        if first_key:
            (_, first), *others = wanted.items()
            wanted = dict([(first_key, first), *others])
        required = [key for key, parameter in wanted.items() if parameter.default is parameter.empty]
        values = {}
        for key, entry in self.mapping([*wanted, *ignored], required).items():
            if key in wanted:
                name = wanted[key].name
                values[name] = readers[name](entry) if name in readers else entry._as(wanted[key].annotation)
        with self.blamed():
            return make(**values)

    def _part(self, value: Any, where: str) -> Self:
        return type(self)(value, self.file, self.inputs, where)

    def _as(self, annotation: Any) -> Any:
        if annotation is bool:
            return self.flag()
        return self.text() if annotation in (str, str | None) and self.value is not None else self.numeric()

    def _unquoted(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._unquoted(item) for item in value]
        if isinstance(value, dict):
            return {key: self._unquoted(item) for key, item in value.items()}
        if isinstance(value, bool):
            raise self.refusal(f"expected a number, not {str(value).lower()}")
        return yaml_files.unquoted(value)

    def _of_type(self, kind: type, name: str) -> Any:
        if not isinstance(self.value, kind):
            raise self.refusal(f"expected {name}, not {'nothing' if self.value is None else repr(self.value):.80}")
        return self.value


@cache
def keywords(make: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The named parameters of a function or class, which are the keys that a file may give it."""
    parameters = inspect.signature(make).parameters
    return {name: each for name, each in parameters.items() if each.kind != each.VAR_KEYWORD}
