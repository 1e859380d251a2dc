"""The topics that move_group listens to. They are subscribed from the start, so that no obstacle is missed."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from moveit_msgs import msg
from rclpy.qos import QoSProfile
from std_msgs.msg import String

from tempopt_ros.ros.gateway import Gateway
from tempopt_ros.ros.lanes import QUEUE, Lane
from tempopt_ros.ros.moveit.scene import Refused, SceneEditor
from tempopt_ros.ros.running import RunningNode, waiting_messages

Edit = Callable[[SceneEditor, Any], Iterable[Refused]]

# It holds a minute of compiling at 60 Hz. Fast DDS takes no more than 5,000, whatever the depth.
SCENE_QUEUE = QoSProfile(depth=4000)


class MoveItTopics:
    """Scene messages wait in their queues until `lane` starts, by when there must be an `editor`."""

    editor: SceneEditor

    def __init__(self, node: RunningNode, gateway: Gateway, lane: Lane, urgent: Lane) -> None:
        self.node, self.gateway, self.lane = node, gateway, lane
        self._edits: dict[Any, Edit] = {}
        self._listen(msg.CollisionObject, self._both_names("collision_object"), SceneEditor.collision_object)
        attached = self._both_names("attached_collision_object")
        self._listen(msg.AttachedCollisionObject, attached, SceneEditor.attached_object)
        self._listen(msg.PlanningScene, self._both_names("planning_scene"), SceneEditor.planning_scene)
        self._listen(msg.PlanningSceneWorld, self._both_names("planning_scene_world"), SceneEditor.world)
        self._listen(msg.PlanningScene, ["monitored_planning_scene"], SceneEditor.monitored_scene)
        for name in self._both_names("trajectory_execution_event"):
            node.create_subscription(String, name, self._on_event, QUEUE, callback_group=urgent)

    def catch_up(self, *received: tuple[int, Edit, Any]) -> None:
        """On the lane: apply all the waiting messages in the order of sending, which spans the topics."""
        waiting = list(received)
        for subscription, edit in self._edits.items():
            taken = [(info["source_timestamp"], edit, message) for message, info in waiting_messages(subscription)]
            if len(taken) >= SCENE_QUEUE.depth - 1:  # it was full, but for one that the lane may have taken
                oldest = min(sent for sent, _, _ in taken)
                waiting.append((oldest, SceneEditor.overflow, subscription.topic_name))
            waiting += taken
        for _, edit, message in sorted(waiting, key=lambda each: each[0]):
            self.apply(edit(self.editor, message))

    def apply(self, edit: Iterable[Refused], answered: bool = False) -> bool:
        refusals = self.editor.apply(edit, answered)
        for refusal in refusals:
            self.gateway.report(refusal)
        return not refusals

    def _both_names(self, topic: str) -> Iterable[str]:
        """pymoveit2 publishes on absolute names even in a namespace, where others use relative ones."""
        return {self.node.resolve_topic_name(name): name for name in (f"/{topic}", topic)}.values()

    def _listen(self, kind: type, names: Iterable[str], edit: Edit) -> None:
        receive = partial(self._receive, edit)
        for name in names:
            subscription = self.node.create_subscription(kind, name, receive, SCENE_QUEUE, callback_group=self.lane)
            self._edits[subscription] = edit

    def _receive(self, edit: Edit, message: Any, info: dict) -> None:
        self.catch_up((info["source_timestamp"], edit, message))

    def _on_event(self, event: String) -> None:
        if event.data == "stop" and not (outcome := self.gateway.stop()).success:
            self.gateway.report(outcome)
