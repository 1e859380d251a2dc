"""Free paths of straight pieces, to seed the optimiser: RRT-Connect, and then shortcuts.

The search tests batches of postures, and only the path that it ends with is proved. It is asked to keep a margin,
which tapers to nothing at the start and the goals so that a tight grasp can be left and reached.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.batches import Care, Checker, checker_for, free_share
from tempopt_ros.collision.queries import first_touch
from tempopt_ros.collision.space import OBSTACLES
from tempopt_ros.collision.world import World
from tempopt_ros.compiled import kernel
from tempopt_ros.planning.budget import Budget
from tempopt_ros.planning.search.draws import draws_from
from tempopt_ros.planning.search.rrt import Growth, grow
from tempopt_ros.planning.search.shortcuts import least_cost, shorten
from tempopt_ros.planning.search.trees import Trees
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.reaching import solver_for
from tempopt_ros.simd import SINGLE_LANES

MARGIN = 0.004  # m
SPACING = 0.05  # m that the arm moves between two tested postures of a path, at most
FINER, FINEST = 3, 0.001  # the factor by which that shrinks each time that a path fails its proof, and its least
STRIDE = 2.0  # rad: the longest step towards a sample
CAREFUL_STRIDE = 0.5  # rad: the same where the true geometry is asked, and steps are short enough for narrow ways
CHUNK = 125  # samples between looks at the clock
CAREFUL_CHUNKS = 8  # every so many ask the true geometry, which takes twice as long
HASTY_CHUNKS = 6  # after which links that are built close are tested too, as a failed proof would waste much
HALF_MARGIN = 2000  # samples after which half of the margin is left
STAGE, STAGES = 1000, 5  # samples after which the sampled region has grown by a stage, and stages before it restarts
MOST_SPARE = 3.0  # rad that a joint with time to spare may stray at first
FIRST_PATIENCE, PATIENCE = 6, 16  # shortcuts that may fail in a row for each corner: of any way, and of the best
GOOD_ENOUGH = 1.12  # times the cost of the straight line, below which no other way is searched for
RIVAL_SAMPLES = 200  # for each other way
SPARE_CORNERS = 16  # that shortcuts may add
FIRST_ROOM = 16 * SINGLE_LANES  # nodes in each tree, besides the goals
_LINE = np.linspace(0.0, 1.0, 6)[:, None]  # the control points of a straight Bézier curve


class PathSpace:
    """Where a path from the first of `ends` to any other may go, and which straight pieces of it are free.

    A hasty one leaves links that are built close to the proof. They seldom touch, and can take most of the time.
    """

    def __init__(self, world: World, limits: Limits, ends: Array, is_hasty: bool = False) -> None:
        self.space, self.ends, self.limits = world.between(ends), ends, limits
        self.weights = limits.velocity.sum() / ends.shape[1] / limits.velocity  # the slower a joint, the heavier
        self._spacing = SPACING
        checks = self.space.checks
        self._is_likely = (checks["row"] >= 0) | (checks["other"] == OBSTACLES)  # the rest were never seen to touch
        self._test(self._is_likely & (checks["roomy"] > 0) if is_hasty else self._is_likely)

    def _test(self, is_tested: NDArray[np.bool_]) -> None:
        self._is_tested = is_tested
        self.checker = checker_for(self.space._replace(checks=self.space.checks[is_tested]), self.ends)

    def test_close_links(self) -> None:
        self._test(self._is_tested | self._is_likely)

    def region(self, used: int) -> Array:
        """The lowest and the highest posture to grow towards, after `used` samples."""
        return _region(self.ends, self.weights, self.limits.lower, self.limits.upper, used / STAGE % STAGES)

    def care(self, used: int, is_exact: bool) -> Care:
        """The longer a search takes, the less room it asks for."""
        return MARGIN / (1 + (used / HALF_MARGIN) ** 2), self._spacing, is_exact

    def free_pieces(
        self, postures: Array, is_good: NDArray[np.bool_], firsts: Indices, lasts: Indices, used: int
    ) -> Indices:
        """For each row of postures from a first to a last, how many pieces in a row are free and end in a good one."""
        counts = np.zeros(len(firsts), np.int64)
        _count_free(self.checker, postures, is_good, firsts, lasts, self.care(used, True), counts)
        return counts

    def proves(self, path: Array) -> bool:
        """Whether a path is truly free. If it is not, what touches is tested from now on, or more closely."""
        touch = first_touch(self.space, path[:-1, None] + _LINE * (path[1:] - path[:-1])[:, None])
        if touch is None:
            return True
        checks = self.space.checks
        is_culprit = (checks["part"] == touch.part) & (checks["other"] == (touch.other if touch.own else OBSTACLES))
        if self._is_tested[is_culprit].all():
            self._spacing = max(self._spacing / FINER, FINEST)
        self._test(self._is_tested | self._is_likely | is_culprit)
        return False


class PathSearch:
    """A search from the first of some free postures to any other, which can go on where it gave up.

    Each `seed` has its own fixed result. Continuous joints are not wrapped: give each goal in the turn that is wanted.
    """

    def __init__(self, world: World, limits: Limits, ends: Array, seed: int) -> None:
        self._space = space = PathSpace(world, limits, ends, is_hasty=True)
        robot, is_free = world.robot, limits.lower < limits.upper
        kinematics = robot.kinematics._replace(parents=robot.kinematics.parents.copy())  # slides choose its tip
        solver = solver_for(kinematics, limits.lower, limits.upper)
        np.square(space.weights.min() / space.weights, out=solver.freedom)
        tips = [robot.links[tip].body for tip in robot.tips]
        if len(tips) > 1:
            tips = [body for body in tips if is_free[kinematics.joints_to(body)].any()] or tips
        trees = Trees.empty(space.weights, FIRST_ROOM + SINGLE_LANES * (len(ends) // SINGLE_LANES))
        self._growth = Growth(space.checker, trees, solver, np.array(tips), draws_from(seed), np.empty(len(is_free)))
        self._used = 0

    def run(self, samples: int, budget: Budget, ways: int = 1) -> Array | None:
        """Waypoints, (m, joints); or None if so many more samples find no way. It is the best of up to `ways`."""
        space, last = self._space, self._used + samples
        while self._used < last:
            budget.check(f"searching for a way round the obstacles; {budget.step} may be walled off")
            if self._used == HASTY_CHUNKS * CHUNK:
                space.test_close_links()
            self._growth = self._growth._replace(checker=space.checker)
            is_careful = (self._used // CHUNK + 1) % CAREFUL_CHUNKS == 0
            care, stride = space.care(self._used, is_careful), CAREFUL_STRIDE if is_careful else STRIDE
            if self._grow(space.region(self._used), CHUNK, stride, care) is not None:
                if space.proves(path := self._best_way(ways, care)):
                    return path
                self._growth.trees.counts[:] = 0
            self._used += CHUNK
        return None

    def _grow(self, region: Array, samples: int, stride: float, care: Care) -> int | None:
        """The number of samples that are left when the trees meet, if they do."""
        while True:
            samples, have_met = grow(self._growth, region, samples, stride, care)
            if have_met or not samples:
                return samples if have_met else None
            self._growth = self._growth._replace(trees=self._growth.trees.doubled())

    def _best_way(self, ways: int, care: Care) -> Array:
        """The way on which the trees have met, or a quicker one from new trees. Those cost far less than optimising."""
        space = self._space
        best = self._shortened(self._growth.trees.joined(), FIRST_PATIENCE, care)
        good_cost = GOOD_ENOUGH * least_cost(space.ends, space.limits.rates)
        samples: int | None = RIVAL_SAMPLES * (ways - 1)
        for _ in range(ways - 1):
            if best.cost < good_cost:
                break
            self._growth.trees.counts[:] = 0
            if (samples := self._grow(space.region(0), samples or 0, STRIDE, care)) is None:
                break
            rival = self._shortened(self._growth.trees.joined(), FIRST_PATIENCE, care)
            best = rival if rival.cost < best.cost else best
        return self._shortened(best.waypoints, PATIENCE, care).waypoints

    def _shortened(self, path: Array, patience: int, care: Care) -> "_Way":
        checker, *_, draws, _ = self._growth
        paths = np.empty((2, len(path) + SPARE_CORNERS, path.shape[1]))
        paths[0, : len(path)] = path
        count, cost = shorten(checker, paths, len(path), self._space.limits.rates, patience, care, draws)
        return _Way(paths[0, :count], cost)


class _Way(NamedTuple):
    waypoints: Array
    cost: float


@kernel
def _count_free(
    checker: Checker,
    postures: Array,
    is_good: NDArray[np.bool_],
    firsts: Indices,
    lasts: Indices,
    care: Care,
    counts: Indices,
) -> None:
    for row in range(len(firsts)):
        for at in range(firsts[row], lasts[row]):
            if not is_good[at + 1] or free_share(checker, postures[at], postures[at + 1], care, 1.0) < 1:
                break
            counts[row] += 1


@kernel
def _region(ends: Array, weights: Array, lower: Array, upper: Array, stage: float) -> Array:
    """Where a quick path can go.

    The joint with the longest way sets the time, so at first only the others may stray, and only as far as they have
    time for. The allowance grows with the `stage` until it spans the limits.
    """
    region, longest = np.empty((2, len(weights))), 1.0
    for end in ends:
        for j in range(len(weights)):
            longest = max(longest, abs(end[j] - ends[0, j]) * weights[j])
    for j in range(len(weights)):
        low, high = np.inf, -np.inf
        for end in ends:
            low, high = min(low, end[j]), max(high, end[j])
        spare = min(max(longest - (high - low) * weights[j], 0.0), MOST_SPARE) + stage * (1 + stage)
        beyond = min(spare / weights[j] / 2, np.pi if upper[j] == np.inf else np.inf)
        region[0, j], region[1, j] = max(low - beyond, lower[j]), min(high + beyond, upper[j])
    return region
