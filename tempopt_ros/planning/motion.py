"""One way through the goals becomes a verified trajectory: by EM, or failing that by stopping at every corner."""

from dataclasses import replace

import numpy as np

from tempopt_ros.em.loop import EM
from tempopt_ros.errors import Array
from tempopt_ros.factors.collision import LOOKOUT
from tempopt_ros.planning.explain import explain
from tempopt_ros.planning.problem import Care, clearance_needs, factors_of, samples_of
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.routes import Stop
from tempopt_ros.planning.sketch import Guide, Sketch, timed_knots, tool_times
from tempopt_ros.planning.stretches import Stretch, schedule
from tempopt_ros.planning.verify import Fault, check_plan
from tempopt_ros.trajectory import Trajectory

ROUNDS = 4  # of optimising and verifying
ITERATIONS = 60
GAP = 1e-2  # share of the cost; the duration is then within about a tenth of this of its best
STRIDE = 0.3  # rad that a joint may move in one step, if the path between goals matters
SHORTEST = 0.02  # s: the duration of a motion to where the arm already is
VERBOSE = False
LOG = []


def optimise_motion(request: Request, stops: tuple[Stop, ...], stretches: list[Stretch]) -> Trajectory:
    """The optimum near the stretches' first guess. Raises the verifier's last Fault if it cannot be had."""
    care = Care(collision=any(stretch.corners is not None and stretch.line is None for stretch in stretches))
    options, derating, sketch = request.options, 1.0, None
    for rounds_left in reversed(range(ROUNDS)):
        fresh = sketch is None
        if sketch is None:
            shaped = care.collision or care.torque or options.max_tilt or options.max_tool_speed
            shaped = shaped or any(stretch.line is not None for stretch in stretches)
            sketch = Sketch(request, stretches, STRIDE / care.density if shaped else np.inf, derating)
        em = _converge(sketch, care, 3.0 if fresh else 0.3)
        if not care.collision and request.world.has_obstacles and not _keeps_clearance(sketch):
            care.collision, sketch = True, None
            if rounds_left:
                continue
            sketch = Sketch(request, stretches, STRIDE, derating)
            em = _converge(sketch, care, 3.0)
        try:
            trajectory = _verified(request, stops, stretches, *sketch.motion())
            return replace(trajectory, explanation=explain(sketch, em.sites))
        except Fault as fault:
            LOG.append(fault.kind)
            if VERBOSE:
                print(fault)
            if not rounds_left or fault.kind not in ("collision", "torque", "max_tool_speed", "max_tilt", "line"):
                raise
            if fault.kind == "collision" and not care.collision:
                care.collision, sketch = True, None
            elif fault.kind == "torque" and not care.torque:
                care.torque, derating, sketch = True, max(1 / fault.ratio, 0.1), None
            else:
                care.density *= 2
                care.usable -= 0.005
                sketch = None if fault.kind == "line" else sketch
    raise AssertionError("the last round returns or raises")


def _converge(sketch: Sketch, care: Care, gap: float) -> EM:
    """Iterate until every bound holds and little is left to gain. Ends on the last iterate that kept the bounds."""
    chain, joints = sketch.chain, sketch.joints
    price = 1 / chain.durations.sum()
    em = EM(chain, factors_of(sketch, care, price), price, gap)
    bent = len(em.sites.rows) > 2
    chain.reach[:joints] = 0.5 if care.collision else np.inf
    kept, stalled, before = None, 0, np.inf
    for iteration, progress in enumerate(em):
        if VERBOSE:
            print(iteration, "cost %.4f gap %.2g excess %.2g length %.2f" % progress, chain.durations.sum())
        sketch.request.check_time("optimising")
        if progress.excess <= 0:
            kept = chain.knots.copy()
            if progress.gap < GAP * progress.cost and abs(before - progress.cost) < 0.02 * progress.cost:
                break
        stalled, before = stalled + 1 if progress.length < 0.02 else 0, progress.cost
        if iteration == ITERATIONS or stalled > 5 or not np.isfinite(progress.cost):
            chain.knots[:] = chain.knots if kept is None else kept
            break
        if bent:
            chain.damping[:joints] = DAMP * GROW ** max(iteration - START, 0) / len(chain.knots)
    LOG.append(iteration)
    return em


DAMP, GROW, START = 0.03, 1.5, 6


def _keeps_clearance(sketch: Sketch) -> bool:
    request = sketch.request
    postures, wanted = clearance_needs(sketch, samples_of(sketch, 1.0, 1))
    distances, _ = request.world.clearances(postures, request.settings.clearance + 0.02)
    return bool((distances > wanted - 1e-3)[:, : sketch.joints].all())


def stop_and_go(request: Request, stops: tuple[Stop, ...], stretches: list[Stretch]) -> Trajectory:
    """A slow motion that keeps exactly to the straight segments of the first guess. It starts from rest."""
    guide, limits = Guide(request, stretches), request.limits
    distances = np.abs(np.diff(guide.waypoints, axis=0))
    # A quintic from rest to rest peaks at these multiples of its mean rates.
    needs = [1.876 * distances / limits.velocity, (5.78 * distances / limits.acceleration) ** (1 / 2)]
    needs.append((60.2 * distances / limits.jerk) ** (1 / 3))
    steps = np.maximum(np.max(needs, axis=(0, 2)), np.maximum(2 * tool_times(request, guide.waypoints), SHORTEST))
    states = np.zeros((3, *guide.waypoints.shape))
    states[0] = guide.waypoints
    for rounds_left in reversed(range(ROUNDS)):
        quickest = np.add.reduceat(steps, guide.stops[:-1])
        waited = steps * np.repeat(schedule(stretches, quickest) / quickest, np.diff(guide.stops))
        try:
            return _verified(request, stops, stretches, *timed_knots(stretches, waited, states, guide.stops))
        except Fault as fault:
            if not rounds_left or fault.kind not in ("torque", "max_tool_speed"):
                raise
            steps *= 1.2 * fault.ratio
    raise AssertionError("the last round returns or raises")


def _verified(
    request: Request, stops: tuple[Stop, ...], stretches: list[Stretch], times: Array, states: Array, ends: Array
) -> Trajectory:
    arrivals = tuple(float(end) for end, stretch in zip(ends, stretches, strict=True) for _ in stretch.goals)
    choices = tuple(stop.choice for stop in stops)
    trajectory = Trajectory(request.robot.joint_names, times, *states, via_times=arrivals[:-1], choices=choices)
    check_plan(trajectory, request, stops, stretches, ends)
    return trajectory
