"""The page in which a motion plays: what it holds, and that a real browser plays it without a network."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pinocchio as pin
import pytest
import trimesh
from matplotlib.colors import rgb_to_hsv
from matplotlib.figure import Figure
from matplotlib.image import imread

from tempopt_ros import Box, JointGoal, Pick, Place, Planner, PlanningError, PoseGoal, Robot, Sphere, Tool
from tempopt_ros.cli import main
from tempopt_ros.files import output
from tempopt_ros.plots.motions import figure, save
from tempopt_ros.plots.page.film import MOST_FRAMES, film_of
from tempopt_ros.plots.page.looks import Surface, looks_of
from tempopt_ros.plots.samples import Motion, sample

DOWN, LEVEL = (0, 1, 0, 0), (0, 0, 0, 1)
TAKEN, LEFT = np.array([0.45, -0.3, 0.1]), np.array([0.45, 0.3, 0.1])
PART = "<img src=x onerror=window.hacked=1>/"
TITLE = "</title><script>window.hacked=1</script>"
PATIENCE = 300  # s, for a browser that draws without a graphics card

needs_viewer = pytest.mark.skipif(not output.can_write_pages(), reason="needs viser")


@pytest.fixture(scope="module")
def carrying():
    planner = Planner(Robot.demo().with_tool(Tool((0, 0, 0.08))), timeout=120)
    planner.scene.add(PART, Box((0.16, 0.16, 0.1), position=TAKEN))
    planner.scene.add("table", Box((0.3, 0.9, 0.04), position=(0.45, 0, 0.029)))
    planner.scene.add("ball", Sphere(0.05, position=(-0.5, -0.5, 0.1)), velocity=(0, 0.1, 0))
    grasp = PoseGoal(TAKEN + np.array([0, 0, 0.05]), DOWN)
    steps = [Pick(PART, [grasp]), Place(PART, [PoseGoal(LEFT, LEVEL)])]
    return planner.scene, planner.plan(planner.robot.home, steps)


def test_a_film_has_links_and_objects_where_they_are(carrying):
    scene, trajectory = carrying
    film = film_of(sample(scene, [Motion(trajectory)]), ["link4", "tcp"])
    model = pin.buildModelFromXML(scene.robot.urdf)
    data, posture = model.createData(), pin.neutral(model)
    for time, pose in zip(film.times, film.links["link4"], strict=True):
        posture[:7] = trajectory.at(time).position
        pin.framesForwardKinematics(model, data, posture)
        np.testing.assert_allclose(pose, data.oMf[model.getFrameId("link4")].homogeneous, atol=1e-9)

    places = {prop.name: prop.poses[:, :3, 3] for prop in film.props}
    (grip, *_), (release, *_) = trajectory.events
    is_held = (grip < film.times) & (film.times < release)
    assert list(film.scenery) == ["table"] and places.keys() == {PART, "ball"}
    assert np.abs(places[PART][film.times < grip] - TAKEN).max() < 1e-3
    assert np.abs(places[PART][film.times > release] - LEFT).max() < 1e-3
    gaps = np.linalg.norm(places[PART] - film.links["tcp"][:, :3, 3], axis=1)
    assert gaps[is_held] == pytest.approx(0.05, abs=1e-3)
    assert places["ball"][:, 1] == pytest.approx(-0.5 + 0.1 * film.times)


def test_another_robot_moves_in_a_film_and_a_long_one_has_few_frames():
    robot = Robot.demo()
    planner, neighbour = Planner(robot), robot.placed((3, 0, 0))
    swing = Planner(neighbour).plan(robot.home, JointGoal({"joint1": 1.0}))
    planner.scene.add_robot("neighbour", neighbour, swing)
    slow = planner.plan(robot.home, JointGoal({"joint1": 1.0}), duration=600)
    film = film_of(sample(planner.scene, [Motion(slow)]), [robot.tip])
    assert len(film.times) <= MOST_FRAMES + 1 and not film.scenery
    hand = film.props[-1].poses
    assert np.linalg.norm(pin.log3(hand[-1, :3, :3] @ hand[0, :3, :3].T)) == pytest.approx(1.0 - robot.home[0])


def test_what_is_held_throughout_is_shown_as_held():
    planner = Planner(Robot.demo(), timeout=120)
    planner.scene.attach("cup", shape=Sphere(0.02, position=(0, 0, 0.05)))
    trajectory = planner.plan(planner.robot.home, JointGoal({"joint1": 1.0}))
    (cup,) = film_of(sample(planner.scene, [Motion(trajectory)]), []).props
    assert cup.is_held


@needs_viewer
def test_what_is_printed_while_a_page_is_made_is_not_lost(carrying, monkeypatch, capsys):
    from tempopt_ros.plots.page import player

    monkeypatch.setattr(player, "_add_scenery", lambda *_: print("from another thread"))
    player.page(sample(carrying[0], [Motion(carrying[1])]), "", None)
    assert capsys.readouterr().out == "from another thread\n"


def arm_with(visual, folder):
    (folder / "arm.urdf").write_text(
        f"""<robot name="arm"><material name="red"><color rgba="1 0 0 1"/></material><link name="base"/>
        <link name="arm"><visual><origin xyz="0 0 1"/>{visual}</visual>
          <collision><geometry><box size="0.1 0.1 0.1"/></geometry></collision></link>
        <joint name="turn" type="continuous"><parent link="base"/><child link="arm"/></joint></robot>"""
    )
    return Robot.from_urdf(folder / "arm.urdf")


def test_a_visual_has_its_place_scale_and_material(tmp_path):
    trimesh.creation.box((1, 2, 3)).export(tmp_path / "part.stl")
    mesh = '<geometry><mesh filename="part.stl" scale="0.1 0.1 0.1"/></geometry><material name="red"/>'
    ((triangles, colour),) = looks_of(arm_with(mesh, tmp_path)).links["arm"]
    assert colour == (1, 0, 0) and triangles.max(axis=(0, 1)) == pytest.approx([0.05, 0.1, 1.15])


def test_a_collada_visual_keeps_its_unit_and_its_own_colour(tmp_path):
    part = trimesh.creation.box((100, 200, 300))
    part.visual = trimesh.visual.TextureVisuals(
        material=trimesh.visual.material.PBRMaterial(baseColorFactor=(0, 0, 255))
    )
    text = trimesh.exchange.dae.export_collada(part).decode()
    (tmp_path / "part.dae").write_text(text.replace("<up_axis>", '<unit name="mm" meter="0.001"/><up_axis>'))
    (look,) = looks_of(arm_with('<geometry><mesh filename="part.dae"/></geometry>', tmp_path)).links["arm"]
    shown = trimesh.load(io.BytesIO(look), "glb")
    assert shown.bounds[1] == pytest.approx([0.05, 0.1, 1.15])
    assert [tuple(each.visual.material.baseColorFactor[:3]) for each in shown.geometry.values()] == [(0, 0, 255)]


@pytest.mark.parametrize("name", ["absent.dae", "damaged.dae", "damaged.stl"])
def test_collision_shapes_stand_in_for_a_visual_that_cannot_be_read(tmp_path, name):
    for damaged in "damaged.dae", "damaged.stl":
        (tmp_path / damaged).write_text("not a mesh")
    looks = looks_of(arm_with(f'<geometry><mesh filename="{name}"/></geometry>', tmp_path))
    (look,) = looks.links["arm"]
    assert looks.unread == ["arm"] and isinstance(look, Surface) and look.triangles.max() == pytest.approx(0.05)


@needs_viewer
def test_only_a_motion_can_be_a_page(tmp_path):
    with pytest.raises(PlanningError, match="only the figure of an arm's motion"):
        save(Figure(), tmp_path / "empty.html")


def test_without_the_viewer_a_page_is_refused_before_planning(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(output, "find_spec", lambda _: None)
    Path("move.yaml").write_text("start: home\ngoal: {positions: {joint1: 0.5}}\n")
    assert main(["plan", "move.yaml", "--plot", "move.html"]) == 2
    assert "pip install viser" in capsys.readouterr().err and os.listdir() == ["move.yaml"]  # noqa: PTH208


@needs_viewer
def test_the_command_writes_a_page_for_each_problem_and_replaces_its_own(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("move.yaml").write_text("start: home\nproblems: [{goal: {positions: {joint1: 0.5}}}, {goal: home}]\n")
    for _ in range(2):
        assert main(["plan", "move.yaml", "--plot", "move.html"]) == 0
    assert sorted(path.name for path in tmp_path.glob("*.html")) == ["move-1.html", "move-2.html"]
    assert "viser" not in "".join(capfd.readouterr())


@pytest.fixture
def browser():
    webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium")
    if not (driver := shutil.which("chromedriver")) or not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    quiet = "--no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-quic"
    for flag in "--headless", "--enable-unsafe-swiftshader", "--window-size=500,500", *quiet.split():
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        session.implicitly_wait(PATIENCE)
        yield session


def column_of_the_part(browser):
    """The mean of its pixels, as a share of the picture's width. NaN if it is not drawn."""
    hue, saturation, _ = np.moveaxis(rgb_to_hsv(imread(io.BytesIO(browser.get_screenshot_as_png()))[..., :3]), 2, 0)
    is_part = (abs(hue - 0.125) < 0.02) & (saturation > 0.5)
    return is_part.nonzero()[1].mean() / is_part.shape[1] if is_part.sum() > 100 else np.nan


