"""Arcs, contours, accuracies and free orders on moving targets."""

import re
from dataclasses import replace

import numpy as np
import pytest
from arms import vendor_arm
from belts import BELT, DOWN, PART, ROBOT, assert_follows, on_belt, seen_from, tool

from tempopt_ros import AnyOrder, Box, Follow, JointGoal, Pick, Place, Planner, PlanningError, PoseGoal, Tracking
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.planning import latest_start, strategy
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.request import Conditions, problem_to_goals
from tempopt_ros.planning.search import meetings
from tempopt_ros.planning.starts import start_state
from tempopt_ros.verify.request import check_request

HOME = ROBOT.home
RADIUS = 0.04
CENTRE = np.array([RADIUS, 0, 0])  # from the part
LAGGING = Tracking(lag=0.03)


@pytest.fixture
def planner():
    return Planner(ROBOT, timeout=600)


def on_circle(angle, radius=RADIUS):
    return radius * np.array([1 - np.cos(angle), np.sin(angle), 0])


def half_circle(side=1, **keywords):
    return [on_belt(), on_belt(2 * CENTRE, arc=PART + on_circle(side * np.pi / 2), **keywords)]


def circle(radius=RADIUS, **keywords):
    return Follow([on_belt(on_circle(angle, radius)) for angle in np.linspace(0, 2 * np.pi, 25)], **keywords)


def assert_on_circle(offsets, sweep):
    x, y, z = (offsets - CENTRE).T
    assert np.hypot(np.hypot(x, y) - RADIUS, z).max() < 1e-3
    angles = np.unwrap(np.arctan2(y, -x))
    assert angles[-1] - angles[0] == pytest.approx(sweep, abs=0.03)


@pytest.mark.parametrize(("side", "keywords"), [(1, {}), (-1, {"dwell": 0.2}), (1, {"time": 2.0})])
def test_an_arc_is_round_as_seen_from_its_target(planner, side, keywords):
    steps = half_circle(side, **keywords)
    motion = planner.plan(HOME, steps, start_time=0.2)
    begin, end = (visit.time for visit in motion.visits)
    assert_on_circle(seen_from(on_belt(), motion, begin, end), side * np.pi)
    assert_follows(steps[-1], motion, end)
    assert end == pytest.approx(keywords.get("time", end))


@pytest.mark.parametrize("speed", [None, 0.2])
def test_a_contour_goes_with_its_target_and_has_its_speed_on_it(planner, speed):
    motion = planner.plan(HOME, circle(speed=speed, dwell=0.1), start_time=-0.5)
    begin, end = (visit.time for visit in motion.visits)
    offsets = seen_from(on_belt(), motion, begin, end)
    assert_on_circle(offsets, 2 * np.pi)
    assert_follows(on_belt(), motion, end, dwell=0.1)
    if speed:
        speeds = np.linalg.norm(np.diff(offsets, axis=0), axis=1) * (len(offsets) - 1) / (end - begin)
        assert speeds[30:-30] == pytest.approx(speed, rel=0.05)


@pytest.mark.parametrize(
    ("asked", "other"),
    [(half_circle(), half_circle(-1)), (circle(), circle(RADIUS + 0.002)), (circle(speed=0.2), circle(speed=0.23))],
)
def test_the_verifier_tells_another_path_between_the_same_ends(planner, asked, other):
    def problem(steps):
        conditions = Conditions(planner._cell(None), planner.options, MoveOptions(), ())
        return problem_to_goals(conditions, start_state(ROBOT, HOME, None, None), steps)

    _, motion = strategy.solve(problem(asked), Budget.from_now(600))
    assert check_request(motion, problem(asked)) is None
    assert re.search("arc|path", str(check_request(motion, problem(other))))


def test_a_contour_that_outlasts_the_reach_is_refused(planner):
    with pytest.raises(PlanningError, match="path of the goal moves out of reach"):
        planner.plan(HOME, circle(speed=0.02))


