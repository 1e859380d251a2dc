"""A damaged kernel cache is rebuilt. Each new kernel object reads the disk as a new process would."""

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


def hits():
    kernel = compiled.kernel(doubled)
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
