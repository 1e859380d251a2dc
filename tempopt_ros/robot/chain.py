"""The serial chain within a URDF's tree: where it ends, and which of its bodies carries each link."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pinocchio as pin

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, unknown
from tempopt_ros.robot.kinematics import Kinematics
from tempopt_ros.robot.urdf import MOVING, Description, Joint

MAX_JOINTS = 32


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
    """The moving joints from the root to the tip."""
    if tip not in description.links:
        raise unknown("tip link", tip, description.links, Code.UNKNOWN_FRAME)
    chain = tuple(joint for joint in description.path_to(tip) if joint.kind != "fixed")
    if not 0 < len(chain) <= MAX_JOINTS:
        message = f"{len(chain)} joints move the tip '{tip}'; it must be 1 to {MAX_JOINTS}"
        raise PlanningError(Code.INVALID_REQUEST, message)
    names = {joint.name for joint in chain}
    for joint in description.joints.values():
        if joint.name in names and joint.kind not in MOVING:
            message = f"{joint.name} is {joint.kind}; joints before the tip must be {', '.join(MOVING)} or fixed"
            raise PlanningError(Code.INVALID_FILE, message)
        if joint.mimic and names & {joint.name, joint.mimic.leader}:
            message = f"{joint.name} mimics {joint.mimic.leader}, and coupled joints cannot be planned for"
            raise PlanningError(Code.INVALID_REQUEST, f"{message}: choose a tip before them, not '{tip}'")
    return chain


def mount_links(
    description: Description, chain: Sequence[Joint], tip: str, others: Mapping[str, float]
) -> tuple[dict[str, Mount], Kinematics]:
    """Fold every other joint, at its value, into the chain's bodies, each framed so that its joint's axis is z.

    The chain may branch, as long as each joint comes after those that move it.
    """
    numbers = {joint.name: number for number, joint in enumerate(chain, 1)}
    mounts = {description.root: Mount(0, np.eye(4))}
    placements = {}  # of each body at zero, on the one that carries it
    for link, joint in description.joints.items():
        body, offset = mounts[joint.parent]
        if joint.name in numbers:
            turn = _z_onto(joint.axis)
            placements[joint.name] = Mount(body, offset @ joint.origin @ turn)
            mounts[link] = Mount(numbers[joint.name], turn.T.copy())
        else:
            leader, multiplier, shift = joint.mimic or (joint.name, 1.0, 0.0)
            mounts[link] = Mount(body, offset @ joint.placement(multiplier * others.get(leader, 0.0) + shift))
    parents, offsets = zip(*(placements[name] for name in numbers), mounts[tip], strict=True)
    sliding = np.array([joint.kind == "prismatic" for joint in chain])
    return mounts, Kinematics(np.array(offsets)[:, :3].copy(), sliding, np.array(parents))


def _z_onto(axis: Array) -> Array:
    """A rotation, 4 x 4, that takes z to `axis`; none if it is z already."""
    turn = np.eye(4)
    y = np.cross(axis, [1.0, 0.0, 0.0] if abs(axis[0]) < 0.9 else [0.0, 1.0, 0.0])
    y /= np.linalg.norm(y)
    turn[:3, :3] = np.column_stack([np.cross(y, axis), y, axis])
    return turn


def build_model(
    description: Description, names: Sequence[str], kinematics: Kinematics, mounts: Mapping[str, Mount]
) -> pin.Model:
    """Pinocchio's model of the chain. Its joint i is body i, and it has a frame for each link."""
    model = pin.Model()
    model.name = description.name
    for name, offset, sliding, parent in zip(names, *kinematics, strict=False):
        kind = pin.JointModelPZ() if sliding else pin.JointModelRZ()
        model.addJointFrame(model.addJoint(int(parent), kind, pin.SE3(offset[:, :3].copy(), offset[:, 3].copy()), name))
    for link, (body, offset) in mounts.items():
        if link in description.inertias:
            model.appendBodyToJoint(body, description.inertias[link], pin.SE3(offset))
        model.addFrame(pin.Frame(link, body, 0, pin.SE3(offset), pin.FrameType.BODY))
    # Forward dynamics would divide by zero at a body that has no inertia.
    weightless = [np.linalg.eigvalsh(inertia.inertia)[0] <= 0 for inertia in list(model.inertias)[1:]]
    model.armature = np.where(weightless, 1e-6, 0.0)
    return model
