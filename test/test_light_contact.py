"""Contact that a motion starts in, or that a goal allows. Depths are judged from the corners of a held cube."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import oracle
import pytest
from contacts import Judge, arm, box_mesh, farthest_point
from scipy.spatial.transform import Rotation

from tempopt_ros import Box, Compound, JointGoal, Planner, PlanningError, PointCloud, PoseGoal, Robot, Sphere
from tempopt_ros.collision.scene import Scene
from tempopt_ros.model.trajectory import Trajectory

ROBOT = Robot.demo()
DOWN = (0.0, 1.0, 0.0, 0.0)
GRASP = np.array([0.45, 0.0, 0.25])
HALF = 0.025  # of the cube
MIDDLE = GRASP - (0, 0, 0.03)
BOTTOM = MIDDLE[2] - HALF
START = Planner(ROBOT).plan(ROBOT.home, PoseGoal(GRASP, DOWN, position_tolerance=1e-6)).positions[-1]
MM = 0.001


def table(kind, depth):
    """With its top that far above the cube's bottom."""
    top = BOTTOM + depth
    grid = np.mgrid[0.3:0.6:0.002, -0.15:0.15:0.002, 0:1].reshape(3, -1).T
    return {
        "box": lambda: Box((0.4, 0.6, 0.1), position=(0.5, 0, top - 0.05)),
        "foil": lambda: Box((0.4, 0.6, 1e-4), position=(0.5, 0, top - 5e-5)),
        "mesh": lambda: box_mesh((0.4, 0.6, 0.1), position=(0.5, 0, top - 0.05)),
        "tray": lambda: box_mesh((0.4, 0.6, 0.02), lid=False, position=(0.5, 0, top + 0.01)),
        "cloud": lambda: PointCloud(grid, 0.005, position=(0, 0, top - 0.005)),
        "ball": lambda: Sphere(0.1, position=(0.45, 0, top - 0.1)),
    }[kind]()


def corner(kind, depth):
    """A floor and a wall at +x, as two obstacles or as one bin, and the cube that deep in both."""
    wall, floor = MIDDLE[0] + HALF - depth, BOTTOM + depth
    if kind == "bin":
        return box_mesh((0.2, 0.4, 0.03), lid=False, position=(wall - 0.1, 0, floor + 0.015))
    return Compound([table("box", depth), Box((0.02, 0.4, 0.03), position=(wall + 0.01, 0, floor + 0.015))])


def holding(obstacle, scene=None):
    scene = scene or Scene(ROBOT)
    scene.add("table", obstacle)
    scene.add("cube", Box((2 * HALF,) * 3, position=MIDDLE))
    scene.attach("cube", posture=START)
    return scene


def moved(*offsets):
    """The tool's straight moves through some offsets from the grasp, in mm, by Newton's method."""
    corners = GRASP + MM * np.array([(0, 0, 0), *offsets])
    points = np.concatenate([np.linspace(a, b, 40)[1:] for a, b in pairwise(corners)])
    postures, upright = [START], ROBOT.pose(START)[:3, :3]

    def error(posture, point):
        pose = ROBOT.pose(posture)
        return np.r_[pose[:3, 3] - point, Rotation.from_matrix(pose[:3, :3] @ upright.T).as_rotvec()]

    for point in points:
        posture = postures[-1]
        slopes = np.array([error(posture + step, point) - error(posture, point) for step in 1e-6 * np.eye(7)]).T / 1e-6
        for _ in range(4):
            posture = posture - np.linalg.pinv(slopes) @ error(posture, point)
        postures.append(posture)
    still = np.zeros((len(postures), 7))
    return Trajectory(ROBOT.joint_names, np.arange(len(postures)) / 39, np.array(postures), still, still)


