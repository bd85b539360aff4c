"""Sequences of random operations, and the loops and branches that have those as their bodies."""

from dataclasses import replace

from tests.compiler.fuzzing.operations import OPERATIONS
from tests.compiler.fuzzing.writer import Unsuitable, require

DEEPEST = 3
MOST_TRIPS = 2100
MOST_FREE_TRIPS = 9  # Over more, an arbitrary function of the carry could magnify errors.
MOST_TERM = 16

# Each takes a carry c, another one o, and terms r and s. The smooth ones do not magnify errors.
SMOOTH_STEPS = [
    *("0.6 * {c} + 0.4 * {r}", "jnp.tanh(0.8 * {o} + {r})", "0.5 * jnp.flip({c}) + jnp.sin({r})"),
    *("0.9 * jnp.cos({r}) * ({c} + {s})", "{c} + {r} / {trips}", "{r} - 0.5 * {o}", "{r}"),
]
_STEPS = ["{c} + {r}", "{c} - {r}", "jnp.maximum({c}, {r})", "{r}", "{o}"]
EXACT_STEPS = {
    "f": [*_STEPS, "jnp.flip({o})", "jnp.fmod({o} + {r}, 5)"],
    "i": [
        *_STEPS,
        "{r} - {o}",
        "{c} * {r} + {s}",
        "({c} - {s}) * {r}",
        "{c} ^ {r}",
        "lax.div({r}, {c})",
    ],
    "b": ["{c} ^ {r}", "{o} | {r}", "{r}"],
}
# Several of these steps are taken at once, which may change the sign of a sum that cancels.
AFFINE_STEPS = ["{r} - {o}", "{c} * lax.sign({r}) + {s}", "({c} + {s}) * lax.sign({r})"]


def extend(w, count):
    """Writes so many more operations, mostly each on the last one's result. Returns the last."""
    while count:
        x = w.values[-1] if w.chance(0.75) else w.pick(w.values)
        nests = w.depth < DEEPEST and w.chance(0.3 if w.depth else 0.14)
        written, inputs = len(w.lines), (dict(w.arguments), dict(w.data))
        try:
            y = w.pick(CONTROL if nests else OPERATIONS)(w, x)
            w.values.append(w.bounded(y, 500 if w.is_exact else 4))
            count -= 1
        except Unsuitable:
            del w.lines[written:]
            w.arguments, w.data = inputs
    return w.values[-1]


def scan(w, x):
    require(x.shape)
    row = w.parameter(x.shape[1:], x.dtype, x.magnitude)
    starts, carries = _carries(w, w.partner(w.pick([row.shape] * 3 + [()]), x.dtype), x.shape[0])
    with w.function(f"carries, {row}", x.shape[0]) as body:
        updates = _step(w, carries, [row], x.shape[0])
        w.values.append(w.pick(carries))
        output = extend(w, w.pick([0, 0, 1]))
        w.write(f"return {updates}, {output}")
    call = f"lax.scan({body}, {starts}, {x}, reverse={w.chance(0.3)})"
    if w.chance(0.5):
        return w.like(carries[0], f"{call}[0][0]")
    return w.like(output, f"{call}[1]", (x.shape[0], *output.shape))


def counted_loop(w, x):
    """Only forward mode can differentiate a loop whose number of trips is not known."""
    trips = w.pick([0, 1, 2, 4, 5, 9])
    stop = f"jnp.minimum({_integer(w, x, trips)}, {trips})" if w.is_forward else trips
    (starts, carries), counter = _carries(w, x, trips), w.parameter((), "int64")
    with w.function(f"{counter}, carries", trips) as body:
        w.counters.append(counter)
        w.write(f"return {_step(w, carries, [], trips)}")
    return w.like(carries[0], f"lax.fori_loop(np.int64(0), {stop}, {body}, {starts})[0]")


def switch(w, x):
    branches, magnitudes = [], []
    for _ in range(w.pick([2, 2, 3])):
        operand = w.parameter(x.shape, x.dtype, x.magnitude)
        with w.function(operand) as branch:
            w.values.append(operand)
            y = w.fitted(extend(w, w.pick([0, 1, 1])), x)
            w.write(f"return {y}")
        branches.append(branch)
        magnitudes.append(y.magnitude)
    call = f"lax.switch({_integer(w, x, len(branches))}, [{', '.join(branches)}], {x})"
    return w.like(x, call, magnitude=max(magnitudes))


