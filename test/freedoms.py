"""Random requests, each with a freer one for which its motion would do too."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.spatial.transform import Rotation

from tempopt_ros import Box, JointGoal, Planner, PlanningError, PoseGoal, Robot
from tempopt_ros.constraints.configuration import sides_of

MUCH_LONGER = 1.1
TIMEOUT = 20.0  # s
WALL = 0.8  # m of wall on each side of a door
DOORS = 0.24, 0.3, 0.4, 0.5  # m, the widths that are tried


@dataclass(frozen=True)
class Request:
    robot: Robot
    postures: tuple  # the start, the via points and the goal
    boxes: tuple = ()  # each a size, a position and an orientation
    configuration: str = "any"
    max_tool_speed: float | None = None
    as_poses: bool = False
    has_orientation: bool = True
    free_spin: bool = False
    tolerances: tuple = (0.0, 0.0)
    stop: bool = False
    first_time: float | None = None

    def planner(self):
        planner = Planner(self.robot, configuration=self.configuration, timeout=TIMEOUT)
        for number, box in enumerate(self.boxes):
            planner.scene.add(f"box {number}", Box(box[0], position=box[1], orientation=box[2]))
        return planner

    def goals(self):
        times = [self.first_time] + [None] * (len(self.postures) - 2)
        return [
            self._goal(each, time=time, stop=self.stop) for each, time in zip(self.postures[1:], times, strict=True)
        ]

    def _goal(self, posture, **keywords):
        if not self.as_poses:
            return JointGoal(posture, **keywords)
        pose = self.robot.pose(posture)
        orientation = Rotation.from_matrix(pose[:3, :3]).as_quat() if self.has_orientation else None
        return PoseGoal(pose[:3, 3], orientation, *self.tolerances, self.free_spin, **keywords)


@lru_cache(maxsize=16)
def planned(request):
    """The motion, or None if it is refused."""
    *via, goal = request.goals()
    try:
        return request.planner().plan(request.postures[0], goal, via, max_tool_speed=request.max_tool_speed)
    except PlanningError:
        return None


def random_request(robot, seed, least_vias=0, has_boxes=None):
    """Up to two via points, far apart or within a radian. A quarter have boxes, and a tenth a tool speed."""
    random = np.random.default_rng(seed)
    vias, spread = max(random.integers(3), least_vias), random.choice([0.5, 1.0, np.inf, np.inf])
    request = Request(robot, (), configuration=str(random.choice(["any", "prefer"])), as_poses=random.random() < 0.6)
    if random.random() < 0.1:
        request = replace(request, max_tool_speed=random.uniform(0.3, 1.0))
    if random.random() < 0.25 and has_boxes is not False:
        request = replace(request, boxes=tuple(_random_box(random) for _ in range(4)))
    world, postures = request.planner().scene.world(), []
    while len(postures) < vias + 2:
        posture = _random_posture(robot, random, postures[-1] if postures else 0.0, spread if postures else np.inf)
        # A pose is no freer than joints that are in a configuration which the planner avoids.
        sides = sides_of(robot, np.array([*postures[:1], posture]))
        if not world.contact(posture) and (request.configuration == "any" or (sides[0] == sides[-1]).all()):
            postures.append(posture)
    return replace(request, postures=tuple(map(tuple, postures)))


def _random_posture(robot, random, near=0.0, spread=np.inf):
    """With no link below the base, where a UR can be shut in."""
    lower, upper = np.maximum(robot.limits.lower, -np.pi), np.minimum(robot.limits.upper, np.pi)
    while True:
        posture = random.uniform(np.maximum(lower, near - spread), np.minimum(upper, near + spread))
        if all(robot.pose(posture, link)[2, 3] >= 0 for link in robot.links):
            return posture


def _random_box(random):
    bearing, distance = random.uniform(-np.pi, np.pi), random.uniform(0.45, 0.8)
    position = distance * np.cos(bearing), distance * np.sin(bearing), random.uniform(0.0, 0.9)
    return tuple(random.uniform(0.05, 0.3, 3)), position, tuple(Rotation.random(random_state=random).as_quat())


def _wall(tip, width):
    """Four boxes round a square door, through which the tool must reach by 0.1 m to be at `tip`."""
    facing = Rotation.from_euler("z", np.arctan2(tip[1], tip[0]))
    aside, whole = (width + WALL) / 2, width + 2 * WALL
    parts = [((0.02, WALL, whole), (-0.1, side * aside, 0)) for side in (-1, 1)]
    parts += [((0.02, width, WALL), (-0.1, 0, side * aside)) for side in (-1, 1)]
    return tuple((size, tuple(tip + facing.apply(place)), tuple(facing.as_quat())) for size, place in parts)


def a_pose_for_joints(robot, seed):
    request = random_request(robot, seed)
    return replace(request, as_poses=False), replace(request, as_poses=True)


def a_timed_pose_for_joints(robot, seed):
    """The first via point is due a little after the quickest motion passes it."""
    request = replace(random_request(robot, seed, least_vias=1), as_poses=False)
    if motion := planned(request):
        request = replace(request, first_time=motion.via_times[0] * np.random.default_rng(seed).uniform(1.02, 1.3))
    return request, replace(request, as_poses=True)


def a_free_spin(robot, seed):
    request = replace(random_request(robot, seed), as_poses=True)
    return request, replace(request, free_spin=True)


def a_tolerance(robot, seed):
    """Of the position, of the orientation, of both, or no orientation at all."""
    request, random = replace(random_request(robot, seed), as_poses=True), np.random.default_rng([seed, 1])
    distance, angle = random.uniform(0.002, 0.1), random.uniform(0.01, 0.5)
    freer = [replace(request, tolerances=each) for each in ((distance, 0.0), (0.0, angle), (distance, angle))]
    return request, [*freer, replace(request, has_orientation=False)][random.integers(4)]


def no_stop(robot, seed):
    request = random_request(robot, seed, least_vias=1)
    return replace(request, stop=True), request


def a_wider_door(robot, seed):
    """From a posture with the tool near the base, to a goal just through its door."""
    request, random = random_request(robot, seed, has_boxes=False), np.random.default_rng([seed, 2])
    while True:
        drawn = [_random_posture(robot, random) for _ in range(6)]
        start, *_, goal = sorted(drawn, key=lambda posture: np.hypot(*robot.pose(posture)[:2, 3]))
        tip = robot.pose(goal)[:3, 3]
        for width in DOORS:
            narrow = replace(request, postures=(tuple(start), tuple(goal)), boxes=_wall(tip, width))
            world = narrow.planner().scene.world()
            if not (world.contact(start) or world.contact(goal)):
                return narrow, replace(narrow, boxes=_wall(tip, width + random.uniform(0.02, 0.2)))


FREEDOMS = a_pose_for_joints, a_timed_pose_for_joints, a_free_spin, a_tolerance, no_stop, a_wider_door


def lengthening(strict, free):
    """The freer request's duration over the other's: infinite if it alone is refused, and NaN if the other is."""
    if (known := planned(strict)) is None:
        return np.nan
    return motion.duration / known.duration if (motion := planned(free)) else np.inf


def moment_in(motion, seed):
    """Half the time shortly before a via point, and else anywhere."""
    random = np.random.default_rng([seed, 3])
    if len(motion.via_times) and random.random() < 0.5:
        return max(random.choice(motion.via_times) - random.uniform(0.02, 0.3), 0.01)
    return random.uniform() * motion.duration


def planned_again(request, time, by_replan):
    """From the state of the request's motion at that time, through the goals that are left."""
    first, planner = planned(request), request.planner()
    *via, goal = request.goals()[np.searchsorted(first.via_times, time) :]
    if by_replan:
        return planner.replan(first, time, goal, via, max_tool_speed=request.max_tool_speed)
    q, v, a = first.at(time)
    return planner.plan(q, goal, via, start_velocity=v, start_acceleration=a, max_tool_speed=request.max_tool_speed)


def lengthening_again(robot, seed, by_replan):
    """As `lengthening`, against what is left of the first motion."""
    request = random_request(robot, seed)
    if (first := planned(request)) is None:
        return np.nan
    time = moment_in(first, seed)
    try:
        return planned_again(request, time, by_replan).duration / (first.duration - time)
    except PlanningError:
        return np.inf
