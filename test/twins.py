"""Two six-joint arms side by side on a torso that turns, with an SRDF."""

from tempopt_ros import Robot

HANDS = "left_tool", "right_tool"
# axis, origin on the link before, and the length of the link's bar
_JOINTS = [("0 0 1", None, 0.1), ("0 1 0", 0.15, 0.4), ("0 1 0", 0.4, 0.2), ("0 0 1", 0.2, 0.15)]
_JOINTS += [("0 1 0", 0.15, 0.08), ("0 0 1", 0.08, 0.06)]
READY = [0.0, 0.3, 1.4, 0.0, 0.9, 0.0]


def _link(name, length):
    shape = f'<origin xyz="0 0 {length / 2}"/><geometry><box size="0.05 0.05 {0.8 * length}"/></geometry>'
    inertia = '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/>'
    return f'<link name="{name}"><collision>{shape}</collision><inertial><mass value="1"/>{inertia}</inertial></link>'


def _joint(name, parent, child, origin, axis, kind="revolute"):
    return f"""<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/><axis xyz="{axis}"/>
      <origin xyz="{origin}"/><limit lower="-2.9" upper="2.9" velocity="2" effort="200"/></joint>"""


def _arm(side, y):
    parts, parent = [], "torso"
    for number, (axis, height, length) in enumerate(_JOINTS, 1):
        link, origin = f"{side}_link{number}", f"0 0 {height}" if height else f"0 {y} 0.2"
        parts += [_link(link, length), _joint(f"{side}_{number}", parent, link, origin, axis)]
        parent = link
    tool = _joint(f"{side}_flange", parent, f"{side}_tool", "0 0 0.08", "0 0 1", "fixed")
    return "".join([*parts, f'<link name="{side}_tool"/>', tool])


def _semantics(side):
    values = "".join(f'<joint name="{side}_{number}" value="{value}"/>' for number, value in enumerate(READY, 1))
    pairs = [(a, b) for a in range(1, 7) for b in (a + 1, a + 2) if b <= 6]
    return f"""<group name="{side}"><chain base_link="torso" tip_link="{side}_tool"/></group>
      <group_state name="ready" group="{side}">{values}</group_state>
      <group_state name="turned" group="{side}"><joint name="{side}_6" value="1"/></group_state>
      {"".join(f'<disable_collisions link1="{side}_link{a}" link2="{side}_link{b}"/>' for a, b in pairs)}"""


URDF = f"""<robot name="twins"><link name="base"/>{_link("torso", 0.2)}
  {_joint("waist", "base", "torso", "0 0 0", "0 0 1")}{_arm("left", 0.3)}{_arm("right", -0.3)}</robot>"""
SRDF = f"""<robot name="twins">{_semantics("left")}{_semantics("right")}
  <group name="arms"><group name="left"/><group name="right"/></group>
  <group name="all"><joint name="waist"/><group name="arms"/></group></robot>"""


def twins(**keywords):
    return Robot.from_xml(URDF, srdf=SRDF, **keywords)
