"""Lists the kernels that the warm-up calls, with their types. Run this file to rewrite `signatures.json`."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numba.core.dispatcher import Dispatcher

from tempopt_ros import Planner, Robot, precompile

WARM_UP = "from tempopt_ros import Planner, Robot; Planner(Robot.demo()).warm_up()"


def name_of(thing):
    return f"{thing.__module__}:{thing.__qualname__}"


def described(value, classes):
    """A number by its dtype, an array with `*dimensions`, records by their fields, and a named tuple by its class."""
    if hasattr(value, "_fields"):
        classes[name_of(type(value))] = described(tuple(value), classes)
        return name_of(type(value))
    if isinstance(value, tuple):
        return [described(each, classes) for each in value]
    dtype, dimensions = np.asarray(value).dtype, np.ndim(value)
    if dtype.names:
        return {name: f"{dtype[name].shape or ''}{dtype[name].base}" for name in dtype.names}
    return f"{dtype}*{dimensions}" if dimensions else str(dtype)


def text_of(kernels, classes):
    rows = ",\n".join(map(json.dumps, kernels))
    table = ",\n".join(f'"{name}": {json.dumps(fields)}' for name, fields in sorted(classes.items()))
    return f'{{"kernels": [\n{rows}\n], "classes": {{\n{table}\n}}}}\n'


def main(path=precompile.SIGNATURES):
    subprocess.run([sys.executable, "-c", WARM_UP], check=True)  # one that is compiled as a callee would go unseen
    kernels, classes, first_call = [], {}, Dispatcher._compile_for_args

    def noted(kernel, *arguments):
        kernels.append([name_of(kernel.py_func), *described(arguments, classes)])
        return first_call(kernel, *arguments)

    Dispatcher._compile_for_args = noted
    with patch("tempopt_ros.collision.cache._read", side_effect=OSError):  # as on a new machine
        Planner(Robot.demo()).warm_up()
    Path(path).write_text(text_of(kernels, classes))


if __name__ == "__main__":
    main(*sys.argv[1:])
