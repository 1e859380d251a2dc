"""Jogs near things that move, on the fake clock."""

import numpy as np
import pytest
from belts import ROBOT
from jogs import Joystick
from timed import TimedRig, over

from tempopt_ros import Box, Planner
from tempopt_ros.collision.movers import Uncertainty


class Pendant(Joystick, TimedRig):
    pass


def wall(y):
    return Box((0.3, 0.02, 0.3), position=(0.5, y, 0.2))


def touches(posture, shape):
    scene = Planner(ROBOT).scene
    scene.add("wall", shape)
    return bool(scene.world(None).contact(np.array(posture)))


@pytest.mark.parametrize("speed", [0.0, 0.01])
def test_a_jog_keeps_its_clearance_from_what_moves_and_can_leave(speed):
    rig = Pendant(over((0.45, -0.2, 0.25)))
    rig.scene.add("wall", wall(0.05), (speed, 0, 0), time=rig.clock(), uncertainty=Uncertainty(0.0, radius=1e-4))
    rig.twist((0, 0.3, 0))
    rig.run(1.5)
    y, reached = 0.05, rig.arm.position
    assert (rig.status.state, rig.status.cause) == ("blocked", "collision") and "wall" in rig.status.message
    assert not touches(reached, wall(y - 0.003)) and touches(reached, wall(y - 0.03))
    rig.twist((0, -0.2, 0))
    rig.run(0.5)
    assert not touches(rig.arm.position, wall(y - 0.05))
    rig.assert_smooth()
