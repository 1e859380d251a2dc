"""Random requests of every kind, each made from a witness: a motion that meets it. Pinocchio judges the answers."""

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import oracle
import pinocchio as pin
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from tempopt_ros import Box, Hold, Inside, JointGoal, Payload, Planner, PlanningError, Scene, Sphere, Trajectory
from tempopt_ros.constraints.small_steps import LEAST_TRAVEL, MOST_TRAVEL, SMALL_ANGLE, SMALL_DISTANCE
from tempopt_ros.model.splicing import cut_after, join, section

ROOMY, TIGHT = 0.02, 0.002  # m between the witness and the obstacles: at least, and exactly
SIZES = 0.05, 0.3, 1.0, 2.0  # rad that a joint moves at most, from one goal to the next
WAITS = 0.0, 0.0, 0.5, 5.0, 20.0, 120.0  # s that a request with times has to spare where its witness rests
SAMPLES = 200  # of a whole motion, besides its own points
_LINE_TIMES = np.linspace(0, 1, 17)


class Case(NamedTuple):
    witness: Trajectory  # with a via time for each goal
    goals: list
    keywords: dict  # of `plan`
    obstacles: dict

    def plan(self, planner):
        planner.scene.clear()
        for name, shape in self.obstacles.items():
            planner.scene.add(name, shape)
        return planner.plan(self.witness.positions[0], self.goals[-1], self.goals[:-1], **self.keywords)


class NoWitness(Exception):
    """This draw is of no use."""


def random_case(robot, seed, is_tight=False):
    random = np.random.default_rng(seed)
    while True:
        with suppress(NoWitness, PlanningError):  # the verifier refuses a witness that touches itself, for example
            return _Draw(robot, random).case(is_tight)


