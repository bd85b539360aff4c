"""A model's log density, compiled by either back end."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx import garbage
from quincunx.compiler.jaxpr.importer import trace
from quincunx.compiler.jaxpr.solvers import guard_solvers
from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.compiler.jit import Backend, check_backend
from quincunx.compiler.loops.machine import Effort, host
from quincunx.compiler.native import Executable, compile_jaxpr
from quincunx.compiler.xla.scatters import without_crowded_scatters
from quincunx.density.batches import Batched
from quincunx.density.centring.frames import Centring
from quincunx.density.centring.hierarchy import Hierarchy, find_hierarchy
from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.sweep import Sweep
from quincunx.density.jacobians import compile_log_jacobian
from quincunx.density.minibatches import MinibatchDensity
from quincunx.density.outlines import Outline, compile_from
from quincunx.density.subsamples import find_probes
from quincunx.errors import ModelError
from quincunx.model.stack import Model
from quincunx.tracebacks import entry_point

Vector = NDArray[np.float64]
Sites = dict[str, NDArray[Any]]
Result = TypeVar("Result")


@entry_point
def log_density(
    model: Model, data: Mapping[str, Any] | None = None, *, backend: Backend = "auto"
) -> LogDensity:
    """Trace and compile a model with its data, to evaluate it or to sample it repeatedly."""
    return density_of(partial(FlatModel, model, data), backend)


def density_of(flatten: Callable[[], FlatModel], backend: Backend) -> LogDensity:
    garbage.collect_earlier_work()
    with garbage.collection_paused():
        flat = flatten()
        garbage.note_bytes_in_cycles(flat.terms.recording.constant_bytes)
        return LogDensity(flat, backend)


class LogDensity:
    """A log density over a flat unconstrained vector of length `dim`.

    Methods return NumPy values, or traced ones when JAX is tracing their argument.
    """

    def __init__(self, flat: FlatModel, backend: Backend = "auto") -> None:
        self.flat = flat
        self.dim = flat.dim
        self._hierarchy = find_hierarchy(flat)  # Now, before the data or any global can change.
        self._default = self._compile(backend)
        self.is_free_to_move = backend == "auto"  # To a GPU, if a fit would be faster there.

    @property
    def backend(self) -> str:
        """The back end in use: "native" or "xla"."""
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
        if backend != "auto":
            return self._compile(backend, with_sweep=True)
        if self.backend == "native":
            self._default = self._compile(backend, with_sweep=True)
        return self._default

    def lead(self, fit: Callable[[], Result]) -> Result:
        """Run a fit. If several processes share this density, then only the first does."""
        return fit()

    def __repr__(self) -> str:
        names = ", ".join(self.flat.latent_names)
        return f"<LogDensity of {names}: dimension {self.dim:,} on the {self.backend} back end>"

    def _compile(self, backend: Backend, *, with_sweep: bool = False) -> CompiledDensity:
        check_backend(backend)
        if backend == "xla":
            return self._xla
        try:
            if with_sweep:
                _ = self._native.sweep  # A distribution's draws may not compile.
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
        return NativeDensity(self.flat, self._hierarchy)

    @cached_property
    def _xla(self) -> XlaDensity:
        return XlaDensity(self.flat, self._hierarchy)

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
    is_sharded = False  # If so, only `gradient` may be used to read the rows.

    def __init__(self, flat: FlatModel, hierarchy: Hierarchy | None) -> None:
        self._flat, self._hierarchy, self.dim = flat, hierarchy, flat.dim
        self._constrainers: dict[tuple[str, ...], Batched] = {}
        with jax.enable_x64(True):
            self.gradient = self._compile_gradient()
        self.constrainer(flat.site_names)

    def _compile_gradient(self) -> Any:
        point = jax.ShapeDtypeStruct((self.dim,), np.float64)
        return self.compiler(self._flat.differentiate, point, outline=self._flat.outline())

    @staticmethod
    @abstractmethod
    def compiler(
        function: Callable[..., Any],
        *examples: Any,
        bound: int = 0,
        outline: Outline | None = None,
        effort: Effort = Effort.FULL,
    ) -> Any:
        """A callable from NumPy arrays to a list of them. Its `rebound` sets the first `bound`.

        Given an `outline`, the function takes its replay first: see `compile_from`.
        """

    @cached_property
    def centring(self) -> Centring | None:
        """The coordinates that warm-up may choose for any hierarchical sites."""
        if self._hierarchy is None:
            return None
        return Centring(self._flat, self._hierarchy, self.compiler, self.gradient)

    @cached_property
    def sweep(self) -> Sweep | None:
        """The steps for any discrete sites that are not summed out."""
        return Sweep(self._flat, self.compiler) if self.dim > self._flat.continuous_dim else None

    @cached_property
    def log_jacobian(self) -> Any:
        """Like `gradient`, of the Jacobian terms alone. None if there are none."""
        return compile_log_jacobian(self._flat, self.compiler)

    @cached_property
    def minibatches(self) -> MinibatchDensity | None:
        """The density from a few of the rows of any plates that have a `subsample_size`."""
        probes = find_probes(self._flat)
        return MinibatchDensity(self._flat, probes, self.compiler) if probes else None

    def value_and_grad(self, x: Vector) -> tuple[float, Vector]:
        value, gradient = self.gradient(x)
        return value[()], gradient

    def empty_sites(self, *shape: int, names: tuple[str, ...] = ()) -> Sites:
        """Zeros for the sites of these `names`, by default for them all."""
        names = names or self._flat.site_names
        types = zip(names, self.constrainer(names).types)
        return {name: np.zeros(shape + site.shape, site.dtype) for name, site in types}

    def constrain_into(self, sites: Sites, points: Vector, first_seed: int) -> None:
        """Write the sites' values at each point, with consecutive seeds, to their leading rows."""
        self.constrainer(tuple(sites)).into(list(sites.values()), points, first_seed)

    def constrainer(self, names: tuple[str, ...]) -> Batched:
        def constrain(x: Any, seed: Any) -> list[Any]:
            return list(map(self._flat.constrain(x, seed).get, names))

        if names not in self._constrainers:
            with jax.enable_x64(True):
                self._constrainers[names] = Batched(self.compiler, constrain, self.dim)
        return self._constrainers[names]


