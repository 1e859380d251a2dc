"""The kinds of file that can be written, which files may be replaced, and writing one whole or not at all."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.yaml_files import FilePath, read_bytes

TRAJECTORIES = (".json", ".csv")
PAGE = ".html"
PICTURES = (".png", ".svg", ".pdf", PAGE)
PICTURE_MARK = "tempopt_ros plot"  # in the metadata of each picture, by which a later run knows it


def suffix_of(path: FilePath, known: tuple[str, ...]) -> str:
    if (suffix := Path(path).suffix.lower()) not in known:
        raise PlanningError(Code.INVALID_FILE, f"{path}: the name must end in {' or '.join(known)}")
    return suffix


def picture_suffix(path: FilePath) -> str:
    """Refuses a kind of picture that cannot be drawn."""
    if (suffix := suffix_of(path, PICTURES)) == PAGE and not can_write_pages():
        raise PlanningError(Code.INVALID_FILE, f"{path}: a page needs the viewer; `pip install viser`")
    return suffix


def can_write_pages() -> bool:
    return find_spec("viser") is not None


def is_replaceable(path: Path, is_own: Callable[[Path], bool]) -> bool:
    """Whether a file may be written under a name that the user did not give."""
    return not os.path.lexists(path) or (path.is_file() and is_own(path))


def spare_picture(path: Path) -> Path:
    """`path`, unless it would replace a file that is not one of our pictures: then `name.1.png`, or the next."""
    names = chain([path], (path.with_stem(f"{path.stem}.{number}") for number in count(1)))
    return next(name for name in names if is_replaceable(name, _is_own_picture))


def _is_own_picture(path: Path) -> bool:
    try:
        return PICTURE_MARK.encode() in read_bytes(path)
    except PlanningError:
        return False


def write_bytes(path: FilePath, content: bytes) -> None:
    """Make or replace a file, and its folder. Readers see the old content or the new, never a part."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{os.urandom(8).hex()}.part"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(target)
    except OSError as error:
        raise PlanningError(Code.INVALID_FILE, f"cannot write '{path}': {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
