"""Takes messages as rclpy does, but gives warning of a large one before it holds up the other threads.

rclpy keeps the GIL while it takes a message, which is tenths of a second for a large mesh or cloud, and cannot tell the
size beforehand. Here the two steps are apart: rcl fills a C message without the GIL, and only then is that converted.
"""

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_bool, c_char_p, c_int64, c_void_p, py_object
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.service import Service
from rclpy.subscription import Subscription

LARGE = 0.01  # s of processor time in rcl; converting the message keeps the GIL for about as long

_rcl = ctypes.CDLL(rclpy_implementation.__file__)  # which links to rcl. A call through CDLL releases the GIL.
_NOTHING_WAITING = 401, 601  # RCL_RET_SUBSCRIPTION_TAKE_FAILED and RCL_RET_SERVICE_TAKE_FAILED
_Header = c_int64 * 32  # ample room for an rmw_request_id_t, or an rmw_message_info_t, which begins with two stamps
_capsule_address = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class Intake:
    """`before_large` is called on the taking thread, which waits for it."""

    def __init__(self, before_large: Callable[[], None]) -> None:
        self._before_large = before_large

    def take_message(self, subscription: Subscription) -> tuple[Any, dict] | None:
        """The next message, if there is one, and the middleware's stamps on it."""
        handle, info = c_void_p(subscription.handle.pointer), _Header()
        message = self._take(subscription.msg_type, lambda buffer: _rcl.rcl_take(handle, buffer, info, None))
        return None if message is None else (message, {"source_timestamp": info[0], "received_timestamp": info[1]})

    def serve_request(self, service: Service) -> None:
        """Answer the next request, if there is one. The service's callback must not be a coroutine."""
        kind: Any = service.srv_type
        handle, sender = c_void_p(service.handle.pointer), _Header()
        request = self._take(kind.Request, lambda buffer: _rcl.rcl_take_request(handle, sender, buffer))
        if request is None:
            return
        response = service.callback(request, kind.Response())
        with _c_message(kind.Response) as buffer:
            PYFUNCTYPE(c_bool, py_object, c_void_p)(_address(kind.Response._CONVERT_FROM_PY))(response, buffer)
            _check(_rcl.rcl_send_response(handle, sender, buffer), f"answer on {service.srv_name}")

    def _take(self, kind: Any, fill: Callable[[c_void_p], int]) -> Any:
        with _c_message(kind) as buffer:
            began = time.thread_time()
            if (code := fill(buffer)) in _NOTHING_WAITING:
                return None
            _check(code, f"take a {kind.__name__}")
            if time.thread_time() - began > LARGE:
                self._before_large()
            return PYFUNCTYPE(py_object, c_void_p)(_address(kind._CONVERT_TO_PY))(buffer)


@contextmanager
def _c_message(kind: Any) -> Iterator[c_void_p]:
    buffer = c_void_p(CFUNCTYPE(c_void_p)(_address(kind._CREATE_ROS_MESSAGE))())
    try:
        yield buffer
    finally:
        CFUNCTYPE(None, c_void_p)(_address(kind._DESTROY_ROS_MESSAGE))(buffer)


def _address(capsule: object) -> int:
    """Of one of the C functions that every message class carries for rclpy."""
    return _capsule_address(capsule, None)


def _check(code: int, attempt: str) -> None:
    if code:
        _rcl.rcutils_reset_error()
        raise RuntimeError(f"rcl could not {attempt}: error {code}")
