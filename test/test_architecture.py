"""Imports point one way, and nothing is compiled after the warm-up."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tempopt_ros

PACKAGE = Path(tempopt_ros.__file__).parent
LAYERS = [
    *(
        "errors",
        "compiled",
        "clock",
        "options",
        "yaml_files",
        "goals",
        "trajectory",
        "splicing",
        "bezier",
        "linear_systems",
    ),
    *(
        "robot",
        "collision",
        "em",
        "constraints",
        "problem",
        "verify",
        "control",
        "braking",
        "planning",
        "execution",
        "simulation",
    ),
    *("files", "plots", "ros", "cli"),
]
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")


def imports(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_a_module_imports_only_what_its_layer_may(module):
    layer = Path(module.parts[0]).stem
    for top, *rest in imports(module):
        if top == "tempopt_ros":
            assert LAYERS.index(rest[0]) <= LAYERS.index(layer)
            assert layer != "em" or rest[0] in ("errors", "compiled", "em")
        assert top != "pinocchio" or layer == "robot"
        assert layer == "ros" or not (top in ("rclpy", "tempopt_interfaces") or top.endswith(("_msgs", "_srvs")))


def test_the_checks_of_limits_and_contact_share_nothing_with_the_optimiser():
    seen, waiting = set(), [Path("verify/limits.py")]
    while waiting:
        seen.add(module := waiting.pop())
        paths = {
            Path(*name[1:-1]).with_suffix(".py") for name in imports(module) if name[0] == "tempopt_ros" and name[2:]
        }
        waiting += [path for path in paths - seen if path in MODULES]
    assert Path("collision/world.py") in seen
    assert not {module.parts[0] for module in seen} & {"em", "constraints"}


def test_the_library_needs_no_ros_and_the_warm_up_leaves_nothing_to_compile():
    script = """
import sys
sys.modules["rclpy"] = None
from numba.extending import is_jitted
from tasks import random_task
from tempopt_ros import *

def compiled():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("tempopt_ros")]
    kernels = {value for module in modules for value in vars(module).values() if is_jitted(value)}
    return {(kernel.__name__, str(signature)) for kernel in kernels for signature in kernel.signatures}

planner = Planner(Robot.demo())
planner.warm_up()
before = compiled()
planner.scene.attach("ball", shape=Sphere(0.01, mass=0.1))
for seed in range(30):
    start, goals, options = random_task(planner, seed)
    planner.scene.add("cloud", PointCloud([[2, 2, 2]]))
    planner.scene.add("mesh", Mesh([[3, 0, 0], [3, 1, 0], [3, 0, 1]], [[0, 1, 2]]))
    trajectory = planner.plan(start, goals[-1], goals[:-1], **options)
    planner.verify(planner.stop(trajectory, 0.2))
    q, v, a = trajectory.at(0.2)
    planner.plan(q, JointGoal(start), start_velocity=v, start_acceleration=a)
planner.plan(start, JointGoal(start), [JointGoal(start + 0.01 * (i % 3)) for i in range(40)])
print(sorted(compiled() - before))
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr
