"""What a teach pendant has beside its stop: ~/pause, ~/resume, and the events of a task as they happen."""

from collections.abc import Callable
from functools import partial

from std_srvs.srv import Trigger
from tempopt_interfaces.msg import TaskEvent

from tempopt_ros.collision.course import moves_gripper
from tempopt_ros.errors import PlanningError
from tempopt_ros.execution.requests import Outcome
from tempopt_ros.model.trajectory import Action
from tempopt_ros.ros.conversions import action_message
from tempopt_ros.ros.gateway import Gateway
from tempopt_ros.ros.lanes import QUEUE
from tempopt_ros.ros.running import RunningNode


class Pendant:
    def __init__(self, node: RunningNode, gateway: Gateway) -> None:
        self._node = node
        self._events = node.create_publisher(TaskEvent, "~/events", QUEUE)  # not latched: a stale grip must not act
        for name, serve in (("~/pause", gateway.pause), ("~/resume", gateway.resume)):
            answer = partial(self._answer, serve)
            node.create_service(Trigger, name, answer, qos_profile=QUEUE, callback_group=gateway.urgent)

    def announce(self, action: Action) -> None:
        self._events.publish(TaskEvent(stamp=self._node.get_clock().now().to_msg(), action=action_message(action)))
        if action.wait and not moves_gripper(action):
            self._node.get_logger().info(f"waiting at '{action.name}' for ~/resume")

    def _answer(self, serve: Callable[[], Outcome], _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        try:
            outcome = serve()
        except PlanningError as error:
            outcome = Outcome.of(error)
        self._node.get_logger().info(outcome.message)
        response.success, response.message = outcome.success, outcome.message
        return response
