"""What a user should be told about a robot's collision geometry."""

from collections.abc import Iterator, Mapping

import numpy as np

from tempopt_ros.robot.chain import Mount
from tempopt_ros.robot.urdf import MOVING, Description

# m. A mesh in millimetres that is read as metres, or one in metres that is scaled as millimetres, is outside these.
SMALLEST_MESH, LARGEST_MESH = 0.002, 5.0


def geometry_notes(description: Description, mounts: Mapping[str, Mount]) -> Iterator[str]:
    checked = {solid.link for solid in description.solids}
    if not any(mounts[link].body for link in checked):
        yield "the URDF gives the moving links no collision geometry, so they are not checked for contact"
    seen_only = [link for link in description.joints if link in description.visible and link not in checked]
    if unchecked := [link for link in seen_only if any(joint.kind in MOVING for joint in description.path_to(link))]:
        yield f"these moving links have a visual but no collision geometry, and are not checked: {', '.join(unchecked)}"
    for solid in (each for each in description.solids if each.mesh_uri):
        size = np.ptp(solid.geometry.vertices(), axis=0).max()
        if not SMALLEST_MESH <= size <= LARGEST_MESH:
            remedy = f"check the unit and scale of {solid.mesh_uri}"
            yield f"the collision mesh of {solid.link} has an implausible size, {size:.3g} m; {remedy}"
