"""Mesh files are read whole or refused. Areas and bounds are known in closed form, or come from trimesh."""

import json
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from arms import VENDORS, one_joint_urdf, vendor_arm

from tempopt_ros import Code, Mesh, PlanningError, Robot, Scene
from tempopt_ros.robot import mesh_files
from tempopt_ros.robot.assimp_files import read_with_assimp
from tempopt_ros.robot.polygons import triangulate
from tempopt_ros.robot.report import report

BOX = trimesh.creation.box((1, 2, 3))  # its area is 22
TEXT_STL = BOX.export(file_type="stl_ascii").encode()
BINARY_STL = BOX.export(file_type="stl")
TEXT_PLY = BOX.export(file_type="ply", encoding="ascii")
TWO_BOXES = trimesh.Scene([BOX])
TWO_BOXES.graph.update("twin", matrix=np.diag([1.0, 1, 2, 1]), geometry=next(iter(TWO_BOXES.geometry)))
ELL = "v 2 1 0\nv 1 1 0\nv 1 2 0\nv 0 2 0\nv 0 0 0\nv 2 0 0\nf 1 2 3 4 5 6\n"  # a fan from its first corner has area 4
INPUT = '<input semantic="VERTEX" source="#v" offset="0"/>'
TRIANGLES = f'<triangles count="2" material="m">{INPUT}<p>0 1 2 0 2 3</p></triangles>'
INSTANCE = '<instance_geometry url="#square"/>'


def collada(faces=TRIANGLES, node=INSTANCE, head="", numbers="0 0 0 1 0 0 1 1 0 0 1 0"):
    """A unit square, by default."""
    params = "".join(f'<param name="{axis}" type="float"/>' for axis in "XYZ")
    return f"""<?xml version="1.0"?><COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">{head}
      <library_geometries><geometry id="square"><mesh>
        <source id="s"><float_array id="a" count="12">{numbers}</float_array>
          <technique_common><accessor source="#a" count="4" stride="3">{params}</accessor></technique_common></source>
        <vertices id="v"><input semantic="POSITION" source="#s"/></vertices>{faces}
      </mesh></geometry></library_geometries>
      <library_visual_scenes><visual_scene id="all"><node id="top">{node}</node></visual_scene></library_visual_scenes>
      <scene><instance_visual_scene url="#all"/></scene></COLLADA>"""


def gltf_with(**changes):
    header = json.loads(BOX.scene().export(file_type="gltf", embed_buffers=True)["model.gltf"])
    header["meshes"][0]["primitives"][0] |= changes
    return json.dumps(header)


def binary_ply(*faces):
    """Faces on the corners of a unit square, and the middle of its last side."""
    header = "ply\nformat binary_little_endian 1.0\nelement vertex 5\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    vertices = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0.5, 0]], "<f4")
    rows = (bytes([len(face)]) + np.array(face, "<i4").tobytes() for face in faces)
    return header.encode() + vertices.tobytes() + b"".join(rows)


