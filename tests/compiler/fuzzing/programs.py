"""Seeded random programs, written as Python source so that a failure can be read and cut down."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from tests.compiler.fuzzing.control import extend
from tests.compiler.fuzzing.writer import Writer


@dataclass(frozen=True)
class Program:
    """`directions` has a tangent for each float argument, or a cotangent for each float result."""

    seed: int
    style: str
    is_forward: bool
    source: str
    data: dict
    arguments: dict
    directions: list

    @property
    def inputs(self):
        return [*self.data.values(), *self.arguments.values(), *self.directions]

    def function(self):
        """From the inputs to the derivatives and the values."""
        namespace = {"jax": jax, "jnp": jnp, "lax": jax.lax, "np": np}
        exec(self.source, namespace)
        names = [*self.data, *self.arguments]
        varied = [name for name, x in self.arguments.items() if x.dtype.kind == "f"]

        def differentiated(*inputs):
            given, directions = dict(zip(names, inputs)), list(inputs[len(names) :])

            def of_floats(*floats):
                return namespace["program"](**given | dict(zip(varied, floats)))

            point = [given[name] for name in varied]
            if self.is_forward:
                floats, derivatives, others = jax.jvp(of_floats, point, directions, has_aux=True)
            else:
                floats, pull_back, others = jax.vjp(of_floats, *point, has_aux=True)
                derivatives = pull_back(directions)
            return list(derivatives), floats + others

        return differentiated

    def __str__(self):
        mode = "forward" if self.is_forward else "reverse"
        lines = [f"# Seed {self.seed}: {self.style}, differentiated in {mode} mode."]
        for role, arrays in (("argument", self.arguments), ("data", self.data)):
            lines += [f"# {name}: {role}, {x.dtype}{list(x.shape)}" for name, x in arrays.items()]
        return "\n".join([*lines, self.source])


def generate(seed):
    """Most have a few operations, since those find the most for their time. One in 50 is long."""
    w = Writer(seed)
    short, medium, long = w.lengths
    shapes = [(long,), (long,), (long, short), (short, long), (long, medium), (medium, long)]
    shapes += [(medium,), (short,), (medium, short), (short, medium, 2), (long, 1, 3), ()]
    w.values.append(w.leaf(w.pick([x for x in shapes if w.fits(x)]), w.dtype, is_argument=True))
    extend(w, 16 if seed % 50 == 49 else w.pick([2, 2, 3, 3, 4]))

    # Everything that nothing else uses, so that no operation is dead, and one float at least.
    ends = [x for x in w.values if not w.is_used(x) or w.chance(0.1)]
    floats = [x for x in ends if x.kind == "f"] or [x for x in w.values if x.kind == "f"][-1:]
    others = [x for x in ends if x.kind != "f"]
    w.write(f"return [{', '.join(map(str, floats))}], [{', '.join(map(str, others))}]")
    source = "\n".join([f"def program({', '.join([*w.data, *w.arguments])}):", *w.lines])

    moved = [x for x in w.arguments.values() if x.dtype.kind == "f"] if w.is_forward else floats
    directions = [w.ordinary(x.shape, x.dtype) for x in moved]
    if not (w.is_exact or w.is_forward):
        for weights in directions:
            weights /= math.sqrt(max(weights.size, 1))
    return Program(seed, w.style, w.is_forward, source, w.data, w.arguments, directions)
