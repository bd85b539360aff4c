import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers
from tests.monte_carlo import assert_moments

SERIES = np.array([0.5, 1.5, 1.0, 3.0])


def regression(x, groups=("a", "b"), group=0, y=None):
    slope = qx.sample("slope", dist.Normal(0.0, 2.0))
    with qx.plate("group", groups):
        offset = qx.sample("offset", dist.Normal(0.0, 1.0))
    mean = qx.deterministic("mean", slope * x + offset[group])
    qx.sample("y", dist.Normal(mean, 0.5), obs=y)


@pytest.fixture(scope="module")
def fit():
    return qx.mcmc(regression, {"x": np.arange(4.0), "y": SERIES}, seed=0)


@pytest.mark.parametrize("y", [None, [9.0, 9.0]])
def test_the_prior_ignores_observations(y):
    prior = qx.predict(regression, {"x": [0.0, 1.0], "y": y}, seed=0)
    assert prior["y"].shape == (1, 1000, 2)
    assert_moments(prior["y"], 0.0, np.sqrt([1.25, 5.25]))


@pytest.mark.parametrize(("rows", "backend"), [(4, "native"), (2, "xla")])
def test_deterministic_sites_are_recomputed_from_new_rows(fit, rows, backend):
    x = 10.0 + np.arange(rows)
    new = qx.predict(regression, {"x": x}, fit, seed=0, backend=backend)
    np.testing.assert_array_equal(new["slope"], fit["slope"])
    np.testing.assert_allclose(new["mean"], fit["slope"][..., None] * x + fit["offset"][..., :1])
    assert_moments(new["y"] - new["mean"], 0.0, 0.5)


def test_observed_sites_are_replicated_and_seeds_repeat(fit):
    data = {"x": np.arange(4.0), "y": SERIES}
    first, again, other = (qx.predict(regression, data, fit, draws=250, seed=s) for s in (0, 0, 1))
    np.testing.assert_array_equal(first["slope"], fit["slope"][:, ::4])
    assert_moments(first["y"] - first["mean"], 0.0, 0.5)
    np.testing.assert_array_equal(first["y"], again["y"])
    assert (first["y"] != other["y"]).all()


def test_a_scalar_distribution_is_replicated_for_each_observation():
    drawn = qx.predict(lambda y: qx.sample("y", dist.Normal(), obs=y), {"y": SERIES}, seed=0)
    assert drawn["y"].shape == (1, 1000, 4) and len(np.unique(drawn["y"])) == 4000


def test_new_groups_are_drawn_on_request(fit):
    data = {"x": 1.0, "groups": ["c", "d", "e"]}
    assert_moments(qx.predict(regression, data, fit, seed=0, redraw=["offset"])["offset"], 0.0, 1.0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"groups": 3}, {}, r"'offset' .* shape \(3,\), but was fitted with shape \(2,\)"),
        ({"groups": ["b", "a"]}, {}, "'offset' .* label 'b' where it was fitted with 'a'"),
        ({"group": np.array([1, 2])}, {}, "takes index 2 along an axis of length 2"),
        ({}, {"redraw": ["ofset"]}, "Did you mean 'offset'"),
        ({}, {"draws": 0}, "draws must be an integer of at least 1"),
    ],
)
def test_mistakes(fit, data, options, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.predict(regression, {"x": 1.0, **data}, fit, **options)


def test_a_posterior_of_another_model_is_refused(fit):
    with pytest.raises(qx.ModelError, match="none of the posterior's sites"):
        qx.predict(lambda: qx.sample("other", dist.Normal()), None, fit)


def local_level(length, y=None):
    def step(level, y_t):
        level = qx.sample("level", dist.Normal(level, 1.0))
        qx.sample("y", dist.Normal(level, 0.5), obs=y_t)
        return level, None

    qx.scan(step, 0, y, length)


def test_a_latent_series_is_continued_past_the_fitted_steps():
    fit = qx.mcmc(local_level, {"length": 4, "y": SERIES}, seed=0)
    forecast = qx.predict(local_level, {"length": 7}, fit, seed=0)
    np.testing.assert_array_equal(forecast["level"][..., :4], fit["level"])
    ahead = forecast["y"][..., 4:] - fit["level"][..., 3:]
    assert_moments(ahead, 0.0, np.sqrt([1.25, 2.25, 3.25]))


def drifting(length, y=None):
    drift = qx.sample("drift", dist.Normal())

    def step(previous, y_t):
        return qx.sample("y", dist.Normal(previous + drift, 1.0), obs=y_t), None

    qx.scan(step, 0, y, length)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (drifting, {"length": 6, "y": np.r_[SERIES, np.nan, np.nan]}),
        (handlers.condition(drifting, {"y": SERIES}), {"length": 6}),
    ],
)
def test_a_forecast_starts_from_the_last_observation(model, data):
    fit = qx.mcmc(drifting, {"length": 4, "y": SERIES}, seed=0)
    forecast = qx.predict(model, data, fit, seed=0)
    steps_ahead = np.array([1, 1, 1, 1, 1, 2])
    origins = np.r_[0.0, SERIES, SERIES[-1]]
    errors = forecast["y"] - origins - steps_ahead * fit["drift"][..., None]
    assert_moments(errors, 0.0, np.sqrt(steps_ahead))
