"""Seeded random programs, written as Python source so that a failure can be read and cut down.

    python -m tests.compiler.random_programs 0 1000    checks seeds 0 to 999
    python -m tests.compiler.random_programs 17        prints and checks one program

The programs are well conditioned: values stay near one in size, and no discrete choice depends on
how a value was rounded.
"""

import argparse
import math
import random
import sys
import traceback
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from tests.compiler.agreement import TARGETS, Tolerance, assert_agrees

SHORT = [1, 2, 3, 3, 7, 8, 13]
MEDIUM = [7, 8, 13, 16, 17, 33]
LONG = [100, 300, 1000]
MOST_ELEMENTS = 20_000

# About 2e-12 and 1e-4. Rounding errors grow through sums of thousands of terms.
TOLERANCES = {"float64": Tolerance(0, 1e4, 1e3), "float32": Tolerance(0, 1e3, 1e2)}

BOUNDED = ["jnp.tanh({0})", "jnp.sin({0})", "jnp.cos({0})", "{0} / jnp.sqrt(1 + {0} * {0})"]
UNARY = [
    *BOUNDED,
    *("-{0}", "0.7 * {0} - 0.3", "jnp.exp(-0.5 * {0} ** 2)", "jnp.log1p({0} ** 2)"),
    *("jax.nn.sigmoid({0})", "jax.nn.softplus({0})", "lax.erf({0})", "jnp.log(1.5 + jnp.sin({0}))"),
]
BINARY = ["{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1}", "{0} / (1 + {1} ** 2)"]
# Each takes a carry c and a row r. All contract, so errors do not grow with the trip count.
STEPS = ["0.6 * c + 0.4 * r", "jnp.tanh(0.8 * c + r)", "0.5 * jnp.flip(c) + jnp.sin(r)"]


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    magnitude: float = 1  # A rough guess at the size of the elements.

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Program:
    seed: int
    dtype: str
    differentiated: bool
    source: str
    arguments: dict
    constants: dict

    def function(self):
        namespace = {"jax": jax, "jnp": jnp, "lax": jax.lax, **self.constants}
        exec(self.source, namespace)
        if not self.differentiated:
            return namespace["program"]
        floats = [i for i, x in enumerate(self.arguments.values()) if x.dtype.kind == "f"]
        return jax.value_and_grad(namespace["program"], floats)

    def __str__(self):
        checked = "value and gradient" if self.differentiated else "values"
        lines = [f"# Seed {self.seed}: {checked} in {self.dtype}."]
        for role, arrays in (("argument", self.arguments), ("constant", self.constants)):
            lines += [f"# {name}: {role}, {x.dtype}{list(x.shape)}" for name, x in arrays.items()]
        return "\n".join([*lines, self.source])


def generate(seed):
    """Two programs in three are differentiated, and one in five is in float32."""
    return _Writer(seed, "float32" if seed % 5 == 4 else "float64", seed % 3 != 0).program()


def check(seed):
    program = generate(seed)
    try:
        with jax.enable_x64(True):
            options = {"tolerance": TOLERANCES[program.dtype], "targets": TARGETS}
            assert_agrees(program.function(), *program.arguments.values(), **options)
    except Exception as error:
        error.add_note(str(program))
        raise


