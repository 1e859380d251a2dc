"""Cells in which boxes are picked and placed, and an account of where each box is that owes nothing to the planner."""

from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise, product

import numpy as np
import oracle
import pinocchio as pin
from contacts import Judge
from scipy.spatial.transform import Rotation

from tempopt_ros import (
    AnyOf,
    Box,
    Cylinder,
    Event,
    Grip,
    JointGoal,
    Pick,
    Place,
    Planner,
    PointCloud,
    PoseGoal,
    Release,
    Robot,
    Scene,
    Shift,
    Tool,
    Upright,
)
from tempopt_ros.planning.search.inverse_kinematics import postures
from tempopt_ros.planning.search.tracing import follow
from tempopt_ros.robot.pose_error import PoseTarget

RESTING = 5e-4  # m by which a held box may press into what it rests on
UR_READY = np.array([0, -1.571, 1.571, -1.571, -1.571, 0])


def suction_cup(length):
    """Its rim is 2 mm short of the tool centre point, which lies on the box."""
    return Tool((0, 0, length), shape=Cylinder(0.02, length - 0.002, position=(0, 0, length / 2 - 0.001)), mass=0.4)


@cache
def with_cup(arm, length):
    return arm.with_tool(suction_cup(length))


def down(yaw=0.0):
    return (Rotation.from_euler("z", yaw) * Rotation.from_euler("y", np.pi)).as_quat()


def turned(yaw):
    return Rotation.from_euler("z", yaw).as_quat()


def placement(shape):
    return pin.XYZQUATToSE3(np.r_[shape.position, shape.orientation])


def link_pose(robot, posture, link):
    data = robot.model.createData()
    pin.framesForwardKinematics(robot.model, data, np.array(posture))
    return data.oMf[robot.model.getFrameId(link, pin.FrameType.BODY)].copy()


@dataclass
class Workcell:
    arm: Robot  # without its cup
    start: np.ndarray
    boxes: dict
    steps: list = field(default_factory=list)
    cup: float = 0.15
    cloud: PointCloud | None = None  # which the planner is given in place of the boxes that it is not to move

    @property
    def tool(self):
        return suction_cup(self.cup)

    @property
    def robot(self):
        return with_cup(self.arm, self.cup) if self.cup else self.arm

    def planner(self, **options):
        planner = Planner(self.robot, **options)
        for name, box in self.boxes.items():
            if not self.cloud or box.mass:
                planner.scene.add(name, box)
        if self.cloud:
            planner.scene.add("cloud", self.cloud)
        return planner

    def history(self, trajectory):
        """(name, box, is held, from, until) for each place of each box. A held box is placed on the arm's tip."""
        now = {name: (box, False, -np.inf) for name, box in self.boxes.items()}
        for time, kind, name in trajectory.events:
            if kind != "event":
                box, is_held, since = now[name]
                assert is_held == (kind == "release")
                yield name, box, is_held, since, time
                tip = link_pose(self.arm, oracle.curve(trajectory)(time), self.arm.tip)
                pose = pin.SE3ToXYZQUAT((tip if is_held else tip.inverse()) * placement(box))
                now[name] = box.moved(pose[:3], pose[3:]), not is_held, time
        yield from ((name, *state, np.inf) for name, state in now.items())

    def at_end(self, trajectory):
        return {name: box for name, box, _, _, until in self.history(trajectory) if until == np.inf}

    def assert_safe(self, trajectory):
        """Limits, torque with each box as a point mass, and contact at every fifth millisecond."""
        oracle.assert_within_limits(self.robot, trajectory)
        history = list(self.history(trajectory))
        for begin, end in pairwise(sorted({0.0, trajectory.duration, *(time for time, _, _ in trajectory.events)})):
            scene = Scene(self.robot)
            for name, box, is_held, since, until in history:
                if since <= begin < until and is_held:
                    scene.attach(name, self.arm.tip, shape=replace(box, size=box.size - 2 * RESTING))
                elif since <= begin < until:
                    scene.add(name, box)
            motion = oracle.sampled(trajectory, begin, end, 5e-3)
            assert Judge(scene).first_touch(motion.q) is None, f"contact between {begin:.3f} and {end:.3f} s"


