"""One contract for every family, with SciPy as the reference."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from quincunx import checks
from quincunx import distributions as dist
from quincunx.errors import ValidationError

DRAWS = 4000
COVARIANCE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
LOC = np.array([1.0, -2.0, 0.5])


class HalfT(stats.rv_continuous):
    def _pdf(self, x, df):
        return 2 * stats.t.pdf(x, df)

    def _cdf(self, x, df):
        return 2 * stats.t.cdf(x, df) - 1

    def _munp(self, n, df):
        return 2 * stats.t(np.squeeze(df)).expect(lambda x: x**n, lb=0)


def categorical(probs):
    return stats.rv_discrete(values=(np.arange(len(probs)), probs / probs.sum()))


def symmetric(matrix):
    return (matrix + matrix.T) / 2


@dataclass
class Case:
    family: type
    parameters: dict
    reference: Callable  # From the parameters, in order, to a SciPy distribution.
    inside: list
    outside: list
    invalid: dict

    def build(self, **changes):
        return self.family(**self.parameters | changes)

    def expected(self, values, **changes):
        frozen = self.reference(*(self.parameters | changes).values())
        score = frozen.logpmf if hasattr(frozen, "logpmf") else frozen.logpdf
        return np.array([score(value) for value in values])


# fmt: off
CASES = [
    Case(dist.Normal, {"loc": 1.5, "scale": 0.7}, stats.norm,
         [-30, 0, 2], [np.inf], {"scale": [-1.0, 0.0], "loc": [np.nan]}),
    Case(dist.HalfNormal, {"scale": 2.0}, lambda s: stats.halfnorm(0, s),
         [0, 0.3, 9], [-0.1], {"scale": [-1.0]}),
    Case(dist.LogNormal, {"loc": 0.3, "scale": 0.4}, lambda m, s: stats.lognorm(s, 0, np.exp(m)),
         [1e-3, 1, 20], [0, -1], {"scale": [-1.0]}),
    Case(dist.Cauchy, {"loc": -1.0, "scale": 2.0}, stats.cauchy,
         [-1e6, 0, 3], [-np.inf], {"scale": [-2.0]}),
    Case(dist.HalfCauchy, {"scale": 5.0}, lambda s: stats.halfcauchy(0, s),
         [0, 1, 1e5], [-1], {"scale": [-5.0]}),
    Case(dist.StudentT, {"df": 5.5, "loc": 8.0, "scale": 3.0}, stats.t,
         [-100, 8, 9], [np.inf], {"df": [-3.0, 0.0], "scale": [-1.0]}),
    Case(dist.HalfStudentT, {"df": 5.5, "scale": 3.0}, lambda n, s: HalfT(a=0)(n, 0, s),
         [0, 2, 50], [-2], {"df": [-3.0], "scale": [-1.0]}),
    Case(dist.Exponential, {"rate": 2.5}, lambda r: stats.expon(0, 1 / r),
         [0, 0.2, 40], [-1], {"rate": [-1.0, 0.0]}),
    Case(dist.Gamma, {"concentration": 2.5, "rate": 4.0}, lambda a, r: stats.gamma(a, 0, 1 / r),
         [1e-8, 1, 30], [0, -1, np.inf], {"concentration": [-0.5], "rate": [-1.0]}),
    Case(dist.InverseGamma, {"concentration": 4.5, "rate": 2.0},
         lambda a, r: stats.invgamma(a, 0, r),
         [0.01, 1, 300], [0, -1], {"concentration": [-0.5], "rate": [-1.0]}),
    Case(dist.Beta, {"concentration1": 1.0, "concentration0": 3.5}, stats.beta,
         [1e-9, 0.4, 0.999], [-0.1, 1.1], {"concentration1": [-0.5], "concentration0": [-0.5]}),
    Case(dist.Uniform, {"low": -1.0, "high": 3.0}, lambda a, b: stats.uniform(a, b - a),
         [-0.5, 0, 2.9], [-1.1, 3.1], {"high": [-2.0, -1.0, np.inf]}),
    Case(dist.Bernoulli, {"probs": 0.3}, stats.bernoulli,
         [0, 1], [2, -1, 0.5], {"probs": [1.2, -0.2]}),
    Case(dist.Bernoulli, {"logits": 0.0}, lambda x: stats.bernoulli(special.expit(x)),
         [0, 1], [2, 0.5], {"logits": [np.nan]}),
    Case(dist.Bernoulli, {"logits": -1.3}, lambda x: stats.bernoulli(special.expit(x)),
         [0, 1], [-1], {}),
    Case(dist.Binomial, {"total_count": 12, "probs": 0.3}, stats.binom,
         [0, 5, 12], [13, -1, 2.5], {"probs": [1.2, -0.2], "total_count": [12.5, -1.0]}),
    Case(dist.Binomial, {"total_count": 12, "logits": 0.8},
         lambda n, x: stats.binom(n, special.expit(x)),
         [0, 5, 12], [13], {"total_count": [12.5]}),
    Case(dist.Poisson, {"rate": 3.5}, stats.poisson,
         [0, 2.0, 40], [-1, 2.7], {"rate": [-1.0]}),
    Case(dist.Categorical, {"probs": np.array([0.2, 0.5, 0.3])}, categorical,
         [0, 1, 2], [3, -1, 0.5], {"probs": [[0.2, 0.5, 0.5], [-0.2, 0.9, 0.3]]}),
    Case(dist.Categorical, {"logits": LOC}, lambda x: categorical(np.exp(x)),
         [0, 1, 2], [3], {"logits": [[0.0, np.nan, 1.0]]}),
    Case(dist.Dirichlet, {"concentration": np.array([0.7, 1.0, 4.0])}, stats.dirichlet,
         [[0.2, 0.3, 0.5], [0.01, 0.01, 0.98]], [[0.5, 0.5, 0.5], [-0.1, 0.6, 0.5]],
         {"concentration": [[-0.5, 1.0, 1.0]]}),
    Case(dist.MultivariateNormal, {"loc": LOC, "covariance_matrix": COVARIANCE},
         lambda m, c: stats.multivariate_normal(m, symmetric(c)),
         [[0, 0, 0], [3, -1, 2]], [],
         {"covariance_matrix": [COVARIANCE - np.eye(3), np.tril(COVARIANCE)]}),
    Case(dist.MultivariateNormal, {"loc": LOC, "precision_matrix": COVARIANCE},
         lambda m, p: stats.multivariate_normal(m, np.linalg.inv(symmetric(p))),
         [[0, 0, 0], [3, -1, 2]], [], {"precision_matrix": [-COVARIANCE]}),
    Case(dist.MultivariateNormal, {"loc": LOC, "scale_tril": np.tril(COVARIANCE)},
         lambda m, f: stats.multivariate_normal(m, np.tril(f) @ np.tril(f).T),
         [[0, 0, 0], [3, -1, 2]], [], {"scale_tril": [COVARIANCE]}),
]
# fmt: on

each_case = pytest.mark.parametrize(
    "case", CASES, ids=lambda case: "-".join([case.family.__name__, *case.parameters])
)


def test_every_family_has_a_case():
    families = {
        family
        for _, family in inspect.getmembers(dist, inspect.isclass)
        if ".families." in family.__module__
    }
    assert families - {case.family for case in CASES} == {dist.ImproperUniform}


@each_case
def test_log_prob_and_gradients(case):
    values = np.array(case.inside + case.outside, float)
    count = len(case.inside)
    free = {name: value for name, value in case.parameters.items() if name != "total_count"}

    @jax.jit
    def evaluate(free, traced_values):
        # Values outside the support are scored too, and must not spoil the gradient.
        finite_values = jnp.nan_to_num(traced_values, posinf=1.0, neginf=-1.0)

        def total(free):
            log_prob = case.build(**free).log_prob(finite_values)
            return jnp.sum(log_prob[:count])

        as_data = case.build().log_prob(values[:count])
        return as_data, case.build(**free).log_prob(traced_values), jax.grad(total)(free)

    as_data, traced, gradients = evaluate(free, values)
    expected = case.expected(values[:count])
    np.testing.assert_allclose(as_data, expected, rtol=1e-12, atol=1e-13)
    np.testing.assert_allclose(traced, [*expected, *[-np.inf] * len(case.outside)], 1e-12, 1e-13)

    for name, value in free.items():
        direction = np.random.default_rng(0).normal(size=np.shape(value))
        if name == "probs" and direction.ndim:
            direction -= direction.mean()  # Stay on the simplex.
        step = 1e-6 * (np.tril(direction) if name == "scale_tril" else direction)
        above, below = (case.expected(values[:count], **{name: value + s}) for s in (step, -step))
        change = np.sum(gradients[name] * step)
        np.testing.assert_allclose(change, (above - below).sum() / 2, rtol=1e-5, atol=1e-13)


@each_case
def test_invalid_parameters_raise_if_concrete_and_spoil_the_density_if_traced(case):
    score = jax.jit(lambda given: case.build(**given).log_prob(np.array(case.inside, float)))
    valid = {name: np.array(value, float) for name, value in case.parameters.items()}
    for name, mistakes in case.invalid.items():
        for mistake in mistakes:
            with pytest.raises(ValidationError, match=f"{case.family.__name__}'s {name} must be"):
                case.build(**{name: mistake})
            with checks.raising(False):
                assert not np.any(np.asarray(score(valid | {name: np.array(mistake)})) > -np.inf)


@each_case
def test_draws_and_moments(case):
    @jax.jit
    def simulate():
        d = case.build()
        return d.expand((2,)).sample(jax.random.key(1), (DRAWS // 2,)), d.mean, d.variance

    draws, mean, variance = map(np.asarray, simulate())
    reference = case.reference(*case.parameters.values())
    assert draws.shape == (DRAWS // 2, 2, *np.shape(case.inside[0]))
    assert np.any(draws[:, 0] != draws[:, 1])
    draws = draws.reshape(DRAWS, *draws.shape[2:])

    if case.family is dist.MultivariateNormal:
        moments = reference.mean, np.diag(reference.cov)
        white = np.linalg.solve(np.linalg.cholesky(reference.cov), (draws - reference.mean).T)
        assert np.abs(white @ white.T / DRAWS - np.eye(3)).max() < 4.5 * np.sqrt(2 / DRAWS)
        p_value = stats.kstest(white.ravel(), stats.norm.cdf).pvalue
    else:
        moments = reference.mean(), reference.var()
        if case.family is dist.Dirichlet:
            p_value = stats.kstest(draws[:, 0], stats.beta(0.7, 5.0).cdf).pvalue
        elif hasattr(reference, "pmf"):
            assert draws.dtype.kind == "i"
            # Spreading each draw over its step of the CDF makes the draws uniform.
            jitter = np.random.default_rng(0).uniform(size=DRAWS)
            spread = reference.cdf(draws) - jitter * reference.pmf(draws)
            p_value = stats.kstest(spread, stats.uniform.cdf).pvalue
        else:
            p_value = stats.kstest(draws, reference.cdf).pvalue
    assert p_value > 1e-4
    np.testing.assert_allclose((mean, variance), moments, rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "parameter", "value", "expected", "slope"),
    [
        (lambda p: dist.Binomial(10, p), 0.0, 0, 0.0, -10.0),
        (lambda p: dist.Binomial(1, p), 1.0, 1, 0.0, 1.0),
        (lambda p: dist.Bernoulli(p), 0.0, 1, -np.inf, None),
        (lambda x: dist.Bernoulli(logits=x), np.inf, 1, 0.0, 0.0),
        (lambda x: dist.Bernoulli(logits=x), 800.0, 0, -800.0, -1.0),
        (lambda x: dist.Bernoulli(logits=x), 40.0, 1, -np.exp(-40.0), None),
        (lambda x: dist.Binomial(4, logits=x), -np.inf, 0, 0.0, 0.0),
        (lambda x: dist.Binomial(4, logits=x), -np.inf, 1, -np.inf, None),
        (lambda b: dist.Beta(1, b), 8.0, 0, np.log(8), 1 / 8),
        (lambda rate: dist.Poisson(rate), 0.0, 0, 0.0, -1.0),
        (lambda rate: dist.Poisson(rate), 0.0, 3, -np.inf, None),
        (lambda p: dist.Categorical(jnp.array([0.0, p, 1 - p])), 0.5, 1, np.log(0.5), 2.0),
    ],
)
def test_boundaries(build, parameter, value, expected, slope):
    found, gradient = jax.jit(jax.value_and_grad(lambda p: build(p).log_prob(value)))(parameter)
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-14 if expected == 0 else 0)
    if slope is not None:
        np.testing.assert_allclose(gradient, slope, rtol=1e-12)


def test_logits_have_a_second_derivative_at_zero():
    curvature = jax.jit(jax.hessian(lambda x: dist.Binomial(8, logits=x).log_prob(3)))(0.0)
    assert curvature == pytest.approx(-8 / 4)


def test_batched_matrices_and_tables_broadcast_against_values():
    points = np.arange(12.0).reshape(4, 1, 3) / 5
    matrices = np.stack([COVARIANCE, 3 * COVARIANCE])
    found = jax.jit(dist.MultivariateNormal(0.0, matrices).log_prob)(points)
    expected = [stats.multivariate_normal(cov=matrix).logpdf(points[:, 0]) for matrix in matrices]
    np.testing.assert_allclose(found.T, expected)

    probs = np.array([[0.1, 0.9], [0.6, 0.4]])
    found = jax.jit(dist.Categorical(probs).log_prob)(np.array([[0], [1], [1]]))
    np.testing.assert_allclose(np.exp(found), [[0.1, 0.6], [0.9, 0.4], [0.9, 0.4]])
