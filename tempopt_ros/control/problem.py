"""A checked problem of `optimise`, and the runs of EM that solve it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.control import unscented
from tempopt_ros.control.costs import Expansion, Squares, Target
from tempopt_ros.control.grid import Grid
from tempopt_ros.control.solution import Solution
from tempopt_ros.control.system import System
from tempopt_ros.em.chain import FREE, PINNED, Chain
from tempopt_ros.em.stochastic.posterior import send_backward
from tempopt_ros.em.stochastic.solver import Iterate, StochasticEM
from tempopt_ros.em.stochastic.timing import Price, Timing
from tempopt_ros.em.stochastic.transition import Transition

RunningCost = Target | Callable[[Array], float]
Span = tuple[float, float]  # the shortest and the longest θ

LEEWAY = 1e5  # factor by which θ may move from its first guess, unless it is given a range
REGRIDS = 6  # most changes to the number of steps


@dataclass(frozen=True)
class ControlProblem:
    """All its runs of EM share one history, and so one budget of iterations."""

    system: System
    targets: list[Target]
    running_costs: list[RunningCost]
    price: Price
    accelerate: bool
    max_iterations: int
    tolerance: float
    history: list[Iterate] = field(default_factory=list)

    def solve(self, grid: Grid, timing: str, step_range: Span | None, backward: str) -> Solution:
        leeway = grid.durations.min() / LEEWAY, grid.durations.max() * LEEWAY
        if step_range is not None:
            grid, leeway = self._fit_steps(grid, timing, step_range), (0.0, np.inf)
        em = self._run(grid, timing, step_range or leeway, self.max_iterations)
        if backward == "unscented":
            self._unscent(em)
        return self._solution(em, grid, _trouble(em, leeway))

    def _run(self, grid: Grid, timing: str, span: Span, iterations: int) -> StochasticEM:
        size, steps, ends = self.system.size, np.arange(len(grid.durations)), grid.ends
        firsts, durations = {"tied": ends[:-1], "free": steps, "fixed": steps[:0]}[timing], grid.durations
        if timing == "tied":
            durations = np.repeat(np.add.reduceat(durations, firsts) / (counts := np.diff(ends)), counts)
        knots, roles = np.zeros((len(steps) + 1, size + 1)), np.full((len(steps) + 1, size + 1), FREE, np.int8)
        knots[:, :-1], knots[:-1, -1] = grid.states, np.log(durations.clip(*span) if len(firsts) else durations)
        roles[0] = roles[:, -1] = PINNED
        chain = Chain(knots, roles)
        chain.orders[:-1] = self.system.orders

        placed = enumerate(zip(self.targets, grid.target_steps[:, None], strict=True))
        squares, expansions = [Squares(f"target {index}", target, knot, size) for index, (target, knot) in placed], []
        for cost in self.running_costs:
            if isinstance(cost, Target):
                squares.append(Squares("running_cost", cost, steps, size, running=True))
            else:
                expansions.append(Expansion(cost, len(steps), size))
        transition = Transition(self.system.linearise, len(steps), size)
        choice = Timing(self.price, firsts, *span, self.accelerate)
        em = StochasticEM(chain, transition, squares, expansions, choice, self.tolerance)
        em.history = self.history
        em.run(iterations)
        return em

    def _fit_steps(self, grid: Grid, timing: str, span: Span) -> Grid:
        """Change the number of steps in each stretch until its best shared θ lies in the span."""
        grid = grid.within(*span)
        for _ in range(REGRIDS * (timing != "fixed")):
            if len(self.history) + 1 >= self.max_iterations:
                break
            chain = self._run(grid, "tied", (span[0] / 4, span[1] * 4), self.max_iterations - 1).chain
            found = Grid(chain.knots[:, :-1], chain.durations, grid.target_steps)
            if (grid := found.within(*span)) is found:
                break
        return grid

    def _unscent(self, em: StochasticEM) -> None:
        """Fit the transitions to sigma points and run EM on them, until that no longer moves the knots."""
        knots, moved = em.chain.knots, np.inf
        while em.converged and moved > self.tolerance:
            em.converged, before = False, knots.copy()
            if len(self.history) < self.max_iterations:
                beliefs = before[:, :-1], em.covariances.own[:, :-1, :-1]
                em.transition.model = unscented.fit(self.system, *beliefs, em.chain.durations)
                em.run(self.max_iterations)
                moved = (np.abs(knots - before) / np.maximum(np.abs(before).max(axis=0), 1.0)).max()

    def _solution(self, em: StochasticEM, grid: Grid, trouble: str) -> Solution:
        states, durations, local = em.chain.knots[:, :-1].copy(), em.chain.durations, em.transition.local
        em.chain.damping[:] = 0.0
        em.sites.fill_potentials()
        # The optimal control takes a state to the mean of the next one under β.
        responses = (send_backward(em.chain)[:, :-1, :-1] - np.eye(self.system.size)) / durations[:, None, None]
        log_evidence, duration_history = np.array(self.history).T
        return Solution(
            converged=not trouble,
            message=trouble or f"converged at iteration {len(self.history)}",
            cost=em.cost + em.time_cost.total,
            times=np.append(0.0, durations.cumsum()),
            states=states,
            covariances=em.covariances.own[:, :-1, :-1].copy(),
            neighbour_covariances=em.covariances.neighbouring[:, :-1, :-1].copy(),
            controls=self.system.controls(local, (states[1:] - states[:-1]) / durations[:, None]),
            gains=self.system.steering(local) @ (responses - local.jacobian),
            gradient=em.expectation.slope(durations, em.time_cost) / durations,
            target_steps=grid.target_steps,
            log_evidence=log_evidence,
            duration_history=duration_history,
        )


def _trouble(em: StochasticEM, leeway: Span) -> str:
    """Why the result is no optimum, and what to change. Empty if it is one."""
    longest, advice = em.chain.durations.max(), "give a guess" if em.timing.accelerate else "leave accelerate on"
    troubles = {
        "the duration shrinks to nothing; lower time_cost, or raise the targets' precision": longest
        < 1.001 * leeway[0],
        "the duration grows without bound; raise time_cost, or start from a longer one": longest > 0.999 * leeway[1],
        "rounding has swamped the messages; add noise to the states that have least": np.isnan(em.history[-1][0]),
        "no step lowers the cost; check the Jacobians, add noise, or give a guess": em.stuck,
        f"it stopped at iteration {len(em.history)}; raise max_iterations, or {advice}": not em.converged,
    }
    return next((f"did not converge: {trouble}" for trouble, holds in troubles.items() if holds), "")