KINDS = ["box", "foil", "mesh", "tray", "cloud", "ball"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("depth", [0.6, 3, 5])
def test_light_contact_may_be_left_but_not_deepened(kind, depth):
    plain = holding(table(kind, depth * MM)).world()
    world = plain.leaving(START)
    assert plain.contact(START)[:2] == ("cube", "table") and world.contact(START) is None
    assert world.first_contact(moved((0, 0, 50))) is None
    assert world.first_contact(moved((10, 10, 0), (10, 10, 30))) is None
    pressed = world.first_contact(moved((0, 0, -1)))
    assert pressed[:2] == ("cube", "table") and pressed.time < 0.15
    assert f"starts {depth:.1f} mm deep" in world.remark(pressed)
    assert world.first_contact(moved((0, 0, -90))).time < 0.1  # nor through it


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("depth", [5.3, 12])
def test_deeper_contact_stays_contact_and_is_measured(kind, depth):
    world = holding(table(kind, depth * MM)).world().leaving(START)
    assert f"({depth:.1f} mm deep)" in world.remark(world.contact(START), START)
    assert world.first_contact(moved((0, 0, 50))).time == 0


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_what_has_left_an_obstacle_may_not_come_back_to_it(kind):
    world = holding(table(kind, 3 * MM)).world().leaving(START)
    back = world.first_contact(moved((0, 0, 20), (0, 40, 2), (0, 40, 20)))
    assert back[:2] == ("cube", "table") and back.time == pytest.approx(1 + 17 / 18, abs=0.02)
    assert world.first_contact(moved((0, 0, 20), (0, 40, 3))) is None  # it is set down


@pytest.mark.parametrize("kind", ["boxes", "bin"])
def test_a_corner_is_left_along_its_walls(kind):
    world = holding(corner(kind, 3 * MM)).world().leaving(START)
    for free in (0, 0, 60), (-30, 0, 0), (0, 40, 0), (-20, 20, 20):
        assert world.first_contact(moved(free)) is None
    for deeper in (0.5, 0, 5), (-5, 0, -0.5):
        assert world.first_contact(moved(deeper))


def test_sliding_along_a_bin_s_floor_does_not_excuse_its_wall():
    world = holding(table("tray", 3 * MM)).world().leaving(START)
    assert world.first_contact(moved((-130, 0, 0))).time == pytest.approx(125 / 130, abs=0.01)


def test_the_allowance_is_for_that_part_and_that_obstacle_alone():
    scene = holding(table("box", 3 * MM))
    scene.add("chip", Box((0.01, 0.01, 0.01), position=(0.45, 0.04, BOTTOM - 0.004)))
    assert scene.world().leaving(START).first_contact(moved((0, 20, 0)))[:2] == ("cube", "chip")


@pytest.mark.parametrize("seed", range(4))
def test_a_link_s_depth_in_a_slanted_wall_is_measured(seed):
    random = np.random.default_rng(seed)
    normal = np.r_[random.uniform(-0.5, 0.5, 2), 1.0]
    normal /= np.linalg.norm(normal)
    scene, depth = Scene(ROBOT), random.uniform(1, 4.9) * MM
    scene.add("wall", Box((0.2, 0.2, 0.02), **slab(farthest_finger_corner(-normal) + depth * normal, normal)))
    world = scene.world().leaving(START)
    assert world.first_contact(moved(30 * normal)) is None
    assert f"starts {depth / MM:.1f} mm" in world.remark(world.first_contact(moved(-0.2 * normal)))


def farthest_finger_corner(way):
    signs = np.c_[2 * np.array(list(np.ndindex(2, 2, 2))) - 1]
    fingers = [solid for solid in ROBOT.solids if "finger" in solid.link]
    poses = [ROBOT.pose(START, solid.link) @ solid.placement for solid in fingers]
    corners = np.concatenate([signs * fingers[0].geometry.halfSide @ pose[:3, :3].T + pose[:3, 3] for pose in poses])
    return corners[(corners @ way).argmax()]


def slab(point, normal):
    return {
        "position": point - 0.01 * normal,
        "orientation": Rotation.align_vectors([normal], [(0, 0, 1)])[0].as_quat(),
    }


def test_fingers_leave_what_they_press_on_from_both_sides():
    scene = Scene(ROBOT)
    scene.add("part", Box((0.05, 0.084, 0.06), position=GRASP - (0, 0, 0.01)))  # the fingers are 0.08 m apart
    world = scene.world().leaving(START)
    assert world.first_contact(moved((0, 0, 60))) is None
    assert world.first_contact(moved((0, 0.5, 0))) and world.first_contact(moved((0, -0.5, 0)))


def test_what_is_named_may_be_left_from_any_depth_but_only_by_the_tool():
    plain = holding(table("mesh", 12 * MM)).world()
    world = plain.leaving(START, ["table"])
    assert world.first_contact(moved((0, 0, 50))) is None
    assert world.first_contact(moved((0, 0, -1)))
    assert plain.leaving(START, ["other"]).contact(START)
    scene = Scene(ROBOT)
    scene.add("lump", Sphere(0.03, position=ROBOT.pose(START, "link4")[:3, 3]))
    assert scene.world().leaving(START, ["lump"]).contact(START) and scene.world().touching(["lump"]).contact(START)


def test_the_tool_and_its_load_may_touch_what_is_named():
    scene = holding(table("box", 40 * MM))
    scene.add("other", Box((0.1, 0.1, 0.1), position=(0.45, 0.2, 0.25)))
    plain = scene.world()
    world = plain.touching(["table"])
    assert world is plain.touching({"table"}) and plain.touching([]) is plain and plain.contact(START)
    assert world.first_contact(moved((0, 0, -10))) is None
    assert world.first_contact(moved((0, 150, 0))).other == "other"
    assert world.clearances(START[None], 0.05)[0][0, 6] > 0.05 > 0 > plain.clearances(START[None], 0.05)[0][0, 6]


def test_a_world_that_touches_nothing_is_left_as_it_is():
    world = holding(table("box", -1 * MM)).world()
    assert world.leaving(START) is world


@pytest.mark.parametrize("kind", ["box", "tray"])
def test_clearances_lead_out_of_the_contact_and_have_true_gradients(kind):
    plain = holding(table(kind, 4 * MM)).world()
    world, postures = plain.leaving(START), moved((0, 0, 20)).positions[::8]
    distances, gradients = world.clearances(postures, 0.1)
    assert (np.diff(distances[:, 6]) > 0).all()
    for joint, step in enumerate(1e-7 * np.eye(7)):
        change = world.clearances(postures + step, 0.1)[0][:, 6] - world.clearances(postures - step, 0.1)[0][:, 6]
        assert change / 2e-7 == pytest.approx(gradients[:, 6, joint], abs=1e-4)
    far = moved((0, 200, 20)).positions[-1:]
    assert np.array_equal(world.clearances(far, 0.1)[0], plain.clearances(far, 0.1)[0])


def test_a_cloud_is_not_copied_when_an_object_beside_it_is_gripped_and_released():
    scene = Scene(ROBOT)
    scene.add("bin", box_mesh((0.1, 0.1, 0.1), position=MIDDLE - (0, 0, 0.05)))
    scene.add("cloud", table("cloud", -0.1))
    nodes = scene.world().between([]).obstacles.nodes
    scene.attach("bin", posture=START)
    assert scene.world().between([]).obstacles.nodes is nodes and scene.world().contact(START) is None
    scene.detach("bin", aside := moved((0, 200, 0)).positions[-1])
    assert scene.world().between([]).obstacles.nodes is nodes and scene.world().contact(START) is None
    assert scene.world().contact(aside) is None
    assert scene.world().contact(moved((0, 200, -40)).positions[-1]).other == "bin"


def cube_corners(posture):
    carried = ROBOT.pose(posture) @ np.linalg.inv(ROBOT.pose(START))
    return (MIDDLE + HALF * (2 * np.array(list(np.ndindex(2, 2, 2))) - 1)) @ carried[:3, :3].T + carried[:3, 3]


GOALS = {
    "line": PoseGoal(GRASP + np.array([0, 0, 0.1]), DOWN, line=True),
    "slide": PoseGoal(GRASP + np.array([0, 0.05, 0]), DOWN, line=True),
    "swing": JointGoal({"joint1": 1.5}),
    "over the wall": PoseGoal(GRASP + np.array([0.12, 0, 0.05]), DOWN),
}


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("kind", ["boxes", "bin"])
def test_the_planner_leaves_a_corner_and_can_stop_on_the_way(kind, goal):
    planner = Planner(ROBOT)
    holding(corner(kind, 3 * MM), planner.scene)
    motion = planner.plan(START, GOALS[goal])
    planner.verify(motion)
    assert not any(planner.stop(motion, time).notes for time in (0.01, 0.03, 0.06, 0.1))
    corners = np.array([cube_corners(posture) for posture in oracle.sampled(motion, 0, 0.15, 1e-3).q])
    assert corners[..., 2].min() > BOTTOM - 0.1 * MM
    assert corners[corners[..., 2] < BOTTOM + 0.03][:, 0].max() < MIDDLE[0] + HALF + 0.1 * MM


def test_the_planner_and_the_verifier_refuse_with_the_depth():
    planner = Planner(ROBOT)
    holding(table("cloud", 2 * MM), planner.scene)
    with pytest.raises(PlanningError, match=r"at the goal, cube touches table \(.*it starts 2\.0 mm deep"):
        planner.plan(START, JointGoal(moved((0, 0, -1)).positions[-1]))
    with pytest.raises(PlanningError, match=r"cube touches table at .* starts 2\.0 mm deep"):
        planner.verify(replace(back := moved((0, 0, 20), (0, 30, 0)), times=20 * back.times))
    planner.scene.add("table", table("cloud", 7 * MM))
    with pytest.raises(PlanningError, match=r"at the start, cube touches table \(7\.0 mm deep\)"):
        planner.plan(START, GOALS["line"])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["demo", "fr3", "ur5e"])
