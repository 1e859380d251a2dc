"""What is reported of obstacles and of other planners' arms is never lost, nor taken for still."""

import numpy as np
import pytest
from belts import ROBOT

from tempopt_ros import Planner, PlanningError, Sphere
from tempopt_ros.execution.neighbours import Arm, Neighbours
from tempopt_ros.execution.options import ExecutionOptions
from tempopt_ros.execution.tracked_objects import Report, TrackedObjects
from tempopt_ros.model.splicing import hold

OPPOSITE = ROBOT.placed((2.0, 0, 0), (0, 0, 1, 0))


class Camera:
    def __init__(self):
        self.now, self.scene = 0.0, Planner(ROBOT).scene
        self.tracked = TrackedObjects(self.scene, lambda: self.now, ExecutionOptions)

    def see(self, name="ball", velocity=(0, 0.5, 0)):
        self.now += 0.03
        self.tracked.add(name, Sphere(0.1, position=(2, 0, 0)), Report(self.now, velocity))

    def doubted(self):
        self.now += 2.0
        assert self.tracked.overdue
        return self.tracked.doubt_overdue()


def test_an_object_stays_tracked_when_a_request_that_reports_it_is_refused():
    camera = Camera()
    for _ in range(3):
        camera.see()
    with pytest.raises(PlanningError), camera.tracked.change():
        camera.see()
        camera.see("other", (np.nan, 0, 0))
    assert camera.doubted() == ["ball"]


def test_reports_that_each_replace_the_whole_scene_are_in_a_row():
    camera = Camera()
    for _ in range(3):
        with camera.tracked.change():
            camera.scene.clear()
            camera.see()
    assert camera.doubted() == ["ball"]


def test_an_absurd_speed_keeps_no_object_from_becoming_uncertain():
    camera = Camera()
    for _ in range(3):
        camera.see()
        camera.see("glitch", (90, 90, 0))
    assert camera.doubted() == ["ball", "glitch"]


def test_an_object_that_stood_still_can_be_given_a_velocity():
    camera = Camera()
    camera.scene.add("cart", Sphere(0.1, position=(2, 0, 0)))
    camera.tracked.move("cart", None, None, Report(velocity=np.array([0, 0.5, 0])))
    assert camera.scene.moving["cart"].at(2.0).position == pytest.approx((2, 1, 0))


def cell(now):
    planner = Planner(ROBOT)
    return planner, Neighbours("a", "ab", planner.scene, lambda: now[0], ExecutionOptions)


@pytest.mark.parametrize("skew", [-30.0, -0.03, 0.03, 30.0])
def test_a_neighbour_on_another_clock_is_a_reason_to_plan_nothing_until_the_clocks_agree(skew):
    planner, neighbours = cell([0.0])
    resting = hold(ROBOT.joint_names, ROBOT.home)
    neighbours.hear("b", Arm(OPPOSITE, resting, {}))

    def hear(skew, transit):
        for _ in range(9):
            neighbours.compare_clocks("b", skew - transit, skew + transit)
            if neighbours.outdated:
                neighbours.update()

    hear(skew, 0.002)
    with pytest.raises(PlanningError, match="clocks"):
        planner.verify(resting)
    hear(0.0, 0.3)  # a slow network is no skew
    planner.verify(resting)


def test_a_neighbour_that_cannot_be_placed_is_a_reason_to_plan_nothing():
    planner, neighbours = cell([0.0])
    resting = hold(ROBOT.joint_names, ROBOT.home)
    neighbours.hear("b", Arm(OPPOSITE, resting, {}))
    neighbours.update()
    planner.scene.attach("b", shape=Sphere(0.001))
    neighbours.update()
    with pytest.raises(PlanningError, match="neighbours"):
        planner.verify(resting)
