import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from arithjax.toolkit.heads import _best_order


@pytest.mark.parametrize("heads", [1, 2, 3, 4, 5])
def test_heads_are_paired_as_scipy_pairs_them_even_in_a_tie(heads):
    generator = np.random.default_rng(0)
    # So few values make many ties.
    for correlation in generator.integers(-2, 3, (100, heads, heads)) / 2:
        _, expected = linear_sum_assignment(correlation, maximize=True)
        assert _best_order(correlation).tolist() == expected.tolist()
