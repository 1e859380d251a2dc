"""Giving way to another server of MoveIt's names, on a real ROS graph."""

import pytest

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

from rclpy.action import ActionServer
from std_srvs.srv import Empty
from tempopt_interfaces.action import Move

from tempopt_ros.ros.moveit.names import ACTIONS, SERVICES, Claim
from tempopt_ros.ros.processes import Processes


class Server:
    """Offers the names with types that are always installed."""

    def __init__(self, ros, name, namespace="cell"):
        self.node, self.now, self.busy, self.interruptions = ros.client(name, namespace), 0.0, False, []
        self.services, self.actions = [], []
        ros.servers.append(self)

    def claim(self):
        return Claim(self.node, self, lambda: self.now)

    def open(self, services=SERVICES, actions=ACTIONS):
        self.services = [self.node.create_service(Empty, name, lambda _, answer: answer) for name in services]
        self.actions = [ActionServer(self.node, Move, name, lambda _: None) for name in actions]

    def interrupt(self, why):
        self.interruptions.append(why)
        return not self.busy

    def close(self):
        while self.services:
            self.node.destroy_service(self.services.pop())
        while self.actions:
            self.actions.pop().destroy()


@pytest.fixture
def ros():
    with Processes() as ros:
        ros.servers = []
        yield ros
        for server in ros.servers:  # an action outlives its node, and a later test may get the same domain
            server.close()


def test_it_stays_off_beside_another_server_and_comes_on_when_that_has_gone(ros):
    other, ours = Server(ros, "move_group"), Server(ros, "tempopt")
    other.open()
    assert ros.wait(lambda: ours.node.count_services("/cell/compute_ik"), 30)
    claim = ours.claim()
    ours.now += 100
    claim.update()
    assert not ours.actions
    other.close()
    assert ros.wait(lambda: not claim.objection(), 30)
    claim.update()
    assert not ours.actions
    ours.now += 5
    claim.update()
    assert ours.actions and not claim.objection()


@pytest.mark.parametrize("names", [([], ["execute_trajectory"]), (["plan_kinematic_path"], [])])
def test_it_withdraws_from_a_later_server_once_its_requests_are_answered(ros, names):
    other, ours = Server(ros, "move_group"), Server(ros, "tempopt")
    Server(ros, "move_group", "elsewhere").open()
    claim, ours.busy = ours.claim(), True
    assert not ros.wait(claim.objection, 0.3)
    other.open(*names)
    assert max(names)[0] in ros.wait(claim.objection, 30)
    for _ in range(3):
        claim.update()
    assert ours.actions and len(ours.interruptions) == 3
    ours.busy = False
    claim.update()
    claim.update()
    assert not ours.actions
    assert ros.wait(lambda: not other.node.count_services("/cell/move_action/_action/send_goal"), 30)


def test_every_name_that_the_cpp_client_waits_for_is_offered():
    queries = {"query_planner_interface", "get_planner_params", "set_planner_params", "compute_cartesian_path"}
    assert queries <= SERVICES.keys() and ACTIONS.keys() == {"move_action", "execute_trajectory"}
