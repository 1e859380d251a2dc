# Settings for an FR3 under franka_ros2, with fr3_arm_controller running. The URDF comes from robot_description.
/**:
  ros__parameters:
    tip: fr3_hand_tcp  # fr3_link8 without the hand
    controller: fr3_arm_controller
    limits: ["package://tempopt_ros/config/fr3_limits.yaml"]
    goal_tolerance: 0.02  # the controller is a PD loop on torque, so friction leaves an error
