"""Parts on a conveyor belt, and replanning in motion, on the Panda."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pinocchio as pin

from benchmarks.measure import OURS, Results, Row, judge, on_every_core, race, timed
from benchmarks.reference import FAMILIES, Arm, Problem, Reference, box
from tempopt_ros import Box, JointGoal, Pick, PlanningError, PoseGoal, Tracking, Trajectory

PICKS, SCANNED = 300, 30
PART = (0.03, 0.03, 0.05)  # m
DWELL = 0.2  # s that the gripper takes
SCAN_RESOLUTION = 0.005  # share of the time
NEARLY_EARLIEST = 1.02  # times the earliest grip
PROBLEMS_OF_A_FAMILY = 10
WITH_TRACKING, WITH_A_TIME = "pose, with tracking", "pose, with a time"
LAG = 0.05  # s, as the node assumes
SPARE_TIME = 1.3  # times the quickest motion
CIRCLE_RADIUS, CIRCLE_SPEED, STREAM_NOISE = 0.15, 0.2, 1e-4  # m, m/s, m


def belts(reference: Reference) -> Iterator[Row]:
    arm, random = reference.arm(), reference.random()
    problems = [_belt_problem(arm, random) for _ in range(reference.count(PICKS))]

    def prepare(problem: Problem) -> None:
        arm.set_obstacles([problem["belt"]])
        position, orientation = problem["grasp"]
        arm.planner.scene.add(
            "part", Box(PART, position=position, orientation=orientation), velocity=problem["velocity"]
        )
        arm.planner.scene.world()

    def pick(problem: Problem, time: float | None = None) -> Trajectory:
        grasp = PoseGoal(*problem["grasp"], velocity=problem["velocity"], time=time)
        return arm.planner.plan(problem["start"], Pick("part", [grasp], dwell=DWELL))

    def scan(problem: Problem) -> Trajectory:
        """Bisection, which is the quickest scan there is, below the time by which the pick is known to be possible."""
        early, late = 0.0, problem["time"]
        best = pick(problem, late)
        while late - early > SCAN_RESOLUTION * late:
            middle = (early + late) / 2
            try:
                best, late = pick(problem, middle), middle
            except PlanningError:
                early = middle
        return best

    def can_be_sooner(problem: Problem, motion: Trajectory) -> bool:
        prepare(problem)
        return isinstance(timed(pick, problem, motion.events[0].time / NEARLY_EARLIEST)[0], Trajectory)

    (ours,) = race(problems, {OURS: pick}, prepare)
    again, scanned = race(problems[: reference.count(SCANNED)], {OURS: pick, "Scan": scan}, prepare)
    beaten = sum(on_every_core(can_be_sooner, ours.solved))
    for problem, motion in ours.solved:
        problem["obstacles"] = _as_the_referee_sees_it(arm, problem, motion)
    judge(reference, arm.referee, ours)
    errors = on_every_core(partial(_following_error, reference, arm), ours.solved)
    pairs = [pair for pair in zip(again.answers, scanned.answers, strict=True) if all(pair)]
    ratios = [first.events[0].time / second.events[0].time for first, second in pairs]
    yield ours.row() | {
        "Followed within 1 mm": sum(error <= 1e-3 for error in errors),
        "Worst, mm": 1000 * max(errors),
        "2% sooner is possible": beaten,
        "Meeting / scan's, mean": float(np.mean(ratios)),
        "Worst": max(ratios),
        "Scan's time / ours": sum(scanned.seconds) / sum(again.seconds),
    }


def _belt_problem(arm: Arm, random: np.random.Generator) -> Problem:
    """The part crosses the middle of the workspace some time after the arm could be at rest there."""
    while True:
        bearing, radius, height = random.uniform((-2.0, 0.4, 0.05), (2.0, 0.55, 0.25))
        middle = np.array([radius * np.cos(bearing), radius * np.sin(bearing), height])
        heading = bearing + random.choice([-1, 1]) * np.pi / 2 + random.uniform(-0.3, 0.3)
        velocity = random.uniform(0.05, 0.5) * np.array([np.cos(heading), np.sin(heading), 0.0])
        yaw = bearing + random.uniform(-1, 1)
        down, along = (np.cos(yaw / 2), np.sin(yaw / 2), 0, 0), (0, 0, np.sin(heading / 2), np.cos(heading / 2))
        belt = box((6.0, 0.2, 0.02), middle - (0, 0, PART[2] / 2 + 0.011), along)
        start = arm.random_problem(random, obstacles=[belt])["start"]
        arm.set_obstacles([belt])
        arm.planner.scene.add("part", Box(PART, position=middle, orientation=down))
        with suppress(PlanningError):
            standing = arm.planner.plan(start, Pick("part", [PoseGoal(middle, down)]))
            time = standing.events[0].time + random.uniform(0.3, 1.5)
            grasp = middle - time * velocity, down
            if arm.referee.first_contact([start], [box(PART, *grasp)]) is None:
                return {"start": start, "belt": belt, "grasp": grasp, "velocity": velocity, "time": time}


def _as_the_referee_sees_it(arm: Arm, problem: Problem, motion: Trajectory) -> list[dict]:
    """The belt, the part on it until the grip, and the part in the hand from then on."""
    time, tip = motion.events[0].time, arm.planner.robot.tip
    position, orientation = problem["grasp"]
    on_belt = pin.XYZQUATToSE3(np.append(position + time * problem["velocity"], orientation))
    held = pin.SE3ToXYZQUAT(arm.referee.pose(motion.at(time).position, tip).actInv(on_belt))
    moving = box(PART, position, orientation) | {"velocity": problem["velocity"], "until": time}
    return [problem["belt"], moving, box(PART, held[:3], held[3:]) | {"link": tip, "from": time}]


def _following_error(reference: Reference, arm: Arm, problem: Problem, motion: Trajectory) -> float:
    """The tool's largest distance from the part during the grip, and from the vertical through it above."""
    above, gripped, lifted = (visit.time for visit in motion.visits)
    times = np.arange(above, lifted, 2e-3)
    tool = [arm.referee.pose(q, arm.planner.robot.tip).translation for q in reference.judge.curve(motion)(times)]
    offsets = np.array(tool) - problem["grasp"][0] - times[:, None] * problem["velocity"]
    offsets[(times < gripped) | (times > gripped + DWELL), 2] = 0.0
    return float(np.linalg.norm(offsets, axis=1).max())


