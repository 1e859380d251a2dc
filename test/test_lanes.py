"""Callback groups with threads of their own, and the link to the controller."""

import threading
import time
from unittest.mock import MagicMock, PropertyMock

import numpy as np
import pytest

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

from std_msgs.msg import Int32, String
from std_srvs.srv import SetBool

from tempopt_ros.execution.driver import Phase
from tempopt_ros.execution.messages import Verdict
from tempopt_ros.model.splicing import hold
from tempopt_ros.ros import controller, intake
from tempopt_ros.ros.gateway import pause_arm
from tempopt_ros.ros.goal_servers import overtaken
from tempopt_ros.ros.lanes import QUEUE, Lane
from tempopt_ros.ros.processes import Processes
from tempopt_ros.ros.running import waiting_messages

PATIENCE = 60.0  # s


@pytest.fixture
def node():
    with Processes() as ros:
        node = ros.client()
        ros.executor.remove_node(node)
        yield node


def test_a_lane_that_is_held_up_holds_up_no_other_and_serves_its_backlog_first(node):
    heard, release, done, other_ran = [], threading.Event(), threading.Event(), threading.Event()
    slow, other = Lane(node), Lane(node)
    publishers = [node.create_publisher(Int32, topic, QUEUE) for topic in ("a", "b")]
    for topic in ("a", "b"):
        node.create_subscription(Int32, topic, lambda message: heard.append(message.data), QUEUE, callback_group=slow)
    slow.post(release.wait)
    for lane in (slow, other):
        lane.start()
    while not all(publisher.get_subscription_count() for publisher in publishers):
        done.wait(0.01)
    for number in range(100):
        publishers[number % 2].publish(Int32(data=number))
    assert all(publisher.wait_for_all_acked() for publisher in publishers)
    slow.after_backlog(lambda: (heard.append("backlog served"), done.set()))
    other.post(lambda: 1 / 0)
    other.post(other_ran.set)
    assert other_ran.wait(PATIENCE) and not heard
    release.set()
    assert done.wait(PATIENCE) and heard[-1] == "backlog served" and sorted(heard[:-1]) == list(range(100))
    for lane in (slow, other):
        lane.close()


@pytest.mark.parametrize(("large", "warning"), [(-1.0, ["large"]), (np.inf, [])])
def test_an_intake_takes_messages_and_requests_and_first_warns_of_large_ones(monkeypatch, node, large, warning):
    monkeypatch.setattr(intake, "LARGE", large)
    heard, stamps, began = [], [], time.time_ns()
    lane = Lane(node, main=True, intake=intake.Intake(lambda: heard.append("large")))

    def receive(message, info):
        heard.append(message.data)
        stamps.extend([info["source_timestamp"], info["received_timestamp"]])

    def negate(request, response):
        heard.append(request.data)
        response.success, response.message = not request.data, "negated"
        return response

    subscription = node.create_subscription(String, "words", receive, QUEUE, callback_group=lane)
    node.create_service(SetBool, "negate", negate, callback_group=lane)
    publisher, client = node.create_publisher(String, "words", QUEUE), node.create_client(SetBool, "negate")
    assert client.wait_for_service(PATIENCE)
    for word in ("größer", "first", "second"):
        publisher.publish(String(data=word))
    assert publisher.wait_for_all_acked()
    while not stamps:
        lane.serve_next()
    assert heard == [*warning, "größer"] and began <= stamps[0] <= stamps[1] <= time.time_ns()
    assert [message.data for message, _ in waiting_messages(subscription)] == ["first", "second"]
    assert heard[len(warning) + 1 :] == 2 * warning

    heard.clear()
    replies = [client.call_async(SetBool.Request(data=value)) for value in (True, False)]
    while not all(reply.done() for reply in replies):
        lane.serve_next()
    assert [reply.result() for reply in replies] == [
        SetBool.Response(success=value, message="negated") for value in (False, True)
    ]
    assert heard == [*warning, True, *warning, False]


def test_a_pause_returns_only_when_the_arm_has_braked_and_lasts_until_the_lane_is_idle():
    commander, lane = MagicMock(), MagicMock()
    type(commander).phase = phase = PropertyMock(side_effect=[Phase.STOPPING, Phase.BRAKING, Phase.SETTLING])
    pause_arm(commander, lane)
    release = commander.hold_arm.return_value
    lane.after_backlog.assert_called_once_with(release)
    assert phase.call_count == 3 and not release.called


def test_posted_functions_keep_their_order(node):
    lane, heard = Lane(node), []
    for number in range(5):
        lane.post(lambda number=number: heard.append(number))
    while len(heard) < 5:
        lane.serve_next()
    assert heard == list(range(5))


@pytest.mark.parametrize(
    ("sent", "received", "expected"),
    [(-0.05, 0.1, True), (0.01, 0.2, False), (-0.005, 0.005, False), (-600, 3.0, False)],
)
def test_a_goal_that_a_stop_has_overtaken_is_told_from_a_wrong_clock(sent, received, expected):
    assert overtaken(round(sent * 1e9), round(received * 1e9), 0) == expected


@pytest.mark.parametrize(("use_action", "offered"), [(True, True), (True, False), (False, True)])
def test_the_action_is_used_where_it_exists_with_no_tolerance_of_ours(monkeypatch, use_action, offered):
    monkeypatch.setattr(controller, "FollowJointTrajectory", action := MagicMock())
    monkeypatch.setattr(controller, "ActionClient", client := MagicMock())
    client().server_is_ready.return_value = offered
    node, reports = MagicMock(), []
    node.create_publisher().get_subscription_count.return_value = 1
    link = controller.ControllerLink(node, "arm", use_action, None, lambda: False)
    assert link.connect()
    link.send(message := link.encode(hold(("j",), np.zeros(1))), 7, 0.0, lambda verdict, _: reports.append(verdict))
    assert message.header.stamp.nanosec == 7
    if use_action and offered:
        action.Goal.assert_called_once_with(trajectory=message)
        assert reports == [Verdict.AWAITED] and not node.create_publisher().publish.called
    else:
        node.create_publisher().publish.assert_called_once_with(message)
        assert not reports and not action.Goal.called
