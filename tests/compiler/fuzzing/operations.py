"""Each operation takes the writer and a value, and returns the next value."""

import math

import numpy as np

from tests.compiler.fuzzing.writer import BOUNDED, INTEGERS, require

SMOOTH_UNARY = [
    *BOUNDED,
    *("-{0}", "0.7 * {0} - 0.3", "jnp.exp(-0.5 * {0} ** 2)", "jnp.log1p({0} ** 2)"),
    *("jax.nn.sigmoid({0})", "jax.nn.softplus({0})", "lax.erf({0})", "jnp.log(1.5 + jnp.sin({0}))"),
]
SMOOTH_BINARY = ["{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1}", "{0} / (1 + {1} ** 2)"]

_UNARY = ["-{0}", "abs({0})", "lax.sign({0})", "{0} ** 2"]
_BINARY = ["{0} + {1}", "{0} - {1}", "{0} * {1}", "jnp.maximum({0}, {1})", "jnp.minimum({0}, {1})"]
_BITWISE = ["{0} & {1}", "{0} | {1}", "{0} ^ {1}"]
_SHIFTS = ["shift_left", "shift_right_logical", "shift_right_arithmetic"]
EXACT_UNARY = {
    "f": [
        *_UNARY,
        *(f"{name}({{0}} / 2)" for name in ("lax.floor", "lax.ceil", "lax.round", "jnp.rint")),
        "jnp.where(lax.is_finite({0}), {0}, 1)",
    ],
    "i": [*_UNARY, "~{0}", "lax.clz({0})", "lax.population_count({0})", "{0} ** 5", "{0} // 3"],
    "b": ["~{0}"],
}
EXACT_BINARY = {
    "f": [*_BINARY, *_BINARY[:3], "abs({0} - {1})"],
    "i": [
        *(*_BINARY, *_BITWISE, "{0} // {1}", "{0} % {1}"),
        *(
            f"lax.{name}(*jnp.broadcast_arrays({{0}}, {{1}}))"
            for name in ["div", "rem"] * 2 + _SHIFTS
        ),
    ],
    "b": [*_BITWISE, "{0} + {1}", "{0} * {1}"],
}
# These turn the sign of a zero into that of an infinity.
DIVISIONS = [
    "{0} / lax.sign({1})",
    "lax.floor({0} / {1})",
    "{0} * lax.sign(-1 / {1})",
    "jnp.fmod({0}, {1})",
]


def unary(w, x):
    forms = EXACT_UNARY[x.kind.replace("u", "i")] if w.is_exact else SMOOTH_UNARY
    form = w.pick(forms)
    return w.like(x, form.format(x), magnitude=x.magnitude ** (1 + (form == "{0} ** 2")))


def binary(w, x):
    y = w.broadcasting_to(x.shape, x.dtype)
    forms = EXACT_BINARY[x.kind.replace("u", "i")] if w.is_exact else SMOOTH_BINARY
    form = w.pick(forms + DIVISIONS * (w.style == "signed" and x.kind == "f"))
    magnitude = x.magnitude * y.magnitude if "*" in form else x.magnitude + y.magnitude
    return w.like(x, form.format(*w.random.sample([x, y], 2)), magnitude=magnitude)


def convert(w, x):
    require(w.is_exact)
    dtype = w.pick([*INTEGERS, "bool", "float32"] if x.kind == "f" else [w.dtype] * 9 + INTEGERS)
    if x.kind == "f" and "int" in dtype and w.chance(0.3):
        return w.define(f"({x} * 2.0**{w.pick([6, 30, 62])}).astype('{dtype}')", x.shape, dtype)
    return w.converted(x, dtype)


def compare(w, x):
    require(w.is_exact)
    test, y = w.pick(["<", "<=", "==", "!=", ">", ">="]), w.broadcasting_to(x.shape, x.dtype)
    return w.define(f"{x} {test} {y}", x.shape, "bool")


def where(w, x):
    y = w.broadcasting_to(x.shape, x.dtype)
    test = w.broadcasting_to(x.shape, "bool") if w.chance(0.4) else f"{w.decider(x)} > 0"
    return w.like(x, f"jnp.where({test}, {x}, {y})", magnitude=max(x.magnitude, y.magnitude))


# Reductions


