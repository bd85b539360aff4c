"""Gaps that meet a parameter: filled if the density does not depend on them, and else refused.

Even a masked NaN spoils the gradient, as 0 * NaN. So each array of data is filled at the last
moment, where it meets a parameter, and the model's own tests for NaN still see the gaps.
"""

import copy
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal, Var
from numpy.typing import NDArray

from quincunx.compiler.jaxpr.operands import nested
from quincunx.dataflow import Graph
from quincunx.density.gaps.probes import (
    HUGE,
    compile_probe,
    constants_with_gaps,
    points,
    with_constants,
    without_gaps,
)
from quincunx.density.gaps.watches import is_test_for_nan
from quincunx.density.latents import Piece
from quincunx.errors import ModelError
from quincunx.probability.validation import first_index
from quincunx.recording import Recording
from quincunx.tables.columns import gaps_in

Arrays = dict[Any, NDArray[Any]]  # By their variables.


def fill_predictors(
    recording: Recording, pieces: Sequence[Piece], terms: Mapping[str, list[Any]]
) -> tuple[Recording, Recording]:
    """The recording with its gaps filled, and with them kept. `terms` are by the site's place."""
    places = [place for place, own in terms.items() for _ in own]
    results = [term for own in terms.values() for term in own]
    if not (sources := constants_with_gaps(recording, results)):
        return recording, recording
    recording, given, whole = _with_meetings_as_constants(recording, results, sources)
    if not given:
        return recording, recording
    probe = compile_probe(recording, results, list(given))
    tested = _tested_for_nan(recording.equations_behind(results))
    # A while loop might not end on wild values.
    is_bounded = not any(x.primitive.name == "while" for x in nested(recording.jaxpr.eqns))

    def first_change(kept: Mapping[Any, Any], group: Sequence[Any]) -> tuple[str, bool] | None:
        """Which term depends on what is in these gaps, and whether they make it NaN."""
        extremes = zip(*(_extremes(given[x], whole[x]) for x in group)) if is_bounded else ()
        trials = [{**kept, **dict(zip(group, x))} for x in (map(whole.get, group), *extremes)]
        for point in points(pieces) if is_bounded else [next(points(pieces))]:
            before = probe(point, given)
            for trial in trials:
                for place, old, new in zip(places, before, probe(point, trial)):
                    if (differs := (old != new) & ~(np.isnan(old) & np.isnan(new))).any():
                        index = first_index(differs)
                        where = f" at {list(index)}" if index else ""
                        return f"{place}: Its log density{where}", bool(np.isnan(old[index]))
        return None

    if first_change(given, list(given)) is None:
        return with_constants(recording, whole), recording
    kept = dict(given)
    for variable in given:
        if (change := first_change(kept, [variable])) is None:
            kept[variable] = whole[variable]
        elif change[1] or variable not in tested or given[variable].dtype.kind != "f":
            raise ModelError(
                f"{change[0]} depends on a NaN that is not an observation. It is a missing value "
                "in a predictor, or comes from arithmetic such as the log of a negative number."
            )
    return with_constants(recording, kept), recording


def with_nan_for_no_group(recording: Recording) -> Recording:
    """In which the effect of a missing group is NaN, where JAX would give the last group's."""
    sources = constants_with_gaps(recording, recording.jaxpr.outvars)
    indices = {variable for variable, x in sources.items() if x.dtype.kind == "i"}
    equations = []
    for equation in recording.jaxpr.eqns:
        if any(isinstance(x, Var) and x in indices for x in equation.invars):
            indices.update(x for x in equation.outvars if x.aval.dtype.kind == "i")
        equations.append(_nan_for_no_group(equation, indices))
    other = copy.copy(recording)
    other.jaxpr = recording.jaxpr.replace(eqns=equations)
    return other


def _nan_for_no_group(equation: Any, indices: Container[Any]) -> Any:
    if equation.primitive.name != "gather" or equation.outvars[0].aval.dtype.kind != "f":
        return equation
    if isinstance(equation.invars[1], Literal) or equation.invars[1] not in indices:
        return equation
    mode = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": np.nan}
    return equation.replace(params=equation.params | mode)


def _extremes(given: NDArray[Any], whole: NDArray[Any]) -> list[NDArray[Any]]:
    """With a low value in the gaps, zero, and a high one. JAX takes no group for the last."""
    if given.dtype.kind != "f":
        return [np.where(given == whole, given, low) for low in (0, 1)] + [given]
    gaps = np.isnan(given) & ~np.isnan(whole)
    return [np.where(gaps, side * HUGE, given).astype(given.dtype) for side in (-1, 0, 1)]


def _with_meetings_as_constants(
    recording: Recording, results: Sequence[Any], sources: Arrays
) -> tuple[Recording, Arrays, Arrays]:
    """A new constant for each array of data with gaps, where it meets a parameter.

    Also their values, as they are and as they would be in the gaps if the `sources` were filled.
    """
    jaxpr, varying, descended = recording.jaxpr, set(recording.jaxpr.invars), set(sources)
    meetings: dict[int, list[Any]] = {}
    for equation in recording.equations_behind(results):
        operands = [x for x in equation.invars if not isinstance(x, Literal)]
        if not varying.isdisjoint(operands) or equation.effects:
            varying.update(equation.outvars)
            meetings[id(equation)] = [x for x in operands if x in descended]
        elif not descended.isdisjoint(operands):
            descended.update(equation.outvars)
    met = list(dict.fromkeys(x for operands in meetings.values() for x in operands))
    arrays = _computed(recording, met)
    gaps = {x: own for x, array in arrays.items() if (own := gaps_in(array)) is not None}
    stand_ins = _computed(with_constants(recording, without_gaps(sources)), list(gaps))
    fresh = {x: Var(x.aval) for x in gaps}

    def rewired(equation: Any) -> Any:
        if fresh.keys().isdisjoint(meetings.get(id(equation), ())):
            return equation
        operands = [x if isinstance(x, Literal) else fresh.get(x, x) for x in equation.invars]
        return _nan_for_no_group(equation, fresh).replace(invars=operands)

    other = copy.copy(recording)
    other.constants = [*recording.constants, *(arrays[x] for x in fresh)]
    longer = jaxpr.replace(
        constvars=[*jaxpr.constvars, *fresh.values()], eqns=list(map(rewired, jaxpr.eqns))
    )
    other.jaxpr = ClosedJaxpr(longer, other.constants).jaxpr  # JAX 0.12 counts their values.
    whole = {fresh[x]: np.where(own, stand_ins[x], arrays[x]) for x, own in gaps.items()}
    return other, {fresh[x]: arrays[x] for x in gaps}, whole


def _computed(recording: Recording, variables: list[Any]) -> Arrays:
    values = Graph(recording.jaxpr.replace(outvars=variables), recording.constants).results
    return {x: value.array for x, value in zip(variables, values) if value.is_data}


def _tested_for_nan(equations: Sequence[Any]) -> set[Any]:
    """The variables whose NaN the model may be handling itself, after they meet a parameter."""
    tested: set[Any] = set()
    for equation in reversed(equations):
        if any(map(is_test_for_nan, nested([equation]))) or not tested.isdisjoint(equation.outvars):
            tested.update(x for x in equation.invars if not isinstance(x, Literal))
    return tested
