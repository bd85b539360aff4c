import numpy as np
import pytest

from quincunx.variational.advi.noise import Noise, block_width


def sample(pairs, dim):
    return Noise(pairs, dim, block_width(pairs, dim), np.random.default_rng(0))


def test_a_large_sample_has_the_exact_covariance():
    rows = sample(64, 20)[:]
    np.testing.assert_allclose(rows.T @ rows / 64, np.eye(20), atol=1e-12)


def test_one_coordinate_integrates_an_exponential_far_better_than_independent_draws():
    assert np.cosh(sample(256, 1)[:]).mean() == pytest.approx(np.exp(0.5), abs=0.004)  # Not 0.07.


@pytest.mark.parametrize("pairs", [4, 64])
def test_a_small_sample_has_unit_variances_and_no_systematic_correlation(pairs):
    noise = sample(pairs, 1000)
    rows = noise[:]
    moments = rows.T @ rows / pairs
    np.testing.assert_allclose(moments.diagonal(), 1.0)
    assert np.mean(moments[np.triu_indices(1000, 1)] ** 2) < 1.1 / pairs
    np.testing.assert_array_equal(noise[1:3], rows[1:3])
