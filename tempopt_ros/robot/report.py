"""What `tempopt check` prints: the chain, each limit and where it came from, and any problem."""

from collections.abc import Iterable

import numpy as np

from tempopt_ros.robot.limits import DEFAULT, KINDS, SCALES, URDF, unit
from tempopt_ros.robot.robot import Robot


def report(robot: Robot, findings: Iterable[str] = ()) -> str:
    labels = {source: source for source in (URDF, DEFAULT)}
    files = [source for source in dict.fromkeys(robot.limit_sources.values()) if source not in labels]
    labels |= {source: f"[{number}]" for number, source in enumerate(files, 1)}

    rows = [["joint", "type", *KINDS]]
    for index, name in enumerate(robot.joint_names):
        kind = "prismatic" if robot.kinematics.sliding[index] else "revolute"
        row = [name, "continuous" if robot.limits.continuous[index] else kind]
        for limit in KINDS:
            value = getattr(robot.limits, limit)[index]
            row.append(f"{value:.5g} {labels[robot.limit_sources[name, limit]]}" if np.isfinite(value) else "none")
        rows.append(row)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    units = [", ".join(unit(limit, sliding) for limit in KINDS[1:]) for sliding in sorted({*robot.kinematics.sliding})]

    count, pairs = len(robot.joint_names), robot.disabled_pairs
    lines = [
        f"{robot.name}: {count} joint{'s' * (count > 1)} from {robot.root} to {' and '.join(robot.tips)}",
        "",
        *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
        "",
        f"Units: {'; prismatic '.join(units)}",
        *(f"{labels[source]} {source}" for source in files),
        *(
            f"Default {scale.replace('_', ' ')}: {getattr(robot.limits, scale):g} {labels[source]}"
            for scale in SCALES
            if (source := robot.limit_sources.get(("", scale)))
        ),
        f"Collision geometry: {len(robot.solids)} shapes on {len({solid.link for solid in robot.solids})} links; "
        + ("no SRDF" if pairs is None else f"the SRDF exempts {len(pairs)} pairs"),
    ]
    if cartesian := robot.limits.cartesian:
        given = {kind: value for kind, value in cartesian._asdict().items() if ("", kind) in robot.limit_sources}
        values = (f"{kind} {value:g} {labels[robot.limit_sources['', kind]]}" for kind, value in given.items())
        lines.append(f"Cartesian limits, for MoveIt's LIN requests: {', '.join(values)}")
    if robot.other_joints:
        lines.append(f"Outside the chain, at zero until measured: {', '.join(robot.other_joints)}")
    if problems := [*findings, *robot.notes]:
        lines += ["", "Problems:", *(f"- {problem}" for problem in problems)]
    return "\n".join(lines)
