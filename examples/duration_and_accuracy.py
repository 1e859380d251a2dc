"""The demo arm lags its command. The closer its real tool must come to a point, the more time the planner gives it."""

import numpy as np
from matplotlib.figure import Figure

from tempopt_ros import JointGoal, Planner, PoseGoal, Robot, Tracking
from tempopt_ros.plots.style import colour, save, styled

robot = Robot.demo()
point = (0.5, 0.2, 0.35)
onward = JointGoal(robot.home + 1.2 * np.eye(7)[0])
accuracies, lags = np.geomspace(0.02, 0.0005, 9), (0.01, 0.03, 0.06)


def durations(lag, *after):
    planner = Planner(robot, tracking=Tracking(lag=lag), timeout=600)
    return [planner.plan(robot.home, [PoseGoal(point, accuracy=each), *after]).duration for each in accuracies]


ending = {lag: durations(lag) for lag in lags}
passing = {lag: durations(lag, onward) for lag in lags}

with styled():
    figure = Figure(figsize=(10, 4.2), dpi=110, layout="constrained")
    panels = {"Ending at the point": ending, "Passing through it": passing}
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for number, (lag, times) in enumerate(curves.items()):
            axes.semilogx(1000 * accuracies, times, ".-", color=colour(number), label=f"lag {1000 * lag:g} ms")
        axes.set(xlabel="accuracy (mm)", ylabel="duration (s)", title=title)
        axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
        axes.legend(frameon=False)
save(figure, "duration_and_accuracy.png")
