"""ROS packages in folders. A package's name is the one in its package.xml, whatever its folder is called."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

MAX_FOLDERS = 20_000  # that one search looks into, nearest first, so that a whole disk takes seconds at most


def named(folder: Path, name: str, despite_manifest: bool = False) -> Iterator[Path]:
    """The package, if it is the folder's child of that name or the folder itself. One with no manifest counts."""
    for each in (folder / name, folder):
        if os.path.isdir(each):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
            declared = None if despite_manifest else _declared_name(each)
            if (declared or each.name) == name:
                yield each


def manifests(top: Path, depth: int) -> dict[str, list[Path]]:
    """The packages up to `depth` folders down, by name. As in colcon, none is inside another or an ignored folder."""
    found, waiting = defaultdict(list), deque([(top, 0)])
    for _ in range(MAX_FOLDERS):
        if not waiting:
            break
        folder, level = waiting.popleft()
        if name := _declared_name(folder):
            found[name].append(folder)
        if level == 0 or (level < depth and not name and not os.path.lexists(folder / "COLCON_IGNORE")):
            waiting += [(child, level + 1) for child in _children(folder)]
    return dict(found)


def _children(folder: Path) -> list[Path]:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        visible = (entry.path for entry in entries if not entry.name.startswith("."))
        return sorted(map(Path, filter(os.path.isdir, visible)))
    return []


def _declared_name(folder: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, ElementTree.ParseError):
        if (manifest := folder / "package.xml").is_file():
            return ElementTree.parse(manifest).findtext("name", "").strip()
    return None
