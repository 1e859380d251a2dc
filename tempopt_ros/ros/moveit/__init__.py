"""The interface of MoveIt's move_group. Only `bridge` imports moveit_msgs."""
