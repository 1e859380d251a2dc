"""Random library requests of every kind, each judged independently. The requests and their checks are the tests'."""

import sys

from benchmarks.reference import ROOT

sys.path.append(str(ROOT / "test"))
