"""The hand passes a via point near its start. Choosing when costs less than passing it at half time."""

import numpy as np
from matplotlib.figure import Figure
from two_link_arm import ARM, AT_REST, START, hand_at, joints

from tempopt_ros import optimise
from tempopt_ros.plots.style import INK, colour, save, styled

via, goal = [0.5, 0.72], [-0.6, 0.5]
targets = [hand_at(via, step=20), hand_at(goal), AT_REST]
optimised = optimise(ARM, START, targets, time_cost=200, steps=40)
even = optimise(ARM, START, targets, time_cost=200, steps=40, duration=optimised.duration, timing="fixed")

with styled():
    figure = Figure(figsize=(10, 4.2), dpi=110, layout="constrained")
    left, right = figure.subplots(1, 2)
    for number, (name, solution) in enumerate({"optimised": optimised, "evenly spaced": even}.items()):
        label = f"{name}: via point at {solution.target_times[0]:.2f} s, cost {solution.cost:.0f}"
        print(label)
        hands = np.array([joints(state)[-1] for state in solution.states])
        speeds = np.linalg.norm(np.diff(hands, axis=0), axis=1) / solution.step_durations
        left.plot(*hands.T, ".-", color=colour(number))
        right.plot(solution.times[:-1], speeds, color=colour(number), label=label)
        right.plot(solution.target_times[0], speeds[20], "o", color=colour(number))
    for name, point in {"start": joints(START)[-1], "via": via, "goal": goal}.items():
        left.plot(*point, "o", color=INK)
        left.annotate(name, point, (12, -22), textcoords="offset points", ha="center")
    left.set(aspect="equal", adjustable="datalim", xlabel="x (m)", ylabel="y (m)", title="The hand's path")
    right.set(xlabel="time (s)", ylabel="speed (m/s)", title="The hand's speed")
    right.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False)
save(figure, "via_point.png")
