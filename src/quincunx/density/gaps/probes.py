"""Finding by experiment what the gaps among a recording's constants do to its results.

NaN reaches a result through any loop or function just as the data do, so running the recording with
other values in the gaps tells more than reading it would. Nothing runs unless there are gaps.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Var
from numpy.typing import NDArray

from quincunx.compiler.jit import jit
from quincunx.density.latents import Piece
from quincunx.recording import Recording
from quincunx.tables.columns import filled, gaps_in

Point = list[NDArray[Any]]

HUGE = 1e30  # Beyond any threshold that a gap is compared with.
_FAR = 1e6


def constants_with_gaps(recording: Recording, results: Sequence[Any]) -> dict[Any, NDArray[Any]]:
    """Those that the `results` depend on, by their variables."""
    found = {
        variable: np.asarray(x)
        for variable, x in zip(recording.jaxpr.constvars, recording.constants)
        if _is_concrete(x) and gaps_in(x) is not None
    }
    if not found:
        return {}
    used = recording.variables_behind(results)
    return {variable: x for variable, x in found.items() if variable in used}


def with_constants(recording: Recording, values: Mapping[Any, Any]) -> Recording:
    other = copy.copy(recording)
    pairs = zip(recording.jaxpr.constvars, recording.constants)
    other.constants = [values.get(variable, x) for variable, x in pairs]
    return other


def without_gaps(arrays: Mapping[Any, NDArray[Any]]) -> dict[Any, NDArray[Any]]:
    return {
        key: x if (gaps := gaps_in(x)) is None else filled(x, gaps) for key, x in arrays.items()
    }


def compile_probe(
    recording: Recording, results: Sequence[Any], variables: Sequence[Any]
) -> Callable[[Point, Mapping[Any, Any]], list[NDArray[Any]]]:
    """From the pieces, and values for these constant `variables`, to the `results`."""

    @jit
    def run(point: list[Any], values: list[Any]) -> Any:
        return with_constants(recording, dict(zip(variables, values))).replay(point, only=results)

    return lambda point, values: list(map(np.asarray, run(point, [values[x] for x in variables])))


def points(pieces: Sequence[Piece]) -> Iterator[Point]:
    """An ordinary point, and then each piece far to either side, to reach other branches."""
    generator = np.random.default_rng(0)

    def at(piece: Piece, value: Any) -> NDArray[Any]:
        return np.broadcast_to(np.clip(value, *piece.bounds), piece.shape).astype(piece.dtype)

    usual = [at(x, generator.uniform(0.1, 0.9, x.shape)) for x in pieces]
    yield usual
    for position, piece in enumerate(pieces):
        for far in (-_FAR, _FAR):
            # A count that large might be the length of a loop.
            value = np.sign(far) * 30 if piece.is_discrete else far
            yield [*usual[:position], at(piece, value), *usual[position + 1 :]]


def hidden_gaps(
    recording: Recording, pieces: Sequence[Piece], observed: Mapping[str, Any]
) -> dict[str, NDArray[np.bool_]]:
    """Where observations, the recording's results or else arrays, have gaps from the data."""
    traced = {name: x for name, x in observed.items() if isinstance(x, Var)}
    # JAX hands back as it is an array whose rows a loop only passes on.
    passed_on = {name: gaps_in(x) for name, x in observed.items() if _is_concrete(x)}
    found = {name: gaps for name, gaps in passed_on.items() if gaps is not None}
    results = list(traced.values())
    if not (results and (given := constants_with_gaps(recording, results))):
        return found
    probe, whole = compile_probe(recording, results, list(given)), without_gaps(given)
    point = next(points(pieces))
    moved = [x if piece.is_discrete else x / 2 for x, piece in zip(point, pieces)]
    runs = zip(traced, probe(point, given), probe(point, whole), probe(moved, whole))
    # A value that depends on a parameter is no observation: its gap may be a predictor's.
    gaps = {name: np.isnan(x) & (first == second) for name, x, first, second in runs}
    return found | {name: np.asarray(missing) for name, missing in gaps.items() if missing.any()}


def _is_concrete(constant: Any) -> bool:
    dtype = getattr(constant, "dtype", None)
    return isinstance(dtype, np.dtype) and not isinstance(constant, jax.core.Tracer)
