"""Mimic joints, against Pinocchio's model with every joint free, coal and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from arms import random_postures
from contacts import wiggle
from linkage import LIMBS, LINKAGE, NAMES, SRDF, URDF, touching, true_jacobian, true_poses, true_torque
from oracle import sampled
from scipy.interpolate import BPoly
from scipy.spatial.transform import Rotation
from test_branched import bound_motion
from test_waypoints import deviations, surface

from tempopt_ros import JointGoal, Planner, PlanningError, PoseGoal, Robot, Scene, Sphere
from tempopt_ros.collision import sweeps
from tempopt_ros.constraints import speed
from tempopt_ros.planning.waypoints import with_waypoints
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.kinematics import place_bodies, tip_motion
from tempopt_ros.simulation.arm import SimulatedArm
from tempopt_ros.simulation.controller import Message, Point

JOINTS = len(NAMES)
NUDGES = 1e-6 * np.eye(JOINTS)
BALLS = {"behind": (0.08, (-0.1, 0.3, 0.42)), "by_flag": (0.05, (-0.9, 0.2, 0.3)), "ahead": (0.25, (1.0, 0.8, 0.9))}


def scene_with_balls(scene):
    for name, (radius, position) in BALLS.items():
        scene.add(name, Sphere(radius, position=position))
    return scene


def free_postures(count, seed):
    return [posture for posture in random_postures(LINKAGE, 5 * count, seed) if not touching(posture, BALLS, 0.01)][
        :count
    ]


def test_only_independent_joints_are_planned():
    assert LINKAGE.joint_names == tuple(f"{name}_joint" for name in NAMES)
    assert set(LINKAGE.followers) == {f"{name}_joint" for name in LIMBS if name not in NAMES}
    assert not LINKAGE.other_joints
    assert LINKAGE.kinematics.periodic.tolist() == [True, False, False, False, True, True]


def test_followers_of_a_joint_that_is_not_planned_stand_where_it_is_measured():
    posture = random_postures(LINKAGE, 1)[0]
    short = Robot.from_xml(URDF, "slide", SRDF).with_joints({"wrist_joint": posture[4], "hand_joint": posture[5]})
    for link, pose in true_poses(posture).items():
        assert short.pose(posture[:4], link) == pytest.approx(pose)


@pytest.mark.parametrize("link", LIMBS)
def test_poses_jacobians_and_the_partials_of_velocity_match_pinocchio(link):
    (q, v), kinematics, values = random_postures(LINKAGE, 2), LINKAGE.kinematics_to(link), np.empty((1, 3))
    (frame,), (jacobian,) = tip_motion(kinematics, q[None])
    assert LINKAGE.pose(q, link) == pytest.approx(true_poses(q)[link])
    assert frame == pytest.approx(true_poses(q)[link][:3])
    assert jacobian == pytest.approx(true_jacobian(q, link))
    (partials,) = speed._velocities(kinematics, np.array([[q], [v]]), 1.0, values)
    by_posture = [(true_jacobian(q + nudge, link) - true_jacobian(q - nudge, link)) @ v for nudge in NUDGES]
    assert values[0] == pytest.approx(jacobian[:3] @ v)
    assert partials[:, 0] == pytest.approx(np.transpose(by_posture)[:3] / 2e-6, abs=1e-6)
    assert partials[:, 1] == pytest.approx(jacobian[:3])


def test_dynamics_match_pinocchio_and_finite_differences():
    dynamics, (q, v, a) = Dynamics(LINKAGE), random_postures(LINKAGE, 6).reshape(3, 2, JOINTS)
    torques = np.array([true_torque(*state) for state in zip(q, v, a, strict=True)])
    assert dynamics.torques(q, v, a) == pytest.approx(torques, abs=1e-5)
    state = np.array([q[0], v[0], torques[0]])
    assert dynamics.acceleration(*state) == pytest.approx(a[0], abs=1e-5)
    for part, partials in zip(np.eye(3), dynamics.linear_model(q, v, torques)[0], strict=True):
        changes = [np.outer(part, nudge) for nudge in NUDGES]
        slopes = [dynamics.acceleration(*state + change) - dynamics.acceleration(*state - change) for change in changes]
        assert partials == pytest.approx(np.transpose(slopes) / 2e-6, abs=1e-5)


def test_the_gradients_of_clearances_match_finite_differences():
    world, postures = scene_with_balls(Scene(LINKAGE)).world(), np.array(free_postures(20, 0))
    distances, gradients = world.clearances(postures, 0.3)
    near = distances < 0.29
    assert all(near[:, LINKAGE.links[link].body - 1].any() for link in ("balancer", "piston", "flag", "finger"))
    for j, nudge in enumerate(NUDGES):
        after, before = (world.clearances(postures + each, 0.3)[0][near] for each in (nudge, -nudge))
        assert gradients[near][:, j] == pytest.approx((after - before) / 2e-6, abs=1e-4)


def test_the_sweeps_bounds_hold_between_every_two_bodies():
    space, random = Scene(LINKAGE).world().between([]), np.random.default_rng(0)
    scratch, shares = sweeps.scratch_for(space), np.linspace(0, 1, 21)
    links = sorted(LINKAGE.links, key=lambda link: LINKAGE.links[link].body)
    for index, start in enumerate(random_postures(LINKAGE, 2 * JOINTS)):
        moving = np.eye(JOINTS)[index] if index < JOINTS else np.array([1, 1, 1, 0.1, 1, 1])
        curve = scratch.curves[0] = start + moving * random.normal(0.05, 0.02, (6, JOINTS)).cumsum(axis=0)
        place_bodies(space.kinematics, curve[0], scratch.frames[-1])
        place_bodies(space.kinematics, curve[-1], scratch.frames[0])
        bound_motion(space, scratch)
        poses = [true_poses(posture) for posture in BPoly(curve[:, None], [0, 1])(shares)]
        poses = np.array([[each[link] for link in links] for each in poses])
        for body, base in zip(*np.tril_indices(len(links), -1), strict=True):
            path = (np.linalg.inv(poses[:, base]) @ poses[:, body] @ [0.22, 0, 0, 1])[:, :3]
            straying = np.linalg.norm(path - np.linspace(path[0], path[-1], len(shares)), axis=1).max()
            travel = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
            assert ([straying, travel] <= scratch.slack[:2, body, base] + 1e-12).all()


def test_contact_is_found_where_coal_finds_it():
    world, random, culprits = scene_with_balls(Scene(LINKAGE)).world(), np.random.default_rng(1), set()
    for start in free_postures(25, 1):
        curve = wiggle(random, [start, *random_postures(LINKAGE, 1, random)], 0.05)
        contact = world.first_contact(curve)
        before = np.linspace(0, contact.time if contact else curve.duration, 40, endpoint=False)
        assert not any(touching(posture, BALLS) for posture in curve.at(before).position)
        if contact:
            assert {contact.link, contact.other} in touching(curve.at(contact.time).position, BALLS, 5e-4)
            culprits.add(contact.link)
    assert "flag" in culprits and culprits & {"balancer", "piston"}


def test_waypoints_are_close_enough_for_the_followers():
    curve = wiggle(np.random.default_rng(0), 0.1 * random_postures(LINKAGE, 2), 0.2)
    trajectory = with_waypoints(replace(curve, joint_names=LINKAGE.joint_names), LINKAGE)
    assert 3e-4 < deviations(LINKAGE, surface(LINKAGE), trajectory).max() <= 5e-4


@pytest.mark.parametrize("seed", range(3))
def test_a_pose_is_reached_without_contact_or_overload(seed):
    planner, random = Planner(LINKAGE, timeout=30), np.random.default_rng(seed)
    world = scene_with_balls(planner.scene).world()
    ends = [np.array([start, start * random.uniform(0.5, 1, JOINTS)]) for start in free_postures(20, seed)]
    start, other = next(pair for pair in ends if world.is_clear(*pair))  # the flag and the balancer wall some off
    pose = true_poses(other)["hand"]
    motion = sampled(
        planner.plan(start, PoseGoal(pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat())), period=0.01
    )
    assert true_poses(motion.q[-1])["hand"] == pytest.approx(pose, abs=2e-3)
    assert not any(touching(posture, BALLS) for posture in motion.q)
    assert np.abs([true_torque(*state) for state in zip(motion.q, motion.v, motion.a, strict=True)]).max() <= 150


def test_the_simulated_arm_follows_with_the_torque_of_the_whole_linkage():
    start, end = LINKAGE.home, LINKAGE.home + 0.05
    arm = SimulatedArm(LINKAGE, start, 0)
    rest = [0.0] * JOINTS
    assert not arm.controller.receive(Message(0, LINKAGE.joint_names, [Point(10**9, end.tolist(), rest, rest)]), 0)
    for _ in range(1300):
        arm.step()
    assert arm.position == pytest.approx(end, abs=1e-5)
    assert arm.torque == pytest.approx(true_torque(end, 0 * end, 0 * end), abs=0.1)  # of the last step of braking


def geared(mimic, limit, leader="revolute", follower="revolute", limits=()):
    text = f"""<robot name="r"><link name="base"/><link name="arm"/><link name="gear"/>
      <joint name="j" type="{leader}"><parent link="base"/><child link="arm"/>
        <limit lower="-2" upper="2" velocity="3" effort="0"/></joint>
      <joint name="f" type="{follower}"><parent link="base"/><child link="gear"/>
        <limit {limit}/><mimic joint="j" {mimic}/></joint></robot>"""
    return Robot.from_xml(text, "arm", limits=limits)


@pytest.mark.parametrize(
    ("mimic", "limit", "expected", "is_noted"),
    [
        ('multiplier="-2" offset="1"', 'lower="0" upper="4" velocity="1"', (-1.5, 0.5, 0.5), False),
        ('multiplier="0.5"', 'lower="-9" upper="0.5" velocity="9"', (-2, 1, 3), False),
        ('offset="1"', 'lower="0" upper="0" velocity="0"', (-2, 2, 3), False),
        ('multiplier="0"', 'lower="1" upper="2" velocity="1"', (-2, 2, 3), False),
        ('multiplier="-1"', 'lower="2" upper="3" velocity="1"', (-2, 2, 1), True),
    ],
)
def test_a_follower_narrows_its_leaders_limits_unless_its_own_make_no_sense(mimic, limit, expected, is_noted):
    robot = geared(mimic, limit)
    assert (*robot.limits.lower, *robot.limits.upper, *robot.limits.velocity) == expected
    assert any("range of f" in note for note in robot.notes) == is_noted


def test_a_limit_file_may_limit_a_follower(tmp_path):
    (path := tmp_path / "limits.yaml").write_text("joint_limits: {f: {max_acceleration: 1, min_position: -1}}")
    robot = geared('multiplier="-2"', 'velocity="0"', limits=[path])
    assert (*robot.limits.acceleration, *robot.limits.upper) == (0.5, 0.5)
    assert robot.limit_sources["j", "upper"] == f"{path}, for f"
    with pytest.raises(PlanningError, match=r"past its limit of 0\.5"):
        Planner(robot).plan([0], JointGoal([1]))


@pytest.mark.parametrize(
    ("multiplier", "follower", "upper"),
    [(-3, "continuous", np.inf), (0.5, "continuous", 2 * np.pi), (0.01, "prismatic", 40)],
)
def test_a_continuous_joint_wraps_only_if_its_followers_do(multiplier, follower, upper):
    robot = geared(f'multiplier="{multiplier}"', 'lower="0" upper="0.4"', "continuous", follower)
    assert (*robot.limits.upper, *robot.limits.continuous) == (upper, upper == np.inf)
