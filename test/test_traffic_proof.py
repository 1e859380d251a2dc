"""The proof among things that move, against dense samples that share no code with it."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from contacts import arm, box_mesh, random_shape, wiggle
from scipy.spatial.transform import Rotation
from traffic import first_hit, poses_of, robots_hit, with_rest

from tempopt_ros import Box, JointGoal, Planner, PlanningError, Robot, Scene, Sphere, Track, Tracking, Uncertainty
from tempopt_ros.collision.other_robots import ERROR
from tempopt_ros.collision.pairs import random_postures
from tempopt_ros.collision.passing import frame_at
from tempopt_ros.robot.kinematics import place_bodies

ROBOT = Robot.demo()
TURN = np.eye(7)[0]
SWING = Planner(ROBOT).plan(ROBOT.home - TURN, JointGoal(ROBOT.home + TURN))
TIP = ROBOT.pose(ROBOT.home)[:3, 3]


def edge(is_free, free, blocked, halvings=12):
    """The two sides of the place at which the proof changes its verdict."""
    assert is_free(free) and not is_free(blocked)
    for _ in range(halvings):
        middle = (free + blocked) / 2
        free, blocked = (middle, blocked) if is_free(middle) else (free, middle)
    return free, blocked


def passes(planner, trajectory=SWING, **keywords):
    try:
        planner.verify(trajectory, **keywords)
    except PlanningError:
        return False
    return True


@pytest.mark.parametrize("kind", range(7))
@pytest.mark.parametrize("name", ["demo", "crane"])
def test_it_is_sound_and_tight_for_each_shape_on_a_tumbling_track(request, name, kind):
    robot, random = arm(request, name), np.random.default_rng(kind)
    motion, scene = (
        wiggle(random, random_postures(robot)[kind] + random.normal(0, 0.2, (3, len(robot.home)))),
        Scene(robot),
    )
    if kind % 2:
        scene.attach("held", shape=random_shape(random, kind + 3, (0, 0, 0.2), size=0.08))
    padding, doubt = 0.02 * (kind % 3 == 1), Uncertainty(0.05, 5.1, 0.01, 0.04) if kind % 3 == 2 else None
    knots = 5 + (np.arange(5) + random.uniform(0, 0.8, 5)) * motion.duration / 5
    target = robot.pose(motion.at(knots[2] - 5).position)[:3, 3]
    way, turns = target + random.normal(0, 0.1, (5, 3)) * [[1], [1], [0], [1], [1]], random.normal(size=(5, 4))
    shape = random_shape(random, kind, (0, 0, 0))

    def contact(height):
        scene.add("thing", shape, track=Track(knots, way + np.array([0, 0, height]), turns), uncertainty=doubt)
        sweep = scene.world().padded(padding).traffic.sweep([], None, 5.0)
        return sweep(motion.control_points, motion.times)

    free, blocked = edge(lambda height: not contact(height), 4.0, 0.0, 16)
    time = contact(blocked).time
    near = np.clip(time + np.linspace(-2e-3, 2e-3, 201), 0, motion.duration)
    assert first_hit(scene, 5 + near, oracle.curve(motion)(near), padding + 1e-3) is not None
    assert not contact(free)
    times = np.r_[near, np.linspace(0, motion.duration, 500)]
    assert first_hit(scene, 5 + times, oracle.curve(motion)(times), padding) is None


@pytest.mark.parametrize("speed", [3.0, 30.0, 100.0])
@pytest.mark.parametrize("time", [0.2504, SWING.duration / 2, SWING.duration + 0.7304])
def test_a_thin_fast_sliver_is_found_between_samples(speed, time):
    planner, place = Planner(ROBOT), ROBOT.pose(SWING.at(time).position)[:3, 3]
    sliver, velocity = Box((0.01, 0.01, 1e-4), position=place), (0, 0, -speed)
    planner.scene.add(
        "sliver", sliver.moved(place + 0.03 * ROBOT.pose(SWING.at(time).position)[:3, 1]), velocity, time=time
    )
    coarse = time + (np.arange(-50, 50) + 0.5) * 2 / speed
    assert first_hit(planner.scene, coarse, SWING.at(coarse).position) is None
    times = time + np.linspace(-0.5, 0.1, 601) / speed
    hit = first_hit(planner.scene, times, SWING.at(times).position)
    with pytest.raises(PlanningError, match="touches sliver at") as refusal:
        planner.verify(SWING)
    assert float(str(refusal.value).split(" at ")[1].split()[0]) == pytest.approx(hit, abs=1e-3)
    assert passes(planner, start_time=time + 1)


def test_a_blade_that_turns_between_two_clear_poses_is_found():
    planner, middle = Planner(ROBOT), SWING.duration / 2
    turns = Rotation.from_euler("y", [[-1.5], [1.5]]).as_quat()
    blade = box_mesh((1e-3, 0.1, 1.2))
    for height, is_free in (0.3, False), (1.2, True):
        planner.scene.add(
            "blade", blade, track=Track([middle, middle + 0.004], [TIP + np.array([0.0, 0, height + 0.25])] * 2, turns)
        )
        times = middle + np.linspace(0, 0.004, 100)
        assert first_hit(planner.scene, times[[0, -1]], SWING.at(times[[0, -1]]).position) is None
        assert (first_hit(planner.scene, times, SWING.at(times).position) is None) == is_free == passes(planner)


def test_a_track_that_darts_in_and_back_is_found():
    planner, middle, away = Planner(ROBOT), SWING.duration / 2, TIP + np.array([1.0, 0, 0])
    planner.scene.add("dart", Sphere(0.05), track=Track(middle + np.array([-0.011, 0, 0.011]), [away, TIP, away]))
    assert not passes(planner)
    assert passes(planner, start_time=0.4)


def test_an_arm_inside_a_moving_mesh_is_found():
    planner = Planner(ROBOT)
    planner.scene.add("hall", box_mesh((9, 9, 9), position=(20, 0, 0)), (-0.1, 0, 0))
    assert passes(planner) and not passes(planner, start_time=200)


def test_the_resting_place_must_stay_clear_for_a_second():
    planner, end = Planner(ROBOT), ROBOT.pose(SWING.positions[-1])[:3, 3]

    def is_free(delay):
        planner.scene.add("cart", Box((0.2, 0.2, 0.2), position=end), (0, -3, 0), time=SWING.duration + delay)
        return passes(planner)

    free, _ = edge(is_free, 2.0, 0.5)
    is_free(free)
    times = SWING.duration + np.arange(0.9, 1.1, 5e-4)
    assert first_hit(planner.scene, times, SWING.at(times).position) == pytest.approx(SWING.duration + 1, abs=2e-3)
    is_free(0.5)
    with pytest.raises(PlanningError, match="when the arm has come to rest"):
        planner.verify(SWING)


def test_the_lagging_arm_is_hit_by_what_the_command_escapes():
    lag, planner = 0.05, Planner(ROBOT)
    lagging, times = planner.with_tracking(Tracking(lag=lag)), np.arange(0, SWING.duration + 1, 5e-4)

    def is_free(judge, delay):
        planner.scene.add("press", Box((0.1, 0.1, 0.1), position=TIP), (0, 0, -4), time=SWING.duration / 2 + delay)
        return passes(judge)

    def is_hit(lag):
        real, commands = [SWING.positions[0]], SWING.at(times + 2.5e-4).position
        for command in commands[:-1]:
            real.append(command + (real[-1] - command) * np.exp(-5e-4 / lag))
        return first_hit(planner.scene, times[::2], real[::2]) is not None

    for_command, _ = edge(lambda delay: is_free(planner, delay), 0.5, 0.0)
    assert not is_free(lagging, for_command) and is_hit(lag)
    for_real, _ = edge(lambda delay: is_free(lagging, delay), 0.5, 0.0)
    assert is_free(lagging, for_real) and not any(map(is_hit, lag * np.array([0.75, 1, 1.25])))
    assert not is_free(lagging, for_real - 0.01) and is_hit(1.25 * lag)


def test_an_uncertainty_grows_until_it_reaches_the_arm():
    planner, ball = Planner(ROBOT), Sphere(0.05, position=TIP + np.array([0.5, 0, 0]))
    planner.scene.add("ball", ball, uncertainty=Uncertainty(0.2, since=10))
    free, blocked = edge(lambda time: passes(planner, start_time=time), 0.0, 20.0, 16)
    assert first_hit(planner.scene, *with_rest(replace(SWING, start_time=free))) is None
    assert first_hit(planner.scene, *with_rest(replace(SWING, start_time=blocked + 0.01))) is not None
    with pytest.raises(PlanningError, match=r"within the uncertainty of ball at .* by the scene's clock"):
        planner.verify(SWING, start_time=blocked)
    planner.scene.add("ball", ball, uncertainty=Uncertainty(0.2, limit=0.1))
    assert passes(planner, start_time=1e6)


@pytest.mark.parametrize("name", ["demo", "crane", "tree"])
def test_the_tracks_of_another_robot_stay_near_its_bodies(request, name):
    robot, random, scene = arm(request, name), np.random.default_rng(0), Scene(ROBOT)
    motion = replace(wiggle(random, random_postures(robot)[:4]), joint_names=robot.joint_names, start_time=3.0)
    scene.add_robot("other", robot, motion)
    other, frames, errors = scene.moving["other"], np.empty((len(robot.kinematics.drives) + 2, 3, 4)), []
    for time in random.uniform(-0.1, motion.duration + 0.1, 200):
        place_bodies(robot.kinematics, oracle.curve(motion)(np.clip(time, 0, motion.duration)), frames)
        for body, (shape, knots) in zip(other._bodies, other.frames(), strict=True):
            corners = np.c_[[each.position for each in shape.shapes], np.ones(len(shape.shapes))]
            errors.append(np.linalg.norm(corners @ (frame_at(knots, 3 + time)[0][:3] - frames[body]).T, axis=1).max())
    assert ERROR / 100 < max(errors) < ERROR


def test_another_robot_is_proved_to_within_its_error():
    planner, times = Planner(ROBOT), np.linspace(0.3, 0.7, 200) * SWING.duration
    postures = SWING.at(times).position

    def is_free(distance):
        planner.scene.add_robot("other", ROBOT.placed((distance, 0, 0), (0, 0, 1, 0)), SWING)
        return passes(planner)

    free, blocked = edge(is_free, 3.0, 2 * TIP[0], 14)
    assert robots_hit(ROBOT, ROBOT.placed((free, 0, 0), (0, 0, 1, 0)), times, postures, postures) is None
    assert robots_hit(ROBOT, ROBOT.placed((blocked, 0, 0), (0, 0, 1, 0)), times, postures, postures, 3 * ERROR)


def test_the_slopes_of_the_clearances_agree_with_differences():
    random, scene = np.random.default_rng(0), Scene(ROBOT)
    track = Track([0, 1], TIP + np.array([[0.25, -0.2, 0], [0.2, 0.2, 0.1]]), random.normal(size=(2, 4)))
    scene.add("box", Box((0.1, 0.2, 0.1)), track=track, uncertainty=Uncertainty(0.03))
    traffic, points = scene.world().traffic, np.c_[ROBOT.home + random.normal(0, 0.1, (9, 7)), random.random(9)]

    def rows(points):
        return traffic.clearances(points[:, :-1].copy(), points[:, -1], 5.0)

    differences = [(rows(points + step)[0] - rows(points - step)[0]) / 2e-7 for step in 1e-7 * np.eye(8)]
    assert rows(points)[1] == pytest.approx(np.moveaxis(differences, 0, 2), abs=1e-4)
    assert np.abs(rows(points)[1][..., -1]).max() > 0.1
    assert scene.moving["box"].at(0.3).pose == pytest.approx(poses_of(scene.moving["box"], np.array([0.3]))[0])
