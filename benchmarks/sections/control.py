"""`optimise` on the Panda, against Crocoddyl inside a scalar search over the duration.

Both minimise price · T + ½ ∫ Σ (torque / limit)² + weight · Σ (velocity / limit)² dt + ½ precision · |miss|², from rest
to rest, on one thread and without gravity or limits. Both start from a cubic that takes 1 s. Crocoddyl is given its
torques too, as it needs far more iterations from a guess that breaks its dynamics. Each runs at the loosest of its
tolerances that brings nine problems in ten within CLOSE of its own best cost. Those differ slightly, as Crocoddyl's
Euler step moves positions by the new velocity and ours by the old.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import crocoddyl
import numpy as np
import pinocchio as pin
from scipy.optimize import minimize_scalar

from benchmarks.measure import OURS, Row, race
from benchmarks.reference import Arm, Problem, Reference
from tempopt_ros import System, Target, optimise

STEPS = 30
SCALE = 1e6  # of every cost for `optimise`, so that it solves the problem without noise that Crocoddyl does
CLOSE = 1e-3
TOLERANCES = (0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002)  # relative, of the duration; that of the cost is its square
TIGHT = 1e-4


class Costs(NamedTuple):
    velocity_weight: float
    price: float
    precision: float


CASES = {
    "Loose goal": Costs(1.0, 1.0, 1e2),
    "Tight goal": Costs(1.0, 1.0, 1e4),
    "Tight goal, torque dearer": Costs(0.1, 0.1, 1e4),
}


class Answer(NamedTuple):
    duration: float
    cost: float
    iterations: int


Solver = Callable[..., Answer]


def control(reference: Reference) -> Iterator[Row]:
    arm, problems = reference.arm(), reference.problems("free")
    for case, costs in CASES.items():
        solvers = {OURS: _ours(arm, costs), "Crocoddyl, Brent's search": _Crocoddyl(arm, costs)}
        results = race(problems, {name: _loosest(solver, problems) for name, solver in solvers.items()}, repeats=3)
        for result in results:
            ratios = [theirs.cost / ours.cost for theirs, ours in zip(result.answers, results[0].answers, strict=True)]
            yield {
                "Problem": case,
                "Solver": result.name,
                "Median, ms": result.ms(),
                "p95, ms": result.ms(95),
                "Time / ours": result.ms() / results[0].ms(),
                "Cost / ours": float(np.median(ratios)),
                "Mean duration, s": float(result.durations.mean()),
            }


def control_steps(reference: Reference) -> Iterator[Row]:
    solver, counts = _ours(reference.arm(), CASES["Tight goal"]), (STEPS, 10 * STEPS)
    results = race(reference.problems("free"), {str(n): partial(solver, steps=n) for n in counts}, repeats=3)
    iterations = np.array([[answer.iterations for answer in result.answers] for result in results])
    each = 1000 * np.median([result.seconds for result in results] / iterations, axis=1)
    for steps, count, ms in zip(counts, np.median(iterations, axis=1), each, strict=True):
        yield {"Steps": steps, "Iterations": round(count), "Each, ms": ms, f"Time / {STEPS} steps": ms / each[0]}


def _loosest(solver: Solver, problems: list[Problem]) -> Solver:
    best = np.array([solver(problem, TIGHT).cost for problem in problems])
    for tolerance in TOLERANCES:
        if np.percentile([solver(problem, tolerance).cost for problem in problems] / best, 90) <= 1 + CLOSE:
            return partial(solver, tolerance=tolerance)
    return solver


def _at_rest(posture: list[float]) -> np.ndarray:
    return np.r_[posture, np.zeros(len(posture))]


def _cubic(problem: Problem, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions that stand still through the first and last step, and the velocity of the step that leaves each."""
    start, share = np.array(problem["start"]), np.clip(np.arange(-1, steps + 1) / (steps - 2), 0, 1)[:, None]
    positions = start + (problem["goal"] - start) * share**2 * (3 - 2 * share)
    return positions[:-1], steps * np.diff(positions, axis=0)


