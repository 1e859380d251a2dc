"""`Tracking` as data."""

import pickle

import numpy as np
import pytest

from tempopt_ros import PlanningError, Tracking


def test_a_tracking_is_a_value():
    lags = np.array([0.01, 0.02])
    tracking = Tracking(lags, noise=0)
    lags[0] = 0.5
    assert tracking == Tracking([0.01, 0.02]) == pickle.loads(pickle.dumps(tracking))
    assert len({tracking, Tracking((0.01, 0.02))}) == 1
    with pytest.raises(AttributeError):
        tracking.lag = 0


def test_one_number_stands_for_every_joint():
    joints = Tracking(0.03, stiffness=[600, 50], damping=10).per_joint(["a", "b"])
    assert [each.tolist() for each in joints] == [[0.03, 0.03], [600, 50], [10, 10], [0.25, 0.25], [0, 0]]
    assert Tracking().per_joint(["a"]).stiffness is None


def test_a_list_for_another_robot_is_refused():
    with pytest.raises(PlanningError, match=r"noise has 3 numbers; give one, or one for each of the 2 joints \(a, b\)"):
        Tracking(noise=[0, 0, 0]).per_joint(["a", "b"])


@pytest.mark.parametrize("name", ["lag", "stiffness", "damping", "spread", "noise"])
@pytest.mark.parametrize("value", [-0.01, np.nan, np.inf, 1e30, "0.03", True, None, [], [[0.01]], [0.01, "x"], {}])
def test_a_bad_number_is_refused_by_name(name, value):
    with pytest.raises(PlanningError, match=name):
        Tracking(**{"stiffness": 600, "damping": 30, name: value})
