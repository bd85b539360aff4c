"""Every primitive without control flow, against JAX's own results."""

from functools import partial
from itertools import combinations, permutations, product
from math import inf, nan

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from jax.ad_checkpoint import checkpoint_name
from jax.extend.random import threefry_2x32

from tests.compiler.agreement import (
    EQUAL,
    ROUNDED,
    SUMMED,
    TARGETS,
    Tolerance,
    assert_agrees,
    assert_all_agree,
    normal,
    numbered,
    whole,
    with_gradient,
)

FLOATS = ["float64", "float32"]
INTEGERS = ["int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8"]
DTYPES = [*FLOATS, *INTEGERS, "bool"]
COMPARISONS = "eq ne lt le gt ge max min"


def named(names, module=lax):
    return {name: getattr(module, name) for name in names.split()}


def edges(dtype):
    """No subnormals, which XLA flushes to zero."""
    if dtype == "bool":
        return np.array([False, True, True, False, True])
    if dtype in FLOATS:
        sizes = [0.0, 0.25, 0.5, 1, 1.5, 2.5, 3, 7.3, 2**23 + 1, 1e15, inf]
        return np.array([*sizes, *(-x for x in sizes), nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.bits + 1, 100]
    values += [info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max]
    return np.array([x for x in values if x >= info.min], dtype)


def pairs(dtype):
    return [x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype))]


def unary(cases):
    return {name: lambda x, _, f=f: f(x) for name, f in cases.items()}


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operations(dtype):
    cases = named(f"add sub mul div rem nextafter {COMPARISONS}")
    cases |= unary(named("neg abs sign floor ceil round is_finite sqrt square"))
    cases |= unary(named("rint isnan signbit", jnp)) | named("copysign", jnp)
    cases |= {
        "clamp": lambda x, y: lax.clamp(y, x, jnp.full_like(x, 2)),
        "select": lambda x, y: jnp.where(x < y, x, y),
        "identities": lambda x, _: (x * 1, x / 1, x - 0, x * 0, x - x, x / x, x == x),
        "full precision": lambda x, _: lax.reduce_precision(x, 11, 52),
    }
    x, y = pairs(dtype)
    # The neighbours of zero are subnormal.
    assert_agrees(cases.pop("nextafter"), x[x != 0], y[x != 0])
    assert_all_agree(cases, x, y, targets=TARGETS)


@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions(dtype):
    names = "exp exp2 expm1 log log1p logistic tanh sin cos tan asin acos atan sinh cosh asinh"
    cases = unary(named(f"{names} acosh atanh cbrt rsqrt erf erfc erf_inv") | named("log2", jnp))
    cases |= named("pow atan2") | named("hypot", jnp)
    cases["logaddexp"] = lambda x, y: jnp.logaddexp(abs(x), y)  # Of two negatives, it may cancel.
    cases |= {f"x ** {n}": lambda x, _, n=n: x**n for n in (0, 1, 2, 3, 6, -1, -2, 2.0, 1.5)}
    cases["integer exponents"] = lambda x, _: lax.pow(x, jnp.arange(len(x)) % 7 - 3)
    cases["polynomial"] = lambda x, _: jnp.polyval(jnp.array([2, 0.5, 3], dtype), abs(x))
    if hasattr(lax, "fmuladd"):  # Only in later versions of JAX.
        cases["fmuladd"] = lambda x, y: lax.fmuladd(abs(x), abs(y), abs(x))
    assert_all_agree(cases, *pairs(dtype), tolerance=Tolerance(relative=32))