class _Draw:
    def __init__(self, robot, random):
        self.robot, self.random = robot, random
        limits = robot.limits
        self.lower, self.upper = np.maximum(limits.lower, -np.pi), np.minimum(limits.upper, np.pi)
        self.scales = {
            key: random.uniform(0.1, 1) for key in ("velocity_scale", "acceleration_scale") if self.maybe(0.2)
        }
        self.moves = np.ones(len(self.lower))
        self.moves[random.integers(len(self.moves))] = self.maybe(0.93)  # else that joint is held
        self.is_timed = self.maybe(0.4)

    def maybe(self, chance):
        return self.random.random() < chance

    def case(self, is_tight):
        random, robot = self.random, self.robot
        witness, arrivals = self.witness()
        keywords = dict(self.scales)
        if self.maybe(0.35):
            cut = cut_after(witness, random.uniform(0.05, 0.9) * min(witness.via_times[0], self.first_rest))
            times = tuple(np.subtract(witness.via_times, cut))
            witness = replace(section(witness, cut, witness.duration), via_times=times)
            keywords |= {"start_velocity": witness.velocities[0], "start_acceleration": witness.accelerations[0]}
            if max(np.abs(witness.velocities[0]).max(), np.abs(witness.accelerations[0]).max()) < 0.002:
                raise NoWitness  # which would count as rest
            if (witness.positions[0] != witness.positions[0].clip(robot.limits.lower, robot.limits.upper)).any():
                raise NoWitness  # the spline has overshot a limit
        if self.maybe(0.25):
            mass = random.uniform(0, 0.03) * min(robot.limits.torque.max(), 100)
            keywords["payload"] = Payload(mass, random.uniform(-0.05, 0.05, 3))
        Planner(robot).verify(replace(witness, via_times=()), keywords.get("payload"))
        goals = [self.goal(witness, *each) for each in zip(witness.via_times, arrivals, strict=True)]
        if any(map(self.is_large_motion, goals, pairwise(witness.at([0, *witness.via_times]).position))):
            raise NoWitness
        if self.is_timed and self.maybe(0.6):
            goals[-1], keywords["duration"] = replace(goals[-1], time=None), witness.duration
        keywords |= self.constraints(witness)
        if any(getattr(goal, "line", False) for goal in goals) and faults(robot, Case(witness, goals, {}, {}), witness):
            raise NoWitness
        return Case(witness, goals, keywords, self.obstacles(witness, is_tight) if is_tight or self.maybe(0.4) else {})

    def witness(self):
        """Pieces from rest to rest, each a line or a spline through some goals; and each goal's keywords."""
        random = self.random
        posture, count = random.uniform(self.lower, self.upper), random.integers(1, 5)
        if Scene(self.robot).world().contact(posture):
            raise NoWitness
        pieces, times, arrivals, now = [], [], [], 0.0
        while len(arrivals) < count:
            if self.maybe(0.2):
                piece, line = self.line(posture)
                own, arrivals = [piece.duration], [*arrivals, line]
            else:
                piece, own = self.spline(posture, random.integers(1, count - len(arrivals) + 1))
                arrivals += [{} for _ in own]
            posture = piece.positions[-1]
            self.first_rest = self.first_rest if pieces else piece.duration
            wait = random.choice(WAITS) * self.is_timed
            dwell = 0.3 * (len(arrivals) < count and self.maybe(0.15))
            arrivals[-1] |= {"dwell": dwell, "stop": self.maybe(0.2)}
            times += [*(now + np.array(own[:-1])), now + own[-1] + wait]
            pieces.append(piece)
            if wait + dwell:
                still = np.zeros((2, len(posture)))
                pieces.append(Trajectory(piece.joint_names, np.array([0, wait + dwell]), still + posture, still, still))
            now += piece.duration + wait + dwell
        return replace(reduce(join, pieces), via_times=tuple(times)), arrivals

    def spline(self, posture, goals):
        """With the times of its goals. It bends on the way to some of them."""
        postures, is_goal = [posture], [False]
        while sum(is_goal) < goals:
            step = self.random.choice(SIZES) * self.random.uniform(-1, 1, len(posture)) * self.moves
            postures.append(np.clip(postures[-1] + step, self.lower, self.upper))
            is_goal.append((not is_goal[-1] and len(is_goal) > 1) or self.maybe(0.6))
        spans = np.sqrt(np.abs(np.diff(postures, axis=0)).max(axis=1)) + 0.05
        piece = self.timed(np.r_[0, spans.cumsum()], np.array(postures))
        return piece, list(piece.times[is_goal])

    def line(self, posture):
        """An arm with fewer than six joints keeps only the tool's position on it."""
        model, random = self.robot.model, self.random
        data, tip = model.createData(), model.getFrameId(self.robot.tip)
        rows = 6 if self.moves.sum() >= 6 else 3
        (position,), (rotation,) = oracle.tool_poses(self.robot, posture)
        way, turn = random.normal(size=3) * random.choice([0.02, 0.1]), random.normal(size=3) * random.choice([0, 0.15])
        postures = [posture]
        for time in _LINE_TIMES[1:]:
            share, q = time**3 * (10 - 15 * time + 6 * time**2), postures[-1]
            for _ in range(3):  # Newton's method
                jacobian = pin.computeFrameJacobian(model, data, q, tip, pin.LOCAL_WORLD_ALIGNED) * self.moves
                now = data.oMf[tip]
                turned = pin.log3(pin.exp3(share * turn) @ rotation @ now.rotation.T)
                miss = np.concatenate([position + share * way - now.translation, turned])
                q = q + np.linalg.lstsq(jacobian[:rows], miss[:rows])[0] * self.moves
            if np.abs(miss[:rows]).max() > 1e-4 or np.abs(q - posture).max() > 1:
                raise NoWitness
            postures.append(q)
        return self.timed(_LINE_TIMES, np.array(postures)), {"line": True, "oriented": rows == 6}

    def timed(self, places, postures):
        """The quintic spline from rest to rest, played so that it comes within 3 to 40% of some limit."""
        at_rest = [(order, np.zeros(postures.shape[1])) for order in (1, 2)]
        spline = make_interp_spline(places, postures - postures[0], 5, bc_type=(at_rest, at_rest))
        limits = self.robot.limits.scaled(*(self.scales.get(f"{key}_scale", 1) for key in ("velocity", "acceleration")))
        samples = np.linspace(0, places[-1], SAMPLES)
        usage = [(np.abs(spline(samples, n)) / limits.rates[n - 1]).max() ** (1 / n) for n in (1, 2, 3)]
        times = (places * max(max(usage) / self.random.uniform(0.6, 0.97), 0.2 / places[-1])).round(9)
        v, a = (spline(places, n) * (places[-1] / times[-1]) ** n for n in (1, 2))
        v[[0, -1]] = a[[0, -1]] = 0.0
        return Trajectory(self.robot.joint_names, times, postures, v, a)

    def goal(self, witness, time, arrival):
        random, posture = self.random, witness.at(time).position
        if self.is_timed and self.maybe(0.6):
            arrival["time"] = [time, time, (None, time), (time, None), (0.8 * time, 1.1 * time)][random.integers(5)]
        if "line" in arrival:
            return oracle.pose_goal(self.robot, posture, **arrival)
        if self.maybe(0.45):
            return JointGoal(posture.clip(self.lower, self.upper), **arrival)
        goal = oracle.pose_goal(self.robot, posture, self.maybe(0.85), free_spin=self.maybe(0.2), **arrival)
        if self.maybe(0.7):
            return goal
        distance, angle = random.uniform(0.002, 0.05), random.uniform(0.01, 0.3)
        shift, turn = random.uniform(-0.5, 0.5, (2, 3)) * [[distance], [angle]]
        goal = replace(goal, position=goal.position + shift, position_tolerance=distance)
        if goal.orientation is None:
            return goal
        orientation = (Rotation.from_rotvec(turn) * Rotation.from_quat(goal.orientation)).as_quat()
        return replace(goal, orientation=orientation, orientation_tolerance=angle)

    def is_large_motion(self, goal, postures):
        """Whether it is one for a small step of the tool, which the default `configuration` forbids."""
        if isinstance(goal, JointGoal):
            return False
        distance, angle = oracle.pose_miss(self.robot, postures[0], goal)
        size = max(distance / SMALL_DISTANCE, angle / SMALL_ANGLE)
        return size <= 1 and np.ptp(postures, axis=0).max() > LEAST_TRAVEL + size * (MOST_TRAVEL - LEAST_TRAVEL)

    def constraints(self, witness):
        """Each leaves the witness a little room."""
        keywords = {"constraints": [Hold([self.robot.joint_names[j]]) for j in np.flatnonzero(self.moves == 0)]}
        has_speed, has_tilt, has_box = self.random.random(3) < 0.1
        if has_speed or has_tilt or has_box:
            times = np.linspace(witness.times[:-1], witness.times[1:], 20).T.ravel()
            positions, speeds, tilts = _tool(self.robot, *witness.at(times)[:2])
            if has_speed:
                keywords["max_tool_speed"] = max(1.1 * speeds.max(), 0.002)
            if has_tilt and tilts.max() < 2:
                keywords["max_tilt"] = 1.05 * tilts.max() + 0.02
            if has_box:
                middle = (positions.min(axis=0) + positions.max(axis=0)) / 2
                keywords["constraints"].append(Inside(Box(np.ptp(positions, axis=0) + 2 * ROOMY, position=middle)))
        return keywords

    def obstacles(self, witness, is_tight):
        """Boxes and spheres near the tool's straight ways from goal to goal, and near its own."""
        random, scene, found = self.random, Scene(self.robot), {}
        goals = witness.at([0, *witness.via_times]).position
        for _ in range(8):
            leg = random.integers(len(goals) - 1)
            posture = goals[leg] + random.random() * (goals[leg + 1] - goals[leg])
            place = {"position": self.robot.pose(posture)[:3, 3] + random.normal(0, 0.1, 3)}
            sides, turn = random.uniform(0.01, 0.1, 3) * self.maybe(0.7), random.normal(size=4)

            def grown(by, sides=sides, turn=turn, place=place):
                return Box(sides + 2 * by, orientation=turn, **place) if sides.any() else Sphere(by, **place)

            def is_free(by, grown=grown):
                scene.add("trial", grown(by))
                return not scene.world().first_contact(witness)

            free, blocked = (0.01, 0.138) if is_tight else (0.02 + ROOMY, 0.0)
            if not is_free(free) or (is_tight and is_free(blocked)):
                continue
            while blocked - free > TIGHT / 4:
                middle = (free + blocked) / 2
                free, blocked = (middle, blocked) if is_free(middle) else (free, middle)
            found[f"obstacle {len(found)}"] = grown(free - (TIGHT if is_tight else ROOMY))
            if len(found) == 3:
                break
        if not found:
            raise NoWitness
        return found


