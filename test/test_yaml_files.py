import json
import math
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tempopt_ros import yaml_files
from tempopt_ros.errors import Code, PlanningError

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("données") / "réglages.yaml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return yaml_files.load(path)

    return load


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e3", 1000.0), ("1.5E-3", 0.0015), ("+.5", 0.5), ("5.", 5.0), ("010", 10), ("-7", -7)],
        *[("'1e3'", "1e3"), ("1:30", "1:30"), ("1,5", "1,5"), ("2024-01-02", "2024-01-02"), ("!!str 5", "5")],
        *[("True", True), ("no", False), ("~", None), ("", None), ("-.inf", -math.inf), ("9" * 5000, math.inf)],
        *[("!degrees 180", math.pi), ("!degrees  -90.0  # quarter", -math.pi / 2), ("!radians 2", 2.0)],
    ],
    ids=lambda value: str(value)[:20],
)
def test_scalars(load, text, value):
    found = load(f"key: {text}")["key"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_however_it_is_saved(load, encoding, newline):
    text = "# côté\n---\nétagère:\n  size: [1, 2e0]  # m\n\n  on: 1\n---\n".replace("\n", newline)
    assert load(text.encode(encoding)) == {"étagère": {"size": [1, 2], "on": 1}}


def test_repeated_sections_merge(load):
    assert load("/**:\n  p: {a: 1}\n/**:\n  p: {a: 1, b: 2}") == {"/**": {"p": {"a": 1, "b": 2}}}


def test_anchors_and_merge_keys_read_as_in_pyyaml(load):
    text = "a: &a {x: 1, y: 2}\nb: &b {x: 5, z: &n 3}\nc: {y: *n, <<: [*a, *b]}\nd: [*a, *a]"
    assert load(text) == yaml.safe_load(text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: {b: 1}\na: {b: 2}", "line 2: 'a.b' is given twice"),
        ("a: 1\n\tb: 2", "line 2"),
        ("a: [1, 2", "line"),
        ("a: 1\n---\nb: 2", "second document"),
        ("a: !!python/object/apply:os.getcwd []\nb: !furlongs 3", "unknown tag !furlongs"),
        ("a: !degrees pi", "needs a number"),
        ("a: !degrees [90]", "cannot stand on a list"),
        ("a: &a [*a]", "no complete anchor"),
        ("[1]: 2", "plain text"),
        ("a: {<<: 3}", "takes a mapping"),
        ("a: é".encode("latin-1") + b"\n", "not UTF-8"),
        ("[" * 100_000, "nest"),
        ("- " * 100_000, "nest"),
        ("[" * 65 + "]" * 65, "nested more than 64"),
        ("a0: &a0 1\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(100)), "more than 64 deep"),
        ("a0: &a0 1\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "aliases repeat"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_cause(load, content, cause):
    with pytest.raises(PlanningError, match=cause) as refusal:
        load(content)
    assert refusal.value.code is Code.INVALID_FILE
    assert "réglages.yaml" in str(refusal.value)


def test_files_that_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(yaml_files, "MAX_BYTES", 10)
    (tmp_path / "large").write_text("a: 12345678901")
    for name, cause in {"absent": "No such file", ".": "directory", "large": "larger than", "\0": "null"}.items():
        with pytest.raises(PlanningError, match=cause):
            yaml_files.load(tmp_path / name)


WORDS = st.text("abc é_", min_size=1, max_size=5)
LEAVES = st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e300, 1e300) | WORDS


@SEEDED
@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=4)))
def test_what_pyyaml_and_json_write_is_read_back(load, data):
    assert load(yaml.safe_dump(data)) == data
    assert load(json.dumps(data, indent="\t")) == data


PIECES = [*"[]{},:-?#|>'\"\n\t %\\", ": ", "- ", "&a ", "*a", "<<: ", "!degrees ", "!", "!%ff", "---\n", "1", "a"]


@SEEDED
@given(st.binary(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_noise_is_read_or_refused(load, content):
    with suppress(PlanningError):
        load(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_that_is_not_yaml_is_read(tmp_path, encoding):
    data = {"name": "\U0001f44d/\x7f\x85", "k" * 2000: [1e3, -math.inf, 7], "<<": {"a": None}}
    (path := tmp_path / "a.JSON").write_text(json.dumps(data, indent="\t", separators=(",", "\n:")), encoding)
    assert yaml_files.load(path) == data


def test_json_that_was_edited_by_hand_is_read(tmp_path):
    (path := tmp_path / "a.json").write_text('{"a": [1, .5,],  # metres\n}')
    assert yaml_files.load(path) == {"a": [1, 0.5]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"a": 1,\n"b": 1,5}', "line 2"),
        (b'{"a": {"b": 1}, "a": {"b": 2}}', "'a.b' is given twice"),
        (b"[" * 65 + b"]" * 65, "nested more than 64"),
        (b"[" * 100_000, "nested more than 64"),
        (b'["\\ud800"]', "not UTF-8"),
        (b'["\xe9"]', "not UTF-8"),
    ],
    ids=range(6),
)
def test_doubtful_json_is_refused(tmp_path, content, cause):
    (path := tmp_path / "a.json").write_bytes(content)
    with pytest.raises(PlanningError, match=cause):
        yaml_files.load(path)
