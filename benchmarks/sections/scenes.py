"""Planning among obstacles."""

from collections.abc import Iterator
from itertools import product

import coal
import numpy as np
import pinocchio as pin

from benchmarks.measure import OURS, Results, Row, judge, race, timed
from benchmarks.peers.roboplan import Roboplan
from benchmarks.peers.ruckig import Ruckig
from benchmarks.random_scenes import blocked, places, scatter
from benchmarks.reference import FAMILIES, Arm, Problem, Reference, box, points
from benchmarks.sections.pose_goals import misses
from tempopt_ros import Box, Planner, PointCloud

CUBE, BALL = 0.2, 0.005  # m: the side of the ten objects, and the radius of the cloud's points


def obstacles(reference: Reference) -> Iterator[Row]:
    arm, files = reference.arm(), reference.files()
    roboplan, races = Roboplan(arm.referee, files["urdf"], files["srdf"], files["package_dirs"][0]), {}
    planners = {
        "Set-up": lambda problem: arm.set_obstacles(problem["obstacles"]),
        OURS: arm.plan,
        "roboplan": lambda problem: roboplan.plan(*points(problem)),
        "Ruckig": lambda problem: reference.ruckig.move(*points(problem)),
    }
    for family in FAMILIES:
        problems = reference.problems(f"mbm_{family}")
        races[family] = race(problems, planners, lambda problem: roboplan.set_obstacles(problem["obstacles"]))
        judge(reference, arm.referee, *races[family][1:3])
    races["all"] = [Results.joined(parts) for parts in zip(*races.values(), strict=True)]
    reference.plotted["Among obstacles"] = races["all"][1:]
    for family, (set_up, ours, peer, bound) in races.items():
        for result in (ours, peer):
            ratios = {"Time / ours": result.ms() / ours.ms(), "Duration / bound": result.duration_over(bound)}
            extra = {"Set-up, ms": set_up.ms() if result is ours else None}
            yield {"Family": family, "Planner": result.name} | result.row() | ratios | extra


def obstacle_poses(reference: Reference) -> Iterator[Row]:
    arm, races = reference.arm(), {}
    for family in FAMILIES:
        problems = arm.add_poses(reference.problems(f"mbm_{family}"))
        (races[family],) = race(problems, {OURS: arm.plan_to_pose}, lambda p: arm.set_obstacles(p["obstacles"]))
        judge(reference, arm.referee, races[family])
    races["all"] = Results.joined(list(races.values()))
    for family, result in races.items():
        yield {"Family": family} | result.row() | misses(arm, result)


def ur5(reference: Reference) -> Iterator[Row]:
    return _beside_roboplan(reference, "ur5")


def fetch(reference: Reference) -> Iterator[Row]:
    return _beside_roboplan(reference, "fetch")


def _beside_roboplan(reference: Reference, name: str) -> Iterator[Row]:
    arm, files = reference.arm(name), reference.files(name)
    roboplan = Roboplan(arm.referee, files["urdf"], files["srdf"], files["package_dirs"][0])
    ruckig = Ruckig(arm.referee)

    def set_obstacles(problem: Problem) -> None:
        arm.set_obstacles(problem["obstacles"])
        roboplan.set_obstacles(problem["obstacles"])

    planners = {
        f"{OURS}, joint goals": arm.plan,
        f"{OURS}, pose goals": arm.plan_to_pose,
        "roboplan, joint goals": lambda problem: roboplan.plan(*points(problem)),
        "Ruckig": lambda problem: ruckig.move(*points(problem)),
    }
    joint, pose, peer, bound = race(arm.add_poses(reference.among_obstacles(name)), planners, set_obstacles)
    judge(reference, arm.referee, joint, pose)
    for result in (joint, pose, peer):
        times = {"Median / ours": result.ms() / joint.ms(), "p95 / ours": result.ms(95) / joint.ms(95)}
        yield {"Planner": result.name} | result.row() | times | {"Duration / bound": result.duration_over(bound)}


def random_scenes(reference: Reference) -> Iterator[Row]:
    for name, holding in product(("panda", "ur5e", "gen3"), (False, True)):
        arm, random = reference.arm(name), reference.random()
        if holding:
            _hold_a_rod(arm)
        problems = [arm.random_problem(random, obstacles=scatter(random)) for _ in range(reference.count(15))]
        planners = {f"{OURS} on {name}": arm.plan_to_pose}
        (result,) = race(arm.add_poses(problems), planners, lambda p, arm=arm: arm.set_obstacles(p["obstacles"]))
        judge(reference, arm.referee, result)
        yield {"Arm": name, "Holding": "a rod" if holding else "nothing"} | result.row()


def clutter(reference: Reference) -> Iterator[Row]:
    random, robot = reference.random(), (panda := reference.arm()).planner.robot
    centres = places(random, 10)
    cubes = [box([CUBE] * 3, centre) for centre in centres]
    cells = (np.array(list(np.ndindex(5, 5, 4))) + 0.5) / (5, 5, 4) - 0.5
    bricks = [box(CUBE / np.array((5, 5, 4)), centre + CUBE * cell) for centre, cell in product(centres, cells)]
    skin = random.uniform(-1, 1, (10, 10_000, 3))
    cloud = centres[:, None] + (CUBE / 2 - BALL) * skin / np.abs(skin).max(axis=2, keepdims=True)

    def add_cloud(arm: Arm) -> None:
        arm.planner.scene.add("cloud", PointCloud(cloud.reshape(-1, 3), BALL))
        arm.planner.scene.world()

    scenes = {"10 boxes": lambda arm: arm.set_obstacles(cubes), "1,000 boxes": lambda arm: arm.set_obstacles(bricks)}
    scenes["100,000 points"] = add_cloud
    panda.planner.warm_up()
    arms = {name: Arm(Planner(robot), panda.referee) for name in scenes}
    set_ups = [timed(set_up, arms[name])[1] for name, set_up in scenes.items()]
    results = race(blocked(panda, random, cubes, reference.count(30)), {name: arm.plan for name, arm in arms.items()})
    # The cloud rounds the cubes' edges, so it is judged against the cubes that its points lie on.
    inner = [box([CUBE - 2 * BALL] * 3, centre) for centre in centres]
    results[2].problems = [problem | {"obstacles": inner} for problem in results[2].problems]
    judge(reference, panda.referee, *results)
    for result, seconds in zip(results, set_ups, strict=True):
        extra = {"Time / 10 boxes": result.ms() / results[0].ms(), "Set-up, ms": 1000 * seconds}
        yield {"Scene": result.name} | result.row() | extra


def _hold_a_rod(arm: Arm) -> None:
    """Give the planner and the referee a rod across the tool axis, 0.2 m beyond the tip."""
    size, centre, robot, referee = (0.25, 0.03, 0.03), np.array([0, 0, 0.2]), arm.planner.robot, arm.referee
    arm.planner.scene.attach("rod", shape=Box(size, position=centre))
    tip = referee.model.frames[referee.model.getFrameId(robot.tip)]
    placement = tip.placement * pin.SE3(np.eye(3), centre)
    rod = referee.shapes.addGeometryObject(pin.GeometryObject("rod", tip.parentJoint, 0, placement, coal.Box(*size)))
    for link, shape in enumerate(referee.shapes.geometryObjects):
        if shape.parentJoint != tip.parentJoint:
            referee.shapes.addCollisionPair(pin.CollisionPair(link, rod))
