"""Which sites are summed out, and what happens where the density is not finite."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.flat import FlatModel
from tests.density.enumeration.brute_force import quickly
from tests.monte_carlo import assert_mean

X = np.random.default_rng(2).normal(size=(40, 40))
INDEX = np.arange(40)


def running_total(z):
    return qx.scan(lambda total, x: (total + x, total), 0, z)[1]


def decaying(z):
    return qx.scan(lambda level, x: (0.5 * level + x, level), 0.0, z)[1]


def summed_out(mean, shape=(40,), high=1):
    def model():
        z = qx.sample("z", dist.DiscreteUniform(0, high).expand(shape))
        qx.sample("y", dist.Normal(mean(z), 1.0), obs=0.0)

    return FlatModel(model).marginal.summed_out


@pytest.mark.parametrize(
    "mean",
    [
        jnp.sum,
        jnp.cumsum,
        jnp.sort,
        running_total,
        decaying,
        lambda z: X @ z,
        lambda z: z - z.mean(),
        lambda z: z[z],
        lambda z: jax.nn.softmax(1.0 * z),
        lambda z: jnp.fft.fft(z).real,
        lambda z: jax.ops.segment_sum(z, INDEX % 2, 2),
        lambda z: z[:, None] * z,
    ],
)
def test_entangled_labels_are_left_to_the_sampler(mean):
    assert summed_out(mean) == ()


@pytest.mark.parametrize(
    "mean",
    [
        lambda z: z[INDEX // 3],
        lambda z: z[jnp.arange(40) // 3],
        lambda z: z * jnp.roll(z, 1),
        lambda z: jax.nn.one_hot(z, 2) @ X[0, :2],
        lambda z: jax.nn.softmax(z[:, None] * X)[:, 0],
        lambda z: jax.ops.segment_sum(z, INDEX * 7 % 40, 40),
        lambda z: qx.map(lambda x: x * x, z),
        lambda z: qx.special.betainc(1.0 + z, 2.0, 0.3),
    ],
)
def test_labels_are_followed_through(mean):
    assert summed_out(mean) == ("z",)


def test_scalar_labels_that_pile_up_are_all_left_to_the_sampler():
    def model():
        total = sum(qx.sample(f"z{at}", dist.Bernoulli(0.5)) for at in range(14))
        w = qx.sample("w", dist.Bernoulli(0.5).expand((3,)))
        qx.sample("y", dist.Normal(total + w, 1.0), obs=np.ones(3))

    assert FlatModel(model).marginal.summed_out == ("w",)


def test_tables_keep_to_the_stated_sizes():
    assert summed_out(jnp.sum, (8,))
    assert not summed_out(jnp.sum, (9,))
    assert summed_out(lambda z: z < np.arange(2048), (), high=2047)
    assert not summed_out(lambda z: z < np.arange(2049), (), high=2047)


def test_of_two_crossed_sites_the_larger_is_summed_out():
    def model():
        row = qx.sample("row", dist.Bernoulli(0.5).expand((40, 1)))
        column = qx.sample("column", dist.Bernoulli(0.5).expand((30,)))
        qx.sample("y", dist.Normal(row * column, 1.0), obs=X[:, :30])

    assert FlatModel(model).marginal.summed_out == ("row",)


def test_the_work_of_a_chain_does_not_grow_with_pairs_of_states():
    states, steps = 7, 1000

    def model():
        moves = qx.sample("moves", dist.Dirichlet(np.ones((states, states))).to_event(1))

        def step(previous, y):
            z = qx.sample("z", dist.Categorical(moves[previous]))
            qx.sample("y", dist.Poisson(moves[0, z]), obs=y)
            return z, None

        qx.scan(step, 0, np.arange(steps) % 3)

    flat = FlatModel(model)
    traced = jax.make_jaxpr(lambda x: flat.marginal.log_density(flat.split(x)))(np.zeros(flat.dim))
    assert max(x.aval.size for eqn in traced.eqns for x in eqn.outvars) == states * steps


def test_an_invalid_state_is_not_dropped():
    def model():
        with qx.plate("row", 3):
            z = qx.sample("z", dist.Bernoulli(1e-9))
            qx.sample("y", dist.Normal(0.0, 1.0 - 2.0 * z), obs=X[0, :3])

    flat = FlatModel(model)
    assert np.isnan(quickly(flat.value_and_grad, np.zeros(0))[0])
    assert (quickly(flat.constrain, np.zeros(0))["z"] == 1).all()  # So that y gets the blame.


def test_impossible_data_do_not_put_labels_outside_their_support():
    def model():
        z = qx.sample("z", dist.Categorical(np.array([0.0, 1.0, 0.0])))
        qx.sample("y", dist.Uniform(0.0, 1.0 + 5.0 * (z != 1)), obs=3.0)

    flat = FlatModel(model)
    assert quickly(flat.value_and_grad, np.zeros(0))[0] == -np.inf
    assert quickly(flat.constrain, np.zeros(0))["z"] == 1


def test_forward_mode_ignores_impossible_states_too():
    def model():
        rate = qx.sample("rate", dist.ImproperUniform(dist.constraints.real, (), ()))
        z = qx.sample("z", dist.Bernoulli(0.5))
        qx.factor("y", jnp.log(z * rate))

    flat = FlatModel(model)
    slope = jax.jacfwd(lambda x: flat.marginal.log_density(flat.split(x)))
    assert quickly(slope, np.array([4.0])) == pytest.approx(0.25)


def test_a_fit_reports_the_labels():
    y, means = np.array([-1.0, 0.3, 2.0]), np.array([0.0, 1.0])

    def model():
        with qx.plate("row", 3):
            z = qx.sample("z", dist.Bernoulli(0.3))
            qx.sample("y", dist.Normal(jnp.asarray(means)[z], 1.0), obs=y)

    z = qx.mcmc(model, seed=0)["z"]
    exact = special.softmax(np.log([0.7, 0.3]) + stats.norm.logpdf(y[:, None], means), 1)[:, 1]
    assert z.dtype == np.int64
    assert_mean(z, exact)
