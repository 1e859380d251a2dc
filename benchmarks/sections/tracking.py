"""Planning for an arm that follows imperfectly, judged on simulations that share no code with the planner."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from benchmarks.measure import Results, Row, on_every_core, race, timed
from benchmarks.reference import FAMILIES, ROOT, Arm, Problem, Reference, _module, box
from tempopt_ros import JointGoal, Planner, PoseGoal, Robot, Tracking, Trajectory
from tempopt_ros.arrays import Array

real_arms = _module(ROOT / "test" / "real_arms.py")

LAG_ERROR = 0.2  # share by which each simulated joint's lag is off
MASS_ERROR = 0.1  # and each body's mass
CLEARANCES = 0.01, 0.02, 0.03, 0.05, 0.08  # m, tried in turn until none touches
JUDGED = slice(None, None, 3)  # of the simulated milliseconds
SAG = [0.0003, 0.003, 0.0015, 0.0015, 0.0004, 0.0006, 0.0003]  # rad: a third of what the masses' error can weigh down
ROOM, IN_RANGE = 0.005, 0.05  # m from the obstacles, and rad from a joint's limit, for a goal of the FR3
ACCURACIES = 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005
ROLLOUTS = 2000
DOWN = (1, 0, 0, 0)
PATIENCE = 60.0  # s


def lagging(reference: Reference) -> Iterator[Row]:
    arm = reference.arm()
    problems = reference.among_obstacles("panda")
    lags = 0.03, 0.1
    planners = {"nothing": arm.planner} | {lag: arm.planner.with_tracking(Tracking(lag=lag)) for lag in lags}
    plain, *aware = _race(arm, problems, planners)
    uniform: dict[float, Results] = {}
    for lag, tracked in zip(lags, aware, strict=True):
        row = partial(_lagging_row, arm, lag, plain)
        yield row("nothing", plain)
        yield row("tracking", tracked)
        rows = []
        for clearance in CLEARANCES[2 * (lag > lags[0]) :]:
            if clearance not in uniform:
                wary = Planner(arm.planner.robot, clearance=clearance)
                wary.scene = arm.planner.scene
                (uniform[clearance],) = _race(arm, problems, {clearance: wary})
            rows.append(row(f"clearance {1000 * clearance:g} mm", uniform[clearance]))
            if not rows[-1]["Touch"]:
                break
        yield min(rows, key=lambda each: each["Touch"])


def _lagging_row(arm: Arm, lag: float, plain: Results, name: str, results: Results) -> Row:
    def touches(number: int, problem: Problem, trajectory: Trajectory) -> bool:
        _, commands = real_arms.commands(trajectory, 4 * lag)
        (factors,) = real_arms.corners(np.random.default_rng(number), 1, commands.shape[1], LAG_ERROR)
        return _touches(arm, real_arms.lagging(commands, lag * factors), problem["obstacles"])

    return {"Lag, ms": round(1000 * lag), "Planned with": name} | _costs(results, plain, sum(_each(touches, results)))


def torque_control(reference: Reference) -> Iterator[Row]:
    """The FR3 in the Panda's scenes, at the limits that the node ships for it."""
    arm, count = reference.arm("fr3"), reference.count(100)
    arm.planner = Planner(Robot.from_urdf(**reference.files("fr3") | {"limits": ROOT / "config" / "fr3_limits.yaml"}))
    families = [reference.problems(f"mbm_{family}") for family in FAMILIES]
    in_turn = (problem for group in zip(*families, strict=False) for problem in group)
    problems = [_backed_off(arm, problem) for problem in islice(in_turn, count)]
    aware = arm.planner.with_tracking(Tracking(**real_arms.FRANKA_GAINS, noise=SAG))
    simulated = real_arms.TorqueArm(arm.planner.robot.urdf, arm.planner.robot.joint_names)

    def judge(number: int, problem: Problem, trajectory: Trajectory) -> tuple[bool, bool, float, int]:
        times, commands = real_arms.commands(trajectory, 0.6)
        masses = real_arms.corners(np.random.default_rng(number), simulated.bodies, 1, MASS_ERROR)[:, 0]
        real = simulated.follow(commands, *np.array([*real_arms.FRANKA_GAINS.values()]), masses)
        is_within = (np.abs(real - trajectory.expected(times)) <= trajectory.margin(times)).all(axis=1)
        obstacles = problem["obstacles"]
        return _touches(arm, real, obstacles), _touches(arm, real[-1:], obstacles), is_within.sum(), len(times)

    plain, tracked = _race(arm, problems, {"nothing": arm.planner, "tracking": aware})
    for results in plain, tracked:
        touching, resting, within, total = np.sum(_each(judge, results), axis=0)
        share = {"Time in the band, %": 100 * within / total if results is tracked else None}
        yield (
            {"Planned with": results.name}
            | _costs(results, plain, int(touching))
            | {"Touch at rest": int(resting)}
            | share
        )


