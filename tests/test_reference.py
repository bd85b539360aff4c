"""The benchmark's posteriors against long runs of other samplers."""

from pathlib import Path

import numpy as np
import pytest
from arviz_stats.base import array_stats

import quincunx as qx
from benchmarks.models.quincunx_models import MODELS
from benchmarks.posteriors import CORE, HARD, POSTERIORS, load
from benchmarks.scores import load_reference
from tests.monte_carlo import LEAST_ESS, MOST_ERRORS, ess, mean_and_error, sd_and_error

FOLDER = Path(__file__).parents[2] / "shared" / "posteriordb"

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="needs ../shared/posteriordb")


@pytest.mark.parametrize("name", [*CORE, "centred_schools", "lynx_hare"])
def test_means_and_standard_deviations(name):
    data = load(name, FOLDER)
    fit = qx.mcmc(MODELS[name], data, draws=2500, seed=0)
    assert (fit.backend, fit.fallback_reason) == ("native", None)
    reference = load_reference(name, FOLDER)
    assert set(reference) >= set(POSTERIORS[name].sites) - {"z"}
    for site, known in reference.items():
        draws = fit[site].reshape(*fit[site].shape[:2], -1)
        for moment, estimate in (("mean", mean_and_error), ("sd", sd_and_error)):
            value, error = estimate(draws)
            errors = np.abs(value - known[moment]) / np.hypot(error, known[f"mcse_{moment}"])
            print(f"{name}: the {moment} of {site} is off by {errors.max():.2f} standard errors")
            np.testing.assert_array_less(errors, MOST_ERRORS, err_msg=f"The {moment} of {site}")


@pytest.mark.parametrize("name", [*CORE, *HARD])
def test_the_defaults_with_five_seeds(name, request):
    if not request.config.getoption("--thorough"):
        pytest.skip("takes minutes, so it needs --thorough")
    density = qx.log_density(MODELS[name], load(name, FOLDER))
    for seed in range(5):
        fit = qx.mcmc(density, seed=seed)
        assert not fit.stats["diverging"].any()
        for site, known in load_reference(name, FOLDER).items():
            draws = fit[site].reshape(4, 1000, -1)
            assert array_stats.rhat(draws, chain_axis=0, draw_axis=1).max() < 1.01, site
            # Poor mixing must not widen the bound.
            error = draws.std(axis=(0, 1)) / np.sqrt(np.maximum(ess(draws), LEAST_ESS))
            errors = np.abs(draws.mean(axis=(0, 1)) - known["mean"]) / np.hypot(
                error, known["mcse_mean"]
            )
            np.testing.assert_array_less(errors, MOST_ERRORS, err_msg=f"{site} with seed {seed}")


@pytest.mark.parametrize("name", CORE)
def test_back_ends_agree(name):
    data = load(name, FOLDER)
    native, xla = (qx.log_density(MODELS[name], data, backend=b) for b in ("native", "xla"))
    assert (native.backend, xla.backend) == ("native", "xla")
    assert native.dim == POSTERIORS[name].dimension
    for x in np.random.default_rng(0).uniform(-1, 1, (5, native.dim)):
        (value, gradient), (expected, slope) = native.value_and_grad(x), xla.value_and_grad(x)
        assert np.isfinite(expected) and np.isfinite(slope).all()
        assert value == pytest.approx(expected, rel=1e-10)
        np.testing.assert_allclose(gradient, slope, rtol=1e-10, atol=1e-10)
