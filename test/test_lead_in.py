"""The short move from the controller's command to the start of a given path keeps what the request asks."""

from dataclasses import replace

import numpy as np
import oracle

from tempopt_ros import Planner, Robot
from tempopt_ros.execution.motions import led_in
from tempopt_ros.execution.requests import Request

ARM = Robot.demo()


def test_the_lead_in_keeps_the_tool_speed():
    planner = Planner(ARM)
    path = planner.retime([ARM.home + 0.009, ARM.home + 0.02], max_tool_speed=0.01)
    request = Request(options={"max_tool_speed": 0.01})

    def top_speed(asked):
        motion = oracle.sampled(led_in(planner, path, ARM.home, asked))
        places, _ = oracle.tool_poses(ARM, motion.q)
        return (np.linalg.norm(np.diff(places, axis=0), axis=1) / np.diff(motion.t)).max()

    assert top_speed(request) <= 0.01 < top_speed(replace(request, options={})) / 2
