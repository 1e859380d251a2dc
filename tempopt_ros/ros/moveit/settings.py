"""The collision settings in a PlanningScene."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tempopt_ros.collision.allowed import AllowedCollisions
from tempopt_ros.collision.scene import Scene
from tempopt_ros.robot.robot import Robot
from tempopt_ros.ros.conversions import check_count
from tempopt_ros.ros.moveit.shapes import refusal

MAX_NAMES = 2000  # in a matrix, which then has four million entries


def paddings(scene: Any) -> dict[str, float]:
    """By link. One below 0 asks for less care than we take."""
    return {link.link_name: 0.0 if link.padding <= 0 else link.padding for link in scene.link_padding}


def scaled(scene: Any) -> dict[str, bool]:
    """For each link that the scene gives a scale, whether that enlarges it."""
    return {f"'{link.link_name}'": not link.scale <= 1 for link in scene.link_scale}


def allowed_after(matrix: Any, scene: Scene, is_diff: bool) -> AllowedCollisions | None:
    """What an AllowedCollisionMatrix allows beyond the SRDF, or None if it leaves the scene's as it is."""
    names = list(matrix.entry_names)
    check_count("names in the allowed collision matrix", len(names) + len(matrix.default_entry_names), MAX_NAMES)
    if len(matrix.default_entry_names) != len(matrix.default_entry_values):
        raise refusal("the allowed collision matrix needs one default value for each default name")
    defaults = dict(zip(matrix.default_entry_names, map(bool, matrix.default_entry_values), strict=True))
    if is_diff and not (names or matrix.entry_values):
        return replace(scene.allowed, defaults={**scene.allowed.defaults, **defaults}) if defaults else None
    entries, disabled = _entries(matrix), _disabled(scene.robot).table(names, names)
    for row, column in np.argwhere(disabled & ~entries):
        raise refusal(f"collisions of {_spell(names[row], names[column])} cannot be checked, as the SRDF disables them")
    by_default = AllowedCollisions(defaults=defaults).table(names, names)
    differing = np.argwhere(np.triu((entries != by_default) & ~disabled, 1))
    return AllowedCollisions({(names[i], names[j]): bool(entries[i, j]) for i, j in differing}, defaults)


def allowed_for_request(diff: Any, empty: Any, scene: Scene) -> AllowedCollisions | None:
    """What a request's planning_scene_diff allows. `empty` is a PlanningScene with nothing set."""
    empty.allowed_collision_matrix, empty.name, empty.is_diff = diff.allowed_collision_matrix, diff.name, diff.is_diff
    empty.robot_state.is_diff, empty.robot_model_name = diff.robot_state.is_diff, diff.robot_model_name
    if diff != empty:
        raise refusal("a planning_scene_diff may only have allowed collisions; apply other changes to the scene")
    return allowed_after(diff.allowed_collision_matrix, scene, is_diff=True)


def matrix_message(types: Any, scene: Scene) -> Any:
    """The SRDF's disabled pairs and the scene's allowed ones, as an AllowedCollisionMatrix.

    It lists every link and held object, as clients allow an object to touch those that are listed.
    """
    allowed, disabled = scene.allowed, _disabled(scene.robot)
    links = [solid.link for solid in scene.robot.solids]
    names = sorted(set().union(links, scene.attached, allowed.defaults, *allowed.pairs, *disabled.pairs))
    rows = allowed.table(names, names) | disabled.table(names, names)
    return types.AllowedCollisionMatrix(
        entry_names=names,
        entry_values=[types.AllowedCollisionEntry(enabled=row) for row in rows.tolist()],
        default_entry_names=list(allowed.defaults),
        default_entry_values=list(allowed.defaults.values()),
    )


def _disabled(robot: Robot) -> AllowedCollisions:
    return AllowedCollisions({(min(pair), max(pair)): True for pair in robot.disabled_pairs or () if len(pair) == 2})


def _entries(matrix: Any) -> NDArray[np.bool_]:
    names, rows = matrix.entry_names, [row.enabled for row in matrix.entry_values]
    if len(set(names)) != len(names) or any(len(each) != len(names) for each in (rows, *rows)):
        raise refusal("the allowed collision matrix needs distinct names, and a row and a column for each")
    entries = np.array(rows, bool).reshape(len(names), len(names))
    for row, column in np.argwhere(entries != entries.T):
        raise refusal(f"the allowed collision matrix both allows and forbids {_spell(names[row], names[column])}")
    return entries


def _spell(first: str, second: str) -> str:
    return f"{first!r:.80} with {second!r:.80}"
