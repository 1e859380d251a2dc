"""When a moving target can first be met, with time left to do all that is asked in its frame.

Each segment is searched as if its target stood where it will be on arrival. The optimiser then settles the times.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import cast

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.constraints.follow import AlongContour
from tempopt_ros.constraints.line import LineRule, StraightLine
from tempopt_ros.constraints.moving_frame import Anchor, Following, Misses, MovingLine, as_state, on_rail
from tempopt_ros.constraints.moving_path import MovingPath, bound_on_rail
from tempopt_ros.constraints.rule import PathConstraint
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.model.goals import LATEST
from tempopt_ros.planning.legs import Leg, leg_from
from tempopt_ros.planning.search.alternatives import DeadEnd
from tempopt_ros.planning.search.inverse_kinematics import postures
from tempopt_ros.planning.search.postures import search_target
from tempopt_ros.planning.search.routes import Extender, Route, quickest
from tempopt_ros.planning.seed.along_contour import knots_along
from tempopt_ros.planning.seed.carrying import carried, resting_states
from tempopt_ros.planning.seed.initial_guess import POSE_COORDINATES
from tempopt_ros.planning.seed.passing import LEAST_RUN_UP
from tempopt_ros.problem import Node, Segment
from tempopt_ros.robot.pose_error import PoseTarget
from tempopt_ros.robot.travel_time import rest_to_rest

STRIDE = 0.03  # m that the target moves between two tries
LONGEST_LEAP = 0.2  # m that it may move when the arm is merely late, so that no chance to meet it is skipped
OVERSHOOT = 1.2  # times the arm's lateness by which the meeting is put off, as the target may be moving away
LEAST_DELAY = 0.02  # s, likewise
USABLE = 0.9  # share of the joints' velocity and acceleration that following alone may take
UNFOLLOWED = 0.01  # share of the target's velocity that the joints may be unable to give the tool
CHECKED_POSTURES = 16  # along a leg, at most, at which the joints must be able to follow
FLIPPED_STRIDES = 20  # for which a meeting in the same configuration is awaited, once one in another is possible
OTHER_POSTURE = 0.8  # rad in some joint; from postures that are nearer, the optimiser ends at the same meeting
ARC_SLOWDOWN = 1.6  # times its least time that the first guess at an arc takes, as that has a smooth pace
CHECKED_POSES = 6  # of a contour, which must be within reach before it is traced
OFF_THE_PATH = 1e-3  # m or rad by which the search may miss an arc or a contour
LATEST_RIVAL = 1.8  # times the meeting's time by which the arm must reach another posture, as the optimiser gains much


def run_from(steps: Sequence[Node], index: int) -> list[Segment]:
    """The step at `index`, if its target moves, and those that go on in its frame with no freedom of their own."""
    if getattr(steps[index], "velocity", None) is None:
        return []

    def is_tied(node: Node) -> bool:
        if not isinstance(node, Segment):
            return False
        return node.brakes or (node.velocity is not None and (node.action is not None or node.has_fixed_path))

    return [cast(Segment, each) for each in (steps[index], *takewhile(is_tied, steps[index + 1 :]))]


def time_in_reach(segment: Segment) -> tuple[float, float]:
    """The scene's times between which a moving target is within the length of the stretched arm, or nearest to it."""
    target, velocity = cast(PoseTarget, segment.target), cast(Array, segment.velocity)
    kinematics, limits = segment.robot.kinematics, segment.limits
    *bodies, first = kinematics.bodies_to(int(kinematics.parents[-1])) or [1]
    lengths = np.linalg.norm(kinematics.offsets[:, :, 3], axis=1)
    slides = (
        np.abs(kinematics.drives["slide"])
        * np.maximum(-limits.lower, limits.upper).clip(0, LATEST)[kinematics.drives["joint"]]
    )
    radius = sum(lengths[body - 1] for body in bodies) + lengths[-1] + slides.sum() + target.position_tolerance
    offset, speed = target.position - kinematics.offsets[first - 1, :, 3], np.linalg.norm(velocity)
    along = offset @ velocity / speed
    half = np.sqrt(max(radius**2 - offset @ offset + along**2, 0.0))
    return segment.time + (-along - half) / speed, segment.time + (half - along) / speed


