import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.experimental.ode import odeint
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers, memory
from quincunx.results import each_draw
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


def test_the_draws_do_not_depend_on_the_threads(fit, monkeypatch):
    data = {"x": np.arange(4.0), "y": SERIES}
    alone = qx.predict(regression, data, fit, draws=333, seed=0)["y"]
    monkeypatch.setattr(each_draw, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(each_draw, "usable_cores", lambda: [0, 1, 2])
    np.testing.assert_array_equal(qx.predict(regression, data, fit, draws=333, seed=0)["y"], alone)
    assert len(np.unique(alone)) == alone.size


def test_a_site_is_drawn_afresh_on_request(fit):
    data = {"x": 1.0, "groups": ["c", "d", "e"]}
    assert_moments(qx.predict(regression, data, fit, seed=0, redraw=["offset"])["offset"], 0.0, 1.0)


@pytest.mark.parametrize("new_groups", [True, ["group"]])
def test_only_unseen_groups_are_drawn(fit, new_groups):
    data, stored = {"x": 1.0, "groups": ["b", "c", "a"]}, pickle.loads(pickle.dumps(fit))
    new = qx.predict(regression, data, stored, seed=0, sites=["offset"], new_groups=new_groups)
    assert list(new) == ["offset"] and new.labels["offset"][0].labels == ("b", "c", "a")
    np.testing.assert_array_equal(new["offset"][..., [2, 0]], fit["offset"])
    assert_moments(new["offset"][..., 1], 0.0, 1.0)


def towns(town, y=None):
    centre = qx.sample("centre", dist.Normal(0.0, 5.0))
    with qx.plate("town", town):
        level = qx.sample("level", dist.Normal(centre, 2.0))
    qx.sample("y", dist.Normal(qx.deterministic("mean", level[town]), 1.0), obs=y)


def test_the_groups_of_a_frame_are_matched_by_name():
    prior = qx.predict(towns, pd.DataFrame({"town": list("cbab")}), seed=0)
    some = qx.predict(towns, pd.DataFrame({"town": list("ca")}), prior, seed=0)
    np.testing.assert_array_equal(some["mean"], prior["mean"][..., [0, 2]])

    frame = pd.DataFrame({"town": ["b", "Ash"]})
    with pytest.raises(qx.ModelError, match=r"has not seen: 'Ash'.* new_groups=True"):
        qx.predict(towns, frame, prior)
    new = qx.predict(towns, frame, prior, seed=1, new_groups=True)
    np.testing.assert_array_equal(new["mean"][..., 0], prior["mean"][..., 1])
    assert_moments(new["mean"][..., 1], prior["centre"], 2.0)


def test_a_mode_keeps_its_categories():
    mode = qx.optimize(towns, {"town": list("cbab"), "y": SERIES})
    mean = qx.predict(towns, {"town": list("ca")}, mode, draws=2)["mean"]
    np.testing.assert_array_equal(mean, np.broadcast_to(mode["mean"][[0, 2]], (1, 2, 2)))


def noisy_rows(rows, y=None):
    with qx.plate("row", rows):
        qx.sample("y", dist.Normal(qx.sample("noise", dist.Normal()), 1.0), obs=y)


def test_more_rows_keep_the_fitted_ones_only_if_their_plate_is_named():
    draws = {"noise": np.array([[5.0, 6.0]] * 1000)}
    with pytest.raises(qx.ModelError, match=r"If the fitted rows come first.*\['row'\]"):
        qx.predict(noisy_rows, {"rows": 3}, draws, new_groups=True)
    noise = qx.predict(noisy_rows, {"rows": 3}, draws, seed=0, new_groups=["row"])["noise"]
    np.testing.assert_array_equal(noise[0, :, :2], draws["noise"])
    assert_moments(noise[..., 2], 0.0, 1.0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"groups": 3}, {}, r"'offset' .* shape \(3,\), but was fitted with shape \(2,\)"),
        ({"groups": 1}, {"new_groups": True}, "needs labels both in the fit and now"),
        ({"groups": ["b", "a"]}, {}, "'offset' .* label 'b' where it was fitted with 'a'"),
        ({"group": np.array([1, 2])}, {}, "takes index 2 along an axis of length 2"),
        ({"x": [1.0, np.nan]}, {}, "'x' has a missing value"),
        ({}, {"redraw": ["ofset"]}, "Did you mean 'offset'"),
        ({}, {"new_groups": ["grup"]}, "Did you mean 'group'"),
        ({}, {"sites": ["men"]}, "Did you mean 'mean'"),
        ({}, {"sites": "y"}, r"write \['y'\]"),
        ({}, {"draws": 0}, "draws must be an integer of at least 1"),
        ({"x": np.ones(10**4)}, {"draws": 10**4}, r"'mean' is the largest, would take 6\.4 GB"),
    ],
)
def test_mistakes(fit, data, options, message, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    with pytest.raises(qx.QuincunxError, match=message):
        qx.predict(regression, {"x": 1.0, **data}, fit, **options)


def test_a_site_that_the_posterior_lacks_is_not_drawn_unasked(fit):
    with pytest.raises(
        qx.ModelError, match=r"none of the posterior's sites.* mean 'slope'.*redraw"
    ):
        qx.predict(lambda: qx.sample("slopes", dist.Normal()), None, fit)
    options = {"backend": "native", "labels": fit.labels, "gradient_evaluations": 0}
    partial = qx.Posterior({"slope": fit["slope"]}, {}, omitted=["offset"], **options)
    with pytest.raises(qx.ModelError, match=r"'offset' .* the fit did not store it"):
        qx.predict(regression, {"x": 1.0}, partial)


def test_a_site_that_was_conditioned_on_is_drawn(fit):
    def model():
        qx.sample("y", dist.Normal(qx.sample("slope", dist.Normal()), 1.0))

    assert_moments(qx.predict(model, None, fit, seed=0)["y"], fit["slope"], 1.0)


def test_dictionaries_of_chains_of_draws_or_of_one_point(fit):
    data = {"x": np.arange(4.0), "y": SERIES}
    for part, size in ((slice(2), (2, 1000)), (0, (1, 1000)), ((0, 0), (1, 1000))):
        draws = {name: fit[name][part] for name in ("slope", "offset")}
        mean = qx.predict(regression, data, draws)["mean"]
        np.testing.assert_allclose(mean, np.broadcast_to(fit["mean"][part], (*size, 4)))
    with pytest.raises(qx.ModelError, match="same numbers of chains and draws"):
        qx.predict(regression, data, {"slope": np.ones(3), "offset": np.ones((4, 2))})


def test_a_density_keeps_the_data_that_are_not_replaced(fit):
    density = qx.log_density(regression, {"x": np.arange(4.0), "y": SERIES})
    for scale in (1.0, 2.0):  # The second call is not traced.
        draws = {name: scale * fit[name] for name in fit}
        np.testing.assert_allclose(qx.predict(density, None, draws)["mean"], draws["mean"])
    assert list(qx.predict(density, None, draws, sites=["slope"])) == ["slope"]
    moved = qx.predict(density, {"group": 1}, fit)["mean"]
    np.testing.assert_allclose(moved, fit["mean"] + np.diff(fit["offset"]))


def test_an_invalid_parameter_is_named():
    with pytest.raises(qx.ValidationError, match=r"site 'y' .* scale must be positive"):
        qx.predict(lambda: qx.sample("y", dist.Normal(0, qx.sample("s", dist.Normal()))), seed=0)


def test_a_solver_that_gives_up_is_an_error():
    def growth():
        rate = qx.sample("rate", dist.Normal())
        qx.deterministic("size", odeint(lambda y, _, rate: rate * y**2, 1.0, np.arange(2.0), rate))

    size = qx.predict(growth, None, {"rate": [0.5]})["size"]
    np.testing.assert_allclose(size, [[[1.0, 2.0]]], rtol=1e-6)
    with pytest.raises(qx.ValidationError, match="odeint"):
        qx.predict(growth, None, {"rate": [2.0]})  # It is infinite by time 0.5.


@pytest.mark.parametrize("penalty", [-np.inf, -1e10])
def test_a_factor_that_constrains_is_respected(penalty):
    def model():
        low, high = qx.sample("pair", dist.Uniform().expand([2]))
        qx.factor("order", jnp.where(low < high, 0.0, penalty))
        qx.sample("y", dist.Normal(0.0, high - low))

    exact = stats.beta([1, 2], [2, 1])
    assert_moments(qx.predict(model, seed=0)["pair"], exact.mean(), exact.std())


def test_a_declared_order_is_respected():
    @qx.record
    class Unsorted(dist.Distribution):
        support, event_shape = dist.constraints.ordered_vector, (2,)

        def _log_density(self, value):
            return dist.Uniform().log_prob(value).sum(-1)

        def _draw(self, key, batch_shape):
            return dist.Uniform().sample(key, (*batch_shape, 2))

    exact, prior = (
        stats.beta([1, 2], [2, 1]),
        qx.predict(lambda: qx.sample("x", Unsorted()), seed=0),
    )
    assert_moments(prior["x"], exact.mean(), exact.std())
    assert jax.tree.map(np.shape, pickle.loads(pickle.dumps(prior))) == {"x": (1, 1000, 2)}


def test_a_factor_that_weighs_is_ignored_with_a_warning():
    with pytest.warns(UserWarning, match="site 'pull' .* unequal weights"):
        prior = qx.predict(lambda: qx.factor("pull", qx.sample("x", dist.Normal())), seed=0)
    assert_moments(prior["x"], 0.0, 1.0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: qx.factor("far", jnp.log(qx.sample("x", dist.Normal()) > 9)), "rules out nearly"),
        (lambda: qx.sample("x", dist.Normal().mask(False)), "masked, which makes its prior flat"),
        (lambda: qx.sample("x", dist.ImproperUniform(dist.constraints.real)), "cannot be sampled"),
    ],
)
def test_priors_that_cannot_be_drawn_are_refused(model, message):
    with pytest.raises(qx.ModelError, match=message):
        qx.predict(model, seed=0)


def test_missing_observations_are_imputed_entry_by_entry():
    def model(y):
        qx.deterministic("whole", qx.sample("y", dist.Normal(np.ones(2), 3.0).to_event(), obs=y))

    whole = qx.predict(model, {"y": [7.0, None]}, {}, seed=0)["whole"]
    assert (whole[..., 0] == 7.0).all()
    assert_moments(whole[..., 1], 1.0, 3.0)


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
