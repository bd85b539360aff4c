"""Fits whose chains are vectorised, on XLA's CPU device."""

from functools import cache, partialmethod

import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.api import launching
from quincunx.api.checkpoints import Checkpoint
from quincunx.mcmc.vectorised import shifts
from quincunx.mcmc.vectorised.runs import VectorisedRun
from tests.api.breaks import EFFECTS, assert_identical, hierarchy
from tests.monte_carlo import MOST_ERRORS

pytestmark = pytest.mark.xdist_group("vectorised")
CHAINS = 250  # Superchains need not be of one size.
OPTIONS = {"chains": CHAINS, "seed": 1}


def awkward():
    """A negligible mode, a cliff, a wall, and a site that is summed out."""
    x = qx.sample("x", dist.Normal(0.0, 2.0))
    qx.factor("modes", -200.0 * (x**2 - 1.0) ** 2 + 40.0 * x)
    rate = qx.sample("log_rate", dist.Normal(0.0, 1.0))
    qx.sample("count", dist.Poisson(np.e ** (30.0 * rate)), obs=20)
    qx.sample(
        "unseen", dist.Normal(0.0, qx.sample("scale", dist.Normal(2.5, 1.0))).mask(True), obs=0.0
    )
    qx.sample("y", dist.Normal(qx.sample("label", dist.Bernoulli(0.3)), 1.0), obs=1.0)


@cache
def density_of(model):
    return qx.log_density(model, backend="xla")


def assert_mean(draws, exact):
    """The chains are independent, so their means show the error."""
    means = np.mean(draws, axis=1)
    error = means.std(ddof=1) / np.sqrt(len(means))
    assert error < 0.05 * np.std(draws)
    assert abs(means.mean() - exact) < MOST_ERRORS * error


def test_centred_schools_match_quadrature_and_survive_a_file(tmp_path):
    fit = qx.mcmc(density_of(hierarchy), draws=20, **OPTIONS)
    logs = np.linspace(-12.0, 6.0, 901)
    covariances = (25.0 + (np.exp(2 * x) + 144.0) * np.eye(8) for x in logs)
    weights = np.array([stats.multivariate_normal.pdf(EFFECTS, cov=x) for x in covariances])
    weights *= stats.halfcauchy.pdf(np.exp(logs), scale=5.0) * np.exp(logs)
    assert_mean(np.log(fit["tau"]), np.average(logs, weights=weights))
    assert_mean(np.log(fit["tau"]) < -1.01, weights[logs < -1.01].sum() / weights.sum())
    assert fit.problems() == [] and fit.warmup < 100 and fit.stats["n_steps"].mean() < 10
    last = density_of(hierarchy).unconstrain({name: fit[name][-1, -1] for name in fit})
    assert fit.stats["lp"][-1, -1] == pytest.approx(density_of(hierarchy).value_and_grad(last)[0])

    fit.save(tmp_path / "fit.nc", log_likelihood=False)
    loaded = qx.load(tmp_path / "fit.nc")
    assert (loaded.backend, loaded.device, loaded.superchains) == ("xla", "cpu", 16)
    assert str(loaded) == str(fit) and "R-hat is nested" in str(fit)


def test_chains_recover_from_bad_starts_and_explain_rejections():
    with pytest.warns(qx.ConvergenceWarning, match="site 'unseen'.*scale must be positive"):
        fit = qx.mcmc(density_of(awkward), draws=20, **OPTIONS)
    assert (fit["x"] > 0).all()
    logs = np.linspace(0.0, 0.2, 2001)
    weights = stats.poisson.pmf(20, np.exp(30 * logs)) * stats.norm.pdf(logs)
    assert_mean(fit["log_rate"], np.average(logs, weights=weights))
    assert_mean(fit["label"], 0.3 / (0.3 + 0.7 * np.exp(-0.5)))


@pytest.mark.filterwarnings("ignore::quincunx.ConvergenceWarning")
@pytest.mark.parametrize("model", [hierarchy, awkward])
def test_draws_are_the_same_however_the_run_is_cut_up(model, tmp_path, monkeypatch):
    density, options = density_of(model), {"thin": 2, "warmup": 30, **OPTIONS}
    expected = qx.mcmc(density, draws=12, **options)
    options["checkpoint"], update_if_due = tmp_path / "run.nc", Checkpoint._update_if_due

    def write_and_die(checkpoint, made):
        if checkpoint._sampling.run.trajectories >= CHAINS * made:
            checkpoint._due = 0.0
            update_if_due(checkpoint)
            raise TimeoutError

    def interrupt(run, *_):
        if run.draws_finished:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(VectorisedRun, "_pace", lambda run, *_: setattr(run, "_budget", 8))
        for made in (3, 18, 26, 33):
            patch.setattr(Checkpoint, "_update_if_due", partialmethod(write_and_die, made))
            with pytest.raises(TimeoutError):
                qx.mcmc(density, draws=8, **options)
    with monkeypatch.context() as patch:
        patch.setattr(VectorisedRun, "_pace", interrupt)
        stopped = qx.mcmc(density, draws=8, **options)
    assert stopped.interrupted and 0 < stopped.size[1] < 8
    assert_identical(stopped.extend(12 - stopped.size[1]), expected)
    assert_identical(qx.mcmc(density, draws=12, **options), expected)


def test_it_runs_to_a_target():
    fit = qx.mcmc(density_of(hierarchy), draws=2, target_ess=1500, **OPTIONS)
    summary = fit.summary()
    assert 2 < fit.size[1] < 60
    assert min(summary["ess_bulk"].min(), summary["ess_tail"].min()) >= 1500


def test_the_loop_is_compiled_once_for_all_stages_and_options():
    qx.mcmc(density_of(hierarchy), draws=10, target_accept=0.9, **OPTIONS)
    (programs,) = launching._vectorised[density_of(hierarchy).compiled("xla")].values()
    assert programs._burst._cache_size() == 1


def test_a_warm_up_that_is_too_short_shows_in_nested_r_hat():
    with pytest.warns(qx.ConvergenceWarning, match="have not forgotten their starts"):
        qx.mcmc(density_of(hierarchy), draws=2, warmup=0, **OPTIONS)


def test_float32_with_a_few_chains_is_right_or_refused(monkeypatch):
    x = np.linspace(-1.0, 1.0, 200)

    def regression(y):
        level = qx.sample("level", dist.Normal(y[0], 10.0))
        qx.sample("y", dist.Logistic(level + x, 1.0), obs=y)

    y = x + np.random.default_rng(0).logistic(size=200)
    with monkeypatch.context() as patch:
        patch.setattr(shifts, "_NUMBERS_AT_ONCE", 2 * len(y))  # Two chains at a time.
        fit = qx.mcmc(regression, {"y": y}, seed=0, precision="float32")
    levels = np.linspace(-1.0, 1.0, 401)
    logs = stats.logistic.logpdf(y - x, levels[:, None]).sum(axis=1)
    weights = np.exp(logs - logs.max()) * stats.norm.pdf(levels, y[0], 10.0)
    assert (fit.backend, fit.superchains) == ("xla", None)
    assert_mean(fit["level"].reshape(40, -1), np.average(levels, weights=weights))
    with pytest.raises(qx.QuincunxError, match="float32' cannot fit this model"):
        qx.mcmc(regression, {"y": y + 1e7}, seed=0, precision="float32", warmup=100)
