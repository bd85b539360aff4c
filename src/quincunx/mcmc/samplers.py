"""The chain's `advance`, compiled by either back end."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.compiler.bundles import Bundler
from quincunx.compiler.linking import LINK, Pure, call_link, call_pure
from quincunx.compiler.native import Executable, cached, compile_function
from quincunx.mcmc.chain import Block, Chain, advance, blank_chain
from quincunx.mcmc.settings import Layout, Settings

State = Any  # A chain, in the form that one sampler runs.


def _as_arrays(settings: Settings) -> Settings:
    return Settings(*map(np.array, settings))


_SETTINGS = Bundler(_as_arrays(Settings()))


class Sampler(ABC):
    """Compiled for one layout. Any number of threads may use it at once."""

    @abstractmethod
    def load(self, chain: Chain) -> State:
        """From NumPy arrays."""

    @abstractmethod
    def unload(self, state: State) -> Chain:
        """To NumPy arrays."""

    @abstractmethod
    def advance(
        self, state: State, settings: Settings, density: Any, helpers: int
    ) -> tuple[State, Block]:
        """A `density` stands in for the sampler's own. So many more threads may share its rows."""


class NativeSampler(Sampler):
    """Calls the density and any jump through pointers, so that its own code serves every model."""

    def __init__(
        self, layout: Layout, value_and_grad: Executable, jump: Executable | None = None
    ) -> None:
        self._density, self._jump = value_and_grad, jump
        self._program, self._chains, self._blocks = _native_program(layout)

    def load(self, chain: Chain) -> State:
        return self._chains.pack(chain)

    def unload(self, state: State) -> Chain:
        return self._chains.unpack(state)

    def advance(
        self, state: State, settings: Settings, density: Any, helpers: int
    ) -> tuple[State, Block]:
        after, block = self._chains.empty(), self._blocks.empty()
        told = _SETTINGS.pack(settings)
        with ExitStack() as stack:
            links = [stack.enter_context((density or self._density).linked(helpers))]
            links += [stack.enter_context(self._jump.linked())] if self._jump else []
            inputs = (
                self._chains.addresses(state),
                _SETTINGS.addresses(told),
                [link.ctypes.data for link in links],
            )
            outputs = self._chains.addresses(after), self._blocks.addresses(block)
            self._program.call_at(np.concatenate([*inputs, *outputs]))
        return after, self._blocks.unpack(block)


class XlaSampler(Sampler):
    """Compiles in the density and any jump. Their vectors have the lengths `dim` and `held`."""

    def __init__(
        self,
        layout: Layout,
        value_and_grad: Pure,
        dim: int,
        jump: Pure | None = None,
        held: int = 0,
    ) -> None:
        def program(data: Any, chain: Chain, settings: Settings) -> tuple[Chain, Block]:
            def density(position: Array, *vectors: Array) -> tuple[Array, Array]:
                unpadded = (vector[:held] for vector in vectors)
                return call_pure(value_and_grad, data[0], dim, position, *unpadded)

            def padded_jump(position: Array, vector: Array, *rest: Array) -> tuple[Array, Array]:
                assert jump is not None
                moved, jumped = jump.pure(data[1], position[:dim], vector[:held], *rest)
                return position.at[:dim].set(moved), vector.at[:held].set(jumped)

            return advance(chain, settings, density, layout, padded_jump if jump else None)

        self._data = value_and_grad.data, None if jump is None else jump.data
        with jax.enable_x64(True):
            examples = self._data, blank_chain(layout), _as_arrays(Settings())
            self._program = jax.jit(program).lower(*examples).compile()

    def load(self, chain: Chain) -> State:
        with jax.enable_x64(True):
            return jax.device_put(chain)

    def unload(self, state: State) -> Chain:
        chain: Chain = jax.device_get(state)
        return chain

    def advance(
        self, state: State, settings: Settings, density: Any, helpers: int
    ) -> tuple[State, Block]:
        data = (density.data, self._data[1]) if density else self._data
        with jax.enable_x64(True):
            state, block = self._program(data, state, _as_arrays(settings))
        return state, jax.device_get(block)


@lru_cache(maxsize=32)
def _native_program(layout: Layout) -> tuple[Executable, Bundler[Chain], Bundler[Block]]:
    example = blank_chain(layout)
    links = [LINK] * (2 if layout.held else 1)

    def program(chain: Chain, settings: Settings, links: list[Array]) -> tuple[Chain, Block]:
        def density(position: Array, *held: Array) -> tuple[Array, Array]:
            return call_link(links[0], [position, *held], like=(jnp.zeros(()), position))

        def jump(position: Array, vector: Array, *rest: Array) -> tuple[Array, Array]:
            return call_link(links[1], [position, vector, *rest], like=(position, vector))

        return advance(chain, settings, density, layout, jump if layout.held else None)

    def compiled() -> Executable:
        with jax.enable_x64(True):
            return compile_function(program, example, _as_arrays(Settings()), links)

    executable = cached(f"NUTS for {layout}", compiled)
    of_block = executable.binary.outputs[len(jax.tree.leaves(example)) :]
    fields: Any = (np.empty(output.shape, output.dtype) for output in of_block)
    return executable, Bundler(example), Bundler(Block(*fields))
