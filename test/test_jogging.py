"""Jogging on the fake clock, judged by the commands that the simulated controller gives its drives."""

from dataclasses import replace

import numpy as np
import pytest
from arms import PAN, vendor_arm
from jog_sequences import JogSequence
from jogs import JogRig, Joystick
from scipy.spatial.transform import Rotation
from sequences import REACH, TIP, small_arm, tip_at
from test_several_controllers import LINKS, Two
from twins import HANDS, READY, twins

from tempopt_ros import Box, PlanningError, Robot, Sphere, Tool, Tracking
from tempopt_ros.errors import Code
from tempopt_ros.execution.jogger import JogOptions
from tempopt_ros.planning.jog.commands import by_joint, by_twist

DEMO = Robot.demo()
QUARTER = {"velocity_scale": 0.25, "acceleration_scale": 0.25}
FULL = 50.0  # m/s or rad/s; more than any arm can do
links = pytest.mark.parametrize("link", LINKS)


def small(link="action", **options):
    return JogRig(small_arm(), [0.0, 0.0], **{"controller_state": False, **LINKS[link]}, **options)


def one_of_the_twins():
    return JogRig(twins(tip=list(HANDS)), [0.0, *READY, *READY])


def speeds(rig, since=0):
    return np.abs(np.diff(rig.commands[since:], axis=0)).max(axis=1) / rig.period


def assert_straight(rig, direction, link=None):
    poses, way = rig.poses(link=link), np.divide(direction, np.linalg.norm(direction))
    offsets = poses[:, :3, 3] - poses[0, :3, 3]
    assert np.linalg.norm(np.cross(offsets, way), axis=1).max() < 3e-4
    assert np.abs(poses[:, :3, :3] - poses[0, :3, :3]).max() < 1e-3


def assert_rests(rig, seconds=0.5):
    since = len(rig.commands)
    rig.run(seconds)
    assert rig.largest_step(since) == 0


def wall_at(x):
    """The small arm's tip meets its face at y = x."""
    return Box((2, 0.1, 2), position=(0, x + 0.05, 0))


def gap_to_wall(rig, y):
    return y - TIP - tip_at(rig.commands)[:, 1].max()


@links
def test_the_tool_keeps_the_commanded_velocity_and_brakes_within_a_tenth_of_a_second_of_the_last_command(link):
    rig, wanted = JogRig(DEMO, **{"controller_state": False, **LINKS[link]}, **QUARTER), (0.02, 0.08, -0.03)
    rig.twist(wanted)
    rig.run(0.6)
    since = len(rig.commands)
    rig.run(0.4)
    assert rig.status == ("jogging", "", "", 1.0)
    rig.let_go()
    errors = np.linalg.norm(rig.tool_velocities(since) - wanted, axis=1) / np.linalg.norm(wanted)
    assert errors[:200].max() < 0.002
    assert 0.05 < (since + np.argmax(errors > 0.005)) * rig.period - rig.last_command < 0.1
    assert_straight(rig, wanted)
    rig.assert_smooth(0.25)
    assert all(not trajectory.velocities[-1].any() for trajectory, _ in rig.sent)
    assert rig.status.state == "idle"


@pytest.mark.parametrize("cycle", [0.004, 0.02, 0.03])
def test_no_message_drives_the_arm_beyond_the_timeout(cycle):
    for ticks in range(5):
        rig = small()
        rig.planning = cycle
        rig.turn(pan=0.1)
        rig.run(0.4 + 0.01 * ticks)
        rig.let_go()
        braking = np.flatnonzero(speeds(rig) > 0.0995)[-1] + 2
        assert braking * rig.period - rig.last_command < 0.0945


def test_the_arm_stops_by_itself_if_the_node_dies():
    rig = small()
    rig.turn(pan=1.0)
    rig.run(0.6)
    rig.hold(None)
    rig.commander.tick, rig.deaf = lambda: None, True
    rig.run(0.45)
    assert_rests(rig)
    rig.assert_smooth()


