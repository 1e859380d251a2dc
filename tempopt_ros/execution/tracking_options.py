"""What the user says of how the arm follows its command."""

from dataclasses import dataclass

from tempopt_ros.model.options import Checked, choice, each_joint, option
from tempopt_ros.model.tracking import Tracking
from tempopt_ros.model.tracking_ranges import RANGES

CAUTIOUS_LAG = 0.05  # s; more than is known of the position-controlled arms that have a config
_MODELLED = "By default it [follows from the model](tracking.md#in-the-node)."


@dataclass(frozen=True, kw_only=True)
class TrackingOptions(Checked):
    tracking: str = choice(
        ("learn", "keep", "none"),
        "Whether [each joint's lag](tracking.md#in-the-node) is learnt from the arm's moves, is kept unless the arm "
        "lags more, or is not planned for.",
    )
    lag: float | tuple[float, ...] = each_joint(
        CAUTIOUS_LAG, *RANGES["lag"], "First-order lag of the joints, to begin with."
    )
    tracking_spread: float | tuple[float, ...] = each_joint(
        0.25, *RANGES["spread"], "Share within which lag and gains are known."
    )
    tracking_noise: float | tuple[float, ...] = each_joint(
        0.0, *RANGES["noise"], "Least standard deviation of the remaining error."
    )
    stiffness: float | tuple[float, ...] | None = each_joint(
        None, *RANGES["stiffness"], "Position gain of a torque-controlled arm."
    )
    damping: float | tuple[float, ...] | None = each_joint(
        None, *RANGES["damping"], "Its velocity gain. Set both or neither."
    )
    path_tolerance: float | None = option(
        None, "rad", 1e-4, 3.0, f"Distance from the motion at which a move is given up. {_MODELLED}"
    )
    max_lag: float | None = option(
        None, "s", 0.0, 2.0, f"Time by which a joint may trail its command and be on the motion. {_MODELLED}"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.given()

    def given(self) -> Tracking:
        return Tracking(self.lag, self.stiffness, self.damping, self.tracking_spread, self.tracking_noise)
