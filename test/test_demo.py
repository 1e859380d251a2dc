"""`tempopt demo`, as a user runs it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from matplotlib.image import imread
from nodes import FIRST_COMPILE

from tempopt_ros.files.output import can_write_pages


@contextmanager
def demo(folder):
    """In a process group of its own, which must be empty afterwards."""
    command = [sys.executable, "-c", "from tempopt_ros.cli import main; raise SystemExit(main())", "demo"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
            with pytest.raises(ProcessLookupError):
                os.killpg(process.pid, 0)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_the_demo_picks_places_and_saves_its_picture(tmp_path):
    with demo(tmp_path) as process:
        output, _ = process.communicate(timeout=FIRST_COMPILE)
    assert process.returncode == 0
    events = re.findall(r"^  (\S+) s: (grip|release) part$", output, re.MULTILINE)
    duration, error = map(float, re.search(r"Moved in (\S+) s, with a tracking error of (\S+) rad", output).groups())
    assert [kind for _, kind in events] == ["grip", "release"]
    assert (
        0 < float(events[0][0]) < float(events[1][0]) < duration and 0.01 < error < 0.15
    )  # a lag of 30 ms at full speed
    position = re.search(r"the part at \((.*)\) m", output)[1].split(",")
    assert list(map(float, position)) == pytest.approx([0, 0.64, 0.435], abs=2e-3)
    *pages, picture = sorted(tmp_path.iterdir())
    assert [page.name for page in pages] == ["tempopt_demo.html"] * can_write_pages()
    assert picture.suffix == ".png" and imread(picture)[:, :, :3].std() > 0.05


def test_an_interrupted_demo_leaves_no_process(tmp_path):
    with demo(tmp_path) as process:
        next(line for line in process.stdout if line.startswith("One request"))
        process.terminate()
        assert process.wait(60) != 0
    assert not list(tmp_path.iterdir())
