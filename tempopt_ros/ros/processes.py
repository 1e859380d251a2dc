"""Runs the nodes as child processes on loopback, in a ROS domain of their own, so that they cannot reach a robot."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import IO, Any, Self

_DOMAINS = range(30, 100)  # clear of the low numbers that people choose, and of Linux's ephemeral ports
_WAYS_OUT = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "RMW_IMPLEMENTATION",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "CYCLONEDDS_URI",
)


class Processes:
    """A context in which this process's environment names the private domain. Leaving it ends the children."""

    def __init__(self, output: IO | int | None = None) -> None:
        """`output` takes the children's logs; by default they go where ours do."""
        self.children: list[subprocess.Popen] = []
        self.executor: Any = None
        self._output, self._cleanup = output, ExitStack()

    def __enter__(self) -> Self:
        self.domain, claim = _claim_domain()
        self._cleanup.enter_context(claim)
        private = {"ROS_DOMAIN_ID": str(self.domain), "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
        private["ROS_LOG_DIR"] = self._cleanup.enter_context(TemporaryDirectory())  # the home may be read-only
        for name, value in (dict.fromkeys(_WAYS_OUT) | private).items():
            self._cleanup.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            for child in reversed(self.children):
                self.stop(child)

    def start(
        self, executable: str, namespace: str = "", config: os.PathLike | None = None, **parameters: object
    ) -> subprocess.Popen:
        """Start `planner_node` or `simulator_node`. `config` is a parameter file."""
        command = [sys.executable, "-m", f"tempopt_ros.ros.{executable}", "--ros-args"]
        if namespace:
            command += ["-r", f"__ns:=/{namespace.lstrip('/')}"]
        if config:
            command += ["--params-file", os.fspath(config)]
        for name, value in parameters.items():
            command += ["-p", f"{name}:={json.dumps(value, default=_plain, ensure_ascii=False)}"]
        self.children.append(subprocess.Popen(command, stdout=self._output, stderr=self._output))
        return self.children[-1]

    def stop(self, child: subprocess.Popen) -> int:
        """Interrupt a child, and return its exit code."""
        child.send_signal(signal.SIGINT)
        try:
            return child.wait(15)
        except subprocess.TimeoutExpired:
            child.kill()
            return child.wait()

    def client(self, name: str = "client", namespace: str = "") -> Any:
        """A node in this process, which `wait` spins."""
        import rclpy  # only here, so that starting children needs no ROS in this process
        from rclpy.executors import SingleThreadedExecutor

        if self.executor is None:
            context = rclpy.Context()
            rclpy.init(args=[], context=context, domain_id=self.domain)
            self._cleanup.callback(context.try_shutdown)
            self.executor = SingleThreadedExecutor(context=context)
            self._cleanup.callback(self.executor.shutdown)
        node = rclpy.create_node(name, context=self.executor.context, namespace=namespace)
        self._cleanup.callback(node.destroy_node)
        self.executor.add_node(node)
        return node

    def wait(self, condition: Callable[[], Any], timeout: float) -> Any:
        """Spin the clients until the condition gives something true, and return that; or None after the timeout."""
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            if time.monotonic() > deadline:
                return None
            self.executor.spin_once(timeout_sec=0.02)
        return result


def _claim_domain() -> tuple[int, socket.socket]:
    """A domain with no participant on this machine, and a socket on one of its spare ports that keeps it ours."""
    for domain in random.SystemRandom().sample(_DOMAINS, len(_DOMAINS)):
        ports, claim = 7400 + 250 * domain, socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", ports + 9))
            with socket.socket(type=socket.SOCK_DGRAM) as first_participant:
                first_participant.bind(("127.0.0.1", ports + 10))
            return domain, claim
        except OSError:
            claim.close()
    raise RuntimeError("every private ROS domain is in use")


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _plain(value: Any) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()
