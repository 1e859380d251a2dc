"""The arm: description files, limits, kinematics and dynamics."""
