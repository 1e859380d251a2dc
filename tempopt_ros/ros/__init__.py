"""The ROS 2 nodes and their client: the only code that imports ROS."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tempopt_ros.ros.client.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> type:
    """The client is imported only when it is asked for, as the nodes and the launch files have no use for it."""
    if name != "Client":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tempopt_ros.ros.client.client import Client

    return Client
