"""All that the node offers to RViz."""

from typing import TYPE_CHECKING

from tempopt_ros.ros.rviz.goal_marker import GoalMarker
from tempopt_ros.ros.rviz.markers import Markers

if TYPE_CHECKING:
    from tempopt_ros.ros.planner_node import PlannerNode


class Displays:
    def __init__(self, node: "PlannerNode") -> None:
        self._markers = Markers(node)
        self._goal = GoalMarker(node, self._markers.clear_plan)
