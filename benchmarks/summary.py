"""The headlines. They are read from the manual's tables, so they agree with those after a run of any sections."""

from typing import NamedTuple

from benchmarks import report
from benchmarks.measure import Row

TIME, DURATION = "Median, ms", "Mean duration, s"
IN_THE_README = 5  # of the first headlines


class Headline(NamedTuple):
    problems: str
    section: str
    peer: str
    cells: tuple[str, ...] = ()  # that tell its rows from the section's others


HEADLINES = (
    Headline("Joint goals", "free", "Fatrop"),
    Headline("Three via points", "via", "Fatrop"),
    Headline("MotionBenchMaker, Panda", "obstacles", "roboplan", ("all",)),
    Headline("MotionBenchMaker, UR5", "ur5", "roboplan"),
    Headline("MotionBenchMaker, Fetch", "fetch", "roboplan"),
    Headline("Joint goals, without torque or contact for the peer", "free", "Ruckig"),
    Headline("Retiming 10 points", "retime", "toppra", ("10",)),
    Headline("Retiming 1,000 points", "retime", "toppra", ("1,000",)),
    Headline("Optimal control with a free duration", "control", "Crocoddyl", ("Tight goal",)),
)


def blocks() -> dict[str, str]:
    rows = [_compared(headline) for headline in HEADLINES]
    return {"summary": report.table(rows), "headlines": report.table(rows[:IN_THE_README])}


def _compared(headline: Headline) -> Row:
    ours, peers = _first_row(headline, "tempopt"), _first_row(headline, headline.peer)
    return {
        "Problems": headline.problems,
        "Planning, ms": f"{float(ours[TIME]):.1f}",
        "Motion, s": f"{float(ours[DURATION]):.2f}",
        "Peer": headline.peer,
        "Its planning time": f"{float(peers[TIME]) / float(ours[TIME]):.3g} ×",
        "Its motion's duration": f"{float(peers[DURATION]) / float(ours[DURATION]):.2f} ×",
    }


def _first_row(headline: Headline, planner: str) -> dict[str, str]:
    return next(
        row
        for row in report.written(headline.section)
        if set(headline.cells) <= set(row.values()) and any(cell.startswith(planner) for cell in row.values())
    )
