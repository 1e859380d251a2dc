"""Keeps the planner's `Tracking` true to the arm, and the tolerances of execution true to that.

A lag is raised as soon as a joint is seen to be later than predicted, and the scene watch then checks the rest of the
motion again. All else is learnt from motions that arrived undisturbed, and waits until no move is under way.
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.execution.driver import Driver, Phase
from tempopt_ros.execution.lag_estimates import SURE, LagEstimates
from tempopt_ros.execution.messages import Message
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.requests import Job, Worker, notify
from tempopt_ros.execution.traces import Trace
from tempopt_ros.execution.tracking_options import TrackingOptions
from tempopt_ros.model.lag_fit import NEGLIGIBLE_LAG, LagFit
from tempopt_ros.model.tracking_ranges import LONGEST_LAG, SIGMAS
from tempopt_ros.planning.planner import Planner

MOST_LAG = 0.3  # s; a joint that is later is taken to be held back, unless `max_lag` allows more
LAGS_BEHIND = 3  # lags for which a command still shows in a joint's position
UNMODELLED = 3  # times goal_tolerance that an arm may stray beyond what the model predicts
UNTRACKED = ExecutionOptions()  # its tolerances hold without a model


def load_solver() -> None:
    """The first fit would otherwise hold up a stop with this import."""
    import_module("scipy.optimize")


class Learner:
    """It does nothing until it is configured. Its worker only reads."""

    def __init__(self, planner: Planner, driver: Driver, worker: Worker) -> None:
        self._planner, self._driver, self._readings, self._worker = planner, driver, driver.readings, worker
        self.listeners: list[Callable[[str], None]] = []  # hear of each raise
        self._options: TrackingOptions | None = None
        self._estimates: LagEstimates | None = None
        self._traces: list[Trace] = []
        self._pending: dict[int, LagFit] = {}
        self._revision = 0  # of the estimates by a raise or the user, which outdates the fits that are being made
        self._predicted: Message | None = None
        self._yielding = np.zeros(len(driver.readings.names))  # how far gains let each joint stray along that message

    def configure(self, options: TrackingOptions) -> None:
        """What has been learnt is kept unless the model itself is given anew."""
        before = self._options
        if not before or (before.tracking, before.given()) != (options.tracking, options.given()):
            self._estimates = None if options.tracking == "none" else LagEstimates(options, self._readings.names)
            self._outdate_fits()
            self._predicted, self._yielding = None, np.zeros_like(self._yielding)
        self._options = options
        self._publish()

    def report(self) -> dict[str, str]:
        """For diagnostics."""
        self._set_tolerances()
        options, estimates = self._readings.options, self._estimates
        values = {"path_tolerance": f"{options.path_tolerance:.3g}", "max_lag": f"{options.max_lag:.3g}"}
        if not estimates:
            return values | {"lag": "none"}
        lists = {"lag": estimates.lags, "tracking_spread": estimates.spreads, "tracking_noise": estimates.noises}
        values |= {name: str(numbers.round(5).tolist()) for name, numbers in lists.items()}
        joints = zip(self._readings.names, estimates.lags, estimates.sources, strict=True)
        return values | {f"lag of {name}": f"{lag:.4f} s, {source}" for name, lag, source in joints}

    def step(self) -> None:
        driver, estimates = self._driver, self._estimates
        if not (estimates and driver.job):
            return
        if driver.phase in (Phase.MOVING, Phase.SETTLING) and not (driver.job.ending or driver.current.stops):
            self._predict(driver.job, driver.current)
            self._watch(estimates)
        elif self._traces:
            self._end_traces(estimates, driver.job)
        if self._pending and driver.phase is Phase.IDLE:
            estimates.learn(self._pending)
            self._pending = {}
            self._publish()

    def _watch(self, estimates: LagEstimates) -> None:
        if not self._traces:
            self._traces = [Trace(channel) for channel in self._driver.channels]
            self._set_tolerances()
        if not (extended := [trace for trace in self._traces if trace.extend()]):
            return
        longest, shown = estimates.longest, np.zeros_like(self._yielding)
        allowance = self._readings.options.rest_noise + self._predicted_error(estimates)
        for trace in extended:
            columns = trace.channel.columns
            shown[columns] = trace.lags_beyond(longest[columns], allowance[columns])
        self._raise(estimates, shown * (shown <= self._most_lag))

    @property
    def _most_lag(self) -> float:
        given = self._options.max_lag if self._options else None
        return MOST_LAG if given is None else min(given, LONGEST_LAG)

    def _predicted_error(self, estimates: LagEstimates) -> Array:
        """Of each joint, apart from its lag."""
        return SIGMAS * estimates.noises + self._yielding

    def _raise(self, estimates: LagEstimates, lags: Array) -> None:
        if not lags.any():
            return
        joint = int(lags.argmax())
        news = f"{self._readings.names[joint]} lags by {lags[joint]:.3f} s, not {estimates.lags[joint]:.3f} s"
        estimates.raise_to(lags)
        self._outdate_fits()
        self._publish()
        for listener in self.listeners:
            notify(listener, f"{news}: planning for that from now on")

    def _outdate_fits(self) -> None:
        self._pending, self._revision = {}, self._revision + 1

    def _end_traces(self, estimates: LagEstimates, job: Job) -> None:
        traces, self._traces = self._traces, []
        arrived = not job.ending and job.task and (job.task.over or job.task.at_halt)
        for trace in traces:
            if estimates.learning and arrived and trace.is_evidence:
                self._worker(trace.fit, partial(notify, self._take_fits, estimates, self._revision))

    def _take_fits(self, estimates: LagEstimates, revision: int, result: Future[dict[int, LagFit]]) -> None:
        if revision != self._revision:
            return
        fits = {joint: fit for joint, fit in result.result().items() if self._is_credible(fit)}
        lags = np.array([fits[joint].lag if joint in fits else 0.0 for joint in range(len(estimates.lags))])
        pending = self._pending | fits
        self._raise(estimates, lags * (lags > estimates.longest + NEGLIGIBLE_LAG))
        self._pending = pending

    def _is_credible(self, fit: LagFit) -> bool:
        """A lag that changed in the motion can pass for another lag with a large offset."""
        tolerance = self._readings.options.path_tolerance
        return fit.is_sure(SURE) and fit.lag <= self._most_lag and np.abs(fit.errors).max() <= tolerance

    def _predict(self, job: Job, message: Message) -> None:
        """The error of a torque-controlled arm depends on the motion. Until that is known, it may be large."""
        tracking = self._planner.options.tracking
        if message is self._predicted or not tracking or tracking.stiffness is None:
            return
        self._predicted = message
        self._set_yielding(np.full_like(self._yielding, UNTRACKED.path_tolerance))
        planner = self._planner.with_tracking(replace(tracking, lag=0.0, noise=0.0))

        def largest_errors() -> Array:
            band = planner.predict(message.trajectory, job.request.payload).band
            assert band
            return (np.abs(band.means) + band.margins).max(axis=0)

        def take(result: Future[Array]) -> None:
            if message is self._predicted:
                self._set_yielding(result.result())

        self._worker(largest_errors, partial(notify, take))

    def _set_yielding(self, errors: Array) -> None:
        self._yielding = errors
        self._set_tolerances()

    def _publish(self) -> None:
        tracking = self._estimates.tracking() if self._estimates else None
        self._planner.options = replace(self._planner.options, tracking=tracking)
        self._set_tolerances()

    def _set_tolerances(self) -> None:
        """Those that the user has left open. A command that is only inferred from joint states needs more room."""
        given, estimates, options = self._options, self._estimates, self._readings.options
        if not given:
            return
        tolerance, max_lag = UNTRACKED.path_tolerance, UNTRACKED.max_lag
        if estimates:
            is_told = all(channel.readings.fresh_controller_state() for channel in self._driver.channels)
            least = UNMODELLED * UNTRACKED.goal_tolerance if is_told else UNTRACKED.path_tolerance
            tolerance = max(least, UNMODELLED * options.goal_tolerance) + float(self._predicted_error(estimates).max())
            max_lag = max(max_lag, LAGS_BEHIND * float(estimates.longest.max()))
        self._readings.options = replace(
            options,
            path_tolerance=given.path_tolerance or tolerance,
            max_lag=max_lag if given.max_lag is None else given.max_lag,
        )
