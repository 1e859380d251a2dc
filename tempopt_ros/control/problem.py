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
from tempopt_ros.em.chain import FREE, LOG_DURATION, PINNED, Chain
from tempopt_ros.em.stochastic.posterior import send_backward
from tempopt_ros.em.stochastic.solver import Iterate, StochasticEM
from tempopt_ros.em.stochastic.timing import Price, Timing
from tempopt_ros.em.stochastic.transition import Transition

RunningCost = Target | Callable[[Array], float]
Span = tuple[float, float]  # the shortest and the longest θ

LEEWAY = 1e5  # factor by which θ may move from its first guess, unless it is given a range
REGRIDS = 6  # most changes to the number of steps
TRIAL_LEEWAY = 4  # factor by which θ may leave its range meanwhile, to show how many steps it needs
NEAR_LEEWAY = 1e-3  # a θ within this share of the end of its leeway has run into it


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
            grid = self._fit_steps(grid, timing, step_range)
            leeway = (0.0, np.inf)
        em = self._run(grid, timing, step_range or leeway, self.max_iterations)
        if backward == "unscented":
            self._unscent(em)
        return self._solution(em, grid, _trouble(em, leeway))

    def _run(self, grid: Grid, timing: str, span: Span, iterations: int) -> StochasticEM:
        size = self.system.size
        steps = np.arange(len(grid.durations))
        firsts = {"tied": grid.ends[:-1], "free": steps, "fixed": steps[:0]}[timing]
        durations = grid.evened_durations if timing == "tied" else grid.durations
        chain = self._chain(grid.states, durations if timing == "fixed" else durations.clip(*span))

        placed = enumerate(zip(self.targets, grid.target_steps[:, None], strict=True))
        squares = [Squares(f"target {index}", target, knot, size) for index, (target, knot) in placed]
        expansions = []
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

    def _chain(self, states: Array, durations: Array) -> Chain:
        knots = np.column_stack([states, np.append(np.log(durations), 0.0)])
        roles = np.full(knots.shape, FREE, np.int8)
        roles[0] = roles[:, LOG_DURATION] = PINNED
        chain = Chain(np.ascontiguousarray(knots), roles)
        chain.orders[:LOG_DURATION] = self.system.orders
        return chain

    def _fit_steps(self, grid: Grid, timing: str, span: Span) -> Grid:
        """Change the number of steps in each stretch until its best shared θ lies in the span."""
        grid = grid.within(*span)
        if timing == "fixed":
            return grid
        trial_span = span[0] / TRIAL_LEEWAY, span[1] * TRIAL_LEEWAY
        for _ in range(REGRIDS):
            if len(self.history) + 1 >= self.max_iterations:
                break
            chain = self._run(grid, "tied", trial_span, self.max_iterations - 1).chain
            found = Grid(chain.knots[:, :-1], chain.durations, grid.target_steps)
            grid = found.within(*span)
            if grid is found:
                break
        return grid

    def _unscent(self, em: StochasticEM) -> None:
        """Fit the transitions to sigma points and run EM on them, until that no longer moves the knots."""
        knots = em.chain.knots
        moved = np.inf
        while em.converged and moved > self.tolerance:
            em.converged = False
            before = knots.copy()
            if len(self.history) < self.max_iterations:
                beliefs = before[:, :-1], em.covariances.own[:, :-1, :-1]
                em.transition.model = unscented.fit(self.system, *beliefs, em.chain.durations)
                em.run(self.max_iterations)
                moved = (np.abs(knots - before) / np.maximum(np.abs(before).max(axis=0), 1.0)).max()

    def _solution(self, em: StochasticEM, grid: Grid, trouble: str) -> Solution:
        states = em.chain.knots[:, :-1].copy()
        durations = em.chain.durations
        local = em.transition.local
        em.chain.damping[:] = 0.0
        em.sites.fill_potentials()
        # The optimal control takes a state to the mean of the next one under β.
        responses = (send_backward(em.chain)[:, :-1, :-1] - np.eye(self.system.size)) / durations[:, None, None]
        log_evidence, duration_history = np.array(self.history).T
        return Solution(
            converged=not trouble,
            message=f"did not converge: {trouble}" if trouble else f"converged at iteration {len(self.history)}",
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
    longest = em.chain.durations.max()
    if longest < (1 + NEAR_LEEWAY) * leeway[0]:
        return "the duration shrinks to nothing; lower time_cost, or raise the targets' precision"
    if longest > (1 - NEAR_LEEWAY) * leeway[1]:
        return "the duration grows without bound; raise time_cost, or start from a longer one"
    if np.isnan(em.history[-1].log_evidence):
        return "rounding has swamped the messages; add noise to the states that have least"
    if em.stuck:
        return "no step lowers the cost; check the Jacobians, add noise, or give a guess"
    advice = "give a guess" if em.timing.accelerate else "leave accelerate on"
    return "" if em.converged else f"it stopped at iteration {len(em.history)}; raise max_iterations, or {advice}"