def vectorise(w, x):
    axis = w.axis(x)
    row = w.parameter(x.shape[:axis] + x.shape[axis + 1 :], x.dtype, x.magnitude)
    counter, counters = w.parameter((), "int64"), w.indices((x.shape[axis],), 5)
    require(w.fits(x.shape))
    with w.function(f"{row}, {counter}", x.shape[axis]) as body:
        w.values.append(row)
        w.counters.append(counter)
        y = w.pick([counted_loop, switch])(w, row) if w.chance(0.4) else extend(w, 1)
        w.write(f"return {y}")
    call = f"jax.vmap({body}, ({axis}, 0))({x}, {counters}.astype('int64'))"
    return w.like(y, call, (x.shape[axis], *y.shape))


# Loops that the compiler rewrites, and that a random body would seldom be


def sum_over_paths(w, x):
    """The forward pass of a hidden Markov model."""
    require(not w.is_exact and w.trips < 10)
    states, length = w.pick([2, 3, 4]), w.pick([32, 33, 100])
    rows = w.partner((length, states), x.dtype)
    start = w.fitted(x, replace(x, shape=(states,)))
    moves = w.partner((states, states), x.dtype)
    step = f"lambda f, r: (jax.nn.logsumexp(f[:, None] + {moves}, 0) + r - 1, None)"
    return w.like(x, f"lax.scan({step}, {start}, {rows})[0] / {length}", (states,), 2)


def long_feedback(w, x):
    """It runs in stretches if it forgets its start, as the first form does."""
    require(not w.is_exact and w.trips == 1 and x.dtype == "float64")
    start = w.fitted(x, replace(x, shape=w.pick([(), (), (2,)])))
    rows = w.partner((w.pick([2000, 2047, 2048]),), x.dtype)
    form = w.pick(["jnp.tanh(0.5 * c + r)", "c + jnp.sin(c + r) / 2000"])
    call = f"lax.scan(lambda c, r: ({form}, c), {start}, {rows}, reverse={w.chance(0.3)})[1]"
    return w.like(start, call, rows.shape + start.shape)


def loop_for_each(w, x):
    """Every element makes its own number of trips."""
    require(w.is_forward and x.kind != "b")
    stops, y = w.indices(x.shape, 5), w.partner(x.shape, x.dtype)
    form = w.pick(["r - c", "jnp.maximum(-c, r)"] if w.is_exact else ["jnp.tanh(0.8 * c + r)"])
    loop = f"lambda n, c, r: lax.fori_loop(0, jnp.minimum(n, 7), lambda _, c: {form}, c)"
    call = f"jnp.vectorize({loop})({stops}.astype('int64'), {x}, {y})"
    return w.like(x, call, magnitude=x.magnitude + y.magnitude)


CONTROL = [
    *[scan, scan, scan, counted_loop, counted_loop, switch, vectorise] * 2,
    *(sum_over_paths, long_feedback, loop_for_each, loop_for_each),
]


def _carries(w, first, trips):
    """The source of one or two starts, and parameters that stand for them."""
    require(w.trips * trips <= MOST_TRIPS and w.fits((trips, *first.shape)))
    starts = [first, *([w.partner(first.shape, first.dtype)] if w.chance(0.3) else [])]
    magnitude = max(x.magnitude for x in starts) + (MOST_TERM * trips if w.is_exact else 1)
    require(magnitude < 2**20)
    return _listed(starts), [w.parameter(x.shape, x.dtype, magnitude) for x in starts]


def _step(w, carries, rows, trips):
    """Writes a loop's body, and returns the source of its next carries."""
    w.write(f"{_listed(carries)} = carries")
    is_free = trips <= MOST_FREE_TRIPS and (not rows or w.chance(0.5))
    w.values += w.random.sample(visible := rows + carries * is_free, len(visible))
    last, updates = extend(w, w.pick([0, 1, 1, 2] if rows else [1, 1, 2])), []
    for c, o in zip(carries, carries[::-1]):
        forms = EXACT_STEPS[c.kind.replace("u", "i")] if w.is_exact else SMOOTH_STEPS
        form = w.pick(forms + AFFINE_STEPS * 2 * (w.style == "exact" and c.kind == "f"))
        terms = {"r": last if c is carries[0] else w.pick(w.values)}
        terms |= {"s": w.broadcasting_to(c.shape, c.dtype)} if "{s}" in form else {}
        most = MOST_TERM if w.is_exact else 2
        terms = {name: w.bounded(w.fitted(x, c), most) for name, x in terms.items()}
        updates.append(form.format(c=c, o=o, trips=max(trips, 1), **terms))
    return _listed(updates)


def _integer(w, x, limit):
    """An int64 that may be outside the limit, and may depend on x."""
    if w.is_exact and w.chance(0.4):
        return w.fitted(x, replace(x, shape=(), dtype="int64"))
    return f"{w.indices((), limit)}.astype('int64')"


def _listed(items):
    return f"[{', '.join(map(str, items))}]"
