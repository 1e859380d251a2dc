"""Which pairs of links touch over random postures, and which of them the evidence allows an SRDF to disable."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array
from tempopt_ros.collision.arm import link_model
from tempopt_ros.collision.pairs import neighbours, sample_contacts, solid_pairs, space_of
from tempopt_ros.collision.queries import touch_at
from tempopt_ros.collision.trees import Forest, plant
from tempopt_ros.diagnosis.motors import where_found
from tempopt_ros.robot.robot import Robot
from tempopt_ros.robot.urdf import MOVING, Joint

MOST = 0.5  # share of the postures, above which a pair that touches would refuse most goals
NESTED = 0.01  # m: links that never part further turn within each other, and their shapes have lost the gap
_PARALLEL = 0.9999  # the least cosine between the stages of a telescope


class Pair(NamedTuple):
    links: tuple[str, str]
    is_problem: bool  # the planner checks it, and would soon refuse a request for it
    reason: str  # to disable it, in the SRDF's one word; empty if it must stay checked
    evidence: str


def survey(robot: Robot, postures: Array) -> list[Pair]:
    """Each pair that the SRDF does not disable, and that is adjacent or touches somewhere."""
    links = [solid.link for solid in robot.solids]
    checked = {frozenset((links[check["part"]], links[check["other"]])) for check in link_model(robot).checks}
    named = set().union(*robot.disabled_pairs or ())
    adjacent = {pair for pair in neighbours(robot) - robot.enabled_pairs if not pair <= named}
    retracted = np.where(robot.kinematics.sliding, np.clip(0.0, robot.limits.lower, robot.limits.upper), robot.home)
    forest = plant(link_model(robot).trees)
    touching = _touching(robot, forest, np.vstack([robot.home, retracted, postures]))

    pairs = []
    for pair in sorted({*touching, *adjacent}, key=sorted):
        at_home, when_retracted, *at_random = touching.get(pair, np.zeros(len(postures) + 2, bool)).tolist()
        share, between = float(np.mean(at_random)), _joints_between(robot, *pair)
        unplanned = [joint.name for joint in between if _leader(joint) not in robot.joint_names]
        where = where_found(at_home, share)
        if len({robot.links[link].body for link in pair}) == 1:
            pairs.append(
                Pair((min(pair), max(pair)), False, "Adjacent", "are adjacent, and the plan moves them as one")
            )
            continue
        if pair in robot.enabled_pairs:
            verdict = "", "the SRDF's enable_collisions asks for the check"
        elif pair in adjacent:
            verdict = "Adjacent", "no link with geometry lies between them"
        elif pair not in checked:
            verdict = "Always", "they are built to overlap"
        elif when_retracted and _is_telescope(robot, *pair):
            where = f"when retracted and {where}"
            verdict = "Default", "they are on stages of a telescope, which nest"
        elif share <= MOST:
            verdict = "", "they are apart in most postures, so the collision may be real"
        elif unplanned:
            verdict = "", f"that may be due to {', '.join(unplanned)}, taken to be at zero until measured"
        elif _is_nested(robot, forest, pair, postures):
            verdict = "Default", f"they never part by {NESTED:g} m, so their shapes are probably larger than the parts"
        else:
            verdict = "", "they also get well apart, so the collision may be real"
        reason, why = verdict
        is_problem = pair in checked and (at_home or share > MOST or bool(reason))
        pairs.append(Pair((min(pair), max(pair)), is_problem, reason, f"touch {where}; {why}"))
    return pairs


def _touching(robot: Robot, forest: Forest, postures: Array) -> dict[frozenset[str], NDArray[np.bool_]]:
    """For each pair of links that touches at all, the postures at which it does."""
    solids = solid_pairs(robot, robot.disabled_pairs or ())
    contacts, _ = sample_contacts(space_of(robot, forest, solids), postures)
    touching: dict[frozenset[str], NDArray[np.bool_]] = defaultdict(lambda: np.zeros(len(postures), bool))
    for pair, column in zip(solids, contacts.T, strict=True):
        if column.any():
            touching[frozenset(robot.solids[each].link for each in pair)] |= column
    return dict(touching)


def _is_nested(robot: Robot, forest: Forest, pair: frozenset[str], postures: Array) -> bool:
    """A share alone would not tell: an arm on a bench is in that bench in half of its postures."""
    solids = [each for each in solid_pairs(robot, ()) if {robot.solids[index].link for index in each} == pair]
    space = space_of(robot, forest, solids)
    return all(touch_at(space, posture, NESTED) for posture in postures)


def _moving_joints(robot: Robot, link: str) -> dict[str, Joint]:
    return {joint.name: joint for joint in robot.description.path_to(link) if joint.kind in MOVING}


def _joints_between(robot: Robot, link: str, other: str) -> list[Joint]:
    first, second = _moving_joints(robot, link), _moving_joints(robot, other)
    return [joint for name, joint in (first | second).items() if (name in first) != (name in second)]


def _leader(joint: Joint) -> str:
    return joint.mimic.leader if joint.mimic else joint.name


def _is_telescope(robot: Robot, link: str, other: str) -> bool:
    """Whether one link carries the other on stages of a telescope. Carriages on one rail do not count."""
    inner, outer = sorted((_moving_joints(robot, link).keys(), _moving_joints(robot, other).keys()), key=len)
    on_stages = inner <= outer and outer - inner <= _stages(robot)
    return on_stages and _are_parallel_slides(robot, _joints_between(robot, link, other))


def _stages(robot: Robot) -> set[str]:
    """The slides that carry a parallel one, or are carried by one."""
    last_two = (list(_moving_joints(robot, link).values())[-2:] for link in robot.description.links)
    return {joint.name for pair in last_two if len(pair) == 2 and _are_parallel_slides(robot, pair) for joint in pair}


def _are_parallel_slides(robot: Robot, joints: list[Joint]) -> bool:
    if any(joint.kind != "prismatic" for joint in joints):
        return False
    axes = np.array([robot.pose(robot.home, joint.child)[:3, :3] @ joint.axis for joint in joints])
    return bool((np.abs(axes @ axes[0]) > _PARALLEL).all())
