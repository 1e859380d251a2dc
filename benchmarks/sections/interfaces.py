"""Each feature, small and large, as a whole job through the library, the command line and the node."""

import io
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.measure import Row
from benchmarks.reference import Reference
from tempopt_ros import (
    AnyOf,
    AnyOrder,
    Box,
    Follow,
    JointGoal,
    Pick,
    Place,
    Planner,
    PointCloud,
    PoseGoal,
    Robot,
    Tracking,
    Upright,
    cli,
)
from tempopt_ros.collision.shapes import Shape
from tempopt_ros.execution.tracking_options import CAUTIOUS_LAG
from tempopt_ros.files.steps import plain
from tempopt_ros.files.tasks import write_task
from tempopt_ros.ros import Client
from tempopt_ros.ros.processes import Processes

ARM = Robot.demo()
DOWN, LEVEL = (0, 1, 0, 0), (0, 0, 0, 1)
PATIENCE = 120.0  # s
REPEATS = 3
SETTINGS = {"floor": 0.0, "timeout": PATIENCE}
ASIDE = JointGoal(ARM.home + np.eye(len(ARM.home))[0])


@dataclass
class Job:
    goal: Any
    objects: dict[str, Shape] = field(default_factory=dict)
    keywords: dict[str, Any] = field(default_factory=dict)


def _spots(random: np.random.Generator, count: int, **keywords: Any) -> list[PoseGoal]:
    return [
        PoseGoal(spot, DOWN, **keywords) for spot in random.uniform((0.35, -0.2, 0.2), (0.55, 0.2, 0.4), (count, 3))
    ]


def _wall(random: np.random.Generator, count: int) -> np.ndarray:
    return random.uniform((0.7, -1, 0), (0.8, 1, 1), (count, 3))


def _joint_goals(random: np.random.Generator, count: int) -> Job:
    return Job([JointGoal(ARM.home + step) for step in random.uniform(-0.3, 0.3, (count, len(ARM.home)))])


def _lines(random: np.random.Generator, count: int) -> Job:
    return Job(_spots(random, 1) + _spots(random, count, line=True), keywords={"max_tool_speed": 0.5})


def _upright(random: np.random.Generator, count: int) -> Job:
    return Job(_spots(random, 1) + _spots(random, count, constraints=[Upright(0.05)]))


def _contour(random: np.random.Generator, count: int) -> Job:
    (middle,) = _spots(random, 1)
    angles = np.linspace(0, 2 * np.pi, count)
    bead = [PoseGoal(middle.position + 0.05 * np.array([np.cos(a), np.sin(a), 0]), DOWN) for a in angles]
    return Job([bead[0], Follow(bead, speed=0.05)])


def _boxes(random: np.random.Generator, count: int) -> Job:
    return Job(ASIDE, {f"box {i}": Box((0.02,) * 3, position=at) for i, at in enumerate(_wall(random, count))})


def _picks(_: np.random.Generator, count: int) -> Job:
    job = Job([])
    for i in range(count):
        x, y = 0.36 + 0.12 * (i % 2), 0.08 + 0.12 * (i // 2)
        job.objects[f"cube {i}"] = Box((0.04,) * 3, position=(x, -y, 0.12))
        job.goal += [
            Pick(f"cube {i}", [PoseGoal((x, -y, 0.14), DOWN)]),
            Place(f"cube {i}", [PoseGoal((x, y, 0.12), LEVEL)]),
        ]
    return job


JOBS: dict[str, tuple[Callable[[np.random.Generator, int], Job], tuple[int, int]]] = {
    "Joint goals": (_joint_goals, (1, 200)),
    "Pose goals": (lambda random, count: Job(_spots(random, count)), (1, 100)),
    "Lines": (_lines, (1, 50)),
    "Upright moves": (_upright, (1, 20)),
    "Alternatives": (lambda random, count: Job(AnyOf(_spots(random, count))), (2, 200)),
    "Targets in any order": (lambda random, count: Job(AnyOrder(_spots(random, count))), (3, 50)),
    "Poses to follow": (_contour, (20, 2000)),
    "Picks and places": (_picks, (1, 6)),
    "Boxes": (_boxes, (1, 1000)),
    "Points of a cloud": (
        lambda random, count: Job(ASIDE, {"cloud": PointCloud(_wall(random, count))}),
        (1000, 200_000),
    ),
}


def interfaces(reference: Reference) -> Iterator[Row]:
    with Processes(output=subprocess.DEVNULL) as processes, TemporaryDirectory() as folder:
        full_speed = {"velocity_scale": 1.0, "acceleration_scale": 1.0}
        processes.start("planner_node", urdf="demo", tracking="keep", **full_speed, **SETTINGS)
        processes.start("simulator_node", urdf="demo")
        planner = Planner(ARM, tracking=Tracking(CAUTIOUS_LAG), **SETTINGS)
        with Client(timeout=PATIENCE) as client:
            for name, (make, counts) in JOBS.items():
                for count in counts:
                    job = make(reference.random(), count)
                    yield {
                        "Feature": name,
                        "Count": count,
                        "Library, ms": _wall_ms(partial(_through_library, planner, job)),
                        "Command line, ms": _wall_ms(partial(_through_command, _problem_file(Path(folder), job))),
                        "Node, ms": _wall_ms(partial(_through_node, client, job)),
                    }


def _wall_ms(work: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return 1000 * float(np.median(seconds))


def _set_scene(scene: Any, job: Job) -> None:
    with scene.change():
        scene.clear(attached=False)
        for name, shape in job.objects.items():
            scene.add(name, shape)


def _through_library(planner: Planner, job: Job) -> None:
    _set_scene(planner.scene, job)
    planner.plan(ARM.home, job.goal, **job.keywords)


def _through_node(client: Client, job: Job) -> None:
    _set_scene(client.scene, job)
    client.plan(job.goal, start=ARM.home, **job.keywords)


def _through_command(source: Path) -> None:
    with redirect_stdout(io.StringIO()):
        code = cli.main(["plan", str(source), "--no-plot", "-o", str(source.with_name("trajectory.json"))])
    if code:
        raise RuntimeError(f"tempopt plan ended with {code}")


def _problem_file(folder: Path, job: Job) -> Path:
    def entry(shape: Shape) -> dict[str, Any]:
        if not isinstance(shape, PointCloud):
            return plain(shape)
        np.save(folder / "cloud.npy", shape.points)
        return {"type": "point_cloud", "points": "cloud.npy"}

    problem = json.loads(write_task({"goal": job.goal, **job.keywords}))
    problem["start"] = ARM.home.tolist()
    problem["planner"] = SETTINGS | {"tracking": {"lag": CAUTIOUS_LAG}}
    problem["scene"] = {"objects": {name: entry(shape) for name, shape in job.objects.items()}}
    source = folder / "problem.json"
    source.write_text(json.dumps(problem))
    return source
