"""Free paths that keep rules on the posture: RRT-Connect on lines that are bent onto the rules, many at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.world import World
from tempopt_ros.constraints.projection import broken, projected
from tempopt_ros.constraints.rule import PostureRule
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.search.paths import PathSpace
from tempopt_ros.robot.limits import Limits

SPACING = 0.25  # rad between the postures of a line, before it is bent
MAX_GAP = 0.6  # rad between them afterwards; more is taken for a jump to another branch of the rule
MAX_PIECES = 32  # of one line
STRIDE = 1.0  # rad: the longest line towards a sample
BATCH = 16  # samples that a tree grows towards at once
CONNECTIONS = 4  # of the new nodes, the nearest this many reach for the other tree
SAMPLE_COST = 4  # a bent line costs about as much as this many of the samples that a `PathSearch` counts
SHORTCUTS = 12  # tried at once
SHORTCUT_ROUNDS = 3
PROMISING, LEAST_GAIN = 0.2, 0.05  # rad that a shortcut must save before it is bent, and after


def constrained_path(
    world: World,
    rules: Sequence[PostureRule],
    limits: Limits,
    start: Array,
    goals: Array,
    attempt: int,
    samples: int,
    budget: Budget,
) -> Array | None:
    """As a `PathSearch` gives, for a start and goals that keep the rules."""
    lines = _BentLines(PathSpace(world, limits, np.vstack([start, goals])), rules, limits)
    random = np.random.default_rng(attempt)
    for way in _ways(lines, start, goals, attempt == 0, samples, random, budget):
        if lines.space.proves(path := lines.shortened(way, random)):
            return path
    return None


def _ways(
    lines: "_BentLines",
    start: Array,
    goals: Array,
    tries_straight: bool,
    samples: int,
    random: np.random.Generator,
    budget: Budget,
) -> Iterator[Array]:
    """Ways that pass the quick test, each from new trees, until the samples run out."""
    trees = _Tree(start[None]), _Tree(goals)
    if tries_straight and (way := lines.connect(*trees, np.zeros(1, np.int64))) is not None:
        yield way
        trees = _Tree(start[None]), _Tree(goals)
    for turn, used in enumerate(range(0, samples, BATCH * SAMPLE_COST)):
        budget.check(f"searching for a way round the obstacles that keeps the constraints, to {budget.step}")
        growing, other = trees[turn % 2], trees[1 - turn % 2]
        lines.used = used
        low, high = lines.space.region(used)
        tips = lines.grow(growing, random.uniform(low, high, (BATCH, len(start))))
        if (way := lines.connect(growing, other, tips)) is not None:
            yield way if growing is trees[0] else way[::-1]
            trees = _Tree(start[None]), _Tree(goals)


class _Tree:
    def __init__(self, roots: Array) -> None:
        self.nodes = roots
        self._parents = [-1] * len(roots)

    def nearest(self, postures: Array, weights: Array) -> tuple[Indices, Array]:
        distances = np.linalg.norm((postures[:, None] - self.nodes) * weights, axis=2)
        return distances.argmin(axis=1), distances.min(axis=1)

    def add(self, parent: int, postures: Array) -> int:
        """Hang a row of postures from a node, and return the last node."""
        count = len(self.nodes)
        self._parents += [parent, *range(count, count + len(postures) - 1)]
        self.nodes = np.vstack([self.nodes, postures])
        return len(self.nodes) - 1

    def to_root(self, node: int) -> Array:
        way = [node]
        while self._parents[way[-1]] >= 0:
            way.append(self._parents[way[-1]])
        return self.nodes[way]


class _BentLines:
    def __init__(self, space: PathSpace, rules: Sequence[PostureRule], limits: Limits) -> None:
        self.space = space
        self.used = 0  # samples so far: the longer it takes, the less room it asks for
        self._rules = rules
        self._limits = limits

    def grow(self, tree: _Tree, samples: Array) -> Indices:
        """Go some way towards each sample, and return the nodes that are reached."""
        parents, distances = tree.nearest(samples, self.space.weights)
        starts = tree.nodes[parents]
        ends = starts + (samples - starts) * np.minimum(STRIDE / (distances + 1e-9), 1.0)[:, None]
        lines, counts = self._bend(starts, ends, keep_ends=False)
        grown = zip(parents, lines, counts, strict=True)
        return np.array([tree.add(parent, line[1 : count + 1]) for parent, line, count in grown if count], np.int64)

    def connect(self, tree: _Tree, other: _Tree, nodes: Indices) -> Array | None:
        """Go from some of the nodes towards the other tree. If one gets there, return the way from root to root."""
        if not len(nodes):
            return None
        partners, distances = other.nearest(tree.nodes[nodes], self.space.weights)
        chosen = distances.argsort()[:CONNECTIONS]
        lines, counts = self._bend(tree.nodes[nodes[chosen]], other.nodes[partners[chosen]])
        for node, partner, line, count in zip(nodes[chosen], partners[chosen], lines, counts, strict=True):
            if count == len(line) - 1:
                return np.vstack([tree.to_root(node)[::-1], line[1:-1], other.to_root(partner)])
            if count:
                tree.add(node, line[1 : count + 1])
        return None

    def shortened(self, path: Array, random: np.random.Generator) -> Array:
        for _ in range(SHORTCUT_ROUNDS):
            progress = np.append(0.0, self._lengths(path).cumsum())
            firsts, lasts = np.sort(random.integers(len(path), size=(2, SHORTCUTS)), axis=0)
            straight = np.linalg.norm((path[lasts] - path[firsts]) * self.space.weights, axis=1)
            is_promising = progress[lasts] - progress[firsts] - straight > PROMISING
            if not is_promising.any():
                break
            firsts, lasts = firsts[is_promising], lasts[is_promising]
            lines, counts = self._bend(path[firsts], path[lasts])
            lengths = [
                self._lengths(line).sum() if count == len(line) - 1 else np.inf
                for line, count in zip(lines, counts, strict=True)
            ]
            gains = progress[lasts] - progress[firsts] - lengths
            best = gains.argmax()
            if gains[best] > LEAST_GAIN:
                path = np.vstack([path[: firsts[best]], lines[best], path[lasts[best] + 1 :]])
        return path

    def _lengths(self, postures: Array) -> Array:
        return np.linalg.norm(np.diff(postures, axis=-2) * self.space.weights, axis=-1)

    def _bend(self, starts: Array, ends: Array, keep_ends: bool = True) -> tuple[list[Array], Indices]:
        """Lines of postures on the rules, and how many pieces of each are good from its start."""
        pieces = np.ceil(np.linalg.norm(ends - starts, axis=1) / SPACING).clip(2, MAX_PIECES).astype(np.int64)
        lasts = (pieces + 1).cumsum() - 1
        firsts = lasts - pieces
        owners = np.arange(len(starts)).repeat(pieces + 1)
        shares = (np.arange(len(owners)) - firsts[owners]) / pieces[owners]
        postures = starts[owners] + shares[:, None] * (ends - starts)[owners]
        is_inner = (shares > 0) & ((shares < 1) | (not keep_ends))
        postures[is_inner] = projected(self._rules, postures[is_inner], self._limits)
        if keep_ends:
            postures[lasts] = ends
        is_good = ~broken(self._rules, postures)
        is_good[1:] &= np.linalg.norm(np.diff(postures, axis=0), axis=1) <= MAX_GAP
        counts = self.space.free_pieces(postures, is_good, firsts, lasts, self.used)
        return [postures[first : last + 1] for first, last in zip(firsts, lasts, strict=True)], counts
