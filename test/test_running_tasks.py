"""Tasks on the fake clock: the gripper, events, pauses, the speed override and the queue."""

from dataclasses import replace

import numpy as np
import pytest
from arms import PAN
from rig import Rig, RigGripper
from scipy.spatial import KDTree
from workcells import down, turned

from tempopt_ros import Box, Event, Grip, JointGoal, Pick, Place, PoseGoal, Release, Robot, Sphere
from tempopt_ros.execution.driver import Phase
from tempopt_ros.execution.requests import Request

DEMO = Robot.demo()
HOME = DEMO.home
TABLE = Box((0.7, 1.4, 0.1), position=(0.55, 0, -0.05))
CUBE = Box((0.05, 0.05, 0.05), position=(0.5, -0.25, 0.025), mass=0.5)
SLOT = PoseGoal((0.45, 0.3, 0.025), turned(0.4))
PICK = Pick("cube", [PoseGoal((0.5, -0.25, 0.035), down())], dwell=0.1)
CYCLE = [PICK, Place("cube", [SLOT], dwell=0.1), JointGoal(HOME)]
LINKS = {"joints": {}, "topic": {"controller_state": True}, "action": {"controller_state": True, "action": True}}
every_link = pytest.mark.parametrize("link", LINKS)


def cell(link="action", gripper=True, **options):
    positions = {"gripper_closed": 0.0, "gripper_open": 0.04}
    rig = Rig(DEMO, gripper=RigGripper({"": 0.04}) if gripper else None, **LINKS[link], **positions | options)
    rig.planner.scene.add("table", TABLE)
    rig.planner.scene.add("cube", CUBE)
    return rig


def cube_is(rig, where):
    scene = rig.planner.scene
    if where == "held":
        return "cube" in scene.attached
    position = {"untouched": CUBE.position, "placed": SLOT.position}[where]
    return "cube" in scene.objects and np.allclose(scene.objects["cube"].position, position, atol=1e-3)


def assert_on_path(rig, trajectory):
    path = KDTree(trajectory.at(np.arange(0, trajectory.duration, 5e-5)).position)
    assert path.query(rig.commands)[0].max() < 2e-4


def speeds(rig, since=0):
    return (np.abs(np.diff(rig.commands[since:], axis=0)) / rig.period / DEMO.limits.velocity).max(axis=1)


@every_link
@pytest.mark.parametrize("gripper", [False, True])
def test_the_scene_changes_as_each_step_happens_with_the_arm_at_rest_there(link, gripper):
    rig = cell(link, gripper)
    outcomes = rig.move(CYCLE)
    for count, before, after in ((1, "untouched", "held"), (2, "held", "placed")):
        rig.run(until=lambda count=count: len(rig.events) == count)
        began, action = len(rig.commands), rig.events[-1]
        assert cube_is(rig, before) or not gripper
        assert np.abs(rig.arm.position - rig.job.trajectory.at(action.time).position).max() < 0.002
        rig.run(0.2 if gripper else 0.1)
        assert not speeds(rig, began).any()
        rig.run(0.02)
        assert cube_is(rig, after)
    outcome = rig.outcome(outcomes)
    assert outcome.success and outcome.actions_done == 2 and rig.events == list(outcome.trajectory.actions)
    assert not gripper or [goal.position for goal in rig.gripper.goals] == [0.0, 0.04]
    assert_on_path(rig, outcome.trajectory)
    rig.assert_smooth()


@pytest.mark.parametrize(
    ("trouble", "words"), [("faulty", "aborted"), ("slow", "gripper_timeout"), ("empty", "without meeting")]
)
def test_a_failed_grip_leaves_the_arm_and_the_object_where_they_are(trouble, words):
    rig = cell(grip_check="stall", gripper_timeout=0.5)
    rig.gripper.faulty, rig.gripper.stroke_time = trouble == "faulty", 9.0 if trouble == "slow" else 0.2
    first, second = rig.move(CYCLE), rig.move(HOME, queue=True)
    outcome = rig.outcome(first)
    assert outcome.code == "controller_failed" and words in outcome.message and outcome.actions_done == 0
    rig.run(1.0)
    assert len(rig.sent) == 1 and cube_is(rig, "untouched") and second[0].code == "stopped"
    rig.gripper.faulty, rig.gripper.stroke_time, rig.gripper.stall_at = False, 0.2, 0.025
    rig.gripper.positions[""] = 0.04
    rig.arrive(CYCLE)
    assert cube_is(rig, "placed")


