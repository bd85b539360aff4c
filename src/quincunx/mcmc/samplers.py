"""The chain's `advance`, compiled by either back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.compiler.jaxpr import foreign
from quincunx.compiler.jaxpr.callbacks import raise_pending_error
from quincunx.compiler.native import Executable, cached, compile_function
from quincunx.mcmc.chain import Block, Chain, advance
from quincunx.mcmc.settings import Layout


class Runner(NamedTuple):
    advance: Callable[[int], Block]  # By the work of so many gradients.
    chain: Callable[[], Chain]  # As it now is, in NumPy arrays.


class Pure(Protocol):
    """A function whose data are not constants in its code: `pure(data, *arguments)`."""

    data: Any
    pure: Any


class Sampler(ABC):
    @abstractmethod
    def prepare(self, example: Chain, layout: Layout) -> None:
        """Compile if need be, so that threads do not each do so."""

    @abstractmethod
    def running(
        self, chain: Chain, layout: Layout, density: Any = None
    ) -> AbstractContextManager[Runner]:
        """Take over a chain, on the calling thread. `density` stands in for the sampler's own."""


class NativeSampler(Sampler):
    """Calls the density and any jump through pointers, so that its own code serves every model."""

    def __init__(self, value_and_grad: Executable, jump: Executable | None = None) -> None:
        self._callees = [value_and_grad] if jump is None else [value_and_grad, jump]
        self._programs: dict[Layout, Executable] = {}

    def prepare(self, example: Chain, layout: Layout) -> None:
        if layout not in self._programs:
            name = f"nuts-{layout.size}-{layout.levels}-{layout.held}"
            self._programs[layout] = cached(name, lambda: _compile_natively(example, layout))

    @contextmanager
    def running(self, chain: Chain, layout: Layout, density: Any = None) -> Iterator[Runner]:
        program, (state, structure) = self._programs[layout], jax.tree.flatten(chain)
        callees = [density or self._callees[0], *self._callees[1:]]
        with ExitStack() as stack:
            links = [stack.enter_context(callee.linked()) for callee in callees]

            def run(budget: int) -> Block:
                results: list[Any] = program(np.array(budget, np.int64), *state, *links)
                raise_pending_error()  # From a check in a callee.
                state[:] = results[: len(state)]
                return Block(*results[len(state) :])

            yield Runner(run, lambda: jax.tree.unflatten(structure, state))


class XlaSampler(Sampler):
    """Compiles in the density and any jump. Their vectors have the lengths `dim` and `held`."""

    def __init__(
        self, value_and_grad: Pure, dim: int, jump: Pure | None = None, held: int = 0
    ) -> None:
        def program(data: Any, chain: Chain, budget: Array, layout: Layout) -> tuple[Chain, Block]:
            def density(position: Array, *vectors: Array) -> tuple[Array, Array]:
                unpadded = (vector[:held] for vector in vectors)
                value, gradient = value_and_grad.pure(data[0], position[:dim], *unpadded)
                return value, jnp.pad(gradient, (0, layout.size - dim))

            def padded_jump(position: Array, vector: Array, *rest: Array) -> tuple[Array, Array]:
                assert jump is not None
                moved, jumped = jump.pure(data[1], position[:dim], vector[:held], *rest)
                return position.at[:dim].set(moved), vector.at[:held].set(jumped)

            return advance(chain, budget, density, layout, padded_jump if layout.held else None)

        self._program = jax.jit(program, static_argnames="layout")
        self._data = value_and_grad.data, None if jump is None else jump.data

    def prepare(self, example: Chain, layout: Layout) -> None:
        with self.running(example, layout) as runner:
            runner.advance(0)

    @contextmanager
    def running(self, chain: Chain, layout: Layout, density: Any = None) -> Iterator[Runner]:
        data = (density.data, self._data[1]) if density else self._data

        def run(budget: int) -> Block:
            nonlocal chain
            chain, block = self._program(data, chain, np.int64(budget), layout)
            on_host: Block = jax.device_get(block)
            return on_host

        with jax.enable_x64(True):
            chain = jax.device_put(chain)
            yield Runner(run, lambda: jax.device_get(chain))


def _compile_natively(example: Chain, layout: Layout) -> Executable:
    leaves, structure = jax.tree.flatten(example)

    def program(budget: Array, *arguments: Array) -> list[Array]:
        state, links = arguments[: len(leaves)], arguments[len(leaves) :]

        def density(position: Array, *held: Array) -> tuple[Array, Array]:
            return _call(links[0], [position, *held], like=(jnp.zeros(()), position))

        def jump(position: Array, vector: Array, *rest: Array) -> tuple[Array, Array]:
            return _call(links[1], [position, vector, *rest], like=(position, vector))

        chain = jax.tree.unflatten(structure, state)
        return jax.tree.leaves(
            advance(chain, budget, density, layout, jump if layout.held else None)
        )

    links = [np.zeros(2, np.uint64)] * (2 if layout.held else 1)
    with jax.enable_x64(True):
        return compile_function(program, np.zeros((), np.int64), *leaves, *links)


def _call(link: Array, inputs: list[Array], like: tuple[Array, Array]) -> tuple[Array, Array]:
    """The callee knows nothing of padding, so it leaves zeros there."""
    outputs = (foreign.Overwritten(jnp.zeros_like(array)) for array in like)
    first, second = foreign.call(None, link, *inputs, *outputs)
    return first, second
