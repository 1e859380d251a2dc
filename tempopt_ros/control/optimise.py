"""`optimise`: the path, the controller and the timing of any system, by EM."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike

from tempopt_ros.control.costs import Target
from tempopt_ros.control.functions import refusal
from tempopt_ros.control.grid import first_guess, most_steps
from tempopt_ros.control.problem import ControlProblem, RunningCost, Span
from tempopt_ros.control.solution import Solution
from tempopt_ros.control.system import System
from tempopt_ros.em.stochastic.timing import Price
from tempopt_ros.errors import finite, unknown
from tempopt_ros.model.options import Checked, option


@dataclass(frozen=True, kw_only=True)
class _Numbers(Checked):
    steps: int = option(30, "", 1, 1e5, "Number of Euler steps.")
    max_iterations: int = option(200, "", 1, 1e7, "Most E-steps.")
    tolerance: float = option(1e-4, "", 1e-6, 0.1, "Relative error of the duration and the path at convergence.")


def optimise(
    system: System,
    start: ArrayLike,
    targets: Target | Iterable[Target],
    time_cost: float | Callable[[float], float] = 1.0,
    steps: int = _Numbers.steps,
    *,
    duration: ArrayLike = 1.0,
    timing: Literal["tied", "free", "fixed"] = "tied",
    step_range: Span | None = None,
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
    if numbers.steps > (most := most_steps(system.size)):
        raise refusal(f"steps must be at most {most} for a state of {system.size} numbers, not {steps}")
    if timing not in (timings := ("tied", "free", "fixed")):
        raise unknown("timing", timing, timings)
    if backward not in (messages := ("exact", "unscented")):
        raise unknown("backward message", backward, messages)
    goals = _listed(targets)
    if not all(isinstance(goal, Target) for goal in goals):
        raise refusal(f"targets must be a list of Target, not {targets!r:.80}")
    grid = first_guess(finite("start", start, system.size), goals, numbers.steps, duration, guess)
    price = Price(_step_price(time_cost), None if duration_cost is None else _checked("duration_cost", duration_cost))
    problem = ControlProblem(
        system, goals, _listed(running_cost), price, accelerate, numbers.max_iterations, numbers.tolerance
    )
    span = None if step_range is None else _span(step_range)
    return problem.solve(grid, timing, span, backward)


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) else [value]


def _step_price(value: float | Callable[[float], float]) -> float | Callable[[float], float]:
    if callable(value):
        return _checked("time_cost", value)
    if (price := float(finite("time_cost", value))) < 0:
        raise refusal(f"time_cost must not be negative, but is {price:g}")
    return price


def _checked(name: str, price: Callable[[float], float]) -> Callable[[float], float]:
    if not callable(price):
        raise refusal(f"{name} must be a function of the duration, not {price!r:.80}")
    return lambda time: float(finite(f"{name}({time:g})", price(time)))


def _span(step_range: Span) -> Span:
    shortest, longest = finite("step_range", step_range, 2)
    if not 0 < shortest < longest:
        raise refusal(
            f"step_range must be a shortest and a longer longest θ above zero, not ({shortest:g}, {longest:g})"
        )
    return shortest, longest
