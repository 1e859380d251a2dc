# Settings for Universal_Robots_ROS2_Driver. The calibrated URDF comes from the driver's robot_description.
/**:
  ros__parameters:
    tip: tool0
    controller: scaled_joint_trajectory_controller
    limits: ["package://ur_moveit_config/config/joint_limits.yaml"]  # the URDF has no accelerations
    pause_timeout: 600.0  # the speed slider and a paused program may hold a motion for long
    lag: 0.035  # the driver's servoj_lookahead_time of 0.03 s, and an estimated two or three cycles of transit
