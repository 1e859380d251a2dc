import re
from contextlib import suppress
from xml.etree import ElementTree

import coal
import numpy as np
import pinocchio as pin
import pytest
import trimesh
from arms import VENDORS, one_joint_urdf, random_postures, vendor_arm, vendor_files
from hypothesis import given, settings
from hypothesis import strategies as st

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.kinematics import DRIVE, Kinematics, tip_motion
from tempopt_ros.robot.report import report
from tempopt_ros.robot.robot import DEMO, Robot


def link(name, shape='<box size="0.1 0.2 0.3"/>'):
    origin = '<origin xyz="0.1 0.02 0.03" rpy="0.3 0.2 0.1"/>'
    inertia = '<inertia ixx="0.3" iyy="0.2" izz="0.25" ixy="0.01" ixz="0.02" iyz="0.03"/>'
    return f"""<link name="{name}"><inertial>{origin}<mass value="2"/>{inertia}</inertial>
      <visual><geometry><mesh filename="package://absent/visual.dae"/></geometry></visual>
      <collision>{origin}<geometry>{shape}</geometry></collision></link>"""


def joint(name, kind, parent, axis="0 0 1", extra=""):
    return f"""{link(name)}<joint name="{name}_joint" type="{kind}"><parent link="{parent}"/><child link="{name}"/>
      <origin xyz="0.1 -0.2 0.3" rpy="1 -0.5 2"/><axis xyz="{axis}"/>{extra}
      <limit lower="-1" upper="2" velocity="1" effort="9"/></joint>"""


# Every kind of joint on skew axes, a gripper with a mimic of a mimic, and a second arm.
ODD = f"""<robot name="odd">{link("base")}{joint("stand", "fixed", "base")}
  {joint("slide", "prismatic", "stand", "0.6 0 -0.8")}{joint("spin", "continuous", "slide", "0 0 -1")}
  {joint("bend", "revolute", "spin", "1 0 0")}{joint("tool", "fixed", "bend")}
  {joint("left", "prismatic", "tool", "0 1 0")}
  {joint("right", "revolute", "tool", extra='<mimic joint="left_joint" multiplier="-2" offset="0.1"/>')}
  {joint("nail", "revolute", "right", extra='<mimic joint="right_joint" multiplier="3" offset="0.2"/>')}
  {joint("other", "revolute", "stand")}</robot>"""
STL = "solid\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 1 0\nendloop\nendfacet\nendsolid\n"


def with_mesh(name):
    return one_joint_urdf().replace('<link name="arm"/>', link("arm", f'<mesh filename="{name}" scale="2 3 1"/>'))


def assert_matches_pinocchio(robot, others):
    """Frames, Jacobian and torques, against the whole tree as Pinocchio's own parser reads it."""
    model = pin.buildModelFromXML(robot.urdf)
    data, own_data = model.createData(), robot.model.createData()
    chain = [model.joints[model.getJointId(name)].idx_v for name in robot.joint_names]
    random = np.random.default_rng(0)
    for posture in random_postures(robot, 5):
        angles, v, a = np.zeros((3, model.nv))
        for name, value in others.items():
            angles[model.joints[model.getJointId(name)].idx_v] = value
        angles[chain], v[chain], a[chain] = posture, *random.normal(size=(2, len(chain)))
        q = pin.integrate(model, pin.neutral(model), angles)
        pin.framesForwardKinematics(model, data, q)
        pin.framesForwardKinematics(robot.model, own_data, posture)
        for name in robot.links:
            expected = pytest.approx(data.oMf[model.getBodyId(name)].homogeneous, abs=1e-9)
            assert robot.pose(posture, name) == expected
            assert own_data.oMf[robot.model.getBodyId(name)].homogeneous == expected
        (tip,), (jacobian,) = tip_motion(robot.kinematics, posture[None])
        assert tip == pytest.approx(robot.pose(posture)[:3], abs=1e-9)
        expected = pin.computeFrameJacobian(model, data, q, model.getBodyId(robot.tip), pin.LOCAL_WORLD_ALIGNED)
        assert jacobian == pytest.approx(expected[:, chain], abs=1e-9)
        torques = pin.rnea(robot.model, own_data, posture, v[chain], a[chain])
        assert torques == pytest.approx(pin.rnea(model, data, q, v, a)[chain], abs=1e-5)


