"""Choosing how chains run: on which back end, and whether on threads or vectorised."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

from quincunx.compiler.jit import Backend
from quincunx.compiler.xla.programs import default_device
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import CompiledDensity, LogDensity
from quincunx.density.starts import InitialValues
from quincunx.errors import QuincunxError
from quincunx.mcmc.driver import Run
from quincunx.mcmc.settings import Options
from quincunx.mcmc.vectorised.superchains import MANY_CHAINS, usual_superchains

_CHAINS_FOR_GPU = 256
_NUMBERS_FOR_GPU = 2**24  # That all chains read for one gradient each.


@dataclass(frozen=True)
class Plan:
    compiled: CompiledDensity
    options: Options  # With `vectorised` and `superchains` decided.
    fallback_reason: str | None
    # What stands in for the usual ones, if the chains are sharded.
    threaded_run: Callable[..., Run] = Run
    programs: Any = None

    @property
    def device(self) -> str:
        return device_of(self.compiled)


def device_of(compiled: CompiledDensity) -> str:
    return "cpu" if compiled.backend == "native" else str(default_device().device_kind)


def make_plan(
    density: LogDensity, backend: Backend, options: Options, initial_values: InitialValues | None
) -> Plan:
    demand = _demand(options)
    if demand and (backend == "native" or options.vectorised is False):
        refusal = "backend='native'" if backend == "native" else "vectorised=False"
        raise QuincunxError(f"{demand} needs vectorised chains on XLA, so not {refusal}.")
    if backend == "auto" and (demand or _should_take_gpu(density, options)):
        compiled = density.compiled("xla")
    else:
        compiled = density.compiled(backend)
    is_vectorised = bool(demand) or (
        options.vectorised is None
        and compiled.backend == "xla"
        and (options.chains >= MANY_CHAINS or default_device().platform != "cpu")
    )
    if is_vectorised and (obstacle := _obstacle(compiled)):
        if demand:
            raise QuincunxError(f"{demand} needs vectorised chains, but {obstacle}")
        is_vectorised = False
    superchains = _superchains(options, initial_values) if is_vectorised else None
    return Plan(
        compiled,
        replace(options, vectorised=is_vectorised, superchains=superchains),
        density.fallback_reason if backend == "auto" else None,
    )


def suits_gpu(flat: FlatModel, chains: int) -> bool:
    """Whether a step has work enough to repay compiling for a GPU, and launching its kernels.

    The data that count are what a gradient reads, once any have been reduced to statistics.
    """
    if not 0 < flat.continuous_dim == flat.dim:
        return False
    numbers = flat.dim + sum(array.size for array in flat.outline().data)
    return chains >= _CHAINS_FOR_GPU or chains * numbers >= _NUMBERS_FOR_GPU


def _should_take_gpu(density: LogDensity, options: Options) -> bool:
    """Asking JAX starts its devices, so that comes after the tests that cost nothing."""
    return (
        options.vectorised is None
        and _has_plugins()
        and density.is_free_to_move
        and suits_gpu(density.flat, options.chains)
        and default_device().platform == "gpu"
        and _obstacle(density.compiled("xla")) is None
    )


@cache
def _has_plugins() -> bool:
    """JAX's support for each kind of GPU is a package in this namespace."""
    return find_spec("jax_plugins") is not None


def _demand(options: Options) -> str | None:
    """An option that only vectorised chains have."""
    if options.precision != "float64":
        return f"precision={options.precision!r}"
    if options.superchains:
        return f"superchains={options.superchains}"
    return "vectorised=True" if options.vectorised else None


def _obstacle(compiled: CompiledDensity) -> str | None:
    if compiled.is_sharded:
        return "the rows are sharded. Leave the option out."
    if compiled.sweep is not None:
        return "the model has discrete sites that take Gibbs steps. Leave the option out."
    if not compiled.dim:
        return "every latent site of the model is summed out. Leave the option out."
    gradient, points = compiled.gradient, jax.ShapeDtypeStruct((2, compiled.dim), np.float64)
    try:
        with jax.enable_x64(True):
            jax.eval_shape(jax.vmap(gradient.pure, (None, 0)), gradient.data, points)
    except NotImplementedError as error:
        return f"jax.vmap cannot transform the model: {error}"
    return None


def _superchains(options: Options, initial_values: InitialValues | None) -> int | None:
    """Chains that are each given a start of their own form none."""
    given = len(initial_values) if isinstance(initial_values, Sequence) else 1
    if options.superchains is None and given == options.chains:
        return None
    superchains = options.superchains or usual_superchains(options.chains)
    if superchains and given not in (1, superchains):
        raise QuincunxError(
            f"initial_values has {given:,} entries, but the chains are in {superchains} "
            "superchains. Give one dictionary for each superchain, or one for all."
        )
    return superchains
