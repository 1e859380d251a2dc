"""MoveIt's scene messages, with or without moveit_msgs."""

import numpy as np
import pytest

pytest.importorskip("tempopt_interfaces", reason="needs ROS 2 and tempopt_interfaces")

from geometry_msgs.msg import Point
from moveit_messages import ADD, APPEND, BOX, CYLINDER, MOVE, QUARTER, REMOVE, SPHERE, ball, body, msg, pose, solid
from sensor_msgs.msg import JointState
from shape_msgs import msg as shape_msgs
from shape_msgs.msg import SolidPrimitive
from std_msgs.msg import Header

from tempopt_ros.collision import shapes
from tempopt_ros.collision.scene import Scene
from tempopt_ros.collision.shapes import PointCloud, Sphere
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.moveit import settings
from tempopt_ros.ros.moveit.scene import SceneEditor

DEMO = Robot.demo()
AT_HOME = JointState(name=DEMO.joint_names, position=DEMO.home.tolist())
NOWHERE = Header(frame_id="nowhere")


class Cell:
    """A scene that takes messages as from the topics. One that is sent by the editor's own names must be accepted."""

    def __init__(self):
        self.scene, self.stale = Scene(DEMO), False
        self.editor = SceneEditor(
            self.scene, lambda frame, _=None: DEMO.pose(DEMO.home, frame or DEMO.root), self.posture
        )

    def posture(self):
        if self.stale:
            raise PlanningError(Code.STALE_STATE, "no joint states")
        return DEMO.home

    def send(self, message):
        kinds = {"id": "collision_object", "object": "attached_object", "world": "planning_scene", "octomap": "world"}
        (kind,) = (kind for field, kind in kinds.items() if hasattr(message, field))
        return self.editor.apply(getattr(self.editor, kind)(message))

    def __getattr__(self, kind):
        def accepted(message):
            assert self.editor.apply(getattr(self.editor, kind)(message)) == []

        return accepted

    def assert_blocked(self, name):
        with pytest.raises(PlanningError, match=f"lacks '{name}'"):
            self.scene.world()


@pytest.fixture
def cell():
    return Cell()


def centres(shape):
    return np.round([piece.position for piece in shape.pieces()], 6).tolist()


def test_shapes_are_placed_by_frame_pose_and_shape_pose_and_move_as_one(cell):
    shapes = {"primitives": [solid(CYLINDER, 0.5, 0.1), solid(BOX, 1, 2, 3)], "primitive_poses": [pose((1, 0, 0))]}
    cell.collision_object(body(header=Header(frame_id="link1"), pose=pose((2, 0, 0), QUARTER), **shapes))
    cylinder, _ = cell.scene.objects["thing"].pieces()
    assert (cylinder.height, cylinder.radius) == (0.5, 0.1)
    assert centres(cell.scene.objects["thing"]) == [[2, 1, 0.15], [2, 0, 0.15]]
    cell.collision_object(ball(position=(2, 0, 1.15), operation=APPEND))
    cell.collision_object(body(operation=MOVE, pose=pose((5, 0, 0))))
    assert centres(cell.scene.objects["thing"]) == [[6, 0, 0], [5, 0, 0], [5, 0, 1]]

    cell.collision_object(body(primitives=[solid(SPHERE, 1)], primitive_poses=[pose((3, 0, 0))]))
    cell.collision_object(body(operation=MOVE, pose=pose((5, 0, 0))))
    assert centres(cell.scene.objects["thing"]) == [[5, 0, 0]]
    cell.collision_object(body("", REMOVE))
    assert not cell.scene.objects


@pytest.mark.parametrize("sign", [2.0, -2.0])
def test_a_plane_leaves_the_arms_side_free(cell, sign):
    cell.collision_object(body(planes=[shape_msgs.Plane(coef=[0.0, sign, 0.0, -0.3 * sign])]))
    world, pan = cell.scene.world(), np.eye(7)[0]
    assert not world.contact(DEMO.home) and world.contact(DEMO.home + 1.5 * pan).other == "thing"


