"""Keeps account of a random program's source, values and inputs while it is written.

In an exact program every finite float is a whole number small enough for sums to be exact in any
order, so it may branch on anything. In a smooth one values stay near one in size, and no discrete
choice depends on how a value was rounded.
"""

import math
import random
import re
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

SHORT = [1, 2, 2, 3, 3, 4, 5]
AROUND_VECTORS = [7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65]
LONG = [100, 257, 300, 1000, 2049]
HUGE = [16_411, 44_001, 70_001]  # For the passes that are cut into parts, or that have big tables.
MOST_WORK = 150_000  # Elements of a value, times the trips of the loops around it.

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "int32", "uint32", "int64", "uint64"]
SPECIAL = [np.nan, np.inf, -np.inf]
BOUNDED = ["jnp.tanh({0})", "jnp.sin({0})", "jnp.cos({0})", "{0} / jnp.sqrt(1 + {0} * {0})"]
WHOLE_AND_BOUNDED = ["jnp.fmod({0}, 4)", "jnp.clip({0}, -3, 3)"]


class Unsuitable(Exception):
    """The operation does not apply to this value."""


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: str
    magnitude: float = 1  # Of finite floats: a bound in an exact program, and else a guess.

    def __str__(self):
        return self.name

    @property
    def kind(self):
        return np.dtype(self.dtype).kind


def require(condition):
    if not condition:
        raise Unsuitable


