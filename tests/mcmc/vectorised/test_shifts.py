import numpy as np
import pytest
from scipy import special

import quincunx as qx
from quincunx import distributions as dist
from quincunx.mcmc.vectorised import shifts
from quincunx.mcmc.vectorised.programs import Programs

GENERATOR = np.random.default_rng(0)
X, Y = GENERATOR.normal(size=(5000, 10)), GENERATOR.integers(2, size=5000)


def logistic():
    beta = qx.sample("beta", dist.Normal().expand([10]).to_event(1))
    qx.sample("y", dist.Bernoulli(logits=X @ beta), obs=Y)


@pytest.mark.parametrize(("precision", "error"), [("float64", 1e-9), ("float32", 0.02)])
def test_many_chains_over_many_rows_take_bounded_memory(precision, error, monkeypatch):
    monkeypatch.setattr(shifts, "_NUMBERS_AT_ONCE", 16 * len(X))
    gradient = qx.log_density(logistic, backend="xla").compiled("xla").gradient
    assert shifts.chains_per_shift(gradient, 10) == 16  # The matrix is shared.

    points = GENERATOR.normal(size=(1001, 10))
    program = (
        Programs(gradient, 1001, 10, precision).gradients.lower(gradient.data, points).compile()
    )
    expected = (Y - special.expit(points @ X.T)) @ X - points
    np.testing.assert_allclose(program(gradient.data, points)[1], expected, 0, error)
    assert program.memory_analysis().temp_size_in_bytes < 1001 * len(X)  # A byte for each term.
