"""Plain, immutable data: goals, options and trajectories."""