def test_attaching_takes_the_world_object_and_detaching_puts_it_back(cell):
    cell.collision_object(ball())
    held = msg.AttachedCollisionObject(link_name="hand", object=body(), touch_links=["link5"], weight=0.4)
    cell.attached_object(held)
    cell.attached_object(msg.AttachedCollisionObject(link_name="link3", object=ball("other", (0, 0, 0.1))))
    shape, link, touch = cell.scene.attached["thing"]
    assert (shape.mass, link, touch, cell.scene.objects) == (0.4, "hand", {"link5"}, {})
    cell.attached_object(msg.AttachedCollisionObject(link_name="hand", object=body("", REMOVE)))
    assert centres(cell.scene.objects["thing"]) == [[1, 0, 0]] and centres(cell.scene.attached["other"].shape) == [
        [0, 0, 0.1]
    ]


def test_a_scene_that_is_read_and_written_back_keeps_its_shapes_and_its_clouds(cell):
    corners = [Point(x=3.0), Point(y=3.0), Point(z=3.0)]
    mesh = shape_msgs.Mesh(vertices=corners, triangles=[shape_msgs.MeshTriangle(vertex_indices=[0, 1, 2])])
    shapes = {"primitives": [solid(CYLINDER, 0.5, 0.1), solid(BOX, 1, 2, 3)], "meshes": [mesh]}
    cell.collision_object(body(pose=pose((4, 0, 0), QUARTER), primitive_poses=[pose((1, 0, 0))], **shapes))
    cell.collision_object(body("wall", planes=[shape_msgs.Plane(coef=[1.0, 0.0, 0.0, 2.0])]))
    cell.attached_object(msg.AttachedCollisionObject(object=ball("held", (0, 0, 0.1)), weight=0.3))
    cell.scene.add("scan", PointCloud([[2, 2, 2]]))
    before, scene = cell.scene.objects, msg.PlanningScene()
    cell.editor.describe(scene, msg)
    cell.planning_scene(msg.PlanningScene(is_diff=True, world=msg.PlanningSceneWorld(collision_objects=[ball("x")])))
    assert len(cell.scene.objects) == 4

    cell.planning_scene(scene)
    assert {name: centres(shape) for name, shape in cell.scene.objects.items()} == {
        name: centres(shape) for name, shape in before.items()
    }
    cylinder, box, _ = cell.scene.objects["thing"].pieces()
    assert (cylinder.height, list(box.size), cell.scene.attached["held"].shape.mass) == (0.5, [1, 2, 3], 0.3)
    cell.planning_scene(msg.PlanningScene(robot_state=msg.RobotState(joint_state=AT_HOME)))
    assert list(cell.scene.objects) == ["scan"] and not cell.scene.attached


def diff(*objects, **fields):
    return msg.PlanningScene(is_diff=True, world=msg.PlanningSceneWorld(collision_objects=list(objects)), **fields)


def with_octomap():
    scene = diff()
    scene.world.octomap.octomap.data = [1]
    return scene


def with_rows(*rows, names=("hand", "thing"), **defaults):
    values = [msg.AllowedCollisionEntry(enabled=list(map(bool, row))) for row in rows]
    fields = {"entry_names": list(names), "entry_values": values, **defaults}
    return diff(allowed_collision_matrix=msg.AllowedCollisionMatrix(**fields))


@pytest.mark.parametrize(
    ("scene", "word"),
    [
        (diff(body()), "no shapes"),
        (diff(body(primitives=[solid(BOX, 1, 1)])), "3 dimensions"),
        (diff(body(primitives=[solid(SolidPrimitive.PRISM, 1)])), "not supported"),
        (diff(body(primitives=[solid(SPHERE, 1)], primitive_poses=[pose(), pose()])), "2 poses"),
        (diff(body(planes=[shape_msgs.Plane()])), "direction"),
        (diff(body(meshes=[shape_msgs.Mesh()])), "vertices"),
        (diff(body(header=Header(frame_id="nowhere"), primitives=[solid(SPHERE, 1)])), "nowhere"),
        (diff(body(operation=MOVE)), "unknown object"),
        (diff(body(operation=REMOVE)), "unknown object"),
        (diff(ball(operation=b"\7")), "operation"),
        (diff(link_padding=[msg.LinkPadding(link_name="hand", padding=0.6)]), "padding"),
        (with_rows([0, 1]), "a row and a column for each"),
        (with_rows([0, 1], [1]), "a row and a column for each"),
        (with_rows([0, 1], [1, 0], names=["hand", "hand"]), "distinct names"),
        (with_rows([0, 1], [0, 0]), "both allows and forbids 'hand' with 'thing'"),
        (with_rows([0, 1], [1, 0], default_entry_names=["hand"]), "one default value"),
        (with_rows(names=map(str, range(2001))), "2001"),
        (with_octomap(), "octomap"),
    ],
)
def test_a_scene_that_cannot_be_modelled_is_refused(cell, scene, word):
    (refusal,) = cell.editor.apply(cell.editor.planning_scene(scene), answered=True)
    assert word in refusal.message and not cell.scene.objects and not cell.scene.unreadable


