"""`optimise`: the path, the controller and the timing of any system, by EM."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tempopt_ros.control import unscented
from tempopt_ros.control.costs import Expansion, Squares, Target
from tempopt_ros.control.functions import refusal
from tempopt_ros.control.grid import MOST_STEPS, Grid, first_guess
from tempopt_ros.control.solution import Solution
from tempopt_ros.control.system import System
from tempopt_ros.em.chain import FREE, PINNED, Chain
from tempopt_ros.em.posterior import send_backward
from tempopt_ros.em.stochastic import StochasticEM, Timing
from tempopt_ros.em.timing import Price
from tempopt_ros.em.transition import Transition, apply
from tempopt_ros.errors import Array, Indices, finite, unknown
from tempopt_ros.options import Checked, option

RunningCost = Target | Callable[[Array], float]

LEEWAY = 1e5  # factor by which θ may move from its first guess, unless it has a range
REGRIDS = 6  # most changes to the number of steps
MOST_ENTRIES = 2e7  # steps times the square of the state's size


@dataclass(frozen=True, kw_only=True)
class _Numbers(Checked):
    steps: int = option(30, "", 1, MOST_STEPS, "Number of Euler steps.")
    max_iterations: int = option(200, "", 1, 1e7, "Most E-steps.")
    tolerance: float = option(1e-4, "", 1e-8, 0.1, "Relative error of the duration and the path at convergence.")


def optimise(
    system: System,
    start: ArrayLike,
    targets: Target | Iterable[Target],
    time_cost: float | Callable[[float], float] = 1.0,
    steps: int = _Numbers.steps,
    *,
    duration: ArrayLike = 1.0,
    timing: Literal["tied", "free", "fixed"] = "tied",
    step_range: tuple[float, float] | None = None,
    running_cost: RunningCost | Iterable[RunningCost] = (),
    duration_cost: Callable[[float], float] | None = None,
    guess: ArrayLike | None = None,
    accelerate: bool = True,
    backward: Literal["exact", "unscented"] = "exact",
    max_iterations: int = _Numbers.max_iterations,
    tolerance: float = _Numbers.tolerance,
) -> Solution:
    """Infer the path from `start` through `targets`, and choose the duration θ of its steps. See docs/method.md.

    `time_cost` is the price of a second, or a function T(θ) of each step's duration. `duration_cost` prices the total.
    `duration` is the first guess: of the total, of each stretch between targets, or of each step. `timing` says whether
    θ is shared within a stretch, free for each step, or fixed. With `step_range`, the number of steps adapts to keep θ
    between its two values. A `running_cost` is paid for each second. `guess` holds states along a first path.
    """
    numbers = _Numbers(steps=steps, max_iterations=max_iterations, tolerance=tolerance)
    if not isinstance(system, System):
        raise refusal(f"system must be a System, not {system!r:.80}")
    if numbers.steps * system.size**2 > MOST_ENTRIES:
        raise refusal(f"{steps} steps of {system.size} states are too many; use {MOST_ENTRIES // system.size**2:.0f}")
    for name, value, known in ("timing", timing, ("tied", "free", "fixed")), ("backward", backward, ("exact", "unscented")):
        if value not in known:
            raise unknown(name, value, known)
    goals = _listed(targets)
    if not all(isinstance(goal, Target) for goal in goals):
        raise refusal(f"targets must be a list of Target, not {targets!r:.80}")
    grid = first_guess(finite("start", start, system.size), goals, numbers.steps, duration, guess)
    price = Price(_price("time_cost", time_cost), None if duration_cost is None else _checked("duration_cost", duration_cost))
    problem = _Problem(system, goals, _listed(running_cost), price, bool(accelerate), numbers)

    limits = leeway = grid.durations.min() / LEEWAY, grid.durations.max() * LEEWAY
    if step_range is not None:
        limits = _range(step_range)
        grid = problem.fit_steps(grid, timing == "fixed", limits, leeway)
    em = problem.solve(grid, timing, limits)
    if backward == "unscented":
        problem.unscent(em)
    return _solution(em, system, grid.target_steps, _trouble(em, leeway if step_range is None else (0.0, np.inf)))


class _Problem:
    """What stays the same while the steps change. All its runs share one history and one budget of iterations."""

    def __init__(
        self, system: System, targets: list[Target], running: list[Any], price: Price, accelerate: bool, numbers: _Numbers
    ) -> None:
        self._system, self._targets, self._running = system, targets, running
        self._price, self._accelerate, self._numbers = price, accelerate, numbers
        self._history: list[Any] = []

    def solve(self, grid: Grid, timing: str, limits: tuple[float, float], spare: int = 0) -> StochasticEM:
        """Run EM from the grid, leaving `spare` iterations of the budget."""
        size, steps = self._system.size, np.arange(len(grid.durations))
        durations = grid.durations if timing == "fixed" else np.clip(grid.durations, *limits)
        firsts = {"tied": grid.ends[:-1], "free": steps, "fixed": steps[:0]}[timing]
        if timing == "tied":
            durations = np.repeat(np.add.reduceat(durations, firsts) / np.diff(grid.ends), np.diff(grid.ends))
        knots = np.column_stack([grid.states, np.append(np.log(durations), 0.0)])
        roles = np.full(knots.shape, FREE, np.int8)
        roles[0] = roles[:, -1] = PINNED
        chain = Chain(knots, roles)
        chain.orders[:-1] = self._system.orders

        placed = enumerate(zip(self._targets, grid.target_steps[:, None], strict=True))
        squares = [Squares(f"target {index}", target, knot, size) for index, (target, knot) in placed]
        squares += [Squares("running_cost", each, steps, size, True) for each in self._running if isinstance(each, Target)]
        expansions = [Expansion(each, len(steps), size) for each in self._running if not isinstance(each, Target)]
        transition = Transition(self._system.linearise, len(steps), size)
        choice = Timing(self._price, firsts, *limits, self._accelerate)
        em = StochasticEM(chain, transition, squares, expansions, choice, self._numbers.tolerance)
        em.history = self._history
        em.run(self._numbers.max_iterations - spare)
        return em

    def fit_steps(self, grid: Grid, fixed: bool, limits: tuple[float, float], leeway: tuple[float, float]) -> Grid:
        """Change the number of steps in each stretch until the best shared θ lies within the limits."""
        grid = grid.resampled(counts) if (counts := grid.counts_within(*limits)).tolist() != np.diff(grid.ends).tolist() else grid
        for _ in range(0 if fixed else REGRIDS):
            if len(self._history) + 1 >= self._numbers.max_iterations:
                break
            chain = self.solve(grid, "tied", (max(limits[0] / 4, leeway[0]), limits[1] * 4), spare=1).chain
            grid = Grid(chain.knots[:, :-1], chain.durations, grid.target_steps)
            if np.array_equal(counts := grid.counts_within(*limits), np.diff(grid.ends)):
                break
            grid = grid.resampled(counts)
        return grid

    def unscent(self, em: StochasticEM) -> None:
        """Fit the transitions to the sigma points of β and run EM on them, until that no longer moves the knots."""
        knots, moved = em.chain.knots, np.inf
        while em.converged and moved > em.tolerance:
            if len(self._history) >= self._numbers.max_iterations:
                em.converged = False
                break
            before = knots.copy()
            em.move(em.pass_messages(), 1.0)
            em.linearise()
            em.transition.model = unscented.refit(em, self._system)
            em.run(self._numbers.max_iterations)
            moved = (np.abs(knots - before) / np.maximum(np.abs(before).max(axis=0), 1e-9)).max()


def _solution(em: StochasticEM, system: System, target_steps: Indices, trouble: str) -> Solution:
    states, durations, local = em.chain.knots[:, :-1].copy(), em.chain.durations, em.transition.local
    em.sites.fill_potentials()
    # The mean of the next state, given this one and β, is where the optimal control takes it.
    responses = (send_backward(em.chain).responses - np.eye(system.size)) / durations[:, None, None]
    steering = system.steering(local.B, local.whitener)
    log_evidence, duration_history = np.array(em.history).T
    return Solution(
        converged=not trouble,
        message=trouble or f"converged in {len(em.history)} iterations",
        cost=em.cost + em.timing.price.bill(durations).total,
        times=np.r_[0.0, np.cumsum(durations)],
        states=states,
        covariances=em.covariances.own[:, :-1, :-1].copy(),
        neighbour_covariances=em.covariances.neighbouring[:, :-1, :-1].copy(),
        controls=apply(steering, np.diff(states, axis=0) / durations[:, None] - local.drift),
        gains=steering @ (responses - local.jacobian),
        gradient=em.expectation.slope(durations) / durations,
        target_steps=target_steps,
        log_evidence=log_evidence,
        duration_history=duration_history,
    )


def _trouble(em: StochasticEM, leeway: tuple[float, float]) -> str:
    """Why the result is no optimum, if it is not."""
    durations = em.chain.durations
    if durations.max() > 0.999 * leeway[1]:
        return "did not converge: the duration grows without bound; raise time_cost, or give a longer first duration"
    if durations.max() < 1.001 * leeway[0]:
        return "did not converge: the duration shrinks to nothing; lower time_cost, or raise the targets' precision"
    if em.stuck:
        return "did not converge: no step lowers the cost; check the Jacobians, add noise, or give a guess"
    if not em.converged:
        advice = "give a guess" if em.timing.accelerate else "leave accelerate on"
        return f"did not converge in {len(em.history)} iterations; raise max_iterations, or {advice}"
    return ""


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) else [] if value is None else [value]


def _price(name: str, value: float | Callable[[float], float]) -> float | Callable[[float], float]:
    if callable(value):
        return _checked(name, value)
    if (price := float(finite(name, value))) < 0:
        raise refusal(f"{name} must not be negative, but is {price:g}")
    return price


def _checked(name: str, price: Callable[[float], float]) -> Callable[[float], float]:
    if not callable(price):
        raise refusal(f"{name} must be a function of the duration, not {price!r:.80}")
    return lambda time: float(finite(f"{name}({time:g})", price(time)))


def _range(step_range: tuple[float, float]) -> tuple[float, float]:
    shortest, longest = finite("step_range", step_range, 2)
    if not 0 < shortest < longest:
        raise refusal(f"step_range must be a shortest and a longer longest θ above zero, not ({shortest:g}, {longest:g})")
    return shortest, longest
