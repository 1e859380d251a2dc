"""Finds the controller's command among our messages where it publishes no state, from the joint states alone."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.execution.messages import Certainty, Message, Pace, Sighting
from tempopt_ros.execution.pace_fit import Bounds, Fit, PaceFit, Window, recent
from tempopt_ros.execution.readings import Reading, Readings, wrapped
from tempopt_ros.execution.starts import START_UP, Start
from tempopt_ros.model.splicing import remainder

SHORT_DOUBT = 0.15  # s after which an arm that fits only in part or roughly counts as following: a stop cannot wait
LONG_DOUBT = 0.3  # s, where it is too slow and so may be halting
LATE_PAUSE = 0.02  # s by which readings may show a pause late
RATE_CHANGE = 0.1  # that is no mere refinement of a noisy fit
PROBATION = 0.06  # s for which a changed pace must go on fitting
SETTLED = 1e-4  # rad from its command within which a noiseless arm has come to rest


class JointObserver:
    def __init__(self, readings: Readings) -> None:
        self.noiseless = False  # whether the arm has been following to the last digits, so that any error is news
        self.halting = False  # whether readings that have not been explained show an arm that is too slow
        self.frozen = False  # whether they show a halt that may as well be a relay whose source is silent
        self._frozen_at: list[float] = []
        self._contradicted = False  # whether they have spoken against the pace since they last confirmed it
        self._readings = readings
        self._confirmed = 0.0  # when that was
        self._trusted_from, self._knows_lag = 0.0, False
        self._reached, self._reached_stamp = -np.inf, 0  # a time that the command has certainly passed, and by when

    def expect(self, start: Start) -> None:
        self._contradicted, self._confirmed, self._reached = False, start.message.sent, -np.inf
        self.halting = self.frozen = self._readings.stopped_dead = False
        self._frozen_at = []

    def sight(
        self, messages: list[Message], current: Message, believed: Pace, start: Start, transit: float
    ) -> Sighting:
        """`believed` is the pace so far, carried on to the newest reading."""
        reading, window = self._readings.history[-1], recent(self._readings)
        fits_lag = start.played(believed) < START_UP or not self._knows_lag
        nominal = start.message.origin + start.elapsed - transit if fits_lag else None
        reached = min((self._reached_stamp - reading.stamp) * 1e-9, 0.0)
        fits = PaceFit(self._readings, window, Bounds(self._reached, reached, start.latest, nominal))
        fit, playing = fits.best(messages, believed)
        steady = fits.is_steady(playing[-1], fit.pace)
        doubt = reading.arrived - self._confirmed
        disturbed = self.noiseless and not fit.noiseless and doubt <= SHORT_DOUBT
        if self._readings.stopped_dead and fit.pace.paused and not believed.paused and not self.frozen:
            self._frozen_at = reading.positions
        self.frozen = reading.positions == self._frozen_at
        if steady and not (disturbed or self.frozen or self._is_idle_beside(playing[-1], fit, window)):
            certainty = self._confirm(fit, believed, window, reading)
            self.halting = certainty is Certainty.DOUBTED
            return Sighting(certainty, fit.pace, playing)
        slower = fits.is_slower(current, believed)
        patience = LONG_DOUBT if slower else SHORT_DOUBT
        if doubt > patience and (fits.keeps_pace(current, believed) or fits.heads_along(current, believed)):
            self._contradicted = self.halting = False
            return Sighting(Certainty.RECKONED, believed)
        self._contradicted |= window.telling and not steady
        if (self._contradicted or disturbed) and slower is not None:
            self.halting = slower
        return Sighting(Certainty.DOUBTED, believed)

    def _is_idle_beside(self, message: Message, fit: Fit, window: Window) -> bool:
        """After a contradiction, a slow part of the motion proves nothing: a halted arm would be as steady."""
        noise = self._readings.options.rest_noise
        under_way = not fit.pace.paused and fit.pace.time < message.end
        return self._contradicted and under_way and fit.error > noise >= window.travel.max()

    def _confirm(self, fit: Fit, believed: Pace, window: Window, reading: Reading) -> Certainty:
        """A noisy fit that has changed much may be of a passing state, and has to hold for a while first."""
        changed = abs(fit.pace.time - believed.time) > LATE_PAUSE or abs(fit.pace.rate - believed.rate) > RATE_CHANGE
        if fit.noiseless:
            self._trusted_from = reading.arrived
        elif changed:
            self._trusted_from = reading.arrived + PROBATION
        self._contradicted, self._confirmed = reading.arrived < self._trusted_from, reading.arrived
        if (travel := window.travel.max()) > (noise := self._readings.options.rest_noise):
            hidden = -window.times[0] * noise / travel  # the longest pause that the noise could hide
            self._reached, self._reached_stamp = fit.pace.time - hidden - LATE_PAUSE, reading.stamp
            self.noiseless = fit.noiseless
            speeding_up = np.ptp(window.velocities, axis=0).max() > self._readings.options.rest_speed
            self._knows_lag |= bool(speeding_up and not self._contradicted)
        return Certainty.DOUBTED if self._contradicted else Certainty.SEEN

    def standing_command(self, reading: Reading, lag: float, on_path: Array, ended: bool) -> tuple[Array, float]:
        """The command of a controller that stands at a point of the path, and how far off that may be.

        It may have halted beside the path rather than paused on it, and then the arm rests wherever it holds.
        """
        options = self._readings.options
        measured = np.add(reading.positions, lag * np.nan_to_num(reading.velocities))
        offset = wrapped(measured - on_path, self._readings.continuous)
        if ended and np.abs(offset).max() <= (SETTLED if self.noiseless else options.goal_tolerance):
            return on_path, 0.0
        return on_path + offset, options.rest_noise

    def rests_just_short(self, message: Message, pace: Pace, start: Start) -> bool:
        """An arm that settles short of its command never shows the last of the progress in its joint states."""
        if self.noiseless or not pace.paused or start.latest < message.end:
            return False
        trajectory = message.trajectory
        ahead = remainder(trajectory, max(pace.time - message.origin, 0.0)).control_points
        return bool(np.abs(ahead - trajectory.positions[-1]).max() <= self._readings.options.goal_tolerance)
