import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

from quincunx.results.diagnostics import least_ess
from quincunx.results.ranks import normal_scores
from quincunx.results.rows import Rows
from quincunx.results.screen import rough_diagnostics
from quincunx.results.summary import summarise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def autoregressions(chains, draws, correlations):
    noise = np.random.default_rng(0).normal(size=(len(correlations), chains, draws))
    return np.stack([signal.lfilter([1], [1, -r], x) for r, x in zip(correlations, noise)], axis=-1)


def summary(draws):
    return summarise(Rows({"x": draws}, {}), 0.9, is_of_chains=True)


@pytest.mark.parametrize("size", [(4, 1000), (2, 8), (3, 9), (2, 17), (4, 65), (2, 66), (4, 201)])
def test_every_column_is_what_numpy_and_arviz_give(size):
    x = autoregressions(*size, [-0.8, 0.0, 0.5, 0.9, 0.999] * 3)
    # Ties, two values only, differences in the last bits, and heavy tails.
    x = np.concatenate([x, x.round(), x > np.median(x, (0, 1)), 1e9 + 1e-4 * x, x**5], axis=-1)
    axes = {"chain_axis": 0, "draw_axis": 1}
    with np.errstate(all="ignore"):
        expected = {
            "mean": x.mean(axis=(0, 1)),
            "lower": np.quantile(x, 0.05, axis=(0, 1)),
            "upper": np.quantile(x, 0.95, axis=(0, 1)),
            "r_hat": array_stats.rhat(x, **axes),
            "ess_bulk": array_stats.ess(x, method="bulk", **axes),
            "ess_tail": array_stats.ess(x, method="tail", prob=0.05, **axes),
        }
    found = dict(summary(x).columns)
    for table in (found, expected):  # Where every half chain is constant, it is 1 over a rounding.
        table["r_hat"] = np.minimum(table["r_hat"], 1e6)
    for column, values in expected.items():
        np.testing.assert_allclose(found[column], values, rtol=1e-9, atol=1e-12, err_msg=column)
    np.testing.assert_allclose(found["sd"], (x - x[0, 0]).std(axis=(0, 1), ddof=1), rtol=1e-4)


def test_a_lone_chain_is_cut_in_quarters():
    x = autoregressions(1, 400, [0.9])
    assert summary(x)["r_hat"] == pytest.approx(array_stats.rhat(x.reshape(1, 2, 200)))


def test_scores_of_signed_zeros_and_neighbouring_floats():
    x = np.array([[0.0, -0.0, 1.0, np.nextafter(1, 0), -1.0, 5e-324, np.nextafter(1, 2), 1.0, 0.0]])
    expected = stats.norm.ppf((stats.rankdata(x) - 3 / 8) / (x.size + 1 / 4))
    np.testing.assert_allclose(normal_scores(x)[0][0], expected, atol=1e-14)


def test_least_ess_is_over_all_sites_that_vary():
    x = autoregressions(4, 300, [0.0, 0.8, 0.3])
    slow = x[..., 1]
    expected = min(array_stats.ess(slow), array_stats.ess(slow, method="tail", prob=0.05))
    draws = {"a": x[..., 0], "b": x[..., 1:], "same": 0 * slow, "none": x[..., :0]}
    assert least_ess(draws) == pytest.approx(expected)
    assert least_ess({"x": x[:, :3]}) == least_ess({"x": 0 * x}) == 0.0


def test_the_screen_estimates_the_precision_of_a_median():
    # Each draw is repeated ten times, so any function of them has the ESS of a tenth as many.
    x = np.random.default_rng(0).normal(size=(4, 100, 300)).repeat(10, axis=1)
    excess, inverse_ess = rough_diagnostics([x[..., :7], x[..., 7:], 0 * x[..., :1]]).T
    # The worst of four estimates with 31 degrees of freedom is about a quarter above their mean.
    assert 1.0 < 400 * inverse_ess[:-1].mean() < 1.4
    assert excess[-1] == inverse_ess[-1] == -np.inf
