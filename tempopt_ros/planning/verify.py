"""The verifier. It shares no code with the optimiser, and judges the curve that the controller will rebuild."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tempopt_ros.collision.world import World
from tempopt_ros.errors import Array, Code, PlanningError, finite
from tempopt_ros.planning.configuration import flips_along
from tempopt_ros.planning.peaks import POSITION_SLACK, SLACK, first_excess, highest
from tempopt_ros.planning.request import HAIR, Request, check_range
from tempopt_ros.planning.routes import Stop, goal_name
from tempopt_ros.planning.stretches import COINCIDE, Stretch, windows
from tempopt_ros.robot.dynamics import Dynamics
from tempopt_ros.robot.kinematics import tip_motion
from tempopt_ros.robot.limits import Limits
from tempopt_ros.robot.pose_error import AXIS, POSITION
from tempopt_ros.robot.robot import Robot
from tempopt_ros.trajectory import State, Trajectory

MAX_POINTS = 1_000_000
POSE_ERROR = 1e-3, 1e-3  # m and rad by which an exact pose may be missed
LINE_ERROR = 1e-3, 0.03  # m from a line, and rad of turning beyond the least
TOOL_SPANS = 4  # a length or an angle has kinks where it passes zero, so it needs more samples than a torque
TIME_ERROR = 1e-6
RATES = "position", "velocity", "acceleration", "jerk"


class Fault(PlanningError):
    """A trajectory that fails verification. `kind` names the check, and `ratio` is the peak over its limit."""

    kind, ratio = "", 1.0


def _fault(kind: str, message: str, ratio: float = 1.0, code: Code = Code.LIMIT_EXCEEDED) -> Fault:
    fault = Fault(code, message)
    fault.kind, fault.ratio = kind, ratio
    return fault


def objection(check: Callable[..., None], *arguments: object) -> Fault | None:
    """What a check raises, if anything."""
    try:
        check(*arguments)
    except Fault as fault:
        return fault
    return None


def well_formed(trajectory: Trajectory, robot: Robot) -> Trajectory:
    """A trajectory from outside as the controller will read it, refused unless the other checks can judge it."""
    if not isinstance(trajectory, Trajectory) or tuple(trajectory.joint_names) != robot.joint_names:
        raise PlanningError(
            Code.INVALID_REQUEST, f"a Trajectory of the joints {', '.join(robot.joint_names)} is needed"
        )
    times = np.round(finite("the times", trajectory.times, -1), 9)
    if not 2 <= len(times) <= MAX_POINTS or times[0] != 0 or not (times[1:] > times[:-1]).all():
        raise PlanningError(Code.INVALID_REQUEST, f"times must rise strictly from 0, over 2 to {MAX_POINTS} points")
    fields = ("positions", "velocities", "accelerations")
    q, v, a = (finite(f"the {name}", getattr(trajectory, name), len(times), len(robot.joint_names)) for name in fields)
    check_range(robot, robot.limits, q[0], "the trajectory's start", Code.LIMIT_EXCEEDED, HAIR)
    return Trajectory(robot.joint_names, times, q, v, a)


def check_limits(trajectory: Trajectory, limits: Limits, dynamics: Dynamics | None) -> None:
    """It ends at rest, and keeps every limit. A start outside a joint's range only has to go no further."""
    if trajectory.velocities[-1].any() or trajectory.accelerations[-1].any():
        raise _fault("velocity", "the trajectory does not end at rest")
    _check_rates(trajectory, limits, 0, len(trajectory.times))
    _check_torque(trajectory, limits, dynamics)


def check_clear(trajectory: Trajectory, world: World) -> None:
    if contact := world.first_contact(trajectory):
        raise _fault(
            "collision", f"{contact.link} touches {contact.other} at {contact.time:.3f} s", code=Code.COLLISION
        )


def check_start_speed(request: Request) -> None:
    if request.moving and (most := request.options.max_tool_speed):
        speed = _tool_speeds(request.robot, State(*np.array(request.start)[:, None])).item()
        if speed > most:
            raise PlanningError(
                Code.LIMIT_EXCEEDED, f"the tool starts at {speed:.4g} m/s, past max_tool_speed {most:g}"
            )


def verified(
    request: Request, stops: tuple[Stop, ...], stretches: list[Stretch], times: Array, states: Array, ends: Array
) -> Trajectory:
    """The trajectory of these knots, if it does all that the request asks. The stretches end at the times `ends`."""
    arrivals = tuple(float(end) for end, stretch in zip(ends, stretches, strict=True) for _ in stretch.goals)
    choices = tuple(stop.choice for stop in stops)
    trajectory = Trajectory(request.robot.joint_names, times, states[0], states[1], states[2], arrivals[:-1], choices)
    _check_plan(trajectory, request, stops, stretches, ends)
    return trajectory