class Writer:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        self.style = self.pick(["smooth", "exact", "signed"])  # The last is exact in zeros' signs.
        self.is_exact = self.style != "smooth"
        self.dtype = self.pick(["float64", "float64", "float32"])
        self.is_forward = self.chance(0.25)
        self.has_specials = self.chance(0.6 if self.is_exact else 0.3)
        self.arguments, self.data = {}, {}
        self.lines, self.values, self.counters = [], [], []
        self.depth, self.trips, self._names = 0, 1, 0
        # Few lengths in any one program, so that its values can be combined.
        is_huge = self.chance(0.04) and (self.is_exact or self.dtype == "float64")
        long = HUGE if is_huge else self.pick([LONG, AROUND_VECTORS, SHORT])
        short = [0] if self.chance(0.1) else SHORT
        self.lengths = [self.pick(short), self.pick(AROUND_VECTORS), self.pick(long)]

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        require(x.shape)
        return self.random.randrange(len(x.shape))

    def fits(self, shape):
        return len(shape) <= 4 and self.trips * math.prod(max(n, 1) for n in shape) <= MOST_WORK

    # Source

    def name(self, letter="v"):
        self._names += 1
        return f"{letter}{self._names}"

    def write(self, line):
        self.lines.append("    " * (self.depth + 1) + line)

    def define(self, expression, shape, dtype, magnitude=1):
        require(self.fits(shape))
        if self.is_exact and np.dtype(dtype).kind == "f":
            require(magnitude <= 2 ** np.finfo(dtype).nmant)
        x = Value(self.name(), tuple(shape), dtype, magnitude if "float" in dtype else 1)
        self.write(f"{x} = {expression}  # {dtype}{list(shape)}")
        return x

    def like(self, x, expression, shape=None, magnitude=None):
        shape = x.shape if shape is None else shape
        return self.define(expression, shape, x.dtype, magnitude or x.magnitude)

    def is_used(self, x):
        return len(re.findall(rf"\b{x}\b", "\n".join(self.lines))) > x.name.startswith("v")

    @contextmanager
    def function(self, signature, trips=1):
        """Lines written meanwhile are the body of a nested function, whose name this yields."""
        name, outer = self.name("f"), (self.values, self.counters, self.trips)
        self.write(f"def {name}({signature}):")
        self.values, self.counters = list(self.values), list(self.counters)
        self.depth, self.trips = self.depth + 1, self.trips * max(trips, 1)
        try:
            yield name
        finally:
            self.values, self.counters, self.trips = outer
            self.depth -= 1

    def parameter(self, shape, dtype, magnitude=1):
        return Value(self.name("p"), tuple(shape), dtype, magnitude)

    # Inputs

    def supply(self, array, is_argument=None):
        is_argument = self.chance(0.5) if is_argument is None else is_argument
        name = self.name("a" if is_argument else "k")
        (self.arguments if is_argument else self.data)[name] = array
        return Value(name, array.shape, array.dtype.name, 3 if self.is_exact else 1)

    def ordinary(self, shape, dtype):
        """Random numbers with nothing special among them."""
        if dtype == "bool":
            return np.array(self.numbers.random(shape) < self.pick([0.05, 0.5, 0.95]))
        if self.is_exact:
            return np.array(self.numbers.integers(-3, 4, shape)).astype(dtype)
        return np.array(self.numbers.uniform(-1.5, 1.5, shape), dtype)

    def sprinkle(self, array, values):
        count = self.pick([1, 1, 2, 1 + array.size // 3]) if array.size else 0
        places = self.numbers.integers(0, max(array.size, 1), count)
        array.flat[places] = self.numbers.choice(np.array(values, array.dtype), count)

    def leaf(self, shape, dtype, is_argument=None):
        array = self.ordinary(shape, dtype)
        if array.dtype.kind in "iu" and self.chance(0.7):
            self.sprinkle(array, [*_extremes(dtype), 8 * array.itemsize, 8 * array.itemsize - 1])
        if array.dtype.kind == "f" and self.is_exact and self.chance(0.7):
            self.sprinkle(array, [-0.0])
        if array.dtype.kind == "f" and self.has_specials and self.chance(0.5):
            self.sprinkle(array, SPECIAL)
        return self.supply(array, is_argument)

    def literal(self, shape, dtype):
        """What the compiler knows the value of, and so may simplify."""
        if shape and dtype != "bool" and self.is_exact and self.chance(0.3):
            axis = self.random.randrange(len(shape))
            expression = f"lax.broadcasted_iota('{dtype}', {shape}, {axis})"
            return self.define(expression, shape, dtype, shape[axis] + 1)
        floats = ["1", "-1", "2", *["0.0", "-0.0"] * self.is_exact]
        floats += ["np.inf", "-np.inf", "np.nan"] * self.has_specials
        kind = np.dtype(dtype).kind
        options = floats if kind == "f" else [0, 1] if kind == "b" else [0, 1, *_extremes(dtype)]
        expression = f"lax.full({shape}, np.{dtype}({self.pick(options)}))"
        return self.define(expression, shape, dtype, 2)

    def indices(self, shape, limit):
        """Mostly below the limit, and half the time some are far outside."""
        computed = [x for x in self.values + self.counters if x.kind in "iu" and x.shape == shape]
        computed = [x for x in computed if np.iinfo(x.dtype).max > limit]
        if computed and self.chance(0.8):
            return self.pick(computed)
        dtype = self.pick([x for x in INTEGERS if np.iinfo(x).max > 2 * limit + 2])
        indices = np.array(self.numbers.integers(0, max(limit, 1), shape), dtype)
        if self.chance(0.5):
            negative = [-1, -limit, -limit - 1] if indices.dtype.kind == "i" else []
            self.sprinkle(indices, [limit, limit + 1, *negative, *_extremes(dtype)])
        return self.supply(np.sort(indices) if shape and self.chance(0.3) else indices)

    def partner(self, shape, dtype, accepts=None):
        """An earlier value that is acceptable, or else a new operand of this shape."""
        require(self.fits(shape))
        accepts = accepts or shape.__eq__
        fitting = [x for x in self.values if x.dtype == dtype and accepts(x.shape)]
        if fitting and self.chance(0.6):
            return self.pick(fitting)
        return self.literal(shape, dtype) if self.chance(0.15) else self.leaf(shape, dtype)

    def broadcasting_to(self, shape, dtype):
        smaller = tuple(1 if self.chance(0.3) else n for n in shape)[self.pick([0, 0, 1, 4]) :]
        return self.partner(smaller, dtype, lambda other: _broadcasts(other, shape))

    # Keeping values in hand

    def decider(self, x):
        """Something to compare or sort by. Noise parts the ties, but too finely for float32."""
        if self.is_exact:
            return str(x)
        noise = self.supply(self.ordinary(x.shape, x.dtype))
        return f"({x} + {noise})" if self.dtype == "float64" else str(noise)

    def bounded(self, x, most):
        if x.magnitude <= most or x.kind == "b":
            return x
        form = self.pick(WHOLE_AND_BOUNDED if self.is_exact else BOUNDED)
        return self.like(x, form.format(x), magnitude=3 if self.is_exact else 1)

    def total(self, x, expression, shape, count, magnitude=None):
        """A sum of so many terms like x."""
        magnitude, count = magnitude or x.magnitude, max(count, 1)
        if not self.is_exact:
            scaled = f"{expression} / {math.sqrt(count):.1f}"
            return self.like(x, scaled, shape, magnitude * count**0.25)
        if self.style == "signed" and x.kind == "f":  # XLA's sum of -0s has either sign.
            expression += f" + {self.supply(np.zeros((), x.dtype), is_argument=True)}"
        return self.like(x, expression, shape, magnitude * count)

    def converted(self, x, dtype):
        if x.dtype == dtype:
            return x
        expression = f"{x}.astype('{dtype}')"
        if "float" in dtype and x.kind in "iu":
            return self.define(self.pick(WHOLE_AND_BOUNDED).format(expression), x.shape, dtype, 3)
        return self.define(expression, x.shape, dtype, x.magnitude)

    def fitted(self, x, like):
        """A value of the other's shape and type, which is made from x."""
        x = self.converted(x, like.dtype)
        if not _broadcasts(x.shape, like.shape):
            count = next(n for n in range(5) if _broadcasts(x.shape[n:], like.shape))
            summed = f"{x}.sum({tuple(range(count))}, '{x.dtype}')"
            x = self.total(x, summed, x.shape[count:], math.prod(x.shape[:count]))
        if x.shape != like.shape:
            x = self.like(x, f"jnp.broadcast_to({x}, {like.shape})", like.shape)
        return x


def _broadcasts(shape, goal):
    aligned = zip(shape[::-1], goal[::-1])
    return len(shape) <= len(goal) and all(m in (1, n) for m, n in aligned)


def _extremes(dtype):
    limits = np.iinfo(dtype)
    return [limits.min, limits.max, limits.max // 3, -1 if limits.min else 0]
