"""The backward message in its unscented form (Hoffman et al., errata of 2009), for invertible dynamics.

Sigma points of the next β go back through φ⁻¹, where φ(x) = x + θF(x), and the noise goes through the inverse's
linearisation at each. The result is restated as the linear transition whose exact backward message it is, so the same
chain gives α, the covariances and the M-step.

`fit` takes the points from β weighted by α, which is the belief. β alone may have its mass where the path never goes,
as at the top of a pendulum's swing, and is unbounded if a target leaves a coordinate free.
"""

from collections.abc import Callable

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.control.system import System
from tempopt_ros.em.stochastic.transition import LinearModel, Model, apply
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.linear_systems import whiteners

NEWTON_STEPS = 50  # an inverse that takes more does not exist nearby
INVERTED = 1e-12  # relative error at which it is found

Flow = Callable[[Array], tuple[Array, Array]]  # φ and its Jacobian at (steps, points, D) states


def message(flow: Flow, mean: Array, root: Array, noise: Array, near: Array) -> tuple[Array, Array, Array]:
    """β of each step from the next one's, N(`mean`, `root` `root`ᵀ), by 2D + 1 points. φ⁻¹ is sought from `near`.

    Returns its mean, its covariance, and the regression of the earlier state on the later.
    """
    size = mean.shape[1]
    reach = max(3.0, size + 0.5)  # 3 matches a Gaussian's fourth moment; more keeps the centre's weight positive
    units = np.sqrt(reach) * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    weights = np.r_[1 - size / reach, np.full(2 * size, 0.5 / reach)]
    earlier, jacobians = _invert(flow, mean[:, None] + units @ root.swapaxes(1, 2), (near - mean)[:, None])
    centre = weights @ earlier
    inverses = np.linalg.inv(jacobians)
    offsets = (earlier - centre[:, None]).swapaxes(1, 2)
    carried = np.einsum("p,kpij->kij", weights, inverses @ noise[:, None] @ inverses.swapaxes(2, 3))
    regression = (offsets * weights) @ units @ np.linalg.inv(root)
    return centre, (offsets * weights) @ offsets.swapaxes(1, 2) + carried, regression


def _invert(flow: Flow, later: Array, offset: Array) -> tuple[Array, Array]:
    """Newton's method for φ⁻¹, and the Jacobian of φ there."""
    earlier = later + offset
    for _ in range(NEWTON_STEPS):
        reached, jacobians = flow(earlier)
        if not (np.linalg.det(jacobians) > 0).all():
            break
        if (np.abs(reached - later) <= INVERTED * (1 + np.abs(later))).all():
            return earlier, jacobians
        earlier = earlier - np.linalg.solve(jacobians, (reached - later)[..., None])[..., 0]
    raise PlanningError(
        Code.NO_SOLUTION,
        "a step of the drift cannot be inverted over the spread of the belief; "
        "use more steps, higher costs or backward='exact'",
    )


def fit(system: System, states: Array, covariances: Array, steps: Array) -> Model:
    """The linear transitions for the sigma points of these beliefs, over steps of these durations."""
    durations = steps[:, None]
    means = states[1:]
    rates = np.diff(states, axis=0) / durations
    roots = np.linalg.inv(whiteners(covariances[1:].copy())).astype(float)
    local = system.linearise(states[:-1], rates)
    controls = system.controls(local, rates)
    unit = np.eye(system.size)
    pushes = system.rates(states[:-1], controls) - local.drift

    def flow(points: Array) -> tuple[Array, Array]:
        flat = points.reshape(-1, system.size)
        held = np.repeat(controls, points.shape[1], axis=0)
        drifts = system.rates(flat, held).reshape(points.shape) - pushes[:, None]
        jacobians = system.jacobians(flat, held).reshape(*points.shape, -1)
        return points + durations[:, None] * drifts, unit + durations[:, None, None] * jacobians

    noise = durations[:, None] * (system.noise + local.inputs @ local.inputs.swapaxes(1, 2))
    centres, spreads, regression = message(flow, means, roots, noise, means - durations * local.drift)
    forward = np.linalg.inv(regression)
    unexplained = forward @ spreads @ forward.swapaxes(1, 2) - roots @ roots.swapaxes(1, 2)
    jacobian = (forward - unit) / durations[:, None]
    whitener = whiteners(unexplained / durations[:, None])
    drift = (means - centres) / durations
    return lambda at, _: LinearModel(drift + apply(jacobian, at - centres), jacobian, whitener, local.inputs)
