"""The random sequences with tracking planned for and learnt, as the node has it by default.

`python test/learning_sequences.py FIRST COUNT` runs that many seeds of each kind, and prints those that fail.
"""

import sys

import numpy as np
from pair_sequences import PairSequence
from sequences import Sequence, main
from task_sequences import TaskSequence

from tempopt_ros.execution.tracking_options import TrackingOptions

WRONG, SLIGHT = 0.15, 0.003  # the share of a lag, and the seconds, by which one that is learnt may be off


class Learning:
    """Invariant: whatever befalls the arm, a lag that is learnt is its own, and one is raised only for a slow arm."""

    def play(self):
        self.commander.set_tracking(TrackingOptions())
        self._model = self.planner.options.tracking
        return super().play()

    def control_cycle(self):
        super().control_cycle()
        if (model := self.planner.options.tracking) is not getattr(self, "_model", model):
            self._model, report = model, self.commander.tracking_report()
            for name, lag in zip(self.arm.joint_names, model.lag, strict=False):
                if report[f"lag of {name}"].endswith("learnt"):
                    self.counts["lags learnt"] += 1
                    assert np.isclose(lag, self.arm.lag, rtol=WRONG, atol=SLIGHT), f"{name} has learnt a lag of {lag}"
                elif report[f"lag of {name}"].endswith("raised"):
                    self.counts["lags raised"] += 1
                    slowest = max(each.arm.lag for each in (self, getattr(self, "far", self)))
                    assert lag < 1.5 * slowest, f"the lag of {name} was raised to {lag}"


class LearningSequence(Learning, Sequence):
    pass


class LearningTaskSequence(Learning, TaskSequence):
    pass


class LearningPairSequence(Learning, PairSequence):
    pass


if __name__ == "__main__":
    sys.exit(main((LearningSequence, LearningTaskSequence, LearningPairSequence), *map(int, sys.argv[1:])))
