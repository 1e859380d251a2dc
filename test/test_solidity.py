"""What is inside a mesh, against the closed form of the boxes and rings that the meshes are made from."""

import numpy as np
import pytest
from arms import one_joint_urdf
from contacts import box_mesh
from scipy.spatial.transform import Rotation

from tempopt_ros import Mesh, Robot, Scene, Sphere

BEAD = '<link name="arm"><collision><geometry><sphere radius="0.001"/></geometry></collision></link>'
PROBE = Robot.from_xml(one_joint_urdf().replace('<link name="arm"/>', BEAD))
LAYOUTS = {  # each box's centre and size
    "one": [((0, 0, 0), 1.0)],
    "overlapping": [((0, 0, 0), 1.0), ((0.2, 0.1, 0.15), 1.0)],
    "nested": [((0, 0, 0), 1.4), ((0, 0, 0), 1.0)],
    "coincident": [((0, 0, 0), 1.0)] * 2,
    "sharing a face": [((-0.25, 0, 0), 0.5), ((0.25, 0, 0), 0.5)],
    "sharing an edge": [((-0.25, -0.25, 0), 0.5), ((0.25, 0.25, 0), 0.5)],
    "walls of a room": [(0.6 * side * axis, 1.5 - 1.3 * axis) for axis in np.eye(3) for side in (-1, 1)],
}


def mixed(corners, random):
    return np.where(random.random((len(corners), 1, 1)) < 0.5, corners, corners[:, ::-1])


def halved(corners, random):
    """Half of the triangles are cut in two, so that their neighbours no longer share whole edges with them."""
    cut = random.random(len(corners)) < 0.5
    a, b, c = corners[cut].swapaxes(0, 1)
    return np.concatenate([corners[~cut], np.stack([a, (a + b) / 2, c], 1), np.stack([(a + b) / 2, b, c], 1)])


def with_fins(corners, random):
    fins = random.choice(corners, 6)
    fins[:, 2] = random.uniform(-1, 1, (6, 3))
    return np.concatenate([fins, corners, random.uniform(-1, 1, (2, 3, 3))])


FAULTS = {
    "clean": lambda corners, _: corners,
    "inverted": lambda corners, _: corners[:, ::-1],
    "last mirrored": lambda corners, _: np.concatenate([corners[:-12], corners[-12:, ::-1]]),
    "mixed": mixed,
    "doubled": lambda corners, random: random.permutation(np.concatenate([corners, corners[:, ::-1]])),
    "partly doubled": lambda corners, random: np.concatenate([corners, mixed(corners[::3], random)]),
    "degenerate faces": lambda corners, _: np.concatenate([corners[:, [0, 1, 1]], corners]),
}
UNJOINED = {  # these cannot be told from closed shells where they surround a point, so only the inside is judged
    "T-junctions": lambda corners, random: mixed(halved(corners, random), random),
    "cracks": lambda corners, random: mixed(corners + random.normal(0, 1e-8, corners.shape), random),
    "stray faces": lambda corners, random: mixed(with_fins(corners, random), random),
}


def boxes(layout):
    return np.concatenate([box_mesh(size).vertices[box_mesh(1).triangles] + middle for middle, size in layout])


def depth(layout, points):
    return np.max([(np.divide(size, 2) - np.abs(points - middle)).min(axis=1) for middle, size in layout], axis=0)


def soup(corners):
    return Mesh(corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3))


def touches(mesh, points):
    scene, origin, found = Scene(PROBE), PROBE.pose([0])[:3, 3], []
    for point in points:
        scene.add("mesh", mesh.moved(origin - point))
        found.append(scene.world().contact([0]) is not None)
    return np.array(found)


@pytest.mark.parametrize("fault", [*FAULTS, *UNJOINED])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_closed_shells_are_solid_however_they_are_written(layout, fault):
    random = np.random.default_rng(1)
    points = random.uniform(-0.7, 0.7, (80, 3))
    found = touches(soup((FAULTS | UNJOINED)[fault](boxes(LAYOUTS[layout]), random)), points)
    inside = depth(LAYOUTS[layout], points)
    if (layout, fault) == ("nested", "last mirrored"):  # which hollows the outer box
        inside = np.minimum(inside, -depth(LAYOUTS[layout][1:], points))
    assert (inside > 0).any()
    assert found[inside > 0].all()
    assert fault in UNJOINED or not found[inside < -0.002].any()


