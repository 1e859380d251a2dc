"""Finds the controller's command among our messages where it publishes no state, from the joint states alone."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.execution.messages import Certainty, Message, Pace, Sighting
from tempopt_ros.execution.pace_fit import LONGEST_WINDOW, NOISELESS, Bounds, Fit, PaceFit, Schedule, Window, recent
from tempopt_ros.execution.readings import Reading, Readings, wrapped
from tempopt_ros.execution.starts import FITTING_TIME, START_UP, Start
from tempopt_ros.model.splicing import remainder

SHORT_DOUBT = 0.15  # s after which an arm that fits only in part or roughly counts as following: a stop cannot wait
LONG_DOUBT = 0.3  # s, where it is too slow and so may be halting
RENEWAL = 1.5  # times a window's span after which it holds no reading from before a change of pace
LATE_PAUSE = 0.02  # s by which readings may show a pause late
RATE_CHANGE = 0.1  # that is no mere refinement of a noisy fit
PROBATION = 0.06  # s for which a changed pace must go on fitting
SETTLED = 1e-4  # rad from its command within which a noiseless arm has come to rest


class JointObserver:
    """It fits the pace to each new window of readings, and decides how far that fit can be trusted."""

    def __init__(self, readings: Readings) -> None:
        self.noiseless = False  # whether the arm has been following to the last digits, so that any error is news
        self.began_as_foreseen = False  # whether it has been seen to set off at the very pace that was expected
        self.halting = False  # whether readings that have not been explained show an arm that is too slow
        self.frozen = False  # whether they show a halt that may as well be a relay whose source is silent
        self.fits_exactly = False  # whether the last fit did, so that it gives the command to the last digits
        self._readings = readings
        self._confirmed = 0.0  # when they last confirmed the pace, in the seconds that the controller has run
        self._contradicted = False  # whether they have spoken against it since
        self._as_foreseen = False  # whether it has fitted unchanged since the start
        self._probation_end = self._last_paused = -np.inf
        self._knows_lag = False
        self._reached, self._reached_stamp = -np.inf, 0  # a time that the command has certainly passed, and by when

    def expect(self, start: Start) -> None:
        self.began_as_foreseen = self.halting = self.frozen = self._contradicted = False
        self._as_foreseen = self._knows_lag
        self._confirmed = 0.0
        self._reached = -np.inf

    def sight(
        self, messages: list[Message], current: Message, believed: Pace, start: Start, transit: float
    ) -> Sighting:
        """`believed` is the pace so far, carried on to the newest reading."""
        now, window = self._readings.history[-1].arrived, recent(self._readings)
        fits = PaceFit(self._readings, window, self._bounds(window, start, transit))
        fit, playing = fits.best(messages, believed)
        if fit.pace.paused and start.shown:
            self._last_paused = now
        if now - max(self._last_paused, current.sent if current.spliced else -np.inf) > LONGEST_WINDOW:
            fit = self._with_best_lag(playing[-1], fit, start)
        self.fits_exactly = fit.noiseless
        self._as_foreseen &= fit.pace == believed and fits.is_close(fit)
        self._watch_for_freeze(fit, believed, start)

        doubt = start.elapsed - self._confirmed  # a pause of simulated time shows nothing, and so does not count
        patience = min(max(SHORT_DOUBT, RENEWAL * window.span), LONG_DOUBT)
        steady = fits.is_steady(playing[-1], fit.pace)
        disturbed = self.noiseless and not fit.noiseless and doubt <= patience
        if steady and not (disturbed or self.frozen or self._is_idle_beside(playing[-1], fit, window)):
            return Sighting(self._confirm(fit, believed, window, start), fit.pace, playing)

        slower = fits.is_slower(current, believed)
        waited_enough = doubt > (LONG_DOUBT if slower else patience)
        if waited_enough and (fits.keeps_pace(current, believed) or fits.heads_along(current, believed)):
            self._contradicted = self.halting = False
            return Sighting(Certainty.RECKONED, believed)
        self._contradicted |= window.telling and not steady
        if (self._contradicted or disturbed) and slower is not None:
            self.halting = slower
        return Sighting(Certainty.DOUBTED, believed)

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

    def would_show(self, travel: float) -> bool:
        """Whether the present fit tells a start that has gone so far from one that has not begun."""
        return travel > (NOISELESS if self.noiseless and self.fits_exactly else self._readings.options.rest_noise)

    def rests_just_short(self, message: Message, pace: Pace, start: Start) -> bool:
        """An arm that settles short of its command never shows the last of the progress in its joint states."""
        if self.noiseless or not pace.paused or start.latest < message.end:
            return False
        trajectory = message.trajectory
        ahead = remainder(trajectory, max(pace.time - message.origin, 0.0)).control_points
        return bool(np.abs(ahead - trajectory.positions[-1]).max() <= self._readings.options.goal_tolerance)

    def _bounds(self, window: Window, start: Start, transit: float) -> Bounds:
        """A lag that is known is fitted again only while the arm sets off: one that stands says nothing of it.

        After a pause it is kept, as another lag could make the motion that was paused pass for the new one.
        """
        setting_off = start.elapsed < START_UP and not start.shown and self._moves(window)
        fits_lag = (setting_off and not start.in_pause) or not self._knows_lag
        schedule = Schedule(start.message.origin, start.elapsed - transit) if fits_lag else None
        reached = min((self._reached_stamp - self._readings.history[-1].stamp) * 1e-9, 0.0)
        return Bounds(start.latest, self._reached, reached, schedule)

    def _with_best_lag(self, message: Message, fit: Fit, start: Start) -> Fit:
        """In a short window, a wrong lag passes for a wrong time and rate. A long one shows it up.

        That must hold no pause, and no splice, which may have shifted the command by a few milliseconds.
        """
        if fit.noiseless or fit.pace.paused:
            return fit
        longest = recent(self._readings, min(start.elapsed, LONGEST_WINDOW))
        return PaceFit(self._readings, longest, Bounds(start.latest)).with_best_lag(message, fit)

    def _watch_for_freeze(self, fit: Fit, believed: Pace, start: Start) -> None:
        """A dead stop counts as a freeze if the motion should have gone on, and then until the positions change."""
        stopped = self._readings.stopped_dead
        unexpected = fit.pace.paused and not believed.paused
        self.frozen = stopped is not None and (self.frozen or (unexpected and stopped > start.message.sent))

    def _moves(self, window: Window) -> bool:
        return bool(window.travel.max() > self._readings.options.rest_noise)

    def _is_idle_beside(self, message: Message, fit: Fit, window: Window) -> bool:
        """After a contradiction, a slow part of the motion proves nothing: a halted arm would be as steady."""
        misfit = fit.error > self._readings.options.rest_noise
        under_way = not fit.pace.paused and fit.pace.time < message.end
        return self._contradicted and under_way and misfit and not self._moves(window)

    def _confirm(self, fit: Fit, believed: Pace, window: Window, start: Start) -> Certainty:
        """A noisy fit that has changed much may be of a passing state, and has to hold for a while first."""
        now, self._confirmed = self._readings.history[-1].arrived, start.elapsed
        changed = abs(fit.pace.time - believed.time) > LATE_PAUSE or abs(fit.pace.rate - believed.rate) > RATE_CHANGE
        if fit.noiseless:
            self._probation_end = now
        elif changed:
            self._probation_end = now + PROBATION
        self._contradicted = self.halting = now < self._probation_end
        self._knows_lag &= fit.pace.lag == believed.lag  # a new one has to prove itself
        if self._moves(window):
            self._learn_from_motion(fit, window, start)
        return Certainty.DOUBTED if self._contradicted else Certainty.SEEN

    def _learn_from_motion(self, fit: Fit, window: Window, start: Start) -> None:
        options = self._readings.options
        hidden_pause = window.span * options.rest_noise / window.travel.max()  # the longest that noise could hide
        self._reached = fit.pace.time - hidden_pause - LATE_PAUSE
        self._reached_stamp = self._readings.history[-1].stamp
        self.noiseless = fit.noiseless
        self.began_as_foreseen = self._as_foreseen
        speeding_up = np.ptp(window.velocities, axis=0).max() > options.rest_speed
        fitted = fit.noiseless or start.played(fit.pace) > FITTING_TIME
        self._knows_lag |= bool(speeding_up and fitted and not self._contradicted)
