"""Why a joint cannot be named where it was."""

from collections.abc import Sequence

from tempopt_ros.robot.urdf import MOVING, Description


def role_of(description: Description, planned: Sequence[str], name: str) -> str | None:
    """What the joint of that name is to the plan, or None if the robot has no such joint."""
    if name in description.planar:
        return f"it is planar, and stands for {', '.join(description.planar[name])}"
    joint = next((each for each in description.joints.values() if each.name == name), None)
    if joint is None:
        return None
    if joint.mimic:
        return f"it follows {joint.mimic.leader}"
    if joint.kind not in MOVING:
        return f"it is {joint.kind}"
    if name in planned:
        return "the plan moves it"
    return f"it stays where it is measured, and the plan moves {', '.join(planned)}"
