"""Whole NumPyro models: their statements, handlers, control flow and data."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import deterministic, factor, handlers, plate, sample
from numpyro import distributions as dist
from numpyro.contrib.control_flow import cond, scan
from numpyro.infer.reparam import CircularReparam, LocScaleReparam
from scipy import special, stats

import quincunx as qx
from tests.density.importers.numpyro_oracle import assert_matches_numpyro
from tests.monte_carlo import assert_moments

X, Y = np.random.default_rng(0).normal(size=(2, 6))
GROUP = np.array([0, 1, 2, 0, 1, 2])


def plate_names(density):
    labels = density.flat.labels.items()
    return {name: [axis and axis.name for axis in axes] for name, axes in labels}


def test_plates_shapes_and_factors():
    def model(x, group, y):
        scales = dist.HalfNormal().expand([2]).to_event()
        scale = sample("scale", scales, infer={"event_dims": ["coefficient"]})
        root = scale[:, None] * sample("root", dist.LKJCholesky(2, 2.0))
        with plate("group", len(np.unique(group))):
            effects = sample("effects", dist.MultivariateNormal(jnp.zeros(2), scale_tril=root))
        with numpyro.plate_stack("grid", (2, 3)):
            cell = deterministic("twice", 2 * sample("cell", dist.Exponential()))
            with handlers.mask(mask=np.array([True, False, True])):
                factor("penalty", -(cell**2))
        weights = sample("weights", dist.Normal(), sample_shape=(6,))
        with plate("row", len(x)) as i, handlers.scale(scale=GROUP + 1.0):
            mean = effects[group[i], 0] + x[i] * effects[group[i], 1] + x.dot(weights)
            sample("y", dist.Normal(mean, numpyro.param("noise", 2.0)).mask(X > 0), obs=y)

    density = assert_matches_numpyro(model, jnp.asarray(X), jnp.asarray(GROUP), Y)
    assert plate_names(density) == {
        "scale": ["coefficient"],
        "root": [None, None],
        "effects": ["group", None],
        "cell": ["grid_1", "grid_0"],
        "twice": ["grid_1", "grid_0"],
        "weights": [None],
    }
    assert density.flat.terms.hierarchical == ("effects",)


def test_handlers():
    def chain(first, /, *rest, scale=1.0):
        value = first + sample("angle", dist.VonMises(0.0, 2.0))
        for name in "abcd":
            value = sample(name, dist.Normal(value, scale))
        sample("y", dist.Normal(value), obs=rest[0])

    model = handlers.reparam(chain, {"angle": CircularReparam(), "d": LocScaleReparam(0)})
    model = handlers.substitute(handlers.condition(model, {"a": 0.3}), {"b": 0.2})
    density = assert_matches_numpyro(handlers.scope(handlers.do(model, {"c": 1.0}), "s"), 0.5, 2.0)
    assert density.flat.latent_names == ("s/angle_unwrapped", "s/c", "s/d_decentered")


def test_control_flow():
    def model(y):
        a = sample("a", dist.Normal())

        def step(carry, row):
            with handlers.reparam(config={"h": LocScaleReparam(0)}), plate("pair", 2):
                h = sample("h", dist.Normal(a * carry, 2.0))
            return h, sample("y", dist.Normal(h.sum() + row[0] * row[1]))

        with handlers.condition(data={"y": y}), handlers.scale(scale=0.5):
            deterministic("last", scan(step, jnp.zeros(2), [X, Y])[1][-1])
        with handlers.mask(mask=X > 0):
            scan(lambda last, x: (sample("x", dist.Normal(a * last), obs=x), None), 0.0, X)
        cond(
            a > 0,
            lambda m: sample("v", dist.Normal(m, 1)),
            lambda m: sample("v", dist.Normal(m, 3)),
            a,
        )

    density = assert_matches_numpyro(model, jnp.asarray(Y))
    assert plate_names(density)["h"] == [None, "pair"]


def test_enumerated_states_equal_the_sum_over_paths():
    transition = np.array([[0.8, 0.2], [0.4, 0.6]])

    def model(transition, y):
        gap = sample("gap", dist.Normal())

        def step(state, y):
            state = sample(
                "s", dist.Categorical(transition[state]), infer={"enumerate": "parallel"}
            )
            return state, sample("y", dist.Normal(gap * state), obs=y)

        scan(step, 0, y)

    density = qx.from_numpyro(model, {"transition": jnp.asarray(transition), "y": Y})
    paths = [
        np.log(transition[(0, *path[:-1]), path]).sum()
        + stats.norm.logpdf(Y, 0.7 * np.array(path)).sum()
        for path in product((0, 1), repeat=len(Y))
    ]
    expected = special.logsumexp(paths) + stats.norm.logpdf(0.7)
    assert_allclose(density.value_and_grad([0.7])[0], expected, rtol=1e-12)


@pytest.mark.parametrize("xp", [np, jnp])
def test_obs_mask_adds_coordinates_for_the_gaps_alone(xp):
    def model(y):
        with plate("row", len(y)):
            whole = sample("y", dist.LogNormal(X, 1.0), obs=y, obs_mask=~xp.isnan(y))
        factor("later", -whole.sum())

    density = assert_matches_numpyro(model, np.array([1, np.nan, 2, 3, np.nan, 4]))
    assert density.dim == 2 and density.flat.site_names == ("y_unobserved", "y")
    x = np.array([0.3, -0.5])
    assert_allclose(density.value_and_grad(x)[1], X[[1, 4]] - x - np.exp(x))
    assert_allclose(density.unconstrain(density.constrain(x)), x)


def regression(x, y=None):
    slope = sample("slope", dist.Normal())
    with plate("row", len(x), subsample_size=50) as rows:
        mean = deterministic("mean", slope * numpyro.subsample(x, event_dim=0))
        sample("obs", dist.Normal(mean), obs=None if y is None else y[rows])


def test_a_subsampled_model_is_fitted_to_all_rows_and_predicts_new_ones():
    x, noise = np.random.default_rng(1).normal(size=(2, 400))
    y, precision = 2 * x + noise, x @ x + 1
    with jax.enable_x64(False):
        density = qx.from_numpyro(regression, {"x": x, "y": y})
        fit = qx.mcmc(density, seed=0)
        assert not jax.enable_x64.value
    assert_moments(fit["slope"], x @ y / precision, precision**-0.5)

    new = qx.predict(density, {"x": [3.0, -1.0]}, fit, seed=0)
    assert_allclose(new["mean"], fit["slope"][..., None] * [3, -1])
    assert_moments(new["obs"][..., 0], 3 * x @ y / precision, (1 + 9 / precision) ** 0.5)

    by_minibatches = qx.approximate(density, method="advi", seed=0)["slope"]
    assert_allclose(by_minibatches.std(), precision**-0.5, rtol=0.2)


def test_a_deterministic_dictionary_makes_a_site_of_each_array():
    def model():
        a = sample("a", dist.Normal())
        deterministic("powers", {"square": a**2, "cube": a**3})

    assert qx.from_numpyro(model).constrain([2.0]) == {"a": 2, "powers.cube": 8, "powers.square": 4}


def test_a_categorical_argument_labels_the_plate_of_its_name():
    def model(county, y):
        with plate("county", county.max() + 1):
            effect = sample("effect", dist.Normal())
        sample("y", dist.Normal(effect[county]), obs=y)

    density = qx.from_numpyro(model, pd.DataFrame({"county": list("bab"), "y": [1.0, 4, 2]}))
    assert density.flat.labels["effect"][0].labels == ("a", "b")
    assert_allclose(density.value_and_grad([0, 0])[1], [4, 3])


def test_a_model_that_was_not_imported():
    with pytest.raises(qx.ModelError, match=r"test_numpyro.py:\d+ .* qx.from_numpyro"):
        qx.mcmc(after_a_latent(print))


def after_a_latent(statement):
    return lambda: statement(sample("a", dist.Normal()))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (lambda a: sample("y", dist.Normal(a, -1.0)), r"test_numpyro.py:\d+: .* invalid scale"),
        (lambda a: sample("y", dist.Poisson(a**2), obs=2.7), r"'y' \(test_numpyro.py:\d+\).*2\.7"),
        (lambda a: sample("y", dist.Normal(a * X), obs=Y[:, None]), "36 pairs"),
        (lambda a: jax.random.normal(numpyro.prng_key()), "belong to no site"),
        (lambda a: jax.vmap(lambda x: sample("y", dist.Normal(x)))(X), "JAX transformation"),
    ],
)
def test_mistakes_are_named_and_leave_numpyro_as_it_was(statement, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.from_numpyro(after_a_latent(statement))
    assert not numpyro.primitives._PYRO_STACK and not dist.distribution.COERCIONS


@pytest.mark.parametrize(
    ("data", "message"), [({"x": X, "z": Y}, "Did you mean 'y'"), ((X, Y, X), "3 arguments")]
)
def test_data_that_do_not_fit_the_parameters(data, message):
    with pytest.raises(qx.ModelError, match=message):
        qx.from_numpyro(regression, data)
