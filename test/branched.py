"""A robot whose joints form a tree."""

from tempopt_ros import Robot

_BAR, _ROD = '<box size="0.05 0.04 0.2"/>', '<cylinder radius="0.025" length="0.2"/>'

# link: parent, kind of joint, axis, origin, shape
LIMBS = {
    "waist": ("base", "revolute", "0 0 1", "0 0 0.02", _BAR),
    "left_arm": ("waist", "revolute", "0 1 0.3", "0 0.12 0.43", _ROD),
    "left_forearm": ("left_arm", "revolute", "0 0 1", "0.25 0 0", _BAR),
    "left_hand": ("left_forearm", "revolute", "0 1 0", "0.25 0 0", _ROD),
    "thumb": ("left_forearm", "revolute", "0 0 1", "0.1 0 0.1", _BAR),
    "right_arm": ("waist", "revolute", "0.2 0 1", "0 -0.12 0.43", _BAR),
    "right_forearm": ("right_arm", "prismatic", "1 0.2 0", "0.3 0 0", _ROD),
    "right_hand": ("right_forearm", "revolute", "0 0.4 1", "0.25 0 0", _BAR),
    "post": ("base", "revolute", "0 0 1", "0.85 0 0.02", _BAR),
    "boom": ("post", "revolute", "0 1 0", "0 0 0.4", _ROD),
}
TIPS = "left_hand", "right_hand", "boom", "thumb"  # the last returns to the first branch


def _limb(name, parent, kind, axis, origin, shape):
    travel = 0.1 if kind == "prismatic" else 2
    return f"""<link name="{name}"><collision><origin xyz="0.13 0 0" rpy="0 1.5 0"/><geometry>{shape}</geometry>
      </collision></link>
      <joint name="{name}_joint" type="{kind}"><parent link="{parent}"/><child link="{name}"/><axis xyz="{axis}"/>
      <origin xyz="{origin}"/><limit lower="{-travel}" upper="{travel}" velocity="1" effort="0"/></joint>"""


URDF = f'<robot name="tree"><link name="base"/>{"".join(_limb(name, *limb) for name, limb in LIMBS.items())}</robot>'
_JOINED = [(parent, link) for link, (parent, *_) in LIMBS.items()]
SRDF = f"""<robot>{"".join(f'<disable_collisions link1="{a}" link2="{b}"/>' for a, b in _JOINED)}</robot>"""
TREE = Robot.from_xml(URDF, tip=TIPS, srdf=SRDF).with_tip("right_hand")
