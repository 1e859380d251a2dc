"""`tempopt demo`: a client that has the simulated arm carry a part from a table to a shelf."""

import signal
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from rclpy.action import ActionClient
from tempopt_interfaces.action import Move
from tempopt_interfaces.msg import Goal
from tempopt_interfaces.srv import AttachObject, DetachObject, Plan

from tempopt_ros.collision.scene import Scene
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.scenes import load_scene
from tempopt_ros.model.goals import Payload
from tempopt_ros.model.trajectory import BindingLimit
from tempopt_ros.plots.motions import Motion, figure, save
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import trajectory_from
from tempopt_ros.ros.processes import Processes

SCENE = Path(__file__).with_name("demo_scene.yaml")
PART = "part"
_SETTINGS: dict[str, Any] = {"velocity_scale": 1.0, "acceleration_scale": 1.0, "state_timeout": 5.0, "timeout": 30.0}
_START_UP, _ANSWER = 600.0, 90.0  # s to wait; generous, for slow machines
_REMINDER = 5  # s between signs of life while the planner compiles

_DOWN, _TO_THE_SHELF = [0.0, 1.0, 0.0, 0.0], [-0.5, 0.5, 0.5, 0.5]
_ON_TABLE, _ABOVE_TABLE = [0.5, -0.25, 0.185], [0.5, -0.25, 0.3]
_ON_SHELF, _BEFORE_SHELF = [0.0, 0.63, 0.435], [0.0, 0.5, 0.5]


def run(picture: Path) -> int:
    """Run the demo and save its picture. A failure raises PlanningError. No process is left either way."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with TemporaryFile("w+") as log, Processes(log) as ros:
            _say(f"Starting the planner and the simulated arm, on loopback in ROS domain {ros.domain}.")
            ros.start("planner_node", urdf="demo", scene=SCENE, **_SETTINGS)
            ros.start("simulator_node", urdf="demo")
            arm = _Arm(ros, log)
            _pick_and_place(arm)
    finally:
        signal.signal(signal.SIGTERM, previous)
    save(figure(arm.scene, *arm.motions, title="Pick and place", floor=0.0), picture)
    _say("\nThe simulated drives know the arm's exact model; real ones track less closely.")
    _say(f"Saved {picture}")
    return 0


def _pick_and_place(arm: "_Arm") -> None:
    above_table = Goal(position=_ABOVE_TABLE, orientation=_DOWN)
    before_shelf = Goal(position=_BEFORE_SHELF, orientation=_TO_THE_SHELF)
    _say(f"\n{'move':<8}{'planned in':>12}{'duration':>11}{'tracking error':>17}   optimised via times")
    arm.move("pick", above_table, Goal(position=_ON_TABLE, orientation=_DOWN, line=True))
    arm.grasp()
    arm.move("place", above_table, before_shelf, Goal(position=_ON_SHELF, orientation=_TO_THE_SHELF))
    arm.release()
    arm.move("return", before_shelf, Goal(joints=arm.scene.robot.home.tolist()))


class _Arm:
    """Drives the nodes, and keeps a copy of the scene and the motions for the picture."""

    def __init__(self, ros: Processes, log: IO[str]) -> None:
        self._ros, self._log, node = ros, log, ros.client("tempopt_demo")
        self._mover = ActionClient(node, Move, "tempopt/move")
        self._attach = node.create_client(AttachObject, "tempopt/attach_object")
        self._detach = node.create_client(DetachObject, "tempopt/detach_object")
        self._plan = node.create_client(Plan, "tempopt/plan")
        self.scene = Scene(Robot.demo())
        self._payload: Payload | None = None
        self.motions: list[Motion] = []
        load_scene(SCENE, self.scene)
        self._wait_until_ready()

    def move(self, name: str, *goals: Goal) -> None:
        handle = self._result(self._mover.send_goal_async(Move.Goal(via=goals[:-1], goal=goals[-1])))
        result = _checked(name, self._result(handle.get_result_async()).result)
        limits = tuple(BindingLimit(each.limit, each.joint, each.saving) for each in result.explanation)
        trajectory = replace(trajectory_from(result.trajectory), via_times=tuple(result.via_times), explanation=limits)
        self.motions.append(Motion(trajectory, name, self._payload))
        figures = f"{result.planning_time * 1e3:9.1f} ms{result.duration:9.3f} s{result.tracking_error:13.1e} rad"
        _say(f"{name:<8}{figures}   {', '.join(f'{time:.3f} s' for time in result.via_times)}")

    def grasp(self) -> None:
        _checked("attach", self._result(self._attach.call_async(AttachObject.Request(name=PART))))
        self.scene.attach(PART, posture=self.motions[-1].trajectory.positions[-1])
        held = self.scene.attached[PART].shape
        self._payload = Payload(held.mass, held.position)

    def release(self) -> None:
        _checked("detach", self._result(self._detach.call_async(DetachObject.Request(name=PART))))
        self.scene.detach(PART, self.motions[-1].trajectory.positions[-1])
        self._payload = None

    def _wait_until_ready(self) -> None:
        """Until the planner offers its services and has heard from the arm."""
        probe = Plan.Request(goal=Goal(joints=self.scene.robot.home.tolist()))

        def ready() -> bool:
            offered = all(client.service_is_ready() for client in (self._plan, self._attach, self._detach))
            offered = offered and self._mover.server_is_ready()
            return offered and self._result(self._plan.call_async(probe)).code != Code.STALE_STATE

        began = time.monotonic()
        while not self._wait(ready, _REMINDER):
            if (waited := time.monotonic() - began) > _START_UP:
                raise self._failure(Code.TIMEOUT, f"the nodes were not ready after {waited:.0f} s")
            _say(f"  {waited:3.0f} s: getting ready. The first run compiles the planner, which takes about a minute.")

    def _result(self, future: Any) -> Any:
        if not self._wait(future.done, _ANSWER):
            raise self._failure(Code.TIMEOUT, f"the planner did not answer within {_ANSWER:g} s")
        return future.result()

    def _wait(self, condition: Callable[[], bool], timeout: float) -> bool:
        def met() -> bool:
            if any(child.poll() is not None for child in self._ros.children):
                raise self._failure(Code.INTERNAL_ERROR, "a node has ended")
            return condition()

        return bool(self._ros.wait(met, timeout))

    def _failure(self, code: Code, message: str) -> PlanningError:
        self._log.seek(0)
        return PlanningError(code, f"{message}. The end of the nodes' log:\n{''.join(self._log.readlines()[-20:])}")


def _checked(step: str, result: Any) -> Any:
    if not result.success:
        raise PlanningError(Code(result.code), f"the step '{step}' failed: {result.message}")
    return result


def _say(text: str) -> None:
    print(text, flush=True)
