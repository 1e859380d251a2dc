"""The inertia of shapes, against Pinocchio's formulas and trimesh's integrals."""

import numpy as np
import pinocchio as pin
import pytest
import trimesh
from contacts import box_mesh

from tempopt_ros import Box, Compound, Cylinder, Mesh, Payload, PointCloud, Robot, Scene, Sphere
from tempopt_ros.collision.course import Cell
from tempopt_ros.collision.inertia import load_of

SIZE = 0.1, 0.2, 0.4
PLACE = {"position": (0.3, -0.1, 0.2), "orientation": np.array([1, 2, 3, 4]) / np.sqrt(30)}
POSE = pin.XYZQUATToSE3(np.r_[PLACE["position"], PLACE["orientation"]])
BRICK = box_mesh(SIZE)


def same(shape, expected, tolerance=1e-9):
    return load_of(shape, "").rigid_body().matrix() == pytest.approx(expected.matrix(), abs=tolerance)


def at(position, inertia):
    return pin.SE3(np.eye(3), np.array(position, float)).act(inertia)


def joined(*parts, **keywords):
    corners = np.concatenate([vertices[triangles] for vertices, triangles in parts]).reshape(-1, 3)
    return Mesh(corners, np.arange(len(corners)).reshape(-1, 3), **keywords)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (Box(SIZE, mass=3, **PLACE), pin.Inertia.FromBox(3, *SIZE)),
        (box_mesh(SIZE, mass=3, **PLACE), pin.Inertia.FromBox(3, *SIZE)),
        (Cylinder(0.1, 0.5, mass=2, **PLACE), pin.Inertia.FromCylinder(2, 0.1, 0.5)),
        (Sphere(0.2, mass=5, **PLACE), pin.Inertia.FromSphere(5, 0.2)),
        (
            PointCloud([(0, 0, 0), (0.3, 0, 0)], 0.1, mass=2, **PLACE),
            pin.Inertia.FromSphere(1, 0.1) + at((0.3, 0, 0), pin.Inertia.FromSphere(1, 0.1)),
        ),
        (  # its own 9 kg are shared by volume
            Compound([Sphere(0.1, mass=4), Sphere(0.2, position=(0, 1, 0))], mass=9, **PLACE),
            pin.Inertia.FromSphere(5, 0.1) + at((0, 1, 0), pin.Inertia.FromSphere(8, 0.2)),
        ),
    ],
)
def test_a_placed_shape_has_the_inertia_of_the_solid(shape, expected):
    assert same(shape, POSE.act(expected))


@pytest.mark.parametrize("flipped", [0, 0.5, 1])
def test_a_concave_mesh_off_its_origin_is_solid_however_it_is_wound(flipped):
    ring = trimesh.creation.torus(0.2, 0.05, transform=POSE.homogeneous)
    flips = np.random.default_rng(0).random((len(ring.faces), 1)) < flipped
    mesh = Mesh(ring.vertices, np.where(flips, ring.faces[:, ::-1], ring.faces), mass=ring.mass)
    assert same(mesh, pin.Inertia(ring.mass, np.array(ring.center_mass), np.array(ring.moment_inertia)))


def test_a_cavity_weighs_nothing_but_a_mirrored_shell_beside_it_does():
    outer, mirrored = (BRICK.vertices, BRICK.triangles), BRICK.triangles[:, ::-1]
    hollow = joined(outer, (BRICK.vertices / 2, mirrored), mass=7)
    assert same(hollow, pin.Inertia.FromBox(8, *SIZE) - pin.Inertia.FromBox(1, *np.divide(SIZE, 2)))
    pair = joined(outer, (BRICK.vertices + np.array([1, 0, 0]), mirrored), mass=2)
    assert same(pair, pin.Inertia.FromBox(1, *SIZE) + at((1, 0, 0), pin.Inertia.FromBox(1, *SIZE)))


def test_a_mesh_with_a_pinhole_or_unwelded_faces_is_still_solid():
    ball = trimesh.creation.icosphere(4, 0.1)
    assert same(Mesh(ball.vertices, ball.faces[1:], mass=1), pin.Inertia.FromSphere(1, 0.1), 1e-4)
    ring = trimesh.creation.torus(0.2, 0.05)
    corners = ring.triangles.reshape(-1, 3) + np.random.default_rng(0).normal(0, 1e-8, (3 * len(ring.faces), 3))
    loose = Mesh(corners, np.arange(len(corners)).reshape(-1, 3), mass=ring.mass)
    assert same(loose, pin.Inertia(ring.mass, np.zeros(3), np.array(ring.moment_inertia)), 1e-7)


def test_an_open_mesh_is_a_thin_wall():
    sheet = Mesh([(-1, -2, 0), (1, -2, 0), (1, 2, 0), (-1, 2, 0)], [(0, 1, 2), (0, 2, 3)], mass=3, **PLACE)
    assert same(sheet, POSE.act(pin.Inertia.FromBox(3, 2, 4, 0)))
    assert load_of(box_mesh(1.0, lid=False, mass=5), "").center == pytest.approx((0, 0, -0.1))
    assert same(Mesh([(1, 0, 0)] * 3, [(0, 1, 2)], mass=2), at((1, 0, 0), pin.Inertia.FromSphere(2, 0)))


def test_a_held_plate_resists_spinning_and_a_payload_does_not():
    robot = Robot.demo()
    scene, spin = Scene(robot), (robot.home[None], np.zeros((1, 7)), np.eye(7)[6:])

    def torque(payload=None):
        return Cell(scene, None, payload).arm.dynamics().torques(*spin)[0, 6]

    bare = torque()
    assert torque(Payload(3.0)) == pytest.approx(bare)
    scene.attach("plate", shape=Box((0.6, 0.4, 0.01), position=(0, 0, 0.05), mass=3))
    assert torque() - bare == pytest.approx(3 * (0.6**2 + 0.4**2) / 12)
