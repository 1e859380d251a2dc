"""Efforts from limit files, and damping, friction and rotor inertia, on a pendulum whose torque is known."""

import numpy as np
import pytest
from oracle import sampled

from tempopt_ros import JointGoal, Planner, PlanningError, Robot

INERTIA, WEIGHT = 2 * 0.5**2 + 0.01, 2 * 0.5 * 9.81


@pytest.fixture
def pendulum(tmp_path):
    def load(*entries, effort=20, dynamics="", more=""):
        paths = [tmp_path / f"{number}.yaml" for number in range(len(entries))]
        for path, entry in zip(paths, entries, strict=True):
            path.write_text(f"joint_limits: {{j: {{{entry}}}}}")
        text = f"""<robot name="r"><link name="base"/><link name="arm"><inertial><origin xyz="0.5 0 0"/>
          <mass value="2"/><inertia ixx="0.01" iyy="0.01" izz="0.01"/></inertial></link>
          <joint name="j" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 -1 0"/>
          <limit lower="-3" upper="3" velocity="4" acceleration="100" effort="{effort}"/><dynamics {dynamics}/></joint>
          {more}</robot>"""
        return Robot.from_xml(text, "arm", limits=paths)

    return load


def peak(trajectory, damping=0, friction=0, rotor=0):
    motion = sampled(trajectory)
    rigid = (INERTIA + rotor) * motion.a + WEIGHT * np.cos(motion.q)
    return np.abs(rigid + damping * motion.v + friction * np.sign(motion.v)).max()


@pytest.mark.parametrize(
    ("entries", "torque"),
    [
        (["max_effort: 50"], 50),
        (["has_effort_limits: false"], np.inf),
        (["has_effort_limits: false, max_effort: 0"], np.inf),
        (["has_effort_limits: false", "max_effort: 60", "max_effort: 70"], 60),
        (["max_effort: 0"], 20),
        (["has_effort_limits: true"], 20),
    ],
)
def test_the_files_effort_replaces_the_urdfs(pendulum, entries, torque):
    robot = pendulum(*entries)
    assert robot.limits.torque == [torque]
    assert any("torque is not checked" in note for note in robot.notes) == (torque == np.inf)


def test_a_refusal_for_torque_says_how_to_correct_the_effort(pendulum):
    weak, trajectory = Planner(pendulum(effort=5)), Planner(pendulum()).plan([-1.5], JointGoal([1.5]))
    for refused in (lambda: weak.plan([0], JointGoal([1])), lambda: weak.verify(trajectory)):
        with pytest.raises(PlanningError, match="max_effort or has_effort_limits: false"):
            refused()


@pytest.mark.parametrize(
    ("dynamics", "entry", "losses"),
    [
        ('damping="2"', "", (2, 0, 0)),
        ('damping="15"', "", (15, 0, 0)),
        ('friction="4"', "", (0, 4, 0)),
        ("", "rotor_inertia: 2.0e-4, gear_ratio: 100", (0, 0, 2)),
        ('damping="50" friction="3"', "damping: 3, rotor_inertia: 1", (3, 3, 1)),
    ],
)
@pytest.mark.parametrize("way", [1, -1])
def test_plans_and_stops_use_the_torque_that_the_losses_leave(pendulum, dynamics, entry, losses, way):
    planner = Planner(pendulum(entry, dynamics=dynamics), time_cost=1e3, timeout=30)
    trajectory = planner.plan([-way], JointGoal([way]))
    stop = planner.stop(trajectory, 0.3 * trajectory.duration)
    assert 18 < peak(trajectory, *losses) <= 20
    assert abs(stop.positions[-1, 0]) < 0.9 and not stop.notes
    for motion in (trajectory, stop):
        assert peak(motion, *losses) <= 20
        assert peak(motion, rotor=losses[2]) <= 20  # friction is not relied on to brake
    with pytest.raises(PlanningError, match="torque of j"):
        planner.verify(Planner(pendulum(), time_cost=1e3).plan([-way], JointGoal([way])))


def test_losses_change_nothing_while_torque_is_ample(pendulum):
    robots = [pendulum(effort=500, dynamics=dynamics) for dynamics in ("", 'damping="2" friction="1"')]
    assert len({Planner(robot).plan([0], JointGoal([1])).duration for robot in robots}) == 1


@pytest.mark.parametrize(
    ("dynamics", "damping", "note"),
    [
        ('damping="1" friction="-1"', 1, None),
        ('damping="10"', 10, "below full speed"),
        ('damping="1000"', 0, "is ignored"),
        ('damping="inf"', 0, "is ignored"),
        ('damping="1" friction="100"', 0, "is ignored"),
    ],
)
def test_a_urdfs_losses_are_ignored_only_if_the_joint_could_hardly_move(pendulum, dynamics, damping, note):
    robot = pendulum(dynamics=dynamics)
    assert (*robot.limits.damping, *robot.limits.friction) == (damping, 0)
    assert [note in each for each in robot.notes if "<dynamics>" in each] == [True] * bool(note)


def test_a_followers_losses_count_at_its_leader(pendulum):
    gear = """<link name="gear"/><joint name="f" type="continuous"><parent link="base"/><child link="gear"/>
      <mimic joint="j" multiplier="-2"/><dynamics damping="0.25" friction="0.5"/></joint>"""
    robot = pendulum("rotor_inertia: 2", dynamics='damping="1"', more=gear)
    assert (*robot.limits.damping, *robot.limits.friction) == (2, 1)
    assert 18 < peak(Planner(robot, time_cost=1e3).plan([-1], JointGoal([1])), 2, 1, 2) <= 20


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("friction: 20", "takes all of its effort"),
        ("damping: -1", "damping must be from 0"),
        ("rotor_inertia: .nan", "rotor_inertia must be from 0"),
        ("rotor_inertia: 1, gear_ratio: 0", "gear_ratio must be"),
        ("rotor_intertia: 1", "unknown key"),
    ],
)
def test_bad_losses_in_a_file_are_refused(pendulum, entry, cause):
    with pytest.raises(PlanningError, match=cause):
        pendulum(entry)
