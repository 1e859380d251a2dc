"""Straight moves of the tool, which lead out of a hole or a shelf where random moves of the joints seldom do."""

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.batches import Checker
from tempopt_ros.collision.space import OBSTACLES
from tempopt_ros.collision.vectors import Pose, Vector, along, compose, cross, minus, pose_at, times
from tempopt_ros.compiled import inner, nested
from tempopt_ros.planning.search.draws import Draws, draw
from tempopt_ros.robot.kinematics import place_bodies, tip_jacobian
from tempopt_ros.robot.reaching import IkSolver, advance

_CORRECTIONS = 3  # Newton's steps for each piece
_DAMPING = 1e-4  # keeps them short near a singularity


@nested
def choose_slide(
    checker: Checker, solver: IkSolver, tips: Indices, posture: Array, draws: Draws
) -> tuple[Pose, Vector]:
    """Make one of the bodies `tips` the solver's tip. Returns its pose, and a direction for it.

    That is along an axis of one of the two things that last met: a peg, a hole or a shelf lies along one.
    """
    space, frames = checker.space, solver.frames
    solver.kinematics.parents[-1] = tips[int(len(tips) * draw(draws))]
    place_bodies(solver.kinematics, posture, frames)
    check, pick = space.checks[checker.culprits[0]], int(12 * draw(draws))
    if pick < 6 and check.other == OBSTACLES:
        axes = pose_at(space.obstacles.poses, checker.culprits[1])
    else:
        axes = compose(pose_at(frames, check.body), pose_at(space.arm.poses, check.part))
    return pose_at(frames, len(frames) - 1), times(axes[pick % 3], 1.0 if pick % 2 else -1.0)


@inner
def move_tool(solver: IkSolver, target: Pose, posture: Array) -> None:
    """Bring the tip to a pose nearby, or as near as it gets, and the joints as near to `solver.wish` as that allows."""
    error = solver.error
    for _ in range(_CORRECTIONS):
        place_bodies(solver.kinematics, posture, solver.frames)
        tip_jacobian(solver.kinematics, solver.frames, solver.jacobian)
        tip, turn = pose_at(solver.frames, len(solver.frames) - 1), (0.0, 0.0, 0.0)
        for axis in range(3):
            turn = along(turn, cross(target[axis], tip[axis]), 0.5)
        error[0], error[1], error[2] = minus(tip[3], target[3])
        error[3], error[4], error[5] = turn
        advance(solver, posture, _DAMPING)
