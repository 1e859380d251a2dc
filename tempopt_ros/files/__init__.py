"""Scene, problem and trajectory files."""
