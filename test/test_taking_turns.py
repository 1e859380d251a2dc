"""Planners that share a cell, on the fake clock."""

import numpy as np
import pytest
from cells import MIDDLE, START, THERE_AND_BACK, Cell, race
from timed import over
from twins import READY, twins

from tempopt_ros import Event, JointGoal, Planner, PlanningError
from tempopt_ros.execution.neighbours import Arm, Neighbours, moving_links, sibling
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.turns import Turns
from tempopt_ros.model.splicing import hold

SLOW = {"options": {"velocity_scale": 0.6}}


def test_no_delay_gives_two_planners_their_turn_at_once_and_each_gets_its_own():
    random, names = np.random.default_rng(0), "abc"
    turns = {name: Turns(name, set(names) - {name}) for name in names}
    links = {(a, b): [] for a in names for b in names if a != b}
    holders, counts = set(), dict.fromkeys(names, 0)
    for _ in range(5000):
        name = random.choice(list(names))
        if name in holders and random.random() < 0.2:
            holders.remove(name)
            turns[name].give_back()
        elif name not in holders and random.random() < 0.5 and turns[name].take():
            holders.add(name)
            counts[name] += 1
        assert len(holders) <= 1
        for (sender, receiver), bids in links.items():
            if sender == name:
                bids.append(turns[name].bid)
            if receiver == name and (arrived := random.integers(len(bids) + 1)):  # of which only the newest is read
                turns[name].hear(sender, bids[arrived - 1])
                del bids[:arrived]
    assert min(counts.values()) > 20


def test_a_planner_that_is_silent_or_does_not_listen_is_not_waited_for():
    silent = []
    turns = Turns("a", ["b", "c"], lambda: silent)
    turns.hear("b", Turns("b").bid)
    turns.hear("c", Turns("c", ["a"]).bid)
    assert not turns.take()
    silent.append("c")
    assert turns.take()


def test_nothing_is_planned_until_a_neighbour_has_been_heard_and_it_cannot_be_cleared_away():
    cell = Cell()
    rig = cell.rigs["a"]
    assert rig.outcome(rig.move(MIDDLE)).code == "not_ready"
    cell.run(0.1)
    rig.scene.clear()
    rig.neighbours.update()
    assert "b" in rig.scene.moving


@pytest.mark.parametrize(("delay", "latency"), [(0.01, 0.04), (0.3, 0.15)])
def test_arms_that_are_sent_to_one_place_at_once_set_off_in_turn_and_never_brake(delay, latency):
    cell = Cell(delay=lambda: delay, latency=latency, check_time=0.5)
    cell.run(0.5)
    cell.finish([rig.move(THERE_AND_BACK, **SLOW) for rig in cell.rigs.values()])
    assert [len(rig.sent) for rig in cell.rigs.values()] == [1, 1]


@pytest.mark.parametrize("seed", [5, 11])
def test_random_races_end_with_every_arm_through(seed):
    race(seed)


@pytest.mark.parametrize("fault", ["pause", "silence"])
def test_an_arm_keeps_clear_of_one_that_does_not_do_as_it_said(fault):
    cell = Cell()
    a, b = cell.rigs.values()
    cell.run(0.1)
    first = a.move(THERE_AND_BACK, **SLOW)
    cell.run(0.1)
    second = b.move(THERE_AND_BACK, **SLOW)
    cell.run(0.3)
    cell.muted |= {"a"} if fault == "silence" else set()
    a.commander.pause()
    cell.run(1.2)
    if fault == "silence":
        assert b.neighbours.silent == ["a"]
        assert not second
    cell.muted.clear()
    a.commander.resume()
    cell.finish([first, second])


@pytest.mark.parametrize("policy", ["wait", "replan"])
def test_of_two_arms_that_halt_face_to_face_within_their_padding_the_later_name_makes_way(policy):
    cell, near = Cell(on_blocked=policy, cell_padding=0.0), over((0.5, 0, 0.25))
    cell.run(0.1)
    steps = [JointGoal(near, stop=True), Event("near", wait=True), MIDDLE, Event("there"), JointGoal(START)]
    moves = [rig.move(steps, **SLOW) for rig in cell.rigs.values()]
    cell.run(until=lambda: all(rig.events for rig in cell.rigs.values()))
    for rig in cell.rigs.values():
        rig.set(cell_padding=0.2)
    cell.run(0.2)
    for rig in cell.rigs.values():
        assert rig.scene.world(None).traffic.contact(near, rig.clock())
        rig.commander.resume()
    cell.run(until=lambda: any(len(rig.events) > 1 for rig in cell.rigs.values()))
    assert [len(rig.events) for rig in cell.rigs.values()] == [2, 1]
    cell.finish(moves)
    assert [[event.name for event in rig.events] for rig in cell.rigs.values()] == [["near", "there"]] * 2


def test_two_groups_of_one_robot_plan_round_each_other_where_each_will_be():
    left, right = twins(group="left"), twins(group="right")
    inward, rest = np.add(READY, [1.1, 0, 0, 0, 0, 0]), np.array(READY)
    planner = Planner(left)
    planner.measure(dict(zip(right.joint_names, inward, strict=True)))
    neighbours = Neighbours("left", ["right"], planner.scene, lambda: 0.0, ExecutionOptions)

    def announce(trajectory):
        neighbours.hear("right", Arm(sibling(left, right), trajectory, {}, moving_links(right)))
        neighbours.update()

    goal = JointGoal(inward * [-1, 1, 1, 1, 1, 1] + [0.4, 0, 0, 0, 0, 0])
    announce(hold(right.joint_names, inward))
    planner.plan(rest, JointGoal(rest + 0.1))
    with pytest.raises(PlanningError, match="right"):
        planner.plan(rest, goal)
    announce(away := Planner(right).plan(inward, JointGoal(rest), velocity_scale=0.3))
    motion, both = planner.plan(rest, goal), Planner(twins(group="arms")).scene.world(None)
    for time in np.linspace(0, max(motion.duration, away.duration), 100):
        assert not both.contact(np.concatenate([motion.at(time).position, away.at(time).position]))
    assert neighbours.joints >= set(right.joint_names)
    with pytest.raises(PlanningError, match="this very robot"):
        sibling(left, twins(group="all"))
