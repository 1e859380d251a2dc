"""Planning among things that move, judged by dense samples."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import oracle
import pytest
from contacts import box_mesh
from traffic import assert_safe, first_hit, robots_hit, with_rest

from tempopt_ros import (
    AnyOrder,
    Box,
    Code,
    Grip,
    Hold,
    JointGoal,
    Pick,
    Place,
    Planner,
    PlanningError,
    PointCloud,
    PoseGoal,
    Robot,
    Scene,
    Shift,
    Sphere,
    Track,
    Tracking,
    Uncertainty,
    Upright,
)
from tempopt_ros.collision.passing import frame_at
from tempopt_ros.files.problems import read_problems
from tempopt_ros.files.trajectories import write_trajectory
from tempopt_ros.model.trajectory import Action
from tempopt_ros.plots.story import held_shapes, scene_at, scenes_along

ROBOT = Robot.demo()
HOME, TURN, DOWN = ROBOT.home, np.eye(7)[0], (1, 0, 0, 0)
LEFT, RIGHT = HOME - TURN, HOME + TURN
FREE = Planner(ROBOT).plan(LEFT, JointGoal(RIGHT))
MIDDLE = FREE.duration / 2
CUBE = Box((0.15, 0.15, 0.15))


def tip(posture, offset=(0, 0, 0)):
    return ROBOT.pose(posture)[:3, 3] + offset


def with_crossing(shape=CUBE, time=MIDDLE, **options):
    """Something falls through the middle of the free motion."""
    planner = Planner(ROBOT, **options)
    planner.scene.add("cart", shape.moved(tip(HOME)), (0, 0, -0.8), time=time)
    return planner


def with_gate(opens):
    """A wall that the arm cannot go round, until it is lifted."""
    planner, shut = Planner(ROBOT), np.array([1.2, 0, 0.5])
    planner.scene.add("gate", Box((2, 0.05, 3)), track=Track([opens, opens + 1], [shut, shut + np.array([0, 0, 4])]))
    return planner


@pytest.mark.parametrize("shape", [CUBE, box_mesh((0.2, 0.2, 0.2)), PointCloud(np.eye(3) * 0.05, 0.03)])
def test_a_crossing_obstacle_costs_little_time(shape):
    planner = with_crossing(shape)
    assert first_hit(planner.scene, *with_rest(FREE)) is not None
    trajectory = planner.plan(LEFT, JointGoal(RIGHT))
    assert_safe(planner, trajectory)
    assert trajectory.duration < 1.15 * FREE.duration


def test_the_start_time_decides():
    planner = with_crossing(time=1e7 + MIDDLE)
    early, blocked = (planner.plan(LEFT, JointGoal(RIGHT), start_time=time) for time in (0, 1e7))
    assert early.duration == pytest.approx(FREE.duration, rel=0.02) and blocked.start_time == 1e7
    assert_safe(planner, blocked)
    with pytest.raises(PlanningError, match="touches cart"):
        planner.verify(FREE, start_time=1e7)


@pytest.mark.parametrize("opens", [1.0, 40.0, 600.0])
def test_it_waits_for_a_gate_and_no_longer(opens):
    planner = with_gate(opens)
    trajectory = planner.plan(LEFT, JointGoal(RIGHT), constraints=[Hold(ROBOT.joint_names[1:])])
    assert first_hit(planner.scene, *with_rest(trajectory, opens / 500)) is None
    assert opens < trajectory.duration < 1.005 * opens + 0.6 + FREE.duration


def test_it_goes_before_a_gate_shuts():
    planner, shut = Planner(ROBOT), np.array([1.2, 0, 0.5])
    track = Track([MIDDLE + 0.3, MIDDLE + 0.4], [shut + np.array([0, 0, 4]), shut])
    planner.scene.add("gate", Box((2, 0.05, 3)), track=track)
    assert_safe(planner, trajectory := planner.plan(LEFT, JointGoal(RIGHT)))
    assert trajectory.duration < 1.02 * FREE.duration


def test_it_dodges_while_it_waits():
    planner = with_gate(2.0)
    planner.scene.add("cart", CUBE.moved(tip(LEFT)), (0, 0, -0.7), time=1.2)
    assert_safe(planner, planner.plan(LEFT, JointGoal(RIGHT)))


def test_it_steps_aside_and_comes_back():
    planner = with_crossing(time=0.9)
    assert_safe(planner, trajectory := planner.plan(HOME, JointGoal(HOME)))
    assert trajectory.duration > 0.9


@pytest.mark.parametrize("goal", [JointGoal(RIGHT), oracle.pose_goal(ROBOT, RIGHT)])
def test_a_goal_that_is_blocked_for_a_while_is_reached_afterwards(goal):
    planner = Planner(ROBOT)
    planner.scene.add("cart", CUBE, track=Track([3, 4], [tip(RIGHT), tip(RIGHT, (0, 1, 0))]))
    assert_safe(planner, trajectory := planner.plan(LEFT, goal))
    assert 3 < trajectory.duration < 4
    assert planner.ik(goal) and not planner.ik(goal, time=1) and planner.ik(goal, time=3.9)


def test_it_goes_round_what_parks_in_the_way():
    planner, wall = Planner(ROBOT), Box((0.5, 0.05, 0.9))
    planner.scene.add("wall", wall, track=Track([0, 0.1], [(0.6, 0, 0.2), (0.55, 0, 0.25)]))
    for start_time in 0, 5:
        assert_safe(planner, planner.plan(LEFT, JointGoal(RIGHT), start_time=start_time))


def test_refusals_name_the_object_and_the_time():
    planner = with_crossing(time=2.0)
    with pytest.raises(PlanningError, match=r"at the start, .* touches cart at 2.000 s") as refusal:
        planner.plan(HOME, JointGoal(RIGHT), start_time=2)
    assert refusal.value.code == Code.START_IN_COLLISION
    planner.scene.add("cart", CUBE, track=Track([0, 0.5], [tip(RIGHT, (0, 1, 0)), tip(RIGHT)]))
    with pytest.raises(PlanningError, match=r"touches cart at \d") as refusal:
        planner.plan(LEFT, JointGoal(RIGHT))
    assert refusal.value.code == Code.COLLISION and refusal.value.involved[1] == "cart"


def test_a_deadline_that_the_traffic_forbids_is_refused_and_a_late_one_is_kept():
    planner, hold = with_gate(1.0), [Hold(ROBOT.joint_names[1:])]
    with pytest.raises(PlanningError, match="too short") as refusal:
        planner.plan(LEFT, JointGoal(RIGHT), duration=1.3, constraints=hold)
    assert refusal.value.code == Code.TOO_LITTLE_TIME
    assert_safe(planner, trajectory := planner.plan(LEFT, JointGoal(RIGHT), duration=2.6, constraints=hold))
    assert trajectory.duration == pytest.approx(2.6)


def test_padding_and_uncertainty_are_kept():
    planner = with_crossing(padding=0.04)
    planner.scene.add("cart", CUBE.moved(tip(HOME)), (0, 0, -0.8), time=MIDDLE, uncertainty=Uncertainty(0.05))
    assert_safe(planner, planner.plan(LEFT, JointGoal(RIGHT)), margin=0.04)


def test_the_lagging_arm_keeps_clear():
    planner = with_crossing(tracking=Tracking(lag=0.08))
    trajectory = planner.plan(LEFT, JointGoal(RIGHT))
    times, commands = with_rest(trajectory, 1e-3)
    for lag in 0.06, 0.1:
        real = [LEFT]
        for command in (commands[1:] + commands[:-1]) / 2:
            real.append(command + (real[-1] - command) * np.exp(-1e-3 / lag))
        assert first_hit(planner.scene, times, real) is None
    assert trajectory.duration < 1.3 * FREE.duration


@pytest.mark.parametrize(
    ("steps", "keywords"),
    [
        ([JointGoal(HOME), JointGoal(RIGHT)], {}),
        ([JointGoal(HOME, dwell=0.5), JointGoal(RIGHT)], {}),
        ([JointGoal(each) for each in np.linspace(LEFT, RIGHT, 25)[1:]], {}),
        ([JointGoal(RIGHT)], {"constraints": [Upright(0.05)]}),
        ([JointGoal(RIGHT)], {"start_velocity": TURN}),
        ([Shift(tip(RIGHT) - tip(LEFT))], {}),
        ([AnyOrder([JointGoal(HOME), JointGoal(RIGHT)])], {}),
    ],
)
def test_it_works_with_other_steps(steps, keywords):
    free = Planner(ROBOT).plan(LEFT, steps, **keywords)
    planner, time = Planner(ROBOT), free.duration / 2
    planner.scene.add("cart", CUBE.moved(tip(free.at(time).position)), (0, 0, -0.8), time=time)
    assert first_hit(planner.scene, *with_rest(free)) is not None
    assert_safe(planner, trajectory := planner.plan(LEFT, steps, **keywords))
    assert trajectory.duration < free.duration + 1.2


def test_retime_waits_on_its_path():
    planner = with_gate(1.0)
    trajectory = planner.retime([LEFT, HOME + 0.1, RIGHT])
    assert_safe(planner, trajectory)
    assert oracle.distances_from_path(oracle.sampled(trajectory).q, [LEFT, HOME + 0.1, RIGHT]).max() <= 0.0101


def test_replan_avoids_what_has_appeared():
    planner = with_crossing()
    assert_safe(planner, trajectory := planner.replan(FREE, 0.15, JointGoal(RIGHT)))
    assert_safe(planner, planner.replan(trajectory, 0.1, JointGoal(RIGHT + 0.001)))


def test_a_stop_says_if_it_ends_in_the_way():
    planner = with_crossing(time=4.0)
    trajectory = planner.plan(LEFT, JointGoal(RIGHT), start_time=1.0)
    assert planner.stop(trajectory, 0.05).notes == ()
    time = min(trajectory.times, key=lambda time: abs(Planner(ROBOT).stop(trajectory, time).positions[-1, 0]))
    braking = planner.stop(trajectory, time)
    assert braking.start_time == pytest.approx(1 + time) and braking.tied_to_time
    assert braking.notes[0].startswith("braking leaves the arm in the way of cart")


def test_two_robots_share_a_cell():
    planner, other = Planner(ROBOT), ROBOT.placed((2 * tip(HOME)[0], 0, 0), (0, 0, 1, 0))
    planner.scene.add_robot("other", other, FREE)
    with pytest.raises(PlanningError, match="touches other"):
        planner.verify(FREE)
    times, postures = with_rest(planner.plan(LEFT, JointGoal(RIGHT)), 0.01)
    assert robots_hit(ROBOT, other, times, postures, FREE.at(times).position) is None
    assert pickle.loads(pickle.dumps(planner.scene)).moving["other"].end == FREE.duration


def test_a_held_object_keeps_clear_in_a_task():
    planner, part = Planner(ROBOT), Box((0.03, 0.03, 0.2), position=(0.45, -0.3, 0.15))
    planner.scene.add("part", part)
    steps = [
        Pick("part", [PoseGoal((0.45, -0.3, 0.24), DOWN)]),
        Place("part", [PoseGoal((0.45, 0.3, 0.15), (0, 0, 0, 1))]),
    ]
    free = planner.plan(HOME, steps)
    time = np.mean([event.time for event in free.events])
    planner.scene.add("cart", CUBE.moved(tip(free.at(time).position, (0, 0, -0.2))), (0, 0, 0.3), time=time)
    with pytest.raises(PlanningError, match="part touches cart"):
        planner.verify(free)
    trajectory = planner.plan(HOME, steps)
    grip, release = trajectory.actions
    planner.scene.perform(grip, trajectory.at(grip.time).position)
    times = np.arange(grip.time, release.time, 2e-3)
    assert first_hit(planner.scene, times, trajectory.at(times).position) is None


def test_another_robot_carries_what_it_grips():
    other, part = Planner(ROBOT.placed((0, 3, 0))), Box((0.03, 0.03, 0.2), position=(0.45, 2.7, 0.15))
    other.scene.add("part", part)
    there, back = (Place("part", [PoseGoal((0.45, y, 0.15), (0, 0, 0, 1))]) for y in (3.3, 3.0))
    picks = [Pick("part", [PoseGoal((0.45, y, 0.24), DOWN)]) for y in (2.7, 3.3)]
    task, scene = other.plan(HOME, [picks[0], there, picks[1], back], start_time=7), Scene(ROBOT)
    with pytest.raises(PlanningError, match="cannot grip 'part'"):
        scene.add_robot("other", other.robot, task)
    scene.add("part", part)
    scene.add_robot("other", other.robot, task)
    *_, (shape, knots) = scene.moving["other"].frames()
    for time in np.linspace(0, task.duration + 1, 30):
        now = scene_at(scenes_along(other.scene, task), time)
        true = (now.objects | held_shapes(now, task.at(time).position))["part"].pose
        assert frame_at(knots, 7 + time)[0] @ shape.pose == pytest.approx(true, abs=1e-3)
        assert scene.at(7 + time).objects["other"].shapes[-1].pose == pytest.approx(true, abs=1e-6)


def test_a_cloud_without_points_blocks_nothing():
    planner = with_crossing(PointCloud([(0, 0, 0)]).without(CUBE))
    assert planner.plan(LEFT, JointGoal(RIGHT)).duration == pytest.approx(FREE.duration)


def test_grips_and_releases_happen_in_time():
    scene, belt = Scene(ROBOT), (0.0, 0.2, 0.0)
    scene.add("part", CUBE.moved(tip(HOME, (0, -0.6, 0))), belt)
    with pytest.raises(PlanningError, match=r"has a velocity of \(0.0, 0.2, 0.0\)"):
        scene.perform(Action(0.0, "grip", "part"), HOME, 3.0)
    actions = Action(0.0, "grip", "part", velocity=belt), Action(1.0, "release", "part", velocity=belt)
    still = replace(FREE, times=np.arange(2.0), positions=np.array([HOME] * 2), start_time=3.0, actions=actions)
    scene.apply(replace(still, velocities=np.zeros((2, 7)), accelerations=np.zeros((2, 7))))
    assert scene.at(5).objects["part"].position == pytest.approx(tip(HOME, (0, 0.2, 0)))
    assert not scene.at(5).moving


def test_what_has_arrived_can_be_gripped():
    planner = Planner(ROBOT)
    planner.scene.add("part", Sphere(0.01), track=Track([0, 2], [tip(HOME, (0, 1, 0)), tip(HOME)]))
    with pytest.raises(PlanningError, match="'part' moves"):
        planner.plan(HOME, [Grip("part"), JointGoal(RIGHT)])
    planner.scene.apply(planner.plan(HOME, [Grip("part"), JointGoal(RIGHT)], start_time=2))
    assert np.linalg.norm(planner.scene.attached["part"].shape.position) < 1e-9 and not planner.scene.moving


def test_copies_and_changes_keep_the_motion():
    planner = with_crossing()
    for other in copy.copy(planner), copy.deepcopy(planner), pickle.loads(pickle.dumps(planner)):
        planner.scene.move("cart", tip(HOME))
        with pytest.raises(PlanningError, match="cart"):
            other.verify(FREE)
        other.scene.remove("cart")
        assert not other.plan(LEFT, JointGoal(RIGHT)).tied_to_time
    with pytest.raises(PlanningError), planner.scene.change():
        planner.scene.clear()
        planner.scene.remove("nothing")
    assert tuple(planner.scene.moving["cart"].velocity) == (0, 0, -0.8)
    planner.scene.add("cart", CUBE, (0, 0, 0))
    assert not planner.scene.moving


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda scene: scene.add("a", CUBE, (1, 2)), "velocity"),
        (lambda scene: scene.add("a", CUBE, (np.nan, 0, 0)), "finite"),
        (lambda scene: scene.add("a", CUBE, (1e9, 0, 0)), "m/s"),
        (lambda scene: scene.add("a", CUBE, (1, 0, 0), time="now"), "time"),
        (lambda scene: scene.add("a", CUBE, (1, 0, 0), Track([0], [(0, 0, 0)])), "not both"),
        (lambda scene: scene.add("a", CUBE, track=[1, 2]), "a Track"),
        (lambda scene: scene.add("a", CUBE, uncertainty=0.1), "an Uncertainty"),
        (lambda scene: scene.add("a", "cube", (1, 0, 0)), "must be a Box"),
        (lambda scene: scene.add_robot("a", "ur5", FREE), "needs a Robot"),
        (lambda scene: scene.add_robot("a", ROBOT, None), "needs a Trajectory"),
        (lambda scene: scene.add_robot("a", ROBOT, replace(FREE, positions=FREE.positions * np.nan)), "finite"),
        (lambda scene: scene.add_robot("a", ROBOT, replace(FREE, positions=FREE.positions * 1e9)), "too long"),
        (lambda _: Track([0, 0], np.zeros((2, 3))), "rise strictly"),
        (lambda _: Track([], []), "1 to"),
        (lambda _: Track([0, 1], np.zeros((3, 3))), "positions"),
        (lambda _: Track([0, 1e-6], np.eye(3)[:2]), "m/s"),
        (lambda _: Track([0, 1], np.eye(3)[:2], np.zeros((2, 4))), "zero quaternion"),
        (lambda _: Uncertainty(-1), "growth"),
        (lambda _: Uncertainty(1, radius=2, limit=1), "limit"),
    ],
)
def test_bad_motions_are_refused(call, cause):
    scene = Scene(ROBOT)
    with pytest.raises(PlanningError, match=cause):
        call(scene)
    assert not scene.objects and not scene.moving


def test_a_problem_file_has_every_kind_of_motion(tmp_path):
    write_trajectory(FREE, tmp_path / "other.json")
    (tmp_path / "problem.yaml").write_text(f"""
version: 3
start: {LEFT.tolist()}
goal: {{positions: {RIGHT.tolist()}}}
start_time: 2
scene:
  objects:
    cart: {{type: sphere, radius: 0.1, position: {tip(HOME).tolist()}, velocity: [0, 0, -1], time: {2 + MIDDLE}}}
    door: {{type: box, size: [1, 1, 1], track: {{times: [0, 9], positions: [[3, 0, 0], [4, 0, 0]]}}}}
    crate: {{type: sphere, radius: 0.1, position: [0, 3, 0], uncertainty: {{growth: 0.1, limit: 0.5}}}}
  robots:
    other: {{robot: {{urdf: demo, placed: {{position: [-2, 0, 0]}}}}, trajectory: other.json, start_time: 2}}
""")
    robot, (problem,), _ = read_problems(tmp_path / "problem.yaml")
    trajectory = problem.solve(planner := Planner(robot))
    moving = planner.scene.moving
    assert (moving["door"].end, moving["other"].end, moving["crate"].uncertainty.limit) == (9, 2 + FREE.duration, 0.5)
    planner.scene.remove("other")
    assert_safe(planner, trajectory)
