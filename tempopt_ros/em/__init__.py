"""Temporal-optimisation EM on a Gaussian chain. It knows nothing of arms."""