def test_kinematics_follow_a_tree_of_joints():
    """Joint 1 carries two branches, joints 2 and 3, and joint 4 is on the first of them."""
    random, parents = np.random.default_rng(0), np.array([0, 1, 1, 2, 4])
    offsets = np.array([pin.exp6(twist).homogeneous[:3] for twist in random.normal(size=(5, 6))])
    slides = np.array([False, True, False, False])
    drives = np.array([(j, not slide, slide) for j, slide in enumerate(slides)], DRIVE)
    kinematics = Kinematics(offsets, parents, drives, slides, ~slides)
    model, posture = pin.Model(), random.normal(size=4)
    for offset, sliding, parent in zip(offsets, slides, parents, strict=False):
        kind = pin.JointModelPZ() if sliding else pin.JointModelRZ()
        model.addJoint(int(parent), kind, pin.SE3(offset[:, :3].copy(), offset[:, 3].copy()), f"j{model.njoints}")
    tip = model.addFrame(pin.Frame("tip", 4, 0, pin.SE3(np.vstack([offsets[4], [0, 0, 0, 1]])), pin.FrameType.BODY))
    data = model.createData()
    jacobian = pin.computeFrameJacobian(model, data, posture, tip, pin.LOCAL_WORLD_ALIGNED)
    pin.framesForwardKinematics(model, data, posture)
    (frame,), (ours,) = tip_motion(kinematics, posture[None])
    assert frame == pytest.approx(data.oMf[tip].homogeneous[:3])
    assert ours == pytest.approx(jacobian)


def test_odd_joints_and_mimics_match_pinocchio():
    robot = Robot.from_xml(ODD, "tool")
    assert robot.joint_names == ("slide_joint", "spin_joint", "bend_joint")
    moved = robot.with_joints({"left_joint": -3, "other_joint": 0.5, "bend_joint": 9, "stranger": 9})
    assert moved.other_joints == {"left_joint": -3, "other_joint": 0.5}
    assert moved.solids is robot.solids
    assert moved.with_joints({"left_joint": -3}) is moved
    assert_matches_pinocchio(moved, {"left_joint": -3, "right_joint": 6.1, "nail_joint": 18.5, "other_joint": 0.5})
    assert_matches_pinocchio(robot, {"right_joint": 0.1, "nail_joint": 0.5})
    with pytest.raises(PlanningError, match="left_joint must be finite"):
        robot.with_joints({"left_joint": np.nan})


@pytest.mark.parametrize("name", VENDORS)
def test_vendors_arms_match_pinocchio(shared, name):
    robot, files = vendor_arm(shared, name), vendor_files(shared, name)
    assert_matches_pinocchio(robot, {})
    assert robot.has_inertia == (name != "iiwa14")
    assert ((robot.limits.lower <= robot.home) & (robot.home <= robot.limits.upper)).all()
    assert all(joint in report(robot) for joint in robot.joint_names)

    model = pin.buildModelFromXML(robot.urdf)
    shapes = pin.buildGeomFromUrdfString(model, robot.urdf, pin.COLLISION, package_dirs=[str(*files["package_dirs"])])
    for name in robot.links:
        expected = [each for each in shapes.geometryObjects if model.frames[each.parentFrame].name == name]
        for solid, shape in zip([each for each in robot.solids if each.link == name], expected, strict=True):
            placement = model.frames[shape.parentFrame].placement.actInv(shape.placement)
            assert solid.placement == pytest.approx(placement.homogeneous, abs=1e-9)
            volume = shape.geometry.computeVolume()
            if shape.meshPath.endswith(".dae"):  # Pinocchio loses parts of those
                volume = np.linalg.det(trimesh.load_mesh(shape.meshPath).triangles).sum() / 6
            assert solid.geometry.computeVolume() == pytest.approx(volume)


