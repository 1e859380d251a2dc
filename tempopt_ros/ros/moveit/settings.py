"""The collision settings in a PlanningScene. The planner's own come from the SRDF, and cannot be changed."""

from collections.abc import Iterator
from typing import Any

from tempopt_ros.robot.robot import Robot


def padded(scene: Any) -> dict[str, bool]:
    """For each link that the scene gives a padding, whether that enlarges it."""
    return {f"'{link.link_name}'": not link.padding <= 0 for link in scene.link_padding}


def scaled(scene: Any) -> dict[str, bool]:
    """For each link that the scene gives a scale, whether that enlarges it."""
    return {f"'{link.link_name}'": not link.scale <= 1 for link in scene.link_scale}


def enabled_again(matrix: Any, robot: Robot) -> list[str]:
    """The pairs that the matrix wants checked, and that the SRDF has disabled."""
    disabled = robot.disabled_pairs or ()
    return sorted({_spell(pair) for pair, allowed in _entries(matrix) if not allowed and pair in disabled})


def newly_allowed(matrix: Any, robot: Robot) -> list[str]:
    """The pairs and single objects that the matrix allows to collide, and that the SRDF does not."""
    disabled = robot.disabled_pairs or ()
    return sorted({_spell(pair) for pair, allowed in _entries(matrix) if allowed and pair not in disabled})


def matrix_message(types: Any, robot: Robot) -> Any:
    """The SRDF's disabled pairs as an AllowedCollisionMatrix."""
    disabled = robot.disabled_pairs or frozenset()
    names = sorted(set().union(*disabled))
    rows = [types.AllowedCollisionEntry(enabled=[{name, other} in disabled for other in names]) for name in names]
    return types.AllowedCollisionMatrix(entry_names=names, entry_values=rows)


def _entries(matrix: Any) -> Iterator[tuple[frozenset[str], bool]]:
    for name, allowed in zip(matrix.default_entry_names, matrix.default_entry_values, strict=False):
        yield frozenset([name]), allowed
    for name, row in zip(matrix.entry_names, matrix.entry_values, strict=False):
        for other, allowed in zip(matrix.entry_names, row.enabled, strict=False):
            yield frozenset([name, other]), allowed


def _spell(pair: frozenset[str]) -> str:
    return " with ".join(f"'{name}'" for name in sorted(pair))
