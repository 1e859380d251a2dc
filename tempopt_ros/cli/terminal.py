"""What the command tells its user: lines of text, and its exit code."""

import os
import re
import sys
from enum import IntEnum
from typing import TextIO

from tempopt_ros.errors import Code, PlanningError


class Exit(IntEnum):
    DONE = 0
    REFUSED = 1
    BAD_INPUT = 2
    NO_ROS = 3
    INTERRUPTED = 130

    @classmethod
    def of(cls, error: PlanningError) -> "Exit":
        return cls.BAD_INPUT if error.code in (Code.INVALID_FILE, Code.INVALID_REQUEST) else cls.REFUSED


def say(text: str, stream: TextIO | None = None, end: str = "\n") -> None:
    """Print without the control characters that a name in a file could steer the terminal with."""
    stream = stream or sys.stdout
    try:
        print(re.sub("[\0-\t\v-\x1f\x7f-\x9f]", "?", text), file=stream, end=end, flush=True)
    except BrokenPipeError:  # the reader has seen enough, and the files are still wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def complain(text: str) -> None:
    say(f"tempopt: {text}", sys.stderr)
