"""Progress while the planner is compiled."""

import sys
import time

from numba.core import event

from tempopt_ros.cli.terminal import say


class Compiling(event.Listener):
    """Tells the user, once and then with dots, while kernels are compiled rather than loaded."""

    def __init__(self) -> None:
        self.count, self._shown, self._in_line = 0, 0.0, False

    def on_start(self, _: event.Event) -> None:
        if not self.count:
            say("Compiling the planner for this machine. This happens once, and takes a minute or two.", sys.stderr)
        self.count += 1

    def on_end(self, _: event.Event) -> None:
        if time.monotonic() > self._shown + 1:
            self._shown, self._in_line = time.monotonic(), True
            say(".", sys.stderr, end="")

    def end_line(self) -> None:
        if self._in_line:
            self._in_line = False
            say("", sys.stderr)
