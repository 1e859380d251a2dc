"""The spheres round the arm, their cache, and the smooth distances made from them."""

from dataclasses import replace

import coal
import numpy as np
import pinocchio as pin
import pytest
from arms import random_postures
from contacts import OWN, Judge, arm, box_mesh, clutter

from tempopt_ros import compiled
from tempopt_ros.collision.arm import link_model
from tempopt_ros.collision.cache import cached
from tempopt_ros.collision.clearance import SOFTNESS
from tempopt_ros.collision.cover import cover
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Box
from tempopt_ros.collision.solids import held_tree
from tempopt_ros.collision.space import OBSTACLES
from tempopt_ros.robot.assimp_files import mesh_arrays

REACH = 0.06


@pytest.mark.parametrize("name", ["demo", "crane", "tree", "ur5e"])
def test_gradients_match_finite_differences(request, name):
    scene, step, errors, signs = Scene(arm(request, name)), 1e-7, [], set()
    for seed in range(7):
        clutter(scene, seed)
        world, postures = scene.world(floor=0.0), random_postures(scene.robot, 30, seed)
        distances, gradients = world.clearances(postures, REACH)
        near = distances < REACH - 1e-4
        assert not gradients[np.isinf(distances)].any()
        signs |= set(np.sign(distances[near]))
        for joint, change in enumerate(step * np.eye(postures.shape[1])):
            after, before = (world.clearances(postures + each, REACH)[0][near] for each in (change, -change))
            errors += [*np.abs((after - before) / (2 * step) - gradients[near][:, joint])]
    assert signs == {-1, 1}
    assert len(errors) > 300
    assert np.percentile(errors, 99.8) < 1e-5  # deep inside a box the distance has creases


def test_clearances_are_continuous_and_do_not_depend_on_the_reach():
    scene = Scene(OWN["demo"])
    clutter(scene, 0, count=14)
    postures = np.linspace(*random_postures(scene.robot, 2), 4000)
    near, far = (scene.world(0.0).clearances(postures, reach)[0] for reach in (0.03, 0.1))
    assert np.isfinite(near).any()
    assert np.minimum(near, 0.03) == pytest.approx(np.minimum(far, 0.03), abs=1e-9)
    assert np.abs(np.diff(np.minimum(far, 0.1), axis=0)).max() < np.abs(postures[1] - postures[0]).sum()


def under_read(scene):
    """About the most by which each row can fall short of the true distance, as its spheres stand proud."""
    trees = [*link_model(scene.robot)[0], *(held_tree(held.shape) for held in scene.attached.values())]
    most = np.zeros(2 * len(scene.robot.home))
    for part, other, row in scene.world().between([]).checks[["part", "other", "row"]]:
        if row >= 0:
            most[row] = max(most[row], trees[part].proud + (0 if other == OBSTACLES else trees[other].proud))
    return most + SOFTNESS


@pytest.mark.parametrize("name", ["demo", "tree", "panda", "fr3"])
def test_clearances_lie_just_under_the_true_distances(request, name):
    scene, compared = Scene(arm(request, name)), 0
    for seed in range(5):
        clutter(scene, seed)
        world, judge, allowed = scene.world(), Judge(scene), under_read(scene)
        objects, joints = judge.shapes.geometryObjects, len(scene.robot.home)
        pairs = [(objects[pair.first], objects[pair.second]) for pair in judge.shapes.collisionPairs]
        rows = [max(a.parentJoint, b.parentJoint) - 1 + joints * (b.name not in scene.objects) for a, b in pairs]
        for posture in random_postures(scene.robot, 8, seed):
            if world.contact(posture) is None:
                pin.computeDistances(judge.model, judge.data, judge.shapes, judge.placed, judge.coupling @ posture)
                true = np.full(2 * joints, np.inf)
                np.minimum.at(true, rows, [result.min_distance for result in judge.placed.distanceResults])
                read = world.clearances(posture[None], 0.2)[0][0]
                assert (np.minimum(read, 0.2) >= np.minimum(true - allowed - 1e-3, 0.2)).all()
                listed = (true < 0.2) & (np.arange(2 * joints) < joints)
                assert (read[listed] <= true[listed] + 1e-6).all()
                compared += listed.sum()
    assert compared > 30
    assert allowed[:joints].max() < 0.012


def test_a_link_that_is_always_near_another_does_not_swamp_its_row(request):
    robot = arm(request, "ur5e")
    world, postures = Scene(robot).world(), random_postures(robot, 300)
    free = postures[[world.contact(posture) is None for posture in postures]]
    assert (world.clearances(free, REACH)[0] < 0).mean(axis=0).max() < 0.1


@pytest.mark.parametrize("name", ["box", "bin", "sliver", "gen3"])
def test_the_spheres_hold_every_point_of_the_surface(request, name):
    if name == "gen3":
        vertices, triangles = mesh_arrays(arm(request, name).solids[2].geometry)
    else:
        mesh = box_mesh((0.5, 0.002, 0) if name == "sliver" else (0.1, 0.06, 0.04), lid=name != "bin")
        vertices, triangles = mesh.vertices, mesh.triangles
    random, corners = np.random.default_rng(0), vertices[triangles]
    spheres, proud = cover(corners)
    points = (random.dirichlet([0.3] * 3, 20000)[:, :, None] * random.choice(corners, 20000)).sum(axis=1)
    if name == "box":
        points = np.r_[points, points * random.random((len(points), 1))]
        assert (np.abs(spheres[:, :3]) + spheres[:, 3:] - vertices.max(axis=0)).max() <= proud + 1e-3
    held = [np.linalg.norm(points - sphere[:3], axis=1) <= sphere[3] for sphere in spheres]
    assert np.any(held, axis=0).all()
    assert proud < 0.008


def test_the_cache_is_by_content_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "CACHE", tmp_path)
    made = []

    def squares(count):
        return cached(lambda: made.append(count) or (np.arange(count) ** 2.0, np.array(1)), [np.arange(count)])[0]

    assert squares(500)[-1] == squares(500)[-1] == 499**2
    (file,) = tmp_path.glob("*/*")
    good = file.read_bytes()
    squares(7)
    (other,) = set(tmp_path.glob("*/*")) - {file}
    for damaged in b"", good[:-40], good[:900] + b"\1" * 8 + good[908:], other.read_bytes():
        file.write_bytes(damaged)
        assert np.array_equal(squares(500), np.arange(500) ** 2)
    squares(500)
    assert made == [500, 7, 500, 500, 500, 500]

    monkeypatch.setattr(compiled, "CACHE", file)  # no folder can be made there
    assert squares(3)[-1] == 4


def test_a_changed_link_is_not_taken_from_the_cache():
    crane = OWN["crane"]
    solids = tuple(solid._replace(geometry=coal.Box(0.1, 0.1, 0.26)) for solid in crane.description.solids[:1])
    longer = replace(crane, description=replace(crane.description, solids=solids + crane.solids[1:]))
    readings = []
    for robot in crane, longer:
        scene = Scene(robot)
        scene.add("wall", Box((0.1, 1, 0.2), position=(-0.1, 0, 0.3)))
        readings.append(scene.world().clearances(crane.home[None], 0.2)[0][0, 0])
    assert readings[0] - readings[1] == pytest.approx(0.03, abs=0.004)
