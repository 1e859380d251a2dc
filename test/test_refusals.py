"""One step of a feasible request is made impossible in one way. The refusal names both, and what it offers works."""

import re
from dataclasses import replace

import numpy as np
import oracle
import pytest
from arms import PAN, one_joint_urdf
from witnesses import faults, random_case

from tempopt_ros import Box, Code, Inside, JointGoal, Planner, PlanningError, PoseGoal, Robot, Shift, Sphere

ARM = Robot.demo()
HOME = ARM.home


def name_of(case, index):
    return "the goal" if index == len(case.goals) - 1 else f"via point {index + 1}"


def with_goal(case, index, goal):
    return case._replace(goals=[*case.goals[:index], goal, *case.goals[index + 1 :]])


def too_soon(robot, case, index):
    """A twentieth of a second after the goal before it, which keeps the witness's time."""
    times, postures = [0.0, *case.witness.via_times], case.witness.at([0.0, *case.witness.via_times]).position
    if np.linalg.norm(np.diff(oracle.tool_poses(robot, postures[index : index + 2])[0], axis=0)) < 0.3:
        return None
    if index:
        case = with_goal(case, index - 1, replace(case.goals[index - 1], time=times[index]))
        times[index] += case.goals[index - 1].dwell
    case = with_goal(case, index, replace(case.goals[index], time=times[index] + 0.05))
    keywords = {key: value for key, value in case.keywords.items() if key != "duration" or case.goals[-1].time is None}
    return case._replace(keywords=keywords), "cannot be reached by"


def far_away(robot, case, index):
    return with_goal(case, index, PoseGoal((4, 0, 0), time=case.goals[index].time)), "out of reach.* m"


def past_a_limit(robot, case, index):
    posture = case.witness.at(case.witness.via_times[index]).position
    posture[1] = robot.limits.upper[1] + 0.2
    return with_goal(case, index, JointGoal(posture)), r"0\.2 past its limit of \S+ rad"


def in_an_obstacle(robot, case, index):
    """A ball round the tool, where it is at no time before."""
    time = case.witness.via_times[index]
    places, _ = oracle.tool_poses(robot, case.witness.at([0, *case.witness.via_times]).position)
    ball, planner = Sphere(0.12, position=places[index + 1]), Planner(robot)
    planner.scene.add("ball", ball)
    contact = planner.scene.world().first_contact(case.witness)
    if (
        not contact
        or contact.time <= [0, *case.witness.via_times][index]
        or not planner.scene.world().contact(case.witness.at(time).position)
    ):
        return None
    case = with_goal(case, index, JointGoal(case.witness.at(time).position, time=case.goals[index].time))
    return case._replace(obstacles=case.obstacles | {"ball": ball}), "touches ball"


def too_tilted(robot, case, index):
    postures = case.witness.at([0.0, *case.witness.via_times]).position[index : index + 2]
    before, after = oracle.tool_poses(robot, postures)[1][:, :, 2]
    if before @ after > np.cos(0.3):
        return None
    case = with_goal(case, index, JointGoal(postures[1], max_tilt=0.05))
    return with_goal(case, index - 1, JointGoal(postures[0])) if index else case, r"tilts .* rad, past max_tilt 0\.05"


SPOILERS = too_soon, far_away, past_a_limit, in_an_obstacle, too_tilted


def check_blame(robot, spoil, seed):
    """False if the seed's request cannot be spoilt in that way."""
    case = random_case(robot, seed)
    index = seed % len(case.goals)
    if not (spoilt := spoil(robot, case, index)):
        return False
    (case, cause), planner = spoilt, Planner(robot, timeout=600)
    with pytest.raises(PlanningError, match=cause) as refusal:
        case.plan(planner)
    assert set(re.findall(r"via point \d+|the goal", str(refusal.value))) == {name_of(case, index)}
    if spoil is too_soon:
        offer = float(re.search(r"shortest found is ([\d.]+) s", str(refusal.value))[1])
        assert offer <= 1.5 * case.witness.via_times[index]
        case = with_goal(case, index, replace(case.goals[index], time=offer))
        assert "later goal" in str(refusal.value) or not faults(robot, case, case.plan(planner))
    return True


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_refusal_names_the_step_and_the_cause(spoil):
    assert sum(check_blame(ARM, spoil, seed) for seed in range(20)) >= 4


