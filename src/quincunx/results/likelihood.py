"""The observations of a fitted model, and the log density of each at every draw."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx import checks, garbage
from quincunx.compiler.jit import Backend, jit
from quincunx.density.enumeration.factors import taken
from quincunx.density.enumeration.pointwise import Pointwise
from quincunx.density.flat import FlatModel
from quincunx.density.pinning import pinned
from quincunx.density.reduction.reduce import with_shortcuts
from quincunx.density.terms import Observed, Terms
from quincunx.errors import QuincunxError
from quincunx.memory import require_memory
from quincunx.recording import Recording
from quincunx.results.each_draw import EachDraw
from quincunx.wording import quoted

Draws = Mapping[str, NDArray[Any]]

_programs: WeakKeyDictionary[FlatModel, dict[Any, tuple[EachDraw, list[str]]]] = WeakKeyDictionary()


def observations(flat: FlatModel) -> dict[str, Observed]:
    """Of each observed site, as NumPy arrays. Values that depend on a parameter are NaN."""
    terms, found = flat.terms, {}
    traced = _traced_observations(terms)
    for name, known in terms.observed.items():
        values, axes, counted = known._replace(**traced.get(name, {}))
        shape = terms.recording.types.terms[name][0].shape
        if (gaps := flat.gaps.get(name)) is not None:
            values = np.where(gaps, np.nan, values)  # The recording may have filled them.
            counted = counted & ~gaps.all(tuple(range(len(shape), gaps.ndim)))
        found[name] = Observed(np.array(values), axes, np.broadcast_to(counted, shape))
    return found


def pointwise_log_likelihood(
    flat: FlatModel, draws: Draws, backend: Backend = "auto"
) -> dict[str, NDArray[Any]]:
    """What each observation adds to the log density, by site, with shape (chain, draw, ...).

    A site with masked or missing entries has one further axis, which holds the others in order.
    """
    if not flat.terms.observed:
        return {}
    size = next(values.shape[:2] for values in draws.values())
    count, types = math.prod(size), flat.terms.recording.types.terms
    require_memory(
        8 * count * sum(types[name][0].size for name in flat.terms.observed),
        "The pointwise log likelihood",
        "Pass log_likelihood=False, or fit with fewer draws.",
    )
    stored = tuple(name for name in flat.site_names if name in draws)
    known = _programs.setdefault(flat, {})
    if (stored, backend) not in known:
        with jax.enable_x64(True), checks.raising(False), garbage.collection_paused():
            known[stored, backend] = _compile(flat, stored, backend)
    program, names = known[stored, backend]
    results = program(count, [_as_input(flat, name, draws[name], count) for name in names])
    return {name: x.reshape(size + x.shape[1:]) for name, x in zip(flat.terms.observed, results)}


def _compile(
    flat: FlatModel, stored: Sequence[str], backend: Backend
) -> tuple[EachDraw, list[str]]:
    """The program, and the sites whose draws it takes."""
    omitted = [name for name in flat.latent_names if name not in stored]
    counted = {name: x.counted for name, x in observations(flat).items()}
    # A deterministic site that was stored may stand in for latent ones that were not.
    terms = pinned(flat.terms, stored if omitted else flat.latent_names)

    def pointwise(*values: Array) -> list[Array]:
        inputs = dict(zip(terms.pieces, values))
        if flat.marginal.summed_out:
            found = [Pointwise(terms, name).log_likelihood(inputs) for name in counted]
        else:
            found = terms.replay(inputs, [terms.results.terms[name][0] for name in counted])
        return list(map(_without_gaps, found, counted.values()))

    types = (x.aval for x in terms.recording.jaxpr.invars)
    recording, are_needed = Recording(pointwise, *types).pruned()
    names = list(compress(terms.pieces, are_needed))
    if lacking := [name for name in omitted if name in names]:
        raise QuincunxError(
            f"The log likelihood needs draws of {quoted(lacking)}, which the fit did not store. "
            "Add them to `sites` and fit again, or pass log_likelihood=False."
        )
    if cheaper := with_shortcuts(recording):
        recording = Recording(cheaper, *(x.aval for x in recording.jaxpr.invars))
    return EachDraw(recording, backend), names


def _without_gaps(terms: Array, counted: NDArray[np.bool_]) -> Array:
    if counted.all():
        return terms
    return taken(terms.reshape(-1), np.flatnonzero(counted)) if counted.any() else terms.ravel()[:0]


def _as_input(flat: FlatModel, name: str, draws: NDArray[Any], count: int) -> NDArray[Any]:
    piece = flat.terms.pieces.get(name)
    if piece is not None and piece.is_discrete:
        draws = np.nan_to_num(draws, copy=draws.dtype.kind == "f")  # Where its branch is idle.
    return draws.reshape(count, *draws.shape[2:])


def _traced_observations(terms: Terms) -> dict[str, dict[str, Any]]:
    """Those that come out of a loop or a JAX function. A mask that can change hides nothing."""
    wanted = {
        name: {
            field: x
            for field, x in fields.items()
            if field == "values" or not any(terms.recording.inputs_behind([x]))
        }
        for name, fields in terms.results.observed.items()
    }
    unknown = {
        name: np.full(x.shape, 0 if x.is_discrete else np.nan, x.dtype)
        for name, x in terms.pieces.items()
    }
    if jax.tree.leaves(wanted):
        with jax.enable_x64(True), checks.raising(False):
            wanted = jit(lambda inputs: terms.replay(inputs, wanted))(unknown)
    return {
        name: dict.fromkeys(fields, np.True_) | wanted[name]
        for name, fields in terms.results.observed.items()
    }
