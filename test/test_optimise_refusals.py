"""Bad input to `optimise`, and runs that do not converge."""

import numpy as np
import pytest
from systems import double_integrator, pendulum, point_move, swing

from tempopt_ros import Code, PlanningError, System, Target, optimise

GOOD = {"system": double_integrator(), "start": [0, 0], "targets": [Target([1, 0])]}


def run(**changes):
    return optimise(**GOOD | changes)


REFUSALS = {
    "singular, as nothing moves state 0.*add a little noise": lambda: double_integrator(noise=0),
    "singular, as nothing moves state 1": lambda: run(system=pendulum(B=lambda x: [[0], [x[0]]], control_cost=[1])),
    "control_cost is singular": lambda: pendulum(control_cost=0),
    "noise must not be negative": lambda: pendulum(noise=-1),
    "noise must be symmetric": lambda: System(swing, [[0], [1]], [[1, 1], [0, 1]], 1),
    "noise must be 2 x 2 numbers, not 3 x 3": lambda: System(swing, [[0], [1]], np.eye(3), 1),
    "A must be 1 x 1 numbers, not 1 x 2": lambda: System.linear([[0, 1]], [[1]], 1, 1),
    "B must be 2 x n numbers, not 2 numbers": lambda: System.linear(np.eye(2), [0, 1], 1, 1),
    "at least one of each": lambda: pendulum(B=[[], []]),
    "control_cost must be a matrix or its diagonal": lambda: pendulum(B=lambda x: [[0], [1]]),
    "drift must be a function": lambda: pendulum(drift=[0, 1]),
    r"drift must be finite, not nan, at the state \[.*define it": lambda: run(system=pendulum(drift=lambda x: x / x)),
    "drift must be 2 numbers, not 3": lambda: run(system=pendulum(drift=lambda x: [0, 0, 0])),
    "drift must be 2 numbers, not a number": lambda: run(system=pendulum(drift=lambda x: None)),
    r"drift must be 2 numbers, not \[": lambda: run(system=pendulum(drift=lambda x: [x[1], x])),
    "jacobian must be 2 x 2 numbers": lambda: run(system=pendulum(jacobian=lambda x: x)),
    "system must be a System": lambda: run(system=swing),
    "start must be 2 numbers, not 3": lambda: run(start=[0, 0, 0]),
    "start must be finite": lambda: run(start=[0, np.nan]),
    "targets must be a list of Target": lambda: run(targets=[[1, 0]]),
    "target 0 has 1 values but the state has 2": lambda: run(targets=Target([1])),
    "function of target 0 must be 3 numbers": lambda: run(targets=Target([1, 2, 3], function=lambda x: x)),
    "target 0 is at step 31; use 1 to 30": lambda: run(targets=Target([1, 0], step=31)),
    "step must be a whole number": lambda: Target([1, 0], step=0.5),
    "precision must be 2 numbers": lambda: Target([1, 0], [1, 2, 3]),
    "jacobian but no function": lambda: Target([1, 0], jacobian=swing),
    "too few for 3 targets": lambda: run(targets=[Target([1, 0])] * 3, steps=2),
    "steps must be a whole number": lambda: run(steps=0),
    "steps must be at most": lambda: optimise(System.linear(*[np.eye(40)] * 4), np.zeros(40), [], steps=10_000),
    "time_cost must not be negative": lambda: run(time_cost=-1),
    r"time_cost\(0.03.*must be finite": lambda: run(time_cost=lambda step: np.inf),
    "duration_cost must be a function": lambda: run(duration_cost=3),
    "running_cost must be a function": lambda: run(running_cost=3),
    "running_cost must be a number, not 2": lambda: run(running_cost=lambda x: x),
    "duration must be from": lambda: run(duration=0),
    "one for each of the 1 stretches or of the 30 steps": lambda: run(duration=[1, 2]),
    "did you mean 'fixed'": lambda: run(timing="fix"),
    "unknown backward message": lambda: run(backward="inverse"),
    "step_range must be": lambda: run(step_range=(0.2, 0.1)),
    "step_range needs .* allow longer": lambda: run(step_range=(1e-9, 1e-8)),
    "cost overflows": lambda: run(targets=Target([1e200, 0])),
    "guess must be n x 2": lambda: run(guess=[0, 1]),
}


@pytest.mark.parametrize(("words", "call"), REFUSALS.items(), ids=range(len(REFUSALS)))
def test_refusals_name_their_cause(words, call):
    with pytest.raises(PlanningError, match=words) as refusal:
        call()
    assert refusal.value.code == Code.INVALID_REQUEST


TROUBLES = {
    "stopped at iteration 2; raise max_iterations": lambda: point_move(max_iterations=2),
    "leave accelerate on": lambda: point_move(1e-10, accelerate=False, max_iterations=20),  # its steps are tiny
    "stopped at iteration 3": lambda: point_move(step_range=(0.01, 0.02), backward="unscented", max_iterations=3),
    "shrinks to nothing": lambda: run(targets=Target([1, 0], precision=0.1)),
    "the duration shrinks": lambda: run(targets=[]),
    "grows without bound": lambda: run(running_cost=lambda x: -5.0),
    "add noise to the states": lambda: point_move(1e-22),
    "check the Jacobians": lambda: run(system=pendulum(jacobian=lambda x: [[0, -1], [5, 0]])),
}


@pytest.mark.parametrize(("words", "call"), TROUBLES.items(), ids=range(len(TROUBLES)))
def test_a_run_that_does_not_converge_says_so(words, call):
    solution = call()
    assert not solution.converged
    assert solution.message.startswith("did not converge")
    assert words in solution.message


def test_a_step_into_where_the_drift_is_undefined_is_shortened():
    draining = System(lambda level: -3 * np.sqrt(level), [[1]], noise=0, control_cost=1)
    target = Target(1.0, precision=1e4, function=lambda level: -np.log(level) / 3)
    solution = optimise(draining, [1], target, timing="fixed", duration=0.5)
    assert solution.converged
    assert solution.states[-1, 0] == pytest.approx(np.exp(-3), rel=0.01)


def test_functions_that_change_their_argument_or_reuse_their_result_do_no_harm():
    result = np.zeros(2)

    def careless(state):
        result[:], state[:] = swing(state), np.nan
        return result

    np.testing.assert_array_equal(run(system=pendulum(drift=careless)).states, run(system=pendulum()).states)
