"""The `tempopt` command."""

from tempopt_ros.cli.commands import main

__all__ = ["main"]
