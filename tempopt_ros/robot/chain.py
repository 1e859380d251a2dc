"""The serial chain within a URDF's tree: where it ends, and which of its bodies carries each link."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pinocchio as pin

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, unknown
from tempopt_ros.robot.kinematics import DRIVE, Kinematics
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.mimics import followers_of, independent, is_periodic
from tempopt_ros.robot.urdf import MOVING, Description, Joint

MAX_JOINTS = 32
MAX_FOLLOWERS = 64  # mimic joints that move with them


class Mount(NamedTuple):
    body: int  # numbered as in kinematics.py
    offset: Array  # 4 x 4, in that body's frame


def infer_tip(description: Description, groups: Iterable[frozenset[str]]) -> str:
    """The end of the SRDF's one arm, or else the one last link of the URDF's longest chain."""
    paths = {link: description.path_to(link) for link in description.links}

    def ends(links: Iterable[str]) -> set[str]:
        return set(links) - {joint.parent for link in links for joint in paths[link]}

    def axes(link: str) -> int:
        return sum(joint.kind in MOVING for joint in paths[link])

    # A group with several ends is a gripper, or two arms together.
    named = {min(found) for group in groups if len(found := ends(group)) == 1}
    candidates = sorted(named or ends(paths), key=lambda link: (-axes(link), link))
    if named:  # a group that lies beyond another is its gripper
        candidates = [link for link in candidates if not any(joint.parent in named for joint in paths[link])]
    candidates = [link for link in candidates if axes(link)] or candidates
    if len(candidates) > 1:
        message = f"give tip, the link that goals are for; candidates: {', '.join(candidates[:20])}"
        raise PlanningError(Code.INVALID_REQUEST, message)
    return candidates[0]


def chain_to(description: Description, tip: str) -> tuple[Joint, ...]:
    """The independent joints that move the tip, from the root on."""
    if tip not in description.links:
        raise unknown("tip link", tip, description.links, Code.UNKNOWN_FRAME)
    chain = independent(description, description.path_to(tip))
    if not 0 < len(chain) <= MAX_JOINTS:
        message = f"{len(chain)} joints move the tip '{tip}'; it must be 1 to {MAX_JOINTS}"
        raise PlanningError(Code.INVALID_REQUEST, message)
    names = {joint.name for joint in chain}
    for joint in description.joints.values():
        if joint.name in names and joint.kind not in MOVING:
            message = f"{joint.name} is {joint.kind}; joints before the tip must be {', '.join(MOVING)} or fixed"
            raise PlanningError(Code.INVALID_FILE, message)
    return chain


def mount_links(
    description: Description, chain: Sequence[Joint], tip: str, others: Mapping[str, float]
) -> tuple[dict[str, Mount], Kinematics]:
    """Make a body of each joint of the chain and each that follows one, framed so that its joint's axis is z.

    Every other joint is folded into those bodies, at its value. The chain may branch, and be in any order.
    """
    followers = followers_of(description, chain)
    if len(followers) > MAX_FOLLOWERS:
        message = f"{len(followers)} mimic joints follow the planned joints; the most is {MAX_FOLLOWERS}"
        raise PlanningError(Code.INVALID_FILE, message)
    moving = _depth_first(description, [*chain, *followers])
    numbers = {joint.name: number for number, joint in enumerate(moving, 1)}
    mounts = {description.root: Mount(0, np.eye(4))}
    placements = {}  # of each body at zero, on the one that carries it
    for link, joint in description.joints.items():
        body, offset = mounts[joint.parent]
        leader, multiplier, shift = joint.tie
        if joint.name in numbers:
            turn = _z_onto(joint.axis)
            placements[joint.name] = Mount(body, offset @ joint.placement(shift) @ turn)
            mounts[link] = Mount(numbers[joint.name], turn.T.copy())
        else:
            mounts[link] = Mount(body, offset @ joint.placement(multiplier * others.get(leader, 0.0) + shift))
    parents, offsets = zip(*(placements[name] for name in numbers), mounts[tip], strict=True)
    names = [joint.name for joint in chain]
    return mounts, Kinematics(
        offsets=np.array(offsets)[:, :3].copy(),
        parents=np.array(parents),
        drives=np.array([_drive(joint, names) for joint in moving], DRIVE),
        sliding=np.array([joint.kind == "prismatic" for joint in chain]),
        periodic=np.array([is_periodic(joint, followers) for joint in chain]),
    )


def _depth_first(description: Description, joints: Sequence[Joint]) -> list[Joint]:
    """The joints in the order that Pinocchio needs. Of two branches, the one to the earlier joint comes first."""
    paths = {joint.name: [each.name for each in description.path_to(joint.child)] for joint in joints}
    met = dict.fromkeys(name for path in paths.values() for name in path)
    ranks = {name: rank for rank, name in enumerate(met)}
    return sorted(joints, key=lambda joint: [ranks[name] for name in paths[joint.name]])


def _drive(joint: Joint, names: Sequence[str]) -> tuple[int, float, float]:
    leader, multiplier, _ = joint.tie
    turn, slide = (0.0, multiplier) if joint.kind == "prismatic" else (multiplier, 0.0)
    return names.index(leader), turn, slide


def _z_onto(axis: Array) -> Array:
    """A rotation, 4 x 4, that takes z to `axis`; none if it is z already."""
    turn = np.eye(4)
    y = np.cross(axis, [1.0, 0.0, 0.0] if abs(axis[0]) < 0.9 else [0.0, 1.0, 0.0])
    y /= np.linalg.norm(y)
    turn[:3, :3] = np.column_stack([np.cross(y, axis), y, axis])
    return turn


def build_model(
    description: Description, kinematics: Kinematics, mounts: Mapping[str, Mount], limits: Limits
) -> pin.Model:
    """Pinocchio's model of the chain. Its joint i is body i, and it has a frame for each link."""
    model = pin.Model()
    model.name = description.name
    names: dict[int, str] = {}
    for link, joint in description.joints.items():
        names.setdefault(mounts[link].body, joint.name)
    for body, drive in enumerate(kinematics.drives, 1):
        offset, parent = kinematics.offsets[body - 1], kinematics.parents.item(body - 1)
        kind = pin.JointModelPZ() if drive["slide"] else pin.JointModelRZ()
        placement = pin.SE3(offset[:, :3].copy(), offset[:, 3].copy())
        model.addJointFrame(model.addJoint(parent, kind, placement, names[body]))
    for link, (body, offset) in mounts.items():
        if link in description.inertias:
            model.appendBodyToJoint(body, description.inertias[link], pin.SE3(offset))
        model.addFrame(pin.Frame(link, body, 0, pin.SE3(offset), pin.FrameType.BODY))
    # Forward dynamics would divide by zero at a body that has no inertia.
    weightless = [np.linalg.eigvalsh(inertia.inertia)[0] <= 0 for inertia in list(model.inertias)[1:]]
    joints, multipliers = kinematics.drives["joint"], kinematics.coupling().sum(axis=1)
    rotors = limits.rotor_inertia / np.bincount(joints.astype(int), multipliers**2)  # shared by a joint's bodies
    model.armature = np.where(weightless, 1e-6, 0.0) + rotors[joints]
    ends = multipliers * np.array([limits.lower, limits.upper])[:, joints]
    model.lowerPositionLimit, model.upperPositionLimit = ends.min(axis=0), ends.max(axis=0)
    model.velocityLimit = limits.velocity[joints] * np.abs(multipliers)
    model.effortLimit = limits.torque[joints] / np.abs(multipliers)
    return model
