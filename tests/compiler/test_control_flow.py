"""Loops and branches, and the hazards of updating arrays in place."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from quincunx.compiler.jit import jit
from tests.compiler.agreement import (
    EQUAL,
    SUMMED,
    assert_agrees,
    assert_all_agree,
    assert_same,
    normal,
    numbered,
    whole,
    with_gradient,
)

# Small arrays live on the stack and large ones in planned memory.
each_side = pytest.mark.parametrize("side", [3, 19])


def smooth(carry, row):
    return jnp.tanh(0.8 * carry + row), carry * row


def nested(start, rows):
    def step(carry, row):
        total, partials = lax.scan(smooth, carry.mean(), row * start, reverse=True)
        return jnp.sin(carry + partials), total

    return lax.scan(step, start, rows)


def branching(start, rows):
    def step(carry, row):
        return lax.cond(row[0] > 0, smooth, lambda c, r: (c, r), carry, row)

    return lax.scan(step, start, rows)


SCANS = {
    "forward": lambda c, xs: lax.scan(smooth, c, xs),
    "reverse": lambda c, xs: lax.scan(smooth, c, xs, reverse=True),
    "unrolled": lambda c, xs: lax.scan(smooth, c, xs, unroll=2),
    "no steps": lambda c, xs: lax.scan(smooth, c, xs[:0]),
    "one step": lambda c, xs: lax.scan(smooth, c, xs[:1], reverse=True),
    "no inputs": lambda c, xs: lax.scan(lambda c, _: smooth(c, xs[0]), c, length=4),
    "no carry": lambda c, xs: lax.map(lambda row: row @ jnp.exp(c), xs),
    "strided inputs": lambda c, xs: lax.scan(smooth, c[::-1], xs[::-2, ::-1]),
    "invariant outputs": lambda c, xs: lax.scan(lambda _, r: (c, (c, 2.0, r)), -c, xs),
    "batched": lambda c, xs: jax.vmap(lambda c, x: lax.scan(smooth, c, x), (0, 1))(c, xs),
    "rematerialised": lambda c, xs: lax.scan(jax.checkpoint(smooth), c, xs),
    "nested": nested,
    "branching": branching,
}


@pytest.mark.parametrize("name", SCANS)
def test_scan_and_its_gradient(name):
    assert_agrees(with_gradient(SCANS[name]), normal(11), normal(5, 11), tolerance=SUMMED)


def test_scan_carries_a_tree_of_mixed_types():
    def step(state, x):
        key, fresh = jax.random.split(state["key"])
        count, seen = state["count"] + (x > 0), state["seen"] | (x > 7)
        return {"key": key, "count": count, "seen": seen}, (seen, jax.random.bits(fresh))

    start = {"key": jax.random.key(0), "count": np.int8(0), "seen": np.False_}
    assert_agrees(lambda state, xs: lax.scan(step, state, xs), start, whole(40))


def collatz(n):
    def step(state):
        n, steps, visited = state
        return jnp.where(n % 2, 3 * n + 1, n // 2), steps + 1, visited.at[n % 5].add(1)

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0, jnp.zeros(5)))


def test_while_loops():
    cases = {
        "no trips": lambda ns: collatz(ns[0]),
        "many trips": lambda ns: collatz(ns[26]),
        "in a scan": lambda ns: lax.map(collatz, ns),
        "batched": jax.vmap(collatz),
        "batched twice": lambda ns: jax.vmap(jax.vmap(collatz))(ns.reshape(3, 9)),
        "never entered": lambda ns: lax.while_loop(lambda _: False, lambda x: x + 1, ns),
        "test of an array": lambda ns: lax.while_loop(lambda x: x.sum() < 999, lambda x: x * 2, ns),
        "triangular": lambda ns: lax.fori_loop(
            0, ns[5], lambda i, x: lax.fori_loop(0, i, lambda j, y: y.at[j].add(y[i]), x), ns
        ),
    }
    assert_all_agree(cases, numbered(27, dtype=np.int64))


@each_side
def test_branches(side):
    branches = [
        lambda x, y: (x, y),
        lambda x, y: (y, x),
        lambda x, y: (x.T, x),
        lambda x, y: (x.at[0].set(y[1]), x),
        lambda x, y: (jnp.ones_like(x), y.at[:, 0].add(x[0])),
        lambda x, y: lax.cond(x[0, 0] > y[0, 0], lambda: (x * y, y), lambda: (y, y)),
    ]

    def choose(i, x, y):
        return lax.switch(i, branches, x + 1, y * 2)

    def chain(indices, x, y):
        return lax.scan(lambda state, i: (choose(i, *state), state[0][0]), (x, y), indices)

    cases = {
        "each": lambda i, x, y: lax.map(lambda i: choose(i, x, y), i),
        "batched": jax.vmap(choose, (0, None, None)),
        "known": lambda _, x, y: choose(3, x, y),
        "one array twice": lambda i, x, _: lax.map(lambda i: lax.switch(i, branches, x, x), i),
        "chained": chain,
        "gradient": lambda i, x, y: with_gradient(lambda x, y: chain(i, x, y))(x, y),
    }
    arrays = whole(side, side), whole(side, side, seed=1)
    assert_all_agree(cases, np.arange(-1, 8), *arrays, tolerance=SUMMED)


def test_a_branch_not_taken_leaves_no_nan_in_the_gradient():
    def safe(xs):
        return lax.map(lambda x: lax.cond(x > 0, jnp.sqrt, jnp.negative, x), xs)

    assert_agrees(with_gradient(safe), np.array([4.0, -1.0, 0.0]), tolerance=SUMMED)


# Each maps a counter and three square matrices to the next three.
CARRIES = {
    "swap": lambda i, a, b, c: (b, a, c),
    "rotate": lambda i, a, b, c: (b, c, a),
    "rotate and add": lambda i, a, b, c: (b, c, a + b),
    "duplicate": lambda i, a, b, c: (a + c, a + c, a),
    "own transpose": lambda i, a, b, c: (a.T, b + b.T, c.T + i),
    "own reversal": lambda i, a, b, c: (a[::-1], b[:, ::-1] + b, c[::-1, ::-1] - a),
    "own shift": lambda i, a, b, c: (jnp.roll(a, 1), b.at[1:].set(b[:-1]), c.at[:-1].add(c[1:])),
    "own row": lambda i, a, b, c: (a + a[0], jnp.broadcast_to(b[:, 1], b.shape), c - c[i, i]),
    "own reduction": lambda i, a, b, c: (a - a.max(0), b + b.sum(1), c - c.min()),
    "own product": lambda i, a, b, c: (a @ a % 7, b @ a % 7, c),
    "own gather": lambda i, a, b, c: (a[c[0].astype(int) % len(a)], b.cumsum(0), jnp.sort(c)),
    "own reshape": lambda i, a, b, c: (a.T.ravel()[::-1].reshape(a.shape), b, c + a),
    "old value read later": lambda i, a, b, c: (a.at[i].set(b[0]), a, c + a),
    "old row kept": lambda i, a, b, c: (a.at[i].add(1), b.at[i].set(a[i]), c.at[0].set(b[i])),
    "rows exchanged": lambda i, a, b, c: (a.at[i].set(a[0]).at[0].set(a[i]), b, c),
    "row into column": lambda i, a, b, c: (a.at[:, i].set(a[0]), b.at[i].add(b[:, 0]), c),
    "two updates of one": lambda i, a, b, c: (a.at[0].add(b[i]), a.at[1].add(c[i]), b),
    "updates swapped": lambda i, a, b, c: (b.at[i].add(a[0]), a.at[i].add(b[0]), c),
    "indexed by itself": lambda i, a, b, c: (a.at[a[0].astype(int) % len(a)].add(a), b, c),
    "inner loop": lambda i, a, b, c: (lax.fori_loop(0, i, lambda _, x: x.T + a, a), a, b),
    "inner branch": lambda i, a, b, c: (
        *lax.cond(i == 1, lambda: (b.at[i].add(1), a), lambda: (a.at[i].add(1), b)),
        c + a,
    ),
}


@each_side
@pytest.mark.parametrize("name", CARRIES)
def test_carries_do_not_overwrite_what_is_still_needed(name, side):
    def loops(trips, a, b, c):
        def run(*start):
            return lax.fori_loop(0, trips, lambda i, state: CARRIES[name](i, *state), start)

        # Memory that the caller owns, then a temporary that is passed twice and read afterwards.
        shared = a + b
        first = run(a, b, c)
        second = run(shared, shared, first[2] - 1)
        return first, second, shared - second[0]

    arrays = [whole(side, side, seed=seed) for seed in range(3)]
    assert_agrees(loops, np.int64(3), *arrays, tolerance=EQUAL)


def both_carry_and_input(x, i):
    return lax.scan(lambda c, row: (c.at[-1].add(row), c[-1]), x, x)


def outputs_of_old_and_new(x, i):
    def step(carry, _):
        new = carry.at[i].multiply(2)
        return new, (carry, new, new)

    return lax.scan(step, x, length=3)


def overlapping_lifetimes(x, i):
    first = x.at[i].add(1)
    second = first.at[0].set(x[i])
    third = first.at[i].set(second[0] * 2)
    return third - x.T, second.sum(0), first[i]


def view_of_the_old_value(x, i):
    flat, row = x.reshape(-1), x[1]
    return x.at[i].set(7).sum(0) + row, flat.at[i].add(1), flat[::-1]


UPDATES = {
    "old and new": lambda x, i: (x.at[i].set(0), x),
    "old read after new": lambda x, i: x.at[i].set(0).sum() * x,
    "two updates of one": lambda x, i: (x.at[i].add(1), x.at[0].add(2)),
    "overlapping copy": lambda x, i: lax.dynamic_update_slice(x, x[:-1, :-1], (i, i)),
    "own transpose": lambda x, i: x.at[:, 1:].add(x.T[:, 1:]),
    "update of a broadcast": lambda x, i: jnp.broadcast_to(x[0], x.shape).at[i].set(0),
    "shared zeros": lambda x, i: [jnp.zeros_like(x).at[j].set(x[0]) for j in (i, i - 1)],
    "carry that is captured": lambda x, i: lax.fori_loop(0, i + 2, lambda _, c: c.T + x, x),
    "carry replaced": lambda x, i: lax.fori_loop(0, i + 1, lambda _, c: (x, c[0] + c[1]), (x, -x)),
    "loop with no trips": lambda x, i: (lax.fori_loop(1, i, lambda _, c: c + 1, x).at[0].add(1), x),
    "invariant updated": lambda x, i: lax.map(lambda j: (x * 3).at[j].add(1).sum(0), jnp.arange(3)),
    "branch operand": lambda x, i: lax.cond(i > 0, lambda y: y.at[i].set(0), jnp.negative, x) + x,
    "repeated outputs": lambda x, i: (x, x, x.T, x.reshape(-1), x + 1, x + 1, i, i),
    "both carry and input": both_carry_and_input,
    "outputs of old and new": outputs_of_old_and_new,
    "overlapping lifetimes": overlapping_lifetimes,
    "view of the old value": view_of_the_old_value,
}


@each_side
@pytest.mark.parametrize("name", UPDATES)
def test_updates_leave_arguments_temporaries_and_constants_intact(name, side):
    update, data = UPDATES[name], -numbered(side, side)

    def on_each(x, y, i):
        return {
            "argument": update(x, i),
            "temporary": update(y * 2, i),
            "constant": update(jnp.asarray(data), i),
        }

    assert_agrees(on_each, numbered(side, side), whole(side, side), np.int64(1), tolerance=EQUAL)
    np.testing.assert_array_equal(data, -numbered(side, side))


def test_an_endless_loop_does_not_leave_a_body_that_never_runs():
    def odd_part(n):  # Endless at zero.
        return lax.while_loop(lambda n: n % 2 == 0, lambda n: n // 2, n)

    def function(n):
        data = jnp.asarray(np.array([0, 12]))
        return [
            lax.cond(data[0] > 0, lambda: odd_part(data[0]), lambda: odd_part(data[1])),
            lax.cond(n > 0, lambda: jax.vmap(odd_part)(data), lambda: data),
            lax.while_loop(lambda total: total < n, lambda total: total + odd_part(n), n),
            lax.scan(lambda total, _: (total + odd_part(n), None), n, length=0)[0],
        ]

    assert_same(jit(function, backend="native")(np.int64(0)), [*map(np.int64, (3, [0, 12], 0, 0))])
