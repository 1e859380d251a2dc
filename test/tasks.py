"""Random requests that mix every feature, each feasible by construction, and an independent check of the answers."""

from dataclasses import replace

import numpy as np
import oracle

from tempopt_ros import AnyOf, JointGoal, Payload, PlanningError, PoseGoal, Sphere, Trajectory
from tempopt_ros.planning.search.tracing import follow
from tempopt_ros.robot.pose_error import AXIS, PoseTarget


def random_task(planner, seed):
    """A slow walk that stops at a few postures is the witness: the request asks for nothing that it does not do."""
    random, robot = np.random.default_rng(seed), planner.robot
    planner.scene.clear()
    while (walk := _walk(planner, random)) is None:
        pass
    postures, lines, witness = walk
    options = {}
    if random.random() < 0.3:
        options["payload"] = Payload(random.uniform(0, 1.5), (0, 0, 0.03))
    if random.random() < 0.3:
        options.update(velocity_scale=random.uniform(0.3, 1), acceleration_scale=random.uniform(0.3, 1))
    if random.random() < 0.3:
        options["max_tool_speed"] = random.uniform(0.25, 1.0)
    if random.random() < 0.3:
        options["max_tilt"] = oracle.tilts(robot, oracle.sampled(witness, period=0.05)).max() + 0.03
    for number in range(3 * (random.random() < 0.4)):
        tip = robot.pose(witness.at(random.uniform(0, witness.duration)).position)[:3, 3]
        planner.scene.add(f"ball {number}", Sphere(0.04, position=tip + random.normal(0, 0.12, 3)))
        grown = planner.scene.objects[f"ball {number}"]
        planner.scene.add("margin", Sphere(0.06, position=grown.position))
        if planner.scene.world().first_contact(witness):
            planner.scene.remove(f"ball {number}")
        planner.scene.remove("margin")

    goals, now, timed = [], 0.0, random.random() < 0.4
    for before, posture, line in zip(postures, postures[1:], lines, strict=False):
        path = oracle.tool_poses(robot, np.linspace(before, posture, 20))[0]
        length = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
        now += 1.5 + 4 * np.abs(posture - before).max() + 2 * length / options.get("max_tool_speed", 2)
        arrival = {"stop": random.random() < 0.2, "dwell": random.choice([0, 0, 0, 0, 0.3])}
        if timed and random.random() < 0.6:
            arrival["time"] = now if random.random() < 0.5 else (now * random.uniform(0.2, 0.9), now)
        now += arrival["dwell"]
        goals.append(_goal(robot, random, posture, line, arrival, exact=any(lines) or "max_tilt" in options))
    if timed and "time" not in arrival:
        options["duration"] = now
    return postures[0], goals, options


def _walk(planner, random):
    robot = planner.robot
    limits, postures, lines, knots = robot.limits, [robot.home + random.uniform(-0.5, 0.5, len(robot.home))], [], []
    for _ in range(random.integers(1, 5)):
        lines.append(random.random() < 0.25)
        if lines[-1]:
            pose, shift = robot.pose(postures[-1]), random.uniform(-0.12, 0.12, 3)
            targets = [
                PoseTarget(pose[:3, 3] + share * shift, pose[:3, :3], AXIS + 1) for share in np.linspace(0.05, 1, 20)
            ]
            if len(way := follow(robot, postures[-1], targets)) < 20:
                return None
        else:
            way = np.clip(postures[-1] + random.uniform(-0.6, 0.6, (1, len(robot.home))), limits.lower, limits.upper)
        knots += list(way)
        postures.append(way[-1])
    knots = np.array([postures[0], *knots])
    witness = Trajectory(robot.joint_names, 2.0 * np.arange(len(knots)), knots, 0 * knots, 0 * knots)
    try:
        planner.verify(witness, Payload(1.6, (0, 0, 0.03)))
    except PlanningError:
        return None
    return postures, lines, witness


def _goal(robot, random, posture, line, arrival, exact):
    kind = random.integers(6)
    if line:
        return oracle.pose_goal(robot, posture, line=True, **arrival)
    if kind < 2:
        return JointGoal(posture, **arrival)
    goal = oracle.pose_goal(robot, posture, oriented=exact or kind != 2, free_spin=kind == 3, **arrival)
    if kind == 4:
        goal = replace(goal, position_tolerance=random.uniform(0, 0.05), orientation_tolerance=random.uniform(0, 0.2))
    return AnyOf([PoseGoal((9, 9, 9)), goal, JointGoal(posture, **arrival)]) if kind == 5 else goal


def assert_does_task(robot, trajectory, start, goals, options):
    limits = {name: options[name] for name in ("payload", "velocity_scale", "acceleration_scale") if name in options}
    motion, spline = oracle.assert_within_limits(robot, trajectory, **limits), oracle.curve(trajectory)
    assert (trajectory.positions[0] == start).all()
    assert abs(trajectory.duration - options.get("duration", trajectory.duration)) < 1e-6
    if "max_tool_speed" in options:
        assert oracle.tool_speeds(robot, motion).max() <= options["max_tool_speed"]
    if "max_tilt" in options:
        assert oracle.tilts(robot, motion).max() <= options["max_tilt"]
    goals = [
        goal.goals[i] if isinstance(goal, AnyOf) else goal for goal, i in zip(goals, trajectory.choices, strict=True)
    ]
    arrivals = [*trajectory.via_times, trajectory.duration - goals[-1].dwell]
    for goal, departure, arrival in zip(goals, [0, *arrivals], arrivals, strict=False):
        assert goal.window[0] - 1e-6 <= arrival <= goal.window[1] + 1e-6
        if goal.stop or goal.dwell:
            assert np.abs(spline(np.linspace(arrival, arrival + goal.dwell, 7), 1)).max() < 1e-6
        if isinstance(goal, JointGoal):
            assert np.abs(spline(arrival) - goal.positions).max() < 1e-8
            continue
        distance, angle = oracle.pose_miss(robot, spline(arrival), goal)
        assert distance <= max(goal.position_tolerance, 1e-3)
        assert angle <= max(goal.orientation_tolerance, 1e-3)
        if goal.line:
            points, _ = oracle.tool_poses(robot, oracle.sampled(trajectory, departure, arrival).q)
            assert oracle.distances_from_path(points, [points[0], goal.position]).max() <= 1e-3
