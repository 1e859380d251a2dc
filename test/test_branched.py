"""The kernels on a tree of joints, against Pinocchio's own reading of its URDF and against finite differences."""

import numpy as np
import pinocchio as pin
import pytest
from arms import random_postures
from branched import LIMBS, TIPS, TREE, URDF
from contacts import Judge, wiggle
from numba import njit
from oracle import sampled
from scipy.interpolate import BPoly

from tempopt_ros import Box, Scene, Sphere
from tempopt_ros.collision import sweeps
from tempopt_ros.constraints import speed
from tempopt_ros.constraints.clearance import wanted_clearances
from tempopt_ros.robot.kinematics import place_bodies, tip_motion

JOINTS = len(LIMBS)
MODEL = pin.buildModelFromXML(URDF)
ORDER = np.array([MODEL.joints[MODEL.getJointId(name)].idx_q for name in TREE.joint_names])  # our joints in its posture


def placed(posture):
    data = MODEL.createData()
    pin.computeJointJacobians(MODEL, data, posture[ORDER.argsort()])
    pin.updateFramePlacements(MODEL, data)
    return data


def true_poses(posture):
    """Of the base and each limb."""
    data = placed(posture)
    return np.array([data.oMf[MODEL.getFrameId(link)].homogeneous for link in ("base", *LIMBS)])


def true_jacobian(posture, link):
    return pin.getFrameJacobian(MODEL, placed(posture), MODEL.getFrameId(link), pin.LOCAL_WORLD_ALIGNED)[:, ORDER]


def test_poses_and_jacobians_match_pinocchio():
    assert TREE.kinematics.parents.tolist() == [0, 1, 2, 3, 3, 1, 6, 7, 0, 9, 8]
    for posture in random_postures(TREE, 5):
        for link, pose in zip(LIMBS, true_poses(posture)[1:], strict=True):
            (frame,), (jacobian,) = tip_motion(TREE.kinematics_to(link), posture[None])
            assert TREE.pose(posture, link) == pytest.approx(pose)
            assert frame == pytest.approx(pose[:3])
            assert jacobian == pytest.approx(true_jacobian(posture, link))


@pytest.mark.parametrize("tip", TIPS)
def test_the_tools_velocity_and_its_partials_match_pinocchio(tip):
    q, v = random_postures(TREE, 2)
    values = np.empty((1, 3))
    (partials,) = speed._velocities(TREE.kinematics_to(tip), np.array([[q], [v]]), 1.0, values)
    by_posture = [
        (true_jacobian(q + nudge, tip) - true_jacobian(q - nudge, tip)) @ v for nudge in 1e-6 * np.eye(JOINTS)
    ]
    assert values[0] == pytest.approx(true_jacobian(q, tip)[:3] @ v)
    assert partials[:, 0] == pytest.approx(np.transpose(by_posture)[:3] / 2e-6, abs=1e-7)
    assert partials[:, 1] == pytest.approx(true_jacobian(q, tip)[:3])


@njit
def bound_motion(space, scratch):
    sweeps._bound_motion(space, scratch, 0)


def test_the_sweeps_bounds_hold_between_every_two_bodies():
    space, random = Scene(TREE).world().between([]), np.random.default_rng(0)
    scratch, shares = sweeps.scratch_for(space), np.linspace(0, 1, 21)
    for index, start in enumerate(random_postures(TREE, 2 * JOINTS)):
        moving = np.eye(JOINTS)[index] if index < JOINTS else np.ones(JOINTS)
        curve = scratch.curves[0] = start + moving * random.normal(0.1, 0.02, (6, JOINTS)).cumsum(axis=0)
        place_bodies(space.kinematics, curve[0], scratch.frames[-1])
        place_bodies(space.kinematics, curve[-1], scratch.frames[0])
        bound_motion(space, scratch)
        poses = np.array([true_poses(posture) for posture in BPoly(curve[:, None], [0, 1])(shares)])
        for body, base in zip(*np.tril_indices(JOINTS + 1, -1), strict=True):
            path = (np.linalg.inv(poses[:, base]) @ poses[:, body] @ [0.22, 0, 0, 1])[:, :3]
            straying = np.linalg.norm(path - np.linspace(path[0], path[-1], len(shares)), axis=1).max()
            travel = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
            assert ([straying, travel] <= scratch.slack[:2, body, base] + 1e-12).all()
            assert travel > 1e-9 or not scratch.slack[:, body, base].any()  # only the joints between them count


def test_branches_touch_where_dense_sampling_finds_it():
    scene, random, pairs = Scene(TREE), np.random.default_rng(1), set()
    world, judge = scene.world(), Judge(scene)
    for start in [posture for posture in random_postures(TREE, 60) if world.contact(posture) is None]:
        curve = wiggle(random, [start, *random_postures(TREE, 1, random)], 0.2)
        contact, motion = world.first_contact(curve), sampled(curve)
        assert judge.first_touch(motion.q[motion.t < (contact.time if contact else np.inf)]) is None
        if contact:
            assert {contact.link, contact.other} in judge.touching(curve.at(contact.time).position, 5e-4)
            pairs.add((contact.link.partition("_")[0], contact.other.partition("_")[0]))
    assert {("right", "left"), ("boom", "right")} <= pairs


def test_each_branch_from_the_root_may_stand_on_the_table():
    scene = Scene(TREE)
    scene.add("table", Box((3, 3, 0.1), position=(0, 0, -0.05)))
    assert scene.world().contact(TREE.home) is None


def test_a_link_keeps_no_extra_clearance_for_the_motion_of_another_branch():
    scene, moved = Scene(TREE), [*LIMBS].index("left_arm")
    scene.add("ball", Sphere(0.02, position=(0.13, -0.18, 0.45)))  # beside the right arm
    postures = TREE.home + np.outer([0, 0.5], np.eye(JOINTS)[moved])
    at_goal, away = wanted_clearances(scene.world(), 0.05, postures, postures[:1], 1.0)[:, :JOINTS]
    assert at_goal[[*LIMBS].index("right_arm")] < 0.03
    assert (away != at_goal).tolist() == [link.startswith(("left", "thumb")) for link in LIMBS]
