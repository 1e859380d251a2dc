# Settings for an FR3 under franka_ros2, with fr3_arm_controller running. The URDF comes from robot_description.
/**:
  ros__parameters:
    tip: fr3_hand_tcp  # fr3_link8 without the hand
    controller: fr3_arm_controller
    limits: ["package://tempopt_ros/config/fr3_limits.yaml"]
    goal_tolerance: 0.02  # the controller is a PD loop on torque, so friction leaves an error
    timeout: 15.0  # a task among obstacles takes several seconds to plan for these gains
    stiffness: [600.0, 600.0, 600.0, 600.0, 250.0, 150.0, 50.0]  # p and d in franka_ros2's fr3_ros_controllers.yaml
    damping: [30.0, 30.0, 30.0, 30.0, 10.0, 10.0, 5.0]
    lag: 0.0  # the controller acts on the velocity's error too, so at a steady speed the arm does not trail
    tracking_noise: [0.001, 0.001, 0.001, 0.001, 0.001, 0.002, 0.003]  # an estimate of what friction leaves