class Meeting:
    """The search for one run of segments. Its times count from the start of the motion."""

    def __init__(self, extender: Extender, run: Sequence[Segment], following: Node | None, width: int) -> None:
        self._extender = extender
        self._problem = extender.problem
        self._run = run
        self._next = [*run[1:], following]
        self._width = width
        self._speed = float(np.linalg.norm(cast(Array, run[0].velocity)))
        self._is_roundabout = any(segment.is_roundabout for segment in run)  # so that each try is slow
        self._refusals: list[PlanningError] = []
        self._lost_paths: list[PlanningError] = []  # for meetings after which an arc or a contour is out of reach
        self._arrival = 0.0  # at which the arm could be at the meeting that was found last

    def earliest(self, routes: list[Route]) -> list[Route] | DeadEnd:
        """The routes through the whole run for the first time of meeting that has any."""
        route = min(routes, key=lambda route: route.time)
        if self._run[0].hint is not None:  # an earlier solution's time, which the arm is known to make
            time = self._run[0].time - self._problem.start_time
            met = [self._through(each, time) for each in self._along(routes, 0, time, 1)]
            return [each for each in met if each] or DeadEnd(self._run[0].source.step, self._refusal(self._run[0]))
        first = self._begun(self._run[0], route)
        enters, leaves = np.subtract(time_in_reach(first), self._problem.start_time).tolist()
        time = max(route.time + LEAST_DELAY, enters, first.goal.window[0])
        stride, last = STRIDE / self._speed, min(leaves, LATEST)
        flipped: list[Route] = []
        leap = 0.0
        while time <= last:
            self._extender.budget.check("searching for a time to meet the target")
            found, delay = self._at(routes, first, time)
            if found and found[0].flips == routes[0].flips:
                return self._with_rivals(self._sooner(found, routes, first, time - leap, time), routes)
            if found and not flipped:
                flipped, last = found, min(last, time + FLIPPED_STRIDES * stride)
            leap = min(delay, LONGEST_LEAP / self._speed) if delay else stride
            time += leap
        return flipped or DeadEnd(first.source.step, self._refusal(first))

    def _sooner(
        self, found: list[Route], routes: list[Route], first: Segment, early: float, late: float
    ) -> list[Route]:
        """Back over the last leap, by bisection. With a run-up to spare, the first guess would wait needlessly."""
        while late - early > LEAST_DELAY and late - self._arrival > LEAST_RUN_UP:
            middle = (early + late) / 2
            sooner, _ = self._at(routes, first, middle)
            if sooner and sooner[0].flips == found[0].flips:
                found, late = sooner, middle
            else:
                early = middle
        return found

    def _with_rivals(self, found: list[Route], routes: list[Route]) -> list[Route]:
        """If the motion ends with this run: the best route, and then some that meet the target in other postures."""
        seeds = self._problem.settings.seeds
        if self._next[-1] is not None or self._extender.rough:
            return found
        kept, met = found[:1], found[0].legs[-len(self._run)]
        taken = [met.posture]
        for route in self._along(routes, 0, met.time, self._width):
            if len(kept) == seeds or route.flips > kept[0].flips or route.legs[-1].time > LATEST_RIVAL * met.time:
                break
            is_other = np.abs(route.end - taken).max(axis=1).min() > OTHER_POSTURE
            if is_other and (rival := self._through(route, met.time)):
                taken.append(route.end)
                kept.append(rival._replace(estimate=max(rival.estimate, kept[-1].estimate)))
        return kept

    def _at(self, routes: list[Route], first: Segment, time: float) -> tuple[list[Route], float]:
        """The routes that meet the target then. If there are none, by how much to put it off, or 0 if unknown."""
        if (needed := self._least_arrival(routes[0], first, time)) > time and len(routes) == 1:
            return [], 0.0 if needed == np.inf else _delay(needed - time)
        met = [] if needed == np.inf else self._along(routes, 0, time, self._width)
        met = [route for route in met if route.flips == met[0].flips]
        if not met:
            return [], 0.0
        if (needed := min(route.legs[-1].time for route in met)) > time:
            return [], _delay(needed - time)
        found: list[Route] = []
        in_time = [route for route in met if route.legs[-1].time <= time]
        for route in in_time[: self._extender.beam if self._is_roundabout else None]:
            if through := self._through(route, time):
                legs = through.legs[-len(self._run) :]
                early = next((leg.segment.goal.window[0] - leg.time for leg in legs if leg.segment.goal.window[0]), 0)
                if early > LEAST_DELAY:  # a later goal of the run has a time
                    return [], early
                # The optimiser will meet the target as much sooner as this posture is reached.
                found.append(through._replace(estimate=through.estimate + route.legs[-1].time - needed))
            if len(found) == self._extender.beam:
                break
        if found:
            self._arrival = needed
        return quickest(found, self._width), 0.0

    def _least_arrival(self, route: Route, first: Segment, time: float) -> float:
        """A quick look, with no regard for contact. It is infinite if the target is out of reach then."""
        target = search_target(cast(PoseTarget, first.at(self._problem.start_time + time).target), ())
        found = postures(first.robot, target, route.end, first.limits)
        return route.time + rest_to_rest(np.abs(found[0] - route.end), first.limits.rates) if len(found) else np.inf

    def _through(self, route: Route, time: float) -> Route | None:
        """On from a route that has come to the first target."""
        through = self._moving(route, time)
        for index, segment in enumerate(self._run[1:], 1):
            if through is None:
                break
            if segment.is_roundabout:
                through = self._carried(through, index)
                continue
            if not self._can_keep_pose(through, segment):
                return None
            time = through.time + self._duration(through, segment)
            extended = next(iter(self._along([through], index, time, 1)), None)
            through = extended and (extended if segment.brakes else self._moving(extended, time))
        return through

    def _can_keep_pose(self, route: Route, segment: Segment) -> bool:
        """Whether an arm with few joints can, where a line begins. Else a slow search for a way would be in vain."""
        if not segment.has_fixed_path or len(route.end) >= POSE_COORDINATES:
            return True
        leg = leg_from(route.end, self._begun(segment, route))
        return self._following(leg, leg.anchor) is not None

    def _carried(self, route: Route, index: int) -> Route | None:
        """On along an arc or a contour. It is traced as it lies at its beginning, and then taken with its target."""
        if not self._stays_in_reach(route, self._run[index]):
            return None
        if not (traced := next(iter(self._along([route], index, route.time, 1)), None)):
            return None
        *earlier, before, leg = traced.legs
        segment, standing = leg.segment, np.vstack([before.posture, cast(Array, leg.corners), leg.posture])
        duration = knots_along(leg.path, 1.0, 0.0)[0].sum() if leg.path else ARC_SLOWDOWN * (leg.time - route.time)
        times = route.time + np.linspace(0, duration, len(standing))
        if self._problem.start_time + times[-1] > time_in_reach(segment)[1]:  # carrying it so far would take long
            self._lose_path(segment)
            return None
        states, miss = carried(leg, resting_states(standing), route.time, times)
        if miss > OFF_THE_PATH:
            self._lose_path(segment)
            return None
        path, origin = cast(PathConstraint, segment.fixed_path), np.append(before.posture, route.time)
        rule = MovingPath(
            bound_on_rail(path, route.time, segment.robot, cast(Array, segment.velocity), origin), standing
        )
        leg = leg._replace(
            segment=segment.at(self._problem.start_time + times[-1]),
            posture=states[-1, 0],
            corners=states[1:-1, 0],
            rules=tuple(rule if each.fixes_path else each for each in leg.rules),
        )
        return self._moving(traced._replace(legs=(*earlier, before, leg), end=leg.posture), times[-1])

    def _stays_in_reach(self, route: Route, segment: Segment) -> bool:
        """A quick look at a few poses of a contour, as tracing one that fails is slow."""
        begun = self._begun(segment, route)
        if not isinstance(path := begun.fixed_path, AlongContour):
            return True
        contour = path.contour
        places = np.linspace(contour.places[-1], 0, CHECKED_POSES, endpoint=False)
        delays = contour.at(contour.distances, places) / (path.speed or np.inf)
        poses = zip(contour.frames(places), contour.at(contour.rooms, places), delays, strict=True)
        for frame, room, delay in poses:
            for wait, cause in (delay, "moves out of reach"), (0.0, "is not all within reach when it begins"):
                position = frame[:, 3] + wait * cast(Array, segment.velocity)
                target = PoseTarget(position, frame[:, :3].copy(), contour.mode, *room)
                if not len(postures(begun.robot, target, route.end, begun.limits)):
                    self._lose_path(segment, cause)
                    return False
        return True

    def _lose_path(self, segment: Segment, cause: str = "moves out of reach") -> None:
        self._lost_paths.append(PlanningError(Code.UNREACHABLE, f"the path of {segment.name} {cause}"))

    def _along(self, routes: list[Route], index: int, time: float, width: int) -> list[Route]:
        segment = self._run[index].at(self._problem.start_time + time)
        found = self._extender.along(routes, segment, self._next[index], width)
        if isinstance(found, DeadEnd):
            self._refusals.append(found.refusal)
            return []
        return found

    def _begun(self, segment: Segment, route: Route) -> Segment:
        now = segment.at(self._problem.start_time + route.time)
        return self._problem.begun(now, route.legs[-1].segment if route.legs else None, route.end)

    def _duration(self, route: Route, segment: Segment) -> float:
        """Of a segment within the run: as long as its line would take if the target stood still."""
        if segment.follows or not segment.has_fixed_path:
            return segment.follows
        leg = leg_from(route.end, self._begun(segment, route))
        anchor = Anchor(on_rail(leg.segment.robot.kinematics, cast(Array, segment.velocity)), leg.target)  # type: ignore[arg-type]
        states = resting_states(route.end[None])
        ((way, *_),), _ = Misses([anchor]).steps(states, np.zeros(1), 0.0, leg.free_joints)
        ends = np.array([route.end, route.end + way])
        least = [np.max(rule.least_times(ends)) for rule in leg.rules]
        return max(rest_to_rest(np.abs(way), leg.limits.rates), LEAST_DELAY, *least)

    def _moving(self, route: Route, time: float) -> Route | None:
        """The route with its last leg in the target's frame, ending at that time; or None if it cannot be followed."""
        *earlier, leg = route.legs
        segment = leg.segment
        if segment.action:
            leg = leg._replace(velocities=earlier[-1].velocities)
            return route._replace(legs=(*earlier, leg))
        anchor = leg._replace(time=time).anchor
        states = self._following(leg, anchor)
        if states is None:
            return None
        origin = np.append(earlier[-1].posture, earlier[-1].time) if earlier else np.append(self._problem.start[0], 0)
        ends = np.array([origin, np.append(leg.posture, time)])
        tolerance = min((each.tolerance for each in segment.constraints if isinstance(each, StraightLine)), default=0.0)
        rules = tuple(
            (Following(rule) if segment.follows else MovingLine(rule, ends, anchor, tolerance))
            if isinstance(rule, LineRule)
            else rule
            for rule in leg.rules
        )
        moving = leg._replace(rules=rules, time=time, velocities=states[-1, 1], is_local=True)
        return route._replace(legs=(*earlier, moving), time=time, estimate=route.estimate + time - leg.time)

    def _following(self, leg: Leg, anchor: Anchor) -> Array | None:
        """The states, (n, 3, joints), in which the tool would rest in the moving frame along a leg, if it can."""
        way = np.vstack([*([] if leg.corners is None else [leg.corners]), leg.posture])
        way = way[:: -1 - len(way) // CHECKED_POSTURES][::-1]
        states = resting_states(way)
        misses = Misses([anchor])
        for order in 1, 2:
            steps, left = misses.steps(states, np.zeros(len(way)), 0.0, leg.free_joints)
            states[:, order] = steps[:, order]
        if leg.segment.hint is not None:  # an earlier solution has shown that it can, with all that the joints have
            return states
        usage = np.abs(states[:, 1:]) / leg.limits.rates[:2]
        name, names = leg.segment.name, self._problem.robot.joint_names
        if usage.max() > USABLE or np.abs(left[:, 1]).max() > UNFOLLOWED * self._speed:
            joint = names[usage.max(axis=(0, 1)).argmax()]
            cause = f"{joint} would pass its limits" if usage.max() > USABLE else "the joints cannot move the tool so"
            self._refusals.append(PlanningError(Code.LIMIT_EXCEEDED, f"{name} cannot be followed: {cause}"))
            return None
        last = as_state(states[-1:])
        for rule in leg.rules:
            if rule.pace and rule.usage(last).max() > 1:
                self._refusals.append(PlanningError(Code.LIMIT_EXCEEDED, rule.describe(name, last)))
                return None
        return states

    def _refusal(self, first: Segment) -> PlanningError:
        """What stood in the way most often, if anything did but the first target's reach."""
        causes = [each for each in self._refusals if each.code != Code.UNREACHABLE] or self._refusals
        causes = max(causes, self._lost_paths, key=len)
        if not causes:
            return PlanningError(Code.UNREACHABLE, f"{first.name} does not come within reach as it moves")
        middle = causes[len(causes) // 2]
        return PlanningError(middle.code, f"there is no time at which to meet the target: {middle}", middle.involved)


def _delay(lateness: float) -> float:
    return OVERSHOOT * lateness + LEAST_DELAY
