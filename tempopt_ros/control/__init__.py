"""Stochastic temporal optimisation for any system."""