def _ours(arm: Arm, costs: Costs) -> Solver:
    robot, idle = arm.planner.robot, np.zeros(7)
    system = System.from_robot(robot, control_cost=SCALE / robot.limits.torque**2, compensate_gravity=True)
    running = Target(np.zeros(14), np.r_[idle, SCALE * costs.velocity_weight / robot.limits.velocity**2])

    def solve(problem: Problem, tolerance: float = TIGHT, steps: int = STEPS) -> Answer:
        start, goal = _at_rest(problem["start"]), Target(_at_rest(problem["goal"]), SCALE * costs.precision)
        options = {"running_cost": running, "guess": np.hstack(_cubic(problem, steps)), "tolerance": tolerance}
        found = optimise(system, start, goal, SCALE * costs.price, steps, **options)
        return Answer(found.duration, found.cost / SCALE, found.iterations)

    return solve


class _Crocoddyl:
    """FDDP, built once. Each duration is warm-started from the nearest one solved, with its rates rescaled."""

    def __init__(self, arm: Arm, costs: Costs) -> None:
        model, limits, self._price = pin.Model(arm.referee.model), arm.referee, costs.price
        model.gravity = pin.Motion.Zero()
        state = crocoddyl.StateMultibody(model)
        self._goal = crocoddyl.ResidualModelState(state, np.zeros(14), 7)
        weights = np.r_[np.zeros(7), costs.velocity_weight / limits.velocity**2]
        running = [(crocoddyl.ResidualModelControl(state, 7), limits.torque**-2.0)]
        running.append((crocoddyl.ResidualModelState(state, np.zeros(14), 7), weights))
        self._step, end = (
            self._action(state, running),
            self._action(state, [(self._goal, np.full(14, costs.precision))]),
        )
        self._problem = crocoddyl.ShootingProblem(np.zeros(14), [self._step] * STEPS, end)
        self._problem.nthreads = 1
        self._model, self._data = model, model.createData()
        self._solver = crocoddyl.SolverFDDP(self._problem)

    @staticmethod
    def _action(state: crocoddyl.StateMultibody, terms: list[tuple]) -> crocoddyl.IntegratedActionModelEuler:
        total = crocoddyl.CostModelSum(state, 7)
        for number, (residual, weights) in enumerate(terms):
            activation = crocoddyl.ActivationModelWeightedQuad(weights)
            total.addCost(str(number), crocoddyl.CostModelResidual(state, activation, residual), 1.0)
        dynamics = crocoddyl.DifferentialActionModelFreeFwdDynamics(state, crocoddyl.ActuationModelFull(state), total)
        return crocoddyl.IntegratedActionModelEuler(dynamics, 1.0)

    def __call__(self, problem: Problem, tolerance: float = TIGHT) -> Answer:
        start, goal, solver = _at_rest(problem["start"]), _at_rest(problem["goal"]), self._solver
        self._problem.x0, self._goal.reference = start, goal
        positions, velocities = _cubic(problem, STEPS)
        velocities = np.roll(velocities, 1, axis=0)  # a step moves at the velocity of its end
        rows = zip(positions, velocities, STEPS * np.diff(velocities, axis=0), strict=False)
        torques = np.array([pin.rnea(self._model, self._data, *row) for row in rows])
        solved, first = {}, (np.hstack([positions, velocities]), torques, self._price)

        def cost(log_duration: float) -> float:
            nearest = min(solved, key=lambda other: abs(other - log_duration), default=0.0)
            (states, controls, known), quicker = solved.get(nearest, first), np.exp(nearest - log_duration)
            self._step.dt, solver.th_stop = np.exp(log_duration) / STEPS, tolerance**2 * known
            solver.solve(list(states * np.repeat([1, quicker], 7)), list(controls * quicker**2), 200, True)
            total = solver.cost + self._price * np.exp(log_duration)
            solved[log_duration] = np.array(solver.xs), np.array(solver.us), total
            return total

        found = minimize_scalar(cost, bounds=np.log([0.25, 4.0]), method="bounded", options={"xatol": tolerance})
        return Answer(float(np.exp(found.x)), float(found.fun), found.nfev)
