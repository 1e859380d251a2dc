"""Goals that move, and joint goals that are passed at given velocities."""

import re
from dataclasses import replace

import numpy as np
import pytest
from arms import PAN, one_joint
from belts import BELT, DOWN, PART, ROBOT, assert_follows, on_belt, seen_from, tool
from twins import HANDS, READY, twins

from tempopt_ros import (
    AllOf,
    AnyOf,
    Box,
    Event,
    Follow,
    Hold,
    JointGoal,
    Planner,
    PlanningError,
    PoseGoal,
    Shift,
    Tool,
    Track,
    Upright,
)
from tempopt_ros.files.tasks import read_task, write_task
from tempopt_ros.files.trajectories import is_own_trajectory, read_trajectory, write_trajectory
from tempopt_ros.model.options import MoveOptions
from tempopt_ros.model.splicing import section
from tempopt_ros.planning import strategy
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.request import Conditions, problem_to_goals
from tempopt_ros.planning.solve import optimiser
from tempopt_ros.planning.starts import start_state
from tempopt_ros.verify.request import check_request

HOME = ROBOT.home


@pytest.fixture
def planner():
    return Planner(ROBOT)


def met(motion, index=-1):
    return motion.visits[index].time


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"dwell": 1.5},
        {"dwell": 1e-4},
        {"free_spin": True, "dwell": 0.3},
        {"orientation": None},
        {"orientation": None, "dwell": 0.5},
        {"velocity": (0.0, 0.0, -0.05), "dwell": 0.5},
        {"velocity": (1e-6, 0.0, 0.0), "dwell": 0.5},
        {"velocity": (0.0, 0.01, 0.0), "dwell": 40.0},
        {"velocity_scale": 0.5, "max_tool_speed": 0.6, "dwell": 0.2},
    ],
    ids=str,
)
def test_a_target_is_met_at_its_velocity_and_followed(planner, keywords):
    goal = on_belt(**keywords)
    motion = planner.plan(HOME, goal)
    assert_follows(goal, motion, met(motion))
    assert (motion.via_times, len(motion.visits)) == ((), 1)
    planner.verify(motion)


def test_the_meeting_is_the_earliest(planner):
    time = met(planner.plan(HOME, on_belt()))
    with pytest.raises(PlanningError, match="cannot be reached by"):
        planner.plan(HOME, on_belt(time=0.97 * time))


@pytest.mark.parametrize(("time", "expected"), [(2.0, 2.0), ((1.8, 2.5), 1.8)])
def test_a_meeting_keeps_its_time(planner, time, expected):
    motion = planner.plan(HOME, goal := on_belt(time=time, dwell=0.2))
    assert met(motion) == pytest.approx(expected, abs=0.01)
    assert_follows(goal, motion, met(motion))


def test_a_fixed_duration_includes_the_braking(planner):
    motion = planner.plan(HOME, goal := on_belt(dwell=0.2), duration=6.0)
    assert motion.duration == pytest.approx(6.0)
    assert_follows(goal, motion, met(motion))


@pytest.mark.parametrize("start_time", [0.5, -30.0, 1.7e9])
def test_start_time_is_by_the_targets_clock(planner, start_time):
    goal = on_belt(-BELT * start_time * (start_time > 1e9), dwell=0.2)
    motion = planner.plan(HOME, goal, start_time=start_time)
    assert motion.start_time == start_time
    assert_follows(goal, motion, met(motion))


def test_a_distant_target_is_awaited_without_wandering(planner):
    motion = planner.plan(HOME, goal := on_belt((0, -5, 0), dwell=0.2))
    assert_follows(goal, motion, met(motion))
    way = np.abs(np.diff(motion.positions, axis=0)).sum(axis=0)
    assert (way < np.abs(motion.positions[-1] - HOME) + 1.5).all()
    with pytest.raises(PlanningError):
        planner.plan(HOME, replace(goal, time=0.98 * met(motion)))


