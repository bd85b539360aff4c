"""Tests a function's derivative rules against finite differences."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import QuincunxError
from quincunx.special.differences import Slopes, slopes
from quincunx.tracebacks import entry_point

# Larger arrays are tested at this many elements, and along one direction through all of them.
_MOST_ELEMENTS = 24
# Tangents and cotangents are scaled by this, to catch a rule that ignores them.
_SEED = -0.75


@entry_point
def check_gradients(function: Callable[..., Any], *args: Any) -> None:
    """Raise a `QuincunxError` unless forward and reverse mode agree with finite differences.

    Arguments and results may be pytrees of numbers and arrays. Each floating-point argument is
    varied in turn, in float64 if the function allows, and the others are held fixed.
    """
    with jax.enable_x64(True):
        widened = jax.tree.map(lambda x: np.asarray(x, np.float64) if _is_float(x) else x, args)
        if _accepts(function, widened):
            return _check_arguments(function, widened)
    return _check_arguments(function, args)


def _is_float(x: Any) -> bool:
    return isinstance(x, float) or (hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating))


def _as_jax(args: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x) if _is_float(x) else x, args)


def _accepts(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    """A function that closes over float32 arrays may refuse to mix them with float64."""
    try:
        function(*_as_jax(args))
    except (TypeError, ValueError):
        return False
    return True


def _check_arguments(function: Callable[..., Any], args: tuple[Any, ...]) -> None:
    args = _as_jax(args)
    results = _float_leaves(function(*args))
    arguments = _float_leaves(args)
    shapes = ", ".join(str(x.shape) for x in jax.tree.leaves(args) if hasattr(x, "shape"))
    epsilon = max((np.finfo(x.dtype).eps for _, x in arguments + results), default=0.0)
    compared = 0
    for path, x in arguments if results else []:
        case = _Case(
            _varying(function, args, path),
            x,
            _argument_name(function, path),
            f"the arguments have shapes {shapes}",
            [(f"result{jax.tree_util.keystr(where)}", y.shape) for where, y in results],
        )
        with np.errstate(all="ignore"):
            compared += case.check(float(epsilon))
    if not compared:
        raise QuincunxError(
            "check_gradients found nothing to compare. It needs a floating-point argument, "
            "and a floating-point result that is finite on both sides of it. Write 2.0, not 2."
        )


def _float_leaves(tree: Any) -> list[tuple[Any, Array]]:
    leaves = jax.tree.leaves_with_path(tree)
    return [(path, jnp.asarray(x)) for path, x in leaves if _is_float(x) and np.size(x)]


def _varying(function: Callable[..., Any], args: Any, path: Any) -> Callable[[Array], Array]:
    """The function of one leaf of the arguments, with its results joined in one vector."""

    def flat(x: Array) -> Array:
        varied = jax.tree.map_with_path(lambda where, old: x if where == path else old, args)
        return jnp.concatenate([y.ravel() for _, y in _float_leaves(function(*varied))])

    return flat


def _argument_name(function: Callable[..., Any], path: Any) -> str:
    position, within = path[0].idx, jax.tree_util.keystr(path[1:])
    try:
        parameter = list(inspect.signature(function).parameters.values())[position]
    except (IndexError, TypeError, ValueError):
        return f"argument {position}{within}"
    is_named = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    return f"argument {position}" + (f" ({parameter.name}{within})" if is_named else within)


@dataclass(frozen=True)
class _Probe:
    """A direction in an array, flattened. It is that of one element unless `index` is None."""

    index: int | None
    direction: np.ndarray


def _probes(scales: np.ndarray) -> Iterator[_Probe]:
    size, generator = scales.size, np.random.default_rng(0)
    for index in sorted(generator.permutation(size)[:_MOST_ELEMENTS]):
        yield _Probe(int(index), np.eye(1, size, index)[0])
    if size > _MOST_ELEMENTS:
        yield _Probe(
            None, scales * generator.uniform(0.5, 1, size) * generator.choice([-1, 1], size)
        )


@dataclass(frozen=True)
class _Case:
    """One argument of a function, and what is needed to describe a failure in it."""

    function: Callable[[Array], Array]
    x: Array
    name: str
    context: str
    results: list[tuple[str, tuple[int, ...]]]

    def check(self, epsilon: float) -> int:
        """Returns how many derivatives could be compared."""
        function = _compiled(self.function, self.x)
        value, point = function(self.x), np.asarray(self.x, np.float64).ravel()
        is_finite = np.isfinite(value)
        outputs = list(_probes(is_finite.astype(float)))
        weights = np.array([output.direction * is_finite for output in outputs])
        inputs = list(_probes(np.where(np.isfinite(point), abs(point), 0)))
        forward = self._forward([probe.direction for probe in inputs])
        reverse = self._reverse(weights, value.dtype)

        compared = 0
        for number, probe in enumerate(inputs):
            size = 1.0 if probe.index is None else abs(point[probe.index])
            if not np.isfinite(size):
                continue

            def along(step: float, direction: np.ndarray = probe.direction) -> np.ndarray:
                try:
                    moved = np.asarray(function(self._shaped(point + step * direction)), float)
                except (QuincunxError, ArithmeticError, RuntimeError, ValueError):
                    moved = np.full(value.shape, np.nan)  # The step left the function's domain.
                weighted = np.where(weights == 0, 0, weights * moved).sum(axis=1)
                return np.concatenate([moved, weighted])

            both = slopes(along, size, epsilon)
            of_elements, of_weighted = both.split(value.size)
            if forward is not None:
                self._compare("forward", probe, forward[number], of_elements, range(value.size))
            claims = np.where(probe.direction == 0, 0, reverse * probe.direction).sum(axis=1)
            self._compare("reverse", probe, claims, of_weighted, [x.index for x in outputs])
            compared += int(of_elements.is_known.sum())
        return compared

    def _shaped(self, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(self.x.shape).astype(self.x.dtype)

    def _forward(self, directions: list[np.ndarray]) -> np.ndarray | None:
        def push(x: Array, tangent: Array) -> Any:
            return jax.jvp(self.function, (x,), (tangent,))[1]

        try:
            return self._apply(push, [self._shaped(_SEED * x) for x in directions])
        except Exception as error:
            if "forward-mode" in str(error) and "custom_vjp" in str(error):
                return None
            raise self._error("forward", f"JAX raised {error!r}") from error

    def _reverse(self, weights: np.ndarray, dtype: Any) -> np.ndarray:
        def pull(x: Array, cotangent: Array) -> Any:
            return jax.vjp(self.function, x)[1](cotangent)[0].ravel()

        try:
            return self._apply(pull, list((_SEED * weights).astype(dtype)))
        except Exception as error:
            raise self._error("reverse", f"JAX raised {error!r}") from error

    def _apply(self, derivative: Callable[..., Array], seeds: list[np.ndarray]) -> np.ndarray:
        compiled = _compiled(derivative, self.x, seeds[0])
        return np.array([compiled(self.x, seed) for seed in seeds], np.float64) / _SEED

    def _compare(
        self, mode: str, probe: _Probe, claims: np.ndarray, measured: Slopes, outputs: Any
    ) -> None:
        if (column := measured.first_refuted(claims)) is None:
            return
        estimate, error = (x[column] for x in measured.best())
        if probe.index is None:
            source = "along a random direction"
        else:
            element = f"element {_subscript(probe.index, self.x.shape)} = " if self.x.ndim else ""
            source = f"at {element}{self.x.ravel()[probe.index]:.9g}"
        raise self._error(
            mode,
            f"{source}, the derivative of {self._result_name(outputs[column])} is "
            f"{claims[column]:.9g}, but finite differences give {estimate:.9g} (error {error:.1g})",
        )

    def _result_name(self, index: int | None) -> str:
        if index is not None:
            for name, shape in self.results:
                if index < np.prod(shape):
                    return f"{name}{_subscript(index, shape)}"
                index -= int(np.prod(shape))
        return "a random combination of the results"

    def _error(self, mode: str, evidence: str) -> QuincunxError:
        return QuincunxError(
            f"{mode} mode is wrong for {self.name} of shape {self.x.shape}, when {self.context}: "
            f"{evidence}. Check this argument's term in the derivative rule."
        )


def _subscript(index: int, shape: tuple[int, ...]) -> str:
    return str([int(i) for i in np.unravel_index(index, shape)]) if shape else ""


def _compiled(function: Callable[..., Array], *args: Any) -> Callable[..., Array]:
    """The function under `jax.jit`, unless it needs the values of its arguments."""
    compiled = jax.jit(function)
    try:
        compiled(*args)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return lambda *args: function(*map(jnp.asarray, args))
    return compiled