def test_a_zero_command_brakes_sooner_than_silence():
    ends = []
    for command in (by_joint(small_arm(), {"pan": 0.0}), None):
        rig = small()
        rig.turn(pan=1.0)
        rig.run(0.6)
        rig.hold(command)
        rig.run(0.6)
        rig.assert_smooth()
        ends.append(rig.arm.position[0])
    assert ends[0] < ends[1] - 0.01


def test_a_twist_in_the_tools_frame_turns_with_the_tool_and_about_its_centre_point():
    robot = DEMO.with_tool(Tool((0, 0, 0.1)))
    rig = JogRig(robot)
    rig.twist((0.05, 0, 0), (0, 0, 1.0), robot.tip)
    rig.run(1.2)
    poses = rig.poses(-300)
    local = np.einsum("kji,kj->ki", poses[:-1, :3, :3], rig.tool_velocities(-300))
    turns = Rotation.from_matrix(poses[:-1, :3, :3].swapaxes(1, 2) @ poses[1:, :3, :3]).as_rotvec() / rig.period
    assert np.abs(local - (0.05, 0, 0)).max() < 2e-4 and np.abs(turns - (0, 0, 1)).max() < 2e-3


@pytest.mark.parametrize("frame", ["link3", np.array([[0, -1, 0, 5], [1, 0, 0, 5], [0, 0, 1, 5], [0, 0, 0, 1.0]])])
def test_any_frame_gives_only_its_axes(frame):
    rig = JogRig(DEMO)
    rig.twist((0.05, 0, 0), frame=frame)
    rig.run(0.5)
    axes = DEMO.pose(rig.commands[-1], frame) if isinstance(frame, str) else frame
    assert rig.tool_velocities(-2)[0] == pytest.approx(0.05 * axes[:3, 0], abs=2e-4)


@pytest.mark.parametrize("padding", [0.0, 0.03])
def test_full_speed_at_a_wall_stops_short_of_it_and_the_tool_can_leave(padding):
    rig = JogRig(DEMO)
    rig.planner.options = replace(rig.planner.options, padding=padding)
    rig.planner.scene.add("wall", Box((2, 0.1, 2), position=(0, 0.4, 0)))
    rig.twist((0, FULL, 0))
    status = rig.run_until_blocked()
    assert status.cause == "collision" and "wall" in status.message
    assert ("slowed", "collision") in [each[:2] for each in rig.statuses]
    for offset, touches in ((padding + 0.004, False), (padding + 0.012, True)):
        rig.planner.scene.add("wall", Box((2, 0.1, 2), position=(0, 0.4 - offset, 0)))
        assert bool(rig.planner.scene.world().contact(rig.arm.position)) == touches
    rig.planner.scene.add("wall", Box((2, 0.1, 2), position=(0, 0.4, 0)))
    assert_rests(rig)
    rig.twist((0, -0.1, 0))
    rig.run(0.5)
    assert rig.tool_velocities(-2)[0] == pytest.approx((0, -0.1, 0), abs=1e-3)
    assert_straight(rig, (0, 1, 0))
    rig.assert_smooth()


@pytest.mark.parametrize(("gap", "padding"), [(0.01, 0.03), (-0.002, 0.0)])
def test_an_arm_within_the_padding_or_in_light_contact_may_leave_but_never_creeps_further_in(gap, padding):
    rig = small()
    rig.planner.options = replace(rig.planner.options, padding=padding)
    rig.planner.scene.add("wall", wall_at(TIP + gap))
    for tilt in (0.0, 0.1):
        rig.turn(pan=1e-3, tilt=tilt)
        rig.run(1.5)
        assert gap_to_wall(rig, TIP + gap) > gap - 2.5e-4
    rig.turn(pan=-0.5)
    rig.run(0.5)
    assert rig.arm.position[0] < -0.1


@pytest.mark.parametrize("taps", [False, True])
def test_a_joystick_that_is_waggled_or_tapped_along_a_wall_does_not_creep_through_the_padding(taps):
    rig = small()
    rig.planner.options = replace(rig.planner.options, padding=0.03)
    rig.planner.scene.add("wall", wall_at(TIP + 0.01))
    for stroke in range(16):
        rig.turn(pan=0.002, tilt=0.2 * (-1) ** stroke)
        rig.run(0.15)
        if taps:
            rig.turn()
            rig.run(0.05)
    assert gap_to_wall(rig, TIP + 0.01) > 0.01 - 2.5e-4


