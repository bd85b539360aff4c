"""examples/survey.py against quadrature over both parameters."""

import numpy as np
import pytest
from scipy import integrate, stats

import quincunx as qx
from examples import survey
from tests.monte_carlo import assert_moments


def exact_moments(tenths):
    """The posterior means and standard deviations of mu and k."""
    answers, people = np.unique(tenths, return_counts=True)
    low, high = survey.EDGES[answers], survey.EDGES[answers + 1]
    mu, k = np.linspace(0.5, 0.95, 121)[:, None], np.linspace(1.0, 30.0, 121)
    belief = stats.beta((mu * k)[..., None], ((1 - mu) * k)[..., None])
    likelihood = np.prod((belief.cdf(high) - belief.cdf(low)) ** people, axis=-1)
    density = likelihood * stats.halfcauchy.pdf(k, scale=10)
    rim = max(density[[0, -1]].max(), density[:, [0, -1]].max())
    assert rim < 1e-9 * density.max()  # The grid holds the whole posterior.

    def integral(factor):
        return integrate.simpson(integrate.simpson(factor * density, x=k), x=mu[:, 0])

    means = np.array([integral(mu), integral(k)]) / integral(1.0)
    squares = np.array([integral(mu**2), integral(k**2)]) / integral(1.0)
    return means, np.sqrt(squares - means**2)


@pytest.fixture(scope="module")
def exact():
    return exact_moments(survey.simulate())


@pytest.mark.parametrize("model", [survey.with_bins, survey.with_betainc])
def test_matches_quadrature(model, exact):
    fit = qx.mcmc(model, {"tenths": survey.simulate()}, seed=0)
    assert fit.backend == "native"
    assert not fit.stats["diverging"].any()
    assert_moments(np.stack([fit["mu"], fit["k"]], axis=-1), *exact)