WHOLE = {  # the content, the area, and the largest coordinates
    "binary.STL": (BINARY_STL, 22, (0.5, 1, 1.5)),
    "headed.stl": (b"solid" + BINARY_STL[5:] + b"\r\n", 22, (0.5, 1, 1.5)),
    "two solids.stl": (b"solid pi\xe8ce" + TEXT_STL[5:] + b"\n" + TEXT_STL.upper(), 44, (0.5, 1, 1.5)),
    "windows.stl": (b"\xef\xbb\xbf" + TEXT_STL.replace(b"\n", b"\r\n"), 22, (0.5, 1, 1.5)),
    "terse.stl": (TEXT_STL.replace(b"\nvertex", b" vertex").replace(b"endsolid", b"end solid"), 22, (0.5, 1, 1.5)),
    "commas.stl": (TEXT_STL.replace(b".", b",").replace(b"\n", b"\r"), 22, (0.5, 1, 1.5)),
    "many solids.stl": ((TEXT_STL + b"\n") * 1000, 22_000, (0.5, 1, 1.5)),
    "commas.obj": ("v 0 0 0\nv 1,5 0 0\nv 0 1 0\ng parts\\\nf 1 2\\\n 3\n", 0.75, (1.5, 1, 0)),
    "box.off": (BOX.export(file_type="off"), 22, (0.5, 1, 1.5)),
    "mixed binary.ply": (binary_ply([0, 1, 2, 3], [0, 1, 4]), 1.25, (1, 1, 0)),
    "even on average.ply": (binary_ply([0, 1, 2, 3], [0, 1, 4], [0, 1, 2, 3, 4]), 2.25, (1, 1, 0)),
    "latin.dae": (collada(head='<asset><unit name="mètre" meter="2,0"/></asset>').encode("latin-1"), 4, (2, 2, 0)),
    "concave.obj": ("# from C: \\\n" + ELL, 3, (2, 2, 0)),
    "relative.OBJ": (
        "mtllib absent.mtl\no a\nusemtl x\nv 0 0 0\nv 4 0 0\nv 0 1 0\nf -3 -2 -1 # first\n"
        "o b\nusemtl y\n v\t0 0 5 1 0 0\nv 1 0 5\nv 1 1 5\nv 0 1 5\nvt 0 0\nf -4/1 -3/1 \\\n -2/1 -1/1\nl 1 4\n",
        3,
        (4, 1, 5),
    ),
    "text.ply": (TEXT_PLY, 22, (0.5, 1, 1.5)),
    "binary.ply": (BOX.export(file_type="ply"), 22, (0.5, 1, 1.5)),
    "mixed.ply": (
        "ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
        "element face 2\nproperty list uchar int vertex_index\nend_header\n"
        "0 0 0\n1 0 0\n1 1 0\n0 1 0\n4 0 1 2 3\n3 0 1 2\n",
        1.5,
        (1, 1, 0),
    ),
    "instances.glb": (TWO_BOXES.export(file_type="glb"), 62, (0.5, 1, 3)),
    "text.gltf": (gltf_with(), 22, (0.5, 1, 1.5)),
    "inches.DAE": (
        collada(head='<asset><unit meter="0.0254"/><up_axis>Y_UP</up_axis></asset>'),
        0.0254**2,
        (0.0254, 0.0254, 0),
    ),
    "every kind.dae": (
        collada(
            f'{TRIANGLES}<polylist count="2">{INPUT}<vcount>4 3</vcount><p>0 1 2 3 0 1 2</p></polylist>'
            f'<polygons count="1">{INPUT}<p>0 1 2 3</p></polygons><trifans count="1">{INPUT}<p>0 1 2 3</p></trifans>'
            f'<tristrips count="1">{INPUT}<p>0 1 3 2</p></tristrips><triangles count="0">{INPUT}</triangles>'
            f'<linestrips count="1">{INPUT}<p>0 1 2</p></linestrips>'
        ),
        5.5,
        (1, 1, 0),
    ),
    "nested.dae": (
        collada(
            head=f'<library_nodes><node id="part"><scale>-2 1 1</scale>{INSTANCE}</node></library_nodes>',
            node=f'<translate>0 0 1</translate>{INSTANCE}<node><translate>5 0 0</translate><instance_node url="#part"/>'
            '<node><rotate>0 0 3 -90</rotate><instance_node url="#part"/></node></node>',
        ),
        5,
        (6, 2, 1),
    ),
    "broken materials.dae": (
        collada(
            head='<library_materials><material id="m"><instance_effect url="#none"/></material></library_materials>',
            node='<instance_light url="#none"/><instance_geometry url="#square"><bind_material><technique_common>'
            '<instance_material symbol="m" target="#absent"/></technique_common></bind_material></instance_geometry>',
        ),
        1,
        (1, 1, 0),
    ),
}
BROKEN = {  # the content, and the cause
    "short.stl": (BINARY_STL[:-50], "promises 12 triangles"),
    "long.stl": (BINARY_STL + BINARY_STL[-50:], "promises 12 triangles"),
    "unfinished.stl": (TEXT_STL + b"\n" + TEXT_STL.rpartition(b"endsolid")[0], "cut short"),
    "two corners.stl": (TEXT_STL.replace(b"vertex", b"vortex", 3), "three vertices"),
    "nan.obj": (ELL.replace("v 0 0 0", "v nan 0 0"), "not finite"),
    "flat.obj": (ELL.replace("v 0 0 0", "v 0 0"), "three coordinates"),
    "zero.obj": (ELL + "f 0 1 2", "not among the 6"),
    "cut.obj": (ELL + "f 1 2", "three corners"),
    "nurbs.obj": (ELL + "surf 0 1 0 1 1 2 3 4", "surf"),
    "points.obj": ("v 0 0 0", "no triangles"),
    "short.ply": (TEXT_PLY.strip().rpartition(b"\n")[0], "cut short"),
    "fan.gltf": (gltf_with(mode=6), "fans"),
    "part.step": ("ISO-10303-21;", "unknown format"),
    "short binary.ply": (binary_ply([0, 1, 2, 3], [0, 1, 4])[:-13], "damaged"),
    "cut.dae": (collada()[:-300], "line"),
    "unit.dae": (collada(head='<asset><unit meter="1 mm"/></asset>'), "1 mm"),
    "missing.dae": (collada(node=INSTANCE + '<instance_geometry url="#door"/>'), "door"),
    "missing node.dae": (collada(node=INSTANCE + '<instance_node url="#door"/>'), "door"),
    "skin.dae": (collada(node=INSTANCE + '<instance_controller url="#skin"/>'), "skinned"),
    "holes.dae": (collada(f'{TRIANGLES}<polygons count="1">{INPUT}<ph><p>0 1 2</p></ph></polygons>'), "holes"),
    "count.dae": (collada(TRIANGLES.replace('count="2"', 'count="3"')), "3 faces holds only 2"),
    "nan.dae": (collada(numbers="0 0 0 NaN 0 0 1 1 0 0 1 0"), "not finite"),
}