def test_xacro_gives_the_same_robot_as_its_expansion(shared):
    folder, expanded = shared / "robots/ur5e", vendor_arm(shared, "ur3e")
    files = {
        "urdf": folder / "ur_description/urdf/ur.urdf.xacro",
        "srdf": folder / "ur_moveit_config/srdf/ur.srdf.xacro",
    }
    for arguments in ({"ur_type": "ur3e", "name": "ur", "force_abs_paths": True}, ["ur_type:=ur3e", "name:=ur"]):
        robot = Robot.from_urdf(**files, xacro_args=arguments)
        assert robot.pose(robot.home) == pytest.approx(expanded.pose(robot.home))
        assert (robot.disabled_pairs, len(robot.solids)) == (expanded.disabled_pairs, len(expanded.solids))
    with pytest.raises(PlanningError, match=r"xacro_args.*ur5x"):
        Robot.from_urdf(**files, xacro_args="name:=ur")


def test_xacro_finds_packages_and_runs_in_files_only(tmp_path, monkeypatch):
    text = '<robot xmlns:xacro="http://wiki.ros.org/xacro"><xacro:include filename="$(find parts)/a.xacro"/></robot>'
    (tmp_path / "top.urdf").write_text(text, encoding="utf-8-sig")
    with pytest.raises(PlanningError, match="cannot find the package 'parts'"):
        Robot.from_urdf(tmp_path / "top.urdf")
    (tmp_path / "share/parts").mkdir(parents=True)
    (tmp_path / "share/parts/a.xacro").write_text(one_joint_urdf(limit='upper="${pi}"'))
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    assert Robot.from_urdf(tmp_path / "top.urdf").limits.upper == [np.pi]
    with pytest.raises(PlanningError, match="is xacro"):
        Robot.from_xml(text)


def test_meshes_are_found_however_they_are_named(tmp_path, monkeypatch):
    package = tmp_path / "modèle 1" / "checkout"
    package.mkdir(parents=True)
    (package / "package.xml").write_text("<package><name>parts</name></package>")
    (package / "a.stl").write_text(STL)
    for name, folder, dirs in [
        ("package://parts/a.stl", tmp_path, package),
        ("package://checkout/a.stl", tmp_path, [str(package.parent)]),
        ("package://parts/a.stl", package, ()),
        ((package / "a.stl").as_uri(), tmp_path, ()),
        (f"file://{package}/a.stl", tmp_path, ()),
        ("modèle 1/checkout/a.stl", tmp_path, [""]),
    ]:
        (folder / "r.urdf").write_text(with_mesh(name), encoding="utf-8-sig", newline="\r\n")
        (solid,) = Robot.from_urdf(str(folder / "r.urdf"), package_dirs=dirs).solids
        assert solid.geometry.vertices().max(axis=0).tolist() == [2, 3, 0]
        assert (solid.mesh_uri, solid.mesh_scale) == ((package / "a.stl").as_uri(), (2, 3, 1))
    (tmp_path / "share").mkdir()
    (tmp_path / "share/parts").symlink_to(package)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    assert Robot.from_xml(with_mesh("package://parts/a.stl")).solids[0].mesh_uri == "package://parts/a.stl"


