"""The chain's `advance`, compiled by either back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.compiler.jaxpr import foreign
from quincunx.compiler.native import Executable, cached, compile_function
from quincunx.mcmc.chain import Block, Chain, advance
from quincunx.mcmc.settings import Layout

Runner = Callable[[int], Block]  # Advances one chain by up to so many gradients.


class Sampler(ABC):
    @abstractmethod
    def prepare(self, example: Chain, layout: Layout) -> None:
        """Compile if need be, so that threads do not each do so."""

    @abstractmethod
    def running(self, chain: Chain, layout: Layout) -> AbstractContextManager[Runner]:
        """Take over a chain, on the calling thread."""


class NativeSampler(Sampler):
    """Calls the density through a pointer, so that its own code serves every model."""

    def __init__(self, value_and_grad: Executable) -> None:
        self._density = value_and_grad
        self._programs: dict[Layout, Executable] = {}

    def prepare(self, example: Chain, layout: Layout) -> None:
        if layout not in self._programs:
            name = f"nuts-{layout.size}-{layout.levels}"
            self._programs[layout] = cached(name, lambda: _compile_natively(example, layout))

    @contextmanager
    def running(self, chain: Chain, layout: Layout) -> Iterator[Runner]:
        program, state = self._programs[layout], jax.tree.leaves(chain)
        with self._density.linked() as link:

            def run(budget: int) -> Block:
                results: list[Any] = program(link, np.array(budget, np.int64), *state)
                state[:] = results[: len(state)]
                return Block(*results[len(state) :])

            yield run


class XlaSampler(Sampler):
    """Compiles the density in. `value_and_grad(data, x)` gets its data as arguments."""

    def __init__(self, value_and_grad: Callable[..., Any], data: Any, dim: int) -> None:
        def program(data: Any, chain: Chain, budget: Array, layout: Layout) -> tuple[Chain, Block]:
            def padded(position: Array) -> tuple[Array, Array]:
                value, gradient = value_and_grad(data, position[:dim])
                return value, jnp.pad(gradient, (0, layout.size - dim))

            return advance(chain, budget, padded, layout)

        self._program = jax.jit(program, static_argnames="layout")
        self._data = data

    def prepare(self, example: Chain, layout: Layout) -> None:
        with self.running(example, layout) as run:
            run(0)

    @contextmanager
    def running(self, chain: Chain, layout: Layout) -> Iterator[Runner]:
        def run(budget: int) -> Block:
            nonlocal chain
            chain, block = self._program(self._data, chain, np.int64(budget), layout)
            on_host: Block = jax.device_get(block)
            return on_host

        with jax.enable_x64(True):
            chain = jax.device_put(chain)
            yield run


def _compile_natively(example: Chain, layout: Layout) -> Executable:
    leaves, structure = jax.tree.flatten(example)

    def program(link: Array, budget: Array, *state: Array) -> list[Array]:
        def linked(position: Array) -> tuple[Array, Array]:
            outputs = map(foreign.Overwritten, (jnp.zeros(()), jnp.zeros_like(position)))
            value, gradient = foreign.call(None, link, position, *outputs)
            return value, gradient

        chain = jax.tree.unflatten(structure, state)
        return jax.tree.leaves(advance(chain, budget, linked, layout))

    with jax.enable_x64(True):
        return compile_function(program, np.zeros(2, np.uint64), np.zeros((), np.int64), *leaves)
