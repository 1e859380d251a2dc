"""The demo arm takes a finished part out of a machine and loads a blank, waiting for the machine where it must."""

from tempopt_ros import Box, Event, JointGoal, Pick, Place, Planner, PoseGoal, Release, Robot, Shift
from tempopt_ros.plots.motions import figure
from tempopt_ros.plots.style import save

DOWN, LEVEL = (0, 1, 0, 0), (0, 0, 0, 1)
PART = (0.04, 0.04, 0.08)

robot = Robot.demo()
planner = Planner(robot, timeout=30)
scene = planner.scene
scene.add("bench", Box((0.3, 0.3, 0.05), position=(0.3, -0.42, 0.025)))
scene.add("chuck", Box((0.12, 0.12, 0.15), position=(0.55, 0.2, 0.075)))
for side, y in ("left", 0.42), ("right", -0.02):
    scene.add(f"{side} wall", Box((0.3, 0.02, 0.5), position=(0.62, y, 0.25)))
scene.add("finished", Box(PART, position=(0.55, 0.2, 0.19), mass=0.8))
scene.add("blank", Box(PART, position=(0.35, -0.36, 0.09), mass=1.0))

at_the_door = PoseGoal((0.33, 0.2, 0.36), DOWN)
steps = [
    at_the_door,
    Event("door open", wait=True),
    Pick("finished", [PoseGoal((0.55, 0.2, 0.215), DOWN)], dwell=0.2),
    Place("finished", [PoseGoal((0.25, -0.48, 0.09), LEVEL)], dwell=0.2),
    Pick("blank", [PoseGoal((0.35, -0.36, 0.115), DOWN)], dwell=0.2),
    # Loading is written out, so that only its last 2 cm are slow.
    PoseGoal((0.55, 0.2, 0.29), LEVEL, link="blank"),
    Shift((0, 0, -0.08)),
    Shift((0, 0, -0.02), max_tool_speed=0.02, touch=["chuck"]),
    Event("chuck closed", wait=True),
    Release("blank", dwell=0.2),
    Shift((0, 0, -0.1), frame="tool"),
    at_the_door,
    Event("clear of the machine"),
    JointGoal(robot.home),
]

trajectory = planner.plan(robot.home, steps)
for time, kind, name in trajectory.events:
    print(f"{time:6.2f} s  {kind:8} {name}")
save(figure(scene, trajectory, title="Machine tending"), "machine_tending.png")
scene.apply(trajectory)
