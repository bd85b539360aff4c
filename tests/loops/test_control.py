from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler import native

HERE = r"test_control.py:\d+: "


class State(NamedTuple):
    count: object
    history: object


def final(step, init):
    return qx.scan(lambda carry, _: (step(carry), None), init, length=3)[0]


@pytest.mark.parametrize(
    ("init", "step", "dtype", "shape"),
    [
        (0, lambda c: c + np.ones(11), "float64", (11,)),
        (0, lambda c: c + np.float32(1), "float32", ()),
        (0.0, lambda c: c + np.float32(1), "float32", ()),
        (np.float32(0), lambda c: c + np.float64(1), "float64", ()),
        (False, lambda c: c + 1, "int64", ()),
        (np.int64(0), lambda c: c + np.float32(1), "float64", ()),
        (np.int16(0), lambda c: c + np.float32(1), "float32", ()),
        (np.zeros((3, 1)), lambda c: c + np.ones(4), "float64", (3, 4)),
        (np.zeros(3), lambda _: 1, "float64", (3,)),
        (jax.random.key(0), lambda c: jax.random.split(c)[0], "key<fry>", ()),
    ],
)
def test_carry_is_widened(init, step, dtype, shape):
    found = jax.eval_shape(lambda: final(step, init))
    assert (str(found.dtype), found.shape) == (dtype, shape)


def test_types_are_32_bit_without_x64():
    with jax.enable_x64(False):
        found = qx.while_loop(lambda c: c.max() < 2, lambda c: c + np.full(11, 0.75), np.int64(0))
    assert found.dtype == np.float32
    assert_array_equal(found, np.full(11, 2.25))


def test_carries_widen_through_one_another():
    found = final(lambda c: (c[1], c[2], c[2] + np.array([0.5, 1])), (1, 2, 3))
    assert_array_equal(found, [[3.5, 4], [4, 5], [4.5, 6]])


def test_no_digit_of_an_integer_is_lost():
    large = np.int64(2**40 + 1)
    assert qx.cond(True, lambda: large, lambda: np.float32(0)) == large
    with pytest.raises(qx.ModelError, match="300 has to become uint8"):
        qx.cond(True, lambda: 300, lambda: np.uint8(0))
    with pytest.raises(qx.ModelError, match="-1 has to become uint8"):
        final(lambda _: np.uint8(0), -1)


@pytest.mark.parametrize(
    ("init", "step", "message"),
    [
        (
            State(0, np.zeros(2)),
            lambda c: State(c.count, jnp.append(c.history, 1)),
            r"carry.history is float64 of shape \(2,\) before a step and float64 of shape \(3,\)",
        ),
        ((0, np.zeros(3)), lambda c: (0, c[1][:, None]), r"carry\[1\] .*\(3,\) .*\(3, 1\)"),
        ({"a": 0.0}, lambda c: {"a": c["a"][None]}, r"carry\['a'\] is float64 of shape \(1, "),
        (np.ones(3), jnp.sum, r"carry is .*\(3,\) before a step and .*\(\) after"),
        ((None, 0), lambda c: (1.0, 0), r"carry\[0\] is None before a step and float64"),
        ((0, 0), lambda c: (0, 0, 0), r"carry is \(int64\[\], int64\[\]\) before"),
        (0, lambda c: None, "carry is int64 .* and None after"),
        (np.uint64(0), lambda c: np.int64(-1), "carry is uint64 .* and int64"),
        (0, lambda c: jax.random.key(0), "carry is int64 .* and key<fry>"),
        ([object()], lambda c: c, r"carry\[0\] is of type object.*qx.record"),
    ],
)
def test_a_carry_that_cannot_settle_is_named(init, step, message):
    with pytest.raises(qx.ModelError, match=HERE + message):
        final(step, init)
    with pytest.raises(qx.ModelError, match=HERE + message):
        qx.while_loop(lambda _: True, step, init)


def test_an_error_caused_by_widening_says_so():
    with pytest.raises(TypeError) as caught:
        final(lambda c: jnp.ones(3)[c], 0)
    assert "widened from int64 of shape () to float64" in " ".join(caught.value.__notes__)


