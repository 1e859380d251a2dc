"""Where descriptions come from: files, xacro, and the ROS packages that they refer to."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.packages import manifests, named
from tempopt_ros.yaml_files import MAX_BYTES, FilePath, read_bytes

Paths = FilePath | Iterable[FilePath] | None
XacroArguments = Mapping[str, Any] | Iterable[str] | None  # a mapping, or "name:=value" as on xacro's command line

_WORKSPACE_DEPTH = 6  # folders below one of `package_dirs` that a package may be
_XACRO_LOCK = threading.Lock()  # xacro keeps its state in globals


def as_paths(name: str, paths: Paths) -> list[Path]:
    """One path or several as a list. Empty strings, which stand for nothing in ROS parameters, are dropped."""
    try:
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())
        return [Path(path).expanduser() for path in given if path != ""]
    except (TypeError, RuntimeError):
        raise PlanningError(Code.INVALID_REQUEST, f"{name} must be a path or paths, not {paths!r:.80}") from None


class Sources:
    """Finds packages in `package_dirs`, then the sourced ROS workspaces, then the folders above the description."""

    def __init__(self, package_dirs: Paths, xacro_args: XacroArguments, description: Path | None = None) -> None:
        self.given = [folder.absolute() for folder in as_paths("package_dirs", package_dirs)]
        prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
        self.installed = [Path(prefix, "share") for prefix in prefixes if prefix]
        self.above = list(description.absolute().parents) if description else []
        self.arguments = _arguments(xacro_args)
        self._listings: dict[tuple[Path, int], Mapping[str, Iterable[Path]]] = {}

    def packages(self, name: str) -> Iterator[Path]:
        """Each folder that may be the package, the likeliest first. Folders are listed only when that is needed."""
        for folder in self.given:
            yield from named(folder, name)
            yield from self._manifests(folder, _WORKSPACE_DEPTH).get(name, ())
        for folder in self.installed + self.above:
            yield from named(folder, name)
        for folder in self.above:
            yield from self._manifests(folder, 1).get(name, ())
        # A folder that has the name, though its manifest has another.
        for folder in self.given + self.above:
            yield from named(folder, name, despite_manifest=True)

    def _manifests(self, folder: Path, depth: int) -> Mapping[str, Iterable[Path]]:
        if (folder, depth) not in self._listings:
            self._listings[folder, depth] = manifests(folder, depth)
        return self._listings[folder, depth]

    def package(self, name: str) -> str:
        for folder in self.packages(name):
            return str(folder)
        raise PlanningError(
            Code.INVALID_FILE, f"cannot find the package '{name}': source its workspace, or add it to package_dirs"
        )

    def find(self, uri: str) -> Path:
        """The file that a package://, file:// or relative name stands for."""
        scheme, _, rest = uri.rpartition("://")
        if scheme in ("package", "model"):
            package, _, rest = rest.partition("/")
            first, folders = Path(self.package(package)), self.packages(package)
        elif scheme in ("file", ""):
            places = [*self.above[:1], *self.given] or [Path.cwd()]
            first, folders = places[0], iter(places)
        else:
            raise PlanningError(Code.INVALID_FILE, f"cannot open '{uri}': use package://, file:// or a path")
        for folder in folders:
            for path in (folder / rest, folder / unquote(rest)):
                if os.path.isfile(path):  # noqa: PTH113
                    return path
        raise PlanningError(Code.INVALID_FILE, f"cannot find '{uri}': there is no {first / rest}")

    def shown_as(self, uri: str, path: Path) -> str:
        """A name by which RViz can load the file: it knows installed packages only."""
        installed = uri.startswith("package://") and any(path.is_relative_to(share) for share in self.installed)
        return uri if installed else path.as_uri()

    def read(self, path: Path) -> Element:
        return self.parse(read_bytes(path), str(path), from_file=True)

    def parse(self, text: str | bytes, origin: str, from_file: bool = False) -> Element:
        """The <robot> element of a URDF or SRDF. Xacro runs code, so it is expanded in files only, not in messages."""
        if len(text) > MAX_BYTES:
            raise PlanningError(Code.INVALID_FILE, f"{origin} is larger than {MAX_BYTES >> 20} MB")
        try:
            robot = ElementTree.fromstring(text.lstrip())
            if origin.endswith(".xacro") or any("xacro}" in element.tag for element in robot.iter()):
                if not from_file:
                    raise PlanningError(Code.INVALID_FILE, f"{origin} is xacro: expand it first, or give it as a file")
                robot = ElementTree.fromstring(self._expand(text.lstrip(), origin))
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise PlanningError(Code.INVALID_FILE, f"{origin} is not well-formed XML: {error}") from None
        namespace = robot.tag[: robot.tag.find("}") + 1]  # some exporters put everything in one
        for element in robot.iter():
            element.tag = element.tag.removeprefix(namespace)
        if robot.tag != "robot":
            raise PlanningError(Code.INVALID_FILE, f"{origin} must hold a <robot>, not a <{robot.tag:.80}>")
        return robot

    def _expand(self, text: str | bytes, origin: str) -> str:
        from xml.dom import minidom

        import xacro
        from xacro import substitution_args

        # Xacro has no hook for $(find), and its own looks in sourced workspaces only.
        with _XACRO_LOCK:
            own_find = substitution_args._eval_find
            substitution_args._eval_find = substitution_args._eval_dict["find"] = self.package
            try:
                xacro.init_stacks(origin)
                document = minidom.parseString(text)
                xacro.process_doc(document, mappings=dict(self.arguments))
                return str(document.toxml())
            except Exception as error:  # expressions in the file can raise anything
                raise PlanningError(Code.INVALID_FILE, _xacro_failure(error, xacro.filestack[-1])) from None
            finally:
                substitution_args._eval_find = substitution_args._eval_dict["find"] = own_find


def _xacro_failure(error: BaseException, file: str) -> str:
    """One sentence with the first cause, which xacro wraps once for each expression that it was in."""
    from xacro.substitution_args import ArgException

    while cause := getattr(error, "exc", None):
        error = cause
    match error:
        case PlanningError():
            return f"xacro fails on {file}: {error}"
        case ArgException():
            return f"xacro fails on {file}: it needs the argument '{error}', so add {error}:=VALUE to xacro_args"
        case OSError():
            reason = f"cannot open {error.filename}"
        case KeyError():
            reason = f"there is no key {error}"
        case _:
            reason = " ".join(str(error).split())
    return f"xacro fails on {file} (check xacro_args): {reason:.400}"


def _arguments(given: XacroArguments) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in given.items()}
    try:
        pairs = given.split() if isinstance(given, str) else given or ()
        return dict(pair.split(":=", 1) for pair in pairs if pair)
    except (ValueError, TypeError, AttributeError):
        raise PlanningError(Code.INVALID_REQUEST, f"xacro_args must be like name:=value, not {given!r:.80}") from None
