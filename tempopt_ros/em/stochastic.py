"""The whole method: the loop's two steps with the posterior's covariances in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tempopt_ros.em.chain import FREE, PINNED, TIED, Chain
from tempopt_ros.em.factor import Factor
from tempopt_ros.em.loop import EM
from tempopt_ros.em.posterior import covariances, log_determinant
from tempopt_ros.em.search import Merit
from tempopt_ros.em.sites import CHANGE, FORCE, PRECISION
from tempopt_ros.em.timing import Expectation, Price, Secants, Solve
from tempopt_ros.em.transition import Transition, apply, mean_square
from tempopt_ros.errors import Array, Indices, PlanningError

K = [4.0, 1.0, 3.0]
PASSES = 30  # most linearisations that one E-step follows
TRIALS = 20  # most lengths tried of one step
SETTLED = 0.03  # an E-step ends once it would gain less than this share of what the last M-step did
REACH = 0.7  # largest change of a log θ in one M-step
SECANT_REACH = 0.25  # over longer steps the curvature changes too much for a secant to help


class Timing(NamedTuple):
    """What the M-step may choose, and at what price."""

    price: Price
    firsts: Indices  # steps from each of these to the next share a θ; with none, every θ is fixed
    shortest: float
    longest: float
    accelerate: bool = True


class Iterate(NamedTuple):
    log_evidence: float
    duration: float


class StochasticEM(EM):
    """Maximises the evidence of a transition and costs over θ. The chain's first state is given.

    `squares` are costs whose rows are smooth functions, and `expansions` those that are only the second-order
    expansion of a cost. Both list the columns of one state.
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
        super().__init__(chain, [transition, *squares, *expansions], price=0.0, gap=0.0)
        self.transition, self.timing, self.tolerance = transition, timing, tolerance
        self.given = Chain(chain.knots, chain.roles.copy())  # the same knots, with every θ held
        self.given.roles[:, -1], chain.reach[-1] = PINNED, np.inf
        self._damping, self.given.damping = 0.0, chain.damping
        self.history: list[Iterate] = []
        self.converged = self.stuck = False
        self._merit, self._secants = Merit(self.sites, [transition, *squares]), Secants()
        self._counts = np.diff(timing.firsts, append=len(chain.knots) - 1)
        self._reach, self._at_stake, self._budget = REACH, np.inf, 0
        self._last: tuple[Array, Array, float] | None = None  # the last M-step, its slope, and its share of Newton's

    def run(self, iterations: int) -> None:
        """Iterate to convergence, or until `history` is that long. It ends on an E-step, so the posterior is the knots'."""
        self._budget, self.converged, self.stuck, self._last = iterations, False, False, None
        for _ in self:
            if self._finished():
                break

    def linearise(self) -> None:
        self.cost = self.sites.linearise()

    def e_step(self) -> Array:
        """Follow the mean until the linearisation holds, then read off the covariances and the evidence."""
        for passes in range(PASSES + 1):
            shift = self.pass_messages()
            enough = SETTLED * min(self._at_stake, abs(self.cost - self._gain)) if len(self.timing.firsts) else 0.0
            if self._gain <= max(enough, self._negligible()) or passes == PASSES or not self._descend(shift):
                break
        posterior = self.given
        if posterior.damping.any():  # damping steadies the mean, but is no part of the posterior
            self.sites.fill_potentials(posterior := Chain(posterior.knots, posterior.roles))
            posterior.send_forward()
        durations, self.covariances = self.chain.durations, covariances(posterior)
        self.expectation = self._expect(self._by_knot(shift)[:, :-1])
        spread = self.transition.log_normaliser(durations) - log_determinant(posterior) / 2
        price = self.timing.price.bill(durations).total
        self.history.append(Iterate(spread - (self.cost - self._gain) - price, float(durations.sum())))
        return shift

    def pass_messages(self) -> Array:
        """The posterior mean under the present linearisation and θ, as a shift of the knots."""
        sites = self.sites
        sites.fill_potentials(self.given)
        self.given.send_forward()
        sites.predict(shift := self.given.mean(sites.information()))
        self._gain = float(sites.table[FORCE] @ sites.table[CHANGE]) / 2
        return shift

    def m_step(self, shift: Array) -> float:
        """Move θ by Newton's step on the log evidence, or in plain EM to the maximum of Q. The states follow."""
        timing, durations = self.timing, self.chain.durations
        self.converged = self._gain <= self._negligible()
        if not len(timing.firsts):
            return 0.0
        lower, upper = np.log(np.array([[timing.shortest], [timing.longest]]) / durations[timing.firsts])
        slope = np.add.reduceat(self.expectation.slope(durations), timing.firsts)
        slope[held := np.where(slope < 0, lower > -1e-9, upper < 1e-9)] = 0.0
        self._learn(slope)
        newton = self._secants.step(slope, self._inverse_curvature(held)) * ~held
        # Plain EM's own step can be tiny far from the optimum, so it too is judged by Newton's.
        self._at_stake = abs(slope @ newton) / 2
        shares = np.add.reduceat(durations, timing.firsts) / durations.sum()
        stretch = shares @ np.clip(newton, lower, upper)
        self.converged &= bool(self._at_stake <= self._negligible() and abs(stretch) <= self.tolerance)
        if self._finished():
            return 0.0
        if not timing.accelerate:
            best = self.expectation.maximum(durations, timing.firsts, np.maximum(lower, -3), np.minimum(upper, 3))
            return self._retime(best)
        length = self._reach / max(np.abs(newton).max(), self._reach)
        step = length * newton
        if timing.price.of_total is not None:  # moving time between steps must not add to the total, as exp would
            step += shares @ step - np.log(shares @ np.exp(step))
        step = np.clip(step, lower, upper)
        taken = self._retime(step)
        self._last = taken * step, slope, taken * length
        return taken * length

    def _by_knot(self, shift: Array) -> Array:
        return shift[: self.chain.knots.size].reshape(self.chain.knots.shape)

    def _finished(self) -> bool:
        return self.converged or self.stuck or len(self.history) >= self._budget

    def _negligible(self) -> float:
        return self.tolerance**2 * max(abs(self.cost - self._gain), 1.0)

    def _descend(self, shift: Array) -> bool:
        """Move towards the mean for as far as the merit bears out the linearisation."""
        merit = self._merit
        merit.aim()
        before = merit.actual()
        metric = (self.chain.durations.sum() / K[0]) ** (2 * self.chain.orders)
        metric[-1] = 0
        size = (self._by_knot(shift) ** 2).sum(axis=0) @ metric / 2
        start, length = self.chain.knots.copy(), 1.0
        for _ in range(TRIALS):
            self.chain.knots[:] = start
            failure = self._try(shift, length)
            after, promised = merit.actual(), merit.predicted(length)
            if not failure and before - after >= 0.1 * (before - promised):
                if length < 1:
                    self._damping = max((after - promised) / (length**2 * size), 2 * self._damping)
                else:
                    self._damping = max(K[1] * merit.bend() / size, self._damping / K[2])
                self.given.damping[:] = self._damping * metric
                return True
            length /= 2
        if failure:
            raise failure
        self.chain.knots[:], self.stuck = start, True
        self.linearise()
        self.pass_messages()
        return False

    def _try(self, shift: Array, length: float) -> PlanningError | None:
        """Move, and return the refusal if the factors are not defined there."""
        self.move(shift, length)
        try:
            self.linearise()
        except PlanningError as failure:
            return failure
        return None

    def _expect(self, shifts: Array) -> Expectation:
        c1, c2 = self.transition.expectations(shifts, self.covariances)
        self._running = np.zeros(len(c1))  # ⟨J⟩
        for factor, rows in self.sites.rows.items():
            if factor.running and factor is not self.transition:
                jacobians, own = rows.jacobian[..., : shifts.shape[1]], self.covariances.own[:-1, :-1, :-1]
                squares = mean_square(rows.value + apply(jacobians, shifts[:-1]), jacobians, own)
                self._running += (rows.weight * squares).sum(axis=1) / 2
        return Expectation(shifts.shape[1], c1, c2 + 2 * self._running, self.timing.price)

    def _learn(self, slope: Array) -> None:
        """Adapt the reach and the secants to the slope at the end of the last step."""
        if self._last is None:
            return
        step, before, length = self._last
        size = np.abs(step).max()
        overshot = step @ slope < -0.7 * step @ before
        self._reach = size / 2 if overshot else min(max(2 * size, self._reach), REACH)
        if size < SECANT_REACH:
            self._secants.add(step, before - slope, length * before)
        else:
            self._secants.pairs.clear()

    def _inverse_curvature(self, held: Array) -> Solve:
        """Let log θ ride in the messages, which leaves on it the Schur complement of the states."""
        chain, durations, lasts = self.chain, self.chain.durations, self.timing.firsts + self._counts - 1
        bill, at = self.timing.price.bill(durations), (lasts + 1) * chain.size - 1
        chain.roles[:-1, -1], chain.roles[lasts, -1] = TIED, np.where(held, PINNED, FREE)
        self.sites.fill_potentials(chain)
        rewards = durations * np.maximum(-self._running, 0.0)  # a cost below zero would bend the wrong way
        chain.potentials[:-1, chain.size - 1, chain.size - 1] += bill.curvature + rewards + 1e-3 / len(durations)
        chain.send_forward()

        def solve(slope: Array) -> Array:
            information = np.zeros(chain.knots.size + chain.width)
            information[at] = slope
            return chain.mean(information)[at]

        if not bill.coupling:
            return solve
        # A price on the whole duration couples all steps, by a matrix of rank one.
        spans = np.add.reduceat(durations, self.timing.firsts)
        pull = solve(spans)
        return lambda slope: solve(slope) - pull * (pull @ slope) / (1 / bill.coupling + pull @ spans)

    def _retime(self, step: Array) -> float:
        """Change each log θ, warm-start the states at the mean that the linearisation predicts, and return the share."""
        chain, sites = self.chain, self.sites
        shift = np.zeros(chain.knots.size + chain.width)
        shift[chain.size - 1 :: chain.size][: len(chain.knots) - 1] = np.repeat(step, self._counts)
        sites.predict(shift)
        sites.table[FORCE] -= sites.table[PRECISION] * sites.table[CHANGE]
        shift += self.given.mean(sites.information())
        start = chain.knots.copy()
        for length in 0.5 ** np.arange(TRIALS):
            chain.knots[:] = start
            if not (failure := self._try(shift, length)):
                return length
        raise failure or AssertionError
