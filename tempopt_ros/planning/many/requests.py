"""`Planner.plan_many`: each mapping of arguments becomes a trajectory or a refusal."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from itertools import islice
from typing import Any

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.many.executors import on_executor
from tempopt_ros.planning.many.forked import on_every_core

MAX_REQUESTS = 1_000_000
QUIET = 1.0  # s before progress is shown

Plan = Callable[..., Trajectory]


def listed(requests: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    if isinstance(requests, Mapping | str) or not isinstance(requests, Iterable):
        raise PlanningError(Code.INVALID_REQUEST, f"requests must be a list of mappings, not {requests!r:.80}")
    found = list(islice(requests, MAX_REQUESTS + 1))
    if len(found) > MAX_REQUESTS:
        raise PlanningError(Code.INVALID_REQUEST, f"plan_many takes at most {MAX_REQUESTS:,} requests at once")
    return found


def plan_each(plan: Plan, requests: list[Mapping[str, Any]], executor: Executor | None) -> list[Any]:
    from tqdm import tqdm  # only here, as it is slow to import

    work = partial(_plan, plan)
    answers: Iterator[tuple[int, Any]]
    if executor is None:
        answers = enumerate(on_every_core(work, requests))
    elif isinstance(executor, Executor):
        answers = on_executor(work, requests, executor)
    else:
        wanted = "executor must be a concurrent.futures.Executor, such as a Dask client's get_executor()"
        raise PlanningError(Code.INVALID_REQUEST, f"{wanted}, not {executor!r:.80}")
    by_index = dict(tqdm(answers, "Planning", len(requests), leave=False, unit=" plans", delay=QUIET, disable=None))
    return [by_index[index] for index in range(len(requests))]


def _plan(plan: Plan, request: Mapping[str, Any]) -> Trajectory:
    if not isinstance(request, Mapping) or not all(isinstance(key, str) for key in request):
        raise PlanningError(Code.INVALID_REQUEST, f"a request is a mapping of plan's arguments, not {request!r:.80}")
    for key in "start", "goal":
        if key not in request:
            raise PlanningError(Code.INVALID_REQUEST, f"the request has no '{key}'")
    if request.get("cancel") is not None:
        raise PlanningError(Code.INVALID_REQUEST, "`cancel` does not reach a worker; give a `timeout` instead")
    trajectory = copy.copy(plan(**request))
    vars(trajectory).update(warm_start=None)  # it holds the scene, which would come back with each result
    return trajectory
