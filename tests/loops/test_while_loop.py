import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler.graph.nodes import Op, walk
from quincunx.compiler.jaxpr.importer import import_jaxpr
from quincunx.loops.reversible.checkpoints import SLOTS
from tests.monte_carlo import assert_mean


def drift(start, rate, steps, max_steps=None):
    """Every step matters to the gradient, and so does the state at which it is taken."""

    def step(carry):
        count, x = carry
        return count + 1, x + rate * jnp.sin(x + count)

    return qx.while_loop(lambda c: c[0] < steps, step, (0, start), max_steps=max_steps)[1]


def drift_by_hand(start, rate, steps):
    x, by_start, by_rate = start, 1.0, 0.0
    for count in range(steps):
        slope = 1 + rate * math.cos(x + count)
        by_start, by_rate = slope * by_start, slope * by_rate + math.sin(x + count)
        x += rate * math.sin(x + count)
    return x, by_start, by_rate


def power_above_ten(x, **options):
    return qx.while_loop(lambda y: y < 10, lambda y: y * x, 1, **options)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_reverse_mode_at_every_depth_of_checkpointing(backend):
    gradient = qx.jit(jax.value_and_grad(drift, (0, 1)), backend=backend)
    for steps in [0, 1, 2, SLOTS - 1, SLOTS, SLOTS + 1, SLOTS + 2, 1000, 100_000]:
        value, slopes = gradient(0.3, 0.001, steps)
        assert_allclose([value, *slopes], drift_by_hand(0.3, 0.001, steps), rtol=1e-9)


def test_reverse_mode_work_follows_the_steps_taken():
    runs = []

    def total(x, steps):
        def step(carry):
            jax.debug.callback(lambda: runs.append(None))
            return carry[0] + 1, jnp.sin(carry[1])

        return qx.while_loop(lambda c: c[0] < steps, step, (0, x), max_steps=10**9)[1]

    gradient = jax.jit(jax.grad(total))
    for steps in (5, 300):
        runs.clear()
        gradient(1.0, steps).block_until_ready()
        jax.effects_barrier()
        assert steps <= len(runs) <= 7 * steps


def test_reverse_mode_memory_is_a_fixed_number_of_carries():
    size = 10_000
    gradient = jax.grad(lambda x, steps: drift(x, 0.1, steps).sum())
    memory = jax.jit(gradient).lower(np.ones(size), 10**6).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 1.5 * SLOTS * 8 * size


@pytest.mark.parametrize(
    ("derivative", "expected"),
    [
        (jax.jacfwd, 6 * 1.5**5),
        (jax.grad, 6 * 1.5**5),
        (lambda f: jax.grad(jax.checkpoint(jax.jit(f))), 6 * 1.5**5),
        (jax.hessian, 30 * 1.5**4),
        (lambda f: jax.grad(jax.jacfwd(f)), 30 * 1.5**4),
        (lambda f: jax.grad(jax.grad(f)), 30 * 1.5**4),
    ],
)
def test_derivatives_in_a_closed_over_value(derivative, expected):
    assert_allclose(qx.jit(derivative(power_above_ten), backend="native")(1.5), expected)


def test_gradient_outside_jit():
    assert_allclose(jax.grad(power_above_ten)(1.5), 6 * 1.5**5)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_members_that_have_finished_leave_no_nan(backend):
    def descend(x, shared):  # One more step would take the root of a negative number.
        return qx.while_loop(lambda y: y > 0, lambda y: y - shared * jnp.sqrt(y) - 0.5, x)

    def by_hand(x, shared):
        by_x, by_shared = 1.0, 0.0
        while x > 0:
            slope = 1 - shared / (2 * math.sqrt(x))
            by_x, by_shared = slope * by_x, slope * by_shared - math.sqrt(x)
            x -= shared * math.sqrt(x) + 0.5
        return by_x, by_shared

    def both_orders(xs, shared):
        of_sum = jax.grad(lambda *args: jax.vmap(descend, (0, None))(*args).sum(), (0, 1))
        return jax.vmap(jax.grad(descend, (0, 1)), (0, None))(xs, shared), of_sum(xs, shared)

    xs = np.array([-1.0, 0.3, 7.0, 300.0])
    each, summed = qx.jit(both_orders, backend=backend)(xs, 0.1)
    by_x, by_shared = np.transpose([by_hand(x, 0.1) for x in xs])
    assert_allclose(each, [by_x, by_shared])
    assert_allclose(summed[0], by_x)
    assert_allclose(summed[1], by_shared.sum())


