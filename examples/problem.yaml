# tempopt plan examples/problem.yaml
# The demo arm carries a cup over a screen and sets it down, keeping it upright.
version: 1
name: Over the screen
planner: {floor: 0}

scene:
  objects:
    table: {type: box, size: [0.5, 1.1, 0.04], position: [0.5, 0, 0.02]}
    screen: {type: box, size: [0.4, 0.03, 0.3], position: [0.52, 0, 0.19]}
  attached:
    cup: {type: cylinder, radius: 0.03, height: 0.09, position: [0, 0, 0.03], mass: 0.3, touch: [hand, left_finger, right_finger]}

start: home
via:
  - {position: [0.45, -0.35, 0.16], orientation: [0, 1, 0, 0], stop: true}
goal: {position: [0.45, 0.35, 0.16], orientation: [0, 1, 0, 0], free_spin: true}
max_tilt: 0.2
