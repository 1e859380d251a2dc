"""The planner measured beside its peers. Run `python -m benchmarks --help`."""

import os

# Numerical libraries read these when they load.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