def written(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def link_of(path, scale="1 1 1"):
    shape = f'<collision><geometry><mesh filename="{path}" scale="{scale}"/></geometry></collision>'
    return Robot.from_xml(one_joint_urdf().replace('<link name="arm"/>', f'<link name="arm">{shape}</link>'))


def area(vertices, triangles):
    return trimesh.Trimesh(vertices, triangles, process=False).area


@pytest.mark.parametrize("name", WHOLE)
def test_every_part_is_read_for_obstacles_and_links_alike(tmp_path, name):
    content, expected, highest = WHOLE[name]
    mesh = Mesh.from_file(path := written(tmp_path, name, content))
    assert area(mesh.vertices, mesh.triangles) == pytest.approx(expected)
    assert mesh.vertices.max(axis=0) == pytest.approx(highest, abs=1e-6)
    (solid,) = link_of(path, "-1 2 1").solids
    assert solid.geometry.num_tris == len(mesh.triangles)
    assert solid.geometry.vertices() == pytest.approx(mesh.vertices * [-1, 2, 1])


@pytest.mark.parametrize("name", BROKEN)
def test_a_file_that_cannot_be_read_whole_is_refused(tmp_path, name):
    content, cause = BROKEN[name]
    for read in Mesh.from_file, link_of:
        with pytest.raises(PlanningError, match=f"{name}': .*{cause}") as refusal:
            read(written(tmp_path, name, content))
        assert refusal.value.code == Code.INVALID_FILE


def test_parts_that_coal_would_misnumber_are_refused(tmp_path):
    nested = collada(node=f"{INSTANCE}<node><translate>5 0 0</translate>{INSTANCE}<node>{INSTANCE}</node></node>")
    with pytest.raises(ValueError, match="nested parts"):
        read_with_assimp(written(tmp_path, "a.dae", nested))


def test_instances_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(mesh_files, "MAX_TRIANGLES", 100)
    twice = 2 * '<instance_node url="#n{0}"/>'
    nodes = "".join(f'<node id="n{i + 1}">{twice.format(i)}</node>' for i in range(40))
    head = f'<library_nodes><node id="n0">{INSTANCE}</node>{nodes}</library_nodes>'
    with pytest.raises(PlanningError, match="more than 100 triangles"):
        Mesh.from_file(written(tmp_path, "a.dae", collada(head=head, node='<instance_node url="#n40"/>')))


def test_concave_polygons_keep_their_area():
    random = np.random.default_rng(0)
    for count in range(4, 40):
        angles, radii = 2 * np.pi * np.arange(count) / count, random.uniform(0.1, 1, count)
        flat = np.c_[radii * np.cos(angles), radii * np.sin(angles), np.zeros(count)]
        vertices = flat @ np.linalg.qr(random.normal(size=(3, 3)))[0]
        expected = (radii * np.roll(radii, 1)).sum() * np.sin(angles[1]) / 2
        assert area(vertices, triangulate(vertices, np.arange(count), np.array([count]))) == pytest.approx(expected)


def test_vendors_meshes_agree_with_trimesh(shared):
    paths = [path for path in shared.rglob("*") if path.suffix.lower() in (".stl", ".dae")]
    assert paths
    for path in paths:
        mesh, expected = Mesh.from_file(path), trimesh.load(path, force="scene", process=False)
        corners = (expected.convert_units("meters") if path.suffix == ".dae" else expected).triangles
        assert len(mesh.triangles) == len(corners), path
        assert area(mesh.vertices, mesh.triangles) == pytest.approx(trimesh.triangles.area(corners).sum(), rel=1e-5), (
            path
        )
        assert mesh.vertices.max(axis=0) == pytest.approx(corners.max(axis=(0, 1)), abs=1e-6), path


@pytest.mark.parametrize("name", VENDORS)
def test_vendors_meshes_have_plausible_sizes(shared, name):
    assert "implausible" not in report(vendor_arm(shared, name))


@pytest.mark.parametrize(("scale", "size"), [("100 100 100", "300 m"), ("1e-4 1e-4 1e-4", "0.0003 m")])
def test_a_link_mesh_of_implausible_size_is_reported(tmp_path, scale, size):
    path = written(tmp_path, "a.stl", BINARY_STL)
    assert f"arm has an implausible size, {size}" in report(link_of(path, scale))
    assert "implausible" not in report(link_of(path, "0.1 0.1 0.1"))


def test_a_changed_file_is_not_taken_from_the_cache(tmp_path):
    for length, touches in (0.02, False), (0.2, True):
        path = written(tmp_path, "a.stl", trimesh.creation.box((length, 0.02, 0.02)).export(file_type="stl"))
        scene = Scene(robot := link_of(path))
        scene.add("speck", Mesh(np.eye(3) / 1000, [[0, 1, 2]], position=(0.08, 0, 0)).transformed(robot.pose([0])))
        assert (scene.world().contact([0]) is not None) == touches


def test_the_mesh_libraries_are_not_imported_until_they_are_needed():
    script = "import sys, tempopt_ros; tempopt_ros.Robot.demo(); "
    script += "print({'trimesh', 'collada'} & {*sys.modules})"
    command = [sys.executable, "-c", script]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"
