"""The planner node as a Python object, for programs that command it."""
