"""`tempopt check`: describe a robot, say what would stop its first plan, and write the files that mend it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tempopt_ros.cli.terminal import Exit, complain, say
from tempopt_ros.diagnosis.findings import examine
from tempopt_ros.diagnosis.repairs import limits_text, srdf_text
from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.files.output import suffix_of, write_bytes
from tempopt_ros.files.problems import read_problems
from tempopt_ros.robot.report import report
from tempopt_ros.robot.robot import Robot, load_srdf
from tempopt_ros.robot.sources import Sources, as_paths


def check(urdf: Path | None, write_srdf: Path | None, write_limits: Path | None, **options: Any) -> Exit:
    if urdf and urdf.suffix.lower() not in (".yaml", ".yml", ".json"):
        inputs = as_paths("the inputs", [urdf, options["srdf"] or "", *options["limits"]])
        _check_output(write_srdf, (".srdf",), inputs)
        _check_output(write_limits, (".yaml", ".yml"), inputs)
        robot = Robot.from_urdf(urdf, **options)
    elif write_srdf or write_limits or any(options.values()):
        complain("these options describe a URDF or xacro file, which is not given")
        return Exit.BAD_INPUT
    else:
        robot = read_problems(urdf).robot if urdf else Robot.demo()
    findings = examine(robot)
    say(report(robot, findings.problems()))
    if write_srdf:
        original, _ = load_srdf(options["srdf"], Sources(options["package_dirs"], options["xacro_args"], urdf))
        write_bytes(write_srdf, srdf_text(robot, findings, original).encode())
        say(f"Wrote {write_srdf}. Read it, as a disabled pair is never checked, and give it as the SRDF.")
    if write_limits:
        write_bytes(write_limits, limits_text(robot, findings).encode())
        say(f"Wrote {write_limits}. Read it, and give it beside any other limit files.")
    return Exit.DONE


def _check_output(path: Path | None, suffixes: tuple[str, ...], inputs: Iterable[Path]) -> None:
    if path is None:
        return
    suffix_of(path, suffixes)
    if any(path.resolve() == each.resolve() for each in inputs):
        raise PlanningError(Code.INVALID_REQUEST, f"{path} is also an input; write to another name")
