joint_limits:
  joint1: {has_acceleration_limits: true, max_acceleration: 10.0, has_jerk_limits: true, max_jerk: 300.0}
  joint2: {has_acceleration_limits: true, max_acceleration: 8.0, has_jerk_limits: true, max_jerk: 240.0}
  joint3: {has_acceleration_limits: true, max_acceleration: 10.0, has_jerk_limits: true, max_jerk: 300.0}
  joint4: {has_acceleration_limits: true, max_acceleration: 10.0, has_jerk_limits: true, max_jerk: 300.0}
  joint5: {has_acceleration_limits: true, max_acceleration: 15.0, has_jerk_limits: true, max_jerk: 450.0}
  joint6: {has_acceleration_limits: true, max_acceleration: 15.0, has_jerk_limits: true, max_jerk: 450.0}
  joint7: {has_acceleration_limits: true, max_acceleration: 20.0, has_jerk_limits: true, max_jerk: 600.0}
