"""roboplan, in MoveIt's recipe: RRT-Connect, shortcuts, then TOPP-RA on lines with blended corners."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import pinocchio as pin
import yaml
from numpy.typing import ArrayLike
from roboplan import core, rrt, toppra

from benchmarks.peers import Arm, Samples

GROUP = "planned"
TIMEOUT = 5.0  # s, as the planner's
SEED = 1
REACH = 1.0  # rad between tree nodes: a third of the default, which is quicker and gives shorter motions
BLEND = 0.1  # rad, MoveIt's path tolerance


class Roboplan:
    def __init__(self, arm: Arm, urdf: Path, srdf: Path, package_dir: Path) -> None:
        self._joints = list(arm.model.names)[1:]
        self._scene = core.Scene("benchmark", core.loadUrdfSceneDescription(urdf, [package_dir]))
        self._scene.importSrdf(srdf.read_text())
        self._scene.addGroup(GROUP, self._joints)
        rates = zip(self._joints, arm.acceleration.tolist(), arm.jerk.tolist(), strict=True)
        limits = {joint: {"max_acceleration": [a], "max_jerk": [j]} for joint, a, j in rates}
        with NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.safe_dump({"joint_limits": limits}, file)
            self._scene.importJointLimitsFromConfig(core.loadJointLimitsConfig(file.name))
        self._base = [frame.name for frame in arm.model.frames if frame.type == pin.BODY and frame.parentJoint == 0]
        self._timing = toppra.TOPPRAOptions(mode=toppra.SplineFittingMode.LinearBlend, max_blend_deviation=BLEND)
        self._obstacles: list[str] = []

    def set_obstacles(self, obstacles: Iterable[dict]) -> None:
        """Replace the obstacles, which are given as in the problem files."""
        scene = self._scene
        while self._obstacles:
            scene.removeGeometry(self._obstacles.pop())
        for number, obstacle in enumerate(obstacles):
            name, turn = f"obstacle {number}", np.array(obstacle["quaternion_xyzw"])
            pose = pin.XYZQUATToSE3(np.r_[obstacle["position"], turn / np.linalg.norm(turn)]).homogeneous
            if obstacle["type"] == "box":
                add, shape = scene.addBoxGeometry, core.Box(*obstacle["size"])
            else:
                add, shape = scene.addCylinderGeometry, core.Cylinder(obstacle["radius"], obstacle["height"])
            add(name, "universe", shape, np.asfortranarray(pose), np.ones(4))
            scene.setCollisions([(name, other) for other in self._base + self._obstacles], False)
            self._obstacles.append(name)
        search = rrt.RRTOptions(
            GROUP, max_nodes=100_000, max_connection_distance=REACH, max_planning_time=TIMEOUT, rrt_connect=True
        )
        self._search = rrt.RRT(scene, search)
        self._shortener = core.PathShortcutter(scene, core.PathShortcuttingOptions(GROUP, seed=SEED))
        self._timer = toppra.PathParameterizerTOPPRA(scene, GROUP)

    def plan(self, start: ArrayLike, goal: ArrayLike) -> Samples | None:
        self._scene.setRngSeed(SEED)
        self._search.setRngSeed(SEED)
        ends = (core.JointConfiguration(self._joints, np.array(end)) for end in (start, goal))
        try:
            path = self._shortener.shortcut(self._search.plan(*ends))
            motion = self._timer.generate(path, self._timing)
        except RuntimeError:
            return None
        velocities = np.array(motion.velocities)
        velocities[-1] = 0.0  # rounding leaves a little
        return Samples(np.array(motion.times), np.array(motion.positions), velocities, np.array(motion.accelerations))
