"""A section is a function that takes the `Reference` and yields the rows of one table.

To add one, name it and its module here, and give it a block in docs/performance.md.
"""

SECTIONS = {
    "free": "joint_moves",
    "via": "joint_moves",
    "fresh": "joint_moves",
    "moving": "joint_moves",
    "many_vias": "joint_moves",
    "poses": "pose_goals",
    "arms": "pose_goals",
    "two_arms": "two_arms",
    "obstacles": "scenes",
    "obstacle_poses": "scenes",
    "padding": "padding",
    "random_scenes": "scenes",
    "clutter": "scenes",
    "models": "start_up",
    "features": "tasks",
    "savings": "tasks",
    "constraints": "constraints",
    "pallet": "cells",
    "grasps": "cells",
    "random_tasks": "cells",
    "orders": "orders",
    "contours": "contours",
    "retime": "paths",
    "control": "control",
    "control_steps": "control",
    "command": "start_up",
    "ros": "node",
    "ros_cycle": "node_tasks",
}