class NativeDensity(CompiledDensity):
    backend = "native"

    @staticmethod
    @garbage.collection_paused()
    def compiler(
        function: Callable[..., Any],
        *examples: Any,
        bound: int = 0,
        outline: Outline | None = None,
        effort: Effort = Effort.FULL,
    ) -> Executable:
        target = replace(host(), effort=effort)
        if outline is not None:
            return compile_from(outline, function, examples, target, bound)
        jaxpr = guard_solvers(trace(function, *examples).jaxpr, raises=False)
        return compile_jaxpr(jaxpr, target, bound)


class XlaDensity(CompiledDensity):
    backend = "xla"

    @staticmethod
    def compiler(
        function: Callable[..., Any],
        *examples: Any,
        bound: int = 0,
        outline: Outline | None = None,
        effort: Effort = Effort.FULL,
    ) -> XlaFunction:
        whole = function if outline is None else partial(function, outline.replay)
        return XlaFunction(whole, *examples).rebound(*examples[:bound])


def traced_for_xla(function: Callable[..., Any], *examples: Any) -> Any:
    traced = guard_solvers(jax.make_jaxpr(function)(*examples), raises=False)
    return without_crowded_scatters(traced)


class XlaFunction:
    """A function whose closed-over `data` are arguments of `pure`, not constants in its code."""

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        traced = traced_for_xla(function, *examples)
        self.data = jax.device_put(list(traced.consts)), ()
        self.pure = jax.jit(
            lambda data, *args: jax.core.eval_jaxpr(traced.jaxpr, data[0], *data[1], *args)
        )

    def rebound(self, *first: NDArray[Any]) -> XlaFunction:
        """The same code, with these arrays as its first arguments."""
        rebound = copy.copy(self)
        with jax.enable_x64(True):
            rebound.data = self.data[0], jax.device_put(first)
        return rebound

    def map(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        return [np.array(results) for results in zip(*map(self, rows))]

    def __call__(self, *args: NDArray[Any]) -> list[NDArray[Any]]:
        with jax.enable_x64(True):
            return [np.array(result) for result in self.pure(self.data, *args)]
