"""`Tracking.fit` and `tempopt fit`, on joints that are integrated in small steps."""

import numpy as np
import pytest
import yaml
from recordings import record

from tempopt_ros import PlanningError, Tracking
from tempopt_ros.cli.commands import main

LAGS = [0.03, 0.1, 0.02]
NAMES = ["pan", "lift", "elbow"]
TIMES, COMMANDED, MEASURED = record(LAGS, noise=1e-4, period=0.01)


@pytest.mark.parametrize(
    "flaws",
    [{}, {"noise": 2e-3}, {"friction": 3e-3}, {"offset": 0.01}, {"period": 0.033}, {"duration": 1.0, "noise": 1e-4}],
    ids=str,
)
def test_each_joints_lag_is_found(flaws):
    assert Tracking.fit(*record(LAGS, **flaws)).lag == pytest.approx(LAGS, rel=0.1 if "friction" in flaws else 0.02)


def test_the_noise_is_what_the_lag_leaves():
    assert Tracking.fit(*record(LAGS, noise=1e-3)).noise == pytest.approx([1e-3] * 3, rel=0.1)
    assert 3 * np.array(Tracking.fit(*record(LAGS, offset=0.01)).noise) == pytest.approx(0.01, rel=0.01)


def test_dead_time_counts_as_lag_and_the_band_holds_the_arm():
    times, _, measured = recording = record(LAGS, dead_time=0.02, friction=1e-3, noise=1e-4)
    lag, _, _, spread, noise = Tracking.fit(*recording).per_joint(NAMES)
    assert lag == pytest.approx(np.add(LAGS, 0.02), rel=0.05)
    ends = [record(lag * (1 + side * spread))[2] for side in (-1, 0, 1)]
    inside = (np.min(ends, axis=0) - 3 * noise <= measured) & (measured <= np.max(ends, axis=0) + 3 * noise)
    assert inside.sum(axis=0).min() >= 0.99 * len(times)


def test_a_lag_that_varies_widens_the_spread():
    parts = [record([lag] * 3, duration=4.0) for lag in (0.03, 0.05)]
    tracking = Tracking.fit(np.arange(2000) * 0.004, *(np.vstack([part[side] for part in parts]) for side in (1, 2)))
    lag, spread = np.array([tracking.lag, tracking.spread])
    assert (lag * (1 - spread) <= 0.031).all() and (lag * (1 + spread) >= 0.049).all() and (spread < 0.45).all()


def test_uneven_stamps_gaps_glitches_and_wrapped_angles_do_no_harm():
    times, commanded, measured = record(LAGS, noise=1e-4)
    kept = np.random.default_rng(0).random(len(times)) < 0.4
    kept[:80] = kept[170:220] = kept[500:540] = False
    measured[np.flatnonzero(kept)[100]] += 0.5
    wrapped = (measured + 2.8 + np.pi) % (2 * np.pi) - np.pi
    tracking = Tracking.fit(times[kept] + 1.8e9, commanded[kept] + 2.8, wrapped[kept])
    assert tracking.lag == pytest.approx(LAGS, rel=0.03)
    assert max(tracking.noise) < 3e-4


def test_an_arm_that_follows_at_once_has_no_lag():
    assert max(Tracking.fit(*record([0, 0, 0], noise=1e-4)).lag) < 2e-4


