"""Tasks: lists of steps in which the scene, the load and the gripper change, judged by an account of our own."""

import pickle
from dataclasses import replace

import numpy as np
import oracle
import pinocchio as pin
import pytest
from arms import PAN, vendor_arm
from contacts import CRANE
from workcells import Workcell, down, link_pose, pallet, placement, random_task, turned

from tempopt_ros import (
    AnyOf,
    Box,
    Code,
    Event,
    Grip,
    JointGoal,
    Pick,
    Place,
    Planner,
    PlanningError,
    PoseGoal,
    Release,
    Robot,
    Shift,
    Upright,
)
from tempopt_ros.model.splicing import join, section

ARM = Robot.demo()
HOME = ARM.home
TABLE = Box((0.7, 1.4, 0.1), position=(0.55, 0, -0.05))
CUBE = Box((0.05, 0.05, 0.05), position=(0.5, -0.25, 0.025), mass=0.5)
GRASP = PoseGoal((0.5, -0.25, 0.035), down())
SLOT = PoseGoal((0.45, 0.3, 0.025), turned(0.4))
CYCLE = [Pick("cube", [GRASP]), Place("cube", [SLOT]), JointGoal(HOME)]


def table_with(**boxes):
    return Workcell(ARM, HOME, {"table": TABLE, "cube": CUBE, **boxes}, cup=0)


def plan(cell, steps, **keywords):
    trajectory = (planner := cell.planner(timeout=60)).plan(cell.start, steps, **keywords)
    planner.verify(trajectory)
    cell.assert_safe(trajectory)
    return trajectory


def speed_at(trajectory, time):
    return np.abs(oracle.curve(trajectory)(time, 1)).max()


def assert_at(box, goal):
    miss = pin.log6(placement(goal).inverse() * placement(box)).vector
    assert np.abs(miss).max() < 1e-3


def test_a_list_of_goals_is_the_same_as_via_points():
    planner, goals = Planner(ARM), [JointGoal(HOME + PAN), PoseGoal((0.4, 0.1, 0.5)), JointGoal(HOME)]
    listed, through = planner.plan(HOME, goals), planner.plan(HOME, goals[-1], goals[:-1])
    assert listed.via_times == through.via_times
    assert np.array_equal(listed.positions, through.positions)


def test_a_box_is_picked_and_placed_with_rests_only_where_it_is_gripped_and_released():
    cell = table_with()
    trajectory = plan(cell, CYCLE)
    (grip, _, _), (release, _, _) = trajectory.events
    assert [event[1:] for event in trajectory.events] == [("grip", "cube"), ("release", "cube")]
    assert_at(cell.at_end(trajectory)["cube"], SLOT)
    lifted, retreated = trajectory.via_times
    assert grip < lifted < release < retreated
    motion = oracle.sampled(trajectory)
    slow = motion.t[np.abs(motion.v).max(axis=1) < 0.02]
    assert np.abs(slow[:, None] - [0, grip, release, trajectory.duration]).min(axis=1).max() < 0.1
    places, _ = oracle.tool_poses(ARM, oracle.sampled(trajectory, grip, lifted).q)
    assert np.abs(places[:, :2] - GRASP.position[:2]).max() < 1e-3
    assert places[-1, 2] == pytest.approx(0.135, abs=1e-3)


def test_planning_leaves_the_scene_and_apply_changes_it():
    planner = table_with().planner()
    version, trajectory = planner.scene.version, planner.plan(HOME, CYCLE)
    assert (planner.scene.version, planner.scene.objects["cube"]) == (version, CUBE)
    lifted = trajectory.via_times[0]
    planner.scene.apply(section(trajectory, 0, lifted))
    assert list(planner.scene.attached) == ["cube"]
    planner.verify(rest := section(trajectory, lifted, trajectory.duration))
    planner.scene.apply(rest)
    assert_at(planner.scene.objects["cube"], SLOT)


def test_a_motion_that_cannot_be_applied_changes_nothing():
    planner = table_with().planner()
    trajectory = planner.plan(HOME, CYCLE)
    broken = replace(trajectory, actions=(*trajectory.actions, trajectory.actions[1]))
    with pytest.raises(PlanningError, match="attached object"):
        planner.scene.apply(broken)
    assert (planner.scene.objects["cube"], planner.scene.attached) == (CUBE, {})


