"""What the clients ask of the node, and do to the controller."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, TwistStamped
from rcl_interfaces.srv import SetParameters
from rclpy.action import ActionClient
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from rclpy.serialization import serialize_message
from std_srvs.srv import Trigger
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import Goal, SceneObject, Status
from tempopt_interfaces.srv import AddObjects, Plan, RemoveObjects

from benchmarks.stress.judge import PILLAR, History
from tempopt_ros import Robot
from tempopt_ros.ros.conversions import nanoseconds

ROBOT = Robot.demo()
DEEP = QoSProfile(depth=1000)
DOWN = [0.0, 1.0, 0.0, 0.0]
BALLS = "ball 1", "ball 2", "ball 3"
CUBE_PLACES = (0.5, -0.25, 0.03), (0.5, 0.1, 0.03)
STREAM_LENGTH, STREAM_RATE = 15, 30.0  # messages, and Hz
DISTURBANCE = 0.02, 0.5  # s for which a pause or a halt lasts
CONTROLLER_FAULTS = {"controller_state": ("inactive", "active"), "speed_scaling": (0.0, 1.0)}  # disturbed, and usual
SERVICES = {
    "tempopt/plan": Plan,
    "tempopt/stop": Trigger,
    "tempopt/pause": Trigger,
    "tempopt/resume": Trigger,
    "tempopt/add_objects": AddObjects,
    "tempopt/remove_objects": RemoveObjects,
    "tempopt/set_parameters": SetParameters,
    "simulator/set_parameters": SetParameters,
}

Answer = Callable[[str], None]


class Client:
    """Each public method makes one request, and later calls `answer` with the code of its one answer."""

    def __init__(self, node: Any, random: np.random.Generator, history: History) -> None:
        self.random, self._node, self._history = random, node, history
        self._awaited: dict[int, Answer] = {}
        self._mover = ActionClient(
            node, Move, "tempopt/move", goal_service_qos_profile=DEEP, result_service_qos_profile=DEEP
        )
        self._services = {name: node.create_client(kind, name, qos_profile=DEEP) for name, kind in SERVICES.items()}
        self._twists = node.create_publisher(TwistStamped, "tempopt/twist", 10)
        self._goals = node.create_publisher(PoseStamped, "tempopt/goal_pose", DEEP)
        self._statuses = node.create_subscription(Status, "tempopt/status", self._on_status, DEEP)

    def connected(self) -> bool:
        topics = self._goals.get_subscription_count() and self._statuses.get_publisher_count()
        return topics and self._mover.server_is_ready() and all(s.service_is_ready() for s in self._services.values())

    def plan(self, answer: Answer) -> None:
        def planned(reply: Any) -> None:
            if reply.result().success:
                self._history.planned.append(serialize_message(reply.result().trajectory))
            answer(reply.result().code)

        self._services["tempopt/plan"].call_async(Plan.Request(**self._request())).add_done_callback(planned)

    def move(self, answer: Answer) -> None:
        self._move(Move.Goal(**self._request(), queue=self.random.random() < 0.2), answer)

    def pick_and_place(self, answer: Answer) -> None:
        """The cube is put back first, wherever an earlier task has left it."""
        source, slot = self.random.permutation(CUBE_PLACES).tolist()
        steps = [
            {"pick": "cube", "grasps": [{"position": source, "orientation": DOWN}], "dwell": 0.1},
            {"event": "lifted"},
            {"place": "cube", "poses": [{"position": slot}]},
        ]
        cube = SceneObject(name="cube", type="box", size=[0.04] * 3, position=source, mass=0.3)
        task = Move.Goal(task=json.dumps({"goal": steps}))
        put_back = partial(self._call, "tempopt/add_objects", lambda _: self._move(task, answer), objects=[cube])
        self._call("tempopt/remove_objects", lambda _: put_back(), names=["cube"])

    def _move(self, goal: Move.Goal, answer: Answer) -> None:
        cancel_at = self.random.choice([0, 3, np.inf], p=[0.15, 0.15, 0.7])  # counted in feedback messages
        seen: list[Any] = []

        def cancel_if_due(feedback: Any = None) -> None:
            seen.append(feedback)
            if len(seen) == cancel_at + 1 and sent.done():
                sent.result().cancel_goal_async()

        def accepted(_: Any) -> None:
            sent.result().get_result_async().add_done_callback(lambda ended: answer(ended.result().result.code))
            cancel_if_due()

        sent = self._mover.send_goal_async(goal, cancel_if_due)
        sent.add_done_callback(accepted)

    def publish_goal(self, answer: Answer) -> None:
        place = self._place() if self.random.random() < 0.8 else self.random.choice([np.nan, 5.0, 0.0], 3)
        self._publish(place, answer)

    def stream_goals(self, answer: Answer) -> None:
        """The answer is the last of those to its goals."""
        places = self._place() + np.outer(np.arange(STREAM_LENGTH) / STREAM_RATE, self.random.normal(0, 0.1, 3))
        codes: list[str] = []

        def answered(code: str) -> None:
            codes.append(code)
            if len(codes) == len(places):
                answer(code)

        self._in_turn(1 / STREAM_RATE, [partial(self._publish, place, answered) for place in places])

    def jog(self, answer: Answer) -> None:
        """Twists have no answer. The first is zero, as a stream must begin anew after a stop."""
        twist = TwistStamped()
        twist.twist.linear.x, twist.twist.linear.y, twist.twist.linear.z = self.random.normal(0, 0.3, 3).tolist()
        sends = [partial(self._twists.publish, each) for each in (TwistStamped(), *[twist] * STREAM_LENGTH)]
        self._in_turn(1 / STREAM_RATE, [*sends, partial(answer, "ok")])

    def stop(self, answer: Answer) -> None:
        self._call("tempopt/stop", answer)

    def pause(self, answer: Answer) -> None:
        resume = partial(self._call, "tempopt/resume", answer)
        self._call("tempopt/pause", lambda _: self._in_turn(self.random.uniform(*DISTURBANCE), [resume]))

    def override_speed(self, answer: Answer) -> None:
        self._set("tempopt", "speed_override", float(self.random.choice([0.3, 0.7, 1.0, 1.0, 1.0])), answer)

    def disturb_controller(self, answer: Answer) -> None:
        """It halts or pauses for a while."""
        name, (disturbed, usual) = list(CONTROLLER_FAULTS.items())[self.random.integers(len(CONTROLLER_FAULTS))]
        self._change_controller(name, disturbed, lambda _: None)
        self._in_turn(self.random.uniform(*DISTURBANCE), [partial(self._change_controller, name, usual, answer)])

    def restore_controller(self, answer: Answer) -> None:
        self._set("simulator", "controller_state", "active", answer)

    def _change_controller(self, name: str, value: Any, answer: Answer) -> None:
        asked = time.time()

        def changed(code: str) -> None:
            self._history.disturbances.append((asked, time.time()))
            answer(code)

        self._set("simulator", name, value, changed)

    def leave_only_the_pillar(self, answer: Answer) -> None:
        changes = [self._history.ask(name) for name in BALLS]

        def replaced(code: str) -> None:
            for change in changes:
                self._history.answered(change)
            answer(code)

        pillar = SceneObject(name="pillar", type="box", **PILLAR)
        self._call("tempopt/add_objects", replaced, objects=[pillar], replace_all=True)

    def change_scene(self, answer: Answer) -> None:
        name, radius = str(self.random.choice(BALLS)), float(self.random.choice([0.02, 0.04, 0.06, -1.0]))
        ball = SceneObject(name=name, type="sphere", radius=radius, position=self._place())
        change, adds = self._history.ask(name), self.random.random() < 0.6

        def changed(code: str) -> None:
            self._history.answered(change, ball if adds and code == "ok" else None)
            answer(code)

        if adds:
            self._call("tempopt/add_objects", changed, objects=[ball])
        else:
            self._call("tempopt/remove_objects", changed, names=[name])

    def _call(self, service: str, answer: Answer, **fields: Any) -> None:
        reply = self._services[service].call_async(SERVICES[service].Request(**fields))
        reply.add_done_callback(lambda _: answer(getattr(reply.result(), "code", "ok")))

    def _set(self, node: str, name: str, value: Any, answer: Answer) -> None:
        self._call(f"{node}/set_parameters", answer, parameters=[Parameter(name, value=value).to_parameter_msg()])

    def _publish(self, place: Sequence[float], answer: Answer) -> None:
        x, y, z = map(float, place)
        goal = PoseStamped(pose=Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(y=1.0, w=0.0)))
        goal.header.stamp = self._node.get_clock().now().to_msg()
        self._awaited[nanoseconds(goal.header.stamp)] = answer
        self._goals.publish(goal)

    def _in_turn(self, period: float, steps: list[Callable[[], None]]) -> None:
        def take_one() -> None:
            steps.pop(0)()
            if not steps:
                self._node.destroy_timer(timer)

        timer = self._node.create_timer(period, take_one)

    def _on_status(self, status: Status) -> None:
        if status.code and (answer := self._awaited.pop(nanoseconds(status.goal_stamp), None)):
            answer(status.code)

    def _place(self) -> list[float]:
        return self.random.uniform((0.25, -0.4, 0.2), (0.55, 0.4, 0.55)).tolist()

    def _goal(self) -> Goal:
        if self.random.random() < 0.5:
            return Goal(joints=ROBOT.home + self.random.uniform(-0.35, 0.35, 7))
        return Goal(position=self._place(), orientation=DOWN * int(self.random.integers(2)))

    def _request(self) -> dict[str, Any]:
        goal, kind = self._goal(), self.random.random()
        good = [{}, {}, {"via": [self._goal()]}, {"payload_mass": 1.0}, {"duration": 3.0}, {"max_tool_speed": 0.5}]
        impossible = [{"goal": Goal(position=[2.0, 0.0, 0.0])}, {"duration": 0.01}, {"payload_mass": 900.0}]
        impossible += [{"goal": Goal(position=PILLAR["position"])}, {"goal": Goal(joints=[9.0] * 7)}]
        malformed = [{"goal": Goal()}, {"goal": Goal(joints=[np.nan] * 7)}, {"goal": Goal(joints=[0.0])}]
        malformed += [{"goal": Goal(position=[0.4] * 3, frame="nowhere")}, {"velocity_scale": -1.0}, {"any_of": [goal]}]
        choices = good if kind < 0.7 else impossible if kind < 0.85 else malformed
        return {"goal": goal, "timeout": 1.0, **choices[self.random.integers(len(choices))]}