def held(message, link="hand", **fields):
    return msg.AttachedCollisionObject(link_name=link, object=message, **fields)


def holding(*bodies, **fields):
    return diff(robot_state=msg.RobotState(attached_collision_objects=list(bodies), **fields))


def prism(name="thing", operation=ADD):
    return body(name, operation, primitives=[solid(SolidPrimitive.PRISM, 1)])


def matrix(first, second, allowed):
    rows = [msg.AllowedCollisionEntry(enabled=row) for row in ([False, allowed], [allowed, False])]
    return diff(allowed_collision_matrix=msg.AllowedCollisionMatrix(entry_names=[first, second], entry_values=rows))


def padding(**links):
    return diff(link_padding=[msg.LinkPadding(link_name=name, padding=value) for name, value in links.items()])


def scaling(scale):
    return diff(link_scale=[msg.LinkScale(link_name="hand", scale=scale)])


def without_octomap():
    scene = diff()
    scene.world.octomap.octomap.id = "OcTree"
    return scene


def test_a_move_takes_the_poses_of_the_shapes_too(cell):
    cell.collision_object(body(primitives=[solid(SPHERE, 0.1)], primitive_poses=[pose((3, 0, 0))]))
    cell.collision_object(body(operation=MOVE, primitive_poses=[pose((0, 4, 0))]))
    assert centres(cell.scene.objects["thing"]) == [[0, 4, 0]]

    shapes = [solid(SolidPrimitive.CONE, 0.2, 0.1), solid(BOX, 1, 1, 1)]
    cell.collision_object(body(primitives=shapes, planes=[shape_msgs.Plane(coef=[0.0, 0.0, 2.0, 2.0])]))
    poses = {"primitive_poses": [pose((1, 0, 0)), pose((0, 2, 0))], "plane_poses": [pose((0, 0, -0.5))]}
    cell.collision_object(body(operation=MOVE, pose=pose((5, 0, 0), QUARTER), **poses))
    expected = [[5, 1, 0], [3, 0, 0], [5, 0, -1.5]]
    assert centres(cell.scene.objects["thing"]) == expected

    scene = msg.PlanningScene()
    cell.editor.describe(scene, msg)
    (read,) = scene.world.collision_objects
    read.operation = MOVE
    cell.collision_object(read)
    assert centres(cell.scene.objects["thing"]) == expected


def test_a_plane_that_moves_past_the_arm_still_leaves_it_free(cell):
    cell.collision_object(body(pose=pose((0, 2, 0)), planes=[shape_msgs.Plane(coef=[0.0, 1.0, 0.0, 0.0])]))
    cell.collision_object(body(operation=MOVE, pose=pose((0, -0.3, 0))))
    world = cell.scene.world()
    assert not world.contact(DEMO.home) and world.contact(DEMO.home - 1.5 * np.eye(7)[0]).other == "thing"


def test_attached_objects_are_replaced_only_by_a_whole_robot_state(cell):
    cell.attached_object(held(ball("tool")))
    cell.planning_scene(holding(held(ball("part"))))
    cell.planning_scene(holding(held(ball("bolt")), joint_state=AT_HOME, is_diff=True))
    cell.planning_scene(msg.PlanningScene())
    assert list(cell.scene.attached) == ["tool", "part", "bolt"]
    cell.planning_scene(holding(held(ball("nut")), joint_state=AT_HOME))
    assert list(cell.scene.attached) == ["nut"] and not cell.scene.objects


