from pathlib import Path

import numpy as np
import pytest
from arms import vendor_files

from tempopt_ros import yaml_files
from tempopt_ros.robot.robot import Robot

FILE = Path(__file__).parents[1] / "config" / "fr3_limits.yaml"

# From libfranka's rate_limiting.h, for each joint: top speed, offset, c, and the two ends that d is measured from.
ENVELOPES = [
    (2.62, 0.30, 12.0, -2.7501, 2.7501),
    (2.62, 0.20, 5.17, -1.7918, 1.7918),
    (2.62, 0.20, 7.0, -2.9065, 2.9065),
    (2.62, 0.30, 8.0, -3.0481, -0.1458),
    (5.26, 0.35, 34.0, -2.8101, 2.8101),
    (4.18, 0.35, 11.0, 0.54092, 4.5205),
    (5.26, 0.35, 34.0, -3.0196, 3.0196),
]


@pytest.mark.parametrize("joint", range(7))
def test_any_motion_that_can_stop_in_range_keeps_the_arms_speed_limit(joint):
    limits = yaml_files.load(FILE)["joint_limits"][f"fr3_joint{joint + 1}"]
    top, offset, c, low, high = ENVELOPES[joint]
    lower, upper = limits["min_position"], limits["max_position"]
    q = np.linspace(lower, upper, 100_000)
    for ours, arms in [(upper - q, high - q), (q - lower, q - low)]:
        fastest = np.minimum(limits["max_velocity"], np.sqrt(2 * limits["max_acceleration"] * ours))
        assert (1.001 * fastest <= np.minimum(top, np.sqrt(c * arms) - offset) - 1e-3).all()
    assert (upper - lower) / (high - low) > 0.95
    assert limits["max_acceleration"] < 10


def test_the_file_fits_the_fr3(shared):
    robot = Robot.from_urdf(**vendor_files(shared, "fr3") | {"limits": FILE})
    assert robot.notes == ()
    assert robot.home[3] == pytest.approx(-3 * np.pi / 4)  # `ready` is still in range