def test_the_real_tool_meets_its_accuracy(planner):
    goal = on_belt(accuracy=0.004, dwell=0.2)
    motion = planner.with_tracking(LAGGING).plan(HOME, goal)
    real, step, misses = HOME.copy(), 1e-3, []
    for time in np.arange(0, motion.visits[0].time + goal.dwell, step):
        real += (motion.at(time + step / 2).position - real) * (1 - np.exp(-step / 0.03))
        if time > motion.visits[0].time:
            misses.append(ROBOT.pose(real)[:3, 3] - PART - (time + step) * BELT)
    assert np.linalg.norm(misses, axis=1).max() < 1e-3
    with pytest.raises(PlanningError, match="smaller spread or a slower target"):
        planner.with_tracking(LAGGING).plan(HOME, replace(goal, accuracy=0.0005))


@pytest.mark.parametrize("tracking", [None, LAGGING])
def test_targets_in_any_order_are_met_as_they_come(planner, tracking):
    goals = [on_belt((0, y, 0), dwell=0.1) for y in (-2.0, 0.0, -1.0)]
    motion = planner.with_tracking(tracking).plan(HOME, AnyOrder(goals))
    assert motion.orders == ((1, 2, 0),)
    assert motion.tied_to_time
    for index, visit in zip(motion.orders[0], motion.visits, strict=True):
        there = goals[index].position + (visit.time + motion.lead) * BELT
        assert tool(motion, visit.time)[0] == pytest.approx(there, abs=1e-3)


@pytest.mark.parametrize(("offset", "order"), [(-1.5, (1, 0)), (0.45, (0, 1))])
def test_what_stands_still_is_done_while_there_is_time(planner, offset, order):
    motion = planner.plan(HOME, AnyOrder([on_belt((0, offset, 0)), JointGoal(HOME, dwell=2.0)]))
    assert motion.orders == (order,)


def test_parts_are_picked_in_any_order(planner):
    cycles = []
    for name, y in ("late", -1.2), ("soon", -0.4):
        planner.scene.add(name, Box((0.03, 0.03, 0.04), position=(0.45, y, 0.1)), velocity=BELT)
        slot = PoseGoal((0.1 * len(cycles), 0.5, 0.1), (0, 0, 0, 1))
        cycles.append([Pick(name, [PoseGoal((0.45, y, 0.1), DOWN, velocity=BELT)]), Place(name, [slot])])
    motion = planner.plan(HOME, AnyOrder(cycles))
    assert [name for _, kind, name in motion.events if kind == "grip"] == ["soon", "late"]
    planner.verify(motion)


def test_targets_in_any_order_that_have_gone_are_refused_with_the_latest_start(planner):
    goals = AnyOrder([on_belt((0, -0.2, 0)), on_belt()])
    with pytest.raises(PlanningError, match="latest start_time") as refusal:
        planner.plan(HOME, goals, start_time=6.0)
    latest = float(str(refusal.value).split()[-2])
    assert planner.plan(HOME, goals, start_time=latest).orders == ((1, 0),)


def test_four_joints_follow_a_position_but_cannot_hold_a_part(shared):
    robot = vendor_arm(shared, "open_manipulator_x")
    planner, goal = Planner(robot, timeout=600), PoseGoal((0.2, -0.1, 0.1), velocity=(0, 0.05, 0))
    (start, *_), following = planner.ik(PoseGoal((0.2, 0, 0.15))), replace(goal, dwell=0.3)
    motion = planner.plan(start, following)
    assert_follows(following, motion, motion.visits[0].time, robot)
    planner.scene.add("part", Box((0.02, 0.02, 0.02), position=(0.2, -0.1, 0.0)), velocity=goal.velocity)
    with pytest.raises(PlanningError, match="the joints cannot move the tool so"):
        planner.plan(start, Pick("part", [goal], approach=0, dwell=0.2))


def test_an_arc_that_outlasts_the_reach_is_not_carried_there(planner, monkeypatch):
    monkeypatch.setattr(meetings, "carried", None)
    monkeypatch.setattr(latest_start, "HEAD_STARTS", ())
    with pytest.raises(PlanningError, match="path of step 2 moves out of reach"):
        planner.plan(HOME, half_circle(velocity_scale=0.001), start_time=1.5)


def test_no_order_is_refused_twice(planner, monkeypatch):
    planned, solve = [], strategy.solve
    monkeypatch.setattr(strategy, "solve", lambda *arguments: planned.append(1) or solve(*arguments))
    with pytest.raises(PlanningError, match="no order was found"):
        planner.plan(HOME, AnyOrder([on_belt(), on_belt((3, 0, 0))]))
    assert len(planned) == 2
