"""What the sampler learns about a model before it compiles any step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.conditionals import Conditional
from quincunx.density.gibbs.kernels import is_possible
from quincunx.density.gibbs.plan import plan
from quincunx.density.gibbs.summands import total_of
from quincunx.density.gibbs.tables import Tables

SIZE = 50
COUNTS = dist.Poisson(3.0).expand((SIZE,))


def observing(mean, prior=COUNTS):
    return lambda: qx.sample("y", dist.Normal(mean(qx.sample("n", prior)), 1.0), obs=0.0)


def chain():
    qx.scan(lambda n, _: (qx.sample("n", dist.Poisson(1.0 + n)), None), 0, length=SIZE)


def vectors_with_one_covariance():
    means = qx.sample("n", COUNTS)[:, None] * np.array([1.0, -1.0])
    qx.sample("y", dist.MultivariateNormal(means, np.eye(2) + 0.5), obs=np.zeros(2))


@pytest.mark.parametrize(
    ("model", "rounds"),
    [
        (observing(jnp.sqrt), 1),
        (observing(jnp.sqrt, COUNTS.to_event()), 1),
        (observing(lambda n: n[np.arange(200) % SIZE]), 1),
        (vectors_with_one_covariance, 1),
        (observing(jnp.diff), 2),
        (chain, 2),
        (observing(jnp.cumsum), SIZE),
    ],
)
def test_elements_that_share_no_term_are_updated_together(model, rounds):
    terms = FlatModel(model).terms
    assert Conditional(terms, terms.pieces["n"]).rounds == rounds


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        (lambda mu, z: mu[z, 0], Tables(4, {"mu": 0})),
        (lambda mu, z: (2.0 * mu.T)[1, z], Tables(4, {"mu": 0})),
        (lambda mu, z: jnp.take(mu, z[np.array([0, 0, 3])], axis=0), Tables(4, {"mu": 0})),
        (lambda mu, z: jax.vmap(lambda table: mu[table])(z), Tables(4, {"mu": 0})),
        (lambda mu, z: qx.map(lambda table: mu[table], z), Tables(4, {"mu": 0})),
        (lambda mu, z: mu[0, z], Tables(2, {"mu": 1})),
        (lambda mu, z: mu[z % 4], Tables(9, {})),
        (lambda mu, z: mu.at[z].get(mode="clip"), Tables(9, {})),
    ],
)
def test_tables_are_found_however_they_are_indexed(means, expected):
    def model():
        mu = qx.sample("mu", dist.Normal(0.0, 1.0).expand((4, 2)))
        z = qx.sample("z", dist.ChineseRestaurantProcess(1.0, 9))
        qx.sample("y", dist.Normal(means(mu, z), 1.0), obs=0.0)

    assert FlatModel(model).tables == {"z": expected}


def test_the_jacobian_of_an_overflowed_scale_does_not_make_it_possible():
    terms = FlatModel(lambda: qx.sample("scale", dist.HalfNormal(1.0))).terms
    assert not is_possible(total_of(terms, {"scale": jnp.array(1e100)}, ["scale"]))


def latent_total():
    qx.sample("x", dist.Multinomial(qx.sample("total", dist.Poisson(5.0)), np.full(4, 0.25)))


def seating_in_a_branch():
    def seat():
        return qx.sample("x", dist.ChineseRestaurantProcess(1.0, 3)).max()

    qx.cond(qx.sample("coin", dist.Normal(0.0, 1.0)) > 0.0, seat, lambda: 0)


@qx.record
class Permutations(dist.constraints.Constraint):
    event_dim, is_discrete = 1, True

    def check(self, value):
        return (jnp.sort(value) == np.arange(3)).all(axis=-1)

    def describe(self):
        return "permutations"

    def feasible_like(self, value):
        return np.arange(3.0)


def ranking_without_draws():
    qx.sample("x", dist.ImproperUniform(Permutations(), (), (3,)))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (latent_total, "latent site 'total'"),
        (seating_in_a_branch, "in a branch of cond"),
        (ranking_without_draws, "no draws to propose"),
    ],
)
def test_supports_that_no_step_can_explore_are_refused(model, reason):
    with pytest.raises(qx.ModelError, match=f"site 'x' .* cannot be sampled: .*{reason}"):
        plan(FlatModel(model), compiler=None)
