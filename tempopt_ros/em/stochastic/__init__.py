"""The whole method, with noise: covariances in both steps. `optimise` runs it."""
