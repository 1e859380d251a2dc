"""Preparing a scene while other threads use it. A gate holds the preparation up, so nothing here depends on speed."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from contacts import OWN, box_mesh

from tempopt_ros import Code, JointGoal, Planner, PlanningError, Scene, Sphere, clock
from tempopt_ros.collision import simple_trees

DEMO = OWN["demo"]
HAND = DEMO.pose(DEMO.home, "hand")[:3, 3]
PATIENCE = 120  # s, after which a test has hung


class Gate:
    def __init__(self, make):
        self.make, self.calls, self.reached, self.open = make, 0, threading.Event(), threading.Event()

    def __call__(self, *arguments):
        self.calls += 1
        self.reached.set()
        assert self.open.wait(PATIENCE)
        return self.make(*arguments)


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.setattr(simple_trees, "mesh_tree", gate := Gate(simple_trees.mesh_tree))
    yield gate
    gate.open.set()


def code_of(call, *arguments, **keywords):
    with pytest.raises(PlanningError) as refusal:
        call(*arguments, **keywords)
    return refusal.value.code


def test_the_scene_is_usable_while_a_mesh_is_prepared_and_the_work_is_shared(gate):
    scene = Scene(DEMO)
    scene.add("block", box_mesh(0.1, position=HAND))
    with ThreadPoolExecutor(3) as pool:
        first = pool.submit(scene.world)
        assert gate.reached.wait(PATIENCE)
        assert code_of(scene.world, deadline=clock.now() + 0.01) == Code.TIMEOUT
        scene.move("block", (3, 0, 0))
        moved = [pool.submit(scene.world) for _ in range(2)]
        assert code_of(scene.world, deadline=clock.now() + 0.01) == Code.TIMEOUT
        assert (list(scene.objects), scene.version) == (["block"], 2)
        gate.open.set()
    assert first.result().contact(DEMO.home).other == "block"
    assert moved[0].result() is moved[1].result() is scene.world()
    assert scene.world().contact(DEMO.home) is None
    assert gate.calls == 1


def test_a_world_without_the_mesh_does_not_wait_for_it(gate):
    scene = Scene(DEMO)
    scene.add("block", box_mesh(0.1, position=HAND))
    assert code_of(scene.world, deadline=clock.now()) == Code.TIMEOUT
    scene.remove("block")
    assert scene.world().contact(DEMO.home) is None


@pytest.mark.parametrize("held", [False, True])
def test_a_plan_times_out_or_is_cancelled_while_preparing_and_a_retry_takes_the_work_up(gate, held):
    planner, goal, cancel = Planner(DEMO), JointGoal({"joint1": 0.3}), threading.Event()
    if held:
        planner.scene.attach("block", shape=box_mesh(0.01, position=(0, 0, 0.1)))
    else:
        planner.scene.add("block", box_mesh(0.1, position=(2, 0, 0)))
    cancel.set()
    assert code_of(planner.plan, DEMO.home, goal, timeout=0.01) == Code.TIMEOUT
    assert code_of(planner.retime, [DEMO.home] * 2, timeout=PATIENCE, cancel=cancel) == Code.PREEMPTED
    gate.open.set()
    assert planner.plan(DEMO.home, goal, timeout=PATIENCE).duration > 0
    assert gate.calls == 1 + held  # a held mesh has a core too


def test_an_error_in_preparing_reaches_the_caller_and_is_not_kept(gate):
    scene, make = Scene(DEMO), gate.make
    scene.add("block", block := box_mesh(0.1, position=HAND))
    gate.open.set()
    gate.make = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        scene.world(deadline=clock.now() + PATIENCE)
    gate.make = make
    assert scene.world().contact(DEMO.home).other == "block"
    assert pickle.loads(pickle.dumps(block)).position.tolist() == HAND.tolist()


def test_the_clock_stands_still_until_the_last_pause_ends():
    with clock.paused():
        stopped = clock.now()
        with clock.paused():
            assert clock.now() == stopped
        assert clock.now() == stopped
    assert clock.now() > stopped


@pytest.mark.parametrize(
    "mend",
    [
        lambda scene: scene.add("crate", Sphere(0.1, position=(2, 0, 0))),
        lambda scene: scene.attach("crate", shape=Sphere(0.001, position=(0, 0, 0.1))),
        lambda scene: scene.remove("crate"),
        Scene.clear,
    ],
)
def test_nothing_is_planned_or_verified_while_an_object_is_unreadable(mend):
    planner, goal = Planner(DEMO, timeout=PATIENCE), JointGoal({"joint1": 0.3})
    motion = planner.plan(DEMO.home, goal)
    planner.scene.mark_unreadable("crate", "unknown frame")
    planner.scene.add("other", Sphere(0.1, position=(3, 0, 0)))
    with pytest.raises(PlanningError, match=r"crate.*unknown frame"):
        planner.plan(DEMO.home, goal)
    assert code_of(planner.verify, motion) == Code.NOT_READY
    with pytest.raises(KeyError), planner.scene.change():
        mend(planner.scene)
        raise KeyError
    assert planner.scene.unreadable == {"crate": "unknown frame"}
    mend(planner.scene)
    planner.verify(motion)
