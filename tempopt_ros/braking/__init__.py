"""Slowing a trajectory to a halt along its own path, and taking it up again. It needs no scene."""
