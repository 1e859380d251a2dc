"""Mixed requests from several clients to the planner's node, among disturbances of the simulated controller."""
