"""Shapes, the scene, and distances between them and the arm."""
