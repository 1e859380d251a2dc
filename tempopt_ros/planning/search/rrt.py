"""RRT-Connect, in which a node that cannot go towards a sample may slide the tool past what blocks it instead."""

from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.batches import Care, Checker, blend, free_share, length
from tempopt_ros.collision.vectors import along
from tempopt_ros.compiled import folded, inner, kernel
from tempopt_ros.planning.search.draws import Draws, draw
from tempopt_ros.planning.search.sliding import along_an_axis, choose_tool, move_tool, some_way
from tempopt_ros.planning.search.trees import (
    NO_PARENT,
    Trees,
    add_node,
    cut_off,
    handicap,
    is_cut_off,
    nearest_node,
)
from tempopt_ros.robot.reaching import IkSolver

_COARSE = 0.12  # m between the postures that are tested while the trees grow; the way that is found is tested again
_LEAST_STRIDE = 0.3  # share of a stride; less progress than this towards an obstacle earns no node
_BACK_OFF = 0.7  # share of the free part of a blocked line at which its node is put, to leave room to go on
_HANDICAP = 0.3  # rad² for each failure, so that a node at a dead end leaves more and more samples to others
_PARTIAL = 0.5  # share of the samples that only some joints go towards, as a wrist can turn where an elbow cannot
_HELD = 0.7  # the chance that a joint is not among those
_SLIDES = 0.5  # share of the failures that are followed by a slide
_SLIDE_STEP, _SLIDE_STEPS = 0.12, 6  # m
_DRIFT = 8.0  # times a slide's step that the joints go towards the sample, at most, as far as the tool lets them
_TURNING = 0.7  # share of the slides on which the tool may turn
# Where the true geometry is asked, this share of the slides keep no margin, and go straight enough to fit a hole.
_TIGHT_SLIDES = 0.3
_TIGHT_STEP, _TIGHT_STEPS = 0.02, 16  # m at most
_STALLED = 0.25  # share of a slide's step below which the arm has come to the end of its reach
_MOST_NEW_NODES = _TIGHT_STEPS + 2  # for one sample


class Growth(NamedTuple):
    checker: Checker
    trees: Trees
    solver: IkSolver
    tips: Indices  # the bodies that can slide
    draws: Draws
    sample: Array


@kernel
def grow(growth: Growth, region: Array, samples: int, stride: float, care: Care) -> tuple[int, bool]:
    """Grow the smaller tree towards each sample in a region, and the other towards the new node, until they meet there.

    Returns the number of samples that are left, and whether they have met. It also stops when they need more room.
    """
    checker, trees, _, _, draws, sample = growth
    nodes, counts, coarse = trees.nodes, trees.counts, (care[0], _COARSE, care[2])
    for end in range(counts[0] + counts[1], len(checker.ends)):
        side = min(end, 1)
        blend(checker.ends[end], checker.ends[end], 1.0, nodes[side, counts[side]])
        add_node(trees, side, int(np.int64(NO_PARENT)))  # a literal would compile twice
    while not (_have_met(trees) and _is_sound(checker, trees, care[1])):
        if not samples or max(counts[0], counts[1]) + _MOST_NEW_NODES > nodes.shape[1]:
            return samples, False
        samples -= 1
        for j in range(len(sample)):
            sample[j] = region[0, j] + draw(draws) * (region[1, j] - region[0, j])
        side, target = int(counts[1] < counts[0]), sample
        for joining in range(2):
            nearest = nearest_node(trees, side, target)
            old, new = nodes[side, nearest], trees.nodes[side, trees.counts[side]]
            if not joining and draw(draws) < _PARTIAL:
                _hold_some_joints(old, sample, draws)
            blend(old, target, 1.0 if joining else min(1.0, stride / length(old, target, trees.weights)), new)
            least = min(_LEAST_STRIDE * stride / length(old, new, trees.weights), 1.0)
            share = free_share(checker, old, new, coarse, least)
            if share >= least:
                blend(old, new, 1.0 if share == 1 else _BACK_OFF * share, new)
                add_node(trees, side, nearest)
            elif joining:
                break
            else:
                handicap(trees, side, nearest, _HANDICAP)
                if draw(draws) > _SLIDES or _slide(growth, side, nearest, coarse) == nearest:
                    break
            side, target = 1 - side, nodes[side, counts[side] - 1]
    return samples, True


@inner
def _hold_some_joints(posture: Array, sample: Array, draws: Draws) -> None:
    moving = int(draw(draws) * len(sample))
    for j in range(len(sample)):
        if j != moving and draw(draws) < _HELD:
            sample[j] = posture[j]


@inner
def _have_met(trees: Trees) -> bool:
    """Whether their newest nodes are one posture."""
    for side in range(2):
        if is_cut_off(trees, side, trees.counts[side] - 1):
            return False
    return length(trees.nodes[0, trees.counts[0] - 1], trees.nodes[1, trees.counts[1] - 1], trees.weights) == 0


@folded
def _is_sound(checker: Checker, trees: Trees, spacing: float) -> bool:
    """Test the way through the newest nodes closely, and cut off what fails."""
    is_sound, is_exact = True, spacing > 0  # always, but a literal would compile twice
    care = 0.0, spacing, is_exact
    for side in range(2):
        node = trees.counts[side] - 1
        while trees.parents[side, node] != NO_PARENT:
            parent = trees.parents[side, node]
            if free_share(checker, trees.nodes[side, parent], trees.nodes[side, node], care, 1.0) < 1:
                cut_off(trees, side, node)
                is_sound = False
            node = parent
    return is_sound


@folded
def _slide(growth: Growth, side: int, node: int, care: Care) -> int:
    """Hang a row of nodes from one, along which the tool goes straight. Returns the last."""
    checker, trees, solver, tips, draws, sample = growth
    x, y, z, origin = choose_tool(solver, tips, trees.nodes[side, node], draws)
    if care[2] and draw(draws) < _TIGHT_SLIDES:
        way, may_turn, care = along_an_axis(checker, solver, draws), False, (0.0, care[1], True)
        step, steps, drift = _TIGHT_STEP * (1 - draw(draws) ** 2), _TIGHT_STEPS, 0.0
    else:
        way, may_turn = some_way(checker, solver, sample, draws), draw(draws) < _TURNING
        step, steps, drift = _SLIDE_STEP, _SLIDE_STEPS, _DRIFT * draw(draws)
    for _ in range(steps):
        old, new = trees.nodes[side, node], trees.nodes[side, trees.counts[side]]
        share = min(drift * step / (length(old, sample, checker.levers) + 1e-300), 1.0)
        for j in range(len(old)):
            solver.wish[j], new[j] = share * (sample[j] - old[j]), old[j]
        origin = along(origin, way, step)
        move_tool(solver, (x, y, z, origin), may_turn, new)
        if not length(old, new, checker.levers) > _STALLED * step or free_share(checker, old, new, care, 1.0) < 1:
            break
        node = add_node(trees, side, node)
    return node
