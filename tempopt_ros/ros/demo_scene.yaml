# A table in front of the demo arm and a shelf to its left.
version: 1
objects:
  table:
    type: compound
    position: [0.55, -0.1, 0]
    shapes:
      - {type: box, size: [0.45, 0.7, 0.03], position: [0, 0, 0.135]}
      - {type: box, size: [0.03, 0.03, 0.12], position: [0.19, 0.31, 0.06]}
      - {type: box, size: [0.03, 0.03, 0.12], position: [0.19, -0.31, 0.06]}
      - {type: box, size: [0.03, 0.03, 0.12], position: [-0.19, 0.31, 0.06]}
      - {type: box, size: [0.03, 0.03, 0.12], position: [-0.19, -0.31, 0.06]}
  shelf:
    type: compound
    position: [0, 0.7, 0]
    shapes:
      - {type: box, size: [0.5, 0.26, 0.02], position: [0, 0, 0.09]}
      - {type: box, size: [0.5, 0.26, 0.02], position: [0, 0, 0.39]}
      - {type: box, size: [0.5, 0.26, 0.02], position: [0, 0, 0.69]}
      - {type: box, size: [0.02, 0.26, 0.7], position: [0.26, 0, 0.35]}
      - {type: box, size: [0.02, 0.26, 0.7], position: [-0.26, 0, 0.35]}
  bottle: {type: cylinder, radius: 0.04, height: 0.3, position: [0.5, 0.08, 0.3]}
  part: {type: box, size: [0.07, 0.05, 0.05], position: [0.5, -0.25, 0.175], mass: 0.5}