def test_nested_batches_of_which_some_stop_together():
    starts, rates, steps = np.array([0.1, 0.7]), np.array([0.01, 0.02, 0.03]), np.array([3, 70])

    def total(starts, rates):
        by_start = jax.vmap(drift, (0, None, None))
        by_steps = jax.vmap(by_start, (None, None, 0))
        return jax.vmap(by_steps, (None, 0, None))(starts, rates, steps).sum()

    by_start, by_rate = qx.jit(jax.grad(total, (0, 1)))(starts, rates)
    table = np.array([[[drift_by_hand(x, r, n) for x in starts] for n in steps] for r in rates])
    assert_allclose(by_start, table[..., 1].sum((0, 1)))
    assert_allclose(by_rate, table[..., 2].sum((1, 2)))


def test_nested_in_scan_and_in_itself():
    def power(x, n):
        return qx.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * x), (0, 1))[1]

    def in_while(x):
        step = jax.jit(lambda c: (c[0] + 1, c[1] + power(x, c[0])))
        return qx.while_loop(lambda c: c[0] < 4, step, (0, 0))[1]

    def in_scan(x):
        return qx.scan(lambda total, n: (total + power(x, n), None), 0, [0, 1, 2, 3])[0]

    for series in (in_while, in_scan):
        assert_allclose(qx.jit(jax.value_and_grad(series))(2.0), (15, 1 + 2 * 2 + 3 * 4))


def test_body_with_a_custom_vjp_and_a_random_key():
    @jax.custom_vjp
    def tripled_backwards(x):
        return x

    tripled_backwards.defvjp(lambda x: (x, None), lambda _, g: (3 * g,))

    def run(x):
        def step(carry):
            return carry[0] + 1, jax.random.fold_in(carry[1], 1), tripled_backwards(carry[2])

        return qx.while_loop(lambda c: c[0] < 4, step, (0, jax.random.key(0), x), max_steps=4)[2]

    assert qx.jit(jax.grad(run))(1.0) == 81


def test_tangents_may_flow_through_a_loop_in_a_derivative_rule():
    exp = jax.custom_jvp(jnp.exp)

    @exp.defjvp
    def _(primals, tangents):
        (x,), (dx,) = primals, tangents

        def step(carry):
            k, term, change, total, total_change = carry
            term, change = term * x / k, (change * x + term * dx) / k
            return k + 1, term, change, total + term, total_change + change

        return qx.while_loop(lambda c: abs(c[1]) > 1e-18, step, (1, 1, 0, 1, 0))[3:]

    xs = np.array([0.5, 3.0])
    found = qx.jit(lambda xs: [jax.vmap(d(exp))(xs) for d in (jax.grad, jax.jacfwd)])(xs)
    assert_allclose(found, [np.exp(xs)] * 2)
    assert_allclose(
        qx.jit(jax.value_and_grad(lambda xs: jax.vmap(exp)(xs).sum()))(xs)[1], np.exp(xs)
    )


def test_a_vmapped_loop_on_scalars_is_still_elementwise():
    program = import_jaxpr(jax.make_jaxpr(jax.vmap(power_above_ten))(np.full(8, 1.5)))
    operations = {x.op for x in walk(program.results, lambda _: True)}
    assert Op.ITERATE in operations
    assert Op.WHILE not in operations


@pytest.mark.parametrize("backend", ["native", "xla"])
@pytest.mark.parametrize("transform", [lambda f: f, jax.grad])
def test_passing_the_limit_is_an_error(backend, transform):
    limited = jax.vmap(transform(lambda x: power_above_ten(x, max_steps=4)))
    run = qx.jit(limited, backend=backend)
    assert np.isfinite(run(np.array([2.0, 11.0]))).all()  # The first takes exactly four steps.
    with pytest.raises(qx.ModelError, match=r"test_while_loop.py:\d+: .*max_steps=4 "):
        run(np.array([1.0, 11.0]))


def test_passing_the_limit_is_an_error_for_integers_outside_jit():
    with pytest.raises(qx.ModelError, match="max_steps=3 "):
        qx.while_loop(lambda n: n < 4, lambda n: n + 1, 0, max_steps=3)


def test_passing_the_limit_in_a_fit_rejects_the_point():
    def model():
        x = qx.sample("x", dist.Normal(0, 1))
        _, power = qx.while_loop(
            lambda c: c[1] < 10, lambda c: (c[0] + 1, c[1] * x), (0, 1), max_steps=4
        )
        qx.factor("power", -power)

    density = qx.log_density(model)
    value, gradient = density.value_and_grad(np.array([2.0]))
    assert_allclose([value, *gradient], [stats.norm.logpdf(2) - 16, -2 - 32])
    assert np.isnan(density.value_and_grad(np.array([1.5]))[0])