def reduce(w, x):
    axes = tuple(sorted({w.axis(x) for _ in range(w.pick([1, 1, 3]))}))
    keep = w.chance(0.3)
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
    over, count = f"{axes}, keepdims={keep}", math.prod(x.shape[axis] for axis in axes)
    if w.chance(0.5):
        return w.total(x, f"jnp.sum({x}, {over}, dtype='{x.dtype}')", shape, count)
    if not w.is_exact and w.chance(0.7):
        require(count)
        return w.like(x, f"jax.nn.logsumexp({x}, {over}) - {math.log(count):.2f}", shape)
    if x.kind != "f" and w.chance(0.6):
        name = w.pick(["and", "or", "xor", *["prod"] * (x.kind != "b")])
        return w.like(x, f"lax.reduce_{name}({x}, {axes}).reshape({shape})", shape)
    if w.is_exact and x.kind == "f" and w.chance(0.2):
        return w.like(x, f"jnp.prod(lax.sign({x}), {over})", shape)
    require(count)
    return w.like(x, f"jnp.{w.pick(['max', 'min'])}({w.decider(x)}, {over})", shape)


def position(w, x):
    axis, dtype = w.axis(x), w.pick(["int32", "int64"])
    require(w.is_exact and x.shape[axis])
    expression = f"lax.arg{w.pick(['max', 'min'])}({x}, {axis}, '{dtype}')"
    return w.define(expression, _without(x.shape, axis), dtype)


def product(w, x):
    axis, free = w.axis(x), w.pick([(), (), (w.pick(w.lengths),)])
    inner, kept = x.shape[axis], _without(x.shape, axis)
    require(x.kind != "b" and w.fits(x.shape + free))
    at = w.random.randint(0, len(free))
    y = w.partner((*free[:at], inner, *free[at:]), x.dtype)
    if w.chance(0.5):
        operands, shape = f"{x}, {y}, ({axis}, {at})", kept + free
    else:
        operands, shape = f"{y}, {x}, ({at}, {axis})", free + kept
    return w.total(x, f"jnp.tensordot({operands})", shape, inner, x.magnitude * y.magnitude)


def cumulative(w, x):
    axis = w.axis(x)
    require(x.kind != "b" and w.trips * x.shape[axis] < 5000)
    options = f"{axis}, reverse={w.chance(0.3)}"
    if w.chance(0.6):
        return w.total(x, f"lax.cumsum({x}, {options})", x.shape, x.shape[axis])
    name = w.pick(["max", "min", *["prod"] * (x.kind != "f")])
    return w.like(x, f"lax.cum{name}(lax.stop_gradient({x}), {options})")


def sort(w, x):
    axis = w.axis(x)
    require(w.trips * math.prod(x.shape) < 5000)
    y = w.partner(x.shape, x.dtype)
    expression = f"lax.sort(({w.decider(x)}, {y}), {axis})[{w.pick([0, 1])}]"
    return w.like(x, expression, magnitude=x.magnitude + y.magnitude)


# Shapes


def broadcast(w, x):
    at = w.random.randint(0, len(x.shape))
    shape = (*x.shape[:at], w.pick([1, *w.lengths]), *x.shape[at:])
    y = w.like(x, f"jnp.broadcast_to(jnp.expand_dims({x}, {at}), {shape})", shape)
    return binary(w, y) if w.chance(0.6) else y


def transpose(w, x):
    require(len(x.shape) > 1)
    order = w.random.sample(range(len(x.shape)), len(x.shape))
    return w.like(x, f"{x}.transpose({order})", [x.shape[i] for i in order])