@pytest.mark.parametrize("losses", [2, 3])
def test_messages_that_are_lost_in_a_row_put_no_step_in_a_jog(losses):
    rig = JogRig(small_arm(), [0.0, 0.0], controller_state=True)
    rig.rate = 30
    rig.turn(pan=1.0)
    rig.run(0.5)
    sent = len(rig.sent)
    for _ in range(150):
        rig.deaf = len(rig.sent) < sent + losses
        rig.run(rig.period)
    assert len(rig.sent) >= sent + 2
    rig.assert_smooth()


@pytest.mark.parametrize(("action", "cycle"), [(True, 0.018), (False, 0.012), (False, 0.018)])
def test_slow_cycles_leave_no_dip_in_the_speed(action, cycle):
    rig = JogRig(small_arm(), [0.0, 0.0], action=action)
    rig.state_period, rig.planning = 0.01, cycle
    rig.turn(pan=0.5)
    rig.run(2.0)
    speeds = np.diff(np.array(rig.commands)[-round(1.4 / rig.period) :, 0]) / rig.period
    assert speeds == pytest.approx(0.5, rel=0.01)
    rig.assert_smooth()


@pytest.mark.parametrize("speed", [0.005, 0.1])
def test_a_slow_jog_is_steady_by_exact_joint_states_alone(speed):
    rig = JogRig(small_arm(), [0.0, 0.0], controller_state=False)
    rig.state_period, rig.arm.lag = 0.01, 0.03
    rig.arrive([0.3, 0.0])
    rig.run(0.5)
    rig.turn(pan=speed)
    rig.run(1.0)
    speeds = np.diff(np.array(rig.commands)[-round(0.85 / rig.period) :, 0]) / rig.period
    assert speeds == pytest.approx(speed, rel=0.01)


def noisy(rig):
    random = np.random.default_rng(0)
    rig.sense = lambda q, v: (q + random.normal(0, 1e-4, 2), v + random.normal(0, 2e-3, 2))


def coarse(rig):
    rig.sense = lambda q, v: (q.round(5), v.round(3))


@pytest.mark.parametrize("spoil", [noisy, coarse])
@pytest.mark.parametrize(("speed", "has_moved"), [(0.02, True), (0.5, True), (0.5, False), (FULL, False)])
def test_a_jog_by_rough_joint_states_alone_is_refused_and_keeps_the_limits(spoil, speed, has_moved):
    rig = JogRig(small_arm(), [0.0, 0.0], controller_state=False)
    rig.state_period, rig.arm.lag = 0.01, 0.03
    spoil(rig)
    rig.run(0.2)
    if has_moved:
        rig.arrive([0.3, 0.0])
    since = len(rig.commands)
    rig.turn(pan=speed)
    rig.run(1.3)
    assert rig.status[:2] == ("refused", "no_controller") and "controller_state" in rig.status.message
    assert_rests(rig)
    rig.assert_smooth(since=since)


def test_noise_does_not_disturb_a_jog_by_the_controllers_state():
    rig = small()
    noisy(rig)
    rig.turn(pan=0.5)
    rig.run(0.6)
    assert speeds(rig, -100) == pytest.approx(0.5, rel=0.01)
    rig.assert_smooth()


def test_a_held_object_and_the_real_arms_lag_and_noise_are_kept_clear():
    rig = small()
    rig.arm.lag = 0.08
    rig.planner.options = replace(rig.planner.options, tracking=Tracking(lag=0.08, noise=0.01))
    rig.planner.scene.attach("ball", shape=Sphere(0.05, position=(REACH, 0, 0)))
    rig.planner.scene.add("wall", wall_at(0.3))
    rig.turn(pan=FULL)
    assert rig.run_until_blocked().message == "ball is near wall"
    assert 0.012 < gap_to_wall(rig, 0.3) + TIP - 0.05 < 0.03


