"""Judges contact with things that move by dense samples, with SciPy's interpolation and coal."""

import coal
import numpy as np
import oracle
import pinocchio as pin
from contacts import Judge
from scipy.spatial.transform import Rotation, Slerp

from tempopt_ros import Scene


def poses_of(mover, times):
    """From what the user gave, as (times, 4, 4)."""
    poses = np.tile(mover.shape.pose, (len(times), 1, 1))
    if track := mover.track:
        poses[:, :3, 3] = np.transpose([np.interp(times, track.times, axis) for axis in track.positions.T])
        if track.orientations is not None:
            turn = Slerp(track.times, Rotation.from_quat(np.array(track.orientations)))
            poses[:, :3, :3] = turn(np.clip(times, *track.times[[0, -1]])).as_matrix()
    elif mover.velocity is not None:
        poses[:, :3, 3] += np.outer(times - mover.time, mover.velocity)
    return poses


def first_hit(scene, times, postures, margin=0.0):
    """The first of the scene's times at which the arm is within `margin`, and any uncertainty, of something moving."""
    alone, movers = Scene(scene.robot), scene.moving
    for name, (shape, link, _) in scene.attached.items():
        alone.attach(name, link, shape=shape)
    for name, mover in movers.items():
        alone.add(name, mover.shape.moved((0, 0, 0), (0, 0, 0, 1)))
    judge, poses = Judge(alone), {name: poses_of(mover, times) for name, mover in movers.items()}
    shapes = judge.shapes
    for pair in [pin.CollisionPair(each.first, each.second) for each in shapes.collisionPairs]:
        if judge.names[pair.second] not in movers:
            shapes.removeCollisionPair(pair)
    placed = shapes.createData()
    pieces = [(each, each.placement.copy()) for each in shapes.geometryObjects if each.name in movers]
    doubts = [movers[judge.names[pair.second]].uncertainty for pair in shapes.collisionPairs]
    for index, (time, posture) in enumerate(zip(times, postures, strict=True)):
        for piece, mount in pieces:
            piece.placement = pin.SE3(poses[piece.name][index]) * mount
        if not index or any(doubts):
            for request, doubt in zip(placed.collisionRequests, doubts, strict=True):
                grown = doubt and min(doubt.radius + doubt.growth * max(time - doubt.since, 0), doubt.limit)
                request.security_margin = margin + (grown or 0)
        if pin.computeCollisions(judge.model, judge.data, shapes, placed, judge.coupling @ posture, True):
            return time
    return None


def with_rest(trajectory, period=2e-3):
    """The scene's times and the postures, until a second after the end."""
    times = np.arange(0, trajectory.duration + 1, period)
    return trajectory.start_time + times, oracle.curve(trajectory)(np.minimum(times, trajectory.duration))


def assert_safe(planner, trajectory, margin=0.0):
    assert trajectory.tied_to_time
    oracle.assert_within_limits(planner.robot, trajectory)
    assert first_hit(planner.scene, *with_rest(trajectory), margin) is None
    planner.verify(trajectory)


def robots_hit(robot, other, times, postures, other_postures, margin=0.0):
    """The first time at which the solids of two arms are within `margin`."""
    judges, request = [Judge(Scene(each)) for each in (robot, other)], coal.CollisionRequest()
    request.security_margin = margin
    for time, *both in zip(times, postures, other_postures, strict=True):
        solids = []
        for judge, posture in zip(judges, both, strict=True):
            pin.updateGeometryPlacements(judge.model, judge.data, judge.shapes, judge.placed, judge.coupling @ posture)
            pairs = zip(judge.shapes.geometryObjects, judge.placed.oMg, strict=True)
            solids.append([(each.geometry, coal.Transform3s(pose.rotation, pose.translation)) for each, pose in pairs])
        if any(coal.collide(*a, *b, request, coal.CollisionResult()) for a in solids[0] for b in solids[1]):
            return time
    return None
