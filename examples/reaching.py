"""A two-link arm reaches for a point. The optimised duration lies at the minimum of cost against duration."""

import numpy as np
from matplotlib.figure import Figure
from two_link_arm import ARM, AT_REST, START, hand_at, joints

from tempopt_ros import optimise
from tempopt_ros.plots.style import GREY, colour, save, styled

targets, time_cost = [hand_at([-0.3, 0.8]), AT_REST], 200
best = optimise(ARM, START, targets, time_cost)
durations = np.linspace(0.9, 3.0, 12)
fixed = [
    optimise(ARM, START, targets, time_cost, duration=each, timing="fixed", guess=best.states) for each in durations
]
print(f"{best.duration:.3f} s, {best.message}")

with styled():
    figure = Figure(figsize=(10, 4.2), dpi=110, layout="constrained")
    left, right = figure.subplots(1, 2)
    for share, state in zip(np.linspace(0.15, 1, 11), best.states[::3], strict=True):
        left.plot(*joints(state).T, "o-", color=colour(0), alpha=share**2)
    left.set(aspect="equal", xlabel="x (m)", ylabel="y (m)", title="The reach, at even times")
    right.plot(durations, [-each.log_evidence[-1] for each in fixed], ".-", color=GREY, label="duration fixed")
    right.plot(best.duration, -best.log_evidence[-1], "*", ms=16, color=colour(1), label="duration optimised")
    right.set(xlabel="duration (s)", ylabel="cost (minus the log evidence)", title="Cost against duration")
    right.legend(frameon=False)
save(figure, "reaching.png")
