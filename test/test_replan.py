"""`replan`: the same answers and refusals as `plan`, without its search where the old solution serves."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest
from arms import PAN
from belts import DOWN, ROBOT, assert_follows, on_belt, tool

from tempopt_ros import AnyOf, Box, JointGoal, Pick, Planner, PlanningError, PoseGoal, Sphere, Tracking, Upright
from tempopt_ros.errors import Code
from tempopt_ros.files.trajectories import read_trajectory, write_trajectory
from tempopt_ros.planning import strategy

HOME = ROBOT.home
START, END = HOME - PAN, HOME + PAN
THERE = ROBOT.pose(END)[:3, 3]


@pytest.fixture
def planner():
    planner = Planner(ROBOT)
    planner.scene.add("post", Box((0.1, 0.1, 0.1), position=ROBOT.pose(HOME)[:3, 3]))
    planner.scene.add("part", Box((0.03, 0.03, 0.03), position=(0.3, 0.4, 0.2)))
    return planner


@pytest.fixture
def searches(monkeypatch):
    """One entry for each full search."""
    made, search = [], strategy._first_routes
    monkeypatch.setattr(strategy, "_first_routes", lambda *arguments: made.append(1) or search(*arguments))
    return made


def assert_goes_on(planner, old, time, new):
    assert np.array_equal([new.positions[0], new.velocities[0], new.accelerations[0]], old.at(time))
    assert new.start_time == pytest.approx(old.start_time + time)
    planner.verify(new)


GOALS = {
    "joints": lambda shift: JointGoal(END + shift),
    "pose": lambda shift: PoseGoal(THERE + shift, DOWN),
    "position": lambda shift: PoseGoal(THERE + shift, position_tolerance=0.02),
    "constrained": lambda shift: JointGoal(END + shift, constraints=[Upright(1.5)]),
    "via": lambda shift: [JointGoal(END + shift, dwell=0.2), JointGoal(END + 0.3)],
    "passed": lambda shift: JointGoal(END + shift, 0.3 * PAN),
    "any": lambda shift: AnyOf([JointGoal(END + 0.8 * PAN), JointGoal(END + shift)]),
    "pick": lambda shift: Pick("part", [PoseGoal((0.3 + shift, 0.4, 0.2), DOWN)]),
    "moving": lambda shift: on_belt((shift, 0.1, 0), dwell=0.2),
}


@pytest.mark.parametrize("share", [0.0, 0.25])
@pytest.mark.parametrize("kind", GOALS)
def test_a_goal_that_moves_a_little_needs_no_search(planner, searches, kind, share):
    old = planner.plan(START, GOALS[kind](0.0))
    time = share * old.visits[0].time
    new = planner.replan(old, time, goal := GOALS[kind](0.001))
    assert len(searches) == 1
    assert_goes_on(planner, old, time, new)
    assert new.duration == pytest.approx(old.duration - time, rel=0.04)
    assert new.choices == old.choices
    if kind == "moving":
        assert_follows(goal, new, new.visits[0].time)
    elif kind in ("joints", "pose"):
        reached = new.positions[-1] if kind == "joints" else tool(new, new.duration)[0]
        assert reached == pytest.approx((END if kind == "joints" else THERE) + 0.001, abs=1e-4)


def test_replanning_all_the_way_arrives_no_later(planner):
    motion = planner.plan(START, goal := JointGoal(END))
    first, elapsed = motion.duration, 0.0
    while motion.duration > 0.03:
        motion, elapsed = planner.replan(motion, 0.02, goal), elapsed + 0.02
        assert elapsed + motion.duration < 1.05 * first
    assert motion.positions[-1] == pytest.approx(END)


def test_the_via_points_that_are_left(planner, searches):
    old = planner.plan(END, [JointGoal(END + 0.3), JointGoal(END + 0.5 * PAN)])
    new = planner.replan(old, time := old.via_times[0] + 0.01, JointGoal(END + 0.501 * PAN))
    assert len(searches) == 1
    assert_goes_on(planner, old, time, new)


@pytest.mark.parametrize("change", ["far", "blocked", "file", "edited", "slower", "more goals", "ended"])
def test_where_the_old_solution_is_of_no_use(planner, tmp_path, change):
    old = planner.plan(START, JointGoal(END))
    time, goal, keywords = 0.1, [JointGoal(END)], {}
    if change == "far":
        goal = [JointGoal(START - 0.5 * PAN)]
    elif change == "blocked":
        planner.scene.add("more", Box((0.15, 0.15, 0.15), position=tool(old, 0.6 * old.duration)[0]))
    elif change == "file":
        write_trajectory(old, tmp_path / "old.json")
        old = read_trajectory(tmp_path / "old.json")
    elif change == "edited":
        old = replace(old, positions=old.positions - 0.1 * PAN)
    elif change == "slower":
        time, keywords = 0.3, {"velocity_scale": 0.2}
    elif change == "more goals":
        goal = [JointGoal(END + 0.1), *goal]
    else:
        time = old.duration + 1
    new = planner.replan(old, time, goal, **keywords)
    assert_goes_on(planner, old, time, new)
    assert new.positions[-1] == pytest.approx(goal[-1].positions)


def test_a_pickled_trajectory_and_a_lagging_arm(searches):
    planner = Planner(ROBOT, tracking=Tracking(lag=0.02))
    old = pickle.loads(pickle.dumps(planner.plan(START, JointGoal(END))))
    assert_goes_on(planner, old, 0.2, planner.replan(old, 0.2, JointGoal(END + 0.001)))
    assert len(searches) == 1


@pytest.mark.parametrize("tracking", [None, Tracking(lag=0.03)])
@pytest.mark.parametrize("keywords", [{}, {"dwell": 0.2}, {"accuracy": 0.001}, {"time": 3.0}])
def test_a_millimetre_needs_no_optimiser(planner, monkeypatch, tracking, keywords):
    planner, goal = planner.with_tracking(tracking), PoseGoal(THERE, DOWN, **keywords)
    motion = planner.plan(START, goal)
    monkeypatch.setattr(strategy, "optimise", None)
    goal = replace(goal, position=np.add(THERE, (0, 0, 0.0005)), time=goal.time and goal.time - 0.1)
    new = planner.replan(motion, 0.1, goal)
    assert_goes_on(planner, motion, 0.1, new)
    assert tool(new, new.duration)[0] == pytest.approx(goal.position, abs=1e-4)
    assert new.duration == pytest.approx(motion.duration - 0.1, rel=1e-6 if goal.time else 0.01)
    if tracking and goal.accuracy:
        assert np.linalg.norm(ROBOT.pose(new.expected(new.duration))[:3, 3] - goal.position) < goal.accuracy


@pytest.mark.parametrize("before", [{"time": 6.0}, {"dwell": 3.0}])
def test_the_pace_of_an_old_goal_is_not_kept(planner, before):
    old = planner.plan(START, JointGoal(END, **before))
    assert planner.replan(old, 0.1, JointGoal(END)).duration < old.duration - 2


@pytest.mark.parametrize("before", [{"velocity_scale": 0.05}, {"velocity_scale": 0.15}, {"duration": 15.0}])
@pytest.mark.parametrize("seed", range(4))
def test_a_motion_that_may_speed_up_is_as_quick_as_a_fresh_one(before, seed):
    planner, random = Planner(ROBOT), np.random.default_rng(seed)
    start, via, goal = HOME + random.uniform(-0.5, 0.5, (3, len(HOME))) + np.outer([-1, 1, 0], PAN)
    old = planner.plan(start, steps := [JointGoal(via), JointGoal(goal)], **before)
    q, v, a = old.at(time := 0.7 * old.via_times[0])
    afresh = planner.plan(q, steps, start_velocity=v, start_acceleration=a)
    assert planner.replan(old, time, steps).duration <= afresh.duration


def test_refusals(planner):
    old = planner.plan(START, goal := JointGoal(END))
    for arguments, words in [
        ((old, -1, goal), "0 or more"),
        ((old, np.nan, goal), "finite"),
        ((old, "soon", goal), "a number"),
        ((None, 0.1, goal), "Trajectory"),
        ((old, 0.1, None), "must be a JointGoal"),
    ]:
        with pytest.raises(PlanningError, match=words):
            planner.replan(*arguments)
    planner.scene.add("lid", Box((0.15, 0.15, 0.15), position=THERE))
    with pytest.raises(PlanningError, match="touches lid"):
        planner.replan(old, 0.1, goal)


@pytest.mark.parametrize(("period", "dwell"), [(0.01, 0.3), (0.033, 0.3), (0.033, 0.0)])
def test_a_stream_of_goals_on_a_circle_is_followed(searches, period, dwell):
    def place(time):
        return np.array([0.4 + 0.15 * np.cos(1.3 * time), 0.15 * np.sin(1.3 * time), 0.3])

    def goal(time):
        velocity = (place(time + 1e-4) - place(time - 1e-4)) / 2e-4
        return PoseGoal(place(time) + random.normal(0, 1e-4, 3) - time * velocity, DOWN, velocity=velocity, dwell=dwell)

    random, planner = np.random.default_rng(0), Planner(ROBOT)
    motion = planner.plan(planner.ik(PoseGoal((0.5, 0.0, 0.35), DOWN))[0], goal(0.0))
    for time in np.arange(period, 1.6, period):
        before = len(searches)
        old, motion = motion, planner.replan(motion, period, latest := goal(time))
        assert_goes_on(planner, old, period, motion)
        if time > 1:
            assert len(searches) == before
            assert np.linalg.norm(tool(motion, 0.0)[0] - place(time)) < 0.002
    assert_follows(latest, motion, motion.visits[0].time)


def test_following_a_stream_stops_short_of_a_wall():
    planner = Planner(ROBOT)
    planner.scene.add("wall", Box((4.0, 0.02, 4.0), position=(0.0, 0.2, 0.0)))
    motion = planner.plan(HOME, goal := on_belt(dwell=0.2))
    with pytest.raises(PlanningError):
        for _ in range(100):
            old, motion = motion, planner.replan(motion, 0.05, goal)
            assert_goes_on(planner, old, 0.05, motion)
    assert -0.1 < tool(motion, motion.duration)[0, 1] < 0.19


def test_a_higher_scale_is_used_at_once(planner):
    old = planner.plan(START, goal := JointGoal(END), velocity_scale=0.2)
    assert planner.replan(old, 0.1, goal).duration < 0.6 * old.duration


def test_a_goal_that_creeps_costs_no_time(planner):
    motion = planner.plan(START, JointGoal(END))
    first = motion.duration
    for count in range(1, 41):
        old, motion = motion, planner.replan(motion, 0.01, goal := JointGoal(END + 0.001 * (count % 2)))
        assert_goes_on(planner, old, 0.01, motion)
        assert np.array_equal(motion.positions[-1], goal.positions)
    assert 0.4 + motion.duration < 1.02 * first


def test_catching_up_is_proved_clear_at_its_own_start_time():
    planner = Planner(ROBOT)
    label = PoseGoal((0.45, -0.6, 0.2), DOWN, velocity=(0, 0.1, 0), dwell=0.5)
    old = planner.plan(HOME, label, start_time=4.0)
    time = old.visits[0].time + 0.1
    free = planner.replan(old, time, label)
    # A ball that is far away at time 0, and falls through the tool while that follows.
    hit = ROBOT.pose(free.at(0.3).position)[:3, 3]
    planner.scene.add("ball", Sphere(0.05, position=hit), velocity=(0, 0, -2.0), time=free.start_time + 0.3)
    with pytest.raises(PlanningError, match="ball"):
        planner.verify(free)
    try:
        new = planner.replan(old, time, label)
    except PlanningError as refusal:
        assert "ball" in str(refusal)
    else:
        planner.verify(new)


def test_a_cancelled_request_does_not_catch_up_with_its_target():
    planner, cancel = Planner(ROBOT), threading.Event()
    motion = planner.plan(HOME, goal := on_belt(dwell=1.0))
    cancel.set()
    with pytest.raises(PlanningError, match="cancelled"):
        planner.replan(motion, motion.visits[0].time + 0.1, goal, cancel=cancel)


def test_a_timeout_of_the_fresh_search_leaves_the_old_way_with_a_note(monkeypatch):
    def time_out(*_):
        raise PlanningError(Code.TIMEOUT, "the timeout ran out")

    old = (planner := Planner(ROBOT)).plan(START, goal := JointGoal(END))
    monkeypatch.setattr(strategy, "keeps_pace", lambda *_: False)
    monkeypatch.setattr(strategy, "_solution", time_out)
    assert "timeout" in planner.replan(old, 0.1, goal).notes[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_goal_that_comes_nearer_during_full_braking_is_overshot_and_met(seed):
    random = np.random.default_rng(seed)
    planner, ratios = Planner(ROBOT), []
    for _ in range(10):
        way = random.uniform(-0.4, 0.4, 7)
        old = planner.plan(HOME, JointGoal(HOME + way), acceleration_scale=0.3)
        time, nearer = random.uniform(0.5, 0.8) * old.duration, HOME + (1 - 10 ** random.uniform(-3, -1.5)) * way
        new = planner.replan(old, time, JointGoal(nearer), acceleration_scale=0.3)
        assert_goes_on(planner, old, time, new)
        assert np.allclose(new.positions[-1], nearer)
        ratios.append(new.duration / (old.duration - time))
    assert max(ratios) < 2.5