def pallet(arm, count=24, seed=0):
    """Boxes of 3 kg go from two stacks on a table to layers of 3 x 2 on a pallet, 0 to 2 mm apart."""
    random, size = np.random.default_rng(seed), np.array([0.16, 0.12, 0.08])
    boxes = {
        "table": Box((0.6, 0.45, 0.1), position=(0.1, 0.52, -0.15)),
        "pallet": Box((0.55, 0.35, 0.1), position=(0.1, -0.5, -0.25)),
    }
    steps = []
    for number, (layer, row, column) in enumerate(list(product(range(4), range(2), range(3)))[:count]):
        if row == column == 0:
            gaps = random.choice([0.0, *random.uniform(0, 0.002, 2)], 2)
        name = f"box {number}"
        source = np.array([-0.08 + 0.18 * column, 0.44 + 0.15 * row, -0.06 + 0.08 * (3 - layer)])
        boxes[name] = Box(size, position=source, mass=3.0)
        slot = np.r_[(0.1, -0.56) + (size[:2] + gaps) * (column - 1, row), -0.16 + 0.08 * layer]
        grasps = [PoseGoal(source + np.array([0, 0, 0.04]), down(yaw)) for yaw in (0, np.pi)]
        slots = [PoseGoal(slot, turned(yaw), constraints=[Upright(0.1)]) for yaw in (0, np.pi)]
        steps += [Pick(name, grasps), Place(name, slots)]
    return Workcell(arm, UR_READY, boxes, steps)


def bin_of_parts(arm, seed, points=200_000):
    """One part among others in a bin, all else seen as a cloud. Its 50 grasps lean and spin in every direction."""
    random = np.random.default_rng(seed)
    boxes = {"floor of the bin": Box((0.42, 0.32, 0.01), position=(0.5, -0.25, 0.0))}
    for side in -1, 1:
        boxes[f"end {side}"] = Box((0.01, 0.32, 0.15), position=(0.5 + 0.205 * side, -0.25, 0.08))
        boxes[f"side {side}"] = Box((0.42, 0.01, 0.15), position=(0.5, -0.25 + 0.155 * side, 0.08))
    spots = random.permutation([(0.5 + x, -0.25 + y, 0.03) for x in (-0.13, 0, 0.13) for y in (-0.07, 0.07)])
    parts = [Box((0.05, 0.04, 0.03), position=spot, orientation=turned(random.uniform(-3, 3))) for spot in spots]
    boxes |= {f"part {number}": part for number, part in enumerate(parts[1:])}
    boxes["tray"] = Box((0.3, 0.3, 0.02), position=(0.4, 0.35, 0.05))
    cloud = PointCloud(_surface_points(random, list(boxes.values()), points), 0.003)

    def grasp():
        lean = Rotation.from_rotvec(np.r_[random.uniform(-0.45, 0.45, 2), 0])
        orientation = lean * Rotation.from_quat(down(random.uniform(-np.pi, np.pi)))
        return PoseGoal(spots[0] + np.array([0, 0, 0.025]), orientation.as_quat())

    slot = PoseGoal((0.4, 0.35, 0.085), turned(random.uniform(-3, 3)))
    steps = [Pick("part", [grasp() for _ in range(50)], lift=0.15), Place("part", slot), JointGoal(arm.home)]
    return Workcell(arm, arm.home, boxes | {"part": replace(parts[0], mass=0.3)}, steps, 0.06, cloud)


def _surface_points(random, boxes, count):
    sizes = np.array([box.size for box in boxes])
    areas = (sizes.prod(axis=1)[:, None] / sizes).ravel()  # of the faces across each axis of each box
    owners, axes = np.divmod(random.choice(len(areas), count, p=areas / areas.sum()), 3)
    points = random.uniform(-0.5, 0.5, (count, 3))
    points[np.arange(count), axes] = random.choice([-0.5, 0.5], count)
    poses = np.array([box.pose for box in boxes])[owners]
    return np.einsum("nij,nj->ni", poses[:, :3, :3], points * sizes[owners]) + poses[:, :3, 3]


def random_task(arm, seed):
    """One to three boxes to move among obstacles, of which none is near a way that is known to do it."""
    random = np.random.default_rng(seed)
    while not (cell := _draw_task(arm, random)):
        pass
    return cell


