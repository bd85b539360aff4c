"""The calling conventions of `jit`, which are those of `jax.jit`."""

from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.compiler.jit import jit
from tests.compiler.agreement import (
    EQUAL,
    SUMMED,
    assert_agrees,
    assert_same,
    normal,
    numbered,
    whole,
)
from tests.compiler.uncompilable import on_the_host

native = partial(jit, backend="native")
Pair = namedtuple("Pair", "left right")


def test_trees_go_in_and_trees_of_numpy_arrays_come_out():
    def function(tree, unused):
        return {"sum": Pair(tree["x"] + tree["rest"][0], None), "others": [(), 3, tree["x"].sum()]}

    args = {"x": numbered(3), "rest": (jnp.ones(3), None)}, numbered(2)
    assert_agrees(function, *args)
    assert {type(x) for x in jax.tree.leaves(native(function)(*args))} == {np.ndarray}


def test_functions_without_arguments_or_results():
    assert_agrees(lambda: jnp.arange(5) * 2)
    assert native(lambda x: None)(1.0) is None


def test_keyword_arguments_in_any_order():
    def function(x, scale=2.0, *, shift):
        return x * scale - shift

    ours, theirs, x = native(function), jax.jit(function), numbered(4)
    for keywords in ({"shift": 1.0}, {"shift": 3.0, "scale": 5.0}, {"scale": 3.0, "shift": 5.0}):
        assert_same(ours(x, **keywords), theirs(x, **keywords))
        assert_same(ours(x=x, **keywords), theirs(x=x, **keywords))


def test_static_arguments_select_the_program():
    def function(x, count, *, how):
        return getattr(jnp, how)(x[:count])

    options = {"static_argnums": (1,), "static_argnames": ("how",)}
    ours, theirs, x = native(function, **options), jax.jit(function, **options), numbered(6)
    for count, how in [(2, "sum"), (4, "sum"), (4, "prod"), (2, "sum")]:
        assert_same(ours(x, count, how=how), theirs(x, count, how=how))


@pytest.mark.parametrize("options", [{"static_argnums": (1,)}, {"static_argnames": ("count",)}])
def test_a_static_argument_may_be_given_by_position_or_by_name(options):
    head = native(lambda x, count: x[:count], **options)
    assert_same(head(numbered(5), 2), numbered(2))
    assert_same(head(numbered(5), count=3), numbered(3))


def test_traces_once_for_each_signature():
    traced = []

    @native
    def double(x):
        traced.append((x.dtype.name, x.shape))
        return x * 2

    for x in [whole(3), whole(3, seed=1), whole(4), whole(3, dtype="int32"), whole(3)]:
        assert_same(double(x), x * 2)
    assert traced == [("float64", (3,)), ("float64", (4,)), ("int32", (3,))]


def test_functions_that_differ_only_in_their_constants_stay_apart():
    def scaled(data, factor):
        return native(lambda x: (data @ x) * factor)

    x, settings = whole(3), [(whole(50, 3, seed=seed), 3.0 + seed) for seed in range(3)]
    functions = [scaled(*setting) for setting in settings]
    for function, (data, factor) in [*zip(functions, settings)] * 2:
        assert_same(function(x), data @ x * factor, EQUAL)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize("x64", [True, False])
def test_scalars_and_weak_types(x64):
    def function(x, scalar):
        return x * scalar, scalar + 1, jnp.arange(3), 2.5

    ours, theirs = native(function), jax.jit(function)
    scalars = [3, 3.0, True, np.float64(3), np.array(3), np.float32(3), jnp.asarray(3.0)]
    with jax.enable_x64(x64):
        for x in (numbered(3, dtype="float32"), numbered(3, dtype="int8")):
            for scalar in scalars:
                assert_same(ours(x, scalar), theirs(x, scalar))


def test_one_function_follows_the_x64_setting_of_each_call():
    third, x = native(lambda x: x + 1 / 3), numbered(3)
    for x64, dtype in [(True, "float64"), (False, "float32"), (True, "float64")]:
        with jax.enable_x64(x64):
            assert_same(third(x), x.astype(dtype) + 1 / 3)


def test_decompositions_keep_32_bit_types_with_x64_off():
    def function(x, key):
        factor = jnp.linalg.cholesky(x @ x.T + jnp.eye(len(x)))
        return jnp.argsort(x), x.cumsum(0), x.argmax(), factor, jax.random.uniform(key, (3,))

    with jax.enable_x64(False):
        assert_agrees(function, normal(4, 5), jax.random.key(0), tolerance=SUMMED)