@pytest.mark.parametrize("start_time", [3.5, 100.0])
def test_a_target_that_leaves_is_refused_with_the_latest_start(planner, start_time):
    goal = on_belt(dwell=0.5)
    with pytest.raises(PlanningError, match="leaves the workspace") as refusal:
        planner.plan(HOME, goal, start_time=start_time)
    latest = float(re.search(r"latest start_time that would do is (\S+) s", str(refusal.value))[1])
    motion = planner.plan(HOME, goal, start_time=latest)
    assert_follows(goal, motion, met(motion))
    with pytest.raises(PlanningError, match="latest start_time"):
        planner.plan(HOME, goal, start_time=latest + 0.3)


def test_shifts_after_a_target_are_straight_in_its_frame(planner):
    above, below = on_belt((0, 0, 0.1)), on_belt(line=True, dwell=0.2)
    motion = planner.plan(HOME, [above, below, Event("there"), Shift((0, 0, 0.1)), JointGoal(HOME)])
    first, second, _, lifted = motion.via_times
    assert_follows(below, motion, second)
    offsets = seen_from(below, motion, first, lifted)
    assert np.linalg.norm(offsets[:, :2], axis=1).max() < 1e-3
    assert offsets[[0, -1], 2] == pytest.approx(0.1, abs=1e-3)
    assert motion.events[0].time == pytest.approx(second + 0.2, abs=1e-4)
    assert motion.positions[-1] == pytest.approx(HOME)


def test_alternatives_may_move_or_stand(planner):
    never = PoseGoal((3.0, 0.0, 0.2), DOWN, velocity=BELT)
    late, near = on_belt((0, -2, 0)), on_belt()
    motion = planner.plan(HOME, [AnyOf([never, late, near]), Shift((0, 0, 0.05))])
    assert motion.choices == (2, 0)
    assert_follows(near, motion, motion.via_times[0])
    standing = PoseGoal(PART, DOWN)
    motion = planner.plan(HOME, [AnyOf([late, standing]), Shift((0, 0, 0.05))])
    assert tool(motion, motion.duration)[0] == pytest.approx(np.add(PART, (0, 0, 0.05)), abs=1e-3)


def test_targets_on_two_belts_and_a_via_point(planner):
    first, second = on_belt(dwell=0.1), PoseGoal((-0.5, 0.45, 0.3), DOWN, velocity=(0.15, 0, 0), dwell=0.1)
    motion = planner.plan(HOME, second, [JointGoal(HOME - 0.3 * PAN, dwell=0.2), first])
    assert_follows(first, motion, motion.via_times[1])
    assert_follows(second, motion, met(motion))


@pytest.mark.parametrize(
    "after",
    [
        Event("go on", wait=True),
        PoseGoal((0.4, 0.0, 0.4), DOWN, line=True),
        JointGoal({ROBOT.joint_names[0]: 1.0}),
        JointGoal(HOME, constraints=[Upright(2.5)]),
        PoseGoal((0.4, 0.0, 0.4), constraints=[Hold([ROBOT.joint_names[2]])]),
    ],
    ids=["wait", "line", "one joint", "upright", "hold"],
)
def test_any_step_may_follow_a_target(planner, after):
    motion = planner.plan(HOME, [goal := on_belt(), after])
    assert_follows(goal, motion, motion.via_times[0])
    planner.verify(motion)


def test_a_tool_a_frame_and_a_constraint():
    robot = ROBOT.with_tool(Tool((0, 0, 0.1))).placed((0, 0, 0.1), (0, 0, 0.2, 1))
    planner = Planner(robot)
    start = planner.ik(PoseGoal((0.3, 0.3, 0.4), DOWN))[0]
    motion = planner.plan(start, goal := on_belt(dwell=0.3), max_tilt=0.05)
    assert_follows(goal, motion, met(motion), robot)
    axes = robot.fixed_frame(ROBOT.root)
    local = PoseGoal(axes[:3, :3].T @ (PART - axes[:3, 3]), velocity=axes[:3, :3].T @ BELT, frame=ROBOT.root)
    motion = planner.plan(start, local)
    assert_follows(on_belt(), motion, met(motion), robot)


