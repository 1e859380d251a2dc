"""A damaged kernel cache is rebuilt. Each new kernel object reads the disk as a new process would."""

import os
import runpy
import sys
import time
import types

import pytest

from tempopt_ros import compiled

DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeros": lambda content: bytes(len(content)),
    "one bit": lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:],
}


def doubled(number):
    return 2 * number


def hits(function=doubled):
    kernel = compiled.kernel(function)
    assert kernel(21) == 42
    return sum(kernel.stats.cache_hits.values())


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_file_is_compiled_again_once(tmp_path, monkeypatch, pattern, damage):
    monkeypatch.setattr(compiled, "CACHE", tmp_path)
    assert [hits(), hits()] == [0, 1]
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [hits(), hits()] == [0, 1]


def test_the_same_source_in_another_place_is_not_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "CACHE", tmp_path)
    found = []
    for place in "old", "new":
        source = tmp_path / place / "moved.py"
        source.parent.mkdir()
        source.write_text("def doubled(number):\n    return 2 * number\n")
        monkeypatch.setitem(sys.modules, "moved", module := types.ModuleType("moved"))
        module.__file__ = str(source)
        found.append(hits(runpy.run_path(str(source), run_name="moved")["doubled"]))
    assert found == [0, 1]


def test_only_files_that_have_long_been_unused_are_cleared(tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "CACHE", tmp_path)
    hits()
    (in_use,) = (tmp_path / "kernels").iterdir()
    (old := tmp_path / "kernels" / "old").mkdir()
    (old / "kernel.nbi").touch()
    (tmp_path / "collision").mkdir()
    (spheres := tmp_path / "collision" / "old.npz").touch()
    (recent := tmp_path / "collision" / "recent.npz").touch()
    for entry, days in (in_use, 40), (old, 40), (spheres, 40), (recent, 20):
        os.utime(entry, (time.time() - days * 86400,) * 2)
    assert hits() == 1
    compiled._clear_unused(tmp_path)
    assert set(tmp_path.glob("*/*")) == {in_use, recent}
