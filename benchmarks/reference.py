"""The reference folder: its robots, its problems, and the referee that judges every trajectory."""

import importlib.util
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pinocchio as pin

from benchmarks.demo_referee import DemoReferee
from tempopt_ros import Box, Cylinder, JointGoal, Planner, PoseGoal, Robot, Scene, Sphere, Trajectory
from tempopt_ros.arrays import Array

ROOT = Path(__file__).parents[1]
QUICK_SHARE = 10
FAMILIES = ("bookshelf_small", "bookshelf_tall", "bookshelf_thin", "box", "cage", "table_pick", "table_under_pick")
TIPS = {"ur5": "tool0", "fetch": "gripper_link", "baxter": ("left_gripper", "right_gripper")}  # of the robots in bench/

Problem = dict[str, Any]  # as in the problem files: id, start, goal, and perhaps vias or obstacles


def _module(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass
class Arm:
    planner: Planner
    referee: Any

    def plan(self, problem: Problem) -> Trajectory:
        """To the problem's joint goal, through its via points."""
        via = [JointGoal(posture) for posture in problem.get("vias", ())]
        return self.planner.plan(problem["start"], JointGoal(problem["goal"]), via)

    def plan_to_pose(self, problem: Problem) -> Trajectory:
        """To the pose that `add_poses` gave the problem."""
        return self.planner.plan(problem["start"], PoseGoal(*problem["pose"]))

    def pose(self, posture: Array) -> tuple[Array, Array]:
        """The tip's position and quaternion, by the referee's kinematics."""
        pose = pin.SE3ToXYZQUAT(self.referee.pose(posture, self.planner.robot.tip))
        return pose[:3], pose[3:]

    def add_poses(self, problems: Sequence[Problem]) -> list[Problem]:
        return [problem | {"pose": self.pose(problem["goal"])} for problem in problems]

    def set_obstacles(self, obstacles: Sequence[dict]) -> None:
        """Replace them, and do all the work that the next plan would otherwise do for them."""
        scene = self.planner.scene
        scene.clear(attached=False)
        for number, obstacle in enumerate(obstacles):
            keys = dict(obstacle)
            kind = {"box": Box, "cylinder": Cylinder, "sphere": Sphere}[keys.pop("type")]
            velocity = keys.pop("velocity", None)
            scene.add(f"obstacle {number}", kind(orientation=keys.pop("quaternion_xyzw"), **keys), velocity)
        scene.world()

    def random_problem(self, random: np.random.Generator, vias: int = 0, obstacles: Sequence[dict] = ()) -> Problem:
        """Free postures, drawn evenly from the joints' ranges but within one turn about zero.

        Further out, a UR's shoulder can be shut in between its limit and its base. The referee's meshes are hollow, so
        the planner is asked too whether one link lies inside another.
        """
        referee, alone, postures = self.referee, Scene(self.planner.robot).world(), []
        roomy = referee.upper - referee.lower > 2 * np.pi
        lower, upper = np.where(roomy, [[-np.pi], [np.pi]], [referee.lower, referee.upper])
        while len(postures) < vias + 2:
            posture = random.uniform(lower, upper)
            if referee.first_contact([posture], obstacles) is None and not alone.contact(posture):
                postures.append(posture)
        return {"start": postures[0], "vias": postures[1:-1], "goal": postures[-1], "obstacles": obstacles}


@dataclass
class Reference:
    folder: Path  # which the sections in WITHOUT_FOLDER do not read
    quick: bool = False
    seed: int = 0
    faults: list[str] = field(default_factory=list)  # of the planner's trajectories, over the whole run
    plotted: dict[str, dict[str, Any]] = field(default_factory=dict)  # the results of each planner, by problem set

    @cached_property
    def judge(self) -> ModuleType:
        return _module(self.folder / "referee.py")

    @cached_property
    def ruckig(self) -> Any:
        """For the Panda."""
        from benchmarks.peers.ruckig import Ruckig

        return Ruckig(self.judge.benchmark_panda())

    def count(self, full: int) -> int:
        """How many problems to use."""
        return max(full // QUICK_SHARE, 3) if self.quick else full

    def random(self) -> np.random.Generator:
        """A new generator, so that a section's problems do not depend on which others run."""
        return np.random.default_rng(self.seed)

    def problems(self, name: str) -> list[Problem]:
        problems = json.loads((self.folder / "bench" / "problems" / f"{name}.json").read_text())
        return problems[: self.count(len(problems))]

    def among_obstacles(self, arm: str) -> list[Problem]:
        """MotionBenchMaker's problems for the Panda or one of TIPS."""
        if arm == "panda":
            return [problem for family in FAMILIES for problem in self.problems(f"mbm_{family}")]
        problems = json.loads((self.folder / "bench" / arm / "problems.json").read_text())
        return problems[:: QUICK_SHARE if self.quick else 1]

    def files(self, arm: str = "panda") -> dict[str, Any]:
        """The keywords of `Robot.from_urdf`, for one of TIPS or from the list that the tests keep."""
        if arm in TIPS:
            folder = self.folder / "bench" / arm
            described = {"urdf": folder / f"{arm}.urdf", "tip": TIPS[arm], "srdf": folder / f"{arm}.srdf"}
            return described | {"limits": folder / "joint_limits.yaml", "package_dirs": [folder]}
        return _module(ROOT / "test" / "arms.py").vendor_files(self.folder, arm)

    def arm(self, name: str = "panda") -> Arm:
        """Vendors' URDFs give no acceleration or jerk, so their referees are told the limits that the planner read."""
        if name == "demo":
            return Arm(Planner(Robot.demo()), DemoReferee())
        files = self.files(name)
        robot = Robot.from_urdf(**files)
        if name == "panda":
            return Arm(Planner(robot), self.judge.benchmark_panda())
        if name in TIPS:
            return Arm(Planner(robot), self.judge.benchmark_robot(name))
        rates = {kind: getattr(robot.limits, kind) for kind in ("velocity", "acceleration", "jerk")}
        places = {"srdf": files["srdf"], "package_dir": files["package_dirs"][0]}
        return Arm(Planner(robot), self.judge.Referee(files["urdf"], robot.joint_names, **places, **rates))


def points(problem: Problem) -> Array:
    return np.array([problem["start"], *problem.get("vias", ()), problem["goal"]])


def box(size: Sequence[float], position: Sequence[float], quaternion: Sequence[float] = (0, 0, 0, 1)) -> dict:
    """An obstacle as the problem files write it."""
    return {"type": "box", "size": size, "position": position, "quaternion_xyzw": quaternion}
