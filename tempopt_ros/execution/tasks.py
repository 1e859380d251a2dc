"""How far a job has got along its trajectory and its actions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf

from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.execution.following import follows
from tempopt_ros.model.splicing import hold, section
from tempopt_ros.model.trajectory import Action, Trajectory
from tempopt_ros.verify.handled import check_unmoved

SAME_TIME = 1e-6  # s

Announce = Callable[[Action], None]


def halts(action: Action) -> bool:
    """Whether the arm may go on only once the action is over."""
    return action.kind != "event" or action.wait


class Task:
    """The controller gets one leg at a time, up to the next halt. So it cannot run past a grip that fails, and the
    arm holds the same objects throughout a message."""

    def __init__(self, trajectory: Trajectory, announce: Announce, objects: Mapping[str, Shape]) -> None:
        """`objects` are those of the scene that it was planned in."""
        self.trajectory, self.announce = trajectory, announce
        self._ungripped = {each.name: objects[each.name] for each in trajectory.actions if each.name in objects}
        self.time = 0.0  # along the trajectory
        self.done = 0  # actions
        self.at_halt = False  # whether the arm has arrived at the end of a leg, and not been sent on the next
        self.acting = False  # whether the outcome of an action is awaited
        self.rests_until = -inf  # the end of the last action's dwell, on the arm's clock
        self.target_until = -inf  # the time up to which it would miss a moving target if it were late
        self.override = 1.0  # the speed override that its limits were scaled for
        self.provisional = False  # whether it ends where a streamed goal was only predicted to be, or makes way
        self.makes_way = False  # for another planner's arm, before any of its request's steps
        self.done_before = 0  # actions of the tasks that it was planned in place of

    @property
    def all_done(self) -> int:
        return self.done_before + self.done

    @property
    def meets_target(self) -> bool:
        return self.time < self.target_until - SAME_TIME

    def has_no_action_until(self, time: float) -> bool:
        return not self.next_action or self.next_action.time > time

    def rate_for(self, override: float) -> float:
        """The share of its planned speed at which it is to run."""
        return min(override / self.override, 1.0)

    @property
    def next_action(self) -> Action | None:
        actions = self.trajectory.actions
        return actions[self.done] if self.done < len(actions) else None

    @property
    def next_halt(self) -> Action | None:
        return next(filter(halts, self.trajectory.actions[self.done :]), None)

    @property
    def due(self) -> Action | None:
        """The action that the arm is waiting at."""
        action = self.next_action
        return action if self.at_halt and action and action.time <= self.time + SAME_TIME else None

    @property
    def over(self) -> bool:
        return self.at_halt and not self.next_action and self.time >= self.trajectory.duration - SAME_TIME

    def check_object(self, action: Action, scene: Scene) -> None:
        """Refuse a grip or release of an object that is gone, or a first grip of one that has been moved."""
        if action.name not in scene:
            raise PlanningError(Code.INVALID_REQUEST, f"'{action.name}' left the scene before its {action.kind}")
        planned, present = self._ungripped.pop(action.name, None), scene.peek(action.name)
        if planned and present and not follows(action) and (moved := check_unmoved(action, planned.pose, present.pose)):
            raise moved.refusal()

    def leg(self, begin: float) -> Trajectory:
        """The way from a time to the next halt or the end."""
        trajectory, halt = self.trajectory, self.next_halt
        if not trajectory.actions:
            return trajectory
        end = halt.time if halt else trajectory.duration
        if end - begin <= SAME_TIME:
            return hold(trajectory.joint_names, trajectory.at(begin).position)
        leg = replace(section(trajectory, begin, end), actions=())
        leg.velocities[-1] = leg.accelerations[-1] = 0.0  # the controller refuses what rounding may leave
        return leg

    def advance(self, time: float) -> None:
        """Note progress on a leg, and announce the events that it has passed."""
        halt = self.next_halt
        self.time = max(self.time, min(time, halt.time if halt else self.trajectory.duration))
        while (action := self.next_action) and not halts(action) and action.time <= self.time + SAME_TIME:
            self.done += 1
            self.announce(action)

    def arrive(self) -> None:
        if not self.at_halt:  # a doubt about the command can have the arm settle twice in one place
            self.at_halt = True
            self.advance(inf)

    def complete(self, action: Action) -> None:
        """At rest, the dwell is waited by the clock, and not sent."""
        self.done += 1
        if not follows(action):
            self.advance(action.time + action.dwell)
