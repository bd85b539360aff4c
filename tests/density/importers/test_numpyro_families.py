"""Which of NumPyro's distributions become ours, and that each keeps its density."""

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from numpyro.distributions import constraints, transforms

import quincunx as qx
from quincunx.density.importers.numpyro.families import Translator
from quincunx.density.importers.numpyro.foreign import ForeignDistribution
from tests.density.importers.numpyro_oracle import assert_matches_numpyro

V, P = np.array([1.0, 2, 3]), np.array([0.2, 0.3, 0.5])
COUNTS, S = np.array([0, 1, 2]), np.eye(3) + 0.3
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0.0]])


def transformed(base, transform):
    return dist.TransformedDistribution(base, transform)


# By a function that makes it, and a value.
OURS = [
    (lambda: dist.Bernoulli(logits=V), COUNTS > 0),
    (lambda: dist.Binomial(COUNTS + 1, P), COUNTS),
    (lambda: dist.Multinomial(3, logits=V, total_count_max=3), COUNTS),
    (lambda: dist.NegativeBinomial2(V, 2), COUNTS),
    (lambda: dist.OrderedLogistic(V, P), COUNTS),
    (lambda: dist.ZeroInflatedDistribution(dist.Poisson(V), gate_logits=P), COUNTS),
    (lambda: dist.HurdlePoisson(P, V), COUNTS),
    (lambda: dist.HurdleNegativeBinomial2(P, V, 2), COUNTS),
    (lambda: dist.HurdleGamma(P, 2, V), COUNTS / 2),
    (lambda: dist.HurdleLogNormal(P, 2, V), COUNTS / 2),
    (lambda: dist.HurdleDistribution(dist.Binomial(4, P), gate_logits=V), COUNTS),
    (lambda: dist.BetaProportion(P, 3), P),
    (lambda: dist.MultivariateNormal(1.0, precision_matrix=S), V),
    (lambda: dist.Wishart(4, S), S),
    (lambda: dist.LKJ(3, 2.0), S / 1.3),
    (lambda: dist.TruncatedNormal(P, 2, low=0.5), V),
    (lambda: dist.TruncatedCauchy(P, 2, low=0.5, high=4), V),
    (lambda: dist.Mixture(dist.Categorical(P), dist.Gamma(V, 2)), V),
    (lambda: dist.Mixture(dist.Categorical(logits=V[:2]), [dist.Normal(), dist.Cauchy()]), V),
    (lambda: transformed(dist.Normal(V), transforms.OrderedTransform()), V),
    (lambda: transformed(dist.Gamma(2), transforms.ExpTransform().inv), V),
    (lambda: transformed(dist.Beta(2, 3), transforms.AffineTransform(0.0, 4.0)), V),
    (lambda: dist.ImproperUniform(constraints.less_than(4), (), (3,)), V),
]


class Sharp(dist.Normal):
    def log_prob(self, value):
        return 2 * super().log_prob(value)


def changed():
    normal = dist.Normal()
    normal.loc = 2.0
    return normal


MADE_ELSEWHERE = dist.Gamma(2.0)
THEIRS = [
    (Sharp, V),
    (changed, V),
    (lambda: MADE_ELSEWHERE, V),
    (lambda: dist.Bernoulli(logits=V, validate_args=False), P),
    (lambda: dist.Categorical(P, validate_args=False), COUNTS),
    (lambda: dist.Mixture(dist.Categorical(P), Sharp(V)), V),
    (lambda: transformed(dist.Dirichlet(V), transforms.SimplexToOrderedTransform(1.0)), V[:2]),
]


@pytest.mark.parametrize(("make", "value"), OURS + THEIRS)
def test_a_family_is_ours_only_if_the_densities_are_the_same(make, value):
    with Translator() as translator:
        original = make()
        translated = translator.distribution(original)
    assert isinstance(translated, ForeignDistribution) == any(make is x for x, _ in THEIRS)
    both = qx.jit(lambda: (translated.log_prob(value), original.log_prob(value)), backend="native")
    assert_allclose(*both(), rtol=1e-12)


def test_families_and_supports_that_we_lack_compile():
    def model():
        a, u = numpyro.sample("a", dist.LogNormal()), numpyro.sample("u", dist.Beta(2, 2))
        numpyro.sample("car", dist.CAR(a, u, a, PATH, is_sparse=True))
        numpyro.sample("ring", dist.CirculantNormal(jnp.zeros(4), a * jnp.array([2, 0.5, 0, 0.5])))
        numpyro.sample("ball", dist.ImproperUniform(constraints.l1_ball, (2,), (3,)))
        numpyro.sample("above", dist.ImproperUniform(constraints.greater_than(a), (), (2,)))
        numpyro.sample("levy", dist.Levy(u, a).expand([2]).to_event())
        censored = dist.RightCensoredDistribution(dist.Gamma(a, u), COUNTS > 0)
        numpyro.sample("time", censored, obs=V)

    assert_matches_numpyro(model)


def test_a_support_with_no_bijection_is_refused():
    def model():
        numpyro.sample("direction", dist.ProjectedNormal(V))

    with pytest.raises(qx.ModelError, match=r"'direction' \(test_numpyro_families.py.*reparam"):
        qx.from_numpyro(model)