@pytest.fixture
def planner():
    return Planner(ARM, timeout=600)


def test_an_offer_says_so_if_later_times_must_change_too(planner):
    via = [JointGoal(HOME + PAN, time=0.2), JointGoal(HOME, time=0.9)]
    with pytest.raises(PlanningError, match=r"^via point 1 .* is 0\.\d+ s, and a later goal then needs more time too"):
        planner.plan(HOME, JointGoal(HOME + PAN), via)


def test_an_offer_is_not_drawn_out_by_a_long_duration(planner):
    with pytest.raises(PlanningError, match=r"^via point 1 .* the shortest found is 0\.[5-7]\d* s$"):
        planner.plan(HOME, JointGoal(HOME), [JointGoal(HOME + PAN, time=0.2)], duration=100)


@pytest.mark.parametrize(
    ("velocity", "offset", "cause"),
    [(0.5, (0, 0, 0.1), "across the line to the goal at 0.19"), (0.5, (0, -0.1, 0), "backwards along the line")],
)
def test_a_start_that_does_not_move_along_its_line_is_the_cause(planner, velocity, offset, cause):
    with pytest.raises(PlanningError, match=f"the start moves the tool {cause}.* m/s") as refusal:
        planner.plan(HOME, Shift(offset), start_velocity=velocity * PAN)
    assert refusal.value.code == Code.INVALID_START


def test_a_start_that_cannot_stop_in_time_is_the_cause(planner):
    tool = ARM.pose(HOME)[:3, 3]
    request = {"start": HOME, "goal": JointGoal(HOME - 0.01 * PAN), "start_velocity": 2 * PAN}
    with pytest.raises(PlanningError, match="the start moves too fast: if it brakes at once, it ") as refusal:
        planner.plan(**request, constraints=[Inside(Sphere(0.01, position=tool))])
    assert refusal.value.code == Code.INVALID_START
    planner.scene.add("wall", Box((0.3, 0.02, 1), position=(0.45, 0.09, 0.5)))
    with pytest.raises(PlanningError, match=r"the start moves too fast: .* touches wall"):
        planner.plan(**request)


def test_a_moving_start_is_not_blamed_for_a_later_fault():
    """A heavy arm can stand or hang, but cannot get from one to the other."""
    inertia = '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/>'
    link = f'<link name="arm"><inertial><origin xyz="0 0 1"/><mass value="1"/>{inertia}</inertial></link>'
    text = one_joint_urdf(limit='lower="-1" upper="4" velocity="0.5" effort="5"').replace('"0 0 1"', '"0 1 0"')
    planner = Planner(Robot.from_xml(text.replace('<link name="arm"/>', link)), timeout=600)
    with pytest.raises(PlanningError, match=r"^no valid motion was found to via point 2; .* torque of j .* 5 N·m"):
        planner.plan([0], JointGoal([3]), [JointGoal([0.2]), JointGoal([3.1])], start_velocity=[0.1])


def test_a_timeout_names_the_step_that_is_walled_off(planner, counted_time):
    planner.warm_up()
    for side in (1, -1):
        planner.scene.add(f"wall {side}", Box((2, 0.01, 2), position=(1.1 * side, 0, 1)))
    planner.scene.add("lid", Box((0.3, 0.01, 1), position=(0, 0, 1.1)))
    steps = [JointGoal({"joint7": 1}), JointGoal(HOME - 1.5 * PAN), JointGoal({"joint7": 1})]
    with pytest.raises(PlanningError, match="step 2 may be walled off"):
        planner.plan(HOME + 1.5 * PAN, steps, timeout=0.2)


def test_a_via_point_that_is_due_within_the_dwell_before_it_is_too_soon(planner):
    first, last = JointGoal(HOME + PAN, dwell=0.3), JointGoal(HOME)
    quickest = planner.plan(HOME, last, [first]).via_times[0]
    with pytest.raises(PlanningError, match=r"^via point 2 cannot be reached by 0\.8 s") as refusal:
        planner.plan(HOME, last, [first, JointGoal(HOME + PAN, time=0.8)])
    assert float(re.search(r"found is ([\d.]+) s", str(refusal.value))[1]) == pytest.approx(quickest + 0.3, abs=0.01)
