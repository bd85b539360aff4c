import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from quincunx import QuincunxError
from quincunx.mcmc.vectorised.single import in_single_precision, require_accuracy

GENERATOR = np.random.default_rng(0)
X, POINTS = GENERATOR.normal(size=(200_000, 3)), GENERATOR.normal(size=(8, 3))


def test_rows_are_rounded_but_their_sum_is_not():
    exact = jax.value_and_grad(lambda beta: jnp.sum(jax.nn.log_sigmoid(X @ beta)))
    single = jax.jit(jax.vmap(in_single_precision(exact, 3)))
    values, gradients = single(POINTS)
    errors = np.abs(values - special.log_expit(POINTS @ X.T).sum(axis=1))
    assert 1e-7 < errors.max() < 0.02
    assert (np.asarray(values) != np.float32(values)).all()
    np.testing.assert_allclose(gradients, special.expit(-POINTS @ X.T) @ X, rtol=1e-3)
    products = [x for x in single.lower(POINTS).as_text().splitlines() if "dot_general" in x]
    assert products and all("f64" not in x and "HIGHEST" in x for x in products)


def test_only_rounding_that_varies_is_refused():
    exact = GENERATOR.normal(size=100)
    require_accuracy(exact + 50.0, exact)
    with pytest.raises(QuincunxError, match=r"rounds by about 0\.5"):
        require_accuracy(exact + np.resize([0.5, -0.5], 100), exact)
    with pytest.raises(QuincunxError, match="is not finite"):
        require_accuracy(exact * np.nan, exact)