def test_the_held_box_goes_over_a_wall_that_the_empty_hand_would_clear():
    plank = Box((0.04, 0.04, 0.3), position=(0.5, -0.25, 0.15))
    cell = table_with(cube=plank, wall=Box((0.7, 0.02, 0.25), position=(0.55, 0.02, 0.125)))
    steps = [
        Pick("cube", replace(GRASP, position=(0.5, -0.25, 0.29))),
        Place("cube", PoseGoal((0.5, 0.3, 0.15), turned(0))),
    ]
    assert_at(cell.at_end(plan(cell, steps))["cube"], steps[1].poses[0])


def test_the_verifier_follows_the_box():
    planner = table_with().planner()
    trajectory = planner.plan(HOME, CYCLE)
    planner.scene.add("pin", Box((0.01, 0.01, 0.01), position=(0.45, 0.3, 0.006)))
    with pytest.raises(PlanningError, match="cube touches pin"):
        planner.verify(trajectory)
    planner.scene.remove("pin")
    planner.scene.add("cube", replace(CUBE, mass=60.0))
    with pytest.raises(PlanningError, match="torque"):
        planner.verify(trajectory)
    planner.scene.add("cube", CUBE)
    early = trajectory.actions[0]._replace(time=0.3)
    with pytest.raises(PlanningError, match="does not rest for the grip"):
        planner.verify(replace(trajectory, actions=(early, trajectory.actions[1])))


def test_a_grasp_that_cannot_be_placed_is_not_taken():
    """The slot is between two walls, where the hand fits only one way round."""
    walls = {f"wall {x}": Box((0.02, 0.3, 0.12), position=(x, 0.3, 0.06)) for x in (0.4, 0.5)}
    yaws = [*np.linspace(-2.3, -0.8, 12), 0.0]
    cell = replace(table_with(**walls, cube=replace(CUBE, size=(0.03, 0.03, 0.05))), start=HOME + 1.5 * np.eye(7)[6])
    pick = Pick("cube", [replace(GRASP, orientation=down(yaw)) for yaw in yaws])
    assert cell.planner().plan(cell.start, [pick]).choices != (12,)
    assert plan(cell, [pick, Place("cube", replace(SLOT, orientation=turned(0)))]).choices == (12, 0)


def test_the_best_of_many_grasps_is_about_the_best_of_all():
    planner, grasps = table_with().planner(), [replace(GRASP, orientation=down(yaw)) for yaw in np.linspace(-3, 3, 16)]

    def duration(offered):
        try:
            return planner.plan(HOME, [Pick("cube", offered), *CYCLE[1:]]).duration
        except PlanningError:
            return np.inf

    assert duration(grasps) <= 1.02 * min(duration([grasp]) for grasp in grasps)


def test_quicker_grasps_with_no_way_on_do_not_crowd_out_one_that_has():
    cage = {"plank": Box((0.05, 0.3, 0.02), position=(0.5, -0.25, 0.01))}
    for side in -1, 1:
        cage[f"bar {side}"] = Box((0.6, 0.01, 0.01), position=(0.5, -0.25 + 0.13 * side, 0.06))
        cage[f"side {side}"] = Box((0.01, 0.4, 0.06), position=(0.5 + 0.07 * side, -0.25, 0.03))
        cage[f"end {side}"] = Box((0.2, 0.01, 0.06), position=(0.5, -0.25 + 0.16 * side, 0.03))
    cell = table_with(cube=CUBE.moved((0.45, 0.45, 0.025)), **cage)
    caged = [Pick("plank", PoseGoal((0.5, -0.25, 0.025), down(0.02 * turn)), lift=0.01) for turn in range(6)]
    free = Pick("cube", PoseGoal((0.45, 0.45, 0.035), down(2.5)), approach=0.25, lift=0.3)
    assert plan(cell, [AnyOf([*caged, free]), JointGoal(HOME)]).choices[0] == len(caged)


