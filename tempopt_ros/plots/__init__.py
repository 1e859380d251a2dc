"""Figures, made without pyplot so that they need no display."""
