"""The planner and the simulator across processes, on an arm with mimic joints."""

import numpy as np
import pytest
from linkage import FULL as MODEL
from linkage import LINKAGE, URDF, expanded
from nodes import FULL, UNHURRIED, Client, joints

# isort: split
from sensor_msgs.msg import JointState

from tempopt_ros.ros.processes import Processes


def test_joint_states_may_lack_the_followers_or_include_them(tmp_path):
    (urdf := tmp_path / "linkage.urdf").write_text(URDF)
    robot, goal = {"urdf": str(urdf), "tip": "hand"}, LINKAGE.home - 0.05
    with Processes() as ros:
        ros.start("planner_node", "cell", **robot, **UNHURRIED)
        simulator = ros.start("simulator_node", "cell", **robot)
        client = Client(ros, "cell")
        client.wait_until_ready()
        result = client.move(goal=joints(goal), **FULL)
        assert result.success, result.message
        assert client.posture() == pytest.approx(goal, abs=1e-3)

        start = JointState(name=["balancer_joint", "boom_joint"], position=[0.325, -0.1])
        answer = client.plan(start=start, goal=joints(goal))
        assert answer.success, answer.message

        ros.stop(simulator)
        state = JointState(name=list(MODEL.names)[1:], position=expanded(2 * goal).tolist())
        driver = client.node.create_publisher(JointState, "joint_states", 10)
        client.node.create_timer(0.01, lambda: driver.publish(state))

        def plans_from_there():
            points = client.plan(goal=joints(goal)).trajectory.points
            return points and np.allclose(points[0].positions, 2 * goal)

        client.wait(plans_from_there)
