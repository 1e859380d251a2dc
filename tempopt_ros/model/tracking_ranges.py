"""The values that a `Tracking` may have, and how sure its promises are."""

SIGMAS = 3.0  # standard deviations at which a promise holds; the ends of `spread` count as that many
LONGEST_LAG = 1.0  # s; more is milliseconds given for seconds
MOST_SPREAD = 0.99  # at 1, a gain could be nothing
MOST_NOISE = 0.1  # rad
RANGES = {
    "lag": ("s", 0.0, LONGEST_LAG),
    "stiffness": ("N m/rad", 1e-3, 1e9),
    "damping": ("N m s/rad", 1e-3, 1e9),  # an undamped joint would never settle
    "spread": ("", 0.0, MOST_SPREAD),
    "noise": ("rad", 0.0, MOST_NOISE),
}
