import numpy as np
import pytest
from scipy import signal, stats

import quincunx as qx
from quincunx.results.nested import nested_diagnostics


def chains(length, correlation=0.0, rows=1, count=1024):
    """Stationary autoregressions, of shape (chain, draw, row)."""
    noise = np.random.default_rng(0).normal(size=(count, length, rows))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1.0], [1.0, -correlation], noise, axis=1)


def fit_of(x):
    return qx.Posterior(
        {"x": x}, {}, backend="xla", labels={}, gradient_evaluations=0, superchains=16
    )


@pytest.mark.parametrize("length", [1, 5])
def test_r_hat_is_as_the_paper_defines_it(length):
    x = chains(length, 0.5, count=64)[..., 0] + np.arange(4).repeat(16)[:, None] / 3

    def by_definition(values):
        scores = stats.norm.ppf((stats.rankdata(values) - 0.375) / (values.size + 0.25))
        nested = scores.reshape(4, 16, length)
        within = nested.var(axis=2, ddof=1).mean(axis=1) if length > 1 else 0.0
        within = within + nested.mean(axis=2).var(axis=1, ddof=1)
        return np.sqrt(1 + nested.mean(axis=(1, 2)).var(ddof=1) / within.mean())

    expected = max(by_definition(x), by_definition(np.abs(x - np.median(x))))
    assert nested_diagnostics(4, x[None])[0, 0] == pytest.approx(expected, rel=1e-9)


def test_ess_is_that_of_a_short_autoregression():
    lags = np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
    exact = 1024 / np.mean(0.8**lags)
    found = fit_of(chains(10, 0.8)).summary()["ess_bulk"][0]
    assert found == pytest.approx(exact, rel=4.5 * np.sqrt(2 / 1024))


@pytest.mark.parametrize(("length", "correlation"), [(1, 0.0), (10, 0.95), (120, 0.5)])
def test_converged_chains_raise_no_alarm_however_short(length, correlation):
    assert fit_of(chains(length, correlation, rows=600 // (length + 1))).problems() == []


@pytest.mark.parametrize("flaw", [lambda x, mark: x + 0.5 * mark, lambda x, mark: x * (1 + mark)])
def test_a_start_that_is_remembered_is_found_among_many_rows(flaw):
    x = chains(8, 0.5, rows=300)
    x[..., 7] = flaw(x[..., 7], (np.arange(1024) < 256)[:, None])
    (problem,) = fit_of(x).problems()
    assert "have not forgotten their starts for x[7]," in problem


def test_long_chains_that_each_keep_to_a_mode_are_reported():
    x = chains(100) + 20.0 * (np.arange(1024) % 2)[:, None, None]
    (problem,) = fit_of(x).problems()
    assert "modes that chains cannot leave" in problem
