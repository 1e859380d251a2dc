"""Changes of the scene, streams of goals and stops, as they meet a moving arm."""

import numpy as np
import pytest
from arms import PAN
from rig import Rig
from scipy.spatial import KDTree

from tempopt_ros import JointGoal, Robot, Sphere
from tempopt_ros.collision.allowed import AllowedCollisions
from tempopt_ros.execution.driver import Phase
from tempopt_ros.execution.requests import Request

DEMO = Robot.demo()
both_sources = pytest.mark.parametrize("controller_state", [False, True])


def ball_at(pan):
    return lambda scene: scene.add(
        "ball", Sphere(0.03, position=DEMO.pose(DEMO.home + pan * PAN)[:3, 3] + (0, 0, 0.06))
    )


def under_way(via=(), **options):
    rig = Rig(DEMO, DEMO.home - PAN, **{"velocity_scale": 0.5, "acceleration_scale": 0.5, **options})
    outcomes = rig.move(DEMO.home + 2.5 * PAN, via=via)
    rig.run(0.5)
    return rig, outcomes


def untouched(rig):
    world = rig.planner.scene.world()
    return not any(world.contact(command) for command in rig.commands[::10])


@both_sources
@pytest.mark.parametrize("slow", ["reading", "checking"])
def test_the_arm_brakes_while_an_obstacle_cannot_be_checked_and_keeps_clear_of_it(controller_state, slow):
    rig, outcomes = under_way(controller_state=controller_state)
    rig.checking = 2.0 * (slow == "checking")
    rig.change_scene(ball_at(0.3), taking=2.0 * (slow == "reading"))
    rig.run(0.125)
    assert len(rig.sent) == 2
    outcome = rig.outcome(outcomes)
    assert outcome.code == "collision" and "ball" in outcome.message and "cannot be avoided" not in outcome.message
    assert untouched(rig)
    rig.assert_smooth()


@both_sources
def test_it_goes_on_along_its_path_once_the_change_proves_harmless(controller_state):
    corner = DEMO.home + PAN + 0.3 * np.eye(7)[2]
    rig, outcomes = under_way([JointGoal(corner, dwell=0.2)], controller_state=controller_state)
    for _ in range(2):
        rig.change_scene(ball_at(-2.5), taking=1.0)
        rig.run(0.9)
        assert rig.commander.phase is Phase.WAITING and not outcomes
        rig.run(0.6)
    outcome = rig.outcome(outcomes)
    assert outcome.success and rig.arm.position[0] == pytest.approx(2.5, abs=1e-4)
    path = KDTree(outcome.trajectory.at(np.arange(0, outcome.trajectory.duration, 5e-5)).position)
    assert path.query(rig.commands)[0].max() < 1e-4
    assert (np.abs(rig.commands - corner).max(axis=1) < 1e-6).sum() >= 200
    times = [progress.time for progress in rig.feedback]
    assert times == sorted(times)
    rig.assert_smooth()


@pytest.mark.parametrize("event", ["stop", "goal"])
def test_an_arm_that_waits_for_its_scene_obeys_a_stop_or_a_newer_goal(event):
    rig, outcomes = under_way()
    rig.change_scene(ball_at(-2.5), taking=1.5)
    rig.run(1.0)
    waited = rig.arm.position[0]
    rig.commander.stop() if event == "stop" else rig.arrive(DEMO.home - PAN)
    assert rig.outcome(outcomes).code == {"stop": "stopped", "goal": "preempted"}[event]
    rig.run(1.0)
    assert max(command[0] for command in rig.commands) == pytest.approx(waited, abs=1e-6)


def test_collisions_that_a_request_allows_hold_through_scene_changes_and_for_it_alone():
    rig, goal = Rig(DEMO), DEMO.home + PAN
    rig.planner.scene.add("curtain", Sphere(0.1, position=DEMO.pose(goal)[:3, 3]))
    outcomes = rig.move(JointGoal(goal), allowed=AllowedCollisions(defaults={"curtain": True}))
    rig.run(0.2)
    rig.change_scene(ball_at(-2.5), taking=1.0)
    assert rig.outcome(outcomes).success and rig.arm.position == pytest.approx(goal, abs=1e-4)
    assert rig.outcome(rig.move(JointGoal(DEMO.home))).code == "start_in_collision"


