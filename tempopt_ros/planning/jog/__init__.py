"""Short motions at a commanded velocity, each of which ends at rest."""