@needs_viewer
def test_a_browser_plays_pauses_and_seeks_with_no_network_and_no_users_markup(carrying, browser, tmp_path):
    from selenium.webdriver import Keys
    from selenium.webdriver.support.wait import WebDriverWait

    scene, trajectory = carrying
    save(figure(scene, trajectory, title=TITLE), page := tmp_path / "move.html")
    browser.get(page.as_uri())
    wait = WebDriverWait(browser, PATIENCE)
    clock = browser.find_element("css selector", "input.mantine-NumberInput-input")
    wait.until(lambda _: float(clock.get_attribute("value")) > 0)
    browser.find_element("css selector", "button:has(.tabler-icon-player-pause-filled)").click()
    assert browser.find_element("css selector", "button:has(.tabler-icon-player-play-filled)")
    assert browser.find_element("css selector", ".mantine-Slider-root").is_displayed()
    browser.execute_script("document.querySelectorAll('.mantine-Notification-root').forEach(each => each.remove())")

    for time, side in (0, -1), (int(trajectory.duration * 10) / 10, 1):  # the camera looks at the arm from its front
        clock.send_keys(Keys.CONTROL, "a")
        clock.send_keys(str(time))
        wait.until(lambda _, side=side: side * (column_of_the_part(browser) - 0.5) > 0)

    assert browser.title == TITLE and f"grip {PART}" in browser.find_element("tag name", "header").text
    assert browser.execute_script("return window.hacked") is None
    assert [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = [each["params"].get("request", each["params"]).get("url", "") for each in events]
    assert page.as_uri() in asked and not [url for url in asked if url.startswith(("http", "ws"))]
