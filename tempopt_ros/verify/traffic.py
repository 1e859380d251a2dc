"""Whether a motion, and the rest at its end, keep clear of the things that move."""

import numpy as np

from tempopt_ros.collision.contacts import Contact
from tempopt_ros.collision.narrowing import first_contact_in_band
from tempopt_ros.collision.queries import standing
from tempopt_ros.collision.traffic import REST
from tempopt_ros.collision.world import World
from tempopt_ros.errors import Code
from tempopt_ros.model.splicing import section
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.verify.envelope import Envelope, resting_at
from tempopt_ros.verify.violation import Check, Violation


def check_traffic(
    trajectory: Trajectory, world: World, begin: float, end: float, envelope: Envelope | None = None, rest: float = REST
) -> Violation | None:
    """For the command, or for the real arm in its `envelope`. The motion's end is held for `rest` seconds.

    A command that has a lead is judged at the times for which it is meant, and the real arm always at the true ones.
    """
    if world.traffic is None:
        return None
    duration, start_time = trajectory.duration, trajectory.start_time if envelope else trajectory.scene_time(0.0)
    end = min(end, duration)
    first, last = trajectory.at([begin, end]).position
    if envelope:
        curves, times = envelope.curves(begin, end if end < duration else np.inf)
    elif begin < end:
        part = trajectory if end - begin == duration else section(trajectory, begin, end)
        curves, times = part.control_points, begin + part.times
    else:
        curves, times = standing(first), np.array([begin, end])
    if end == duration and times[-1] < end + rest:
        curves, times = np.concatenate([curves, standing(curves[-1, -1])]), np.append(times, end + rest)
    start = resting_at(first, envelope.noise) if envelope else first
    ends = (first, trajectory.scene_time(begin)), (last, trajectory.scene_time(end))
    sweep = world.traffic.sweep(ends, None if begin else start, start_time)
    if not (contact := first_contact_in_band(world, sweep, curves, times) if envelope else sweep(curves, times)):
        return None
    violation = traffic_violation(contact, start_time, duration)
    return violation._replace(message=f"with its tracking error, {violation}") if envelope else violation


def traffic_violation(contact: Contact, start_time: float, duration: float) -> Violation:
    words = (
        f"{contact.words} at {contact.time:.3f} s",
        f" ({start_time + contact.time:.3f} s by the scene's clock)" * bool(start_time),
        ", when the arm has come to rest" * (contact.time > duration),
    )
    return Violation(Check.TRAFFIC, "".join(words), Code.COLLISION, time=contact.time, involved=contact[:2])