def _check_plan(
    trajectory: Trajectory, request: Request, stops: Sequence[Stop], stretches: Sequence[Stretch], ends: Array
) -> None:
    times, fields = trajectory.times, (trajectory.positions, trajectory.velocities, trajectory.accelerations)
    if not (times[1:] > times[:-1]).all() or not np.isfinite(times[-1]):
        raise _fault("time", "the times do not rise", code=Code.NO_SOLUTION)
    if not (np.array([field[0] for field in fields]) == request.start).all() or fields[1][-1].any():
        raise _fault("goal", "the trajectory does not go from the start to rest", code=Code.NO_SOLUTION)
    braked = int(np.searchsorted(times, request.overspeed.durations.sum() * (1 - 1e-3))) if request.overspeed else 0
    if braked:
        _check_rates(trajectory, request.robot.limits, 0, braked)
    _check_rates(trajectory, request.limits, braked, len(times))
    arrivals = [end for end, stretch in zip(ends, stretches, strict=True) for _ in stretch.goals]
    _check_goals(trajectory, request, stops, arrivals)
    _check_postures(trajectory, request, stops, stretches, arrivals)
    _check_torque(trajectory, request.limits, request.dynamics)
    _check_tool(trajectory, request)
    for i, stretch in enumerate(stretches):
        if stretch.line is not None:
            _check_line(trajectory, request.robot, stops[stretch.goals[0]], ends[i - 1], ends[i])
    if any(stretch.radius for stretch in stretches):
        _check_deviation(trajectory, stretches, ends)
    check_clear(trajectory, request.world)


def _check_rates(trajectory: Trajectory, limits: Limits, first: int, last: int) -> None:
    bounds, start = np.empty((4, 2, len(limits.lower))), trajectory.positions[0]
    bounds[0] = np.minimum(limits.lower, start) - POSITION_SLACK, np.maximum(limits.upper, start) + POSITION_SLACK
    bounds[1:, 1] = limits.velocity, limits.acceleration, limits.jerk
    bounds[1:] = bounds[1:, 1:] * [[-SLACK], [SLACK]]
    order, joint, value, time = first_excess(trajectory, bounds, first, last)
    if order >= 0:
        limit = bounds[order, int(value > bounds[order, 1, joint]), joint] / (SLACK if order else 1)
        found = f"the {RATES[order]} of {trajectory.joint_names[joint]} is {value:.5g} at {time:.3f} s"
        raise _fault(RATES[order], f"{found}, past its limit of {limit:.5g}")


def _check_torque(trajectory: Trajectory, limits: Limits, dynamics: Dynamics | None) -> None:
    if dynamics is not None:
        ratio, time, joint = highest(trajectory, lambda state: dynamics.torques(*state) / limits.torque, 1)
        if ratio > 1:
            found = (
                f"the torque of {trajectory.joint_names[joint]} is {ratio * limits.torque[joint]:.4g} at {time:.3f} s"
            )
            raise _fault("torque", f"{found}, past its limit of {limits.torque[joint]:.4g}", ratio)


def _check_goals(trajectory: Trajectory, request: Request, stops: Sequence[Stop], arrivals: list[float]) -> None:
    states = trajectory.at(arrivals)
    tips, _ = tip_motion(request.robot.kinematics, states.position)
    misses = np.abs(states.position - [stop.posture for stop in stops]).max(axis=1)
    for i, (stop, (earliest, latest)) in enumerate(zip(stops, windows(request, tuple(stops)), strict=True)):
        goal, target, name = stop.goal, stop.target, goal_name(i, len(stops))
        if target is None:
            met = misses[i] <= 2 * COINCIDE
        else:
            distance = np.linalg.norm(tips[i, :, 3] - target.position)
            angle = _angles(tips[i, :, :3], target.rotation, target.mode)
            met = all(np.array([distance, angle]) <= np.maximum(target[3:], POSE_ERROR))
        if goal.stop or goal.dwell:
            left = trajectory.at(arrivals[i] + goal.dwell * np.array([0, 0.3, 1]))
            met &= np.abs(left.velocity).max() < 1e-6 and trajectory.duration > arrivals[i] + goal.dwell - TIME_ERROR
        if not met:
            raise _fault("goal", f"the motion misses {name}", code=Code.NO_SOLUTION)
        if not earliest - TIME_ERROR <= arrivals[i] <= latest + TIME_ERROR:
            due = f"{earliest:g} s" if earliest == latest else f"{earliest:g} to {latest:g} s"
            raise _fault("time", f"{name} is reached at {arrivals[i]:.4f} s, not at {due}", code=Code.NO_SOLUTION)


