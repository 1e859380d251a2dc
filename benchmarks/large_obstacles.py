"""The largest obstacles that the node takes, sent from another process, as copying them would hold up our own stop."""

import multiprocessing
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rclpy
import trimesh
from tempopt_interfaces.msg import SceneObject
from tempopt_interfaces.srv import AddObjects

from benchmarks.reference import Reference
from tempopt_ros.arrays import Array
from tempopt_ros.collision.shapes import MAX_POINTS, MAX_TRIANGLES

Route = Callable[[Path], SceneObject]  # makes the obstacle, given a folder for its files
DISCOVERY = 0.5  # s for the node to find a new client, which it cannot answer before


def routes(reference: Reference) -> Iterator[tuple[str, Route]]:
    """They are out of the arm's reach."""
    random, points = reference.random(), reference.count(MAX_POINTS)
    side = int(np.sqrt(reference.count(MAX_TRIANGLES) / 2)) + 1
    sheet = np.c_[2 + np.indices((side, side)).reshape(2, -1).T / side, random.uniform(0, 1e-3, side * side)]
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.add(corners, [0, 1, side, 1, side + 1, side]).reshape(-1, 3)
    yield f"{len(faces):,} triangles", partial(_mesh, sheet, faces)
    yield f"an STL file of {len(faces):,} triangles", partial(_mesh_file, sheet, faces)
    yield f"{points:,} points", partial(_cloud, random.uniform(2, 3, 3 * points))


@contextmanager
def sender(route: Route) -> Iterator[Connection]:
    """For each message on the connection, it adds the obstacle, and replies when the node has."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_send_on_demand, args=(route, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield ours
    finally:
        ours.send(None)
        process.join()


def _send_on_demand(route: Route, orders: Connection) -> None:
    rclpy.init(args=[])
    node = rclpy.create_node("large_obstacles")
    adder = node.create_client(AddObjects, "tempopt/add_objects")
    with TemporaryDirectory() as folder:
        request = AddObjects.Request(objects=[route(Path(folder))])
        adder.wait_for_service()
        time.sleep(DISCOVERY)
        orders.send("ready")
        while orders.recv():
            rclpy.spin_until_future_complete(node, reply := adder.call_async(request))
            assert reply.result().success, reply.result().message
            orders.send("added")
    rclpy.shutdown()


def _mesh(vertices: Array, faces: Array, _: Path) -> SceneObject:
    triangles = array("I", faces.astype("I").tobytes())
    return SceneObject(name="large", type="mesh", vertices=array("d", vertices.tobytes()), triangles=triangles)


def _mesh_file(vertices: Array, faces: Array, folder: Path) -> SceneObject:
    trimesh.Trimesh(vertices, faces, process=False).export(file := folder / "large.stl")
    return SceneObject(name="large", type="mesh", file=str(file))


def _cloud(points: Array, _: Path) -> SceneObject:
    return SceneObject(name="large", type="point_cloud", points=array("d", points.tobytes()))