def test_passing_the_limit_in_a_fit_is_an_error_if_an_integer_result_is_used():
    def model():
        x = qx.sample("x", dist.Normal(0, 1))
        count = qx.while_loop(lambda n: n < x, lambda n: n + 1, 0, max_steps=2)
        qx.factor("count", 1e-9 * count)

    with pytest.raises(qx.ModelError, match="max_steps=2 "):
        qx.mcmc(model, chains=1, seed=0, progress=False)


def test_finished_members_fail_no_check_and_start_no_endless_loop():
    def shrink(scale):
        def step(carry):
            scale, total = carry
            doubled = qx.while_loop(lambda y: y < 4, lambda y: 2 * y, scale)
            return scale - 1, total + doubled + dist.Normal(0, scale).log_prob(0.0)

        return qx.while_loop(lambda c: c[0] > 0, step, (scale, 0))[1]

    terms = np.array([4, 4, 6]) + stats.norm.logpdf(0, scale=[1, 2, 3])
    assert_allclose(qx.jit(jax.vmap(shrink))(np.array([1.0, 3.0])), [terms[0], terms.sum()])


def test_condition_must_be_one_truth_value():
    with pytest.raises(qx.ModelError, match=r"has shape \(3,\).*jnp.any"):
        qx.while_loop(lambda x: x < 5, lambda x: x + np.ones(3), 0)


def gamma_series(a, x):
    """The sum over k of x^k / (a (a + 1) ... (a + k)), and its derivative in a."""

    def step(carry):
        k, term, harmonic, total, slope = carry
        term, harmonic = term * x / (a + k), harmonic + 1 / (a + k)
        return k + 1, term, harmonic, total + term, slope - term * harmonic

    start = (1, 1 / a, 1 / a, 1 / a, -1 / a**2)
    return qx.while_loop(lambda c: jnp.any(c[1] > 1e-17 * c[3]), step, start, max_steps=500)[3:]


@jax.custom_jvp
def log_lower_gamma(a, x):
    return a * jnp.log(x) - x + jnp.log(gamma_series(a, x)[0])


@log_lower_gamma.defjvp
def _(primals, tangents):
    (a, x), (da, dx) = primals, tangents
    total, slope = gamma_series(a, x)
    return log_lower_gamma(a, x), (jnp.log(x) + slope / total) * da + dx / (x * total)


BOUNDS = np.linspace(0.5, 6, 11)


def test_hand_written_series_has_two_derivatives():
    def total(a):
        return log_lower_gamma(a, BOUNDS).sum()

    def exact(a):
        return sum(mpmath.log(mpmath.gammainc(a, 0, x)) for x in BOUNDS)

    found = qx.jit(lambda a: (total(a), jax.grad(total)(a), jax.hessian(total)(a)))(2.5)
    assert_allclose(found, [float(mpmath.diff(exact, 2.5, order)) for order in range(3)])


def test_passing_the_limit_in_a_derivative_rule_rejects_the_point():
    def model():
        qx.factor("below", log_lower_gamma(2.0, qx.sample("x", dist.Normal(0, 1))))

    assert np.isnan(qx.log_density(model).value_and_grad(np.array([600.0]))[0])


def test_hand_written_series_samples_under_nuts():
    def model(bounds):  # Gamma variables that are only known to be below these bounds.
        a = qx.sample("a", dist.Gamma(8, 2))
        qx.factor("below", (log_lower_gamma(a, bounds) - jax.lax.lgamma(a)).sum())

    def posterior(a):
        return stats.gamma.pdf(a, 8, scale=0.5) * special.gammainc(a, BOUNDS).prod()

    mean = (
        integrate.quad(lambda a: a * posterior(a), 0, 20)[0] / integrate.quad(posterior, 0, 20)[0]
    )
    fit = qx.mcmc(model, {"bounds": BOUNDS}, chains=2, seed=0, progress=False)
    assert fit.backend == "native"
    assert_mean(fit["a"], mean)


def test_random_keys_are_carried():
    key = jax.random.key(1)
    _, last = qx.while_loop(
        lambda c: c[0] < 1, lambda c: (c[0] + 1, jax.random.fold_in(c[1], 7)), (0, key)
    )
    assert_array_equal(jax.random.key_data(last), jax.random.key_data(jax.random.fold_in(key, 7)))
