from glob import glob

from setuptools import find_packages, setup

NAME = "tempopt_ros"

setup(
    name=NAME,
    version="0.1.0",
    description="A ROS 2 motion planner that optimises an arm's path and timing together",
    license="Apache-2.0",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={NAME: ["py.typed", "signatures.json"], f"{NAME}.robot": ["demo/*"], f"{NAME}.ros": ["*.yaml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
    ],
    python_requires=">=3.11",
    install_requires=[
        "numpy>=1.26",
        "scipy>=1.11",
        "numba>=0.59",
        "pin>=4.1",
        "PyYAML",
        "matplotlib>=3.6",
        "xacro",
        "trimesh>=4",
        "pycollada",
        "tqdm",
    ],
    extras_require={"viewer": ["viser>=1.1"], "test": ["pytest"]},
    entry_points={
        "console_scripts": [
            f"tempopt = {NAME}.cli:main",
            f"planner_node = {NAME}.ros.planner_node:main",
            f"simulator_node = {NAME}.ros.simulator_node:main",
        ]
    },
)
