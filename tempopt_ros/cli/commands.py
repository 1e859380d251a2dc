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

from tempopt_ros.cli.check import check
from tempopt_ros.cli.fit import fit
from tempopt_ros.cli.plan import plan
from tempopt_ros.cli.terminal import Exit, complain, say
from tempopt_ros.cli.verify import verify
from tempopt_ros.errors import PlanningError
from tempopt_ros.files.output import PAGE, can_write_pages, picture_suffix, spare_picture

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


def _demo(picture: Path | None) -> Exit:
    pictures = [picture or spare_picture(_DEMO_PICTURE)]
    if picture_suffix(pictures[0]) != PAGE and can_write_pages():
        pictures.append(spare_picture((picture or _DEMO_PICTURE).with_suffix(PAGE)))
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

    run(pictures)
    if not can_write_pages():
        say("After `pip install viser`, it also writes a page in which the motion plays.")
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
    add("--plot", type=Path, metavar="FILE", help=".png, .svg, .pdf, or .html to watch it (default: a .png)")
    add("--no-plot", action="store_const", dest="plot", const=False, help="write no plot")
    add("--period", type=float, metavar="SECONDS", help="write evenly spaced samples in place of the spline's knots")

    add = command("verify", verify, "check stored trajectories against a problem file's robot and scene")
    add("source", type=Path, metavar="PROBLEM", help="a YAML or JSON problem file")
    add("files", type=Path, nargs="+", metavar="TRAJECTORY", help="a .json or .csv file for each of its problems")

    add = command("check", check, "print a robot's chain and limits, and what would stop its first plan")
    add("urdf", type=Path, nargs="?", metavar="FILE", help="a URDF, xacro or problem file (default: the demo arm)")
    add("--tip", metavar="LINK", action="append", help="the link that pose goals are for; once for each arm")
    add("--group", metavar="NAME", help="the SRDF's group to plan for")
    add("--srdf", metavar="FILE", help="names the pairs of links that may touch")
    many = {"nargs": "+", "action": "extend", "default": []}
    add("--hold", metavar="JOINT", help="joints that are not planned", **many)
    add("--limits", metavar="FILE", help="joint_limits.yaml files; the tightest value wins", **many)
    add("--package-dirs", metavar="FOLDER", help="where package:// names are found", **many)
    add("--xacro-args", metavar="NAME:=VALUE", help="arguments of the xacro files", **many)
    add("--write-srdf", type=Path, metavar="FILE", help="write an SRDF that mends the contacts found")
    add("--write-limits", type=Path, metavar="FILE", help="write a limit file that mends the efforts found")

    add = command("fit", fit, "find each joint's lag in a recording, and print it as the node's parameters")
    add("source", type=Path, metavar="RECORDING", help="a CSV file of commanded and measured positions")

    add = command("demo", _demo, "run the planner and a simulated arm as ROS nodes on this machine only")
    add("--plot", dest="picture", type=Path, metavar="FILE", help=f"default: {_DEMO_PICTURE}, and a page beside it")
    return parser