@pytest.mark.parametrize(
    "transform",
    [
        jax.grad,
        jax.vmap,
        jax.jit,
        jax.hessian,
        native,
        lambda f: native(jax.vmap(jax.grad(f))),
        lambda f: partial(lax.map, f),
    ],
    ids=["grad", "vmap", "jax.jit", "hessian", "itself", "all", "map"],
)
def test_composes_with_transformations(transform):
    def function(x):
        return (jnp.sin(x) * x).sum()

    x = normal(2, 3)
    assert_same(transform(native(function))(x), transform(jax.jit(function))(x), SUMMED)


def test_a_tracer_may_arrive_through_a_closure():
    def outer(scale):
        return native(lambda x: (x * scale).sum())(numbered(3))

    assert jax.grad(outer)(2.0) == 6


def read_only(x):
    x.flags.writeable = False
    return x


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "by columns": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "read-only": read_only,
    "misaligned": misaligned,
    "on the device": jnp.asarray,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arguments_and_constants_in_any_layout(layout):
    x, data = LAYOUTS[layout](numbered(5, 19)), LAYOUTS[layout](-numbered(5, 19))
    assert_agrees(lambda x: (x.at[0].add(1), (x * data).sum(0)), x)


@pytest.mark.parametrize("size", [3, 500])
def test_results_outlive_later_calls_and_changes_to_the_arguments(size):
    function, x = native(lambda x: (x, x + 1, x.cumsum())), numbered(size)
    results = function(x)
    expected = jax.tree.map(np.copy, results)
    x *= 2
    assert_same(function(x), (x, x + 1, x.cumsum()))
    assert_same(results, expected)


def test_writing_to_a_result_changes_nothing_else():
    data = numbered(100)
    function = native(lambda x: (data, jnp.cumsum(data), x + 1, x + 1))
    *others, last = function(data)
    for result in others:
        result[:] = 0
    assert_same(last, numbered(100) + 1)
    assert_same(function(numbered(100))[:2], (numbered(100), numbered(100).cumsum()))


def test_threads_share_a_function_from_its_first_call():
    def function(x):
        return lax.fori_loop(0, 200, lambda _, y: (y.T + y.sum(0) + x) % 11, x)

    ours, inputs = native(function), [whole(40, 40, seed=seed) for seed in range(4)]
    start = Barrier(len(inputs))

    def work(x):
        start.wait()
        with jax.enable_x64(True):
            return [ours(x) for _ in range(10)]

    with ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(work, inputs))
    assert_same(results, [[jax.jit(function)(x)] * 10 for x in inputs], EQUAL)


def on_the_host_in_a_loop(x):
    return lax.map(jax.jit(on_the_host), x)


@pytest.mark.parametrize("function", [on_the_host, on_the_host_in_a_loop])
def test_native_back_end_refuses_an_unsupported_primitive(function):
    with pytest.raises(UnsupportedError, match="pure_callback") as caught:
        native(function)(normal(2, 8))
    assert caught.value.primitive == "pure_callback"


UNSUPPORTED_USES = {
    "convert_element_type": lambda x: x.astype(np.float16).astype(x.dtype),
    "bitcast_convert_type": lambda x: lax.bitcast_convert_type(x, np.uint8),
    "reduce_precision": lambda x: lax.reduce_precision(x, 5, 10),
    "scatter": lambda x: x.at[np.array([0, 2])].apply(jnp.sin),
    "random_seed": lambda x: jax.random.uniform(jax.random.key(x.argmax(), impl="rbg")),
}


@pytest.mark.parametrize("primitive", UNSUPPORTED_USES)
def test_native_back_end_refuses_an_unsupported_use_of_a_primitive(primitive):
    with pytest.raises(UnsupportedError) as caught:
        native(UNSUPPORTED_USES[primitive])(normal(4))
    assert caught.value.primitive == primitive


def test_auto_back_end_warns_and_runs_on_xla():
    x = normal(8)
    with pytest.warns(Warning, match="pure_callback"):
        result = jit(on_the_host)(x)
    assert isinstance(result, np.ndarray)
    assert_same(result, jax.jit(on_the_host)(x))


@pytest.mark.filterwarnings("error")
def test_auto_back_end_is_silent_when_it_can_compile():
    assert_same(jit(lambda x: x + 1)(numbered(3)), numbered(3) + 1)


def test_an_error_in_the_function_reaches_the_caller():
    function = native(lambda x: x + np.ones(3))
    with pytest.raises((TypeError, ValueError), match="shapes"):
        function(numbered(4))
    assert_same(function(numbered(3)), numbered(3) + 1)
