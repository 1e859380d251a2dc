"""The real arm in the optimiser: its error along the chain, and the factors on it."""