def test_of_many_grasps_and_many_places_the_one_place_in_reach_is_found(monkeypatch):
    monkeypatch.setattr("tempopt_ros.planning.search.beam.ROUGH_PAIRS", 50)
    grasps = [replace(GRASP, orientation=down(yaw)) for yaw in np.linspace(-1, 1, 6)]
    slots = [replace(SLOT, position=(2.0, 0.01 * number, 0.025)) for number in range(20)]
    slots[17] = SLOT
    assert plan(table_with(), [Pick("cube", grasps), Place("cube", slots)]).choices[1] == 17


def test_a_touch_ends_when_the_object_has_been_left():
    cell = table_with(cube=CUBE.moved((0.5, 0.1, 0.0)))  # half buried
    steps = [JointGoal(HOME + 0.1 * PAN, touch=["table"]), Pick("cube", replace(GRASP, position=(0.5, 0.1, 0.03)))]
    with pytest.raises(PlanningError, match="cube touches table"):
        cell.planner().plan(HOME, steps)


def test_a_refusal_names_the_step_and_sums_up_the_alternatives():
    grasps = [replace(GRASP, position=(2.0, 0, 0))] * 2 + [replace(GRASP, position=(0.5, -0.25, 0.0))] * 3 + [GRASP]
    with pytest.raises(PlanningError) as refusal:
        table_with().planner().plan(HOME, [Pick("cube", grasps), Place("cube", PoseGoal((0, 0, 3), turned(0)))])
    first, second, third = str(refusal.value).split("; ")[1:]
    assert str(refusal.value).startswith("step 1 (Pick 'cube'): none of 6 alternatives")
    assert "out of reach" in first and "1 more" in first
    assert "touches table" in second and "2 more" in second
    assert "alternative 6" in third and "step 2 (Place 'cube')" in third


def test_lists_are_alternatives_as_a_whole():
    cell = table_with(far=CUBE.moved((0.3, -0.6, 0.025)))
    jobs = [
        [Pick(name, replace(GRASP, position=(*cell.boxes[name].position[:2], 0.035))), Place(name, SLOT)]
        for name in ("far", "cube")
    ]
    trajectory = plan(cell, [AnyOf(jobs), JointGoal(HOME)])
    assert (trajectory.choices, len(trajectory.via_times)) == ((1, 0), 1)
    assert {name for _, _, name in trajectory.events} == {"cube"}


@pytest.mark.parametrize(("frame", "axes"), [("root", np.eye(3)), ("tool", ARM.pose(HOME - 0.3)[:3, :3])])
def test_a_shift_is_straight_from_the_goal_before(frame, axes):
    offset = np.array([-0.03, 0.05, -0.04])
    trajectory = Planner(ARM).plan(HOME, [JointGoal(HOME - 0.3), Shift(offset, frame), Shift(offset, frame)])
    places, rotations = oracle.tool_poses(ARM, oracle.sampled(trajectory, trajectory.via_times[0]).q)
    assert places[-1] == pytest.approx(places[0] + 2 * axes @ offset, abs=1e-4)
    assert oracle.distances_from_path(places, places[[0, -1]]).max() < 1e-3
    assert np.abs(rotations - rotations[0]).max() < 0.02
    assert speed_at(trajectory, trajectory.via_times[1]) > 0.1


def test_an_event_marks_a_time_and_stops_the_arm_only_if_it_waits():
    planner, there, on = Planner(ARM), oracle.pose_goal(ARM, HOME + 0.5 * PAN), JointGoal(HOME + PAN)
    plain = planner.plan(HOME, [there, on])
    marked = planner.plan(HOME, [Event("go"), there, Event("spray"), on, Event("end")])
    assert marked.duration == plain.duration
    assert marked.events == (
        (0, "event", "go"),
        (plain.via_times[0], "event", "spray"),
        (plain.duration, "event", "end"),
    )
    waiting = planner.plan(HOME, [there, Event("door", wait=True), on])
    assert speed_at(waiting, waiting.events[0].time) < 1e-9 < speed_at(marked, marked.events[1].time)
    assert waiting.actions[0].wait


