"""Scans on a few numbers, which are split into vector passes and a smaller loop."""

import random
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from quincunx.compiler.graph.nodes import Op, walk
from quincunx.compiler.jaxpr.importer import import_jaxpr, trace
from quincunx.compiler.jit import jit
from tests.compiler.agreement import (
    EQUAL,
    SUMMED,
    TARGETS,
    Tolerance,
    assert_agrees,
    assert_same,
    normal,
    whole,
    with_gradient,
)

# Each maps two carries and a row to two carries and an output.
WITHOUT_A_LOOP = {
    "decay": lambda a, b, x: ((0.9 * a + x[0] ** 2, b), jnp.sqrt(a * a + 1)),
    "about a mean": lambda a, b, x: ((b + 0.7 * (a - b) + x[0], b), a),
    "varying factor": lambda a, b, x: ((jnp.sin(x[0]) * a - x[1], -b * 0.3), a * b),
    "against a mean": lambda a, b, x: ((-(0.7 * (x[0] - a)) + b + x[1], (b + x[2]) * x[1]), a * b),
    "growing at times": lambda a, b, x: ((x[1] - x[0] * a, b), a),
    "moving average": lambda a, b, x: ((x[0] - (x[1] + 0.6 * a), b), a),
    "delay": lambda a, b, x: ((x[0], a), a * b + x[2]),
    "chain": lambda a, b, x: ((0.5 * a + x[0], 0.3 * b + jnp.tanh(a)), x * b),
    "totals": lambda a, b, x: ((a + jnp.exp(x).sum(), b - x[1]), jnp.outer(x, x[:2]).ravel()),
}
WITH_A_LOOP = {
    "non-linear": lambda a, b, x: ((jnp.tanh(a + jnp.exp(x[0])), b + a**2), jnp.stack([a, x[1]])),
    "second order": lambda a, b, x: ((0.5 * a - 0.3 * b + x[0], a), b),
    "fed by a decay": lambda a, b, x: ((jnp.sin(a + b), 0.8 * b + x[0]), a),
    "running sum": lambda a, b, x: ((a + x[0], b), a),
    "lookup": lambda a, b, x: ((x[(a > 0).astype(int)], b), x.at[(a > b).astype(int)].add(a)),
}
STEPS = WITHOUT_A_LOOP | WITH_A_LOOP


def scanning(step, reverse=False):
    return lambda a, b, xs: lax.scan(lambda c, x: step(*c, x), (a, b), xs, reverse=reverse)


def count_loops(function, *args):
    results = import_jaxpr(trace(function, *args).jaxpr).results
    return sum(x.op is Op.WHILE for x in walk(results))


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(("length", "reverse"), [(5, True), (77, False)])
def test_split_scan_and_its_gradient_agree_with_jax(name, length, reverse):
    args = normal(), normal(seed=1), normal(length, 3)
    function = scanning(STEPS[name], reverse)
    assert count_loops(function, *args) == (name in WITH_A_LOOP)
    assert_agrees(with_gradient(function), *args, tolerance=SUMMED, targets=TARGETS)


@pytest.mark.parametrize("seed", range(12))
def test_random_couplings_of_carries_agree_with_jax(seed):
    chance = random.Random(seed)
    count = chance.randint(2, 5)
    kinds = [
        chance.choice(["decay", "decay", "sum", "delay", "bent", "same"]) for _ in range(count)
    ]
    reads = [[j for j in range(count) if j != i and chance.random() < 0.3] for i in range(count)]
    shown = chance.sample(range(count), chance.randint(0, 2))

    def step(carries, x):
        new = []
        for own, kind, others in zip(carries, kinds, reads):
            push = x + 0.2 * sum(jnp.sin(carries[j]) for j in others)
            choices = {"decay": 0.6 * own + push, "sum": own + 0.01 * push, "delay": push}
            new.append((choices | {"bent": 0.5 * jnp.tanh(own + push), "same": own})[kind])
        return new, [carries[i] * new[i - 1] for i in shown]

    def function(start, xs):
        return lax.scan(step, list(start), xs, reverse=seed % 2 == 1)

    args = normal(count), normal(chance.choice([4, 16, 33, 50]))
    assert_agrees(with_gradient(function), *args, tolerance=SUMMED)


def forward_pass(first, moves, evidence, reverse=False):
    def step(paths, row):
        paths = jax.nn.logsumexp(paths[:, None] + moves, axis=0) + row
        return paths, paths

    return lax.scan(step, first, evidence, reverse=reverse)


def forward_pass_with_varying_moves(first, moves, evidence):
    def step(paths, row):
        return jax.nn.logsumexp(row[:, None] + (paths + row / 2) + moves * row, axis=1), paths

    return lax.scan(step, first, evidence)


@pytest.mark.parametrize(
    "function", [forward_pass, partial(forward_pass, reverse=True), forward_pass_with_varying_moves]
)
def test_a_sum_over_paths_and_its_gradient_agree_with_jax(function):
    args = normal(3), normal(3, 3), normal(45, 3)
    assert count_loops(function, *args) == 2  # The products, and the loop to fall back on.
    # The gradient takes differences of logarithms that have grown to 50.
    assert_agrees(with_gradient(function), *args, tolerance=Tolerance(overall=512))