def test_fingers_that_stall_as_they_open_have_not_released():
    rig = cell()
    outcomes = rig.move(CYCLE)
    rig.run(until=lambda: cube_is(rig, "held"))
    rig.gripper.stall_at = 0.01
    assert "stalled" in rig.outcome(outcomes).message and cube_is(rig, "held")


@pytest.mark.parametrize(("trouble", "code"), [("absent", "no_controller"), ("no position", "invalid_request")])
def test_a_task_that_the_gripper_could_not_finish_is_not_begun(trouble, code):
    rig = cell(gripper_open=None if trouble == "no position" else 0.04)
    rig.gripper.present = trouble != "absent"
    assert rig.outcome(rig.move(CYCLE)).code == code and not rig.sent


def test_a_grip_by_a_link_that_the_gripper_is_not_on_is_not_begun():
    rig = cell()
    outcome = rig.outcome(rig.move([Grip("cube", link="link4")]))
    assert "drives only the gripper at the tip" in outcome.message and not rig.sent


@pytest.mark.parametrize("interruption", ["stop", "goal"])
@pytest.mark.parametrize(
    ("events", "after", "where"), [(0, 0.3, "untouched"), (1, 0.1, "held"), (1, 0.6, "held"), (2, 0.1, "placed")]
)
def test_a_stop_or_a_newer_goal_half_way_leaves_the_scene_true(interruption, events, after, where):
    rig = cell()
    outcomes = rig.move(CYCLE)
    rig.run(until=lambda: len(rig.events) == events)
    rig.run(after)
    later = rig.commander.stop() if interruption == "stop" else rig.move(HOME)
    outcome = rig.outcome(outcomes)
    assert outcome.code == {"stop": "stopped", "goal": "preempted"}[interruption]
    assert cube_is(rig, where) and outcome.actions_done == events
    assert interruption == "stop" or rig.outcome(later).success
    rig.run(1.0)
    assert len(rig.gripper.goals) == events and cube_is(rig, where)
    rig.assert_smooth()


def test_an_obstacle_on_a_later_leg_is_met_with_what_the_arm_then_holds():
    rig = cell()
    outcomes = rig.move(CYCLE)
    rig.run(0.2)
    rig.change_scene(lambda scene: scene.add("crumb", Sphere(0.004, position=(0.45, 0.3, 0.005))))
    outcome = rig.outcome(outcomes)
    assert outcome.code == "collision" and "cube touches crumb" in outcome.message and cube_is(rig, "held")


@pytest.mark.parametrize(("shift", "yaw", "is_gripped"), [(0.002, 0.02, True), (0.02, 0, False), (0, 0.3, False)])
def test_an_object_that_has_been_moved_is_not_gripped(shift, yaw, is_gripped):
    rig = cell()
    outcomes = rig.move([PICK])
    rig.run(0.2)
    rig.change_scene(lambda scene: scene.move("cube", CUBE.position + np.array([shift, 0, 0]), turned(yaw)))
    outcome = rig.outcome(outcomes)
    assert outcome.success == cube_is(rig, "held") == bool(rig.gripper.goals) == is_gripped
    assert is_gripped or "has moved" in outcome.message


def test_an_object_that_has_left_the_scene_is_not_gripped():
    rig = cell()
    outcomes = rig.move(CYCLE)
    rig.run(0.2)
    rig.change_scene(lambda scene: scene.remove("cube"))
    assert "left the scene" in rig.outcome(outcomes).message and not rig.gripper.goals


@pytest.mark.parametrize("override", [1.0, 0.5])
def test_allowed_touches_hold_through_checks_pauses_and_changes_of_speed(override):
    rig = cell(velocity_scale=0.3)
    rig.planner.scene.add("foam", Box((0.2, 0.2, 0.08), position=(0.5, 0.1, 0.04)))
    above, inside = (PoseGoal((0.5, 0.1, z), down(), line=z < 0.2) for z in (0.25, 0.04))
    dip = replace(inside, touch=["foam"], max_tool_speed=0.1)
    outcomes = rig.move([above, dip, replace(above, line=True, max_tool_speed=0.1)])
    rig.run(until=lambda: DEMO.pose(rig.arm.position)[2, 3] < 0.06)
    rig.set(speed_override=override)
    for _ in range(3):
        rig.change_scene(lambda scene: scene.add("far", Sphere(0.01, position=(2, 2, 2))))
        rig.run(0.1)
        rig.commander.pause()
        rig.change_scene(lambda scene: scene.remove("far"))
        rig.run(0.3)
        rig.commander.resume()
    outcome = rig.outcome(outcomes)
    assert outcome.success, outcome.message
    rig.assert_smooth()


