"""One way through the goals becomes a verified trajectory, by EM."""

from dataclasses import replace

import numpy as np

from tempopt_ros.em.loop import EM
from tempopt_ros.planning.explain import explain
from tempopt_ros.planning.fallback import stop_and_go
from tempopt_ros.planning.guide import Guide
from tempopt_ros.planning.problem import Care, clearance_needs, factors_of, samples_of
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.routes import Stop
from tempopt_ros.planning.sketch import Sketch
from tempopt_ros.planning.stretches import Stretch, is_timed, schedule
from tempopt_ros.planning.timeline import timed_knots
from tempopt_ros.planning.verify import RATES, Fault, verified
from tempopt_ros.trajectory import Trajectory

ROUNDS = 4  # of optimising and verifying
# The gap at which to stop, as a share of the cost, of which the duration loses about a twentieth. Then how far a joint
# may move in an iteration, and the most iterations.
IN_THE_OPEN, NEAR_OBSTACLES = (0.01, np.inf, 60), (0.2, 0.2, 30)
NOWHERE = 5e-5  # a motion that goes no further than this is not worth optimising


def optimise_motion(request: Request, stops: tuple[Stop, ...], stretches: list[Stretch]) -> Trajectory:
    """The optimum near the stretches' first guess. Raises the verifier's last Fault if it cannot be had."""
    if request.moving:
        stretches = _braking_first(request, stretches)
    elif all(np.abs(each.posture - request.start.position).max() <= NOWHERE for each in stretches):
        return stop_and_go(request, stops, stretches)
    care = Care(collision=any(stretch.corners is not None and stretch.line is None for stretch in stretches))
    sketch, cause = care.sketch(request, stretches), None
    for rounds_left in reversed(range(ROUNDS)):
        em = _converge(sketch, care)
        if not care.collision and request.world.has_obstacles and not _keeps_clearance(sketch):
            care.collision = True
            em = _converge(sketch := care.sketch(request, stretches), care)
        try:
            knots = timed_knots(stretches, sketch.chain.durations, sketch.states, sketch.knots_at)
            return replace(verified(request, stops, stretches, *knots), explanation=explain(sketch, em.sites))
        except Fault as fault:
            # If a cure only breaks the optimiser, the fault that called for it is the one to tell.
            cause = fault if cause is None or fault.kind in Care.CURABLE else cause
            if not rounds_left or not (fault.kind in Care.CURABLE or (request.moving and fault.kind in RATES)):
                raise cause from None
            released = care.holding and fault.kind != "torque" and any(each.unnamed is not None for each in stretches)
            care.holding &= not released
            if care.heed(fault.kind, fault.ratio) or released:
                sketch = care.sketch(request, stretches)
    raise AssertionError("the last round returns or raises")


def _braking_first(request: Request, stretches: list[Stretch]) -> list[Stretch]:
    """With much time to spare, a moving start first slows down. The smoothest motion would coast far past the goal."""
    if not is_timed(stretches) or stretches[1].line is not None:
        return stretches
    quickest, braking = np.diff(Guide(request, stretches).arrivals), 2 * request.braking_time
    if request.overspeed:
        braking += request.overspeed.durations.sum()
    if schedule(stretches, quickest)[0] < 1.2 * (quickest[0] + braking):
        return stretches
    limits, (position, velocity, _) = request.limits, request.settled
    slowed = np.clip(position + velocity * request.braking_time / 2, limits.lower, limits.upper)
    return [stretches[0], Stretch(slowed, loose=True, earliest=braking, latest=braking), *stretches[1:]]


def _converge(sketch: Sketch, care: Care) -> EM:
    """Iterate until every bound holds and little is left to gain, or else end on the last iterate that kept them."""
    chain, joints = sketch.chain, sketch.joints
    price = 1 / chain.durations.sum()
    em = EM(chain, factors_of(sketch, care, price), price)
    gap, chain.reach[:joints], most = NEAR_OBSTACLES if care.collision else IN_THE_OPEN
    kept, stalled, cost = None, 0, np.inf
    for iteration, progress in enumerate(em):
        sketch.request.check_time("optimising")
        if progress.excess <= 0:
            if progress.gap < gap * progress.cost and abs(cost - progress.cost) < 0.02 * progress.cost:
                break
            kept = chain.knots.copy()
        stalled, cost = stalled + 1 if progress.length < 0.02 else 0, progress.cost
        if iteration >= most + len(sketch.counts) or stalled > 5 or not np.isfinite(cost):
            chain.knots[:] = chain.knots if kept is None else kept
            break
        # The sites know nothing of curvature, so what has not settled is held ever more firmly until it does.
        if sketch.coupled:
            chain.damping[:joints] = min(0.03 * 1.5 ** max(iteration - 6, 0), 30) / len(chain.knots)
        if iteration > 15 and progress.length > 0.3:
            chain.damping[-1] = min(1.5 * chain.damping[-1] + 0.1 / len(chain.knots), 100.0)
    return em


def _keeps_clearance(sketch: Sketch) -> bool:
    request = sketch.request
    postures, wanted = clearance_needs(sketch, samples_of(sketch, 1.0, 1), 0.0)
    distances, _ = request.world.clearances(postures, request.settings.clearance + 0.02)
    return bool((distances > wanted - 1e-3)[:, : sketch.joints].all())