def test_a_sum_over_paths_keeps_the_digits_of_unlikely_states():
    compiled, never = jit(forward_pass, backend="native"), -np.inf
    first, moves, evidence = normal(3), normal(3, 3), normal(45, 3)
    only_onward = np.array([[0, -1, never], [never, 0, -1], [never, never, 0]])
    spoilt = [np.where(np.arange(45)[:, None] == 20, x, evidence) for x in (never, np.inf, np.nan)]
    for args in [
        (first, moves, 3000 * evidence),
        *((first, scale * moves, scale * evidence) for scale in range(100, 800, 20)),
        (np.array([0, never, never]), only_onward, evidence),
        (first, only_onward, evidence + np.array([-40, 0, 0])),
        *((first, moves, x) for x in spoilt),
    ]:
        assert_same(compiled(*args), jax.jit(forward_pass)(*args), SUMMED)


def test_integer_recurrences_wrap_exactly():
    def generate(state, xs):
        def step(carry, x):
            state, count = carry
            return (state * 1664525 + x, count + 1), (state, count)

        return lax.scan(step, (state, 0), xs)

    assert_agrees(generate, np.int32(7), whole(101, dtype=np.int32), targets=TARGETS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_factors_give_what_one_step_at_a_time_gives(dtype):
    huge = 2.0 ** (np.finfo(dtype).maxexp // 2)
    cases = [
        (0.0, huge, 0.0),  # The product of the factors overflows, but x stays 0.
        (1.0, 1024.0, -1023.0),  # An unstable fixed point.
        (huge, 2.0**-30, 0.0),  # The product underflows before x does.
        (np.inf, 0.5, 1.0),
        (np.inf, 0.0, 1.0),
        (1.0, np.nan, 1.0),
    ]
    function = lambda x, a, b: lax.scan(lambda x, b: (a * x + b, x), x, b)  # noqa: E731
    for start, factor, term in cases:
        args = dtype(start), dtype(factor), np.full(40, term, dtype)
        assert_agrees(function, *args, tolerance=EQUAL)


@pytest.mark.parametrize(
    ("update", "start", "inputs"),
    [
        (lambda c, x: 0.1 + x * (c - 0.1), 0.1, [1.6] * 100),
        (lambda c, x: (c + 1) / x, -0.5, [0.0, 1, 1, 1, 1]),
        (lambda c, x: (c - 1) * x, 2.0, [np.inf, 1, 1, 1, 1]),
        (lambda c, x: c * x * x, 2.0**-1000, [2.0**600, 1, 1, 1]),
        (lambda c, x: (c + x) - x, 0.3, [2.0**52] * 20),
    ],
)
def test_brackets_are_kept_where_they_matter(update, start, inputs):
    def function(c, xs):
        return lax.scan(lambda c, x: (update(c, x), c), c, xs)

    assert_agrees(function, np.float64(start), np.array(inputs), tolerance=EQUAL)


def test_a_running_sum_of_positive_terms_never_falls():
    terms = np.exp(40 * normal(500))
    _, sums = jit(lambda xs: lax.scan(lambda s, x: (s + x, s + x), 0.0, xs))(terms)
    np.testing.assert_array_equal(sums, np.cumsum(terms))


def test_a_long_loop_without_arrays_is_given_none():
    def halve(x):
        return lax.fori_loop(0, 10**12, lambda i, x: 0.5 * x + i, x)

    assert count_loops(halve, normal()) == 1


LONG = {
    "forgets at once": lambda a, b, x: ((0.5 * a / (1 + a * a) + x[0], b), a),
    "forgets slowly": lambda a, b, x: ((0.8 * a + 0.01 * jnp.tanh(a) + x[0], b), a),
    "never forgets": lambda a, b, x: ((a + 1e-4 * jnp.tanh(a) + x[0], b), a),
    "two carries": lambda a, b, x: ((0.5 * jnp.tanh(a - b) + x[0], 0.3 * a), jnp.tanh(a - b)),
}


@pytest.mark.parametrize(("name", "length"), [*zip(LONG, [2000, 2063, 2064, 4999])])
def test_a_long_scan_in_stretches_agrees_with_jax(name, length):
    args, function = (normal(), normal(seed=1), normal(length, 1)), scanning(LONG[name], length % 2)
    assert count_loops(function, *args) == 2  # The rounds, and the loop to fall back on.
    assert_agrees(with_gradient(function), *args, tolerance=SUMMED)


def test_stretches_change_no_bit_even_of_chaos_or_nan():
    def orbit(rate, xs):
        def step(x, shock):
            return rate * jnp.sqrt(abs(x)) * (shock - x), x

        return lax.scan(step, 0.3, xs)[1]

    compiled = jit(orbit, backend="native")
    for rate, spoilt in [(0.6, None), (2.55, None), (0.6, 1500)]:
        xs = 1 + 1e-3 * normal(4000)
        xs[spoilt or 0] = np.nan if spoilt else 1.0
        expected = [0.3]
        for shock in xs[:-1]:
            expected.append(rate * np.sqrt(abs(expected[-1])) * (shock - expected[-1]))
        np.testing.assert_array_equal(compiled(rate, xs), expected)


@pytest.mark.parametrize("reverse", [False, True])
def test_noise_made_ahead_of_a_wide_loop_is_the_same(reverse):
    def simulate(seed, state):
        def step(state, time):
            key = jax.random.fold_in(jax.random.key(seed), time)
            early = jax.random.bits(key, (2,), np.uint32)
            late = jax.random.bits(jax.random.fold_in(key, state[0]), state.shape, np.uint32)
            return (state ^ late) + early[1], early

        return lax.scan(step, state, jnp.arange(40), reverse=reverse)

    assert_agrees(simulate, 7, np.arange(20, dtype=np.uint32))


def test_a_few_short_rows_stored_last_to_first_can_be_read_at_once():
    def flattened(x):
        return (
            2 * lax.scan(lambda c, row: (c * row + row, c * row), x[0], x, reverse=True)[1].ravel()
        )

    assert_agrees(flattened, whole(2, 3), tolerance=EQUAL)
