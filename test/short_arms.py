"""Arms without shapes, whose joints are too few for most poses; and one of six joints, with a spherical wrist."""

from functools import cache

from tempopt_ros import Robot

X, Y, Z = "1 0 0", "0 1 0", "0 0 1"

# For each joint: its place on the link before, its axis, and a range or the joint whose opposite it mimics.
CHAINS = {
    "scara": [("0 0 0.4", Z, 2.5), ("0.35 0 0", Z, 2.5), ("0.3 0 0", Z, 0.15), ("0 0 -0.1", Z, 3.0)],
    "palletiser": [
        ("0 0 0.3", Z, 3.0),
        ("0.2 0 0.3", Y, 1.0),
        ("0 0 0.9", Y, "j1"),
        ("0 0 0", Y, 1.0),
        ("1.0 0 0", Y, "j3"),
        ("0.2 0 -0.2", Z, 3.0),
    ],
    "five": [
        ("0 0 0.1", Z, 3.0),
        ("0.03 0 0.1", Y, 1.5),
        ("0 0 0.3", Y, 1.4),
        ("0.3 0 0", Y, 1.8),
        ("0.1 0 0", X, 3.0),
    ],
    "six": [
        ("0 0 0.2", Z, 3.0),
        ("0.05 0 0.2", Y, 1.7),
        ("0 0 0.45", Y, 2.2),
        ("0.1 0 0", X, 3.3),
        ("0.35 0 0", Y, 2.1),
        ("0.08 0 0", X, 6.3),
    ],
}
SLIDING = ("scara", 2)


@cache
def short_arm(name):
    parts = ['<link name="l0"/>']
    for index, (place, axis, span) in enumerate(CHAINS[name]):
        kind = "prismatic" if (name, index) == SLIDING else "revolute"
        mimic, span = (f'<mimic joint="{span}" multiplier="-1"/>', 3.0) if isinstance(span, str) else ("", span)
        parts.append(f"""<link name="l{index + 1}"/><joint name="j{index}" type="{kind}">
          <parent link="l{index}"/><child link="l{index + 1}"/><origin xyz="{place}"/><axis xyz="{axis}"/>
          <limit lower="{-span}" upper="{span}" velocity="2" effort="0"/>{mimic}</joint>""")
    return Robot.from_xml(f'<robot name="{name}">{"".join(parts)}</robot>', f"l{len(CHAINS[name])}")