def test_quick_changes_do_not_disturb_a_motion():
    rig, outcomes = under_way()
    while not outcomes:
        rig.change_scene(ball_at(-2.5), taking=0.005)
        rig.run(0.033)
    assert outcomes[0].success and len(rig.sent) == 1


def test_a_stop_needs_no_scene(monkeypatch):
    rig, outcomes = under_way()
    monkeypatch.setattr(rig.planner.scene, "world", lambda *_, **__: pytest.fail("the scene was asked for"))
    monkeypatch.setattr(rig.commander._scene, "step", lambda: None)
    assert rig.commander.stop().success and len(rig.sent) == 2
    assert rig.outcome(outcomes).code == "stopped"


@pytest.mark.parametrize("code", ["internal_error", "not_ready"])
def test_a_check_that_fails_or_an_object_that_was_refused_brakes_the_arm(monkeypatch, code):
    rig, outcomes = under_way()
    if code == "internal_error":
        monkeypatch.setattr(rig.planner, "verify", lambda *_: 1 / 0)
        rig.change_scene(ball_at(-2.5))
    else:
        rig.change_scene(lambda scene: scene.mark_unreadable("crate", "its frame is unknown"))
    outcome = rig.outcome(outcomes)
    assert outcome.code == code and ("crate" in outcome.message) == (code == "not_ready") and rig.arm.position[0] < 0
    rig.assert_smooth()


@both_sources
def test_the_motion_that_a_dropped_splice_leaves_running_is_checked_again(controller_state):
    rig, first = under_way(controller_state=controller_state)
    rig.deaf = True
    second = rig.move(DEMO.home - 2 * PAN)
    rig.run(until=lambda: len(rig.sent) == 2)
    rig.deaf = False
    rig.change_scene(ball_at(1.0))
    assert rig.outcome(second).code == "controller_failed"
    assert rig.outcome(first).code in ("collision", "preempted")
    rig.run(until=lambda: not rig.commander.moving)
    assert rig.arm.position[0] < 1 and untouched(rig)
    rig.assert_smooth()


def test_a_joint_outside_the_chain_that_moves_into_the_way_brakes_the_arm():
    limit = '<limit lower="-3" upper="3" velocity="1" acceleration="4"/>'
    ball = '<collision><origin xyz="0.5 0 0"/><geometry><sphere radius="0.05"/></geometry></collision>'
    robot = Robot.from_xml(
        f"""<robot name="cell"><link name="base"/><link name="arm">{ball}</link><link name="door">{ball}</link>
        <joint name="j" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 0 1"/>{limit}</joint>
        <joint name="lift" type="prismatic"><parent link="base"/><child link="door"/><origin xyz="0 0 0.5"/>
          <axis xyz="0 0 1"/>{limit}</joint></robot>""",
        "arm",
        '<robot name="cell"><enable_collisions link1="arm" link2="door"/></robot>',
    )
    rig = Rig(robot, [-2.0])
    outcomes = rig.move([2.0])
    rig.run(0.5)
    rig.readings.add_state(["lift"], [-0.2], [], 1, rig.now)
    rig.run(0.5)
    assert len(rig.sent) == 1
    rig.readings.add_state(["lift"], [-0.5], [], 2, rig.now)
    outcome = rig.outcome(outcomes)
    assert outcome.code == "collision" and "door" in outcome.message and rig.arm.position[0] < -0.3


def test_a_request_waits_within_its_timeout_for_a_change_that_came_before_it():
    rig, outcomes = Rig(DEMO), []
    rig.change_scene(ball_at(1.0), taking=1.0)
    for timeout in (0.3, 3.0):
        rig.commander.plan(Request(JointGoal(DEMO.home + PAN), options={"timeout": timeout}), outcomes.append)
    assert rig.outcome(rig.move(DEMO.home + PAN)).code == "goal_in_collision"
    rig.run(0.1)
    assert [outcome.code for outcome in outcomes] == ["timeout", "goal_in_collision"] and not rig.sent


