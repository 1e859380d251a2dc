"""Point cloud files: a NumPy array, a CSV table with columns x, y and z, or bare lines of three numbers."""

import io
import re
from pathlib import Path

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.tables import TOP, Table
from tempopt_ros.yaml_files import read_bytes

_AXES = ("x", "y", "z")
_HEADER = re.compile(rb'[^#]*[,;\t][ "]*[yYzZ][ "]*([,;\t]|$)')  # a line with a cell that is y or z
_COMMENT = re.compile(r"#(?!DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!).*")  # a spreadsheet's error is a lost number


def read_points(path: Path) -> Array:
    content, is_array = read_bytes(path), path.suffix.lower() == ".npy"
    if not is_array and any(map(_HEADER.match, content[:TOP].splitlines())):
        return Table(path, lambda title: title in _AXES).columns(_AXES)
    try:
        if is_array:
            return np.lib.format.read_array(io.BytesIO(content)).astype(float, casting="same_kind")
        return _bare_lines(content.decode("utf-8-sig", errors="replace"))
    except Exception as error:  # NumPy raises nearly anything on a damaged file
        message = f"{path} must be a .npy array, or text with x y z on each line: {error}"
        raise PlanningError(Code.INVALID_FILE, message) from None


def _bare_lines(text: str) -> Array:
    text = _COMMENT.sub("", text.replace("\r", "\n")).removeprefix("sep=")
    decimal_commas = ";" in text or ("\t" in text and "." not in text)
    lines = text.replace(",", "." if decimal_commas else " ").replace(";", " ").strip().splitlines()
    return np.loadtxt(lines, ndmin=2, comments=None) if lines else np.empty((0, 3))
