"""The whole method: the loop's two steps with the posterior's covariances in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.em.chain import FREE, LOG_DURATION, PINNED, TIED, Chain
from tempopt_ros.em.factor import Factor
from tempopt_ros.em.loop import EM
from tempopt_ros.em.sites import CHANGE, FORCE, PRECISION
from tempopt_ros.em.stochastic.damping import Damping, Merit
from tempopt_ros.em.stochastic.newton import Mask, Newton, Solve, TimingPoint
from tempopt_ros.em.stochastic.posterior import covariances, log_determinant
from tempopt_ros.em.stochastic.timing import Expectation, Timing
from tempopt_ros.em.stochastic.transition import Transition, mean_squares
from tempopt_ros.errors import Code, PlanningError

PASSES = 30  # most linearisations that one E-step follows
LENGTHS = 0.5 ** np.arange(20)  # the shares of a step that are tried
SETTLED = 0.3  # an E-step ends once it would gain less than this share of what the last M-step had to gain
SUFFICIENT = 0.1  # share of the gain that the linearisation promises, which a step must deliver
HIDDEN = 100  # most that damping may understate what is left to gain, at convergence
FLATTEST = 1e-3  # least curvature in the log of the whole duration


class Iterate(NamedTuple):
    log_evidence: float
    duration: float


class StochasticEM(EM):
    """Maximises the evidence of a transition and costs over θ, on a chain whose first state is pinned.

    `squares` are costs whose rows are smooth functions, and `expansions` those that are only a cost's second-order
    expansion. Both list the columns of one state, and one that is running has a group for every step.
    """

    def __init__(
        self,
        chain: Chain,
        transition: Transition,
        squares: Sequence[Factor],
        expansions: Sequence[Factor],
        timing: Timing,
        tolerance: float,
    ) -> None:
        super().__init__(chain, [transition, *squares, *expansions], price=0.0)
        self.transition = transition
        self.timing = timing
        self.tolerance = tolerance
        self.history: list[Iterate] = []
        self._given = Chain(chain.knots, chain.roles.copy())  # the same knots, with every θ held
        self._given.roles[:, LOG_DURATION] = PINNED
        self._given.damping = chain.damping
        self._merit = Merit(self.sites, [transition, *squares])
        self._damping = Damping(self._given)
        self._counts = np.diff([*timing.firsts, len(chain.knots) - 1])  # of the steps that share each θ
        self._chooses_durations = len(self._counts) > 0
        self._at_stake = np.inf  # what the last M-step had to gain
        self._caution = 1.0  # the factor on a gain that damping has understated

    def run(self, iterations: int) -> None:
        """Iterate to convergence, or until `history` is that long. The posterior is then that of the knots."""
        self._budget = iterations
        self._newton = Newton()
        self.converged = self.stuck = self._finished = False
        self.linearise()
        while not self._finished:
            self.iterate()

    def linearise(self) -> None:
        self.cost = self.sites.linearise()
        if not np.isfinite(self.cost):
            raise PlanningError(Code.INVALID_REQUEST, "the cost overflows; scale down the states, costs or drift")

    def e_step(self) -> None:
        """Follow the mean until the linearisation holds, then read off the covariances and the evidence."""
        shift = self._follow_mean()
        posterior = self._undamped_posterior()
        durations = self.chain.durations
        self.covariances = covariances(posterior)
        self.time_cost = self.timing.price.at(durations)
        self.expectation = self._expect(self.chain.by_knot(shift))
        spread = self.transition.log_normaliser(durations) - log_determinant(posterior) / 2
        log_evidence = spread - (self.cost - self._gain) - self.time_cost.total
        self.history.append(Iterate(log_evidence, float(durations.sum())))

    def m_step(self) -> None:
        """Move θ by Newton's step on the log evidence, or in plain EM to the maximum of Q. The states follow."""
        timing = self.timing
        durations = self.chain.durations
        self.converged = self._settled()
        if self._chooses_durations:
            lower, upper = np.log(np.array([[timing.shortest], [timing.longest]]) / durations[timing.firsts])
            slope = np.add.reduceat(self.expectation.slope(durations, self.time_cost), timing.firsts)
            point = TimingPoint(slope, np.add.reduceat(durations, timing.firsts), lower, upper, self.time_cost)
            newton = self._newton.direction(point, self._invert_curvature)
            # Plain EM's own step can be tiny far from the optimum, so it too is judged by Newton's.
            gain = abs(float(slope @ newton)) / 2
            stretch = point.stretch(newton.clip(lower, upper))
            self.converged &= bool(gain <= self._negligible() and abs(stretch) <= self.tolerance)
            self._at_stake = gain * self._newton.trust
        self._finished = self.converged or self.stuck or len(self.history) >= self._budget
        if self._finished or not self._chooses_durations:
            return
        if timing.accelerate:
            self._retime(self._newton.step(point, newton))
        else:
            self._retime(self.expectation.maximum(durations, timing, lower, upper))

    def _follow_mean(self) -> Array:
        """Relinearise until little is left to gain, and return the shift that remains to the mean."""
        for passes in range(PASSES + 1):
            self.sites.fill_potentials(self._given)
            self._given.send_forward()
            shift = self._damping.mean(self.sites.information())
            self._gain = self._gain_of(shift)
            enough = SETTLED * min(self._at_stake, abs(self.cost - self._gain)) if self._chooses_durations else 0.0
            is_done = self._gain <= enough or self._settled(self._newton.trust) or passes == PASSES
            if is_done or not self._descend(shift):
                break
        return shift

    def _undamped_posterior(self) -> Chain:
        """Damping steadies the mean, but is no part of the posterior."""
        if not self._given.damping.any():
            return self._given
        posterior = Chain(self._given.knots, self._given.roles)
        self.sites.fill_potentials(posterior)
        posterior.send_forward()
        true_gain = self._gain_of(posterior.mean(self.sites.information()))
        self._caution = max(true_gain / HIDDEN / (self._gain + 1e-300), 1)
        return posterior

    def _gain_of(self, shift: Array) -> float:
        """The cost that moving to this mean would save."""
        self.sites.predict(shift)
        return float(self.sites.table[FORCE] @ self.sites.table[CHANGE]) / 2

    def _negligible(self) -> float:
        return self.tolerance**2 * max(abs(self.cost - self._gain), 1.0)

    def _settled(self, share: float = 1.0) -> bool:
        return self._caution * self._gain <= share * self._negligible()

    def _descend(self, shift: Array) -> bool:
        """Move towards the mean for as far as the merit bears out the linearisation."""
        merit = self._merit
        local = self.transition.local
        start = self.chain.knots.copy()
        merit.aim()
        before = merit.actual()
        pull = self.sites.information(merit.forces)
        for length in LENGTHS:
            if failure := self._try(start, shift, length):
                continue
            after = merit.actual()
            promised = merit.predicted(length)
            if before - after > SUFFICIENT * (before - promised):
                self.transition.carry(merit.forces[: local.drift.size].reshape(local.drift.shape), local)
                fall = pull - self.sites.information(merit.forces)
                bend = after - promised if length < 1 else merit.bend()
                self._damping.learn(length * shift, fall, bend, cut_short=length < 1)
                return True
        if failure:
            raise failure
        self._try(start, shift, 0.0)
        self.stuck = not self._settled()
        return False

    def _try(self, start: Array, shift: Array, length: float) -> PlanningError | None:
        """Move from `start` and linearise. Returns the refusal if the factors are not defined there."""
        self.chain.knots[:] = start
        self.move(shift, length)
        try:
            self.linearise()
        except PlanningError as failure:
            return failure
        return None

    def _expect(self, shifts: Array) -> Expectation:
        """Q, if the means are `shifts` from the knots."""
        c1, c2 = self.transition.expectations(shifts, self.covariances)
        self._running = np.zeros(len(c1))  # ⟨J⟩
        for factor, rows in self.sites.rows.items():
            if factor.running and factor is not self.transition:
                squares = mean_squares(rows.value, rows.jacobian, shifts[:-1, :-1], self.covariances.own[:-1, :-1, :-1])
                self._running += (rows.weight * squares).sum(axis=1) / 2
        return Expectation(self.transition.count, c1, c2 + 2 * self._running)

    def _invert_curvature(self, free: Mask) -> Solve:
        """Make each log θ a variable of the chain. Eliminating the states leaves their Schur complement on it."""
        chain = self.chain
        time_cost = self.time_cost
        lasts = self.timing.firsts + self._counts - 1
        chain.roles[:-1, LOG_DURATION] = TIED
        chain.roles[lasts, LOG_DURATION] = np.where(free, FREE, PINNED)
        self.sites.fill_potentials()
        rewards = chain.durations * np.maximum(-self._running, 0.0)  # a cost below zero would bend the wrong way
        chain.potentials[:-1, chain.size - 1, chain.size - 1] += time_cost.curvature + rewards + FLATTEST / len(rewards)
        chain.send_forward()

        def solve(slope: Array) -> Array:
            information = chain.no_shift()
            chain.by_knot(information)[lasts, LOG_DURATION] = slope
            return chain.by_knot(chain.mean(information))[lasts, LOG_DURATION]

        return solve

    def _retime(self, step: Array) -> None:
        """Change each log θ, and start the states at the mean that is predicted for it."""
        chain = self.chain
        table = self.sites.table
        shift = self.chain.no_shift()
        start = self.chain.knots.copy()
        chain.by_knot(shift)[:-1, LOG_DURATION] = step.repeat(self._counts)
        self.sites.predict(shift)
        shift += self._damping.mean(self.sites.information(table[FORCE] - table[PRECISION] * table[CHANGE]))
        for length in (*LENGTHS, 0.0):
            if not self._try(start, shift, length):
                return