def test_dwells_at_one_posture_follow_one_another():
    steps = [replace(GRASP, dwell=0.5), Grip("cube", dwell=0.3), Release("cube", dwell=0.2), Shift((0, 0, 0.1))]
    trajectory = plan(table_with(), steps)
    arrival, grip, release = trajectory.via_times
    assert (grip - arrival, release - grip) == pytest.approx((0.5, 0.3))
    assert [time for time, _, _ in trajectory.events] == [grip, release]
    assert {grip, release} <= set(trajectory.times)
    assert speed_at(trajectory, np.linspace(arrival, release + 0.2, 50)) < 1e-9


def test_a_task_may_begin_or_end_with_a_grip():
    cell = table_with()
    ends = plan(cell, [GRASP, Grip("cube")])
    begins = plan(replace(cell, start=ends.positions[-1]), [Grip("cube", dwell=0.1), Shift((0, 0, 0.1))])
    alone = plan(replace(cell, start=ends.positions[-1]), Grip("cube"))
    assert [each.events[0].time for each in (ends, begins, alone)] == [ends.duration, 0, 0]


def test_times_hold_in_a_task():
    steps = [
        Pick("cube", replace(GRASP, time=2.0), dwell=0.2),
        Place("cube", SLOT),
        Pick("cube", PoseGoal((0.45, 0.3, 0.035), down(0.4))),
    ]
    trajectory = plan(table_with(), steps, duration=8.0)
    assert (trajectory.events[0].time, trajectory.duration) == pytest.approx((2.0, 8.0), abs=1e-6)


def test_a_goal_places_a_held_object_or_another_link():
    planner = Planner(ARM)
    planner.scene.attach(
        "rod", shape=(rod := Box((0.02, 0.02, 0.1), position=(0.05, 0, 0.1), orientation=(1, 0, 0, 2)))
    )
    goal = PoseGoal((0.4, 0.2, 0.3), down(0.3), link="rod")
    end = planner.plan(HOME, [goal, Event("there")]).positions[-1]
    assert np.abs((link_pose(ARM, end, "tool") * placement(rod)).homogeneous - placement(goal).homogeneous).max() < 1e-3
    elbow = link_pose(ARM, HOME + 0.4, "link4").translation
    end = planner.plan(HOME, PoseGoal(elbow, link="link4")).positions[-1]
    assert link_pose(ARM, end, "link4").translation == pytest.approx(elbow, abs=1e-3)
    assert end[4:] == pytest.approx(HOME[4:], abs=0.05)


def test_the_constraints_of_a_place_hold_from_the_lift_to_the_release():
    post = Box((0.1, 0.1, 0.25), position=(0.5, 0.03, 0.125))
    slot = replace(SLOT, constraints=[Upright(0.03, link="cube")], max_tool_speed=0.3)
    trajectory = plan(table_with(post=post), [CYCLE[0], Place("cube", slot)])
    carrying = oracle.sampled(trajectory, trajectory.via_times[0], trajectory.events[1].time)
    assert oracle.tilts(ARM, carrying).max() <= 0.03
    assert oracle.tool_speeds(ARM, carrying).max() <= 0.3


def test_the_grippers_joints_move_with_a_grip():
    crane = Robot.from_xml(CRANE, tip="palm")
    planner, start = Planner(crane), np.zeros(4)
    planner.scene.add("part", Box((0.02, 0.02, 0.02), position=(0, 0, 3)))
    jaw = link_pose(crane.with_joints({"jaw_joint": 0.5}), np.array([0.5, 0, 0, 0]), "jaw").translation
    planner.scene.add("post", Box((0.05, 0.05, 0.3), position=jaw + np.array([0.15, 0, 0])))
    move = JointGoal([0.5, 0, 0, 0])
    trajectory = planner.plan(start, [Grip("part", {"jaw_joint": 0.1}), move])
    with pytest.raises(PlanningError, match="jaw touches post"):
        planner.plan(start, [Grip("part", {"jaw_joint": 0.5}), move])
    planner.scene.apply(trajectory)
    assert planner.robot.other_joints == {"jaw_joint": 0.1}