@pytest.mark.parametrize("dtype", FLOATS)
def test_derivatives_of_elementary_functions(dtype):
    names = "exp expm1 log log1p logistic tanh sin cos tan asin acos atan atanh sqrt rsqrt erf"
    cases = unary(named(f"{names} erfc erf_inv lgamma abs")) | named("pow atan2 div max")
    cases = {name: with_gradient(f) for name, f in cases.items()}
    cases["digamma"] = lambda x, y: lax.digamma(x / y)
    x = np.linspace(0.05, 0.9, 19, dtype=dtype)
    assert_all_agree(cases, x, x[::-1].copy(), tolerance=SUMMED)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations(dtype):
    shifts = "shift_left shift_right_logical shift_right_arithmetic"
    cases = named(f"add sub mul div rem bitwise_and bitwise_or bitwise_xor {shifts} {COMPARISONS}")
    cases |= unary(named("neg sign bitwise_not population_count clz") | named("abs", jnp))
    cases |= named("floor_divide mod", jnp) | {
        "cube": lambda x, _: x**3,
        "clamp": lambda x, y: lax.clamp(y, x, jnp.full_like(x, 7)),
        "by constants": lambda x, _: [lax.div(x, np.array(n).astype(dtype)) for n in (0, -1, 7)],
        "select_n": lambda x, y: lax.select_n((x & 3).astype("int32"), x, y, ~x, ~y),
    }
    assert_all_agree(cases, *pairs(dtype))


def test_boolean_operations():
    cases = named(f"bitwise_and bitwise_or bitwise_xor {COMPARISONS}") | named("add multiply", jnp)
    cases |= {"not": lambda x, _: ~x, "select": lambda x, y: jnp.where(x, y, ~y)}
    cases["known operands"] = lambda x, _: (x & True, x & False, x | True, x | False)
    assert_all_agree(cases, *pairs("bool"), targets=TARGETS)


@pytest.mark.parametrize("dtype", DTYPES)
def test_conversions_saturate_from_floats_and_wrap_from_integers(dtype):
    x = edges(dtype)
    if dtype in FLOATS:
        limits = 2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64, 100])
        x = np.concatenate([x, limits, limits - 1, -limits, -limits - 1], dtype=dtype)
    cases = {to: partial(lax.convert_element_type, new_dtype=to) for to in DTYPES}
    for to in [*FLOATS, *INTEGERS]:
        if dtype != "bool" and np.dtype(to).itemsize == x.itemsize:
            cases[f"bits as {to}"] = partial(lax.bitcast_convert_type, new_dtype=to)
    assert_all_agree(cases, x, targets=TARGETS)


@pytest.mark.parametrize("shape", [(2, 3, 5), (17, 1, 9), (3, 37, 2)], ids=str)
def test_reductions_over_every_subset_of_axes(shape):
    def reductions(axes, x, n):
        return {
            "sum": (x.sum(axes), n.sum(axes, dtype=n.dtype)),
            "prod": (jnp.where(x > 7, 2.0, jnp.where(x < 0, -1, 1)).prod(axes), (n | 1).prod(axes)),
            "extremes": ((x - 10).max(axes), (n + 10).min(axes)),
            "logical": ((x > 8).any(axes), (x < 9).all(axes), lax.reduce_xor(n, axes)),
        }

    subsets = [axes for count in range(4) for axes in combinations(range(3), count)]
    cases = {str(axes): partial(reductions, axes) for axes in subsets}
    assert_all_agree(cases, whole(*shape), whole(*shape, dtype="int32"), tolerance=EQUAL)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "int8", "uint32", "bool"])
def test_reductions_and_orderings_of_edge_values(dtype):
    x = np.random.default_rng(0).choice(edges(dtype), (11, 19))
    cases = {}
    for name, axis in product(["max", "min", "argmax", "argmin"], [0, 1]):
        cases[f"{name} {axis}"] = partial(getattr(jnp, name), axis=axis)
    if dtype not in FLOATS:
        cases |= {k: partial(f, axes=(1,)) for k, f in named("reduce_and reduce_or").items()}
    if dtype != "bool":
        cases |= named("cummax cummin")
    assert_all_agree(cases, x, tolerance=EQUAL, targets=TARGETS)
    assert_agrees(lambda x: (jnp.sort(x, 1), jnp.argsort(x, 0, descending=True)), x)