def test_the_way_and_the_braking_go_round_obstacles(planner):
    free = planner.plan(HOME + PAN, goal := on_belt(dwell=0.2))
    planner.scene.add("post", Box((0.08, 0.08, 0.08), position=tool(free, met(free) / 2)[0]))
    motion = planner.plan(HOME + PAN, goal)
    assert_follows(goal, motion, met(motion))
    planner.verify(motion)
    with pytest.raises(PlanningError, match="post"):
        planner.verify(free)


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9, 1.2])
def test_a_moving_start(planner, share):
    first = planner.plan(HOME, goal := on_belt(dwell=0.5))
    time = share * met(first)
    q, v, a = first.at(time)
    motion = planner.plan(q, goal, start_velocity=v, start_acceleration=a, start_time=time)
    assert_follows(goal, motion, met(motion))
    assert time + met(motion) < max(1.05 * met(first), time + 0.1)


def test_one_of_two_arms_follows_while_the_other_stays():
    robot, start = twins(group="arms"), np.array(READY * 2)
    hand = HANDS[1]
    goal = PoseGoal(robot.pose(start, hand)[:3, 3] - (0, 0.1, 0.1), velocity=(0, 0.1, 0), link=hand, dwell=0.3)
    motion = Planner(robot).plan(start, goal)
    assert_follows(goal, motion, met(motion), robot)
    assert np.ptp(tool(motion, motion.times, robot, HANDS[0]), axis=0).max() < 1e-3


@pytest.mark.parametrize("velocity", [0.5, -1.0, 1.0, 1e-5])
def test_a_joint_goal_is_passed_at_its_velocity_as_soon_as_can_be(velocity):
    motion = Planner(one_joint(1.0, 2.0, 1000.0)).plan([0.0], JointGoal([2.0], [velocity]))
    assert np.concatenate(motion.at(met(motion))[:2]) == pytest.approx([2.0, velocity], abs=5e-4)
    assert met(motion) == pytest.approx(2.25 + (1 - velocity) ** 2 / 4, rel=0.05)
    assert motion.velocities[-1] == 0
    assert not motion.tied_to_time


@pytest.mark.parametrize("time", [None, 8.0])
def test_via_points_with_velocities(planner, time):
    by_name = {ROBOT.joint_names[1]: 0.4}
    steps = [JointGoal(HOME, 0.5 * PAN, time=time), JointGoal(HOME + PAN, by_name), JointGoal(HOME, 0 * PAN)]
    motion = planner.plan(HOME, steps)
    assert motion.at(motion.via_times).velocity == pytest.approx(np.array([0.5 * PAN, 0.4 * np.eye(7)[1]]), abs=1e-4)
    assert np.abs(motion.positions - HOME).max() < 1.2


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (lambda: on_belt(velocity=(np.nan, 0, 0)), "finite"),
        (lambda: on_belt(velocity=0.2), "3 numbers"),
        (lambda: on_belt(velocity="fast"), "3 numbers"),
        (lambda: on_belt(velocity=(1e9, 0, 0)), "over 100"),
        (lambda: on_belt(velocity=(0, 20, 0)), "cannot be followed|within reach"),
        (lambda: on_belt((3, 0, 0)), "within reach"),
        (lambda: on_belt(arc=(0, 0, 0)), "arc to the goal is in its moving frame"),
        (lambda: on_belt(max_tool_speed=0.1), "max_tool_speed"),
        (lambda: [JointGoal(HOME + PAN), on_belt(line=True)], "same velocity"),
        (lambda: AllOf([on_belt()]), "has a velocity"),
        (lambda: Follow([on_belt(), on_belt(velocity=None)]), "all need the same"),
        (lambda: JointGoal(HOME, 100 * PAN), "past its limit"),
        (lambda: JointGoal(HOME, [1.0]), "7 numbers"),
        (lambda: JointGoal(HOME, {"nothing": 1.0}), "nothing"),
        (lambda: JointGoal(HOME, PAN, dwell=1), "stop or a dwell"),
        (lambda: JointGoal({ROBOT.joint_names[1]: ROBOT.limits.upper[1]}, np.eye(7)[1]), "brak"),
    ],
)
def test_refusals(planner, steps, words):
    with pytest.raises(PlanningError, match=words):
        planner.plan(HOME, steps())


