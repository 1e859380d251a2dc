"""`tempopt verify`: whether stored trajectories may run in the scenes of their problems."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tempopt_ros.cli.summary import event_lines, problem_label
from tempopt_ros.cli.terminal import Exit, say
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.problems import SAME_TIME, FileProblem, read_problems
from tempopt_ros.files.trajectories import read_trajectory
from tempopt_ros.model.trajectory import Trajectory
from tempopt_ros.planning.planner import Planner
from tempopt_ros.verify.limits import SAME_POSTURE


def verify(source: Path, files: Sequence[Path]) -> Exit:
    """A refused trajectory is reported, and the others go on."""
    robot, problems, _ = read_problems(source)
    if len(files) != len(problems):
        wanted = f"{source} needs a trajectory file for each of its problems, in their order"
        raise PlanningError(Code.INVALID_REQUEST, f"{wanted}: {len(problems)}, not {len(files)}")
    trajectories = [read_trajectory(path) for path in files]
    planner = Planner(robot)
    previous: Trajectory | None = None
    codes = []
    for index, (problem, trajectory) in enumerate(zip(problems, trajectories, strict=True)):
        label = problem_label(index, len(problems), str(files[index]))
        try:
            previous = _checked(problem, planner, trajectory, previous)
        except PlanningError as error:
            say(f"{label}: refused ({error.code}): {error}", sys.stderr)
            codes.append(Exit.of(error))
            previous = None
            continue
        say(f"{label}: {trajectory.duration:.3f} s, within the limits and free of collision")
        for line in event_lines(trajectory):
            say(f"  {line}")
    return max(codes, default=Exit.DONE)


def _checked(problem: FileProblem, planner: Planner, trajectory: Trajectory, previous: Trajectory | None) -> Trajectory:
    """The trajectory, at the time at which its problem begins."""
    problem.prepare(planner, previous)
    if (start_time := problem.start_time(previous)) is not None:
        if trajectory.tied_to_time and abs(trajectory.start_time - start_time) > SAME_TIME:
            cause = f"it is tied to a start at {trajectory.start_time:.3f} s, but its problem's is {start_time:.3f} s"
            raise PlanningError(Code.INVALID_START, cause)
        trajectory = replace(trajectory, start_time=start_time)
    planner.verify(trajectory, problem.request.get("payload"))
    if previous and problem.is_chained and abs(trajectory.positions[0] - previous.positions[-1]).max() > SAME_POSTURE:
        raise PlanningError(Code.INVALID_START, "it does not start where the trajectory before it ends")
    return trajectory
