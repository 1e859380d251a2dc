"""The factors that a request puts on its chain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tempopt_ros.em.chain import PINNED
from tempopt_ros.em.factor import Factor
from tempopt_ros.errors import Array
from tempopt_ros.factors.clock import Clock, ShortestSteps
from tempopt_ros.factors.collision import Clearance, wanted_clearances
from tempopt_ros.factors.curve import Samples, evaluate, spread_samples
from tempopt_ros.factors.dynamics import Effort, TorqueLimits
from tempopt_ros.factors.limits import JointLimits
from tempopt_ros.factors.tool import Line, Poses, Tilt, ToolSpeed
from tempopt_ros.factors.tube import Tube
from tempopt_ros.planning.lines import error_from, shifted
from tempopt_ros.planning.request import OPENING_STEPS, Request
from tempopt_ros.planning.sketch import Sketch
from tempopt_ros.planning.stretches import Stretch
from tempopt_ros.robot.pose_error import POSITION

# Prices of each joint's squared position, velocity, acceleration and jerk, in their limits, against that of time.
SMOOTHNESS = np.array([0.0, 1e-2, 1e-3, 1e-3])
GENTLENESS = np.array([0.0, 0.02 / 1.43, 0.04 / 17.1, 0.02 / 720])  # over the means of the minimum-jerk motion
DIRECTNESS = np.array([0.0, 0.05, 0.0, 0.0])  # keeps joints from wandering to shorten the tool's path by a little
SAMPLE_SPACING = 0.08  # rad that a joint moves between samples of the curve


@dataclass
class Care:
    """Limits that seldom bind are left out until the verifier objects. Each objection also makes samples denser."""

    collision: bool = False
    torque: bool = False
    density: float = 1.0
    usable: float = 0.99  # share of a sampled limit; the rest is for what happens between samples
    derating: float = 1.0  # share of the acceleration limits that the motors seem to manage
    holding: bool = True  # whether joints that a goal does not name are kept still on the way to it
    fixed_postures: bool = False  # whether each pose is met at the posture that was chosen for it

    CURABLE = "collision", "torque", "max_tool_speed", "max_tilt", "line", "posture"

    def sketch(self, request: Request, stretches: list[Stretch]) -> Sketch:
        shaped = self.collision or self.derating < 1 or request.options.max_tilt or request.options.max_tool_speed
        shaped = shaped or self.density > 1 or any(stretch.line is not None for stretch in stretches)
        if self.fixed_postures:
            stretches = [replace(stretch, target=None) for stretch in stretches]
        sketch = Sketch(request, stretches, self.density if shaped else 0.0, self.derating)
        if self.holding:
            sketch.hold_unnamed_joints()
        return sketch

    def heed(self, kind: str, ratio: float) -> bool:
        """Take in the verifier's objection, and say whether it calls for a new sketch."""
        if kind == "posture":
            self.fixed_postures = True
            return True
        if kind == "collision" and not self.collision:
            self.collision = True
            return True
        if kind == "torque" and not self.torque:
            self.torque, self.derating = True, max(1 / ratio, 0.1) if ratio > 1.4 else 1.0
            return self.derating < 1
        self.density, self.usable = 2 * self.density, self.usable - 0.005
        return kind == "line" or kind not in self.CURABLE


def factors_of(sketch: Sketch, care: Care, price: float) -> list[Factor]:
    """`price` is the cost of a second."""
    request, chain = sketch.request, sketch.chain
    couplings = [*_poses(sketch), *_along_the_way(sketch, care)]
    sketch.couple(bool(couplings))
    factors = [_joint_limits(sketch, price), *couplings]
    if request.weightless is not None:
        time_cost, samples = request.settings.time_cost, 3 if sketch.effort_matters else 2
        factors.append(Effort(request.weightless, request.limits, chain.durations, price, time_cost, samples))
    if sketch.timed:
        windows = np.tile([-np.inf, np.inf], (sketch.knots_at[-1], 1))
        windows[sketch.knots_at[1:] - 1] = [(each.earliest or -np.inf, each.latest) for each in sketch.stretches[1:]]
        factors.append(Clock(chain.size, sketch.waits, windows))
    if len(sketch.counts) > 1 and couplings:
        lasts = sketch.knots_at[1:] - 1
        factors.append(ShortestSteps(chain.size, lasts, chain.durations[lasts] / 30))
    return factors


def samples_of(sketch: Sketch, density: float, least: int) -> Samples:
    postures = sketch.chain.knots[:, : sketch.joints]
    travel = np.abs(postures[1:] - postures[:-1]).max(axis=1)
    counts = np.ceil(density * np.clip(travel / SAMPLE_SPACING, least, 100)).astype(np.int64)
    return Samples(*spread_samples(counts))


