"""The backward message in its unscented form (Hoffman et al., errata of 2009), for invertible dynamics.

Sigma points of the next β go back through φ⁻¹, where φ(x) = x + θF(x), and the noise goes through the inverse's
linearisation at each. The result is restated as the linear transition whose exact backward message it is, so the same
chain gives α, the covariances and the M-step.
"""

from collections.abc import Callable

import numpy as np

from tempopt_ros.control.system import System
from tempopt_ros.em.chain import Chain
from tempopt_ros.em.posterior import send_backward
from tempopt_ros.em.stochastic import StochasticEM
from tempopt_ros.em.transition import LinearModel, Model, apply, whiteners
from tempopt_ros.errors import Array, Code, PlanningError

NEWTON_STEPS = 50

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
    centre, inverses = weights @ earlier, np.linalg.inv(jacobians)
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
        if (np.abs(reached - later) <= 1e-12 * (1 + np.abs(later))).all():
            return earlier, jacobians
        earlier = earlier - np.linalg.solve(jacobians, (reached - later)[..., None])[..., 0]
    raise PlanningError(
        Code.NO_SOLUTION,
        "a step of the drift cannot be inverted over the spread of the backward message; "
        "use more steps, higher costs or backward='exact'",
    )


def refit(em: StochasticEM, system: System) -> Model:
    """The linear transitions for the present β. The knots must stand at the posterior mean."""
    states, durations = em.chain.knots[:, :-1].copy(), em.chain.durations[:, None]
    rates, fitted = np.diff(states, axis=0) / durations, em.transition.local
    em.sites.fill_potentials(chain := Chain(em.chain.knots, em.given.roles))
    roots = whiteners(np.ascontiguousarray(send_backward(chain).precisions)).swapaxes(1, 2)
    if np.isnan(roots).any():
        raise PlanningError(
            Code.INVALID_REQUEST,
            "sigma points need a backward message that bounds every coordinate; "
            "put a target on the whole state at the last step, or use backward='exact'",
        )
    # At the posterior mean, β pulls on each state as hard as the transition into it pulls back.
    pulls = apply(fitted.whitener.swapaxes(1, 2), apply(fitted.whitener, rates - fitted.drift))
    means = states[1:] + apply(roots, apply(roots.swapaxes(1, 2), pulls))

    local = system.linearise(states[:-1], rates)
    controls = apply(system.steering(local.B, local.whitener), rates - local.drift)
    unit, pushes = np.eye(system.size), apply(local.B, controls)

    def flow(points: Array) -> tuple[Array, Array]:
        flat, held = points.reshape(-1, system.size), np.repeat(controls, points.shape[1], axis=0)
        drifts = system.rates(flat, held).reshape(points.shape) - pushes[:, None]
        jacobians = system.jacobians(flat, held).reshape(*points.shape, -1)
        return points + durations[:, None] * drifts, unit + durations[:, None, None] * jacobians

    noise = durations[:, None] * system.diffusion(local.B)
    centres, spreads, regression = message(flow, means, roots, noise, means - durations * local.drift)
    forward = np.linalg.inv(regression)
    unexplained = forward @ spreads @ forward.swapaxes(1, 2) - roots @ roots.swapaxes(1, 2)
    jacobian, whitener = (forward - unit) / durations[:, None], whiteners(unexplained / durations[:, None])
    drift = (means - centres) / durations
    return lambda at, _: LinearModel(drift + apply(jacobian, at - centres), jacobian, whitener, local.B)