@pytest.mark.parametrize("answered", [False, True])
def test_removing_an_absent_object_neither_stops_the_rest_of_a_diff_nor_planning(cell, answered):
    message = diff(ball("table"), body("absent", REMOVE), ball("shelf"))
    (refusal,) = cell.editor.apply(cell.editor.planning_scene(message), answered)
    assert "absent" in refusal.message and list(cell.scene.objects) == ["table", "shelf"] and cell.scene.world()


def test_a_whole_scene_that_is_answered_keeps_the_old_copy_of_what_it_refuses(cell):
    cell.planning_scene(diff(ball(), ball("gone")))
    whole = msg.PlanningScene(world=msg.PlanningSceneWorld(collision_objects=[prism(), ball("new")]))
    assert cell.editor.apply(cell.editor.planning_scene(whole), answered=True)
    assert list(cell.scene.objects) == ["thing", "new"] and not cell.scene.unreadable


GONE, MOVED = body(operation=REMOVE), body(operation=MOVE, pose=pose((2, 0, 0)))
TAKEN, RELEASED = held(body()), held(body(operation=REMOVE))
EMPTY, BARE = msg.PlanningSceneWorld(), msg.PlanningScene(robot_state=msg.RobotState(joint_state=AT_HOME))
FRESH = [[ball()], [GONE], [body("", REMOVE)], [EMPTY], [BARE], [held(ball())]]
LOSSES = {  # the name, messages of which the last is refused, those that must not help, and each way to mend it
    "frame": ("thing", [body(header=NOWHERE, primitives=[solid(SPHERE, 1)])], [MOVED, TAKEN], FRESH),
    "shape": ("thing", [prism()], [ball(operation=APPEND), ball("other"), body("other", REMOVE)], FRESH),
    "replacement": ("thing", [ball(), prism()], [MOVED, TAKEN, ball(operation=APPEND)], FRESH),
    "append": ("thing", [ball(), prism(operation=APPEND)], [MOVED, ball(operation=APPEND)], FRESH),
    "operation": ("thing", [ball(operation=b"\7")], [], FRESH),
    "no id": ("", [ball("")], [ball()], [[body("", REMOVE)]]),
    "move": ("thing", [ball(), body(operation=MOVE, header=NOWHERE)], [TAKEN], [*FRESH, [MOVED]]),
    "move's poses": ("thing", [ball(), body(operation=MOVE, mesh_poses=[pose()] * 2)], [], [[MOVED]]),
    "move of a stranger": ("thing", [MOVED], [MOVED], FRESH),
    "in a diff": ("thing", [diff(prism(), ball("other"))], [diff()], FRESH),
    "in a world": ("thing", [ball(), msg.PlanningSceneWorld(collision_objects=[prism()])], [MOVED], FRESH),
    "attached": (
        "thing",
        [held(prism())],
        [EMPTY, body("", REMOVE), TAKEN],
        [[held(ball())], [GONE], [BARE], [RELEASED, GONE], [held(body("", REMOVE)), EMPTY]],
    ),
    "detached": ("thing", [held(ball()), held(prism())], [GONE, RELEASED, MOVED], [[RELEASED, GONE], [held(ball())]]),
    "picked up": ("thing", [ball(), held(body(), "claw")], [MOVED, EMPTY], [[TAKEN], [RELEASED], [GONE]]),
    "put down": ("thing", [held(ball()), held(GONE, "link3")], [EMPTY], [[RELEASED], [BARE]]),
    "held already": ("thing", [held(ball()), ball()], [], [[GONE], [EMPTY], [RELEASED, ball()]]),
    "octomap": (
        "<octomap>",
        [with_octomap()],
        [diff(), body("", REMOVE)],
        [[without_octomap()], [EMPTY], [BARE], [body("<octomap>", REMOVE)]],
    ),
    "padding": (
        "<link_padding>",
        [padding(hand=0.6, link3=np.nan)],
        [padding(hand=0.0), diff(), EMPTY],
        [[padding(hand=0.0), padding(link3=0.0)], [BARE], [body("<link_padding>", REMOVE)]],
    ),
    "scale": ("<link_scale>", [scaling(1.1)], [padding(hand=0.0)], [[scaling(1.0)], [BARE]]),
    "matrix": (
        "<allowed_collision_matrix>",
        [matrix("link1", "link2", False)],
        [diff(), EMPTY],
        [[matrix("link1", "link2", True)], [BARE]],
    ),
}