def reshape(w, x):
    size = math.prod(x.shape)
    side = w.pick([n for n in (1, 2, 3, 4, 10, *w.lengths) if n and size % n == 0])
    shape = w.pick([(size,), (side, size // side), (size // side, side)])
    return w.like(x, f"{x}.reshape({shape})", shape)


def cut(w, x):
    axis = w.axis(x)
    ends = w.pick([(1, None), (None, -1), (None, None, 2), (None, None, -1), (1, None, 3), (2, 3)])
    shape = _resized(x.shape, axis, len(range(x.shape[axis])[slice(*ends)]))
    return w.like(x, _indexed(x, axis, f"slice{ends}"), shape)


def pad(w, x):
    require(x.shape)
    config = [(w.pick([0, 0, 1, 3, -1]), w.pick([0, 0, 2, -1]), w.pick([0, 0, 1])) for _ in x.shape]
    shape = [n + a + b + gap * max(n - 1, 0) for n, (a, b, gap) in zip(x.shape, config)]
    require(all(n + min(a, 0) + min(b, 0) >= 0 for n, (a, b, _) in zip(x.shape, config)))
    fill = w.partner((), x.dtype)
    return w.like(x, f"lax.pad({x}, {fill}, {config})", shape, max(x.magnitude, fill.magnitude))


def concatenate(w, x):
    axis = w.axis(x)
    y = w.partner(_resized(x.shape, axis, w.pick([0, 1, 1, x.shape[axis]])), x.dtype)
    shape = _resized(x.shape, axis, x.shape[axis] + y.shape[axis])
    pieces = ", ".join(map(str, w.random.sample([x, y], 2)))
    return w.like(x, f"lax.concatenate([{pieces}], {axis})", shape, max(x.magnitude, y.magnitude))


# Indexing


def gather(w, x):
    axis, counts = w.axis(x), w.pick([(), *[(n,) for n in w.lengths * 2], (2, w.lengths[0])])
    indexed = x.shape[axis : axis + w.pick([1, 1, 2])]
    require(all(indexed))
    indices = ", ".join(str(w.indices(counts, size)) for size in indexed)
    mode = w.pick(["", "mode='clip'", "mode='fill', fill_value=1", "mode='fill'"])
    expression = f"{_indexed(f'{x}.at', axis, indices)}.get({mode})"
    return w.like(x, expression, (*x.shape[:axis], *counts, *x.shape[axis + len(indexed) :]))


def take_along(w, x):
    axis = w.axis(x)
    shape = _resized(x.shape, axis, w.pick([1, 1, w.lengths[0]]))
    require(x.shape[axis] and w.fits(shape))
    indices, mode = w.indices(shape, x.shape[axis]), w.pick(["clip", "fill"])
    return w.like(x, f"jnp.take_along_axis({x}, {indices}, {axis}, '{mode}')", shape)


def scatter(w, x):
    axis, bins = w.axis(x), w.pick(w.lengths)
    require(bins and x.kind != "b")
    base, count = w.partner(_resized(x.shape, axis, bins), x.dtype), x.shape[axis]
    target = _indexed(f"{base}.at", axis, w.indices((count,), bins))
    operands, magnitude = f"{x}, mode='{w.pick(['drop', 'clip'])}'", x.magnitude + base.magnitude
    if w.is_exact and w.chance(0.3):
        name = w.pick(["max", "min", *["multiply"] * (x.kind != "f")])
        return w.like(x, f"{target}.{name}({operands})", base.shape, magnitude)
    expression = f"{target}.{w.pick(['add', 'add', 'subtract'])}({operands})"
    return w.total(x, expression, base.shape, count, magnitude)


def overwrite(w, x):
    """No place is written twice, since JAX does not say which value would stay."""
    axis, count = w.axis(x), w.pick(w.lengths)
    require(size := x.shape[axis])
    y = w.partner(_resized(x.shape, axis, count), x.dtype)
    places = w.numbers.permutation(np.r_[-size - 3 : -size, : max(size, count) + 3])[:count]
    target = _indexed(f"{x}.at", axis, w.supply(places))
    expression = f"{target}.set({y}, mode='drop', unique_indices={w.chance(0.7)})"
    return w.like(x, expression, magnitude=max(x.magnitude, y.magnitude))


def window(w, x):
    axis = w.axis(x)
    size = min(w.pick([1, 1, 2, *w.lengths]), x.shape[axis])
    shape, start = _resized(x.shape, axis, size), w.indices((), x.shape[axis])
    if w.chance(0.4):
        return w.like(x, f"lax.dynamic_slice_in_dim({x}, {start}, {size}, {axis})", shape)
    y = w.partner(shape, x.dtype)
    expression = f"lax.dynamic_update_slice_in_dim({x}, {y}, {start}, {axis})"
    return w.like(x, expression, magnitude=max(x.magnitude, y.magnitude))


OPERATIONS = [
    *[unary, binary, binary, reduce, convert] * 3,
    *[product, gather, scatter, where, broadcast, window] * 2,
    *(compare, position, cumulative, sort, take_along, overwrite),
    *(transpose, reshape, cut, pad, concatenate),
]


def _without(shape, axis):
    return (*shape[:axis], *shape[axis + 1 :])


def _resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _indexed(array, axis, index):
    return f"{array}[{':, ' * axis}{index}]"
