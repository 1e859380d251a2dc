"""Pieces of URDF text."""


def urdf(*parts):
    return f'<robot name="r">{"".join(parts)}</robot>'


def link(name, shape="", at="0 0 0", mass=0, rpy="0 0 0"):
    origin = f'<origin xyz="{at}" rpy="{rpy}"/>'
    tensor = '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/>'
    collision = f"<collision>{origin}<geometry>{shape}</geometry></collision>" if shape else ""
    inertial = f'<inertial>{origin}<mass value="{mass}"/>{tensor}</inertial>' if mass else ""
    return f'<link name="{name}">{collision}{inertial}</link>'


def joint(name, parent, child, at="0 0 0", axis="0 0 1", kind="revolute", span=(-3, 3), effort=0, more=""):
    ends = f'<parent link="{parent}"/><child link="{child}"/><origin xyz="{at}"/><axis xyz="{axis}"/>'
    limit = f'<limit lower="{span[0]}" upper="{span[1]}" velocity="1" effort="{effort}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}{limit}{more}</joint>'
