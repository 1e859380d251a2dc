"""What RViz shows, and the goal that can be dragged in it."""
