"""Following, splicing and stopping motions, and a simulated arm. It needs no ROS."""
