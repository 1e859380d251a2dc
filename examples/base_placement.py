"""Where should the robot stand? One job is planned for a grid of places, on every core, and the quickest wins."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tempopt_ros import JointGoal, Planner, PlanningError, PoseGoal, Robot
from tempopt_ros.plots.style import save

DOWN = (0, 1, 0, 0)
STATIONS = {"infeed": (0.45, -0.35, 0.15), "press": (0.6, 0.1, 0.35), "outfeed": (0.1, 0.5, 0.2)}
XS, YS = np.linspace(-0.2, 0.4, 13), np.linspace(-0.3, 0.3, 13)

robot = Robot.demo()
places = [(x, y, 0.0) for y in YS for x in XS]


def job(base):
    """The round of the stations, as a robot at that place sees them."""
    stops = [PoseGoal(np.subtract(station, base), DOWN, free_spin=True, stop=True) for station in STATIONS.values()]
    return {"start": robot.home, "goal": [*stops, JointGoal(robot.home)]}


answers = Planner(robot, floor=0.0).plan_many(map(job, places))
durations = np.array([np.nan if isinstance(each, PlanningError) else each.duration for each in answers])
best = places[np.nanargmin(durations)]
print(f"At ({best[0]:.2f}, {best[1]:.2f}) m the round takes {np.nanmin(durations):.2f} s.")
print(f"At the worst of {np.isfinite(durations).sum()} places that work, it takes {np.nanmax(durations):.2f} s.")

page = Figure(figsize=(7, 6), layout="constrained")
axes = page.add_subplot(aspect="equal", xlabel="x (m)", ylabel="y (m)", title="The best place for the base")
page.colorbar(axes.pcolormesh(XS, YS, durations.reshape(len(YS), -1), cmap="viridis_r"), label="cycle time (s)")
axes.plot(*best[:2], "r*", markersize=16)
for name, (x, y, _) in STATIONS.items():
    axes.add_patch(Rectangle((x - 0.02, y - 0.02), 0.04, 0.04, color="black"))
    axes.annotate(name, (x, y + 0.03), horizontalalignment="center")
axes.margins(0.1)
save(page, "base_placement.png")