def test_reductions_count_the_repeats_of_a_broadcast():
    def repeated(x):
        tall = jnp.broadcast_to(x, (4, *x.shape))
        return tall.sum(0), tall.sum(), tall.prod(0), tall.max(0), lax.reduce_xor(tall, (0,))

    assert_agrees(repeated, whole(5, dtype="int64"))


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"])
def test_cumulative_operations(name):
    cases = {
        f"axis={axis}, reverse={reverse}": partial(getattr(lax, name), axis=axis, reverse=reverse)
        for axis, reverse in product(range(3), [False, True])
    }
    assert_all_agree(cases, normal(5, 1, 19), tolerance=SUMMED)


SHAPES = {
    **{f"transpose {p}": partial(jnp.transpose, axes=p) for p in permutations(range(3))},
    "reshape": lambda x: (x.reshape(-1), x.reshape(1, -1, 1, 2), x.T.reshape(len(x), -1) + 1),
    "reshape in another order": lambda x: lax.reshape(x, (x.size,), dimensions=(1, 2, 0)),
    "reshape a broadcast": lambda x: jnp.broadcast_to(x[:, :1], x.shape).reshape(2, -1),
    "squeeze": lambda x: x[:, 1:2].squeeze(1),
    "reverse": lambda x: (x[::-1], lax.rev(x, (1, 2)), x[:, ::-1, 1:].T[::-2]),
    "slice": lambda x: (x[1:, ::2, 1::3], x[1, 2, 3], x[..., 1:] - x[..., :-1]),
    "split": lambda x: (jnp.split(x, [1, 1, 3], axis=2), jnp.unstack(x, axis=1)),
    "concatenate": lambda x: [jnp.concatenate([x, x[::-1] * 2, x], axis) for axis in range(3)],
    "stack": lambda x: [jnp.stack([x[0], -x[1]], axis) for axis in range(3)],
    "tile": lambda x: (jnp.tile(x, (2, 1, 3)), jnp.repeat(x, 2, axis=1), jnp.roll(x, 2, axis=2)),
    "iota": lambda x: [lax.broadcasted_iota(x.dtype, x.shape, axis) for axis in range(3)],
    "triangle": lambda x: (jnp.tril(x), jnp.diagonal(x, 0, 1, 2)),
    "empty": lambda x: jnp.empty_like(x).at[...].set(x),
    "pad": lambda x: lax.pad(x, x[1, 1, 1], [(1, 0, 0), (0, 0, 0), (2, 3, 0)]),
    "pad inside": lambda x: lax.pad(x, x[1, 1, 1], [(0, 0, 1), (1, 0, 0), (1, 2, 2)]),
    "pad negatively": lambda x: lax.pad(x, x[1, 1, 1], [(-1, 1, 0), (-1, -1, 1), (-4, -2, 2)]),
    "pad everything away": lambda x: lax.pad(x[0, 0], x[1, 1, 1], [(-50, 52, 1)]),
}


@pytest.mark.parametrize(("shape", "dtype"), [((2, 3, 4), "int16"), ((3, 6, 19), "float64")])
def test_shape_operations(shape, dtype):
    assert_all_agree(SHAPES, numbered(*shape, dtype=dtype))


@pytest.mark.parametrize("dtype", ["int64", "int8", "uint32", "uint64"])
def test_dynamic_slices_clamp_their_starts(dtype):
    def at(x, i, j):
        options = {"allow_negative_indices": False}
        window = lax.dynamic_slice(x, (i, j), (2, 9), **options)
        return window, lax.dynamic_update_slice(x, -window, (j, i), **options)

    cases = {
        "in turn": lambda x, i, j: lax.map(lambda ij: at(x, *ij), (i, j)),
        "batched": jax.vmap(at, (None, 0, 0)),
        "known": lambda x, *_: (at(x, jnp.int64(-3), jnp.int64(100)), at(x, 1, 2)),
    }
    assert_all_agree(cases, numbered(5, 13), *pairs(dtype))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32", "bool"])
