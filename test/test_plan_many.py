"""`plan_many` gives what `plan` gives, on any executor, and a lost worker costs only its own request."""

import gc
import io
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from tempopt_ros import Box, Code, Constraint, JointGoal, Planner, PlanningError, PoseGoal, Robot, Tracking, clock
from tempopt_ros.cores import cores
from tempopt_ros.planning.many import requests as many
from tempopt_ros.planning.many.executors import on_executor
from tempopt_ros.planning.many.forked import on_every_core

HOME = Robot.demo().home
SWING = np.eye(len(HOME))[0]
REQUESTS = [
    {"start": HOME - SWING, "goal": JointGoal(HOME + SWING)},  # round the post
    {"start": HOME - SWING, "goal": PoseGoal((0.1, -0.4, 0.4)), "velocity_scale": 0.5},
    {"start": HOME - SWING, "goal": PoseGoal((5.0, 0.0, 0.0))},
    {"start": HOME - SWING, "goal": JointGoal(HOME)},
    *({"start": HOME + SWING, "goal": JointGoal(HOME + turn * SWING)} for turn in np.linspace(1.1, 2, 30)),
]


@pytest.fixture(scope="module")
def planner():
    planner = Planner(Robot.demo(), tracking=Tracking(lag=0.03), timeout=120)
    planner.scene.add("post", Box((0.15, 0.15, 0.15), position=planner.robot.pose(HOME)[:3, 3]))
    return planner


@pytest.fixture(scope="module")
def expected(planner):
    def answer(request):
        try:
            return planner.plan(**request)
        except PlanningError as refusal:
            return refusal

    answers = [answer(request) for request in REQUESTS]
    assert [each.code for each in answers[2:4]] == [Code.UNREACHABLE, Code.GOAL_IN_COLLISION]
    return answers


def assert_same(answers, expected):
    for answer, wanted in zip(answers, expected, strict=True):
        if isinstance(wanted, PlanningError):
            assert (answer.code, answer.message, answer.involved) == (wanted.code, wanted.message, wanted.involved)
            continue
        np.testing.assert_array_equal(answer.times, wanted.times)
        np.testing.assert_array_equal(answer.positions, wanted.positions)
        np.testing.assert_array_equal(answer.margin(answer.times), wanted.margin(wanted.times))
        assert answer.explanation == wanted.explanation


def fatal(postures):
    if multiprocessing.parent_process():
        os.kill(os.getpid(), signal.SIGKILL)
    return postures[:, 0]


def forked_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("fork"))


def test_every_core_gives_what_plan_gives(planner, expected):
    assert_same(planner.plan_many(iter(REQUESTS)), expected)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("make", [ThreadPoolExecutor, forked_pool])
def test_an_executor_gives_what_plan_gives(planner, expected, make):
    with make() as executor:
        assert_same(planner.plan_many(REQUESTS, executor), expected)


