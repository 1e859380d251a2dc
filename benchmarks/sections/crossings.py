"""Obstacles that cross the straight way while the arm is on it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.measure import Results, Row, judge, race
from benchmarks.reference import Arm, Problem, Reference, box
from tempopt_ros import Planner, PlanningError, Trajectory

PROBLEMS = 60  # for each number of obstacles
SPEEDS, SIZES = (0.2, 1.5), (0.05, 0.3)  # m/s and m
LINKS = "panda_link5", "panda_link7", "panda_hand"  # one of which each obstacle is aimed at
BASE_ROOM, START_ROOM = 0.25, 0.05  # m that an obstacle keeps from the arm's first axis, and from the arm at time 0
SHOULDER = 0.5  # m: the height up to which no posture takes the arm out of the way near that axis
REACTION = 0.3  # s before which nothing hits an arm that stays at its start
WAIT_STEP, LONGEST_WAIT = 0.02, 10.0  # s
REST = 1.0  # s


def crossings(reference: Reference) -> Iterator[Row]:
    arm, random = reference.arm(), reference.random()
    still, empty = Arm(Planner(arm.planner.robot), arm.referee), Arm(Planner(arm.planner.robot), arm.referee)

    def prepare(problem: Problem) -> None:
        arm.set_obstacles(problem["obstacles"])
        still.set_obstacles(problem["standing"])

    def waiting(problem: Problem) -> float | None:
        return _after_waiting(arm.planner, problem["free"])

    parts = []
    for count in range(1, 6):
        problems = [crossing_problem(empty, random, count) for _ in range(reference.count(PROBLEMS))]
        planners = {"moving": arm.plan, "standing": still.plan, "free": empty.plan, "waiting": waiting}
        parts.append(results := race(problems, planners, prepare))
        resting = replace(results[0], answers=[each and _with_rest(each) for each in results[0].answers])
        judge(reference, arm.referee, resting)
        results[0].faults = resting.faults
        yield _row(str(count), *results)
    yield _row("1 to 5", *map(Results.joined, zip(*parts, strict=True)))


def _row(name: str, moving: Results, standing: Results, free: Results, waiting: Results) -> Row:
    return (
        {"Obstacles": name}
        | moving.row()
        | {
            "Duration / free": moving.duration_over(free),
            "Waiting: solved": len(waiting.solved),
            "Waiting: duration / free": waiting.duration_over(free),
            "Time / standing": moving.ms() / standing.ms(),
            "Time / free": moving.ms() / free.ms(),
        }
    )


def crossing_problem(empty: Arm, random: np.random.Generator, count: int) -> Problem:
    """Each obstacle alone would hit the free motion. `standing` has them still, where they would."""
    while True:
        problem = empty.random_problem(random)
        free = empty.plan(problem)
        drawn = (_crossing(empty, random, problem, free) for _ in range(20 * count))
        pairs = [pair for _, pair in zip(range(count), filter(None, drawn), strict=False)]
        if len(pairs) == count:
            moving, standing = zip(*pairs, strict=True)
            return problem | {"obstacles": moving, "standing": standing, "free": free}


def _crossing(arm: Arm, random: np.random.Generator, problem: Problem, free: Trajectory) -> tuple[dict, dict] | None:
    """None if no motion could avoid it, or if it could not stand still there."""
    time, size = random.uniform(0.25, 0.75) * free.duration, random.uniform(*SIZES, 3)
    place = arm.referee.pose(free.at(time).position, random.choice(LINKS)).translation
    direction, turn = random.normal(size=3), random.normal(size=4)
    velocity = random.uniform(*SPEEDS) * direction / np.linalg.norm(direction)
    standing = box(size, place, turn / np.linalg.norm(turn))
    moving = standing | {"position": place - time * velocity, "velocity": velocity}
    way = moving["position"] + np.linspace(0, LONGEST_WAIT, 1000)[:, None] * velocity
    from_base = np.linalg.norm(way - np.clip(way, 0, (0, 0, SHOULDER)), axis=1).min() - np.linalg.norm(size) / 2
    times = np.linspace(0, REACTION, 8)
    if (
        from_base < BASE_ROOM
        or arm.referee.first_contact([problem["start"]] * len(times), [moving], times, START_ROOM) is not None
        or arm.referee.first_contact([problem["start"], problem["goal"]], [standing], padding=0.01) is not None
    ):
        return None
    return moving, standing


def _after_waiting(planner: Planner, free: Trajectory) -> float | None:
    """The duration with the shortest wait at the start after which the free motion verifies, the wait included."""
    for wait in np.arange(WAIT_STEP, LONGEST_WAIT, WAIT_STEP):
        try:
            planner.verify(_held(free, wait, 0.0))
            return wait + free.duration
        except PlanningError as refusal:
            if float(str(refusal).split(" at ")[1].split()[0]) < wait:  # the arm is hit where it waits
                return None
    return None


def _with_rest(motion: Trajectory) -> Trajectory:
    return _held(motion, 0.0, REST)


def _held(motion: Trajectory, before: float, after: float) -> Trajectory:
    rows = [*[0] * bool(before), *range(len(motion.times)), *[-1] * bool(after)]
    times = [*[0.0] * bool(before), *(before + motion.times), *[before + motion.duration + after] * bool(after)]
    states = (each[rows] for each in (motion.positions, motion.velocities, motion.accelerations))
    return Trajectory(motion.joint_names, np.array(times), *states)