@pytest.mark.parametrize("mode", ["clip", "fill", "promise_in_bounds"])
def test_gather(mode, dtype):
    windows = lax.GatherDimensionNumbers((0, 2), (), (1, 0))
    cases = {
        "elements": lambda x, i: x.at[i, i[::-1]].get(mode=mode),
        "rows": lambda x, i: x.at[i].get(mode=mode),
        "columns": lambda x, i: x.at[1:, i.reshape(3, 7)].get(mode=mode, fill_value=1),
        "batched": lambda x, i: jnp.take_along_axis(x, i.reshape(7, 3), 1, mode=mode),
        "windows": lambda x, i: lax.gather(x, i[1:].reshape(-1, 2), windows, (2, 3), mode=mode),
    }
    low, high = (0, 6) if mode == "promise_in_bounds" else (-12, 13)
    indices = np.random.default_rng(0).integers(low, high, 21, "int32")
    x = whole(7, 10) > 0 if dtype == "bool" else numbered(7, 10, dtype=dtype)
    assert_all_agree(cases, x, indices, targets=TARGETS)


@pytest.mark.parametrize("method", ["set", "add", "subtract", "multiply", "min", "max"])
@pytest.mark.parametrize("mode", ["clip", "drop", "promise_in_bounds"])
def test_scatter_with_duplicates(mode, method):
    def update(x, at, values):
        # JAX does not say which duplicate wins, so those that are set carry the same value.
        same = (100 + x).at[at].get(mode="clip")
        values = same if method == "set" else jnp.resize(values, same.shape).astype(x.dtype)
        return getattr(x.at[at], method)(values, mode=mode)

    def windows(x, i, y):
        numbers = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
        return lax.scatter_add(x, i.reshape(-1, 2), y.reshape(-1, 2, 1), numbers, mode=mode)

    cases = {
        "vector": lambda x, i, y: update(x[0], i, y),
        "integers": lambda x, i, y: update(x.astype("int32"), (i, i[::-1]), y),
        "rows": lambda x, i, y: update(x, i, y),
        "columns": lambda x, i, y: update(x, (slice(1, 4), i), y),
        "batched": lambda x, i, y: jax.vmap(update)(x, i.reshape(7, 6), y.reshape(7, 6)),
    } | ({"windows": windows} if method == "add" else {})
    low, high = (0, 6) if mode == "promise_in_bounds" else (-12, 13)
    indices = np.random.default_rng(0).integers(low, high, 42)
    assert_all_agree(cases, numbered(7, 10), indices, whole(42) % 3 * 1.5 - 1, tolerance=EQUAL)


@pytest.mark.parametrize("shape", [(1, 2), (3, 16), (2, 301)], ids=str)
def test_sorting_is_stable(shape):
    cases = {
        "by one key": lambda x, y: [lax.sort((x, y), axis) for axis in (0, 1)],
        "by two keys": lambda x, y: lax.sort((x > 0, y, x), num_keys=2),
        "top_k": lambda x, y: (lax.top_k(x, 2), lax.top_k(y, shape[1])),
        "gradient": lambda x, _: with_gradient(jnp.sort)(x),
    }
    assert_all_agree(cases, whole(*shape), whole(*shape, seed=1, dtype="int32"), tolerance=EQUAL)