def test_a_dask_cluster_gives_what_plan_gives(planner, expected):
    distributed = pytest.importorskip("distributed", reason="needs Dask's distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with distributed.Client(n_workers=2, threads_per_worker=1, timeout=120, **local) as client:
        assert_same(planner.plan_many(REQUESTS, client.get_executor()), expected)


@pytest.mark.parametrize("make", [None, forked_pool])
def test_a_worker_that_dies_costs_only_its_own_request(planner, expected, make):
    deadly = REQUESTS[0] | {"constraints": [Constraint(fatal, upper=10)]}
    answers = planner.plan_many([deadly, *REQUESTS[:9], deadly, deadly, *REQUESTS[9:]], make and make())
    for index in 11, 10, 0:
        lost = answers.pop(index)
        assert lost.code is Code.INTERNAL_ERROR and "died" in lost.message
    assert_same(answers, expected)


def test_a_result_can_be_replanned_and_applied(planner):
    (first,) = planner.plan_many(REQUESTS[:1])
    again = planner.replan(first, 0.1, REQUESTS[0]["goal"])
    assert again.duration == pytest.approx(first.duration - 0.1, rel=0.05)


def test_a_function_that_cannot_be_pickled_runs_by_default_and_is_refused_by_an_executor(planner):
    requests = [REQUESTS[4] | {"constraints": [Constraint(lambda postures: postures[:, 0], upper=10)]}, REQUESTS[5]]
    assert all(each.duration > 0 for each in planner.plan_many(requests))
    with forked_pool() as executor:
        refusal, planned = planner.plan_many(requests, executor)
    assert "pickle" in refusal.message and planned.duration > 0


def test_a_later_change_of_the_scene_does_not_count():
    planner = Planner(Robot.demo())

    def intrude(postures):
        planner.scene.add("cage", Box((3, 3, 3)))
        return postures[:, 0]

    with ThreadPoolExecutor(1) as executor:
        answers = planner.plan_many([REQUESTS[4] | {"constraints": [Constraint(intrude, upper=10)]}] * 3, executor)
    assert "cage" in planner.scene.objects and all(each.duration > 0 for each in answers)


def test_a_change_of_the_scene_while_kernels_load_does_not_count(monkeypatch):
    planner = Planner(Robot.demo(), timeout=120)
    planner.warm_up()
    monkeypatch.setattr("tempopt_ros.planning.planner.warm_up", lambda _: planner.scene.add("cage", Box((3, 3, 3))))
    (answer,) = planner.plan_many(REQUESTS[4:5])
    assert "cage" in planner.scene.objects and answer.duration > 0


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (7, "a mapping of plan's arguments"),
        ({"start": HOME}, "no 'goal'"),
        (REQUESTS[4] | {"velocty_scale": 1}, "velocity_scale"),
        (REQUESTS[4] | {"cancel": threading.Event()}, "give a `timeout`"),
    ],
)
def test_a_bad_request_is_refused_alone(planner, bad, cause):
    refusal, planned = planner.plan_many([bad, REQUESTS[4]])
    assert refusal.code is Code.INVALID_REQUEST and cause in refusal.message
    assert planned.duration > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((REQUESTS[0],), "a list of mappings"), ((iter(int, 1),), "at most"), ((REQUESTS, 4), "Executor")],
)
def test_a_bad_call_is_refused(planner, arguments, cause):
    with pytest.raises(PlanningError, match=cause):
        planner.plan_many(*arguments)


def test_no_request_gives_no_result(planner):
    assert planner.plan_many([]) == []


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(planner, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(many, "QUIET", 0)
    planner.plan_many(REQUESTS[4:8])
    assert ("/4" in screen.getvalue()) is is_terminal


def test_every_core_has_a_worker():
    meeting = multiprocessing.get_context("fork").Barrier(cores())

    def meet(_):
        meeting.wait(60)
        return os.getpid()

    assert len(set(on_every_core(meet, range(cores()))) - {os.getpid()}) == cores()


def test_a_worker_inherits_no_lock_or_pause_from_a_thread_that_compiles():
    begun = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            begun.set()
            time.sleep(0.3)

    def can_work(_):
        before = clock.now()
        with ThreadPoolExecutor(1) as helper:  # as when a large scene is prepared
            assert helper.submit(clock.now).result() > before
        with global_compiler_lock:
            return True

    threading.Thread(target=compile_slowly).start()
    begun.wait()
    assert list(on_every_core(can_work, [0])) == [True]


def test_a_pools_worker_plans_in_turn(planner, expected):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply(planner.plan_many, [REQUESTS[2:6]]), expected[2:6])


class CountedPool(ProcessPoolExecutor):
    parcels = 0

    def submit(self, function, key, parcel, items):
        self.parcels += parcel is not None
        return super().submit(function, key, parcel, items)


def test_the_work_is_not_sent_with_every_chunk():
    with CountedPool(1, multiprocessing.get_context("fork")) as executor:
        answers = dict(on_executor(abs, range(0, -2000, -1), executor))
    assert answers == {index: index for index in range(2000)}
    assert executor.parcels <= cores()


def test_a_worker_frees_none_of_the_callers_garbage():
    class Fragile:
        """As a discarded ROS node, whose destructor crashes in a fork."""

        def __del__(self, caller=os.getpid()):  # noqa: B008
            if os.getpid() != caller:
                os._exit(1)

    gc.collect()
    garbage = Fragile()
    garbage.cycle = garbage
    gc.collect()  # which makes it too old to be freed before the fork
    del garbage
    assert list(on_every_core(lambda _: gc.collect() >= 0 and gc.isenabled(), [0])) == [True]
    assert gc.isenabled() and not gc.get_freeze_count()