class _Writer:
    """Each operation takes a value and returns the next, or None if it does not apply."""

    def __init__(self, seed, dtype, differentiated):
        self.seed, self.dtype, self.differentiated = seed, dtype, differentiated
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        self.arguments, self.constants = {}, {}
        self.lines, self.values, self.used = [], [], set()
        # Few lengths in any one program, so that its values can be combined.
        self.lengths = [self.pick(SHORT), self.pick(MEDIUM), self.pick(LONG + MEDIUM[-2:])]

    def program(self):
        short, medium, long = self.lengths
        layouts = [(long,), (long, short), (short, long), (medium, medium), (medium, long)]
        layouts += [(short,), (short, medium, self.pick(MEDIUM)), (long, 2, 3)]
        for shape in self.random.sample([x for x in layouts if _fits(x)], 2):
            self.values.append(self.leaf(shape, is_argument=True))
        operations = [
            *[self.unary, self.binary, self.binary, self.reduce, self.product] * 3,
            *[self.gather, self.scatter_add, self.where, self.broadcast] * 2,
            *(self.transpose, self.reshape, self.slice, self.concatenate, self.update),
            *(self.cumsum, self.sort, self.scan, self.cond),
            *([] if self.differentiated else [self.while_loop]),
        ]
        count = self.random.randint(10, 30)
        while len(self.lines) < count:
            x = self.pick(self.values[-3:] if self.chance(0.7) else self.values)
            if (y := self.pick(operations)(x)) is not None:
                self.used.add(x)
                if y.magnitude > 4:
                    self.used.add(y)
                    y = self.define(self.pick(BOUNDED).format(y), y.shape)
                self.values.append(y)
        body = [*self.lines, f"return {self.results()}"]
        source = "\n    ".join([f"def program({', '.join(self.arguments)}):", *body])
        return Program(
            self.seed, self.dtype, self.differentiated, source, self.arguments, self.constants
        )

    def results(self):
        """Everything that nothing else uses, so that no operation is dead."""
        ends = [x for x in self.values if x not in self.used]
        if not self.differentiated:
            return ", ".join(map(str, [*ends, self.pick(self.values)]))
        weighted = [(x, self.leaf(x.shape, is_argument=False)) for x in ends]
        return " + ".join(f"jnp.sum({x} * {w}) / {_root(math.prod(x.shape))}" for x, w in weighted)

    def chance(self, probability):
        return self.random.random() < probability

    def supply(self, array, is_argument=None):
        is_argument = self.chance(0.5) if is_argument is None else is_argument
        arrays, letter = (self.arguments, "a") if is_argument else (self.constants, "k")
        name = f"{letter}{len(arrays)}"
        arrays[name] = array
        return Value(name, array.shape)

    def leaf(self, shape, is_argument=None):
        return self.supply(self.numbers.uniform(-1.5, 1.5, shape).astype(self.dtype), is_argument)

    def indices(self, shape, limit):
        indices = self.numbers.integers(0, limit, shape, self.pick(["int32", "int64"]))
        return self.supply(np.sort(indices) if shape and self.chance(0.3) else np.array(indices))

    def define(self, expression, shape, magnitude=1):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}  # {list(shape)}")
        return Value(name, tuple(shape), magnitude)

    def partner(self, shape, accepts=None):
        """An earlier value that is acceptable, or else a new operand of this shape."""
        fitting = [x for x in self.values if (accepts or shape.__eq__)(x.shape)]
        partner = self.pick(fitting) if fitting and self.chance(0.7) else self.leaf(shape)
        self.used.add(partner)
        return partner

    def broadcasting_to(self, shape):
        smaller = tuple(1 if self.chance(0.3) else n for n in shape)[self.pick([0, 0, 1, 3]) :]

        def accepts(other):
            aligned = zip(other[::-1], shape[::-1])
            return len(other) <= len(shape) and all(m in (1, n) for m, n in aligned)

        return self.partner(smaller, accepts)

    def decider(self, x):
        """Something to compare or sort by. Noise parts the ties, but too finely for float32."""
        noise = self.leaf(x.shape)
        return f"({x} + {noise})" if self.dtype == "float64" else str(noise)

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def unary(self, x):
        return self.define(self.pick(UNARY).format(x), x.shape, x.magnitude)

    def binary(self, x):
        y = self.broadcasting_to(x.shape)
        expression = self.pick(BINARY).format(*self.random.sample([x, y], 2))
        return self.define(expression, x.shape, 1.4 * x.magnitude * y.magnitude)

    def broadcast(self, x):
        at = self.random.randint(0, len(x.shape))
        shape = (*x.shape[:at], self.pick(self.lengths), *x.shape[at:])
        if not _fits(shape):
            return None
        y = self.broadcasting_to(shape)
        spread = f"jnp.broadcast_to(jnp.expand_dims({x}, {at}), {shape})"
        return self.define(f"{spread} {self.pick('+*')} {y}", shape, 2 * x.magnitude * y.magnitude)

    def where(self, x):
        y = self.broadcasting_to(x.shape)
        expression = f"jnp.where({self.decider(x)} > 0.1, {x}, {y} - 1)"
        return self.define(expression, x.shape, x.magnitude + y.magnitude)

    def reduce(self, x):
        if not x.shape:
            return None
        axes = tuple(sorted({self.axis(x) for _ in range(self.pick([1, 1, 3]))}))
        keep = self.chance(0.4)
        shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
        over, count = f"{axes}, keepdims={keep}", math.prod(x.shape[axis] for axis in axes)
        forms = [f"jnp.sum({x}, {over}) / {_root(count)}"] * 3
        forms.append(f"jax.nn.logsumexp({x}, {over}) - {math.log(count):.2f}")
        if self.dtype == "float64" and self.chance(0.2):
            forms = [f"jnp.{self.pick(['max', 'min'])}({self.decider(x)}, {over})"]
        return self.define(self.pick(forms), shape, x.magnitude * count**0.25)

    def product(self, x):
        if not x.shape:
            return None
        axis, free = self.axis(x), self.pick([(), (), (self.pick(self.lengths),)])
        inner, kept = x.shape[axis], _without(x.shape, axis)
        if not (_fits(kept + free) and _fits((inner, *free))):
            return None
        at = self.random.randint(0, len(free))
        y = self.partner((*free[:at], inner, *free[at:]))
        if self.chance(0.5):
            operands, shape = f"{x}, {y}, ({axis}, {at})", kept + free
        else:
            operands, shape = f"{y}, {x}, ({at}, {axis})", free + kept
        magnitude = x.magnitude * y.magnitude * inner**0.15
        return self.define(f"jnp.tensordot({operands}) / {_root(inner)}", shape, magnitude)

    def transpose(self, x):
        if len(x.shape) < 2:
            return None
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return self.define(f"{x}.transpose({order})", [x.shape[i] for i in order], x.magnitude)

    def reshape(self, x):
        size = math.prod(x.shape)
        side = self.pick([n for n in (1, 2, 3, 4, 10, *self.lengths) if size % n == 0])
        shape = self.pick([(size,), (side, size // side), (size // side, side)])
        return self.define(f"{x}.reshape({shape})", shape, x.magnitude)

    def slice(self, x):
        if not x.shape:
            return None
        axis = self.axis(x)
        text, cut = self.pick(
            [
                *(("1:", np.s_[1:]), (":-1", np.s_[:-1]), ("::2", np.s_[::2])),
                *(("::-1", np.s_[::-1]), ("1::3", np.s_[1::3]), ("-1", -1)),
            ]
        )
        shape = np.empty(x.shape)[(slice(None),) * axis + (cut,)].shape
        return self.define(_indexed(x, axis, text), shape, x.magnitude) if _fits(shape) else None

    def concatenate(self, x):
        if not x.shape or not _fits((2 * math.prod(x.shape),)):
            return None
        axis = self.axis(x)
        y = self.partner(_resized(x.shape, axis, self.pick([1, x.shape[axis]])))
        shape = _resized(x.shape, axis, x.shape[axis] + y.shape[axis])
        return self.define(f"jnp.concatenate([{x}, {y}], {axis})", shape, x.magnitude + 0.5)

    def gather(self, x):
        if not x.shape:
            return None
        axis, count = self.axis(x), self.pick(self.lengths)
        if not _fits(shape := _resized(x.shape, axis, count)):
            return None
        indices = self.indices((count,), x.shape[axis])
        return self.define(_indexed(x, axis, indices), shape, x.magnitude)

    def scatter_add(self, x):
        if not x.shape:
            return None
        axis, bins = self.axis(x), self.pick(self.lengths)
        if not _fits(shape := _resized(x.shape, axis, bins)):
            return None
        base = self.partner(shape) if self.chance(0.5) else f"jnp.zeros({shape}, {x}.dtype)"
        target = _indexed(f"jnp.asarray({base}).at", axis, self.indices((x.shape[axis],), bins))
        crowd = max(1, x.shape[axis] // bins)
        magnitude = 2 * x.magnitude * crowd**0.25
        return self.define(f"{target}.add({x} / {_root(crowd)})", shape, magnitude)

    def update(self, x):
        if not x.shape:
            return None
        axis = self.axis(x)
        y, at = self.partner(_without(x.shape, axis)), self.indices((), x.shape[axis])
        expression = f"lax.dynamic_update_index_in_dim({x}, {y}, {at}, {axis})"
        return self.define(expression, x.shape, max(x.magnitude, y.magnitude))

    def cumsum(self, x):
        if not x.shape:
            return None
        axis = self.axis(x)
        expression = f"lax.cumsum({x}, {axis}, reverse={self.chance(0.3)}) / {_root(x.shape[axis])}"
        return self.define(expression, x.shape, x.magnitude * x.shape[axis] ** 0.25)

    def sort(self, x):
        if not x.shape:
            return None
        expression = f"lax.sort(({self.decider(x)}, {x}), {self.axis(x)})[{self.pick([0, 1, 1])}]"
        return self.define(expression, x.shape, x.magnitude + 1)

    def scan(self, x):
        if not x.shape:
            return None
        start, stacked = self.partner(x.shape[1:]), self.chance(0.6)
        step = f"lambda c, r: ({self.pick(STEPS)}, {self.pick(['c', 'c * r', 'c - r'])})"
        expression = f"lax.scan({step}, {start}, {x}, reverse={self.chance(0.3)})[{int(stacked)}]"
        return self.define(expression, x.shape if stacked else start.shape, 2 * x.magnitude**2)

    def cond(self, x):
        y = self.partner(x.shape)
        forms = [self.pick(UNARY), self.pick([*BINARY, "{1}"])]
        branches = ", ".join(f"lambda p, q: {form.format('p', 'q')}" for form in forms)
        expression = f"lax.cond({self.decider(x)}.ravel()[0] > 0, {branches}, {x}, {y})"
        return self.define(expression, x.shape, 1.4 * x.magnitude * y.magnitude)

    def while_loop(self, x):
        y, trips = self.partner(x.shape), self.indices((), 5)
        step = f"lambda s: (lambda i, c, r: (i + 1, r, {self.pick(STEPS)}))(*s)"
        expression = f"lax.while_loop(lambda s: s[0] < {trips}, {step}, (0, {x}, {y}))[1]"
        return self.define(expression, x.shape, x.magnitude + y.magnitude)


def _fits(shape):
    return len(shape) <= 3 and 0 < math.prod(shape) <= MOST_ELEMENTS


def _without(shape, axis):
    return (*shape[:axis], *shape[axis + 1 :])


def _resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _indexed(array, axis, index):
    return f"{array}[{':, ' * axis}{index}]"


def _root(count):
    return round(math.sqrt(count), 1)


def main():
    parser = argparse.ArgumentParser(description="Checks random programs against JAX.")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="the seed to stop before")
    options = parser.parse_args()
    if options.stop is None:
        print(generate(options.first))
    seeds, failed = range(options.first, options.stop or options.first + 1), []
    for seed in seeds:
        print(f"Seed {seed}", end="\r", flush=True)  # Tells which one crashed the process.
        try:
            check(seed)
        except Exception:
            traceback.print_exc()
            failed.append(seed)
        if seed % 50 == 49:
            jax.clear_caches()
    print(f"{len(failed)} of {len(seeds)} programs failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
