"""A simulated controller and arm. They need no ROS."""