@pytest.mark.parametrize(("content", "cause"), [(None, "cannot find"), ("", "cannot read"), ("solid\n", "mesh")])
def test_a_collision_mesh_that_is_missing_or_broken_is_refused(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.stl").write_text(content)
    with pytest.raises(PlanningError, match=f"link 'arm': .*{cause}.*a.stl"):
        Robot.from_xml(with_mesh("a.stl"), package_dirs=tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</robot>", "", "not well-formed XML"),
        ("robot", "sdf", "must hold a <robot>"),
        ('<link name="other"', '<link name="tool"', "two links are named 'tool'"),
        ('<parent link="spin"', '<parent link="spinn"', "joint 'bend_joint': unknown link 'spinn'; did you mean"),
        ('<parent link="base"', '<parent link="tool"', "form a loop"),
        ('<child link="other"', '<child link="tool"', "child of both"),
        ("</robot>", '<link name="loose"/></robot>', "no joint connects"),
        ('"continuous"', '"floating"', "spin_joint is floating"),
        ('"continuous"', '"ball"', "unknown type 'ball'"),
        ('xyz="1 0 0"', 'xyz="0 0 0"', "<axis> must not be zero"),
        ('rpy="1 -0.5 2"', 'rpy="1 -0,5 2"', "rpy must be 3 numbers"),
        ('velocity="1"', 'velocity="nan"', "velocity of <limit>"),
        ('lower="-1" upper="2"', "", "slide_joint is prismatic and needs both"),
        ('lower="-1"', 'lower="2"', "slide_joint cannot move"),
        ('value="2"', 'value="-2"', "mass must not be negative"),
        ('ixx="0.3"', 'ixx="-1"', "inertia must not be negative"),
        ("<box size", "<cone size", "unknown collision shape 'cone'"),
        ('mimic joint="left_joint"', 'mimic joint="nail_joint"', "mimic each other"),
        ('mimic joint="left_joint"', 'mimic joint="lost"', "mimics an unknown joint"),
    ],
)
def test_a_broken_urdf_is_refused_with_its_cause(old, new, cause):
    with pytest.raises(PlanningError, match=cause):
        Robot.from_xml(ODD.replace(old, new), "tool")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"urdf": "absent.urdf"}, "cannot read 'absent.urdf'"),
        ({"urdf": None}, "urdf must be one path"),
        ({"limits": [3]}, "limits must be a path"),
        ({"srdf": DEMO / "arm.urdf"}, "is a URDF"),
        ({"srdf": '<robot><disable_collisions link1="a" link2="b"/></robot>'}, "for another robot"),
        ({"tip": "tol"}, "did you mean 'tool'"),
        ({"tip": "base_link"}, "0 joints move the tip"),
        ({"tip": None}, "candidates: left_finger, right_finger, tool"),
        ({"xacro_args": ["a=b"]}, "name:=value"),
    ],
)
def test_bad_arguments_are_refused(keywords, cause):
    with pytest.raises(PlanningError, match=cause):
        Robot.from_urdf(**{"urdf": DEMO / "arm.urdf", "tip": "tool"} | keywords)


def test_the_tip_is_inferred_only_where_it_is_plain():
    def srdf(*groups, extra=""):
        return f"<robot>{''.join(f'<group>{group}</group>' for group in groups)}{extra}</robot>"

    arm, gripper, joints = '<chain tip_link="tool"/>', '<joint name="left_joint"/>', '<joint name="bend_joint"/>'
    assert Robot.from_xml(one_joint_urdf()).tip == "arm"
    assert Robot.from_xml(ODD, srdf=srdf(arm, gripper)).tip == "tool"
    assert Robot.from_xml(ODD, srdf=srdf(joints)).tip == "tool"
    assert Robot.from_xml(ODD, srdf=srdf(joints, extra='<end_effector parent_link="bend"/>')).tip == "bend"
    with pytest.raises(PlanningError, match="candidates: tool, other"):
        Robot.from_xml(ODD, srdf=srdf(arm, '<chain tip_link="other"/>'))


def test_srdf_pairs_and_postures():
    def state(name, bend):
        values = {"slide": 0.1, "spin": 7, "bend": bend}
        joints = "".join(f'<joint name="{joint}_joint" value="{value}"/>' for joint, value in values.items())
        return f'<group_state name="{name}">{joints}</group_state>'

    srdf = f"""<robot><disable_collisions link1="spin" link2="slide"/><disable_default_collisions link="other"/>
      <enable_collisions link1="tool" link2="other"/>{state("ready", 5)}{state("Home", 1)}</robot>"""
    robot, bare = Robot.from_xml(ODD, "tool", srdf), Robot.from_xml(ODD, "tool")
    exempt = [("slide", "spin"), *((name, "other") for name in robot.links if name not in ("tool", "other"))]
    assert robot.disabled_pairs == set(map(frozenset, exempt))
    assert robot.home.tolist() == [0.1, 7, 1]  # `ready` is past a limit
    assert (bare.disabled_pairs, bare.home.tolist()) == (None, [0.5, 0, 0.5])


