# Settings for a seven-joint Gen3 under ros2_kortex. The URDF comes from the driver's robot_description.
/**:
  ros__parameters:
    tip: end_effector_link
    controller: joint_trajectory_controller
    limits: ["package://kinova_gen3_7dof_robotiq_2f_85_moveit_config/config/joint_limits.yaml"]
    lag: 0.03  # an estimate, as Kinova gives no figure
