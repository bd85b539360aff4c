"""A model's log density, compiled by either back end."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx.compiler.jaxpr.importer import trace
from quincunx.compiler.jaxpr.solvers import guard_solvers
from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.compiler.jit import Backend, check_backend
from quincunx.compiler.loops.machine import host
from quincunx.compiler.native import Executable, compile_jaxpr
from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.sweep import Sweep
from quincunx.errors import ModelError
from quincunx.model.stack import Model

Vector = NDArray[np.float64]
Sites = dict[str, NDArray[Any]]

_ELEMENTS_PER_BATCH = 2**16


def log_density(
    model: Model, data: Mapping[str, Any] | None = None, *, backend: Backend = "auto"
) -> LogDensity:
    """Trace and compile a model with its data, to evaluate it or to sample it repeatedly."""
    return LogDensity(FlatModel(model, data), backend)


class LogDensity:
    """A log density over a flat unconstrained vector of length `dim`.

    Methods return NumPy values, or traced ones when JAX is tracing their argument.
    """

    def __init__(self, flat: FlatModel, backend: Backend = "auto") -> None:
        self.flat = flat
        self.dim = flat.dim
        self._default = self._compile(backend)

    @property
    def backend(self) -> str:
        return self._default.backend

    def value_and_grad(self, x: Any) -> tuple[Any, Any]:
        """The log density at `x`, with the Jacobian terms, and its gradient."""
        if isinstance(x, jax.core.Tracer):
            return self.flat.value_and_grad(x)
        return self._default.value_and_grad(self._checked(x))

    def constrain(self, x: Any, *, seed: int = 0) -> dict[str, Any]:
        """The latent and deterministic sites at `x`. `seed` draws those that are summed out."""
        if isinstance(x, jax.core.Tracer):
            return self.flat.constrain(x, seed)
        sites = self._default.empty_sites(1)
        self._default.constrain_into(sites, self._checked(x)[None], seed)
        return {name: values[0] for name, values in sites.items()}

    def unconstrain(self, values: Mapping[str, Any]) -> Any:
        """The `x` at which the latent sites have these values. Other names are ignored."""
        x = self.flat.unconstrain(values)
        return x if isinstance(x, jax.core.Tracer) else np.array(x)

    def compiled(self, backend: Backend) -> CompiledDensity:
        """All that a sampler needs. "auto" means the back end chosen when this density was made."""
        compiled = self._default if backend == "auto" else self._compile(backend)
        try:
            _ = compiled.sweep
        except UnsupportedError as error:  # A distribution's draws may not compile.
            if backend == "native":
                raise
            self.fallback_reason, self._default = str(error), self._xla
            return self._xla
        return compiled

    def __repr__(self) -> str:
        names = ", ".join(self.flat.latent_names)
        return f"<LogDensity of {names}: dimension {self.dim:,} on the {self.backend} back end>"

    def _compile(self, backend: Backend) -> CompiledDensity:
        check_backend(backend)
        if backend == "xla":
            return self._xla
        try:
            return self._native
        except UnsupportedError as error:
            if backend == "native":
                error.add_note("Pass backend='auto' or backend='xla' to run this model on XLA.")
                raise
            self.fallback_reason = str(error)
            return self._xla

    fallback_reason: str | None = None  # Why "auto" did not choose the native back end.

    @cached_property
    def _native(self) -> NativeDensity:
        return NativeDensity(self.flat)

    @cached_property
    def _xla(self) -> XlaDensity:
        return XlaDensity(self.flat)

    def _checked(self, x: Any) -> Vector:
        vector = np.asarray(x, np.float64, order="C")
        if vector.shape != (self.dim,):
            raise ModelError(
                f"The model needs a vector of shape ({self.dim},), not {vector.shape}."
            )
        return vector


class CompiledDensity(ABC):
    """One back end's code for a model. It may be called from several threads at once."""

    backend: Backend

    def __init__(self, flat: FlatModel) -> None:
        self._flat, self.dim = flat, flat.dim
        self._point = jax.ShapeDtypeStruct((flat.dim,), np.float64)
        constrain = jax.jit(lambda x, seed: list(flat.constrain(x, seed).values()))
        seed = jax.ShapeDtypeStruct((), np.uint64)
        with jax.enable_x64(True):
            self._types = dict(zip(flat.site_names, constrain.eval_shape(self._point, seed)))
        elements = flat.dim + sum(math.prod(site.shape) for site in self._types.values())
        self._batch_size = min(max(_ELEMENTS_PER_BATCH // max(elements, 1), 1), 1024)

        def constrain_batch(points: Array, count: Array, first_seed: Array) -> list[Array]:
            def fill(index: Array, sites: list[Array]) -> list[Array]:
                point = lax.dynamic_index_in_dim(points, index, keepdims=False)
                values = constrain(point, first_seed + index.astype(np.uint64))
                return [
                    lax.dynamic_update_index_in_dim(*pair, index, 0) for pair in zip(sites, values)
                ]

            blank = [jnp.zeros((len(points), *t.shape), t.dtype) for t in self._types.values()]
            return list(lax.fori_loop(0, count, fill, blank))

        batch = jax.ShapeDtypeStruct((self._batch_size, flat.dim), np.float64)
        count = jax.ShapeDtypeStruct((), np.int64)
        with jax.enable_x64(True):
            self.gradient = self._compile(flat.value_and_grad, self._point)
            self._constrain_batch = self._compile(constrain_batch, batch, count, seed)

    @abstractmethod
    def _compile(self, function: Callable[..., Any], *examples: Any) -> Any:
        """A callable from NumPy arrays to a list of them."""

    @cached_property
    def sweep(self) -> Sweep | None:
        """The steps for any discrete sites that are not summed out."""
        return Sweep(self._flat, self._compile) if self.dim > self._flat.continuous_dim else None

    def value_and_grad(self, x: Vector) -> tuple[float, Vector]:
        value, gradient = self.gradient(x)
        return value[()], gradient

    def empty_sites(self, *shape: int) -> Sites:
        return {name: np.empty(shape + t.shape, t.dtype) for name, t in self._types.items()}

    def constrain_into(self, sites: Sites, points: Vector, first_seed: int) -> None:
        """Write the sites' values at each point to the leading rows of `sites`.

        The points have consecutive seeds, so a draw does not depend on how they are batched.
        """
        batch = np.zeros((self._batch_size, self.dim))
        for first in range(0, len(points), len(batch)):
            count = min(len(batch), len(points) - first)
            batch[:count] = points[first : first + count]
            seed = np.array((first_seed + first) % 2**64, np.uint64)
            results = self._constrain_batch(batch, np.array(count, np.int64), seed)
            for destination, values in zip(sites.values(), results):
                destination[first : first + count] = values[:count]


class NativeDensity(CompiledDensity):
    backend = "native"

    def _compile(self, function: Callable[..., Any], *examples: Any) -> Executable:
        return compile_jaxpr(guard_solvers(trace(function, *examples).jaxpr, raises=False), host())


class XlaDensity(CompiledDensity):
    backend = "xla"

    def _compile(self, function: Callable[..., Any], *examples: Any) -> XlaFunction:
        return XlaFunction(function, *examples)


class XlaFunction:
    """A function whose closed-over `data` are arguments of `pure`, not constants in its code."""

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        traced = guard_solvers(jax.make_jaxpr(function)(*examples), raises=False)
        self.data = jax.device_put(list(traced.consts))
        self.pure = jax.jit(lambda data, *args: jax.core.eval_jaxpr(traced.jaxpr, data, *args))

    def __call__(self, *args: NDArray[Any]) -> list[NDArray[Any]]:
        with jax.enable_x64(True):
            return [np.array(result) for result in self.pure(self.data, *args)]
