"""Requests of every kind that are known to be feasible, on seven arms."""

import multiprocessing
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import coal
import numpy as np
import pinocchio as pin
from trimesh.triangles import closest_point

from benchmarks.measure import Row, timed
from benchmarks.reference import ROOT, Reference, box
from tempopt_ros import Box, PlanningError
from tempopt_ros.arrays import Array

sys.path.append(str(ROOT / "test"))  # the requests and their independent checks are the tests'

SETS = {"Mixed": 5000, "Obstacles at 2 mm": 1000}
CONTACT_SPACING = 0.02  # rad in any joint between the postures that the referee tests
_ARMS: list[Any] = []  # what the forked workers inherit


def mixed(reference: Reference) -> Iterator[Row]:
    from arms import VENDORS

    _ARMS[:] = map(reference.arm, VENDORS)
    for arm in _ARMS:
        arm.planner.scene.world()
    for is_tight, (name, full) in enumerate(SETS.items()):
        seeds = [(1_000_000 * (reference.seed + 1) + number, is_tight) for number in range(reference.count(full))]
        with multiprocessing.get_context("fork").Pool() as pool:
            outcomes, seconds, causes = zip(*pool.starmap(_outcome, seeds, chunksize=10), strict=True)
        for (seed, _), outcome, cause in zip(seeds, outcomes, causes, strict=True):
            if cause:
                print(f"  {outcome}, {name.lower()}, seed {seed}: {cause}")
                reference.faults += [f"{name}, seed {seed}: {cause}"] * (outcome == "With a fault")
        counts = Counter(outcomes)
        failures = {heading: counts[heading] for heading in ("Refused", "Fell back", "With a fault")}
        times = dict(zip(("Median, ms", "p95, ms"), 1000 * np.percentile(seconds, [50, 95]), strict=True))
        yield {"Set": name, "Requests": len(seeds)} | failures | times


def _outcome(seed: int, is_tight: bool) -> tuple[str, float, str]:
    """The heading under which a request counts, its planning time, and what went wrong."""
    import witnesses

    arm = _ARMS[seed % len(_ARMS)]
    case = witnesses.random_case(arm.planner.robot, seed, is_tight)
    motion, seconds = timed(case.plan, arm.planner)
    if isinstance(motion, PlanningError):
        return "Refused", seconds, str(motion)
    faults = witnesses.faults(arm.planner.robot, case, motion)
    postures = motion.at(np.linspace(motion.times[:-1], motion.times[1:], 8).T.ravel()).position
    travel = np.abs(np.diff(postures, axis=0, prepend=postures[:1])).max(axis=1).cumsum()
    _, spaced = np.unique(travel // CONTACT_SPACING, return_index=True)
    if _touches(arm.referee, postures[spaced], list(case.obstacles.values())):
        faults.append("contact")
    if faults:
        return "With a fault", seconds, ", ".join(faults)
    fallback = next((note for note in motion.notes if note.startswith("the optimiser failed")), "")
    return "Fell back" if fallback else "Planned", seconds, fallback


def _touches(referee: Any, postures: Array, obstacles: list[Any]) -> bool:
    """coal's test of a sphere against a mesh flickers, so such a contact is measured from the triangles."""
    boxes = [box(each.size, each.position, each.orientation) for each in obstacles if isinstance(each, Box)]
    if referee.first_contact(postures, boxes) is not None:
        return True
    for ball in (each for each in obstacles if not isinstance(each, Box)):
        written, left = [{"type": "sphere", "radius": ball.radius, "position": ball.position}], postures
        while (index := referee.first_contact(left, written)) is not None:
            if _distance(referee, left[index], ball.position) <= ball.radius:
                return True
            left = left[index + 1 :]
    return False


def _distance(referee: Any, posture: Array, point: Array) -> float:
    """From the nearest of the robot's moving shapes."""
    shapes, placed = referee.shapes, referee.shapes.createData()
    pin.updateGeometryPlacements(
        referee.model, referee.model.createData(), shapes, placed, referee.configuration(posture)
    )
    distances = []
    for shape, pose in zip(shapes.geometryObjects, placed.oMg, strict=True):
        if not shape.parentJoint:
            continue
        geometry, local = shape.geometry, pose.actInv(np.asarray(point))
        if isinstance(geometry, coal.BVHModelBase):
            corners = [[geometry.tri_indices(i)[k] for k in range(3)] for i in range(geometry.num_tris)]
            nearest = closest_point(geometry.vertices()[corners], np.tile(local, (len(corners), 1)))
            distances.append(np.linalg.norm(nearest - local, axis=1).min())
        else:
            at, query = coal.Transform3s(np.eye(3), local), (coal.DistanceRequest(), coal.DistanceResult())
            distances.append(coal.distance(geometry, coal.Transform3s(), coal.Sphere(0.0), at, *query))
    return float(min(distances))