@pytest.mark.parametrize("opening", [0.1, 0.3], ids=["lightly into it", "through it"])
def test_a_gripper_does_not_open_into_a_neighbour(opening):
    crane = Robot.from_xml(CRANE, tip="palm")
    planner, start = Planner(crane), np.zeros(4)
    planner.scene.attach("part", shape=Box((0.02, 0.02, 0.02), position=(0, 0, 0.5)))
    steps = [Release("part", {"jaw_joint": opening})]
    trajectory = planner.plan(start, steps)
    jaw = link_pose(crane, start, "jaw").translation + np.array([0.15, 0, 0])
    planner.scene.add("neighbour", Box((0.02, 0.02, 0.02), position=jaw + np.array([0, 0.118, 0])))
    for attempt in lambda: planner.plan(start, steps), lambda: planner.verify(trajectory):
        with pytest.raises(PlanningError, match="the gripper moves jaw into neighbour"):
            attempt()


def gantry_holding_a_part():
    """Its jaw is a 2 cm cube at (0, 0.1, 0), which opens along y. The palm is another, at the origin."""
    cube = '<collision><geometry><box size="0.02 0.02 0.02"/></geometry></collision>'
    limit = '<limit lower="-1" upper="1" velocity="1" effort="0"/>'
    urdf = f"""<robot name="gantry"><link name="base"/><link name="palm">{cube}</link><link name="jaw">{cube}</link>
      <joint name="slide" type="prismatic"><parent link="base"/><child link="palm"/><axis xyz="1 0 0"/>{limit}</joint>
      <joint name="opening" type="prismatic"><parent link="palm"/><child link="jaw"/><origin xyz="0 0.1 0"/>
        <axis xyz="0 1 0"/>{limit}</joint></robot>"""
    planner = Planner(Robot.from_xml(urdf, tip="palm"))
    planner.scene.attach("part", shape=Box((0.02, 0.02, 0.02), position=(0, 0.05, 0)))
    return planner


@pytest.mark.parametrize("gap", [0.1, -0.001])
def test_contact_that_a_gripper_has_already_hides_no_other(gap):
    planner, steps = gantry_holding_a_part(), [Release("part", {"opening": 0.3})]
    planner.scene.add("ledge", Box((0.02, 0.02, 0.02), position=(0, 0, -0.019)))
    assert planner.scene.world().contact([0.0])
    trajectory = planner.plan([0.0], steps)
    planner.scene.add("neighbour", Box((0.02, 0.02, 0.02), position=(0, 0.12 + gap, 0)))
    for attempt in lambda: planner.plan([0.0], steps), lambda: planner.verify(trajectory):
        with pytest.raises(PlanningError, match="the gripper moves jaw into neighbour"):
            attempt()


def test_each_stroke_at_one_instant_is_verified():
    planner = gantry_holding_a_part()
    trajectory = planner.plan([0.5], [JointGoal([0.0]), Release("part", {"opening": 0.3}), Grip("part")])
    assert trajectory.events[0].time == trajectory.events[1].time
    planner.scene.add("neighbour", Box((0.02, 0.02, 0.02), position=(0, 0.22, 0)))
    with pytest.raises(PlanningError, match="the gripper moves jaw into neighbour"):
        planner.verify(trajectory)


@pytest.mark.parametrize(
    ("steps", "keywords"),
    [
        ([replace(GRASP, time=2.0), Event("there"), Grip("cube", dwell=0.5)], {"duration": 5.0}),
        ([JointGoal(HOME), Event("door", wait=True), JointGoal(HOME + PAN)], {"start_velocity": 0.5 * PAN}),
    ],
)
def test_the_arm_rests_for_an_action_that_cannot_be_merged_with_the_goal_before(steps, keywords):
    trajectory = plan(table_with(), steps, **keywords)
    action = trajectory.actions[-1]
    assert max(speed_at(trajectory, action.time + share * action.dwell) for share in (0, 0.5, 1)) < 1e-6


def test_an_object_with_the_name_of_a_link_is_not_mistaken_for_it():
    planner = Workcell(ARM, HOME, {"hand": CUBE}, cup=0).planner()
    with pytest.raises(PlanningError, match="both a link and a held object"):
        planner.plan(HOME, [Pick("hand", GRASP), Place("hand", PoseGoal((0.45, 0.3, 0.3), down()))])