def test_an_obstacle_that_appears_is_not_hit_and_the_jog_goes_on_once_it_has_gone():
    rig = small()
    rig.turn(pan=1.0)
    rig.run(0.4)
    y = tip_at(rig.arm.position + np.array([0.25, 0]))[1] + TIP
    rig.change_scene(lambda scene: scene.add("wall", wall_at(y)))
    assert rig.run_until_blocked().cause == "collision" and gap_to_wall(rig, y) > 0
    rig.change_scene(lambda scene: scene.remove("wall"))
    rig.run(0.5)
    assert rig.arm.velocity[0] == pytest.approx(1.0, abs=1e-3)
    rig.assert_smooth()


def test_the_arm_rests_during_a_slow_change_of_the_scene():
    rig = small()
    rig.turn(pan=0.5)
    rig.run(0.4)
    rig.change_scene(lambda scene: scene.add("far", wall_at(5)), taking=1.2)
    rig.run(0.6)
    assert_rests(rig)
    assert rig.status.message == "the scene is being changed"
    rig.run(0.6)
    assert rig.status.state == "jogging"
    rig.assert_smooth()


def test_full_speed_at_a_joint_limit_stops_all_joints_short_of_it():
    rig = small()
    rig.turn(pan=FULL, tilt=-FULL / 2)
    assert rig.run_until_blocked()[1:3] == ("joint_limit", "pan is near its upper limit")
    pan, tilt = np.transpose(rig.commands)
    assert 2.98 < pan.max() < 3 and np.abs(pan + 2 * tilt).max() < 1e-9
    assert speeds(rig).max() > 0.97 * 1.5
    rig.turn(pan=-0.3)
    rig.run(0.5)
    assert rig.arm.velocity == pytest.approx([-0.3, 0], abs=1e-6)
    rig.assert_smooth()


@pytest.mark.parametrize(("joint", "linear", "angular"), [(3, (FULL, 0, 0), (0, 0, 0)), (5, (0, 0, 0), (0, -FULL, 0))])
def test_full_speed_at_a_singularity_stops_short_of_it_and_the_tool_can_leave(joint, linear, angular):
    """The left arm's elbow and wrist are singular where their joints are at zero."""
    rig = one_of_the_twins()
    rig.twist(linear, angular)
    assert rig.run_until_blocked().cause == "singularity"
    nearest = np.array(rig.commands)[:, joint].min()
    assert 0.02 < nearest < 0.4
    rig.twist(np.negative(linear), np.negative(angular))
    rig.run(1.5)
    assert rig.arm.position[joint] > nearest + 0.05
    rig.assert_smooth()
    if any(linear):
        assert_straight(rig, linear)


def test_a_singular_arm_is_moved_by_joint_and_not_by_a_twist_that_it_cannot_meet():
    rig = JogRig(DEMO, np.zeros(7))
    rig.twist((0, 0, -0.1))
    assert rig.run_until_blocked().cause in ("singularity", "unreachable") and not rig.sent
    rig.let_go()
    rig.run(0.1)
    rig.turn(joint4=0.5)
    rig.run(0.5)
    assert rig.arm.position[3] > 0.1


def test_an_arm_with_few_joints_turns_its_tool_rather_than_veer(shared):
    rig = JogRig(vendor_arm(shared, "open_manipulator_x"), [0.0, -0.5, 0.3, 0.5])
    rig.twist(angular=(0.3, 0, 0))
    assert rig.run_until_blocked().cause == "unreachable" and not rig.sent
    rig.twist((0, 0.03, 0.01))
    rig.run(1.5)
    assert rig.tool_velocities(-2)[0] == pytest.approx((0, 0.03, 0.01), abs=2e-4)


def test_a_load_that_the_motors_can_barely_move_is_jogged_gently():
    robot = replace(DEMO, limits=replace(DEMO.limits, torque=np.where(PAN, 3.0, DEMO.limits.torque)))
    rig = JogRig(robot)
    rig.planner.scene.attach("weight", shape=Sphere(0.02, position=(0, 0, 0.05), mass=2.0))
    rig.turn(joint1=0.5)
    rig.run(1.5)
    assert rig.arm.velocity[0] == pytest.approx(0.5, abs=0.01)
    assert np.abs(np.diff(rig.commands, 2, axis=0)).max() / rig.period**2 < 3.0 / (2.0 * 0.35**2) / 2


