"""`jax.jit`'s job on the native back end."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, Literal

import jax
import numpy as np
from jax.core import Tracer

from quincunx.checks import original_errors
from quincunx.compiler.jaxpr.importer import trace
from quincunx.compiler.jaxpr.solvers import guard_solvers
from quincunx.compiler.jaxpr.types import UnsupportedError, as_stored, from_stored, is_numeric
from quincunx.compiler.loops.machine import Target, host
from quincunx.compiler.native import compile_jaxpr
from quincunx.compiler.xla.programs import on_device
from quincunx.errors import QuincunxError, warn_user
from quincunx.tracebacks import entry_point

Backend = Literal["auto", "native", "xla"]
_OnLeaves = Callable[..., Any]
_FROM_NUMPY, _FROM_PYTHON = (np.ndarray, np.generic), (float, int)


def check_backend(backend: str) -> None:
    if backend not in ("auto", "native", "xla"):
        raise QuincunxError(f"backend must be 'auto', 'native' or 'xla', but it is {backend!r}.")


def jit(
    function: Callable[..., Any],
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    backend: Backend = "auto",
    target: Target | None = None,
) -> Callable[..., Any]:
    """Compile a JAX function to machine code, once for each signature. Results are NumPy arrays.

    Under `jax.grad`, `jax.vmap` or another `jit`, the function is traced as if undecorated.
    `target` is the processor to generate code for, by default this one.
    """
    check_backend(backend)
    static = _static_parameters(function, static_argnums, static_argnames)
    compiled: dict[Hashable, _OnLeaves] = {}

    @entry_point
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        fixed: tuple[tuple[Any, type, Any], ...] = ()
        if static:
            given = (*enumerate(args), *sorted(kwargs.items()))
            fixed = tuple((name, type(x), x) for name, x in given if name in static)
            args, kwargs = _replaced(args, kwargs, {name: None for name, _, _ in fixed})
        leaves, structure = jax.tree.flatten((args, kwargs))
        key = (structure, fixed, jax.enable_x64.value, *map(_signature, leaves))
        if (known := compiled.get(key)) is not None:
            return known(*leaves)

        def on_leaves(*leaves: Any) -> Any:
            args, kwargs = jax.tree.unflatten(structure, leaves)
            args, kwargs = _replaced(args, kwargs, {name: x for name, _, x in fixed})
            return function(*args, **kwargs)

        if any(isinstance(leaf, Tracer) for leaf in leaves):
            return on_leaves(*leaves)
        traced = trace(on_leaves, *leaves)
        if _closes_over_tracers(traced, leaves):
            return on_leaves(*leaves)
        compiled[key] = _compile(traced, backend, target or host())
        return compiled[key](*leaves)

    return call


def _compile(traced: Any, backend: Backend, target: Target) -> _OnLeaves:
    closed, results = guard_solvers(traced.jaxpr, raises=True), traced.out_tree

    def on_xla() -> _OnLeaves:
        run = on_device(closed)
        return original_errors()(lambda *leaves: results.unflatten(map(_to_host, run(*leaves))))

    if backend == "xla":
        return on_xla()
    try:
        executable = compile_jaxpr(closed, target)
    except UnsupportedError as error:
        if backend == "native":
            raise
        warn_user(UserWarning(f"Running on XLA, since {error}."))
        return on_xla()

    inputs, outputs = ([x.dtype for x in avals] for avals in (closed.in_avals, closed.out_avals))
    if all(map(is_numeric, inputs + outputs)):
        return lambda *leaves: results.unflatten(executable(*leaves))
    return lambda *leaves: results.unflatten(
        map(from_stored, executable(*map(as_stored, leaves, inputs)), outputs)
    )


def _signature(leaf: Any) -> object:
    if isinstance(leaf, _FROM_NUMPY):
        return leaf.dtype, leaf.shape
    if isinstance(leaf, _FROM_PYTHON):  # Saves the slow test for JAX's arrays.
        return type(leaf)
    return leaf.aval if isinstance(leaf, jax.Array) and not isinstance(leaf, Tracer) else type(leaf)


def _closes_over_tracers(traced: Any, leaves: list[Any]) -> bool:
    closed = traced.jaxpr
    return len(closed.in_avals) > len(leaves) or any(isinstance(x, Tracer) for x in closed.consts)


def _to_host(array: jax.Array) -> Any:
    return np.array(array) if is_numeric(array.dtype) else array


def _static_parameters(
    function: Callable[..., Any], numbers: int | Sequence[int], names: str | Sequence[str]
) -> set[int | str]:
    """Both the position and the name of each, since a caller may use either."""
    static: set[int | str] = {
        *([numbers] if isinstance(numbers, int) else numbers),
        *([names] if isinstance(names, str) else names),
    }
    parameters = list(inspect.signature(function).parameters.values()) if static else []
    positional = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    for position, name in enumerate(positional):
        if static & {position, position - len(positional), name}:
            static |= {position, name}
    return static


def _replaced(
    args: tuple[Any, ...], kwargs: dict[str, Any], changes: dict[Any, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    new_args = tuple(changes.get(position, x) for position, x in enumerate(args))
    return new_args, {name: changes.get(name, x) for name, x in kwargs.items()}
