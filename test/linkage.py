"""An arm with every kind of mimic joint, and Pinocchio's own reading of it, in which each joint is free."""

from itertools import combinations

import coal
import numpy as np
import pinocchio as pin

from tempopt_ros import Robot

NAMES = "turret", "boom", "crank", "slide", "wrist", "hand"  # the independent joints

# link and joint: parent, kind, axis, origin, and what it mimics with which multiplier and offset
LIMBS = {
    "turret": ("base", "revolute", "0 0 1", "0 0 0.2", None),
    "balancer": ("turret", "continuous", "0 1 0", "-0.3 0.2 0.2", ("boom", -0.25, 0.3)),
    "piston": ("balancer", "prismatic", "1 0 0.2", "0.1 0.1 0", ("balancer", 0.4, -0.1)),
    "crank": ("turret", "revolute", "0 1 0", "0 -0.25 0.1", None),  # beside the chain, in which it moves the forearm
    "boom": ("turret", "revolute", "0 1 0", "0 0 0.3", None),
    "level": ("boom", "continuous", "0 1 0", "0.4 0 0", ("boom", -1, 0)),
    "forearm": ("level", "continuous", "0 1 0.1", "0.3 0 0", ("crank", 1.5, 0.2)),
    "slide": ("forearm", "prismatic", "1 0 0", "0.35 0 0", None),
    "screw": ("slide", "continuous", "1 0.3 0", "0.3 0 0", ("slide", 12, 0)),
    "wrist": ("screw", "revolute", "0 0 1", "0.3 0 0", None),
    "hand": ("wrist", "revolute", "0 1 0", "0.3 0 0", None),
    "finger": ("hand", "continuous", "0 0 1", "0.3 0 0", ("wrist", 2, 0)),
    "flag": ("base", "continuous", "0 0 1", "-0.9 0 0.3", ("hand", 3, 0)),
}
BAR, BAR_AT = (0.2, 0.05, 0.04), 0.13


def _limb(name, parent, kind, axis, origin, mimic):
    travel = 0.1 if kind == "prismatic" else 2
    limit = f'<limit lower="{-travel}" upper="{travel}" velocity="2" acceleration="20" effort="150"/>'
    if mimic:
        limit = '<limit velocity="0" effort="0"/><mimic joint="{}_joint" multiplier="{}" offset="{}"/>'.format(*mimic)
    return f"""<link name="{name}"><collision><origin xyz="{BAR_AT} 0 0"/>
      <geometry><box size="{BAR[0]} {BAR[1]} {BAR[2]}"/></geometry></collision>
      <inertial><origin xyz="0.1 0.02 0"/><mass value="1.5"/>
      <inertia ixx="0.01" iyy="0.02" izz="0.025" ixy="0" ixz="0" iyz="0"/></inertial></link>
      <joint name="{name}_joint" type="{kind}"><parent link="{parent}"/><child link="{name}"/><axis xyz="{axis}"/>
      <origin xyz="{origin}"/>{limit}</joint>"""


URDF = f'<robot name="linkage"><link name="base"/>{"".join(_limb(name, *limb) for name, limb in LIMBS.items())}</robot>'
_JOINED = [{parent, link} for link, (parent, *_) in LIMBS.items()]
SRDF = f"""<robot>{"".join(f'<disable_collisions link1="{a}" link2="{b}"/>' for a, b in _JOINED)}</robot>"""
LINKAGE = Robot.from_xml(URDF, "hand", SRDF)
FULL = pin.buildModelFromXML(URDF.replace("continuous", "revolute"))


def _value(name, posture):
    leader, multiplier, offset = LIMBS[name][-1] or (None, 0, 0)
    return multiplier * _value(leader, posture) + offset if leader else posture[NAMES.index(name)]


def expanded(posture):
    """The position of each of FULL's joints."""
    return np.array([_value(name.removesuffix("_joint"), posture) for name in list(FULL.names)[1:]])


GEARS = np.array([expanded(unit) - expanded(0 * unit) for unit in np.eye(len(NAMES))]).T


def true_poses(posture):
    data = FULL.createData()
    pin.framesForwardKinematics(FULL, data, expanded(posture))
    return {link: data.oMf[FULL.getFrameId(link)].homogeneous for link in ("base", *LIMBS)}


def true_jacobian(posture, link):
    frame = FULL.getFrameId(link)
    return pin.computeFrameJacobian(FULL, FULL.createData(), expanded(posture), frame, pin.LOCAL_WORLD_ALIGNED) @ GEARS


def true_torque(q, v, a):
    return pin.rnea(FULL, FULL.createData(), expanded(q), GEARS @ v, GEARS @ a) @ GEARS


def touching(posture, balls, margin=0.0):
    """The pairs that coal finds within a margin, of the links and of balls given as name: (radius, centre)."""
    solids = {name: (coal.Sphere(radius), coal.Transform3s(np.array(at))) for name, (radius, at) in balls.items()}
    for link, pose in list(true_poses(posture).items())[1:]:
        solids[link] = coal.Box(*BAR), coal.Transform3s(pose[:3, :3], pose[:3] @ [BAR_AT, 0, 0, 1])
    request = coal.CollisionRequest()
    request.security_margin = margin
    pairs = [{a, b} for a, b in combinations(solids, 2) if {a, b} not in _JOINED and b in LIMBS]
    return [{a, b} for a, b in pairs if coal.collide(*solids[a], *solids[b], request, coal.CollisionResult())]
