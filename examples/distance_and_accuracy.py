"""A noisy point mass moves to a target and stops. Further and narrower targets are given more time."""

import numpy as np
from matplotlib.figure import Figure

from tempopt_ros import System, Target, optimise
from tempopt_ros.plots.style import colour, save, styled

mass = System.linear(A=[[0, 1], [0, 0]], B=[[0], [1]], noise=[1e-5, 1e-3], control_cost=50)


def duration(distance, width):
    """`width` is the target's standard deviation."""
    target = Target([distance, 0], precision=[width**-2, 1e4])
    return optimise(mass, [0, 0], [target], time_cost=20).duration


distances, widths = np.linspace(0.5, 2.0, 10), np.geomspace(0.005, 0.05, 10)
by_distance = {width: [duration(distance, width) for distance in distances] for width in (0.005, 0.035, 0.05)}
by_width = {distance: [duration(distance, width) for width in widths] for distance in (2.0, 1.0, 0.5)}

with styled():
    figure = Figure(figsize=(10, 4.2), dpi=110, layout="constrained")
    left, right = figure.subplots(1, 2)
    for number, (width, times) in enumerate(by_distance.items()):
        left.plot(distances, times, ".-", color=colour(number), label=f"target width {1000 * width:g} mm")
    for number, (distance, times) in enumerate(by_width.items(), 3):
        right.plot(
            1000 * widths, np.divide(times, times[0]), ".-", color=colour(number), label=f"distance {distance:g} m"
        )
    left.set(xlabel="distance (m)", ylabel="optimised duration (s)", title="Duration against distance")
    right.set(xlabel="target width (mm)", ylabel="share of the duration at 5 mm", title="Duration against accuracy")
    left.legend(frameon=False)
    right.legend(frameon=False)
save(figure, "distance_and_accuracy.png")
