"""Which of the robot's solids are checked against each other, and which of those the optimiser can steer by."""

from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import permutations

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.collision.cache import cached
from tempopt_ros.collision.queries import clearances, touch_at
from tempopt_ros.collision.space import CHECK, Space, alone
from tempopt_ros.collision.trees import Forest, Records
from tempopt_ros.robot.robot import Robot

_SAMPLES = 500
_ALWAYS = 0.95  # the share of postures in which links touch if they are built to
_CLOSE = 0.012  # m: spheres that are often closer than this, though the solids are apart, get an offset


def self_checks(robot: Robot, forest: Forest) -> Records:
    """The checks between solids. Their rows are 0, or -1 where only the proof looks at them."""
    links, named = [solid.link for solid in robot.solids], set().union(*robot.disabled_pairs or ())
    bodies = np.array([robot.links[link].body for link in links])
    skipped = set(robot.disabled_pairs or ()) | {pair for pair in neighbours(robot) if not pair <= named}
    skipped -= robot.enabled_pairs
    pairs = solid_pairs(robot, skipped)
    space, postures = space_of(robot, forest, pairs), random_postures(robot)
    checks = space.checks.copy()
    sources = [*robot.kinematics, *space.arm, checks, postures]
    touching, distances = cached(lambda: sample_contacts(space, postures), sources)

    # One piece of a tool may always touch a link, and another only when the wrist folds.
    pieces = [part if link in robot.description.tools else None for part, link in enumerate(links)]
    by_links = defaultdict(list)
    for index, (part, other) in enumerate(pairs):
        by_links[frozenset((links[part], links[other])), pieces[part], pieces[other]].append(index)
    kept = np.ones(len(checks), bool)
    for (pair, *_), indices in by_links.items():
        asked_for = pair <= named or pair in robot.enabled_pairs
        kept[indices] = asked_for or touching[:, indices].any(axis=1).mean() < _ALWAYS

    moved_by = [set(robot.kinematics.bodies_to(body)) for body in bodies]
    for check, touches, readings in zip(checks, touching.T, distances.T, strict=True):
        free = np.sort(readings[~touches])
        close = len(free) > 0 and free[len(free) // 4] < _CLOSE
        joints = len(moved_by[check["part"]] ^ moved_by[check["other"]])  # between the two
        check["row"] = -1 if not touches.any() and (close or joints <= 2) else 0
        if close:
            check["offset"], check["roomy"] = _CLOSE - free[len(free) // 4], 0.0
    return checks[kept]


def solid_pairs(robot: Robot, skipped: Container[frozenset[str]]) -> list[tuple[int, int]]:
    """The solids that are on different bodies, the later body's first, but for those of the `skipped` links."""
    links = [solid.link for solid in robot.solids]
    bodies = [robot.links[link].body for link in links]
    return [
        (part, other)
        for part, other in permutations(range(len(links)), 2)
        if bodies[part] > bodies[other] and frozenset((links[part], links[other])) not in skipped
    ]


def space_of(robot: Robot, forest: Forest, pairs: Sequence[tuple[int, int]]) -> Space:
    """The bare arm, with a row of clearances for each pair."""
    checks = np.array([(*pair, row, 0.0, 1.0, 0, 0) for row, pair in enumerate(pairs)], CHECK)
    return alone(robot, forest, [(solid.link, solid.placement) for solid in robot.solids], checks)


def random_postures(robot: Robot) -> Array:
    """The same ones each time, from all over the joints' ranges."""
    lower, upper = np.where(robot.limits.continuous, [[-np.pi], [np.pi]], [robot.limits.lower, robot.limits.upper])
    return np.random.default_rng(0).uniform(lower, upper, (_SAMPLES, len(lower)))


def neighbours(robot: Robot) -> set[frozenset[str]]:
    """Each link of the URDF that has geometry, with the nearest one above it that has too."""
    solid, pairs = {each.link for each in robot.solids}, set()
    for link in solid - set(robot.description.tools):
        if above := [joint.parent for joint in robot.description.path_to(link) if joint.parent in solid]:
            pairs.add(frozenset((link, above[-1])))
    return pairs


def sample_contacts(space: Space, postures: Array) -> tuple[np.ndarray, Array]:
    """For each posture and each check, whether the solids touch, and how far apart their spheres are."""
    distances, _ = clearances(space, postures, _CLOSE, len(space.checks))
    touching = np.zeros(distances.shape, bool)
    for at, index in np.argwhere(distances <= 0):
        touching[at, index] = touch_at(space._replace(checks=space.checks[index : index + 1]), postures[at]) is not None
    return touching, distances.astype(np.float32)
