"""The contacts that no surface shows: one solid wholly inside a mesh."""

import numpy as np

from tempopt_ros.arrays import Array, Indices
from tempopt_ros.collision.convex import TRIANGLE, box_distance, center
from tempopt_ros.collision.space import OBSTACLES, Space
from tempopt_ros.collision.trees import DEPTH, Forest, overlapping
from tempopt_ros.collision.vectors import (
    Pose,
    Vector,
    compose,
    cross,
    dot,
    minus,
    norm,
    place,
    point_at,
    pose_at,
    relative,
)
from tempopt_ros.compiled import inner, nested
from tempopt_ros.robot.kinematics import place_bodies

# Towards the faces and corners of a cube, and askew so that they miss the edges of regular meshes.
_RAYS = np.array([*np.eye(3), *-np.eye(3), *(2 * np.array(list(np.ndindex(2, 2, 2))) - 1)]) + np.array(
    [0.0137, 0.0291, 0.0173]
)


@inner
def _crossings(forest: Forest, index: int, point: Vector, ray: Vector, stack: Indices) -> tuple[int, int]:
    """How often a ray crosses a mesh, and the sum of the weights crossed, which is not 0 from inside a shell."""
    part = forest.parts[index]
    stack[0], top, count, winding = part.root, 1, 0, 0
    while top:
        top -= 1
        at = stack[top]
        node = forest.nodes[at]
        offset, half = minus(center(node), point), (node.half_x, node.half_y, node.half_z)
        enter, leave = 0.0, np.inf
        for axis in range(3):
            middle, width = offset[axis] / ray[axis], (half[axis] + 1e-9) / abs(ray[axis])
            enter, leave = max(enter, middle - width), min(leave, middle + width)
        if enter > leave:
            continue
        if node.child:
            stack[top], stack[top + 1] = at + node.child, at + node.child + 1
            top += 2
            continue
        first = part.points + node.first
        a, b = minus(point_at(forest.points, first), point), minus(point_at(forest.points, first + 1), point)
        c = minus(point_at(forest.points, first + 2), point)
        side = dot(cross(a, b), c)
        if (
            side != 0
            and min(side * dot(cross(a, b), ray), side * dot(cross(b, c), ray), side * dot(cross(c, a), ray)) >= 0
        ):
            count, winding = count + 1, winding + (node.weight if side > 0 else -node.weight)
    return count, winding


@inner
def holds(outer: Forest, mesh: int, forest: Forest, index: int, pose: Pose, stack: Indices) -> bool:
    """Whether a mesh holds a connected piece of a part, which has `pose` in the mesh's frame."""
    part, root = forest.parts[index], outer.nodes[outer.parts[mesh].root]
    stack[0], top = part.root, 1
    while top:
        top -= 1
        at = stack[top]
        node = forest.nodes[at]
        point = place(
            pose, point_at(forest.points, part.points + node.first) if node.kind == TRIANGLE else center(node)
        )
        if not node.probe or box_distance(root, point)[0] > (node.radius if node.child else 0.0):
            continue
        if node.child:
            stack[top], stack[top + 1] = at + node.child, at + node.child + 1
            top += 2
            continue
        # Every ray must agree, so that the space in an open bin is free. A link's shell may have a hole.
        hollow, escapes = outer.parts[mesh].hollow, 0
        for ray in range(len(_RAYS)):
            count, winding = _crossings(
                outer, mesh, point, (_RAYS[ray, 0], _RAYS[ray, 1], _RAYS[ray, 2]), stack[DEPTH:]
            )
            escapes += (count if hollow else winding) == 0
            if escapes > hollow:
                break
        if escapes <= hollow:
            return True
    return False


@nested
def contained(space: Space, posture: Array, frames: Array, stack: Indices, found: Indices) -> tuple[int, int]:
    """The first check in which a mesh holds the other solid, and the part or obstacle that it met; else -1."""
    arm = space.arm
    place_bodies(space.kinematics, posture, frames)
    for index in range(len(space.checks)):
        check = space.checks[index]
        part = arm.parts[check.part]
        body = pose_at(frames, part.body)
        others, count, found[0] = arm, 1, check.other
        if check.other == OBSTACLES:
            size = part.radius, part.radius, part.radius
            others, count = space.obstacles, overlapping(space.boxes, place(body, center(part)), size, stack, found)
        for other in found[:count]:
            target = others.parts[other]
            offset = minus(place(body, center(part)), place(pose_at(frames, target.body), center(target)))
            if norm(offset) > part.radius + target.radius or (
                check.other == OBSTACLES and space.ignored[check.part, other]
            ):
                continue
            mine = arm, check.part, compose(body, pose_at(arm.poses, check.part))
            theirs = others, other, compose(pose_at(frames, others.parts[other].body), pose_at(others.poses, other))
            for _ in range(2):
                pose = relative(mine[2], theirs[2])
                if mine[0].parts[mine[1]].is_mesh and holds(mine[0], mine[1], theirs[0], theirs[1], pose, stack):
                    return index, other
                mine, theirs = theirs, mine
    return -1, -1
