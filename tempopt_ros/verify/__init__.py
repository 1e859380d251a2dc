"""The verifier: it judges the curve that the controller will rebuild, against what the user asked for."""
