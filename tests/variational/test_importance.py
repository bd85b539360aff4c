import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.special import log_softmax

from quincunx.variational.importance import resample, smooth

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("count", [250, 4000])
@pytest.mark.parametrize("tail", [-0.3, 0.3, 1.2])
def test_agrees_with_arviz(count, tail):
    log_weights = tail * np.random.default_rng(0).exponential(size=count)
    expected, expected_k = array_stats.psislw(-log_weights)  # It takes log likelihoods.
    smoothed, k = smooth(log_weights)
    assert k == pytest.approx(expected_k, abs=1e-8)
    np.testing.assert_allclose(log_softmax(smoothed), expected, atol=1e-8)


def test_constant_weights_have_no_tail_unless_rounding_made_them_so():
    noise = 1e-9 * np.random.default_rng(0).standard_cauchy(1000)
    assert smooth(noise - 300.0)[1] == -np.inf
    assert smooth(noise + 1e30)[1] == np.inf


def test_one_overwhelming_weight_is_hopeless():
    assert smooth(np.append(np.zeros(999), 1e4))[1] == np.inf


def test_resampling_follows_the_weights_to_within_one_copy():
    weights = np.array([0.5, 0.0, 0.123, 0.377])
    with np.errstate(divide="ignore"):
        chosen = resample(np.log(weights), 0.0, 1000, np.random.default_rng(0))
    assert np.abs(np.bincount(chosen) - 1000 * weights).max() < 1
