"""AnyOrder, judged against plans of the same steps in every order."""

from dataclasses import replace
from itertools import cycle, permutations

import numpy as np
import oracle
import pytest
from arms import PAN
from workcells import Workcell, down, turned

from tempopt_ros import (
    AnyOf,
    AnyOrder,
    Box,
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
)

DEMO = Robot.demo()
HOME = DEMO.home


def targets(seed, count, kind, stop):
    random = np.random.default_rng(seed)
    if kind == "joints":
        return [JointGoal(HOME + random.uniform(-0.5, 0.5, 7), stop=stop) for _ in range(count)]
    places = random.uniform((0.3, -0.4, 0.15), (0.5, 0.4, 0.4), (count, 3))
    return [PoseGoal(place, down(random.uniform(-1, 1)), stop=stop) for place in places]


def panned(*angles, **keywords):
    return [JointGoal(HOME + angle * PAN, **keywords) for angle in angles]


def quickest(planner, items, before=(), after=()):
    return min(planner.plan(HOME, [*before, *order, *after]).duration for order in permutations(items))


@pytest.mark.parametrize("stop", [False, True])
@pytest.mark.parametrize("kind", ["joints", "poses"])
def test_the_order_is_as_quick_as_the_best_of_all_between_what_comes_before_and_after(kind, stop):
    planner, (first, *items, last) = Planner(DEMO), targets(1, 7, kind, stop)
    motion = planner.plan(HOME, [first, AnyOrder(items), last])
    assert motion.duration <= 1.02 * quickest(planner, items, [first], [last])
    oracle.assert_within_limits(DEMO, motion)


def test_fifty_poses_are_all_met_in_the_order_that_is_reported():
    goals = targets(2, 50, "poses", stop=False)
    motion = Planner(DEMO, timeout=60).plan(HOME, AnyOrder(goals))
    tips = np.array([DEMO.pose(posture)[:3, 3] for posture in motion.positions])
    misses = np.linalg.norm(tips[:, None] - [goal.position for goal in goals], axis=2)
    assert misses.min(axis=0).max() < 2e-3
    assert motion.orders == (tuple(np.argsort(misses.argmin(axis=0))),)
    assert motion.duration < 0.7 * Planner(DEMO, timeout=60).plan(HOME, goals).duration


def test_what_follows_turns_the_order_round():
    items = AnyOrder(panned(0.6, -0.5, stop=True))
    assert Planner(DEMO).plan(HOME, [items, *panned(2)]).orders == ((1, 0),)
    assert Planner(DEMO).plan(HOME, [items, Event("done"), *panned(-2)]).orders == ((0, 1),)


def test_items_may_be_alternatives_lists_events_and_other_orders():
    inner = AnyOrder(panned(2.2, 2.0))
    items = [inner, panned(1.0, 1.2), AnyOf(panned(-2.5, 1.6)), panned(0.4), Event("sometime")]
    motion = Planner(DEMO).plan(HOME, [AnyOrder(items), AnyOrder(panned(0.0, 1.0))])
    outer, nested, second = motion.orders
    assert ([item for item in outer if item != 4], nested, second) == ([3, 1, 2, 0], (1, 0), (1, 0))
    assert motion.positions[:, 0].min() > -1e-3 and [name for _, _, name in motion.events] == ["sometime"]


def test_an_order_within_an_alternative_and_an_order_of_one():
    motion = Planner(DEMO).plan(HOME, AnyOf([AnyOrder(panned(-2.5, -2.0)), AnyOrder(panned(0.8, 0.4))]))
    assert motion.choices == (1,) and motion.orders == ((1, 0),)
    assert Planner(DEMO).plan(HOME, AnyOrder(panned(1))).orders == ((0,),)


def test_a_goal_that_is_due_early_comes_first_and_one_that_is_due_late_last():
    planner, (near, other, far) = Planner(DEMO), panned(0.2, 0.5, -1.5, stop=True)
    due = planner.plan(HOME, far).duration + 0.05
    assert planner.plan(HOME, AnyOrder([near, other, replace(far, time=(0, due))])).orders == ((2, 0, 1),)
    assert planner.plan(HOME, AnyOrder([replace(near, time=5.0), other, far])).orders[0][-1] == 0


@pytest.mark.parametrize(("count", "stations"), [(4, [0.5]), (8, [0.5, -0.5]), (60, [0.5, -0.5, 0.0])])
def test_visits_to_the_same_stations_are_taken_in_the_order_of_their_times(count, stations):
    times = 2.0 + 2 * np.random.default_rng(0).permutation(count)
    items = [JointGoal(HOME + angle * PAN, time=time) for angle, time in zip(cycle(stations), times)]
    assert Planner(DEMO, timeout=60).plan(HOME, AnyOrder(items)).orders == (tuple(times.argsort()),)