def test_results_of_cond_are_widened():
    def choose(flag):
        return qx.cond(flag, lambda x: {"a": 1}, lambda x: {"a": x / 2}, np.arange(2))["a"]

    assert_array_equal([choose(True), choose(0)], [[1, 1], [0, 0.5]])
    with pytest.raises(qx.ModelError, match=HERE + r"result\[1\] .*\(2,\) in the true .*\(3,\)"):
        qx.cond(True, lambda: (0, np.ones(2)), lambda: (0, np.ones(3)))
    with pytest.raises(qx.ModelError, match=r"has shape \(2,\).*jnp.where"):
        qx.cond(np.ones(2, bool), lambda: 0, lambda: 1)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_a_branch_that_is_not_taken_under_vmap_does_no_harm(backend):
    def risky(scale):
        def step(total, _):
            score = jax.jit(lambda: dist.Normal(0, scale).log_prob(0.0))
            return total + qx.cond(scale < 100, score, lambda: 0), None

        doubled = qx.while_loop(lambda y: y < 4, lambda y: 2 * y, abs(scale))
        doubled += jax.lax.while_loop(lambda y: y < 4, lambda y: 2 * y, abs(scale))
        return qx.scan(step, doubled, length=2)[0]

    run = qx.jit(jax.vmap(lambda x: qx.cond(x != 0, risky, lambda _: -1, x)), backend=backend)
    assert_allclose(run(np.array([0.0, 1.0])), [-1, 8 - np.log(2 * np.pi)])
    with pytest.raises(qx.ValidationError, match="scale"):
        run(np.array([0.0, -1.0]))


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x, n: x[:n], "qx.prefix"),
        (lambda x, n: np.ones(3)[:n], "qx.prefix"),
        (lambda x, n: x[x > n], "qx.prefix"),
        (lambda x, n: np.ones(3)[x > n], "qx.prefix"),
        (lambda x, n: jnp.unique(x), "qx.prefix.*unique_counts"),
        (lambda x, n: jnp.bincount(x), "qx.prefix.*bincount"),
        (lambda x, n: jnp.arange(n), "qx.prefix"),
        (lambda x, n: jnp.zeros(n), "qx.prefix"),
        (lambda x, n: np.ones(3)[n], r"jnp.asarray\(x\)\[i\]"),
        (lambda x, n: x["price"], r"dict\(table\)"),
        (lambda x, n: 1 if n > 0 else 2, "qx.cond"),
    ],
)
def test_traced_sizes_and_tests_are_explained(mistake, advice):
    both = (np.arange(3), 1)
    for construct in (
        lambda: final(lambda c: mistake(*c), both),
        lambda: qx.map(lambda c: mistake(*c), [both]),
        lambda: qx.cond(True, mistake, mistake, *both),
        lambda: qx.while_loop(lambda c: True, lambda c: mistake(*c), both),
        lambda: qx.while_loop(lambda c: mistake(*c), lambda c: c, both),
    ):
        line = mistake.__code__.co_firstlineno
        with pytest.raises(qx.ModelError, match=f"test_control.py:{line}: .*{advice}"):
            construct()


def test_other_errors_in_a_body_pass_through():
    with pytest.raises(IndexError, match="list index"):
        final(lambda c: [][0], 0)


def test_eager_calls_compile_once_and_see_changed_closures(monkeypatch):
    weights = np.array([1.5, 2.5])

    def total(start):
        return qx.scan(lambda c, x: (c + rate * x * weights, None), start, [1, 2, 4, 8])[0]

    rate = 0.25
    assert_array_equal(total(3), [8.625, 12.375])
    monkeypatch.setattr(native, "build", None)
    rate, weights[0] = 3.0, 10
    found = total(7)
    assert isinstance(found, jax.Array)
    assert_array_equal(found, [457, 119.5])


@pytest.mark.filterwarnings("error")
def test_eager_call_that_needs_xla_runs_there_quietly(capfd):
    assert final(lambda c: (jax.debug.print("at {}", c), c + 1)[1], 0) == 3
    jax.effects_barrier()
    assert capfd.readouterr().out == "at 0\nat 1\nat 2\n"


def test_eager_call_raises_a_failed_check_s_own_error():
    with pytest.raises(qx.ValidationError, match="scale"):
        qx.map(lambda scale: dist.Normal(0, scale).log_prob(0.0), [1, -1])


def test_constant_loop_is_staged_inside_a_trace():
    assert "scan" in str(jax.make_jaxpr(lambda: final(lambda c: c + 1, 0))())
