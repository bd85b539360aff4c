"""Huge counts, second derivatives, and the rounding of counts and of steps."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

from quincunx import distributions as dist
from quincunx.compiler.jit import jit
from quincunx.errors import ValidationError
from tests.probability import discrete_formulas as formula
from tests.probability.discrete_formulas import from_logits, from_probs


def by_logits(family):
    return lambda n, x: family(n, logits=x)


# A family, its log probability, the positions of the continuous parameters, and rows of a count
# followed by the parameters.
EXTREMES = {
    "Poisson": (
        dist.Poisson, formula.poisson, [0],
        [(1e8, 1e8), (1e12 + 3e6, 1e12), (0, 1e15), (1e9, 1e-150), (3, 2.5)],
    ),
    "BernoulliLogits": (
        dist.BernoulliLogits, lambda k, x: formula.binomial(k, 1, *from_logits(x)), [0],
        [(0, 0.0), (1, 0.0), (1, 40.0), (0, -40.0), (0, 2.0)],
    ),
    "Binomial": (
        dist.Binomial, lambda k, n, p: formula.binomial(k, n, *from_probs(p)), [1],
        [(3e8 + 9e3, 1e9, 0.3), (2, 1e15, 1e-15), (1e9 - 1, 1e9, 1 - 1e-8), (0, 1e9, 1e-30)],
    ),
    "BinomialLogits": (
        by_logits(dist.Binomial), lambda k, n, x: formula.binomial(k, n, *from_logits(x)), [1],
        [(5e8 + 2e4, 1e9, 0.0), (1e9, 1e9, 60.0), (7, 1e9, -800.0), (3, 8, 0.0)],
    ),
    "NegativeBinomialLogits": (
        by_logits(dist.NegativeBinomial),
        lambda k, r, x: formula.negative_binomial(k, r, *from_logits(x)), [0, 1],
        [(1e9 + 7e4, 1e9, 0.0), (1e8, 0.5, 19.0), (5, 1e12, -26.0), (0, 2, -1.0), (4, 3, 800.0)],
    ),
    "NegativeBinomial2": (
        dist.NegativeBinomial2, formula.negative_binomial2, [0, 1],
        [(7, 3.5, 1e12), (1e8 + 3e4, 1e8, 1e12), (2e9, 1e9, 0.3), (0, 4.0, 1e-9), (6, 4.0, 2.5)],
    ),
    "BetaBinomial": (
        dist.BetaBinomial, formula.beta_binomial, [0, 1],
        [(4, 1e10, 1e10, 10), (2.5e8 + 3e4, 1e10, 3e10, 1e9), (3e8, 2.0, 3.0, 1e9), (0, 0.5, 2, 9)],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", EXTREMES)
def test_huge_counts_keep_two_derivatives(name):
    family, log_prob, moving, rows = EXTREMES[name]

    def at(scales, count, *parameters):
        """The parameters are moved along one direction, in proportion to their sizes."""
        parameters = list(parameters)
        for scale, index in zip(scales, moving):
            parameters[index] += scale * (abs(parameters[index]) + (parameters[index] == 0))
        return count, *parameters

    def ours(*row):
        def score(scales):
            count, *parameters = at(scales, *row)
            return family(*parameters).log_prob(count)

        origin = jnp.zeros(len(moving))
        (value, slopes), (_, bends) = jax.jvp(
            jax.value_and_grad(score), (origin,), (jnp.ones_like(origin),)
        )
        return value, slopes, bends

    found = jit(jax.vmap(ours), backend="native")(*np.array(rows, float).T)
    with mp.workdps(60):
        for row, value, slopes, bends in zip(rows, *found):

            def exact(*scales, row=row):
                return log_prob(*at(scales, *map(mp.mpf, row)))

            origin, units = [0] * len(moving), np.eye(len(moving), dtype=int)
            assert value == pytest.approx(float(exact(*origin)), rel=1e-11, abs=0), row
            for unit, slope, bend in zip(units, slopes, bends):
                expected = mp.diff(exact, origin, unit.tolist())
                assert slope == pytest.approx(float(expected), rel=1e-10, abs=0), row
                expected = sum(mp.diff(exact, origin, (unit + other).tolist()) for other in units)
                assert bend == pytest.approx(float(expected), rel=1e-9, abs=1e-13), row


def test_data_on_both_sides_of_the_textbook_formulas_limit():
    counts = (4096.0, 4097.0, 1e8)
    found = jit(
        lambda rate, p: [
            (
                dist.Poisson(rate * k).log_prob(k),
                dist.Binomial(k, p).log_prob(k // 4),
                dist.Multinomial(k, jnp.array([p, 1 - p])).log_prob([k // 4, k - k // 4]),
            )
            for k in counts
        ],
        backend="native",
    )(1.0, 0.25)
    with mp.workdps(40):
        for k, results in zip(map(mp.mpf, counts), found):
            binomial = formula.binomial(mp.floor(k / 4), k, 0.25, 0.75)
            expected = np.array([formula.poisson(k, k), binomial, binomial], float)
            np.testing.assert_allclose(results, expected, rtol=1e-11)


def test_small_counts_share_the_logarithm_of_one_rate():
    counts = np.arange(50)
    jaxpr = jax.make_jaxpr(lambda rate: dist.Poisson(rate).log_prob(counts))(2.0)
    logs = [line for line in str(jaxpr).splitlines() if " = log" in line]
    assert logs
    assert not any("[50]" in line for line in logs)


@pytest.mark.parametrize(
    "build",
    [
        lambda zero: dist.Poisson(zero),
        lambda zero: dist.NegativeBinomial2(zero, 2.0),
        lambda zero: dist.Multinomial(1e6, jnp.array([zero, 1 - zero])),
    ],
)
def test_impossible_counts_have_finite_gradients(build):
    def score(zero, count):
        d = build(zero)
        return d.log_prob(jnp.array([count, 1e6 - count]) if d.event_shape else count)

    value, slope = jit(jax.value_and_grad(score), backend="native")(0.0, 3.0)
    assert value == -np.inf
    assert np.isfinite(slope)


def test_tails_of_huge_counts():
    counts = np.array([0.99e6, 1e6, 1.004e6])
    cases = [
        (dist.Poisson(1e6), stats.poisson(1e6)),
        (dist.Binomial(10**9, 1e-3), stats.binom(10**9, 1e-3)),
        # These are uniform, and SciPy would take minutes to sum their terms.
        (dist.BetaBinomial(1.0, 1.0, 2 * 10**6), stats.randint(0, 2 * 10**6 + 1)),
    ]
    found = jit(lambda k: [d._checked_tails(k) for d, _ in cases], backend="native")(counts)
    for tails, (_, exact) in zip(found, cases):
        np.testing.assert_allclose(np.exp(tails), [exact.cdf(counts), exact.sf(counts)], rtol=1e-9)


def test_geometric_tails_outlast_the_chance():
    log_cdf, slope = jax.jit(jax.value_and_grad(lambda x: dist.Geometric(logits=x).log_cdf(9)))(
        -800.0
    )
    assert (log_cdf, slope) == pytest.approx((np.log(10) - 800, 1.0), rel=1e-15)


def test_float32_parameters_do_not_round_counts():
    total, one = 2**24 + 1, np.float32(1.0)

    @jit
    def results(p):
        d = dist.Binomial(total, p)
        counts = np.array([total - 1, total, total + 1])
        return d.log_prob(counts), d.log_prob(total - 1), d.sample(jax.random.key(0))

    scores, scalar_score, draw = results(one)
    assert scores.dtype == np.float32
    assert [*scores, scalar_score] == [-np.inf, 0.0, -np.inf, -np.inf]
    assert draw == total


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_icdf_inverts_cdf_at_every_step(dtype):
    counts = np.arange(400, dtype=dtype)

    def round_trips(p):
        families = [
            dist.Poisson(100 * p),
            dist.Geometric(p / 3),
            dist.Categorical(logits=-p * counts),
            dist.DiscreteUniform(0, 399),
        ]
        steps = [d.cdf(counts) for d in families]
        return [(q, d.icdf(q)) for d, q in zip(families, steps)]

    for q, found in jit(round_trips, backend="native")(dtype(0.3)):
        is_own_step = (np.diff(q, prepend=0) > 4 * np.spacing(q)) & (q < 1)
        assert is_own_step.sum() > 30
        np.testing.assert_array_equal(found[is_own_step], counts[is_own_step])


def test_ordered_logistic_lists_its_probabilities():
    predictor, cutpoints = np.array([[-1.0], [2.0]]), np.array([-0.5, 0.0, 3.0])
    probs = jax.jit(lambda: dist.OrderedLogistic(predictor[:, 0], cutpoints).probs)()
    expected = np.diff(special.expit(cutpoints - predictor), prepend=0, append=1)
    np.testing.assert_allclose(probs, expected, rtol=1e-13)


@pytest.mark.parametrize("scale", [1, 10**6])
def test_multinomial_from_logits(scale):
    logits = np.array(
        [[0.5, 1.0, -1.0], [-np.inf, 0.0, 0.0], [-900.0, 0.0, 1.0], [-60.0, 0.0, -50.0]]
    )
    counts = scale * np.array([[3, 5, 1], [0, 4, 5], [1, 2, 6], [0, 9, 0]])

    def score(logits):
        scores = dist.Multinomial(9 * scale, logits=logits).log_prob(counts)
        return scores.sum(), scores

    gradients, scores = jit(jax.grad(score, has_aux=True), backend="native")(logits)
    with mp.workdps(60):
        for x, k, found, gradient in zip(logits, counts.tolist(), scores, gradients):
            probs = formula.softmax(x)
            expected = [formula.multinomial(k, 9 * scale, probs), *(k - probs * 9 * scale)]
            np.testing.assert_allclose([found, *gradient], np.array(expected, float), rtol=1e-12)


def test_probs_and_logits_are_both_readable_but_only_one_is_a_leaf():
    d = dist.Binomial(3, logits=np.log(3))
    assert (d.probs, dist.Bernoulli(0.75).logits) == pytest.approx((0.75, np.log(3)))
    assert len(jax.tree.leaves(d)) == 2
    np.testing.assert_allclose(dist.Categorical(logits=np.log([1, 3])).probs, [0.25, 0.75])
    assert dist.Multinomial(2, [0.0, 1.0]).logits.tolist() == [-np.inf, 0.0]


def test_an_infinite_logit_is_certain():
    scores = jax.jit(dist.Categorical(logits=[0.0, np.inf, 5.0]).log_prob)(np.arange(3))
    assert scores.tolist() == [-np.inf, 0.0, -np.inf]


def test_multinomial_names_the_row_with_the_wrong_total():
    with pytest.raises(ValidationError, match=r"sum to 3, but value\[1\] is \[2., 2.\]"):
        dist.Multinomial(3, [0.5, 0.5], validate_args=True).log_prob([[1, 2], [2, 2]])


def test_negative_binomial_mean_has_the_batch_shape():
    assert dist.NegativeBinomial2(3.0, np.ones(2)).mean.tolist() == [3.0, 3.0]


@pytest.mark.parametrize(
    "family",
    ["Bernoulli", "Binomial", "Categorical", "Geometric", "Multinomial", "NegativeBinomial"],
)
@pytest.mark.parametrize("name", ["probs", "logits"])
def test_aliases_take_numpyros_order(family, name):
    x = np.array([0.25, 0.75])
    arguments = {"Binomial": (x, 7), "Multinomial": (x, 7), "NegativeBinomial": (7, x)}
    d = getattr(dist, family + name.title())(*arguments.get(family, (x,)))
    assert d.family == family
    assert getattr(d, name) is x
    assert family not in arguments or d.total_count == 7
