"""Links that are fixed to a robot after its URDF has been read, such as tools."""

from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.robot.loads import Load
from tempopt_ros.robot.urdf import Description, Joint, Solid


@runtime_checkable
class Fixture(Protocol):
    """What a robot needs to know of a `Tool`, whose shapes belong to a later layer."""

    @property
    def name(self) -> str: ...

    @property
    def pose(self) -> Array:
        """4 x 4, in the frame of the link that carries it."""

    def solids(self) -> tuple[Solid, ...]: ...

    def load(self) -> Load: ...


def with_fixture(description: Description, fixture: Fixture, parent: str) -> Description:
    """The description with one more link."""
    name, load = fixture.name, fixture.load()
    taken = {joint.name for joint in description.joints.values()}
    joint_name = f"{name}_joint"
    while joint_name in taken:
        joint_name += "_"
    joint = Joint(joint_name, "fixed", parent, name, fixture.pose, np.zeros(3), {}, None)
    return replace(
        description,
        joints={**description.joints, name: joint},
        inertias=description.inertias | ({name: load.rigid_body()} if load.mass else {}),
        solids=description.solids + fixture.solids(),
        tools=(*description.tools, name),
    )