@pytest.mark.parametrize(("name", "messages", "useless", "remedies"), LOSSES.values(), ids=LOSSES)
def test_nothing_is_planned_after_a_loss_until_it_is_mended(name, messages, useless, remedies):
    def after_the_loss():
        cell = Cell()
        assert [bool(cell.send(message)) for message in messages] == [False] * (len(messages) - 1) + [True]
        cell.assert_blocked(name)
        cell.editor.describe(msg.PlanningScene(), msg)
        return cell

    cell = after_the_loss()
    for message in useless:
        cell.send(message)
        cell.assert_blocked(name)
    cell.scene.remove(name)
    assert not cell.scene.unreadable
    for remedy in remedies:
        cell = after_the_loss()
        assert not any(map(cell.send, remedy)) and not cell.scene.unreadable


def test_a_pick_that_failed_for_lack_of_joint_states_can_be_sent_again(cell):
    cell.collision_object(ball())
    cell.stale = True
    assert cell.send(TAKEN)[0].code == "stale_state"
    cell.assert_blocked("thing")
    cell.stale = False
    cell.attached_object(TAKEN)
    assert list(cell.scene.attached) == ["thing"] and not cell.scene.unreadable


def test_a_setting_that_asks_for_less_care_does_not_stop_planning(cell):
    cell.planning_scene(padding(hand=-0.01))
    assert not cell.scene.unreadable


def test_the_largest_link_padding_becomes_the_scenes(cell):
    steps = [padding(hand=0.01, link3=0.03), diff(), padding(link3=0.0), padding(link2=0.02)]
    for message, expected in zip(steps, (0.03, 0.03, 0.01, 0.02), strict=True):
        assert not cell.send(message) and cell.scene.padding == expected
    cell.editor.describe(described := msg.PlanningScene(), msg)
    assert not cell.send(described) and cell.scene.padding == 0.02
    assert not cell.send(BARE) and cell.scene.padding == 0


def test_the_matrix_that_clients_read_is_the_srdfs(cell):
    scene = msg.PlanningScene()
    cell.editor.describe(scene, msg)
    names, rows = scene.allowed_collision_matrix.entry_names, scene.allowed_collision_matrix.entry_values
    allowed = {frozenset((names[i], names[j])) for i, j in np.argwhere([row.enabled for row in rows])}
    assert allowed == DEMO.disabled_pairs


def on(link, name="thing"):
    """A ball that only that link touches, with the arm at home."""
    offset = {"left_finger": (0, 0, 0.05), "link4": (0, 0, 0)}[link]
    return name, Sphere(0.008, position=DEMO.pose(DEMO.home, link)[:3] @ (*offset, 1))


def touched(cell, floor=None):
    contact = cell.scene.world(floor).contact(DEMO.home)
    return contact and contact[:2]


def defaults(**values):
    return {"default_entry_names": list(values), "default_entry_values": list(values.values())}


def test_a_matrix_allows_just_its_pairs_until_another_replaces_it(cell):
    cell.scene.add(*on("left_finger"))
    cell.planning_scene(matrix("right_finger", "thing", True))
    assert touched(cell) == ("left_finger", "thing")
    cell.planning_scene(matrix("thing", "left_finger", True))
    cell.planning_scene(diff())
    assert touched(cell) is None
    cell.scene.add(*on("link4"))
    assert touched(cell)[1] == "thing"
    cell.scene.add(*on("left_finger"))
    cell.planning_scene(matrix("hand", "other", True))
    assert touched(cell) == ("left_finger", "thing")


def test_an_entry_outranks_defaults_and_a_default_that_forbids_outranks_one_that_allows(cell):
    cell.scene.add(*on("left_finger"))
    cell.planning_scene(with_rows(names=[], **defaults(thing=True)))
    assert touched(cell) is None
    cell.planning_scene(with_rows([0], names=["hand"], **defaults(thing=True, left_finger=False)))
    assert touched(cell)
    cell.planning_scene(with_rows([0, 0], [0, 0], names=["left_finger", "thing"], **defaults(thing=True)))
    assert touched(cell)
    cell.planning_scene(with_rows([0, 1], [1, 0], names=["left_finger", "thing"], **defaults(thing=False)))
    assert touched(cell) is None


