"""Run the planner beside its peers, and print a table for each section."""

import argparse
import sys
import time
from pathlib import Path
from pkgutil import resolve_name

from benchmarks import report, summary
from benchmarks.reference import Reference
from benchmarks.sections import SECTIONS, WITHOUT_FOLDER
from tempopt_ros import Planner, Robot

PANELS = 3  # of the plot, which is kept unless free, via and obstacles have all run


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="with referee.py, bench/ and robots/ (default: none)")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--seed", type=int, default=0, help="of the random problems")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument("--quick", action="store_true", help="a tenth of the problems, and no compiling from scratch")
    depth.add_argument("--write", action="store_true", help="put the tables and the plot in the manual")
    options = parser.parse_args()
    names = options.only or (SECTIONS if options.folder else WITHOUT_FOLDER)
    if options.folder and not (options.folder / "referee.py").is_file():
        parser.error(f"{options.folder} has no referee.py")
    if not options.folder and (needy := [name for name in names if name not in WITHOUT_FOLDER]):
        parser.error(f"the section {needy[0]} needs the reference folder")

    reference = Reference(Path(options.folder or "").resolve(), options.quick, options.seed)
    print(machine := report.machine(), "\nLoading or compiling the planner.", flush=True)
    Planner(Robot.demo()).warm_up()
    for name in names:
        print(f"\n## {name}", flush=True)
        started = time.monotonic()
        try:
            section = resolve_name(f"benchmarks.sections.{SECTIONS[name]}:{name}")
        except ModuleNotFoundError as missing:
            print(f"Skipped: {missing}")
            continue
        table = report.table(list(section(reference)))
        print(f"{table}\n({time.monotonic() - started:.0f} s)", flush=True)
        if options.write:
            report.rewrite({"machine": machine, name: table})
            report.rewrite(summary.blocks())
    if options.write and len(reference.plotted) == PANELS:
        report.plot(reference.plotted)
    print(f"\nThe referee faulted {len(reference.faults)} of the planner's trajectories.", *reference.faults, sep="\n")
    return bool(reference.faults)


if __name__ == "__main__":
    sys.exit(main())