def test_fingers_that_close_as_planned_change_nothing_and_those_that_stall_count_where_they_stand():
    limit = '<limit lower="-3" upper="3" velocity="1" acceleration="4"/>'
    ball = '<collision><origin xyz="0.5 0 0"/><geometry><sphere radius="0.01"/></geometry></collision>'
    robot = Robot.from_xml(
        f"""<robot name="hand"><link name="base"/><link name="arm"/><link name="finger">{ball}</link>
        <joint name="j" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 0 1"/>{limit}</joint>
        <joint name="jaw" type="prismatic"><parent link="arm"/><child link="finger"/><axis xyz="0 0 1"/>{limit}</joint>
        </robot>""",
        "arm",
    )
    rig = Rig(robot, [0.0], controller_state=True)
    rig.planner.scene.add("part", Sphere(0.01, position=(0.3, 0, 0)))
    outcomes = rig.move([Grip("part", {"jaw": 0.0}), JointGoal([2.5])])
    versions = set()
    for cycle in range(1, 180):
        rig.readings.add_state(["jaw"], [max(0.04 - 0.001 * cycle * bool(rig.events), 0.01)], [], cycle, rig.now)
        rig.run(0.01)
        if rig.job.task and rig.job.task.done:
            versions.add(rig.planner.robot.other_joints["jaw"])
    assert rig.outcome(outcomes).success and len(rig.sent) == 2 and versions == {0.0, 0.01}


@every_link
def test_events_are_announced_once_as_they_are_passed_and_one_that_waits_holds_the_arm(link):
    rig = cell(link, velocity_scale=0.3)
    steps = [
        Event("begin"),
        JointGoal(HOME + PAN),
        Event("passing"),
        JointGoal(HOME + 2 * PAN),
        Event("door", wait=True),
    ]
    outcomes = rig.move([*steps, JointGoal(HOME + PAN), Event("end")])
    assert not rig.commander.resume().success
    rig.run(until=lambda: len(rig.events) == 2)
    assert rig.arm.position[0] == pytest.approx(HOME[0] + 1, abs=0.01) and rig.arm.velocity[0] > 0.3
    rig.run(until=lambda: len(rig.events) == 3)
    rig.run(7.0)
    rig.commander.pause()
    assert "still waiting" in rig.commander.resume().message
    rig.run(0.5)
    assert not outcomes and len(rig.sent) == 1
    assert rig.commander.resume().success and rig.outcome(outcomes).success
    assert [event.name for event in rig.events] == ["begin", "passing", "door", "end"]
    rig.assert_smooth()


@every_link
def test_a_task_may_be_actions_alone(link):
    rig = cell(link)
    rig.planner.scene.move("cube", DEMO.pose(HOME)[:3, 3] - (0, 0, 0.01))
    assert rig.arrive([Grip("cube", dwell=0.5)]).actions_done == 1 and cube_is(rig, "held") and rig.now > 0.7
    assert rig.arrive([Release("cube"), Grip("cube"), Release("cube")]).actions_done == 3
    assert not cube_is(rig, "held") and speeds(rig).max() < 1e-12


@pytest.mark.parametrize("scale", [0.25, 1.0])
@pytest.mark.parametrize("seed", range(4))
def test_pauses_and_overrides_at_any_time_keep_the_path_and_the_limits(scale, seed):
    rig, random = cell(velocity_scale=scale, acceleration_scale=scale), np.random.default_rng(seed)
    outcomes = rig.move(CYCLE)
    for _ in range(12):
        rig.run(random.uniform(0.02, 0.5))
        if random.random() < 0.4:
            rig.commander.pause()
            rig.run(random.uniform(0.01, 0.5))
            rig.commander.resume()
        else:
            rig.set(speed_override=random.choice([0.05, 0.3, 0.6, 0.9, 1.0, 1.0]))
    rig.set(speed_override=1.0)
    outcome = rig.outcome(outcomes)
    assert outcome.success and cube_is(rig, "placed") and len(rig.events) == 2, outcome.message
    assert_on_path(rig, outcome.trajectory)
    rig.assert_smooth()
    assert speeds(rig).max() <= 1.001 * scale