def _check_postures(
    trajectory: Trajectory, request: Request, stops: Sequence[Stop], stretches: Sequence[Stretch], arrivals: list[float]
) -> None:
    """The optimiser may meet a pose at another posture, but not a distant one, nor one in another configuration."""
    if request.settings.configuration == "any" or all(stop.target is None for stop in stops):
        return
    postures = trajectory.at([0.0, *arrivals]).position
    chosen = np.array([postures[0], *(stretch.posture for stretch in stretches for _ in stretch.goals)])
    flips, foreseen = (flips_along(request.robot.kinematics, each) for each in (postures, chosen))
    unwanted = flips if request.settings.configuration == "keep" else flips & ~foreseen
    travels = np.abs(np.diff(postures, axis=0)).max(axis=1)
    for i, stop in enumerate(stops):
        if stop.target is not None and (unwanted[i].any() or travels[i] > stop.travel + 2 * COINCIDE):
            message = f"the arm changes its configuration for {goal_name(i, len(stops))}"
            raise _fault("posture", message, code=Code.NO_SOLUTION)


def _angles(rotations: Array, other: Array, mode: int) -> Array:
    """The angle from each rotation to another, counting only what the mode constrains."""
    if mode == AXIS:
        chords = np.linalg.norm(rotations[..., 2] - other[:, 2], axis=-1)
    else:
        chords = np.linalg.norm(rotations - other, axis=(-2, -1)) / np.sqrt(2) * (mode != POSITION)
    return 2 * np.arcsin(np.minimum(chords / 2, 1.0))


def _tool_speeds(robot: Robot, state: State) -> Array:
    _, jacobians = tip_motion(robot.kinematics, state.position)
    return np.linalg.norm(jacobians[:, :3] @ state.velocity[:, :, None], axis=1)


def _check_tool(trajectory: Trajectory, request: Request) -> None:
    kinematics, options = request.robot.kinematics, request.options

    def tilt(state: State) -> Array:
        return _angles(tip_motion(kinematics, state.position)[0][:, :, :3], request.upright, AXIS)

    _keep_under(trajectory, "max_tool_speed", partial(_tool_speeds, request.robot), options.max_tool_speed)
    _keep_under(trajectory, "max_tilt", tilt, options.max_tilt)


def _keep_under(trajectory: Trajectory, name: str, measure: Callable[[State], Array], most: float | None) -> None:
    if most is not None:
        ratio, time, _ = highest(trajectory, lambda state: measure(state) / most, TOOL_SPANS)
        if ratio > 1:
            raise _fault(name, f"the tool reaches {ratio * most:.4g} at {time:.3f} s, past {name} {most:g}", ratio)


def _check_line(trajectory: Trajectory, robot: Robot, stop: Stop, begin: float, end: float) -> None:
    assert stop.target is not None
    first, target = robot.pose(trajectory.at(begin).position), stop.target
    span, turn = target.position - first[:3, 3], _angles(first[:3, :3], target.rotation, target.mode)

    def strays(state: State) -> Array:
        tips, _ = tip_motion(robot.kinematics, state.position)
        offsets = tips[:, :, 3] - first[:3, 3]
        offsets -= np.clip(offsets @ span / (span @ span + 1e-18), 0, 1)[:, None] * span
        turning = sum(_angles(tips[:, :, :3], end, target.mode) for end in (first[:3, :3], target.rotation))
        return np.c_[np.linalg.norm(offsets, axis=1), turning - turn] / LINE_ERROR

    ratio, time, column = highest(trajectory, strays, TOOL_SPANS, begin, end)
    if ratio > 1:
        stray = f"{ratio * LINE_ERROR[column]:.3g} {('m', 'rad')[column]}"
        raise _fault("line", f"the tool strays {stray} from its line at {time:.3f} s", ratio, Code.NO_SOLUTION)


def _check_deviation(trajectory: Trajectory, stretches: Sequence[Stretch], ends: Array) -> None:
    """Distance from a segment is convex, so it is enough that the control points are near, and each vertex."""
    vertices, radii = np.array([each.posture for each in stretches]), np.array([each.radius for each in stretches[1:]])
    segments = np.searchsorted(ends, trajectory.times[1:]) - 1
    offsets, spans = trajectory.control_points - vertices[segments, None], np.diff(vertices, axis=0)[segments, None]
    offsets -= np.clip((offsets * spans).sum(axis=2) / ((spans**2).sum(axis=2) + 1e-30), 0, 1)[..., None] * spans
    misses = np.linalg.norm(trajectory.at(ends[1:]).position - vertices[1:], axis=1)
    if (np.linalg.norm(offsets, axis=2) > radii[segments, None]).any() or (misses > radii).any():
        raise _fault("deviation", "the motion leaves the path by more than the deviation", code=Code.NO_SOLUTION)