def _backed_off(arm: Arm, problem: Problem) -> Problem:
    """With its goal moved towards the start until it has ROOM, as the FR3's fingers are closed and the Panda's open."""
    limits = arm.planner.robot.limits
    start, goal = np.clip([problem["start"], problem["goal"]], limits.lower + IN_RANGE, limits.upper - IN_RANGE)
    postures = np.linspace(goal, start, 100)
    free = (q for q in postures if arm.referee.first_contact([q], problem["obstacles"], padding=ROOM) is None)
    return problem | {"start": start, "goal": next(free)}


def rollouts(reference: Reference) -> Iterator[Row]:
    arm, random, noise = reference.arm("fr3"), reference.random(), 5e-4
    robot, gains = arm.planner.robot, np.array([*real_arms.FRANKA_GAINS.values()])
    simulated = real_arms.TorqueArm(robot.urdf, robot.joint_names)
    models: dict[str, tuple[Tracking, Callable[[Array, Array], Array]]] = {
        "A lag of 30 ms": (Tracking(lag=0.03, noise=noise), lambda q, off: real_arms.lagging(q, 0.03 * off[0])),
        "A lag of 100 ms": (Tracking(lag=0.1, noise=noise), lambda q, off: real_arms.lagging(q, 0.1 * off[0])),
        "Gains, in MuJoCo": (
            Tracking(**real_arms.FRANKA_GAINS, noise=noise),
            lambda q, off: simulated.follow(q, *gains * off[:2], off[2, 0], sags=False),
        ),
    }
    for name, (tracking, follow) in models.items():
        goal = JointGoal(robot.home + random.uniform(-0.7, 0.7, 7))
        trajectory = arm.planner.with_tracking(tracking).plan(robot.home, goal, timeout=PATIENCE)
        times, commands = real_arms.commands(trajectory, 0.2)
        factors = 1 + tracking.spread / 3 * random.normal(size=(reference.count(ROLLOUTS), 3, 7))
        errors = np.array([(follow(commands, each) - commands)[::10] for each in factors])
        errors += noise * random.normal(size=errors.shape)
        means, offsets = errors.mean(axis=0), errors - errors.mean(axis=0)
        covariances = np.einsum("rti,rtj->tij", offsets, offsets) / len(errors)
        yield {
            "Arm": name,
            "Rollouts": len(errors),
            "Mean, % off": _percent_off(trajectory.expected(times[::10]) - commands[::10], means),
            "Deviation, % off": _percent_off(trajectory.deviation(times[::10]), errors.std(axis=0)),
            "Covariance, % off": _percent_off(trajectory.band.covariance(times[::10]), covariances),
        }