@every_link
def test_the_override_takes_effect_in_motion_without_a_stop(link):
    rig = Rig(DEMO, HOME - 2.5 * PAN, velocity_scale=0.4, **LINKS[link])
    outcomes = rig.move(HOME + 2.5 * PAN)
    rig.run(0.5)
    began = len(rig.commands)
    for override in (0.5, 0.1, 0.8, 1.0):
        rig.set(speed_override=override)
        rig.run(0.6)
        assert speeds(rig)[-1] == pytest.approx(0.4 * override, rel=0.02)
    assert speeds(rig, began).min() > 0.039 and rig.outcome(outcomes).success
    rig.assert_smooth()


@every_link
def test_goals_from_rest_and_in_motion_keep_to_the_override(link):
    rig = Rig(DEMO, speed_override=0.3, **LINKS[link])
    for pan in np.linspace(1.0, 2.0, 100):
        outcomes = rig.move(HOME + pan * PAN)
        rig.run(0.02)
    assert rig.arm.velocity[0] > 0.5 and rig.outcome(outcomes).success and len(rig.sent) > 5
    assert speeds(rig).max() < 0.3001
    rig.assert_smooth()


def test_a_pause_holds_later_goals_until_it_is_ended_and_a_stop_ends_it():
    rig = cell()
    rig.commander.pause()
    outcomes = rig.move(HOME + PAN, options={"timeout": 1.0})
    rig.run(3.0)
    assert not rig.sent and rig.commander.resume().success
    rig.run(0.2)
    rig.commander.pause()
    rig.run(1.0)
    assert rig.commander.phase is Phase.WAITING and not outcomes
    rig.commander.stop()
    assert rig.outcome(outcomes).code == "stopped" and rig.arrive(HOME)


def test_a_stored_plan_runs_whole_unless_the_scene_no_longer_allows_it():
    rig = cell()
    stored = rig.planner.plan(HOME, CYCLE)
    rig.planner.scene.add("crumb", Sphere(0.004, position=(0.45, 0.3, 0.005)))
    assert rig.outcome(rig.move(None, trajectory=stored)).code == "collision" and not rig.sent
    rig.planner.scene.remove("crumb")
    assert rig.arrive(None, trajectory=stored).actions_done == 2 and cube_is(rig, "placed")


@pytest.mark.parametrize("moved", [False, True])
def test_a_queued_move_is_planned_meanwhile_for_the_scene_as_it_will_be(moved, monkeypatch):
    rig, plans, plan = cell(), [], type(cell().planner).plan
    monkeypatch.setattr(type(rig.planner), "plan", lambda *given, **more: plans.append(rig.now) or plan(*given, **more))
    first, second = rig.move([PICK]), rig.move(CYCLE[1:], queue=True)
    rig.run(0.2)
    assert len(plans) == 2
    if moved:  # it is gripped off its centre, so the forecast would put it down beside the slot
        rig.change_scene(lambda scene: scene.move("cube", (0.502, -0.25, 0.025)))
    assert rig.outcome(first).success and not second
    assert rig.outcome(second).success and cube_is(rig, "placed") and len(plans) == 2 + moved
    rig.assert_smooth()


@pytest.mark.parametrize(
    ("event", "codes"),
    [
        (None, ["ok"] * 4),
        ("stop", ["stopped"] * 4),
        ("goal", ["preempted"] * 4),
        ("refused goal", ["ok"] * 4),
        ("cancel", ["ok", "ok", "stopped", "stopped"]),
        ("obstacle", ["ok", "goal_in_collision", "stopped", "stopped"]),
    ],
)
def test_queued_moves_run_in_turn_until_one_does_not_succeed(event, codes):
    rig, answers, jobs = Rig(DEMO, controller_state=True), [], []
    for pan in (1.0, -1.0, 0.5, 0.0):
        jobs.append(rig.commander.move(Request(JointGoal(HOME + pan * PAN), queue=True), lambda _: None))
    rig.run(0.2)
    if event == "stop":
        rig.commander.stop()
    elif event == "cancel":
        rig.commander.cancel(jobs[2])
    elif event == "obstacle":
        rig.change_scene(
            lambda scene: scene.add("ball", Sphere(0.05, position=DEMO.pose(HOME - PAN)[:3, 3] + (0, 0, 0.06)))
        )
    elif event:
        answers = rig.move(HOME + (0.3 if event == "goal" else 30) * PAN)
    rig.run(until=lambda: all(job.outcome for job in jobs) and not rig.commander.moving)
    assert [job.outcome.code for job in jobs] == codes and len(answers) == ("goal" in str(event))
    rig.assert_smooth()