@both_sources
@pytest.mark.parametrize("planning", [0.02, 0.2])
def test_a_stream_of_goals_faster_than_planning_moves_the_arm_and_ends_at_the_last(controller_state, planning):
    rig = Rig(DEMO, controller_state=controller_state)
    rig.planning, answers = planning, []
    for pan in np.linspace(0.01, 1.5, 300):
        answers.append(rig.move(DEMO.home + pan * PAN))
        rig.run(0.01)
    assert rig.arm.position[0] > 0.8 and len(rig.sent) > 3
    assert rig.outcome(answers[-1]).success and rig.arm.position[0] == pytest.approx(1.5, abs=1e-4)
    assert all(len(outcomes) == 1 and outcomes[0].code in ("preempted", "ok") for outcomes in answers)
    rig.assert_smooth()


def test_a_goal_is_not_timed_out_by_the_plan_before_it():
    rig = Rig(DEMO)
    rig.planning = 6.0
    rig.move(DEMO.home + PAN)
    outcomes, rig.planning = rig.move(DEMO.home - PAN), 0.01
    assert rig.outcome(outcomes).success


def test_goals_in_the_backlog_of_a_stop_are_refused_and_later_ones_are_not():
    rig = Rig(DEMO)
    rig.backlog = 0.05
    held_up = rig.commander.watch_for_stops()
    rig.commander.stop()
    in_backlog = rig.commander.watch_for_stops()
    assert rig.move(DEMO.home + PAN)[0].code == "stopped"
    rig.run(0.06)
    for check in (held_up, in_backlog):
        with pytest.raises(Exception, match="stopped on request"):
            check()
    rig.commander.watch_for_stops()()
    assert not rig.sent and rig.arrive(DEMO.home + PAN)


@both_sources
def test_an_objection_is_not_lost_with_a_splice_that_overtakes_its_check(controller_state):
    rig, first = under_way(controller_state=controller_state)
    rig.checking, rig.deaf = 0.05, True
    rig.change_scene(ball_at(1.2))
    rig.move(DEMO.home - 2 * PAN)
    rig.run(until=lambda: len(rig.sent) == 2)
    rig.checking, rig.deaf = 0.002, False
    assert not rig.outcome(first).success
    rig.run(until=lambda: not rig.commander.moving)
    assert untouched(rig)


@pytest.mark.parametrize(("checking", "code"), [(0.03, "ok"), (0.25, "timeout")])
def test_a_scene_that_never_stops_changing_starves_no_move_and_lets_none_creep(checking, code):
    rig = Rig(DEMO)
    rig.planning, rig.checking = 0.05, checking
    outcomes = rig.move(DEMO.home + 2 * PAN)
    for _ in range(300):
        rig.change_scene(ball_at(-2.5), taking=0.002)
        rig.run(0.033)
    assert outcomes[0].code == code and ("check_time" in outcomes[0].message) == (code == "timeout")
    rig.assert_smooth()


def test_a_long_motion_is_checked_a_part_at_a_time_and_still_in_time(monkeypatch):
    monkeypatch.setattr("tempopt_ros.execution.scene_watch.MOST_POINTS", 8)
    rig, outcomes = under_way([JointGoal(DEMO.home + pan * PAN) for pan in np.linspace(-0.8, 2.2, 30)])
    rig.change_scene(ball_at(2.3))
    rig.run(0.2)
    assert len(rig.sent) == 1
    assert rig.outcome(outcomes).code == "collision" and untouched(rig)


def test_the_arm_can_be_held_at_once_and_let_go():
    rig, outcomes = under_way()
    release = rig.commander.hold_arm()
    assert len(rig.sent) == 2
    rig.run(1.0)
    release()
    assert rig.outcome(outcomes).success
    rig.assert_smooth()