def _percent_off(found: Array, wanted: Array) -> float:
    return float(100 * np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def accuracy(reference: Reference) -> Iterator[Row]:
    arm, lag = reference.arm(), 0.03
    planner, home = arm.planner.with_tracking(Tracking(lag=lag)), arm.planner.robot.home
    target = arm.pose(home)[0] + np.array([0.15, 0.25, -0.15])
    factors = real_arms.corners(reference.random(), reference.count(40), len(home), Tracking().spread)
    for wanted in None, *ACCURACIES:
        row: Row = {"Accuracy, mm": 1000 * wanted if wanted else "none"}
        for name, after in ("At the end", []), ("On the way", [JointGoal(home + 1.2 * np.eye(7)[0])]):
            trajectory = planner.plan(home, [PoseGoal(target, accuracy=wanted), *after], timeout=PATIENCE)
            times, commands = real_arms.commands(trajectory, real_arms.PERIOD)
            looked = np.abs(times - trajectory.via_times[0]) < 4 * lag if after else [-1]
            paths = ([arm.pose(q)[0] for q in real_arms.lagging(commands, lag * each)[looked]] for each in factors)
            miss = max(np.linalg.norm(path - target, axis=1).min() for path in paths)
            row |= {f"{name}: duration, s": trajectory.duration, f"{name}: miss, mm": 1000 * miss}
        yield row


def peg(reference: Reference) -> Iterator[Row]:
    arm, lag = reference.arm(), 0.03
    robot, scene = arm.planner.robot, arm.planner.scene
    goal = real_arms.peg_and_hole(scene, (0.5, 0.15, 0.2), room=0.0005)
    held = scene.attached["peg"].shape
    obstacles = [box(wall.size, wall.position) for wall in scene.objects.values()]
    obstacles.append(
        {"type": "cylinder", "radius": held.radius, "height": held.height, "position": held.position, "link": robot.tip}
    )
    steps = [PoseGoal(np.add(goal, (0, 0, 0.05)), DOWN), PoseGoal(goal, DOWN, line=True)]
    factors = real_arms.corners(reference.random(), reference.count(40), len(robot.home), LAG_ERROR)
    for name, tracking in ("nothing", None), ("tracking", Tracking(lag=lag)):
        plan = partial(arm.planner.with_tracking(tracking).plan, robot.home, steps, timeout=PATIENCE)
        _, (trajectory, seconds) = plan(), timed(plan)
        _, commands = real_arms.commands(trajectory, 6 * lag)
        touching = sum(_touches(arm, real_arms.lagging(commands, lag * each), obstacles) for each in factors)
        heights = np.array([arm.referee.pose(q, robot.tip).translation[2] for q in commands]) - goal[2]
        speeds = -np.gradient(heights, real_arms.PERIOD)[heights < 0.03]
        yield {
            "Planned with": name,
            "Arms that touch": f"{touching} / {len(factors)}",
            "Top speed in the hole, m/s": speeds.max(),
            "Duration, s": trajectory.duration,
            "Planning, ms": 1000 * seconds,
        }


def _race(arm: Arm, problems: Sequence[Problem], planners: dict[Any, Planner]) -> list[Results]:
    plans = {name: Arm(planner, arm.referee).plan for name, planner in planners.items()}
    return race(problems, plans, lambda problem: arm.set_obstacles(problem["obstacles"]))


def _costs(results: Results, plain: Results, touching: int) -> Row:
    return {
        "Solved": results.row()["Solved"],
        "Touch": touching,
        "Duration, ×": results.duration_over(plain),
        "Median, ms": results.ms(),
        "Median time, ×": results.ms() / plain.ms(),
        "Mean time, ×": sum(results.seconds) / sum(plain.seconds),
    }


def _touches(arm: Arm, postures: Array, obstacles: Sequence[dict]) -> bool:
    return arm.referee.first_contact(postures[JUDGED], obstacles) is not None


def _each(judge: Callable[[int, Problem, Trajectory], Any], results: Results) -> list[Any]:
    return on_every_core(judge, [(number, *pair) for number, pair in enumerate(results.solved)])
