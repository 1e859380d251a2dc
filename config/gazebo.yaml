# Settings for an arm under gz_ros2_control, with position commands. The URDF comes from robot_description.
/**:
  ros__parameters:
    use_sim_time: true
    controller: joint_trajectory_controller
    lag: 0.1  # 1 / (position_proportional_gain x update_rate), for the default gain of 0.1 at 100 Hz