def test_the_override_the_scales_and_the_tools_top_speed_apply_at_once():
    rig = JogRig(small_arm().with_tool(Tool((REACH, 0, 0))), **QUARTER)
    rig.turn(pan=0.3)
    rig.set(speed_override=0.5)
    rig.run(0.6)
    assert rig.arm.velocity[0] == pytest.approx(0.15) and rig.status.message == "speed_override, 0.5"
    rig.set(speed_override=1.0, velocity_scale=0.05)
    rig.run(0.6)
    assert 0.07 < rig.arm.velocity[0] <= 0.075 and rig.status.message == "the velocity limit of pan"
    rig.commander.jogger.options = JogOptions(jog_max_speed=0.01)
    rig.run(0.6)
    assert rig.arm.velocity[0] == pytest.approx(0.01 / REACH)
    rig.assert_smooth(0.25)


def test_one_arm_of_two_is_jogged_and_the_other_and_their_torso_keep_still():
    rig = one_of_the_twins()
    rig.twist((0, 0, -0.05), frame="right_tool")
    rig.run(0.7)
    rig.commander.jog(by_twist(rig.robot, (0.1, 0, 0), (0, 0, 0), link="left_tool"))
    assert "being jogged by a twist for right_tool" in rig.status.message
    rig.commander.jog(by_joint(rig.robot, {}))
    rig.run(0.3)
    assert np.linalg.norm(rig.tool_velocities(-2, "right_tool")) == pytest.approx(0.05, rel=0.01)
    assert not np.ptp(rig.commands, axis=0)[:7].any()
    assert_straight(rig, rig.robot.pose(rig.arm.position, "right_tool")[:3, 2], "right_tool")


@links
def test_one_of_two_controllers_is_jogged(link):
    rig = type("JoggedTwo", (Joystick, Two), {})(link)
    rig.hold(by_joint(rig.planner.robot, {"far_pan": 0.5}))
    rig.run(1.0)
    since = len(rig.far.commands)
    rig.run(0.5)
    assert speeds(rig.far, since) == pytest.approx(0.5, rel=0.02)
    rig.let_go()
    assert rig.largest_step() == 0
    rig.assert_both_smooth()


@links
@pytest.mark.parametrize("halt", ["stop", "pause"])
def test_a_stuck_joystick_does_not_restart_the_arm(link, halt):
    rig = small(link)
    rig.turn(pan=0.5)
    rig.run(0.6)
    getattr(rig.commander, halt)()
    rig.run(0.5)
    rig.commander.resume()
    assert_rests(rig, 2.0)
    assert rig.status[:2] == ("refused", "stopped") and "zero command" in rig.status.message
    rig.turn(pan=0.0)
    rig.run(0.02)
    rig.turn(pan=0.5)
    rig.run(0.6)
    assert rig.arm.velocity[0] == pytest.approx(0.5, rel=0.01)
    rig.assert_smooth()


def test_silence_releases_a_stream_but_a_slow_stream_a_dropout_and_unreadable_commands_do_not():
    rig = small()
    rig.rate = 1 / 0.9
    rig.turn(pan=0.5)
    rig.run(1.0)
    rig.commander.stop()
    rig.run(0.5)
    rig.rate = 1 / 1.5
    assert_rests(rig, 4.0)
    rig.rate = 100
    rig.run(1.5)
    rig.hold(None)
    for _ in range(3):
        rig.run(0.8)
        rig.commander.jogger.refuse(PlanningError(Code.INVALID_REQUEST, "stale"))
    rig.turn(pan=0.5)
    assert_rests(rig)
    rig.hold(None)
    rig.run(1.1)
    rig.turn(pan=0.5)
    rig.run(0.3)
    assert rig.status.state == "jogging"


