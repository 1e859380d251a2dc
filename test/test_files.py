import copy
import csv
import json
import re
from dataclasses import fields, replace

import numpy as np
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tempopt_ros.collision.scene import Scene
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.output import write_bytes
from tempopt_ros.files.problems import read_problems
from tempopt_ros.files.scenes import load_scene
from tempopt_ros.files.shapes import SHAPES
from tempopt_ros.files.trajectories import read_path, read_trajectory, sampled, write_trajectory
from tempopt_ros.model.trajectory import BindingLimit, Trajectory, Visit
from tempopt_ros.robot.robot import DEMO, Robot

SCENE = """
objects:
  table: {type: box, size: [1, 2, 4e-2], position: [0.5, 0, -0.02]}  # à côté
  12: {type: cylinder, radius: 0.1, height: !millimeters 300, orientation: [0, 0, 2, 2]}
  ball: {type: sphere, radius: 0.1}
  wall: {type: plane, normal: [2, 0, 0], position: [-1, 0, 0]}
  sail: {type: mesh, vertices: [[0, 0, 0], [1, 0, 0], [0, 1, 0]], triangles: [[0, 1, 2]]}
  scan: {type: point_cloud, points: [[1, 1, 1], [2, 2, 2]], radius: 0.01}
  pair: {type: compound, shapes: [{type: sphere, radius: 0.1}, {type: box, size: [1, 1, 1]}]}
attached:
  cup: {type: sphere, radius: 0.03, mass: 0.2, link: hand, touch: left_finger}
"""
PROBLEMS = """
version: 1
planner: {time_cost: 1e3, floor: 0}
start: home
velocity_scale: 0.5
scene: {objects: {ball: {type: sphere, radius: 0.1}}}
problems:
  - name: first
    start_velocity: [0.1, 0, 0, 0, 0, 0, 0]
    via:
      - {positions: {joint2: 0.3}, time: [1, 2], dwell: 0.5}
      - [0, 0, 0, 1, 0, 1, 0]
    goal: {any_of: [home, {position: [0.4, 0, 0.4], orientation: [0, 1, 0, 0], line: true, frame: base_link}]}
    payload: {mass: 1, center: [0, 0, 0.1]}
  - path: [home, [0, 0, 0, 1, 0, 1, 0]]
    deviation: 0.05
    velocity_scale: null
"""
MOVE = "start: home\ngoal: home\n"
ROWS = np.random.default_rng(0).normal(size=(3, 3, 2)) * [1, 1e-17]
TRAJECTORY = Trajectory(
    ("=1+1", 'é,"😀"'),
    np.array([0, 0.1, 1 / 3]),
    *ROWS,
    (0.1,),
    (0, 2),
    (BindingLimit("jerk", "=1+1", 0.5),),
    ("a\nb",),
    visits=(Visit(0.1, 0.5, 0.25, 0.02), Visit(1 / 3)),
)


