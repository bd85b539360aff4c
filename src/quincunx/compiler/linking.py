"""Algorithms that are written once in JAX, and compiled apart from the densities that they call.

Native code calls a density through a pointer, on vectors that are padded to a few sizes, so one
cached copy of an algorithm serves many models. On XLA the density is compiled into the algorithm.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.compiler.interruption import raise_pending_error
from quincunx.compiler.jaxpr import foreign
from quincunx.compiler.native import Executable, cached, compile_function

LARGE = 2048  # Beyond this dimension, coarse padding would cost a fit more than compiling does.
LINK = np.zeros(2, np.uint64)  # An example of what `Executable.linked` yields.

ValueAndGrad = Callable[[Array], tuple[Array, Array]]


class Pure(Protocol):
    """A function whose data are not constants in its code: `pure(data, *arguments)`."""

    data: Any
    pure: Any


def padded_size(dim: int) -> int:
    """Sizes go 8, 16, 24, 32, 48, 64, 96, 128, 192, ..., so that models share machine code."""
    unit: int = max(8, 2 ** (dim - 1).bit_length() // (16 if dim > LARGE else 4))
    return -(-max(dim, 1) // unit) * unit


def call_link(link: Array, inputs: Sequence[Array], like: Sequence[Array]) -> tuple[Array, Array]:
    """The callee knows nothing of padding, so it leaves zeros there."""
    outputs = (foreign.Overwritten(jnp.zeros_like(array)) for array in like)
    first, second = foreign.call(None, link, *inputs, *outputs)
    return first, second


def call_pure(
    density: Pure, data: Any, dim: int, position: Array, *rest: Array
) -> tuple[Array, Array]:
    """The value at a padded position, and the padded gradient."""
    value, gradient = density.pure(data, position[:dim], *rest)
    return value, jnp.pad(gradient, (0, len(position) - dim))


class Linker:
    """Runs algorithms on a weighted sum of compiled values and gradients, of `dim` numbers.

    An algorithm takes that as a `ValueAndGrad`, and then pytrees of arrays. It is known by its
    name, so it must be a module's own function. Any number of threads may run at once.
    """

    def __init__(self, dim: int, *densities: Any) -> None:
        self._dim, self._densities = dim, densities
        self._on_xla = lru_cache(partial(_xla_program, densities, dim))

    def run(
        self, algorithm: Callable[..., Any], weights: Sequence[float], *rest: Any, helpers: int = 0
    ) -> list[Any]:
        """The leaves of the result, in NumPy. The `weights` are for all densities but the first.

        So many `helpers`, which are threads, may share a density's rows.
        """
        arguments = list(map(np.float64, weights)), *rest
        if not isinstance(self._densities[0], Executable):
            with jax.enable_x64(True):
                results = self._on_xla(algorithm)([x.data for x in self._densities], *arguments)
            return [np.array(leaf) for leaf in jax.tree.leaves(results)]
        leaves, structure = jax.tree.flatten(arguments)
        types = tuple((x.shape, x.dtype) for x in map(np.asarray, leaves))
        program = _native_program(algorithm, len(self._densities), structure, types)
        with ExitStack() as stack:
            links = [stack.enter_context(x.linked(helpers)) for x in self._densities]
            results = program(*links, *leaves)
        raise_pending_error()
        return results


def _on_sum(
    algorithm: Callable[..., Any], callees: list[ValueAndGrad], weights: list[Array], *rest: Any
) -> Any:
    def density(position: Array) -> tuple[Array, Array]:
        value, gradient = callees[0](position)
        for callee, weight in zip(callees[1:], weights):
            more, steeper = callee(position)
            value, gradient = value + weight * more, gradient + weight * steeper
        return value, gradient

    return algorithm(density, *rest)


def _xla_program(densities: Sequence[Pure], dim: int, algorithm: Callable[..., Any]) -> Any:
    def program(data: list[Any], *arguments: Any) -> Any:
        callees = (partial(call_pure, *pair, dim) for pair in zip(densities, data))
        return _on_sum(algorithm, list(callees), *arguments)

    return jax.jit(program)


@lru_cache(maxsize=64)
def _native_program(
    algorithm: Callable[..., Any], count: int, structure: Any, types: tuple[Any, ...]
) -> Executable:
    def density(link: Array, position: Array) -> tuple[Array, Array]:
        return call_link(link, [position], like=(jnp.zeros(()), position))

    def program(links: list[Array], arguments: tuple[Any, ...]) -> Any:
        return _on_sum(algorithm, [partial(density, link) for link in links], *arguments)

    def compiled() -> Executable:
        examples = structure.unflatten(jax.ShapeDtypeStruct(*pair) for pair in types)
        with jax.enable_x64(True):
            return compile_function(program, [LINK] * count, examples)

    name = f"{algorithm.__module__} {algorithm.__qualname__} {count} {structure} {types}"
    return cached(name, compiled)
