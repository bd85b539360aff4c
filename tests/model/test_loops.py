import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers
from tests.monte_carlo import assert_mean, assert_moments

SERIES = np.array([0.3, -0.4, 1.1, 0.9, -0.2])


def walk(length=5, reverse=False):
    def step(previous, _):
        x = qx.sample("x", dist.Normal(0.5 * previous, 2.0))
        return x, qx.deterministic("twice", 2 * x)

    return qx.scan(step, 0, None, length, reverse)[1]


def walk_densities(x):
    return stats.norm.logpdf(x, 0.5 * np.r_[0.0, x[:-1]], 2.0)


def sites_of(model, *args):
    return handlers.trace(handlers.seed(model, 0)).get_trace(*args)


def test_sites_are_stacked_along_time_with_their_densities():
    sites = sites_of(walk)
    x = np.asarray(sites["x"].value)
    assert list(sites) == ["x", "twice"] and x.shape == (5,)
    np.testing.assert_allclose(sites["twice"].value, 2 * x)
    np.testing.assert_allclose(sites["x"].log_prob(), walk_densities(x))
    np.testing.assert_allclose(sites["x"]["fn"].log_prob(sites["x"]["value"]), walk_densities(x))
    with pytest.raises(qx.ModelError, match="only the density of its site's own value"):
        sites["x"].distribution.log_prob(SERIES)


def test_a_reversed_scan_keeps_rows_in_place():
    sites = sites_of(handlers.condition(walk, {"x": SERIES}), 5, True)
    np.testing.assert_allclose(sites["x"].log_prob(), walk_densities(SERIES[::-1])[::-1])


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_no_two_steps_sites_or_plate_entries_share_randomness(backend):
    def noise(name):
        return qx.sample(name, dist.Uniform())

    def model():
        def outer(_, i):
            with qx.plate("row", 2):
                inner = qx.map(lambda _: noise("a") + 0 * noise("b"), jnp.arange(4))
            return None, (inner, qx.cond(i > 0, lambda: noise("c"), lambda: noise("c")))

        qx.scan(outer, None, jnp.arange(3))
        noise("d")

    drawn = qx.predict(model, draws=50, seed=0, backend=backend)
    assert drawn["a"].shape == drawn["b"].shape == (1, 50, 3, 4, 2)
    seeded = {name: np.asarray(site.value) for name, site in sites_of(model).items()}
    for values in (drawn, seeded):
        pooled = np.concatenate([x.ravel() for x in values.values()])
        assert len(np.unique(pooled)) == len(pooled)
        assert stats.kstest(pooled, "uniform").pvalue > 1e-4


def test_handlers_outside_a_loop_take_one_row_for_each_step():
    included, weights = np.array([1, 0, 1, 1, 0], bool), np.arange(1.0, 6.0)
    model = handlers.scale(
        handlers.mask(handlers.condition(walk, {"x": SERIES}), included), weights
    )
    site = sites_of(handlers.scope(model, "a"))["a/x"]
    assert site.is_observed
    np.testing.assert_allclose(site.log_prob(), included * weights * walk_densities(SERIES))

    sites = sites_of(handlers.do(walk, {"x": SERIES}))
    np.testing.assert_allclose(sites["twice"].value, 2 * SERIES)
    assert not np.allclose(sites["x"].value, SERIES)
    assert list(sites_of(handlers.block(walk, hide=["twice"]))) == ["x"]


def test_steps_past_the_given_values_are_drawn():
    x = np.asarray(sites_of(handlers.substitute(walk, {"x": SERIES}), 8)["x"].value)
    np.testing.assert_array_equal(x[:5], SERIES)
    assert len(set(x)) == 8


def test_a_handler_inside_a_body_sees_one_step():
    def step(key):
        with handlers.trace() as sites, handlers.seed(rng_seed=key):
            qx.sample("x", dist.Normal())
        return sites["x"].value

    assert len(set(np.asarray(qx.map(step, jax.random.split(jax.random.key(0), 3))))) == 3


def test_draws_in_a_while_loop():
    def arrivals():
        def wait(state):
            return state[0] + qx.sample("gap", dist.Exponential(3.0)), state[1] + 1

        return qx.while_loop(lambda state: state[0] < 1, wait, (0, -1))[1]

    simulate = qx.jit(lambda keys: qx.map(lambda key: handlers.seed(arrivals, key)(), keys))
    counts = simulate(jax.random.split(jax.random.key(0), 4000))
    assert_moments(counts[None], 3.0, np.sqrt(3.0))
    with pytest.raises(qx.ModelError, match=r"site 'gap' .* while_loop.* Use scan"):
        sites_of(arrivals)


