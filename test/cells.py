"""Planners that share a cell on the fake clock, and random races between them: `python test/cells.py FIRST COUNT`."""

import sys
from functools import partial
from itertools import combinations

import numpy as np
from belts import DOWN, ROBOT
from timed import TimedRig, over

from tempopt_ros import JointGoal, Planner, PoseGoal
from tempopt_ros.execution.neighbours import Arm, Neighbours
from tempopt_ros.model.splicing import hold

START, MIDDLE = over((0.3, -0.35, 0.25)), PoseGoal((0.6, 0, 0.25), DOWN, stop=True)
THERE_AND_BACK = MIDDLE, JointGoal(START)
HEARTBEAT, TICK = 0.1, 0.004


def seen_from(turn):
    """The arm that stands so much further round the middle."""
    return ROBOT.placed((0.6 - 0.6 * np.cos(turn), -0.6 * np.sin(turn), 0), (0, 0, np.sin(turn / 2), np.cos(turn / 2)))


class Cell:
    """Arms that stand evenly round one place. Messages keep their order, and each takes what `delay` gives."""

    def __init__(self, names="ab", delay=lambda: 0.01, **options):
        self.rigs = {name: TimedRig(START, **{"on_blocked": "replan"} | options) for name in names}
        self.delay, self.muted = delay, set()
        places = {name: 2 * np.pi * number / len(names) for number, name in enumerate(names)}
        self.views = {(a, b): seen_from(places[b] - places[a]) for a in names for b in names if a != b}
        self._arrivals, self._heard, self._ticks = dict.fromkeys(self.views, 0.0), {}, 0
        for name, rig in self.rigs.items():
            rig.neighbours = Neighbours(name, names, rig.scene, rig.clock, lambda rig=rig: rig.readings.options)
            rig.commander.share_cell(rig.neighbours, partial(self._tell, name))

    def run(self, seconds=30.0, until=None):
        for _ in range(round(seconds / TICK)):
            if until and until():
                return
            self._ticks += 1
            for name, rig in self.rigs.items():
                if self._ticks % round(HEARTBEAT / TICK) == 0:
                    self._tell(name)
                    self._update(rig)
                rig.run(TICK)
        assert not until, f"it did not happen within {seconds} s"

    def finish(self, moves):
        self.run(until=lambda: all(moves))
        failures = [outcome.message for (outcome,) in moves if not outcome.success]
        assert not failures, failures
        self.assert_apart()

    def assert_apart(self):
        scene = Planner(ROBOT).scene
        for a, b in combinations(self.rigs, 2):
            last = None
            for (time, first), (_, second) in zip(self.rigs[a].log[::3], self.rigs[b].log[::3], strict=True):
                if last is None or np.abs(second - last).max() > 1e-4:
                    scene.add_robot("other", self.views[a, b], hold(ROBOT.joint_names, second))
                    last, world = second, scene.at(1.0).world(None)
                assert not world.contact(first), f"{a} and {b} touch at {time:.2f} s"
        for rig in self.rigs.values():
            rig.assert_smooth()

    def _tell(self, name):
        news = self.rigs[name].commander.announcer.news
        for other, rig in self.rigs.items():
            if news and other != name and name not in self.muted:
                arrival = self._arrivals[other, name] = max(self._arrivals[other, name], rig.now + self.delay())
                rig.after(arrival - rig.now, partial(self._hear, other, name, *news))

    def _hear(self, own, name, trajectory, bid):
        rig, is_new = self.rigs[own], self._heard.get((own, name)) is not trajectory
        self._heard[own, name] = trajectory
        rig.neighbours.hear(name, Arm(self.views[own, name], trajectory, {}) if is_new else None)
        self._update(rig)
        rig.commander.hear_bid(name, bid)

    def _update(self, rig):
        if rig.neighbours.outdated:
            end = rig.commander.begin_scene_update()
            rig.neighbours.update()
            end()


def race(seed):
    """Two or three arms are sent to the middle at about one time. Some must start at once, and some are paused."""
    random = np.random.default_rng(seed)
    latency, names = random.choice([0.04, 0.15]), "abc"[: random.choice([2, 2, 3])]
    slowest = random.choice([0.005, latency, 2 * latency])
    cell = Cell(names, lambda: random.uniform(0, slowest), latency=latency, check_time=0.06 + slowest)
    cell.run(0.5)
    kind, moves = random.choice(["plain", "same start", "pause"]), []
    for rig in random.permutation(list(cell.rigs.values())):
        rig.planning, rig.checking = random.choice([0.005, 0.05, 0.3]), random.choice([0.002, 0.03])
        fields = {"start_at": 2.0} if kind == "same start" else {}
        moves.append(rig.move(THERE_AND_BACK, options={"velocity_scale": random.uniform(0.3, 0.8)}, **fields))
        if kind == "pause":
            rig.after(pause := random.uniform(0.3, 2.0), rig.commander.pause)
            rig.after(pause + random.uniform(0.1, 1.5), rig.commander.resume)
        cell.run(random.choice([0, 0, 0.02, 0.2]))
    cell.finish(moves)
    return kind, cell


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            kind, cell = race(seed)
            print(seed, kind, [len(rig.sent) for rig in cell.rigs.values()], f"{cell.rigs['a'].now:.1f} s", flush=True)
        except AssertionError as error:
            print(seed, "FAILED:", error, flush=True)
