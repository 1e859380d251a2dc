"""Small systems for the tests of `optimise`, and exact answers for the linear ones."""

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from tempopt_ros import System, Target, optimise


def double_integrator(noise=1e-4, scale=1.0):
    return System.linear(A=[[0, 1], [0, 0]], B=[[0], [1]], noise=[[noise, 0], [0, 0]], control_cost=[[2 * scale]])


def point_move(noise=1e-4, scale=1.0, **options):
    """The double integrator goes from rest at 0 to rest at 1."""
    options = {"time_cost": scale, "duration": 3} | options
    return optimise(double_integrator(noise, scale), [0, 0], [Target([1, 0], precision=1e6 * scale)], **options)


def swing(state):
    return np.array([state[1], -9.81 * np.sin(state[0]) - 0.1 * state[1]])


def pendulum(noise=1e-5, **keywords):
    return System(**{"drift": swing, "B": [[0], [1]], "noise": [noise, 0], "control_cost": 1} | keywords)


class RandomLinear:
    """A random system with a via point on part of the state, a goal and a running cost."""

    STEPS, VIA = 8, 3

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        self.size = size = 2 + seed % 3

        def positive(size):
            root = random.normal(size=(size, size))
            return root @ root.T + 0.3 * np.eye(size)

        self.A, self.B, self.seen = (random.normal(size=shape) for shape in ((size, size), (size, 2), (1, size)))
        self.a, self.start, self.goal, self.home = random.normal(size=(4, size))
        self.Q, self.H, self.V, self.J = 0.1 * positive(size), positive(2), 20 * positive(size), 0.3 * positive(size)
        self.durations = random.uniform(0.1, 0.3, self.STEPS)
        self.system = System.linear(self.A, self.B, self.Q, self.H, a=self.a)
        self.targets = [Target(1.5, 30, self.VIA, lambda x: self.seen @ x), Target(self.goal, self.V)]

    def optimise(self, **options):
        options = {"duration": self.durations, "running_cost": Target(self.home, self.J), "time_cost": 2.0} | options
        return optimise(self.system, self.start, self.targets, steps=self.STEPS, **options)

    def exact(self, durations):
        """The log evidence less any price of time, and the mean and covariance of all states.

        It works in moments, with each cost as a noisy observation, and so shares nothing with the chain.
        """
        size, W = self.size, self.Q + self.B @ np.linalg.solve(self.H, self.B.T)
        picks = np.eye((self.STEPS + 1) * size).reshape(self.STEPS + 1, size, -1)
        means, effects = [self.start], [0 * picks[0]]
        for k, duration in enumerate(durations):
            means.append(means[k] + duration * (self.a + self.A @ means[k]))
            effects.append(
                effects[k] + duration * self.A @ effects[k] + np.linalg.cholesky(duration * W) @ picks[k + 1]
            )
        mean, prior = np.concatenate(means), np.vstack(effects) @ np.vstack(effects).T

        seen = np.vstack([*picks[:-1], self.seen @ picks[self.VIA], picks[-1]])
        values = np.r_[np.tile(self.home, self.STEPS), 1.5, self.goal]
        errors = np.linalg.inv(block_diag(*(duration * self.J for duration in durations), 30, self.V))
        spread = seen @ prior @ seen.T + errors
        evidence = (
            multivariate_normal.logpdf(values, seen @ mean, spread) + np.linalg.slogdet(2 * np.pi * errors)[1] / 2
        )
        gain = np.linalg.solve(spread, seen @ prior).T
        return evidence, mean + gain @ (values - seen @ mean), prior - gain @ seen @ prior