@pytest.fixture
def file(tmp_path):
    def write(content, name="réglage.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def scene():
    return Scene(Robot.demo())


@pytest.mark.parametrize("text", [SCENE, "\ufeff" + SCENE.replace("\n", "\r\n")])
def test_a_scene_file_holds_every_kind_of_shape(file, scene, text):
    load_scene(file(text), scene)
    objects = scene.objects
    assert [type(shape) for shape in objects.values()] == list(SHAPES.values())
    assert objects["table"].size.tolist() == [1, 2, 0.04]
    assert objects["12"].height == pytest.approx(0.3)
    assert objects["12"].pose[:3, 0] == pytest.approx([0, 1, 0])
    shape, link, touch = scene.attached["cup"]
    assert (shape.mass, link, touch) == (0.2, "hand", {"left_finger"})


def test_meshes_and_clouds_are_found_beside_the_file(file, scene):
    folder = file("v 0 0 0\nv 1000 0 0\nv 0 1000 0\nf 1 2 3\n", "cell/pièce.obj").parent
    file("\ufeff1, 2, 3\r\n# a comment\r\n4 5 6\r\n", "cell/scan.xyz")
    np.save(folder / "scan.npy", np.float32([[1, 2, 3]]))
    text = """objects:
      part: {type: mesh, file: pièce.obj, scale: 0.001, position: [0, 0, 1]}
      text: {type: point_cloud, points: scan.xyz}
      array: {type: point_cloud, points: "package://cell/scan.npy"}"""
    load_scene(file(text, "cell/scene.yaml"), scene)
    assert scene.objects["part"].vertices.max() == pytest.approx(1)
    assert scene.objects["text"].points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert scene.objects["array"].points.tolist() == [[1, 2, 3]]


def test_a_refused_scene_file_changes_nothing(file, scene):
    with pytest.raises(PlanningError, match=r"attached\.cup: unknown link 'hnad'; did you mean 'hand'"):
        load_scene(file(SCENE.replace("link: hand", "link: hnad")), scene)
    assert not scene.objects


def test_problems_inherit_the_top_of_the_file(file):
    robot, (first, second), _ = read_problems(file(PROBLEMS))
    assert first.name == "first"
    assert first.planner.time_cost == second.planner.time_cost == 1000
    assert (first.request["start"] == robot.home).all()
    assert first.request["velocity_scale"] == 0.5
    assert first.request["via"][0].positions == {"joint2": 0.3}
    assert first.request["via"][0].window == (1, 2)
    assert first.request["goal"].goals[1].line
    assert first.request["payload"].mass == 1
    assert second.request.keys() == {"path", "deviation"}


def test_the_robot_and_every_input_are_found_from_the_file(file):
    file((DEMO / "arm.urdf").read_bytes(), "cell/bras.urdf")
    file("joint_limits: {joint1: {has_velocity_limits: true, max_velocity: 0.25}}", "cell/slow.yaml")
    file(SCENE, "cell/scene.yaml")
    path = file("robot: {urdf: bras.urdf, tip: tool, limits: slow.yaml}\nscene: scene.yaml\n" + MOVE, "cell/move.yaml")
    robot, (problem,), inputs = read_problems(path)
    assert robot.limits.velocity[0] == 0.25
    assert "cup" in problem.scene.attached
    assert inputs == set(path.parent.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("- 1", "expected a mapping"),
        ("version: 4\n" + MOVE, "format version 4 is not known"),
        ("start: home", "'goal' is missing"),
        ("goal: home", "'start' is missing"),
        ("problems: []", "problems: the list is empty"),
        ("start: previous\ngoal: home", "the first problem needs a 'start' other than 'previous'"),
        (MOVE + "problems: [{}, {start: Previous, start_velocity: [0, 0, 0, 0, 0, 0, 0]}]", "which is at rest"),
        (MOVE + "durations: 1", "unknown key 'durations'; did you mean 'duration'"),
        (MOVE + "duration: yes", "duration: expected a number, not true"),
        (MOVE + "duration: 1,5", "duration must be a number from"),
        (MOVE + "path: [home, home]", "does not go with 'path'"),
        (MOVE + "deviation: 0.1", "'deviation' does not go with 'goal'"),
        (MOVE + "planner: {clearence: 1}", "planner: unknown key 'clearence'; did you mean 'clearance'"),
        (MOVE + "robot: {urdf: absent.urdf}", "robot: cannot read"),
        (MOVE + "payload: {center: [0, 0, 0]}", "payload: 'mass' is missing"),
        (MOVE + "scene: {objects: {a: {tpye: box}}}", "objects.a: unknown key 'tpye'; did you mean 'type'"),
        (MOVE + "scene: {objects: {a: {type: bxo}}}", "a.type: unknown type 'bxo'; did you mean 'box'"),
        (MOVE + "scene: {objects: {a: {type: box, size: [1, 1, 0]}}}", "objects.a: the Box's size must be above 0"),
        (MOVE + "problems: [{}, {via: [{postion: [0, 0, 1]}]}]", "problems[1].via[0]: unknown key 'postion'; did you"),
        (MOVE + "via: [{position: [0, 0, 1], line: 'no'}]", "via[0].line: expected true or false"),
        (MOVE + "via: [{positions: {jiont1: 1}}]", "did you mean 'joint1'"),
        (MOVE + "via: [['x', 0, 0, 0, 0, 0, 0]]", "via[0]: it must be 7 numbers, not ['x'"),
        (MOVE + "scene: {objects: {a: {type: box, size: '123'}}}", "size must be 3 numbers"),
        (MOVE + "via: ['1234567']", "via[0]: expected a list of numbers"),
        (MOVE + "via: [[0, 0]]", "via[0]: it must be 7 numbers, not 2"),
        ("goal: home\nstart: {joint1: 0}", "start: 'joint2' is missing"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(file, text, message):
    with pytest.raises(PlanningError) as refusal:
        read_problems(path := file(text))
    assert refusal.value.code == Code.INVALID_FILE
    assert str(refusal.value).startswith(str(path))
    assert message in str(refusal.value)


def test_json_reads_back_exactly(tmp_path):
    write_trajectory(TRAJECTORY, path := tmp_path / "new" / "t.json")
    assert json.loads(path.read_bytes())["version"] == 3
    found = read_trajectory(path)
    for field in fields(Trajectory):
        np.testing.assert_equal(getattr(found, field.name), getattr(TRAJECTORY, field.name))


def test_csv_reads_back_exactly_and_holds_no_formula(tmp_path):
    write_trajectory(TRAJECTORY, path := tmp_path / "t.csv")
    assert all(cell[0].isalpha() for cell in next(csv.reader(path.read_text("utf-8").splitlines())))
    found = read_trajectory(path)
    for name in ("joint_names", "times", "positions", "velocities", "accelerations"):
        np.testing.assert_equal(getattr(found, name), getattr(TRAJECTORY, name))


@pytest.mark.parametrize("separator", ",;\t")
def test_a_path_is_read_by_column_name(file, separator):
    path = file("\ufeffnote, b ,a\r\nx,1,2e0\r\n,,\r\n\r\ny,3,4\r\n".replace(",", separator), "path.csv")
    assert read_path(path, ["a", "b"]).tolist() == [[2, 1], [4, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,5;2\n1.234;2\n", "line 2 has '1,5' and line 3 has '1.234'"),
        ('a,b\n"1,234",2\n', "may be thousands"),
        ("a;b\n1.234,5;2\n", "like -1.5, not '1.234,5'"),
        ("a,b\n1_0,2\n", "like -1.5"),
        ("a,b\n1e999,2\n", "too large"),
        ("a,b\n1,\n", "'b' must be a number"),
        ("a,c\n1,2\n", "no column 'b'"),
        ("a,b\n1,2\n".encode("utf-16"), "save it as CSV UTF-8"),
        ("a,b\n1,5,2\n", "line 2 has 3 cells"),
        ("a,b\n1,2\n1,nan\n", "line 3: 'b' must be a number"),
        ("a,b,a\n1,2,3\n", "twice"),
        ("a,b,version\n1,2,4\n", "version"),
    ],
)
def test_a_doubtful_table_is_refused(file, text, message):
    with pytest.raises(PlanningError, match=message):
        read_path(file(text, "path.csv"), ["a", "b"])


def test_a_number_in_quotes_is_that_number(file, scene):
    text = "start: ['0', 0, 0, '-1', 0, 1, 0]\ngoal: {positions: {joint1: '1e-1'}, time: '12'}\nvelocity_scale: '.5'"
    quoted, plain = (read_problems(file(each)).problems[0].request for each in (text, text.replace("'", "")))
    assert repr(quoted) == repr(plain)
    load_scene(file("objects: {'1': {type: sphere, radius: '0.25', position: ['1', 2, 3]}}"), scene)
    assert (scene.objects["1"].radius, scene.objects["1"].position.tolist()) == (0.25, [1, 2, 3])


def continental(text):
    return text.replace(",", ";").replace(".", ",")


SAVED = {
    "capitals": str.upper,
    "title case": str.title,
    "one word": lambda text: text.replace("position", "Position", 1),
    "title": lambda text: "Time, position; and more\r\nTime\r\n,,,\r\n" + text,
    "title in another encoding": lambda text: b"r\xe9glage\r\n" + text.encode(),
    "sep line": lambda text: "\ufeffsep=|\r\n" + text.replace(",", "|"),
    "decimal commas": continental,
    "decimal commas and a title": lambda text: "sep=;\nZelle 1, links;;\n" + continental(text),
    "tabs and decimal commas": lambda text: continental(text).replace(";", "\t"),
    "quoted decimal commas": lambda text: re.sub(r"[^,\r\n]+", lambda cell: f'"{continental(cell[0])}"', text),
    "empty rows and columns": lambda text: "," + text.replace("\r\n", ",,\r\n,,,\r\n\r\n,"),
    "carriage returns": lambda text: text.replace("\r\n", "\r"),
    "minus signs": lambda text: text.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_a_spreadsheet_saves_it_reads_as_the_clean_one(file, tmp_path, way):
    write_trajectory(clean := replace(TRAJECTORY, joint_names=("pan_joint", "lift2")), tmp_path / "t.csv")
    path = file(SAVED[way]((tmp_path / "t.csv").read_bytes().decode()), "saved.CSV")
    found = read_trajectory(path)
    for name in ("joint_names", "times", "positions", "velocities", "accelerations"):
        np.testing.assert_equal(getattr(found, name), getattr(clean, name))
    np.testing.assert_equal(read_path(path, ["lift2", "pan_joint"]), clean.positions[:, ::-1])


def test_letter_case_counts_where_it_tells_joints_apart(file):
    assert read_path(file("A,a\n1,2\n", "path.csv"), ["a", "A"]).tolist() == [[2, 1]]
    with pytest.raises(PlanningError, match="letter case"):
        read_path(file("A,b\n1,2\n", "path.csv"), ["a", "A"])


@pytest.mark.parametrize(
    "text",
    [
        "Scan\r\nX;Y;Z\r\n1,5;2;3\r\n;;\r\n",
        "sep=;\n1,5;2;3\n",
        '"x","y","z"\n1.5,2,3\n',
        "1,5\t2\t3\n",
        "z,note,x,y\r3,a,1.5,2\r",
        "# x, y, z\n1.5 2 3",
    ],
)
def test_points_are_read_as_a_spreadsheet_saves_them(file, scene, text):
    file(text, "scan.csv")
    load_scene(file("objects: {scan: {type: point_cloud, points: scan.csv}}"), scene)
    assert scene.objects["scan"].points.tolist() == [[1.5, 2, 3]]


@pytest.mark.parametrize("header", ["", "x,y,z\n"])
def test_a_point_that_a_spreadsheet_could_not_compute_is_not_taken_for_a_comment(file, scene, header):
    file(header + "1,2,3\n#DIV/0!,2,3\n", "scan.csv")
    with pytest.raises(PlanningError, match=r"objects\.scan\.points: .*scan\.csv"):
        load_scene(file("objects: {scan: {type: point_cloud, points: scan.csv}}"), scene)


def test_samples_are_even_and_reach_the_end():
    found = sampled(TRAJECTORY, 0.1)
    assert found.times.tolist() == [0, 0.1, 0.2, 0.3, 0.4]
    assert (found.positions[[0, 1, -1]] == TRAJECTORY.positions).all()
    for period in (0, -1, 1e-9, np.nan, np.inf):
        with pytest.raises(PlanningError, match="period"):
            sampled(TRAJECTORY, period)


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken.json").mkdir()
    with pytest.raises(PlanningError, match="cannot write"):
        write_bytes(tmp_path / "taken.json", b"{}")
    assert [each.name for each in tmp_path.iterdir()] == ["taken.json"]


fuzz = settings(
    max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
WORDS = st.sampled_from(
    ["home", "type", "mesh", "file", "points", "any_of", "time", "", ".", "~x", "a.csv", "\0", "a://"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=7) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


def damaged(document, data, dump=yaml.safe_dump):
    document = copy.deepcopy(document)
    holder, key = data.draw(st.sampled_from(list(places(document))))
    if data.draw(st.integers(0, 5)):
        holder[key] = data.draw(VALUES)
    else:
        del holder[key]
    return dump(document)


def only_refusals(read, *arguments):
    try:
        read(*arguments)
    except PlanningError as error:
        assert error.message


ROBOT = {"urdf": str(DEMO / "arm.urdf"), "tip": "tool", "srdf": str(DEMO / "arm.srdf"), "xacro_args": {"a": 1}}


@fuzz
@given(st.data())
def test_fuzzed_problems_are_read_or_refused(file, data):
    only_refusals(read_problems, file(damaged(yaml.safe_load(PROBLEMS) | {"robot": ROBOT | {"limits": []}}, data)))


@fuzz
@given(st.data())
def test_fuzzed_scenes_are_read_or_refused(file, scene, data):
    scene.clear()
    only_refusals(load_scene, file(damaged(yaml.safe_load(SCENE.replace("!millimeters", "")), data)), scene)


@fuzz
@given(st.data())
def test_fuzzed_trajectories_are_read_or_refused(file, tmp_path, data):
    for path in (tmp_path / "t.json", tmp_path / "t.csv"):
        write_trajectory(TRAJECTORY, path)
    only_refusals(
        read_trajectory, file(damaged(json.loads((tmp_path / "t.json").read_bytes()), data, json.dumps), "t.json")
    )
    table = path.read_bytes()
    start, length = data.draw(st.integers(0, len(table))), data.draw(st.integers(0, 40))
    only_refusals(
        read_trajectory, file(table[:start] + data.draw(st.binary(max_size=4)) + table[start + length :], "t.csv")
    )
