from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from benchmarks.calibration.models import MODELS
from benchmarks.calibration.probes import fit_without_jacobian, watched_fit
from quincunx import distributions as dist
from tests.api.many.workloads import SMALL, datasets, mean

DATA = datasets(1)[0]
QUICK = {"chains": 1, "draws": 200, "warmup": 100}


def rate(y=None):
    qx.sample("y", dist.Poisson(qx.sample("rate", dist.Gamma(2.0, 2.0))), obs=y)


@pytest.mark.parametrize(
    ("name", "replications", "features"),
    [
        ("regression", 30, {"squares", "recentring", "refined steps"}),
        ("mirror", 60, {"rescue"}),
        ("correlations", 30, set()),
        ("mixture", 30, {"summed out"}),
        ("selection", 12, {"ExactDraw", "Rescalings"}),
    ],
)
def test_default_fits_are_calibrated(name, replications, features):
    uses = Counter()
    using = partial(watched_fit, uses)
    result = qx.calibrate(MODELS[name], replications=replications, seed=0, using=using, level=0.002)
    assert result.passed, result
    assert "log likelihood" in result.p_values
    assert features <= set(uses)


def test_a_dropped_jacobian_is_found():
    options = {"replications": 60, "seed": 0, **QUICK}
    assert qx.calibrate(rate, **options).passed
    (problem, *_) = qx.calibrate(
        rate, using=partial(fit_without_jacobian, "rate"), **options
    ).problems()
    assert problem.startswith("rate is not calibrated")
    assert "too low" in problem


def test_only_the_log_likelihood_shows_that_the_data_were_ignored():
    def ignoring(model, data, seed):
        fit = qx.mcmc(model, data, seed=seed, **SMALL)
        fit["mu"][:] = np.random.default_rng(seed).normal(0.0, 10.0, fit.size)
        return fit

    p_values = qx.calibrate(mean, DATA, replications=30, seed=0, using=ignoring).p_values
    assert p_values["log likelihood"] < 1e-10
    assert p_values["mu"] > 0.01


def test_ranks_are_the_exact_posteriors_cdf_and_a_fit_can_be_repeated():
    fits = []

    def using(model, data, seed):
        fits.append(qx.mcmc(model, data, seed=seed))
        return fits[-1]

    result = qx.calibrate(rate, replications=10, seed=1, using=using)
    truth, y = result.simulated["rate"], result.simulated["y"]
    exact = stats.gamma.cdf(truth, 2 + y, scale=1 / 3)
    np.testing.assert_allclose(result.ranks["rate"], exact, atol=4.5 * 0.5 / np.sqrt(250))
    again = qx.mcmc(qx.handlers.condition(rate, {"y": y[3]}), seed=result.seeds[3])
    np.testing.assert_array_equal(again["rate"], fits[3]["rate"])


def test_a_simulator_shows_a_model_that_differs_from_it():
    def simulator(y):
        mean(y, noise=3.0)

    result = qx.calibrate(mean, DATA, replications=20, seed=0, simulator=simulator, **QUICK)
    assert "too narrow" in result.problems()[0]


def test_an_executor_changes_nothing():
    calibrate = partial(qx.calibrate, mean, DATA, replications=4, seed=0, **SMALL)
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        np.testing.assert_equal(calibrate(executor=pool).ranks, calibrate().ranks)


def test_failed_fits_are_reported_and_the_rest_ranked():
    def using(model, data, seed):
        return qx.approximate(model, data, method="laplace", seed=seed) if seed % 2 else 1 / 0

    result = qx.calibrate(mean, DATA, replications=6, seed=0, using=using)
    assert result.ranks["mu"].shape == (3,)
    (problem,) = result.problems()
    assert "3 of the fits failed" in problem
    assert "ZeroDivisionError" in problem


def test_ctrl_c_gives_the_test_of_the_fits_so_far():
    seeds = []

    def using(model, data, seed):
        seeds.append(seed)
        if len(seeds) == 4:
            raise KeyboardInterrupt
        return qx.mcmc(model, data, seed=seed, **SMALL)

    result = qx.calibrate(mean, DATA, replications=10, seed=0, using=using)
    assert result.ranks["mu"].shape == (3,)
    assert "7 replications were not fitted" in str(result)


def other_latent(y):
    qx.sample("y", dist.Normal(qx.sample("m", dist.Normal())).expand([len(y)]), obs=y)


def other_observed(y):
    qx.sample("z", dist.Normal(qx.sample("mu", dist.Normal())).expand([len(y)]), obs=y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"replications": 1}, "replications"),
        ({"level": 5}, "level must be between"),
        ({"using": qx.optimize}, "returned a Mode"),
        ({"simulator": other_latent}, "has the latent 'mu'"),
        ({"simulator": other_observed}, "same observed sites"),
        ({"drawz": 3}, "drawz"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.calibrate(mean, DATA, **{"replications": 2, **arguments})
