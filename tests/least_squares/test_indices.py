"""An index is checked inside loops and branches, but only where it is reached."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import quincunx as qx

# Each reads `x[i]` and `x[i + 1]`, unless `i` is 9.
WAYS = {
    "branch": lambda x, i: lax.cond(i != 9, lambda: x[i] + x[i + 1], lambda: 0.0),
    "scan": lambda x, i: lax.scan(
        lambda total, k: (total + lax.cond(i != 9, lambda: x[i + k], lambda: 0.0), None),
        0.0,
        np.arange(2),
    )[0],
    "while": lambda x, i: lax.fori_loop(i, (i + 2) * (i != 9), lambda k, sum: sum + x[k], 0.0),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_index_in_a_body(way):
    @qx.record
    class Pair:
        i: int

        def residual(self, params):
            return WAYS[way](params, self.i)

    def evaluated(*indices):
        return qx.jit(lambda x: qx.residuals(list(map(Pair, indices)), x))(np.array([1.0, 2, 4]))

    assert evaluated(0, 9, 1).tolist() == [3, 0, 6]
    with pytest.raises(qx.ModelError, match=r"\[2\], Pair\(i=2\) takes index 3 .* length 3"):
        evaluated(0, 9, 2)


@pytest.mark.parametrize(
    "totals", [lambda x, g: jax.ops.segment_sum(x, g, 3), lambda x, g: jnp.zeros(3).at[g].add(x)]
)
def test_an_index_that_is_added_to(totals):
    def solve(groups):
        return qx.least_squares(lambda p: totals(p * np.ones(4), groups) - np.array([4, 2, 2]), 1.0)

    assert solve(np.array([0, 0, 1, 2])).value == pytest.approx(2)
    with pytest.raises(qx.ModelError, match="takes index 3 along an axis of length 3"):
        solve(np.array([1, 1, 2, 3]))


def test_functions_that_drop_some_indices_on_purpose():
    def residuals(p):
        return p * jnp.bincount(jnp.arange(5), length=3) - jnp.repeat(
            jnp.full(3, 2.0), jnp.array([1, 2, 0]), total_repeat_length=3
        )

    assert qx.least_squares(residuals, 1.0).value == pytest.approx(2)
