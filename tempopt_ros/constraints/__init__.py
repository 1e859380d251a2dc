"""What a motion must keep to, one file for each: its rows for the optimiser, its measure and its words."""