def bounded_walk(y):
    top = qx.sample("top", dist.Exponential(1.0))

    def step(previous, y_t):
        x = qx.sample("x", dist.Uniform(0.0, previous))
        qx.sample("y", dist.Normal(x, 1.0), obs=y_t)
        return x, None

    qx.scan(step, top, y)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_a_latent_bound_may_depend_on_the_last_step(backend):
    def by_hand(u):
        shares = 1 / (1 + np.exp(-u[1:]))
        x = np.exp(u[0]) * np.cumprod(shares)
        priors = u[0] - np.exp(u[0]) + np.log(shares * (1 - shares)).sum()
        return priors + stats.norm.logpdf(SERIES, x).sum()

    density = qx.log_density(bounded_walk, {"y": SERIES}, backend=backend)
    u = np.random.default_rng(0).normal(size=6)
    value, gradient = density.value_and_grad(u)
    slopes = [(by_hand(u + h) - by_hand(u - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(value, by_hand(u))
    np.testing.assert_allclose(gradient, slopes, atol=1e-7)
    np.testing.assert_allclose(density.unconstrain(density.constrain(u)), u)


def test_a_state_space_model_in_a_plate_matches_its_normal_posterior():
    y = np.stack([SERIES, -2 * SERIES], axis=1)

    def model(y):
        def step(previous, y_t):
            x = qx.sample("x", dist.Normal(previous, 1.0))
            qx.sample("y", dist.Normal(x, 1.0), obs=y_t)
            return x, None

        with qx.plate("city", ["north", "south"]):
            qx.scan(step, 0, y)

    fit = qx.mcmc(model, {"y": y}, seed=0)
    prior = np.minimum.outer(np.arange(1, 6), np.arange(1, 6))
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.eye(5))
    assert_moments(fit["x"], covariance @ y, np.sqrt(np.diag(covariance))[:, None])
    assert fit.summary().rows[:2] == ("x[0, north]", "x[0, south]")


def test_sites_in_branches():
    """Each branch's evidence is a Normal density, and the untaken one has an invalid scale."""

    def model(y):
        u = qx.sample("u", dist.Uniform(-1.0, 1.0))

        def slab():
            return qx.sample("b", dist.Normal(0.0, 1.0 + 0.0 * jnp.sqrt(u)))

        effect = qx.cond(u > 0, slab, lambda: 0)
        noise = qx.cond(
            u > 0,
            lambda: qx.sample("e", dist.Normal(0.0, 0.5)),
            lambda: qx.sample("e", dist.Normal(0.0, 1.0)),
        )
        qx.sample("y", dist.Normal(effect + noise, 1.0), obs=y)

    fit = qx.mcmc(model, {"y": 2.5}, seed=0, draws=3000)
    with_slab, without = stats.norm.pdf(2.5, 0, np.sqrt([2.25, 2.0]))
    assert_mean(fit["u"] > 0, with_slab / (with_slab + without))
    np.testing.assert_array_equal(np.isnan(fit["b"]), fit["u"] <= 0)


def test_a_site_may_be_observed_in_one_branch_and_latent_in_the_other():
    def model(y):
        def step(previous, y_t):
            d = dist.Normal(previous, 1.0)
            y_t = qx.cond(jnp.isnan(y_t), lambda: qx.sample("y", d), lambda: qx.sample("y", d, y_t))
            return y_t, None

        qx.scan(step, 0, y)

    fit = qx.mcmc(model, {"y": [1.0, np.nan, 4.0]}, seed=0)
    assert (fit["y"][..., [0, 2]] == [1.0, 4.0]).all()
    assert_moments(fit["y"][..., 1], 2.5, np.sqrt(0.5))


def draw(_=None):
    return qx.sample("x", dist.Normal())


def narrow_draws():
    return qx.map(lambda mean: qx.sample("x", dist.Normal(mean)), np.zeros((5, 1)))


def wide_draw():
    return qx.sample("x", dist.Normal(np.zeros(2))).sum()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: jax.lax.scan(lambda c, _: (c, draw()), 0, None, 3), "site 'x' .* Use qx.scan"),
        (lambda: jax.vmap(draw)(jnp.ones(3)), "site 'x' .* qx.map in place of vmap"),
        (lambda: qx.map(jax.vmap(draw), jnp.ones((3, 2))), "site 'x' .* JAX transformation"),
        (lambda: jax.vmap(lambda x: qx.map(draw, x))(jnp.ones((3, 2))), "JAX transformation"),
        (lambda: qx.map(lambda _: draw() + draw(), jnp.ones(3)), "site 'x' .* repeats a name"),
        (lambda: qx.map(lambda t: qx.factor(f"x{t}", 0), range(3)), "traced value in its name"),
        (lambda: qx.while_loop(lambda c: draw() > c, abs, 0), "condition of a while_loop"),
        (lambda: qx.cond(draw() > 0, draw, lambda: 0.0), "site 'x' .* repeats a name"),
        (lambda: qx.cond(True, draw, wide_draw), r"site 'x' has .* \(\) in one branch and \(2,\)"),
        (handlers.condition(walk, {"x": np.ones(7)}), r"shape \(7,\), .* loops of 5 steps"),
        (handlers.condition(narrow_draws, {"x": SERIES}), "each of the 5 steps would take all"),
        (handlers.mask(narrow_draws, SERIES > 0), "each of the 5 steps would take all"),
        (handlers.mask(walk, np.ones(3, bool)), r"The mask has shape \(3,\), .* 5 steps"),
    ],
)
@pytest.mark.parametrize("run", [sites_of, qx.log_density])
def test_mistakes(run, model, message):
    with pytest.raises(qx.ModelError, match=message):
        run(model)


def test_a_fit_refuses_observations_that_stop_early():
    with pytest.raises(qx.ModelError, match=r"site 'x' .* give the longer loop to predict"):
        qx.log_density(handlers.condition(walk, {"x": SERIES[:3]}))


def test_bad_data_in_a_loop_is_named_with_its_step():
    def model(y):
        rate = qx.sample("rate", dist.Exponential(1.0))
        qx.map(lambda y_t: qx.sample("y", dist.Poisson(rate), obs=y_t), y)

    with pytest.raises(qx.QuincunxError, match=r"site 'y' .* At step 2: .* y is 2\.7"):
        qx.mcmc(model, {"y": [1, 0, 2.7]})


def test_no_tracer_outlives_its_body():
    def model():
        def step(last, _):
            return qx.cond(last > 0, draw, lambda: qx.sample("x", dist.Normal(last))), None

        qx.scan(lambda last, _: qx.scan(step, last, length=3), 0, length=2)

    gc.freeze()  # The check collects garbage often, and must not search all that other tests left.
    with jax.checking_leaks():
        drawn = jax.eval_shape(lambda: sites_of(model)["x"].value)
    gc.unfreeze()
    assert drawn.shape == (2, 3)
