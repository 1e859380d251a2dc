"""The planner's process learns the lag of the simulator's, and tells of it in its diagnostics."""

import json

import numpy as np
import pytest
from nodes import FULL, UNHURRIED, Client, joints

# isort: split
from diagnostic_msgs.msg import DiagnosticArray

from tempopt_ros import Robot
from tempopt_ros.ros.processes import Processes

DEMO = Robot.demo()
AWAY = DEMO.home + np.array([1.2, 0.4, 0.6, -0.5, 0.8, -0.4, 1.0])
LAGS = [0.02, 0.035, 0.03, 0.025, 0.04, 0.03, 0.02]


@pytest.fixture(scope="module")
def client():
    with Processes() as ros:
        ros.start("planner_node", urdf="demo", **UNHURRIED)
        ros.start("simulator_node", urdf="demo", lag=LAGS, friction=2e-4)
        client = Client(ros)
        client.diagnostics = client.record(DiagnosticArray, "/diagnostics")
        client.wait_until_ready()
        yield client


def report(client, last_joint=""):
    """The next whose words on the last joint end so."""

    def found():
        reports = [{pair.key: pair.value for pair in each.status[0].values} for each in client.diagnostics]
        return [each for each in reports if each.get("lag of joint7", "?").endswith(last_joint)]

    client.diagnostics.clear()
    return client.wait(found)[-1]


def test_the_lag_is_learnt_from_one_move_and_raised_in_the_next(client):
    assert json.loads(report(client, "given")["lag"]) == [0.05] * 7
    result = client.move(goal=joints(AWAY), velocity_scale=0.5, acceleration_scale=0.5)
    assert result.success and result.tracking_error > 0.01
    assert json.loads(report(client, "learnt")["lag"]) == pytest.approx(LAGS, rel=0.1)

    assert client.set("simulator", "lag", 0.1).successful
    assert client.set("tempopt", "tracking", "keep").successful
    client.wait(lambda: client.move(goal=joints(DEMO.home), **FULL).success)
    assert json.loads(report(client, "raised")["lag"])[0] == pytest.approx(0.1, rel=0.25)


@pytest.mark.parametrize(
    ("node", "name", "value", "words"),
    [
        ("tempopt", "lag", [0.01, 0.02], "one for each of the 7 joints"),
        ("simulator", "lag", [0.01, 0.02], "one for each of the 7 joints"),
        ("tempopt", "lag", 30, "from 0 to 1 s"),
        ("tempopt", "lag", [0.01] * 6 + [float("nan")], "from 0 to 1 s"),
        ("tempopt", "tracking_noise", "low", "tracking_noise must be"),
        ("tempopt", "stiffness", 600.0, "both stiffness and damping"),
    ],
)
def test_a_bad_model_is_refused(client, node, name, value, words):
    result = client.set(node, name, value)
    assert not result.successful and words in result.reason