def test_a_wall_between_targets_is_crossed_once():
    planner = Planner(DEMO, timeout=60)
    planner.scene.add("wall", Box((0.45, 0.01, 0.3), position=(0.55, 0, 0.15)))
    items = [PoseGoal((x, y, 0.1), down(), stop=True) for x in (0.38, 0.6) for y in (-0.09, 0.09)]
    motion = planner.plan(HOME, AnyOrder(items))
    sides = np.array(motion.orders[0]) % 2
    assert np.count_nonzero(np.diff(sides)) == 1


def test_an_order_in_which_a_line_is_blocked_is_not_taken():
    planner, start = Planner(DEMO), Planner(DEMO).plan(HOME, PoseGoal((0.45, -0.12, 0.1), down())).positions[-1]
    planner.scene.add("peg", Box((0.02, 0.02, 0.12), position=(0.45, 0, 0.06)))
    items = [PoseGoal(place, down(), line=True) for place in [(0.45, 0.12, 0.1), (0.45, 0.1, 0.5)]]
    assert planner.plan(start, AnyOrder(items)).orders == ((1, 0),)


def stacks(moves):
    """Boxes on a table, each going from one place to another. A place is its y and its level."""
    cell = Workcell(DEMO, HOME, {"table": Box((0.6, 1.2, 0.1), position=(0.55, 0, -0.05))}, cup=0.06)
    items = []
    for number, places in enumerate(moves):
        name, (source, slot) = f"box {number}", (np.array([0.45, y, 0.025 + 0.05 * level]) for y, level in places)
        cell.boxes[name] = Box((0.06, 0.06, 0.05), position=source, mass=0.1)
        items.append(
            [Pick(name, PoseGoal(source + np.array([0, 0, 0.025]), down())), Place(name, PoseGoal(slot, turned(0)))]
        )
    return cell, items


def test_boxes_are_taken_from_the_top_and_stacked_from_the_bottom():
    cell, items = stacks([((-0.2, 0), (0.2, 2)), ((-0.2, 1), (0.2, 1)), ((0.0, 0), (0.2, 3)), ((-0.2, 2), (0.2, 0))])
    motion = cell.planner(timeout=60).plan(HOME, AnyOrder(items))
    assert motion.orders == ((3, 1, 0, 2),)
    cell.assert_safe(motion)


def test_a_box_is_not_pulled_from_under_another_even_if_it_could_be():
    cell, _ = stacks([((0.0, 0), (0.2, 0)), ((0.0, 1), (0.2, 1))])
    items = [
        [JointGoal(HOME + turn * PAN), Grip(f"box {box}"), Release(f"box {box}")] for box, turn in [(0, 0.5), (1, 1)]
    ]
    assert cell.planner().plan(HOME, AnyOrder(items)).orders == ((1, 0),)


def test_picks_and_places_are_ordered_by_the_empty_moves_between_them():
    cell, items = stacks([((0.3, 0), (0.4, 0)), ((-0.1, 0), (0.2, 0)), ((0.0, 0), (-0.2, 0))])
    planner = cell.planner(timeout=60)
    assert planner.plan(HOME, AnyOrder(items)).duration <= 1.02 * quickest(planner, items)


def test_a_place_that_is_listed_before_its_pick_comes_after_it():
    cell, [(pick, place)] = stacks([((0.3, 0), (0.0, 0))])
    assert cell.planner().plan(HOME, AnyOrder([place, pick])).orders == ((1, 0),)


def test_boxes_that_block_each_other_are_refused_with_the_cause():
    cell, items = stacks([((-0.2, 0), (0.2, 0)), ((0.2, 0), (-0.2, 0))])
    with pytest.raises(PlanningError, match=r"no order was found that works: .*item \d.*box \d touches box \d"):
        cell.planner(timeout=60).plan(HOME, AnyOrder(items))


def test_an_item_that_is_out_of_reach_is_named():
    with pytest.raises(PlanningError, match=r"item 2 of the goal at \(3, 0, 0\) is out of reach") as refusal:
        Planner(DEMO).plan(HOME, AnyOrder([*panned(1), PoseGoal((3, 0, 0)), *panned(-1)]))
    assert refusal.value.code == "unreachable"


def test_a_refusal_names_what_is_involved_apart_from_its_words():
    cell, items = stacks([((-0.2, 0), (0.2, 0)), ((0.2, 0), (0.0, 0))])
    with pytest.raises(PlanningError) as refusal:
        cell.planner().plan(HOME, items[0])
    assert refusal.value.involved == ("box 0", "box 1")