@pytest.mark.parametrize(
    ("recording", "words"),
    [
        (record(LAGS, distances=(1, 0, 0.01)), "too little motion of lift, elbow:"),
        (record(LAGS, distances=(0.03, 1, 1), noise=0.01, period=0.02), "too little motion of pan to tell"),
        (
            (TIMES, np.outer(TIMES, [1, 1, 1]), np.outer(TIMES - 0.03, [1, 1, 1])),
            "too little motion of pan, lift, elbow",
        ),
        ((TIMES, COMMANDED, MEASURED * [1, 0, 1]), "of lift do not follow"),
        ((TIMES, MEASURED, COMMANDED), "swapped"),
        ((TIMES * 1000, COMMANDED, MEASURED), "in seconds"),
        ((TIMES[::-1], COMMANDED, MEASURED), "must not fall"),
        ((TIMES[:5], COMMANDED[:5], MEASURED[:5]), "samples, not 5"),
        ((TIMES, COMMANDED, MEASURED[1:]), "measured must be 320 x 3"),
        ((TIMES, COMMANDED * np.nan, MEASURED), "commanded must be finite"),
        ((TIMES, COMMANDED * 1e300, MEASURED), "commanded must be in rad"),
        ((TIMES, COMMANDED[:, :2], MEASURED[:, :2]), "2 joints"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_recording_that_says_too_little_is_refused(recording, words):
    with pytest.raises(PlanningError, match=words):
        Tracking.fit(*recording, NAMES)


def csv(columns, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])


def both(commanded, measured, keys=NAMES, scale=1.0):
    sides = {commanded: COMMANDED, measured: MEASURED}
    return {title.format(key): scale * rows[:, at] for title, rows in sides.items() for at, key in enumerate(keys)}


def plotjuggler():
    """The arrival times are bunched, and another topic has rows between the controller's."""
    topic = "/arm/controller_state/"
    columns = {"__time": 1.8e9 + np.ceil(TIMES * 20) / 20, f"{topic}header/stamp": 1.8e9 + TIMES}
    columns |= both(topic + "reference/positions[{}]", topic + "feedback/positions[{}]", range(3))
    columns |= both(topic + "desired/positions[{}]", topic + "actual/positions[{}]", range(3))
    columns |= both(topic + "reference/velocities[{}]", topic + "error/positions[{}]", range(3), 0.0)
    columns["/joint_states/pan/position"] = [""] * len(TIMES)
    header, *rows = csv(columns).splitlines(keepends=True)
    return header + "".join(row + row.split(",")[0] + "," * (len(columns) - 1) + "0.2\n" for row in rows)


def bag():
    columns = {"%time": np.rint((1.8e9 + TIMES) * 1e9).astype(int)}
    columns |= {f"field.joint_names{index}": [name] * len(TIMES) for index, name in enumerate(NAMES)}
    return csv(columns | both("field.desired.positions{}", "field.actual.positions{}", range(3)))


def echo():
    lines = []
    for time, reference, feedback in zip(TIMES, COMMANDED, MEASURED, strict=True):
        accelerations = [0.0] * 3 if time < 1 else [""]
        cells = [
            100 + int(time),
            round(time % 1 * 1e9),
            "",
            *NAMES,
            *reference,
            0.0,
            0.0,
            0.0,
            *accelerations,
            "",
            1,
            2,
        ]
        lines.append(",".join(map(str, [*cells, *feedback, "", "", "", 0, 0, 1.0])))
    lines.insert(50, "A message was lost!!!\n\ttotal count change:1\n\ttotal count: 1---")
    return "\n".join(lines)[:-40]


def spreadsheet():
    columns = {"Time (ms)": TIMES * 1000} | both("{} Commanded [deg]", "{} Measured [deg]", scale=180 / np.pi)
    return "Run of Monday\n\n" + csv(columns, ";").replace(".", ",")


def plain():
    return csv({"time": TIMES} | both("commanded {}", "measured {}"))


def run(tmp_path, capsys, text):
    (path := tmp_path / "recording.csv").write_text(text)
    return main(["fit", str(path)]), capsys.readouterr()


@pytest.mark.parametrize("form", [plain, spreadsheet, plotjuggler, bag, echo])
def test_the_command_prints_the_nodes_parameters(form, tmp_path, capsys):
    code, printed = run(tmp_path, capsys, form())
    assert code == 0, printed.err
    parameters = yaml.safe_load(printed.out)["/**"]["ros__parameters"]
    assert parameters["lag"] == pytest.approx(LAGS, rel=0.02)
    assert parameters["tracking_noise"] == pytest.approx([1e-4] * 3, rel=0.2)
    assert ("joint 2" if form is plotjuggler else "elbow") in printed.out


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (csv({"time": TIMES[:30]} | {"cmd_a": [0.0] * 30, "actual_a": [0.0] * 30}), 1, "too little motion of a:"),
        ("time,a,b\n0,1,2\n", 2, "no commanded and measured positions"),
        (plain().replace("measured lift", "lift"), 2, "but it has 'commanded lift'"),
        (plain().replace("time", "when"), 2, "no column 'time'"),
        (plain().replace("time", "time (min)"), 2, "unit of 'time (min)'"),
        (plotjuggler().replace("/arm/controller_state/reference", "/rail/controller_state/reference"), 2, "several"),
        ("1,2,,pan,lift,0.5\n", 2, "line 1 is no controller_state"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_command_says_what_is_wrong_with_a_file(text, code, words, tmp_path, capsys):
    returned, printed = run(tmp_path, capsys, text)
    assert (returned, printed.out) == (code, "")
    assert words in printed.err