def test_no_default_lets_a_link_through_the_floor(cell):
    cell.planning_scene(with_rows(names=[], **defaults(**dict.fromkeys(DEMO.links, True))))
    assert touched(cell, floor=0.5)[1] == "floor"


def test_a_held_object_may_be_allowed_to_touch_a_link_or_an_obstacle(cell):
    name, ball = on("link4")
    cell.scene.add(name, ball)
    cell.scene.attach(name, posture=DEMO.home)
    cell.scene.add("table", ball)
    cell.planning_scene(with_rows(names=[], **defaults(table=True)))
    assert "thing" in touched(cell) and "table" not in touched(cell)
    cell.planning_scene(with_rows(names=[], **defaults(link3=True, link4=True, link5=True)))
    assert touched(cell) is None


def test_an_object_that_is_removed_takes_its_entries_with_it(cell):
    cell.scene.add(*on("left_finger"))
    cell.planning_scene(matrix("thing", "left_finger", True))
    cell.collision_object(body("thing", REMOVE))
    cell.scene.add(*on("left_finger"))
    assert touched(cell)


def test_the_scene_that_clients_read_can_be_sent_back_unchanged(cell):
    cell.scene.add(*on("left_finger"))
    cell.planning_scene(with_rows([0, 1], [1, 0], names=["left_finger", "thing"], **defaults(other=True)))
    scene, before = msg.PlanningScene(), cell.scene.allowed
    cell.editor.describe(scene, msg)
    cell.planning_scene(BARE)
    assert not cell.scene.allowed
    cell.planning_scene(scene)
    assert cell.scene.allowed == before and touched(cell) is None


def test_a_request_s_diff_may_allow_collisions_and_nothing_else(cell):
    allowed = settings.allowed_for_request(matrix("hand", "thing", True), msg.PlanningScene(), cell.scene)
    assert allowed.pairs == {("hand", "thing"): True} and not cell.scene.allowed
    assert settings.allowed_for_request(diff(), msg.PlanningScene(), cell.scene) is None
    for other in diff(ball()), padding(hand=0.1), matrix("link1", "link2", False):
        with pytest.raises(PlanningError, match=r"only have allowed collisions|SRDF"):
            settings.allowed_for_request(other, msg.PlanningScene(), cell.scene)


def test_another_servers_scene_adds_to_ours_and_takes_only_its_own_away(cell):
    cell.scene.add("from a file", Sphere(0.1, position=(2, 0, 0)))
    cell.collision_object(ball("earlier"))
    cell.send(prism("unread"))
    cell.monitored_scene(BARE)
    cell.monitored_scene(diff(ball("by its service"), body("absent", REMOVE)))
    cell.editor.share(True)
    cell.collision_object(ball("to both"))
    assert list(cell.scene.objects) == ["from a file", "earlier", "by its service", "to both"]
    cell.world(EMPTY)
    assert list(cell.scene.objects) == ["from a file", "earlier"] and list(cell.scene.unreadable) == ["unread"]


def test_lost_messages_stop_all_planning_until_the_scene_is_cleared(cell):
    (refusal,) = cell.editor.apply(cell.editor.overflow("/collision_object"))
    assert "/collision_object" in refusal.message
    cell.collision_object(ball("later"))
    cell.assert_blocked("<lost_messages>")
    cell.collision_object(body("", REMOVE))
    assert not cell.scene.unreadable


def test_another_server_that_comes_during_a_monitored_scene_is_not_forgotten(cell):
    message = msg.PlanningScene(is_diff=True)
    message.world.collision_objects = [body("shapeless")]
    edit = cell.editor.monitored_scene(message)
    next(edit)
    cell.editor.share(True)
    list(edit)
    cell.scene.add("ours", Sphere(0.1, position=(2, 0, 0)))
    cell.collision_object(body("", REMOVE))
    assert "ours" in cell.scene


def test_the_size_of_the_scenes_message_is_known_beforehand(cell):
    cell.scene.add("sheet", shapes.Mesh(np.eye(3), [(0, 1, 2), (2, 1, 0)]))
    cell.scene.attach("ball", shape=Sphere(0.01))
    assert cell.editor.message_count() == (1 + 3 + 2) + 1