def clearance_needs(sketch: Sketch, samples: Samples, caution: float) -> tuple[Array, Array]:
    """The posture at each sample, and the clearances that it must keep."""
    request, goals = sketch.request, sketch.guide.waypoints[sketch.guide.stops]
    ((postures,), _) = evaluate(sketch.chain.knots, samples, 1, sketch.joints)
    return postures, wanted_clearances(request.world, request.settings.clearance, postures, goals, caution)


def _joint_limits(sketch: Sketch, price: float) -> JointLimits:
    request, limits = sketch.request, sketch.request.limits
    weights = np.empty((sketch.knots_at[-1], sketch.joints, 4))
    weights[:] = SMOOTHNESS
    # Where torque is unknown, acceleration stands in for it. A step has three rows of it.
    weights[:, :, 2] += np.isinf(limits.torque) / (3 * request.settings.time_cost)
    rates = np.array([limits.velocity, limits.velocity, limits.acceleration, limits.jerk]).T
    if sketch.timed or request.options.max_tool_speed:
        # In a slow stretch, rates are priced against those of a motion of its own length and duration.
        durations = np.add.reduceat(sketch.chain.durations, sketch.knots_at[:-1])[:, None, None]
        distances = (sketch.travel / limits.velocity).max(axis=1)[:, None, None]
        sizes = rates / rates[:, :1] * durations ** np.arange(4) / np.maximum(distances, 1e-3 * durations)
        prices = GENTLENESS * (1 - 1 / sketch.spare[:, None, None]) ** 2
        prices += DIRECTNESS if request.options.max_tool_speed else 0.0
        weights += np.repeat(prices * sizes**2, sketch.counts, axis=0)
    factor = JointLimits(sketch.chain, limits, price * weights)
    if request.moving:
        upper = np.ones((OPENING_STEPS, 3, sketch.joints))
        lower = -upper
        if overspeed := request.overspeed:
            lower = np.concatenate([overspeed.lower / request.rates, lower[:1]])
            upper = np.concatenate([overspeed.upper / request.rates, upper[:1]])
        factor.bound_first_steps(lower, upper)
    return factor


def _poses(sketch: Sketch) -> Iterator[Factor]:
    robot, exact, loose = sketch.request.robot, [], []
    for knot, stretch in zip(sketch.knots_at, sketch.stretches, strict=True):
        if (target := stretch.target) is None or sketch.chain.roles[knot, : sketch.joints].min() == PINNED:
            continue
        # An exact part aims at what inverse kinematics achieved, which may be a rounding error from the goal.
        (achieved,) = shifted(target, error_from(target, robot, stretch.posture)[None])
        for part in range(1 + (target.mode != POSITION)):
            if target[3 + part] > 5e-4:
                loose.append((knot, target, part))
            else:
                exact.append((knot, achieved, part))
    for aims in exact, loose:
        if aims:
            yield Poses(robot.kinematics, sketch.chain.size, aims, aims is exact)


def _along_the_way(sketch: Sketch, care: Care) -> Iterator[Factor]:
    request, options, stretches = sketch.request, sketch.request.options, sketch.stretches
    kinematics = request.robot.kinematics
    if care.collision:
        samples = samples_of(sketch, care.density, 1)
        _, wanted = clearance_needs(sketch, samples, care.density)
        yield Clearance(request.world, samples, request.settings.clearance, wanted, care.density)
    if stretches[-1].radius:
        radii = np.array([stretch.radius for stretch in stretches[1:]])
        yield Tube(sketch.chain.size, sketch.guide.waypoints, radii, sketch.knots_at)
    lines = [(i, stretch.line) for i, stretch in enumerate(stretches) if stretch.line is not None]
    if not (care.torque or options.max_tool_speed or options.max_tilt or lines):
        return
    samples = samples_of(sketch, care.density, 4)
    if care.torque and request.dynamics is not None:
        yield TorqueLimits(request.dynamics, request.limits, samples, care.usable - 0.01)
    if options.max_tool_speed:
        yield ToolSpeed(kinematics, samples, options.max_tool_speed, care.usable)
    if options.max_tilt:
        yield Tilt(kinematics, samples, request.upright, options.max_tilt, care.usable - 0.02)
    for i, line in lines:
        first, last = np.searchsorted(samples.steps, sketch.knots_at[i - 1 : i + 1])
        yield Line(kinematics, Samples(samples.steps[first:last], samples.weights[first:last]), line.middle, line.half)