def test_a_command_from_before_a_stop_does_not_run_after_it():
    rig, command = small(), by_joint(small_arm(), {"pan": 1.0})
    rig.planning = 0.02
    rig.commander.jog(command)  # it is being worked on
    rig.commander.stop()
    rig.run(1.5)
    rig.commander.stop()
    rig.commander.jog(command, age=0.005)  # it had arrived
    rig.run(1.5)
    rig.backlog = 0.01
    rig.commander.stop()
    rig.run(0.004)
    rig.commander.jog(command)  # it was in the backlog
    rig.run(0.5)
    assert not rig.sent


def test_a_jog_neither_disturbs_a_move_nor_begins_when_that_ends():
    rig = small()
    outcomes = rig.move([1.0, 0.0])
    rig.run(0.2)
    rig.turn(tilt=0.5)
    assert rig.outcome(outcomes).success
    assert_rests(rig)
    assert len(rig.sent) == 1 and rig.status[:2] == ("refused", "arm_moving")


@links
def test_a_move_ends_a_jog_and_begins_from_rest(link):
    rig = small(link, **QUARTER)
    rig.turn(tilt=0.3)
    rig.run(0.6)
    assert not rig.arrive([0.2, 0.0]).trajectory.velocities[0].any()
    assert_rests(rig)
    rig.assert_smooth(0.25)


def test_a_slow_controller_slows_the_jog_and_a_paused_one_does_not_finish_it_later():
    rig = small()
    rig.controller.speed_scaling = 0.3
    rig.turn(pan=0.5)
    rig.run(1.5)
    assert speeds(rig, -100).mean() == pytest.approx(0.15, rel=0.02)
    rig.controller.speed_scaling = 0.0
    rig.run(0.3)
    assert "paused" in rig.status.message
    rig.let_go()
    rig.controller.speed_scaling = 1.0
    assert_rests(rig)


@pytest.mark.parametrize("fault", ["inactive", "silent", "absent"])
def test_after_a_fault_the_stream_has_to_be_released(fault):
    rig = small()
    rig.present = fault != "absent"
    rig.turn(pan=0.5)
    rig.run(0.5)
    rig.controller.set_active(fault != "inactive")
    rig.publishing = fault != "silent"
    rig.run(1.5)
    assert rig.status.state == "refused" and rig.status.cause in ("controller_failed", "stale_state", "no_controller")
    rig.controller.set_active(True)
    rig.publishing = rig.present = True
    assert_rests(rig, 1.0)


def test_a_cycle_that_takes_too_long_is_told_of_and_never_drives_the_arm_for_longer():
    rig = small()
    rig.planning = 0.06
    rig.turn(pan=0.5)
    rig.run(2.0)
    assert ("slowed", "timeout") in [each[:2] for each in rig.statuses]
    rig.commander.jogger.options = JogOptions(jog_timeout=0.25)
    rig.run(1.5)
    assert speeds(rig, -100) == pytest.approx(0.5, rel=0.01)
    rig.assert_smooth()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: by_twist(DEMO, (np.nan, 0, 0), (0, 0, 0)), "must be finite"),
        (lambda: by_twist(DEMO, (0, 0, 0), (0, -1e308, 0)), "at most 100"),
        (lambda: by_twist(DEMO, (1, 0, 0), (0, 0, 0), "nowhere"), "nowhere"),
        (lambda: by_twist(DEMO, (1, 0, 0), (0, 0, 0), link=DEMO.root), "no planned joint"),
        (lambda: by_joint(DEMO, {"joint1": np.inf}), "must be finite"),
        (lambda: by_joint(DEMO, {"joint9": 0.0}), "joint9"),
        (lambda: small().commander.jogger.check_stamp(0.3), "0.3 s old"),
        (lambda: small().commander.jogger.check_stamp(-5), "5 s in the future"),
    ],
)
def test_a_bad_command_is_refused_with_its_cause(make, words):
    with pytest.raises(PlanningError, match=words):
        make()


@pytest.mark.parametrize("seed", range(8))
def test_random_sequences_of_jogs_moves_stops_and_faults_keep_the_invariants(seed):
    sequence = JogSequence(seed)
    assert sequence.play()["jog messages"] or (sequence.noisy and not sequence.controller_state)
