# Limits under which a Franka FR3 keeps its position-dependent speed limits.
#
# The arm stops with a reflex if a joint that is d from the end of its range moves towards it faster than
# sqrt(c d) - offset (computeUpperLimitsJointVelocity in libfranka's rate_limiting.h). A motion that ends at rest
# within the range below, with acceleration up to A, is never faster than sqrt(2 A d). That curve lies under the arm's
# once the range is narrowed by offset^2 / (c - 2 A), so raising an acceleration needs a narrower range.
#
# Jerk is far below the arm's 5000 rad/s^3, for the sake of its torque-rate limit, which the planner does not check.
joint_limits:
  fr3_joint1:
    has_position_limits: true
    min_position: -2.727
    max_position: 2.727
    has_velocity_limits: true
    max_velocity: 2.6
    has_acceleration_limits: true
    max_acceleration: 3.75
    has_jerk_limits: true
    max_jerk: 75.0
  fr3_joint2:
    has_position_limits: true
    min_position: -1.76
    max_position: 1.76
    has_velocity_limits: true
    max_velocity: 2.6
    has_acceleration_limits: true
    max_acceleration: 1.875
    has_jerk_limits: true
    max_jerk: 37.5
  fr3_joint3:
    has_position_limits: true
    min_position: -2.883
    max_position: 2.883
    has_velocity_limits: true
    max_velocity: 2.6
    has_acceleration_limits: true
    max_acceleration: 2.5
    has_jerk_limits: true
    max_jerk: 50.0
  fr3_joint4:
    has_position_limits: true
    min_position: -2.993
    max_position: -0.201
    has_velocity_limits: true
    max_velocity: 2.6
    has_acceleration_limits: true
    max_acceleration: 3.125
    has_jerk_limits: true
    max_jerk: 62.5
  fr3_joint5:
    has_position_limits: true
    min_position: -2.803
    max_position: 2.803
    has_velocity_limits: true
    max_velocity: 5.24
    has_acceleration_limits: true
    max_acceleration: 3.75
    has_jerk_limits: true
    max_jerk: 75.0
  fr3_joint6:
    has_position_limits: true
    min_position: 0.606
    max_position: 4.455
    has_velocity_limits: true
    max_velocity: 4.16
    has_acceleration_limits: true
    max_acceleration: 4.5
    has_jerk_limits: true
    max_jerk: 90.0
  fr3_joint7:
    has_position_limits: true
    min_position: -3.012
    max_position: 3.012
    has_velocity_limits: true
    max_velocity: 5.24
    has_acceleration_limits: true
    max_acceleration: 5.0
    has_jerk_limits: true
    max_jerk: 100.0
