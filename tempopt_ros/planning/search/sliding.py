"""Straight moves of the tool, which lead out of a hole or a shelf where random moves of the joints seldom do."""

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.batches import Checker
from tempopt_ros.collision.space import OBSTACLES
from tempopt_ros.collision.vectors import Pose, Vector, along, compose, cross, minus, norm, pose_at, times
from tempopt_ros.compiled import inner, nested
from tempopt_ros.planning.search.draws import Draws, draw
from tempopt_ros.robot.kinematics import place_bodies, tip_jacobian
from tempopt_ros.robot.reaching import IkSolver, advance

_CORRECTIONS = 2  # Newton's steps for each piece
_DAMPING = 1e-4  # keeps them short near a singularity
_RETREATS = 0.5  # share of the slides that go back along the arm, which shows the way that it came in
_RETREAT_BODIES = 5  # they head for one of this many bodies before the tool
_TOWARDS_SAMPLE = 0.9  # share of the others that head for the tool's place at the sample


@nested
def choose_tool(solver: IkSolver, tips: Indices, posture: Array, draws: Draws) -> Pose:
    """Make one of the bodies `tips` the solver's tip, and place the solver's frames. Returns the tip's."""
    solver.kinematics.parents[-1] = tips[int(len(tips) * draw(draws))]
    place_bodies(solver.kinematics, posture, solver.frames)
    return pose_at(solver.frames, len(solver.frames) - 1)


@nested
def along_an_axis(checker: Checker, solver: IkSolver, draws: Draws) -> Vector:
    """Of one of the two things that last met: a peg, a hole or a shelf lies along one."""
    space = checker.space
    check, pick = space.checks[checker.culprits[0]], int(12 * draw(draws))
    if pick < 6 and check.other == OBSTACLES:
        axes = pose_at(space.obstacles.poses, checker.culprits[1])
    else:
        axes = compose(pose_at(solver.frames, check.body), pose_at(space.arm.poses, check.part))
    return times(axes[pick % 3], 1.0 if pick % 2 else -1.0)


@inner
def some_way(checker: Checker, solver: IkSolver, sample: Array, draws: Draws) -> Vector:
    """A direction for the tool that has been chosen."""
    frames, parents = solver.frames, solver.kinematics.parents
    body = len(frames) - 1
    origin = pose_at(frames, body)[3]
    if draw(draws) < _RETREATS:
        for _ in range(2 + int(draw(draws) * _RETREAT_BODIES)):
            body = parents[body - 1] or body
    elif draw(draws) < _TOWARDS_SAMPLE:
        place_bodies(solver.kinematics, sample, frames)
    else:
        return along_an_axis(checker, solver, draws)
    way = minus(pose_at(frames, body)[3], origin)
    return times(way, 1 / (norm(way) + 1e-300))


@inner
def move_tool(solver: IkSolver, target: Pose, may_turn: bool, posture: Array) -> None:
    """Bring the tip to a pose nearby, or as near as it gets, and the joints as near to `solver.wish` as that allows."""
    error, jacobian = solver.error, solver.jacobian
    for _ in range(_CORRECTIONS):
        place_bodies(solver.kinematics, posture, solver.frames)
        tip_jacobian(solver.kinematics, solver.frames, jacobian)
        tip, turn = pose_at(solver.frames, len(solver.frames) - 1), (0.0, 0.0, 0.0)
        for axis in range(3):
            if may_turn:
                for j in range(len(posture)):
                    jacobian[3 + axis, j] = 0.0
            else:
                turn = along(turn, cross(target[axis], tip[axis]), 0.5)
        error[0], error[1], error[2] = minus(tip[3], target[3])
        error[3], error[4], error[5] = turn
        advance(solver, posture, _DAMPING)