def nested(depth):
    return [nested(depth - 1)] if depth else JointGoal(HOME)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (lambda: [], "list of steps"),
        (lambda: [GRASP, [1.0, 2.0]], "step 2 must be"),
        (lambda: list(HOME), "step 1 must be"),
        (lambda: nested(30), "nested"),
        (lambda: [Pick("cub", GRASP)], r"step 1 \(Pick 'cub'\): unknown object 'cub'; did you mean 'cube'"),
        (lambda: [Release("cube")], r"step 1 \(Release 'cube'\): unknown attached object"),
        (lambda: [Place("cube", SLOT)], r"step 1 \(Place 'cube'\).*not held"),
        (lambda: [CYCLE[0], Grip("cube")], r"step 2 \(Grip 'cube'\): 'cube' is attached"),
        (lambda: [Grip("cube", {"joint1": 0.0})], "'joint1' cannot be set as a gripper's is: the plan moves it"),
        (lambda: [Grip("cube", {"thumb": 0.0})], "unknown gripper joint 'thumb'"),
        (lambda: [Pick("cube", [])], "grasps"),
        (lambda: [Pick("cube", PoseGoal((0.5, 0, 0.1)))], "needs an orientation"),
        (lambda: [Pick("cube", GRASP, lift=-1)], "lift must be"),
        (lambda: [Shift((0, 0, 0.1), frame="link3")], "moves with the arm"),
        (lambda: [Shift((0, 0, 2))], "line to step 1 leaves the workspace"),
        (lambda: [replace(GRASP, touch=["tabel"])], "did you mean 'table'"),
        (lambda: [replace(GRASP, link=ARM.root)], "no joint of the arm moves"),
        (lambda: [Event("")], "name must be"),
    ],
)
def test_bad_steps_are_refused_by_name(steps, words):
    with pytest.raises(PlanningError, match=words):
        table_with().planner().plan(HOME, steps())


def test_a_grip_needs_a_start_at_rest():
    with pytest.raises(PlanningError, match="done at rest") as refusal:
        table_with().planner().plan(HOME, [Grip("cube"), JointGoal(HOME)], start_velocity=0.3 * PAN)
    assert refusal.value.code == Code.INVALID_START


def test_a_stop_brakes_with_what_is_held_then():
    planner = table_with().planner()
    trajectory = planner.plan(HOME, CYCLE)
    assert not any(planner.stop(trajectory, time).notes for time in np.linspace(0, trajectory.duration, 25))


def test_a_stop_is_not_refused_because_the_scene_has_moved_on():
    planner = table_with().planner()
    trajectory = planner.plan(HOME, CYCLE)
    grip, release = trajectory.actions
    carrying = (grip.time + release.time) / 2
    expected = planner.stop(trajectory, carrying)
    planner.scene.perform(grip, trajectory.at(grip.time).position)
    assert np.array_equal(planner.stop(trajectory, carrying).positions, expected.positions)
    planner.scene.remove("cube")
    assert not planner.stop(trajectory, carrying).velocities[-1].any()


def test_cutting_joining_and_pickling_keep_the_events():
    trajectory = table_with().planner().plan(HOME, CYCLE)
    grip = trajectory.events[0].time
    first, second = section(trajectory, 0, grip), section(trajectory, grip, trajectory.duration)
    assert (first.events, second.events[0]) == ((), (0, "grip", "cube"))
    assert pickle.loads(pickle.dumps(join(first, second))).actions == trajectory.actions


@pytest.mark.parametrize("seed", range(1000, 1006))
def test_random_tasks_are_solved_without_a_fault(seed):
    cell = random_task(ARM, seed)
    assert len(plan(cell, cell.steps).via_times) == len(cell.steps) - 1


def test_a_ur5e_stacks_boxes_that_touch(shared):
    cell = pallet(vendor_arm(shared, "ur5e"), count=8)
    trajectory = plan(cell, cell.steps)
    placed = cell.at_end(trajectory)
    for place, choice in zip(cell.steps[1::2], trajectory.choices[1::2], strict=True):
        assert_at(placed[place.name], place.poses[choice])
    assert not trajectory.notes