WALL, CAVITY = ((0, 0, 0), 1.4, 1), ((0, 0, 0), 1.2, -1)
SHELLS = {  # each box's centre, size and winding; then places along x that are free, and that are solid
    "enclosure": ([WALL, CAVITY], [0, 0.55], [0.65]),
    "thin wall": ([WALL, ((0, 0, 0), 1.3998, -1)], [0, 0.69], []),
    "two cavities": ([WALL, ((-0.3, 0, 0), 0.4, -1), ((0.3, 0, 0), 0.4, -1)], [-0.3, 0.3], [0]),
    "solid in the cavity": ([WALL, CAVITY, ((0, 0, 0), 0.4, 1)], [0.4], [0, 0.65]),
    "mirrored solid in the cavity": ([WALL, CAVITY, ((0, 0, 0), 0.4, -1)], [0.4], [0, 0.65]),
    "solid against the wall": ([WALL, CAVITY, ((0.4, 0, 0), 0.4, 1)], [0], [0.4]),
    "mirrored solid against the wall": ([WALL, CAVITY, ((0.4, 0, 0), 0.4, -1)], [0], [0.4]),
    "enclosure in the cavity": ([WALL, CAVITY, ((0, 0, 0), 0.8, 1), ((0, 0, 0), 0.4, -1)], [0, 0.5], [0.3, 0.65]),
    "mirrored enclosure in it": ([WALL, CAVITY, ((0, 0, 0), 0.8, -1), ((0, 0, 0), 0.4, 1)], [0, 0.5], [0.3, 0.65]),
    "beam through the enclosure": ([WALL, CAVITY, ((0, 0, 0), (0.2, 3, 0.2), -1)], [0.4], [0]),
    "enclosure in a solid": ([((0, 0, 0), 2, 1), WALL, CAVITY], [], [0]),
    "apart": ([WALL, ((2, 0, 0), 0.4, -1)], [1], [0, 2]),
    "sticking out": ([WALL, ((0.5, 0, 0), 0.42, -1)], [], [0, 0.5]),
    "flush": ([WALL, ((0.5, 0, 0), 0.4, -1)], [], [0, 0.5]),
    "doubled cavity": ([WALL, CAVITY, CAVITY], [], [0]),
    "cavity wound both ways": ([WALL, CAVITY, ((0, 0, 0), 1.2, 1)], [], [0]),
    "wall wound both ways": ([WALL, CAVITY, ((0, 0, 0), 1.4, -1)], [], [0]),
}


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("name", SHELLS)
def test_only_a_shell_wholly_inside_another_and_wound_against_it_is_a_cavity(name, mirror):
    shells, free, solid = SHELLS[name]
    random = np.random.default_rng(3)
    turn = mirror * Rotation.random(random_state=3).as_matrix()
    cube = boxes([((0, 0, 0), 1.0)])
    corners = np.concatenate([cube[:, ::winding] * size + middle for middle, size, winding in shells])
    points = np.array([[x, 0.01, 0.02] for x in free + solid])
    found = touches(soup(random.permutation(corners) @ turn + 5), points @ turn + 5)
    assert found.tolist() == [False] * len(free) + [True] * len(solid)


def test_an_inner_shell_with_a_missing_or_flipped_face_is_no_cavity():
    wall, cavity = boxes([WALL[:2]]), boxes([CAVITY[:2]])[:, ::-1]
    for inner in cavity[1:], np.concatenate([cavity[1:], cavity[:1, ::-1]]):
        assert touches(soup(np.concatenate([wall, inner])), np.zeros((1, 3))).all()


def test_a_shell_with_every_corner_inside_another_is_no_cavity_if_it_bridges_a_gap():
    ring = revolved([(1, -1), (2, -1), (2, 1), (1, 1), (1, -1)])
    bar = boxes([((0, 0, 0), 1.0)]) * (3, 0.2, 0.2)
    for winding in 1, -1:
        assert touches(soup(np.concatenate([ring, bar[:, ::winding]])), np.array([[1.3, 0, 0], [0, 0, 0]])).all()


def revolved(profile, sides=24):
    angles = 2 * np.pi * (np.arange(sides + 1) % sides) / sides
    radii, heights = np.transpose(profile)[:, :, None]
    grid = np.stack(np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights), axis=-1)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.concatenate([np.stack([a, b, c], 2), np.stack([a, c, d], 2)]).reshape(-1, 3, 3)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_space_in_a_flask_with_a_narrow_neck_is_free_and_its_wall_is_solid(fault):
    flask = revolved([(0, -1), (1, -1), (1, 1), (0.001, 1), (0.001, 0.8), (0.8, 0.8), (0.8, -0.8), (0, -0.8)])
    mesh = soup(FAULTS[fault](flask, np.random.default_rng(0)))
    found = touches(mesh, np.array([[0.3, 0.1, 0], [-0.5, 0.2, 0.4], [0.9, 0, 0], [0.1, 0.2, -0.9]]))
    assert found.tolist() == [False, False, True, True]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_shell_that_passes_through_itself_is_solid_there(fault):
    ring = revolved([(2 + np.cos(k * 0.8 * np.pi), np.sin(k * 0.8 * np.pi)) for k in (0, 1, 2, 3, 4, 0)])
    mesh = soup(FAULTS[fault](ring, np.random.default_rng(0)))  # its section is a pentagram
    assert touches(mesh, np.array([[2, 0.01, 0.02], [0.1, 0, 0]])).tolist() == [True, False]


@pytest.mark.parametrize("fault", [*FAULTS, *UNJOINED])
@pytest.mark.parametrize("layout", ["overlapping", "nested"])
def test_a_link_is_solid_however_its_mesh_is_written(tmp_path, layout, fault):
    corners = (FAULTS | UNJOINED)[fault](boxes(LAYOUTS[layout]), np.random.default_rng(2)) / 30
    lines = [f"v {x} {y} {z}" for x, y, z in corners.reshape(-1, 3)]
    lines += [f"f {first} {first + 1} {first + 2}" for first in range(1, 3 * len(corners), 3)]
    (tmp_path / "arm.obj").write_text("\n".join(lines))
    link = BEAD.replace('<sphere radius="0.001"/>', '<mesh filename="arm.obj"/>')
    robot = Robot.from_xml(one_joint_urdf().replace('<link name="arm"/>', link), package_dirs=tmp_path)
    scene = Scene(robot)
    scene.add("crumb", Sphere(0.0001, position=robot.pose([0])[:3, 3] + 0.002))
    assert scene.world().contact([0])[:2] == ("arm", "crumb")
