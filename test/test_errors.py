from fractions import Fraction

import numpy as np
import pytest

from tempopt_ros.errors import PlanningError, finite


@pytest.mark.parametrize(
    ("value", "shape"),
    [
        ("12", ()),
        (b"12", ()),
        (bytearray(b"12"), (2,)),
        (["1", "2"], (2,)),
        ([1, "2"], (2,)),
        ([Fraction(1), "2"], (2,)),
        (np.array(["1"]), (1,)),
        (np.array([1j]), (1,)),
        ([0] * 9000 + ["1"], (-1,)),
        ([[0, 0]] * 4096 + [[0]], (-1, -1)),
        ([[0]] * 4096 + [0], (-1, 1)),
    ],
)
def test_text_and_ragged_rows_are_not_numbers(value, shape):
    with pytest.raises(PlanningError, match="it must be"):
        finite("it", value, *shape)


def test_numbers_of_any_type_and_count_are_copied():
    assert finite("it", [Fraction(1, 2), 10**30, np.float32(2)], 3).tolist() == [0.5, 1e30, 2]
    table = np.arange(30000.0).reshape(-1, 3)
    assert np.array_equal(finite("it", table.tolist(), -1, 3), table)
    assert not np.shares_memory(finite("it", table, -1, 3), table)
