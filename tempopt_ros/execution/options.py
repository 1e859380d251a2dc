"""The options of execution. Angles are in rad; for a sliding joint read m."""

from dataclasses import dataclass

from tempopt_ros.model.options import Checked, choice, option

CAUTIOUS_SCALE = 0.25  # of the limits, until the user sets a scale
_UNSET = f"By default {CAUTIOUS_SCALE:g}, or the limit files' default scaling factor if that is lower."


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions(Checked):
    velocity_scale: float | None = option(None, "", 1e-3, 1.0, f"Share of the velocity limits to use. {_UNSET}")
    acceleration_scale: float | None = option(
        None, "", 1e-3, 1.0, f"Share of the acceleration and jerk limits to use. {_UNSET}"
    )
    speed_override: float = option(1.0, "", 0.01, 1.0, "Share of its planned speed at which the arm moves, at once.")
    latency: float = option(0.04, "s", 1e-3, 2.0, "Longest time that a message takes to or from the controller.")
    check_time: float = option(
        0.06, "s", 0.0, 10.0, "Time, beyond `latency`, that the arm runs on in an unchecked scene."
    )
    state_timeout: float = option(0.5, "s", 0.01, 60.0, "Age at which a joint's reading counts as lost.")
    pause_timeout: float = option(5.0, "s", 0.5, 3600.0, "Time without progress after which a move is given up.")
    rest_speed: float = option(0.05, "rad/s", 1e-4, 1.0, "Reported speed up to which a joint counts as resting.")
    rest_noise: float = option(0.002, "rad", 1e-6, 0.1, "Amount by which a resting joint's readings may vary.")
    start_tolerance: float = option(0.01, "rad", 0.0, 0.5, "Distance from the arm at which a given motion may start.")
    max_skew: float = option(0.03, "s", 1e-3, 2.0, "Time by which one of several `controllers` may trail another.")
    goal_tolerance: float = option(0.01, "rad", 1e-6, 1.0, "Distance from the goal within which the arm has arrived.")
    gripper_closed: float | None = option(None, "rad", -1e3, 1e3, "Gripper position for a grip without `joints`.")
    gripper_open: float | None = option(None, "rad", -1e3, 1e3, "Gripper position for a release without `joints`.")
    gripper_effort: float = option(0.0, "N", 0.0, 1e4, "Most effort that the gripper is told to use. 0 names none.")
    gripper_timeout: float = option(10.0, "s", 0.01, 3600.0, "Time after which a grip or a release has failed.")
    grip_check: str = choice(
        ("result", "stall"), "Whether a grip needs only the gripper's success, or also that it stalled on something."
    )
    time_tolerance: float = option(
        0.02, "s", 1e-3, 1.0, "Time by which a motion [that is tied to time](moving.md#in-the-node) may be off it."
    )
    on_blocked: str = choice(
        ("stop", "wait", "replan"), "What a move does when [its path is blocked](execution.md#a-blocked-path)."
    )
    blocked_timeout: float = option(60.0, "s", 0.0, 3600.0, "Time after which a move that waits for a way ends.")
    stream_timeout: float = option(
        0.2, "s", 0.0, 1.0, "Longest time between [streamed goals](moving.md#streamed-goals). 0 estimates no velocity."
    )
    object_timeout: float = option(
        0.5, "s", 0.01, 3600.0, "Time without news after which a tracked object or another planner's arm is uncertain."
    )
    object_drift: float = option(0.1, "m/s", 0.0, 10.0, "Rate at which that uncertainty grows, besides its own speed.")
    cell_padding: float = option(0.06, "m", 0.0, 0.5, "Distance that plans keep from the arms of `neighbours`.")

    # These two are set from `TrackingOptions`, and stand as they are where no tracking is planned for.
    path_tolerance: float = 0.1
    max_lag: float = 0.15