@pytest.mark.parametrize("size", [40, 700])
def test_sorting_spans_the_range_of_every_type(size):
    generator = np.random.default_rng(size)
    specials = np.resize([0.0, -0.0, inf, -inf, np.nan, -np.nan], size // 2)
    floats = generator.permutation([*specials, *normal(size // 2) * 10 ** normal(size // 2)])
    bits = generator.integers(2**64, size=size, dtype=np.uint64)
    keys = [floats, floats.astype(np.float32), bits, *map(bits.astype, ["i8", "i4", "i1", "u2"])]
    assert_agrees(lambda keys: [(jnp.argsort(x), lax.top_k(x, size)[1]) for x in keys], keys)


def test_arrays_of_no_elements():
    cases = {
        "elementwise": lambda z, x: jnp.exp(z) + x,
        "reductions": lambda z, _: (z.sum(0), z.sum(1), z.prod(), (z > 0).all(), (z > 0).any(0)),
        "extreme": lambda z, _: z.max(0, initial=-inf),
        "cumulative": lambda z, _: (z.cumsum(0), z.cumsum(1)),
        "shapes": lambda z, x: (z.T, z.reshape(3, 0, 2), x[2:2], jnp.vstack([z, x, z])),
        "pad": lambda z, _: jnp.pad(z, 1, constant_values=4),
        "products": lambda z, x: (z @ x, z.T @ z),
        "indexing": lambda z, x: (x[z.astype(int)], x.at[z.astype(int)].add(z)),
        "update": lambda z, x: lax.dynamic_update_slice(x, z[:, 0], (1,)),
        "sort": lambda z, x: (jnp.sort(z, 0), jnp.argsort(z, 1), lax.top_k(x, 0)),
        "random": lambda z, _: random.normal(random.key(0), z.shape),
    }
    assert_all_agree(cases, np.zeros((0, 3)), numbered(3))


def test_random_bits_are_those_of_jax():
    keys = random.split(random.key(3), 5)
    cases = {
        "seed": lambda _, n: (random.key(n), random.PRNGKey(n), random.key(7)),
        "split": lambda key, _: (random.split(key), random.split(key, (2, 3))[1, ::2]),
        "fold_in": lambda key, n: random.fold_in(random.clone(key), n),
        "bits": lambda key, _: [random.bits(key, (3, 7), t) for t in ("uint8", "uint32", "uint64")],
        "raw keys": lambda key, _: random.split(random.key_data(key), 3),
        "batched": lambda key, n: jax.vmap(random.fold_in)(random.split(key), jnp.stack([n, -n])),
        "uniform": lambda key, _: [random.uniform(key, (19,), dtype) for dtype in FLOATS],
        "threefry": lambda key, _: threefry_2x32(random.key_data(key), jnp.arange(9, dtype="u4")),
        "constant keys": lambda *_: jax.vmap(random.bits)(keys),
        "randint": lambda key, _: random.randint(key, (9,), -5, 100),
    }
    assert_all_agree(cases, random.key(42), np.int64(-(2**40) - 3))


def test_random_draws_are_those_of_jax():
    cases = {
        "normal": lambda key: [random.normal(key, (19,), dtype) for dtype in FLOATS],
        "exponential": lambda key: random.exponential(key, (5,)),
        "categorical": lambda key: random.categorical(key, normal(9, 4)),
        "permutation": lambda key: random.permutation(key, 20),
    }
    assert_all_agree(cases, random.key(1), tolerance=SUMMED)


def test_custom_derivatives_and_transparent_primitives():
    forward = jax.custom_jvp(lambda x: jnp.sin(x))
    forward.defjvp(lambda xs, ts: (forward(*xs), 3 * ts[0]))
    backward = jax.custom_vjp(lambda x: jnp.exp(x))
    backward.defvjp(lambda x: (backward(x), x), lambda x, g: (g * x,))
    here = jnp.zeros(1).sharding
    cases = {
        "custom_jvp": forward,
        "custom_vjp": backward,
        "checkpoint": jax.checkpoint(lambda x: jnp.exp(checkpoint_name(jnp.sin(x), "inner"))),
        "jit": jax.jit(lambda x: jax.jit(jnp.cos)(x) * numbered(11)),
        "stop_gradient": lambda x: x * lax.stop_gradient(x),
        "copies": lambda x: jax.device_put(jnp.copy(lax.optimization_barrier(x))),
        "sharding": lambda x: lax.with_sharding_constraint(x, here),
        "platform": lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
    }
    cases |= {f"{name}, differentiated": with_gradient(f) for name, f in cases.items()}
    assert_all_agree(cases, normal(11), tolerance=ROUNDED)
