"""The kinds of file that can be written, and writing one whole or not at all."""

import os
from contextlib import suppress
from pathlib import Path

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.yaml_files import FilePath

TRAJECTORIES = (".json", ".csv")
PICTURES = (".png", ".svg", ".pdf")


def suffix_of(path: FilePath, known: tuple[str, ...]) -> str:
    if (suffix := Path(path).suffix.lower()) not in known:
        raise PlanningError(Code.INVALID_FILE, f"{path}: the name must end in {' or '.join(known)}")
    return suffix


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