def replan(reference: Reference) -> Iterator[Row]:
    plain, random = reference.arm(), reference.random()
    problems = [each for family in FAMILIES for each in reference.problems(f"mbm_{family}")[:PROBLEMS_OF_A_FAMILY]]
    lagging = replace(plain, planner=plain.planner.with_tracking(Tracking(lag=LAG)))
    for kind, share in [*product(("joint", "pose"), (0.05, 0.3)), (WITH_TRACKING, 0.3), (WITH_A_TIME, 0.3)]:
        arm = lagging if kind == WITH_TRACKING else plain
        cases = [case for problem in problems if (case := _moved(arm, random, problem, kind, share))]
        ours, afresh = _race_replan(arm, cases)
        judge(reference, arm.referee, ours)
        ratios = {
            "plan / replan, medians": afresh.ms() / ours.ms(),
            "In all": sum(afresh.seconds) / sum(ours.seconds),
            "Duration / plan's": ours.duration_over(afresh),
            "Worst": float(np.nanmax(ours.durations / afresh.durations)),
        }
        yield {"Goal": kind, "After": f"{share:.0%}"} | ours.row() | ratios


def _race_replan(arm: Arm, cases: list[Problem]) -> list[Results]:
    planners = {
        "replan": lambda case: arm.planner.replan(case["old"], case["time"], case["moved"]),
        "plan": lambda case: arm.planner.plan(goal=case["moved"], **case["state"]),
    }
    return race(cases, planners, lambda case: arm.set_obstacles(case["obstacles"]))


def _moved(arm: Arm, random: np.random.Generator, problem: Problem, kind: str, share: float) -> Problem | None:
    """A motion, a time along it, and a goal that puts the tool 1 mm from its own; or None if that goal is not free."""
    planner, posture, limits = arm.planner, np.array(problem["goal"]), arm.planner.robot.limits
    position, orientation = arm.pose(posture)
    way = random.normal(size=len(posture)) * 1e-3
    way *= 1e-3 / np.linalg.norm(arm.pose(posture + way)[0] - position)
    near = np.clip(posture + way, limits.lower, limits.upper)
    goals: Any = (JointGoal(posture), JointGoal(near))
    if kind != "joint":
        goals = PoseGoal(position, orientation), PoseGoal(arm.pose(posture + way)[0], orientation)
    arm.set_obstacles(problem["obstacles"])
    old, _ = timed(planner.plan, problem["start"], goals[0])
    if kind == WITH_A_TIME and isinstance(old, Trajectory):
        due = SPARE_TIME * old.duration
        goals = replace(goals[0], time=due), replace(goals[1], time=(1 - share) * due)
        old, _ = timed(planner.plan, problem["start"], goals[0])
    if not isinstance(old, Trajectory) or not planner.ik(goals[1], posture):
        return None
    time = share * old.duration
    state = dict(zip(("start", "start_velocity", "start_acceleration"), old.at(time), strict=True))
    return problem | {"old": old, "time": time, "moved": goals[1], "state": state}


def streams(reference: Reference) -> Iterator[Row]:
    arm, random, down = reference.arm(), reference.random(), (1, 0, 0, 0)
    planner, turning = arm.planner, CIRCLE_SPEED / CIRCLE_RADIUS

    def target(time: float) -> tuple[np.ndarray, np.ndarray]:
        cos, sin = np.cos(turning * time), np.sin(turning * time)
        return (0.4, 0, 0.3) + CIRCLE_RADIUS * np.array([cos, sin, 0]), CIRCLE_SPEED * np.array([-sin, cos, 0])

    for rate in 30, 100:
        motion = planner.plan(planner.robot.home, PoseGoal(target(0.0)[0], down))
        motion, results, errors = planner.plan(motion.positions[-1], JointGoal({})), Results(f"{rate} Hz", []), []
        for time in np.arange(1, reference.count(500)) / rate:
            position, velocity = target(time)
            seen = position + random.normal(0, STREAM_NOISE, 3)
            goal = PoseGoal(seen - time * velocity, down, velocity=velocity, dwell=DWELL)
            answer, seconds = timed(planner.replan, motion, 1 / rate, goal)
            results.problems.append({})
            results.answers.append(answer if isinstance(answer, Trajectory) else None)
            results.seconds.append(seconds)
            if not isinstance(answer, Trajectory):
                break
            motion = answer
            errors.append(np.linalg.norm(arm.pose(motion.positions[0])[0] - position))
        judge(reference, arm.referee, results)
        worst = 1000 * float(max(errors[len(errors) // 2 :]))
        yield {"Goals at": results.name} | results.row() | {"Worst distance, mm": worst}