def _tool(robot, postures, velocities):
    """Its positions, its speeds, and the angles of its axis from the first."""
    (positions, rotations), (later, _) = (oracle.tool_poses(robot, postures + step * velocities) for step in (0, 1e-6))
    tilts = np.arccos(np.clip(rotations[:, :, 2] @ rotations[0, :, 2], -1, 1))
    return positions, np.linalg.norm(later - positions, axis=1) / 1e-6, tilts


def faults(robot, case, motion):
    """What a motion does otherwise than the case asks. Contact is left to the caller."""
    spline, keywords, limits = oracle.curve(motion), case.keywords, robot.limits
    times = np.union1d(np.linspace(0, motion.duration, SAMPLES), motion.times)
    q, v, a, j = (spline(times, order) for order in range(4))
    positions, speeds, tilts = _tool(robot, q, v)
    torques = oracle.torques(robot, oracle.SimpleNamespace(q=q, v=v, a=a), keywords.get("payload"))
    scaled = limits.scaled(keywords.get("velocity_scale", 1), keywords.get("acceleration_scale", 1))
    holds = {
        "start": np.allclose(np.array(motion.at(0)), np.array(case.witness.at(0)), rtol=0, atol=1e-9),
        "range": ((limits.lower - 1e-6 <= q) & (q <= limits.upper + 1e-6)).all(),
        "rates": (np.abs(np.stack([v, a, j], axis=1)) <= 1.001 * scaled.rates).all(),
        "torque": (np.abs(torques) <= 1.001 * limits.torque).all(),
        "duration": abs(motion.duration - keywords.get("duration", motion.duration)) < 1e-5,
        "tool speed": speeds.max() <= 1.001 * keywords.get("max_tool_speed", np.inf),
        "tilt": tilts.max() <= keywords.get("max_tilt", np.inf) + 1e-6,
    }
    for each in keywords.get("constraints", ()):
        if isinstance(each, Hold):
            holds["Hold"] = np.ptp(q[:, robot.joint_names.index(each.joints[0])]) < 1e-9
        else:
            holds["Inside"] = (np.abs(positions - each.shape.position) <= np.divide(each.shape.size, 2) + 1e-6).all()
    arrivals = [0.0, *motion.via_times, motion.duration]
    for number, (goal, (begin, end)) in enumerate(zip(case.goals, pairwise(arrivals), strict=False), 1):
        holds[f"time {number}"] = goal.window[0] - 1e-5 <= end <= goal.window[1] + 1e-5
        holds[f"rest {number}"] = not (goal.stop or goal.dwell) or abs(spline([end, end + goal.dwell], 1)).max() < 1e-6
        holds[f"goal {number}"] = meets(robot, spline(end), goal)
        if getattr(goal, "line", False):
            line = [oracle.tool_poses(robot, spline(begin))[0][0], goal.position]
            on_it = positions[(begin <= times) & (times <= end)]
            holds[f"line {number}"] = oracle.distances_from_path(on_it, line).max(initial=0) <= goal.line_tolerance
    return [name for name, is_kept in holds.items() if not is_kept]


def meets(robot, posture, goal):
    if isinstance(goal, JointGoal):
        turns = np.rint((posture - goal.positions) / (2 * np.pi)) * robot.limits.continuous
        return np.abs(posture - goal.positions - 2 * np.pi * turns).max() <= 1.6e-3
    distance, angle = oracle.pose_miss(robot, posture, goal)
    return distance <= max(goal.position_tolerance, 1e-3) and angle <= max(goal.orientation_tolerance, 1e-3)
