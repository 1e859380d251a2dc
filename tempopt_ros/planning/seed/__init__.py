"""From straight lines between postures to the knots that the optimiser starts from."""
