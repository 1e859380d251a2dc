"""`tempopt fit`: how an arm tracks its command, from a recording, as parameters for the node."""

from pathlib import Path

from tempopt_ros.arrays import Array
from tempopt_ros.cli.terminal import Exit, complain, say
from tempopt_ros.errors import PlanningError
from tempopt_ros.files.recordings import read_recording
from tempopt_ros.model.tracking import Tracking


def fit(source: Path) -> Exit:
    """What it prints is a parameter file."""
    recording = read_recording(source)
    try:
        joints = Tracking.fit(*recording).per_joint(recording.joint_names)
    except PlanningError as error:
        complain(f"{source}: {error}")
        return Exit.REFUSED
    say(f"# From {len(recording.times)} samples over {recording.times[-1] - recording.times[0]:.1f} s.")
    width = max(map(len, recording.joint_names))
    for name, lag, spread, noise in zip(recording.joint_names, joints.lag, joints.spread, joints.noise, strict=True):
        say(f"# {name:{width}}  lag {1e3 * lag:5.1f} ms within {spread:3.0%}, noise {1e3 * noise:.2f} mrad")
    say("# The lists are in that order. The node needs them from root to tip, as `tempopt check` prints the joints.")
    say("/**:\n  ros__parameters:")
    say(f"    lag: {_listed(joints.lag, 4)}")
    say(f"    tracking_spread: {_listed(joints.spread, 2)}")
    say(f"    tracking_noise: {_listed(joints.noise, 5)}")
    return Exit.DONE


def _listed(numbers: Array, decimals: int) -> str:
    """Each with a point, since ROS refuses a list that mixes integers and floats."""
    return f"[{', '.join(f'{number:.{decimals}f}' for number in numbers)}]"
