"""Random expressions, built from what the algebra has rules for and from what it has not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.density.reduction.harness import Pair

N = 2000


def random_sum(seed):
    def function(p):
        rng = np.random.default_rng(seed)
        x, w, X = rng.normal(size=N), rng.uniform(0.5, 2.0, N), rng.normal(size=(N, 2))
        group, level = rng.integers(0, 3, N), rng.integers(-1, 2, N) / 2

        def choose(*options):
            return options[rng.integers(len(options))]()

        def parameter():
            return choose(lambda: p[rng.integers(6)], lambda: p[2 * group], lambda: p[3:][group])

        def scale():
            return choose(lambda: w, lambda: jnp.exp(parameter()), lambda: w * jnp.exp(p[0]))

        def affine(depth):
            if not depth:
                products = lambda: X @ p[:2], lambda: (X * p.reshape(3, 2)[group]).sum(1)
                return choose(parameter, lambda: x, lambda: 1.5, *products)
            return choose(
                lambda: affine(depth - 1) + affine(depth - 1),
                lambda: affine(depth - 1) - affine(depth - 1),
                lambda: -affine(depth - 1) * choose(parameter, lambda: x, lambda: -2.5),
                lambda: affine(depth - 1) / scale(),
                lambda: jnp.where(level > 0, affine(depth - 1), affine(depth - 1)),
                lambda: affine(depth - 1) + jax.nn.softplus(level * parameter()),
            )

        def term():
            return choose(
                lambda: affine(2) ** 2 * choose(scale, lambda: -w),
                lambda: jnp.square(affine(3)) / jnp.sqrt(scale()),
                lambda: affine(2) - jnp.log(scale()),
                lambda: jnp.where(parameter() > level, affine(1) ** 2, affine(1)),
            )

        return jnp.sum(term() + term() + p[0] * w)

    return function


@pytest.mark.parametrize("seed", range(4))
def test_random_sum(seed):
    pair = Pair(random_sum(seed), 6)
    assert pair.saving > 3
    pair.assert_agree()
