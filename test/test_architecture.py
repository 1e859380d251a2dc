"""Imports point one way, and nothing is compiled after the warm-up."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import tempopt_ros

PACKAGE = Path(tempopt_ros.__file__).parent
LAYERS = [
    *("arrays", "errors", "cores", "precompile", "compiled", "simd", "clock", "linear_systems", "yaml_files"),
    *("model", "robot", "collision"),
    *("em", "constraints", "tracking", "problem", "verify", "control", "braking", "planning", "execution"),
    *("simulation", "diagnosis", "files", "plots", "ros", "cli"),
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
            assert layer != "em" or rest[0] in ("arrays", "errors", "compiled", "simd", "em")
        assert top != "pinocchio" or layer == "robot"
        assert layer == "ros" or not (top in ("rclpy", "tempopt_interfaces") or top.endswith(("_msgs", "_srvs")))


def own_imports(module):
    """The package's modules that one imports, at its top or inside a function."""
    names = [name[1:] for name in imports(module) if name[0] == "tempopt_ros" and name[1:]]
    paths = {Path(*parts).with_suffix(".py") for name in names for parts in (name, name[:-1]) if parts}
    return paths & set(MODULES)


def test_no_modules_import_each_other():
    order = TopologicalSorter({module: own_imports(module) for module in MODULES}).static_order()
    assert len(list(order)) == len(MODULES)


def test_the_checks_of_limits_and_contact_share_nothing_with_the_optimiser():
    seen, waiting = set(), [Path("verify/limits.py")]
    while waiting:
        seen.add(module := waiting.pop())
        waiting += own_imports(module) - seen
    assert Path("collision/world.py") in seen
    assert not {module.parts[0] for module in seen} & {"em", "constraints"}


def test_the_library_needs_no_ros_and_the_warm_up_leaves_nothing_to_compile():
    script = """
import sys
sys.modules["rclpy"] = None
from numba.extending import is_jitted
import constrained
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
planner.scene.clear()
ring = [PoseGoal((0.45, y, z), (1, 0, 0, 0), orientation_tolerance=0.1) for y, z in [(0, 0.3), (0.1, 0.4), (0, 0.5)]]
planner.plan(planner.robot.home, [Follow(ring, 0.05), PoseGoal(ring[0].position, arc=(0.45, -0.1, 0.4))])
for kind in constrained.KINDS:
    for seed in range(4):
        request = constrained.random_request(planner.robot, kind, seed)
        constrained.set_scene(planner, request)
        costs = [Cost(lambda q: q, 1), Cost(lambda x, _: x, 1, "link4"), Upright(2.5, (1, 0, 0), "link5")]
        planner.plan(request.start, request.goal, constraints=[request.constraint, *costs[: seed]])
print(sorted(compiled() - before))
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr
