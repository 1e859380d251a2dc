"""The arms that tests run on: vendors' files from the shared folder, and small ones written on the spot."""

from functools import cache

import numpy as np

from tempopt_ros.robot.robot import Robot

PAN = np.eye(7)[0]  # a radian of the demo arm's first joint

_GEN3 = "kinova_gen3_7dof_robotiq_2f_85_moveit_config/config"
_OMX = "open_manipulator_moveit_config/config/open_manipulator_x"
_UR = ("tool0", "ur_moveit_config/srdf/ur5e.srdf")

# name: folder, URDF, tip, SRDF, limit files
VENDORS = {
    "panda": ("bench/panda", "panda.urdf", "panda_hand_tcp", "panda.srdf", "joint_limits.yaml"),
    **{
        name: (
            "robots/ur5e",
            f"ur_description/urdf/{name}.urdf",
            *_UR,
            f"ur_description/config/{name}/joint_limits.yaml",
            "ur_moveit_config/config/joint_limits.yaml",
        )
        for name in ("ur5e", "ur3e")
    },
    "fr3": (
        "robots/fr3",
        "franka_description/robots/fr3/fr3.urdf",
        "fr3_hand_tcp",
        "franka_description/robots/fr3/fr3.srdf",
        "franka_fr3_moveit_config/config/fr3_joint_limits.yaml",
    ),
    "gen3": (
        "robots/kinova_gen3",
        "kortex_description/robots/gen3_7dof_2f85.urdf",
        "end_effector_link",
        f"{_GEN3}/gen3.srdf",
        f"{_GEN3}/joint_limits.yaml",
    ),
    "iiwa14": (
        "robots/iiwa14",
        "kuka_lbr_iiwa_support/urdf/iiwa14.urdf",
        "tool0",
        "kuka_lbr_iiwa_moveit_config/srdf/iiwa14.srdf",
        "kuka_lbr_iiwa_support/config/lbr_iiwa14_r820_joint_limits.yaml",
    ),
    "open_manipulator_x": (
        "robots/open_manipulator_x",
        "open_manipulator_description/urdf/open_manipulator_x/open_manipulator_x.urdf",
        "end_effector_link",
        f"{_OMX}/open_manipulator_x.srdf",
        f"{_OMX}/joint_limits.yaml",
    ),
}


def vendor_files(shared, name):
    """The keywords of `Robot.from_urdf` for one of VENDORS."""
    folder, urdf, tip, srdf, *limits = VENDORS[name]
    folder = shared / folder
    return {
        "urdf": folder / urdf,
        "tip": tip,
        "srdf": folder / srdf,
        "limits": [folder / each for each in limits],
        "package_dirs": [folder],
    }


@cache
def vendor_arm(shared, name):
    return Robot.from_urdf(**vendor_files(shared, name))


def random_postures(robot, count, seed=0):
    """Uniform within the limits, colliding or not."""
    limits = robot.limits
    lower, upper = np.where(limits.continuous, [[-np.pi], [np.pi]], [limits.lower, limits.upper])
    return np.random.default_rng(seed).uniform(lower, upper, (count, len(lower)))


def one_joint_urdf(kind="revolute", limit='lower="-10" upper="10" velocity="1" effort="0"', extra=""):
    return f"""<robot name="one"><link name="base"/><link name="arm"/>
      <joint name="j" type="{kind}"><parent link="base"/><child link="arm"/><axis xyz="0 0 1"/>
        <limit {limit}/>{extra}
      </joint></robot>"""


def one_joint(velocity, acceleration, jerk=0):
    """A single joint without mass or shape. A jerk of 0 leaves the default."""
    rates = f'velocity="{velocity}" acceleration="{acceleration}" jerk="{jerk}"'
    return Robot.from_xml(one_joint_urdf(limit=f'lower="-10" upper="10" {rates}'))
