"""Long lists of via points, optimised a window at a time.

A via point barely affects the motion a few braking times before it. Windows keep the iterations few and each
repair local, so the planning time grows in step with the number of via points.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tempopt_ros.planning.guide import Guide
from tempopt_ros.planning.motion import optimise_motion
from tempopt_ros.planning.request import Request
from tempopt_ros.planning.routes import Stop
from tempopt_ros.planning.stretches import Stretch, is_timed
from tempopt_ros.planning.verify import Fault, verified
from tempopt_ros.trajectory import BindingLimit, State, Trajectory

KEPT = 12  # stretches that each window settles, at least
LOOKAHEAD = 3.0  # braking times that it looks beyond them


def optimise_in_windows(request: Request, stops: tuple[Stop, ...], stretches: list[Stretch]) -> Trajectory:
    """As `optimise_motion`, which still takes short lists, times that tie the whole together, and failed windows."""
    if len(stretches) > 1.5 * KEPT and not is_timed(stretches):
        with suppress(Fault):
            return _recede(request, stops, stretches)
    return optimise_motion(request, stops, stretches)


def _recede(request: Request, stops: tuple[Stop, ...], stretches: list[Stretch]) -> Trajectory:
    (velocity, acceleration, jerk), rough = request.rates, Guide(request, stretches).arrivals
    lookahead, last = LOOKAHEAD * (velocity / acceleration + acceleration / jerk).max(), len(stretches) - 1
    times, states, ends = [np.zeros(1)], [np.array(request.start)[:, None]], [0.0]
    savings: Counter[tuple[str, str]] = Counter()
    first, part, opening = 0, request, stretches[0]
    while first < last:
        kept = min(max(first + KEPT, int(np.searchsorted(rough, rough[first] + 3 * lookahead))), last)
        seen = max(kept + 2, int(np.searchsorted(rough, rough[kept] + lookahead)))
        kept, seen = (last, last) if seen + 2 >= last else (kept, seen)
        window = [opening, *stretches[first + 1 : seen], replace(stretches[seen], rest=True)]
        done = (opening.goals or window[1].goals)[0]
        window = [replace(each, goals=[goal - done for goal in each.goals]) for each in window]
        piece = optimise_motion(part, stops[done : done + window[-1].goals[-1] + 1], window)

        arrivals = [*piece.via_times, piece.duration - window[-1].dwell]
        settled = [arrivals[each.goals[0]] for each in window[1 : kept - first + 1]]
        cut = int(np.abs(piece.times - (settled[-1] + stretches[kept].dwell)).argmin())
        ends += [times[-1][-1] + arrival for arrival in settled]
        times.append(times[-1][-1] + piece.times[1 : cut + 1])
        states.append(np.array([piece.positions, piece.velocities, piece.accelerations])[:, 1 : cut + 1])
        for limit, joint, saving in piece.explanation:
            savings[limit, joint] += saving * piece.times[cut] / piece.duration  # type: ignore[assignment]
        part = replace(request, start=State(*states[-1][:, -1].copy()), origin=request.start.position)
        first, opening = kept, Stretch(part.start.position, rest=not part.moving, latest=0.0)
    whole = np.concatenate(times).round(9), np.concatenate(states, axis=1), np.round(ends, 9)
    explanation = tuple(BindingLimit(*limit, saving) for limit, saving in savings.most_common())
    return replace(verified(request, stops, stretches, *whole), explanation=explanation)