@pytest.mark.parametrize(
    "changes",
    [{"position": PART + 0.002}, {"velocity": 1.01 * BELT}, {"dwell": 0.6}, {"start_time": 0.01}],
    ids=lambda changes: next(iter(changes)),
)
def test_the_verifier_judges_by_the_request(planner, changes):
    def problem(start_time=0.0, **keywords):
        conditions = Conditions(planner._cell(None), planner.options, MoveOptions(start_time=start_time), ())
        return problem_to_goals(conditions, start_state(ROBOT, HOME, None, None), replace(goal, **keywords))

    goal = on_belt(dwell=0.5)
    _, motion = strategy.solve(problem(), Budget.from_now(10))
    assert check_request(motion, problem()) is None
    assert check_request(motion, problem(**changes))
    inside = motion.times.searchsorted(np.mean(motion.via_times))
    motion.velocities[inside] *= 1.3
    assert check_request(replace(motion), problem())


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_files_keep_the_clock(planner, tmp_path, suffix):
    task = {"goal": [JointGoal(HOME + PAN, {ROBOT.joint_names[0]: 0.1}), on_belt(dwell=0.1)], "start_time": -1.5}
    motion = planner.plan(HOME, **read_task(write_task(task), ROBOT))
    assert_follows(task["goal"][1], motion, met(motion))
    write_trajectory(motion, path := tmp_path / f"motion.{suffix}")
    assert is_own_trajectory(path)
    again = read_trajectory(path)
    assert (again.start_time, again.tied_to_time) == (-1.5, True)
    part = section(again, 0.5, 1.0)
    assert (part.start_time, part.tied_to_time) == (-1.0, True)


def test_markers_do_not_make_the_tool_rest_on_the_target(planner):
    one, two = (
        planner.plan(HOME, [on_belt(), Shift((0, 0, 0.1)), *[Event("up")] * n, JointGoal(HOME)]) for n in (1, 2)
    )
    assert two.duration == pytest.approx(one.duration, rel=0.005)


def test_the_latest_start_allows_for_a_track_that_has_not_ended_by_then(planner):
    """The shutter covers the start until 4 s, when the target is gone."""
    shut = ROBOT.pose(HOME)[:3, 3]
    planner.scene.add("shutter", Box((0.3, 0.3, 0.3)), track=Track([4, 5], [shut, shut + np.array([0, 0, 2])]))
    with pytest.raises(PlanningError) as refusal:
        planner.plan(HOME, on_belt(), start_time=8.0)
    assert "latest start_time" not in str(refusal.value)
    planner.scene.add("shutter", Box((0.3, 0.3, 0.3)), track=Track([4, 5], [(2, 0, 1), (2, 0, 2)]))
    with pytest.raises(PlanningError, match="latest start_time") as refusal:
        planner.plan(HOME, on_belt(), start_time=8.0)
    assert planner.plan(HOME, on_belt(), start_time=float(str(refusal.value).split()[-2])).tied_to_time


def test_giving_up_on_later_meetings_changes_no_result(planner, monkeypatch):
    starts = HOME + np.random.default_rng(0).uniform(-0.6, 0.6, (5, len(HOME)))
    verified, check = [], optimiser.check_request
    monkeypatch.setattr(optimiser, "check_request", lambda *arguments: verified.append(1) or check(*arguments))
    times = [met(planner.plan(start, on_belt())) for start in starts]
    few = len(verified)
    monkeypatch.setattr(optimiser, "_check_meeting", lambda *_: None)
    assert [met(planner.plan(start, on_belt())) for start in starts] == pytest.approx(times, rel=1e-3)
    assert len(verified) - few > few
