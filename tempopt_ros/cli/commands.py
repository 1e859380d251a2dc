"""The subcommands and their arguments."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from tempopt_ros.cli.plan import plan
from tempopt_ros.cli.terminal import Exit, complain, say
from tempopt_ros.cli.verify import verify
from tempopt_ros.errors import PlanningError
from tempopt_ros.files.output import PICTURES, spare_picture, suffix_of
from tempopt_ros.files.problems import read_problems
from tempopt_ros.robot.report import report
from tempopt_ros.robot.robot import Robot

_DEMO_PICTURE = Path("tempopt_demo.png")


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    if arguments is None:
        _tune_process()
    try:
        return options.pop("command")(**options)
    except PlanningError as error:
        complain(error.message)
        return Exit.of(error)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED


def _tune_process() -> None:
    """A short run is mostly imports. These would be rude in a library, and save a quarter of it."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if (blas := "scipy.linalg.cython_blas") not in sys.modules:  # Numba imports it only to see whether it is there
        sys.modules[blas] = None  # type: ignore[assignment]
        import_module("numba.np.arraymath")
        del sys.modules[blas]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _check(urdf: Path | None, **options: Any) -> Exit:
    if urdf and urdf.suffix.lower() not in (".yaml", ".yml", ".json"):
        robot = Robot.from_urdf(urdf, **options)
    elif any(options.values()):
        complain("these options describe a URDF or xacro file, which is not given")
        return Exit.BAD_INPUT
    else:
        robot = read_problems(urdf).robot if urdf else Robot.demo()
    say(report(robot))
    return Exit.DONE


def _demo(picture: Path | None) -> Exit:
    picture = picture or spare_picture(_DEMO_PICTURE)
    suffix_of(picture, PICTURES)
    try:
        import_module("rclpy")
        import_module("tempopt_interfaces.action")
    except ImportError as error:
        complain(
            f"the demo needs ROS 2 and tempopt_interfaces ({error}).\n"
            "Source a workspace in which both packages are built, or `pip install ./interfaces` from a checkout.\n"
            "`tempopt plan` and `tempopt check` work without them."
        )
        return Exit.NO_ROS
    from tempopt_ros.ros.demo import run

    run(picture)
    return Exit.DONE


def _parser() -> argparse.ArgumentParser:
    codes = "exit codes: " + ", ".join(f"{code.value} {code.name.lower().replace('_', ' ')}" for code in Exit)
    parser = argparse.ArgumentParser("tempopt", description="Plan an arm's path and timing together.", epilog=codes)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Any, summary: str) -> Any:
        subparser = commands.add_parser(name, help=summary, description=summary, epilog=codes)
        subparser.set_defaults(command=function)
        return subparser.add_argument

    add = command("plan", plan, "plan the problems in a file, and write each trajectory and a plot of it")
    add("source", type=Path, metavar="PROBLEM", help="a YAML or JSON problem file")
    add("-o", "--output", type=Path, metavar="FILE", help=".json or .csv (default: PROBLEM_trajectory.json, here)")
    add("--plot", type=Path, metavar="FILE", help=".png, .svg or .pdf (default: beside the trajectory)")
    add("--no-plot", action="store_const", dest="plot", const=False, help="write no plot")
    add("--period", type=float, metavar="SECONDS", help="write evenly spaced samples in place of the spline's knots")

    add = command("verify", verify, "check stored trajectories against a problem file's robot and scene")
    add("source", type=Path, metavar="PROBLEM", help="a YAML or JSON problem file")
    add("files", type=Path, nargs="+", metavar="TRAJECTORY", help="a .json or .csv file for each of its problems")

    add = command("check", _check, "print a robot's chain, each limit and where it came from, and any problem")
    add("urdf", type=Path, nargs="?", metavar="FILE", help="a URDF, xacro or problem file (default: the demo arm)")
    add("--tip", metavar="LINK", help="the link that pose goals are for")
    add("--srdf", metavar="FILE", help="names the pairs of links that may touch")
    many = {"nargs": "+", "action": "extend", "default": []}
    add("--limits", metavar="FILE", help="joint_limits.yaml files; the tightest value wins", **many)
    add("--package-dirs", metavar="FOLDER", help="where package:// names are found", **many)
    add("--xacro-args", metavar="NAME:=VALUE", help="arguments of the xacro files", **many)

    add = command("demo", _demo, "run the planner and a simulated arm as ROS nodes on this machine only")
    add("--plot", dest="picture", type=Path, metavar="FILE", help=f"default: {_DEMO_PICTURE}")
    return parser
