"""What would stop a new robot's first plan, and the files that mend it."""
