"""Loops over many rows. The numbers are whole, so NumPy's sums and ours must be equal."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from quincunx.compiler import storage
from quincunx.compiler.jaxpr import foreign
from quincunx.compiler.jit import jit
from quincunx.compiler.loops.team import SHARE
from quincunx.compiler.native import compile_function
from tests.compiler.agreement import TARGETS, normal, whole

each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu)


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


def scattered(size, index, values, combine=np.add, start=0.0):
    table = np.full((size, *values.shape[1:]), start)
    combine.at(table, index, values)
    return table


@each_target
@pytest.mark.parametrize(
    ("rows", "columns", "dtype"),
    [(203, 51, np.float64), (3, 1536, np.float64), (97, 113, np.float32), (13_001, 11, np.float64)],
)
def test_products_of_a_matrix_and_a_vector(rows, columns, dtype, target):
    X, b = whole(rows, columns, dtype=dtype), whole(columns, dtype=dtype)

    def both_ways(b):
        residuals = jnp.dot(X, b) % 5
        return residuals, jnp.dot(residuals, X)

    residuals, gradient = jit(both_ways, backend="native", target=target)(b)
    np.testing.assert_array_equal(residuals, X @ b % 5)
    np.testing.assert_array_equal(gradient, (X @ b % 5) @ X)


def test_infinities_in_a_slice_of_a_wide_matrix_stay_in_their_rows_and_columns():
    X, b, r = whole(90, 70), np.abs(whole(61)) + 1, np.abs(whole(83)) + 1
    X[:5], X[:, :3], X[:, 64:] = np.nan, np.nan, np.nan
    X[10, 57], X[20, 63] = np.inf, -np.inf  # The last two vectors overlap in the first of these.
    part = np.s_[5:88, 3:64]
    products = jit(lambda X, b, r: (X[part] @ b, X[part].T @ r), backend="native")(X, b, r)
    np.testing.assert_array_equal(products[0], (X[part] * b).sum(axis=1))
    np.testing.assert_array_equal(products[1], (X[part].T * r).sum(axis=1))


@each_target
def test_gathers_and_scatters_along_many_rows(target):
    rows, random = 16_421, np.random.default_rng(0)
    sizes = {"few": 3, "bytes": 256, "more": 257, "sorted": 9}
    groups = {name: random.integers(size, size=rows) for name, size in sizes.items()}
    groups["sorted"].sort()
    groups["bytes"][0], groups["more"][0] = 255, 256
    tables = {name: whole(size) for name, size in sizes.items()}
    tables["few"][1] = np.inf  # It must not reach the other levels.
    grid, given, weights = whole(3, 9), random.integers(9, size=rows), whole(rows)

    def compute(tables, grid, given, weights, scatter):
        results = {}
        for name, index in groups.items():
            results[name] = scatter(sizes[name], index, tables[name][index] + weights)
        results["pairs"] = grid[groups["few"], given]
        results["rows"] = scatter(9, given, grid.T[groups["sorted"]] * weights[:, None])
        results["column"] = scatter(3, given // 3, grid[:, 4][given % 3])
        return results

    def in_jax(size, index, values):
        return jnp.zeros((size, *values.shape[1:])).at[index].add(values)

    arguments = tables, grid, given, weights
    found = jit(lambda *xs: compute(*xs, in_jax), backend="native", target=target)(*arguments)
    jax.tree.map(np.testing.assert_array_equal, found, compute(*arguments, scattered))


@pytest.mark.parametrize("size", [4, 20])
def test_a_long_scatter_drops_indices_beyond_the_end(size):
    index, values = np.sort(np.arange(20_001) % (size + 2)), whole(20_001)
    highest = jit(lambda x: jnp.full(size, 5.0).at[index].max(x), backend="native")(values)
    expected = scattered(size + 2, index, values, np.maximum, 5.0)[:size]
    np.testing.assert_array_equal(highest, expected)


@pytest.fixture(scope="module")
def in_parts():
    """A pass with every kind of total, its rows, and what it should return."""
    rows, random = 60_013, np.random.default_rng(0)
    X, few, many = whole(rows, 13), random.integers(3, size=rows), random.integers(50, size=rows)

    def totals(b):
        r = jnp.dot(X, b)
        by_group = [jnp.ones(50).at[many].add(r), jnp.ones(3).at[few].add(r)]
        return [jnp.dot(r, X), r, r.max(), *by_group]

    def expected(b):
        r = X @ b
        return [r @ X, r, r.max(), 1 + scattered(50, many, r), 1 + scattered(3, few, r)]

    with jax.enable_x64(True):
        executable = compile_function(totals, np.zeros(13))
    assert SHARE in executable.binary.symbols
    return executable, expected


def test_a_pass_in_parts_counts_every_row_once(in_parts):
    executable, expected = in_parts
    for b in (whole(13), whole(13, seed=1)):
        jax.tree.map(np.testing.assert_array_equal, executable(b), expected(b))


def test_helpers_do_not_change_a_single_bit(in_parts):
    executable, b = in_parts[0], normal(13)
    alone, threads = executable(b), threading.active_count()

    def call(link, b):
        return foreign.call(
            None, link, b, *(foreign.Overwritten(jnp.zeros(x.shape)) for x in alone)
        )

    caller = compile_function(call, np.zeros(2, np.uint64), b)
    with executable.linked(helpers=2) as link:
        assert threading.active_count() == threads + 2
        for _ in range(50):
            jax.tree.map(np.testing.assert_array_equal, caller(link, b), alone)
    assert threading.active_count() == threads


def test_the_same_helpers_can_serve_many_plain_calls(in_parts):
    executable, b = in_parts[0], normal(13)
    alone, threads = executable(b), threading.active_count()
    with executable.helped(2):
        for _ in range(20):
            jax.tree.map(np.testing.assert_array_equal, executable(b), alone)
            assert threading.active_count() == threads + 2
    assert threading.active_count() == threads


def test_there_are_no_more_helpers_than_parts_for_them(in_parts):
    executable, threads = in_parts[0], threading.active_count()
    with executable.linked(helpers=63):
        assert 0 < threading.active_count() - threads == executable.binary.most_parts - 1 < 16


def test_no_helper_is_left_spinning_if_starting_them_is_interrupted(in_parts, monkeypatch):
    start, started = threading.Thread.start, []

    def start_only_one(thread):
        if started:
            raise KeyboardInterrupt
        start(thread)
        started.append(thread)

    monkeypatch.setattr(threading.Thread, "start", start_only_one)
    with pytest.raises(KeyboardInterrupt), in_parts[0].linked(helpers=2):
        pass
    assert not started[0].is_alive()


def test_a_long_recurrence_and_a_plain_scatter_keep_their_order():
    x, index = np.abs(whole(300_000)), np.arange(300_000) % 7

    def in_order(x):
        return jnp.cumsum(x), jnp.zeros(7).at[index].set(jnp.floor(jnp.exp(x)))

    sums, last = jit(in_order, backend="native")(x)
    np.testing.assert_array_equal(sums, np.cumsum(x))
    np.testing.assert_array_equal(last[index[-7:]], np.floor(np.exp(x[-7:])))


@pytest.mark.parametrize("columns", [5, 40])
def test_code_reads_private_data_in_place_and_copies_any_other(columns):
    public = np.ones((30_000, columns))
    private = storage.private_copy(public, float)
    both = compile_function(lambda b: (jnp.dot(public, b), jnp.dot(private, b)), np.ones(columns))
    public[:], private[:] = 2.0, 2.0
    from_public, from_private = both(np.ones(columns))
    assert (from_public == columns).all()
    assert (from_private == 2 * columns).all()


@each_target
@pytest.mark.parametrize(("rows", "columns", "classes"), [(203, 10, 5), (9_001, 70, 3)])
def test_products_of_narrow_tables(rows, columns, classes, target):
    X, B = whole(rows, columns), whole(columns, classes)

    def both_ways(B):
        scores = jnp.dot(X, B)
        return jnp.dot(X.T, scores - scores.max(axis=1, keepdims=True))

    expected = X.T @ (X @ B - (X @ B).max(axis=1, keepdims=True))
    np.testing.assert_array_equal(jit(both_ways, backend="native", target=target)(B), expected)