def test_an_arm_that_leans_on_a_wall_gets_away_and_never_leans_harder(request, name, seed):
    robot, random = arm(request, name), np.random.default_rng(seed)
    home = np.array([0, -1.571, 1.571, -1.571, -1.571, 0]) if name == "ur5e" else robot.home
    start = home + random.uniform(-0.3, 0.3, len(home))
    outward = robot.pose(start)[:3, 3] * (1, 1, 0) + (0, 0, random.uniform(0, 0.5))
    outward /= np.linalg.norm(outward)
    depth = random.uniform(0.5, 4.9) * MM
    surface = farthest_point(robot, start, outward) - depth * outward
    planner, shape = Planner(robot), box_mesh if seed % 2 else Box
    planner.scene.add("wall", shape((3.0, 3.0, 0.02), **slab(surface, -outward)))
    assert Judge(planner.scene).touching(start)
    motion = planner.plan(start, JointGoal(start + 2.3 * np.eye(len(home))[0] * (-1) ** (seed // 2)))
    postures = oracle.sampled(motion, 0, motion.duration, 4e-3).q
    depths = np.array([(farthest_point(robot, posture, outward) - surface) @ outward for posture in postures])
    assert depths.max() < depth + 0.1 * MM
    assert depths[np.argmax(depths < -3 * MM) :].max() < 0