def _draw_task(arm, random):
    robot, start = with_cup(arm, 0.1), UR_READY if len(arm.joint_names) == 6 else arm.home
    cell = Workcell(arm, start, {"table": Box((0.7, 1.4, 0.1), position=(0.55, 0, -0.05))}, cup=0.1)
    count = random.integers(1, 4)
    bearings = random.permutation(np.linspace(-1, 1, 6))[: 2 * count].reshape(count, 2)
    moves, posture = [], start  # each is the name of a box, the way to it, and the way with it
    for number, pair in enumerate(bearings):
        name, size, yaws = f"box {number}", random.uniform(0.03, 0.09, 3), random.uniform(-np.pi / 2, np.pi / 2, 2)
        source, slot = (np.r_[random.uniform(0.45, 0.6) * np.array([np.cos(b), np.sin(b)]), size[2] / 2] for b in pair)
        cell.boxes[name] = Box(size, position=source, orientation=turned(yaws[0]), mass=random.uniform(0, 1))
        height, top = random.uniform(0.1, 0.15), np.array([0, 0, size[2] / 2])
        there = _way_down(robot, posture, source + top, yaws[0], height)
        back = there and _way_down(robot, there[0], slot + top, yaws[1], height)
        if not back:
            return None
        moves.append((name, [posture, *there], [*there[::-1], *back], back[::-1]))
        posture = back[0]
        cell.steps += _steps(
            random, name, PoseGoal(source + top, down(yaws[0])), PoseGoal(slot, turned(yaws[1])), height
        )
    cell.steps.append(JointGoal(start))
    moves.append((None, [posture, start], [], []))
    clutter = {f"obstacle {i}": _obstacle(random) for i in range(6)}
    near = _touched(cell, moves, clutter)
    cell.boxes |= {name: box for name, box in clutter.items() if name not in near}
    return None if near - clutter.keys() else cell


def _obstacle(random):
    bearing, distance = random.uniform(-1.3, 1.3), random.uniform(0.35, 0.8)
    place = distance * np.cos(bearing), distance * np.sin(bearing), random.uniform(0.1, 0.7)
    return Box(random.uniform(0.02, 0.25, 3), position=place, orientation=random.normal(size=4))


def _way_down(robot, near, position, yaw, height):
    """Postures from above a point down to it, or None."""
    rotation = Rotation.from_quat(down(yaw)).as_matrix()
    targets = [PoseTarget(position + np.array([0, 0, z]), rotation) for z in np.linspace(height, 0, 11)]
    above = postures(robot, targets[0], near)
    way = follow(robot, above[0], targets) if len(above) else ()
    return list(way) if len(way) == len(targets) else None


def _steps(random, name, grasp, slot, height):
    """The same job in one of the ways in which it can be written, some with alternatives that cannot be had."""
    buried, far = replace(grasp, orientation=(0, 0, 0, 1)), replace(slot, position=(2.0, 0, 0))
    spun = replace(grasp, orientation=(Rotation.from_quat(grasp.orientation) * Rotation.from_euler("z", 2)).as_quat())
    dwell = random.choice([0.0, 0.2])
    above = replace(grasp, position=grasp.position + np.array([0, 0, height]))
    place = Place(name, [far, slot], height, height, dwell=dwell)
    over = replace(slot, position=slot.position + np.array([0, 0, height]), link=name)
    return [
        [Pick(name, [grasp], height, height), Place(name, [slot], height, height)],
        [Pick(name, [buried, spun, grasp], height, height, dwell=dwell), Event("lifted"), place],
        [above, Shift((0, 0, height), "tool", max_tool_speed=0.2), Grip(name), Shift((0, 0, height)), place],
        [
            Pick(name, grasp, height, height),
            over,
            Shift((0, 0, -height)),
            Release(name, dwell=dwell),
            Shift((0, 0, height)),
        ],
        [AnyOf([[Pick(name, [each], height, height), place] for each in (buried, grasp)]), Event("done", wait=True)],
    ][random.integers(5)]


def _touched(cell, moves, clutter):
    """All that the known way touches, and the clutter that comes within 2 cm of it."""
    robot, touched = cell.robot, set()
    boxes = {name: replace(box, size=box.size - 2 * RESTING) for name, box in cell.boxes.items()}
    boxes |= {name: replace(box, size=box.size + 0.04) for name, box in clutter.items()}

    def sweep(way, held=None):
        scene = Scene(robot)
        for name, box in boxes.items():
            scene.attach(name, shape=box) if name == held else scene.add(name, box)
        judge = Judge(scene)
        for a, b in pairwise(way):
            for posture in np.linspace(a, b, 2 + int(np.abs(b - a).max() / 0.02)):
                for pair in judge.touching(posture):
                    touched.update(pair & clutter.keys() or pair)

    def carry(name, transform):
        pose = pin.SE3ToXYZQUAT(transform * placement(boxes[name]))
        boxes[name] = boxes[name].moved(pose[:3], pose[3:])

    for name, there, carrying, away in moves:
        sweep(there)
        if name:
            carry(name, link_pose(robot, there[-1], robot.tip).inverse())
            sweep(carrying, name)
            carry(name, link_pose(robot, carrying[-1], robot.tip))
            sweep(away)
    return touched