def test_only_frames_that_the_chain_does_not_move_are_fixed():
    robot = Robot.from_xml(ODD, "tool")
    assert robot.fixed_frame("other") == pytest.approx(robot.pose([1, 1, 1], "other"))
    for name, cause in [("tool", "moves with the arm"), ("map", "unknown frame 'map'")]:
        with pytest.raises(PlanningError, match=cause) as refusal:
            robot.fixed_frame(name)
        assert refusal.value.code is Code.UNKNOWN_FRAME


def test_a_last_link_without_mass_is_noted_and_has_finite_dynamics():
    text = re.sub(r'(<link name="(bend|tool|left|right|nail)">)<inertial>.*?</inertial>', r"\1", ODD)
    robot = Robot.from_xml(text, "tool")
    assert any("no mass to what bend_joint moves" in note for note in robot.notes)
    assert np.isfinite(pin.computeABADerivatives(robot.model, robot.model.createData(), *np.ones((3, 3)))).all()


def test_the_demo_arm_is_complete_strong_enough_and_rarely_touches_itself():
    robot = Robot.demo()
    assert_matches_pinocchio(robot, {})
    assert robot.notes == ()
    assert robot.pose(np.zeros(7))[2, 3] - robot.pose(np.zeros(7), "link2")[2, 3] == pytest.approx(0.85)
    data, touching = robot.model.createData(), []
    for posture in [robot.home, *random_postures(robot, 300)]:
        assert (np.abs(pin.computeGeneralizedGravity(robot.model, data, posture)) < robot.limits.torque / 2).all()
        poses = [robot.pose(posture, solid.link) @ solid.placement for solid in robot.solids]
        placed = [
            (s, coal.Transform3s(p[:3, :3].copy(), p[:3, 3].copy())) for s, p in zip(robot.solids, poses, strict=True)
        ]
        pairs = {
            frozenset((a.link, b.link))
            for i, (a, at) in enumerate(placed)
            for b, bt in placed[:i]
            if a.link != b.link and robot.parents[a.link] != b.link
            if coal.collide(a.geometry, at, b.geometry, bt, coal.CollisionRequest(), coal.CollisionResult())
        }
        assert not pairs & robot.disabled_pairs
        touching.append(bool(pairs))
    assert not touching[0]
    assert np.mean(touching) < 0.03


TEXTS = st.sampled_from(["", "0", "nan", "1e999", "-1", "0 0 0", "1e-320 0 0", "tool", "left_joint", "planar", "é"])


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 5), st.none() | TEXTS), min_size=1, max_size=3))
def test_a_damaged_urdf_loads_soundly_or_is_refused(edits):
    xml = ElementTree.fromstring(ODD)
    elements = list(xml.iter())
    for number, index, text in edits:
        element = elements[number % len(elements)]
        if text is not None and element.attrib:
            element.set(list(element.attrib)[index % len(element.attrib)], text)
        elif len(element):
            del element[index % len(element)]
    with suppress(PlanningError):
        robot = Robot.from_xml(ElementTree.tostring(xml, encoding="unicode"), "tool")
        assert np.isfinite(robot.pose(robot.home)).all()
        assert robot.model.nq == len(robot.joint_names)
        assert report(robot)


def test_each_moving_link_that_is_seen_but_not_checked_is_named():
    visual = '<visual><geometry><sphere radius="0.1"/></geometry></visual>'
    text = one_joint_urdf().replace('<link name="arm"/>', link("arm", '<sphere radius="0.1"/>'))
    parts = {"camera": ("arm", visual), "tcp": ("arm", ""), "lens": ("camera", visual), "plinth": ("base", visual)}
    for name, (parent, content) in parts.items():
        fixed = f'<joint name="to_{name}" type="fixed"><parent link="{parent}"/><child link="{name}"/></joint>'
        text = text.replace("</robot>", f'<link name="{name}">{content}</link>{fixed}</robot>')
    (note,) = (note for note in Robot.from_xml(text, "tcp").notes if "visual" in note)
    assert note.endswith(": camera, lens")
