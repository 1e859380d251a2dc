"""Progress while the planner is compiled."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

from tempopt_ros.cli.terminal import say

_NOTICE = "Compiling the parts of the planner that this needs, once for this machine. That can take a minute or two."


class Compiling(event.Listener):
    """Tells the user, once and then with dots, while kernels are compiled rather than loaded."""

    def __init__(self) -> None:
        self._has_begun, self._shown, self._in_line = False, 0.0, False

    @contextmanager
    def listening(self) -> Iterator["Compiling"]:
        """The lock is also held while another process compiles for this one."""
        with event.install_listener("numba:compile", self), event.install_listener("numba:compiler_lock", self):
            yield self

    def on_start(self, begun: event.Event) -> None:
        if begun.kind == "numba:compile" and not self._has_begun:
            self._has_begun = True
            say(_NOTICE, sys.stderr)

    def on_end(self, _: event.Event) -> None:
        if self._has_begun and time.monotonic() > self._shown + 1:
            self._shown, self._in_line = time.monotonic(), True
            say(".", sys.stderr, end="")

    def end_line(self) -> None:
        if self._in_line:
            self._in_line = False
            say("", sys.stderr)
