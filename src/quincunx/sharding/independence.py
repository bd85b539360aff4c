"""Whether each of a process's rows adds in the pool just what it adds at home."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr
from numpy.typing import NDArray

from quincunx import checks
from quincunx.compiler.jaxpr.operands import nested
from quincunx.compiler.jit import jit
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import Vector
from quincunx.density.runs import Runs
from quincunx.density.subsamples import ROUNDING
from quincunx.density.terms import Terms
from quincunx.errors import ModelError, QuincunxError, raising_location
from quincunx.sharding.pool import Pool
from quincunx.sharding.shard import Shard

BEFOREHAND = (
    "Compute such things as a mean, a maximum or a number of groups over all the rows beforehand, "
    "and pass the same values to every process."
)


class Outcome(NamedTuple):
    """Of a model at one point, by site."""

    terms: dict[str, list[Any]]
    values: dict[str, Any]


def outcome_on_pool(shard: Shard, pool: Pool, point: Vector) -> Outcome:
    """With only the values that no row bears on. It raises unless the terms are those at home."""
    flat, home = shard.flat, shard.flat.terms
    with jax.enable_x64(True), checks.raising(False):
        pooled = _run_on_pool(shard, pool)
        _check_axes(shard, pooled, pool)
        names = [
            name
            for name in flat.site_names
            if _shapes_behind(home, home.results.values[name])
            == _shapes_behind(pooled, pooled.results.values[name])
        ]
        own_labels, pooled_labels = _labels(flat, pooled, pool)

        def outcome(terms: Terms, labels: dict[str, Array], point: Array) -> Outcome:
            inputs = labels | flat.split(point)
            found = terms.values(inputs)
            return Outcome(terms.replay(inputs, terms.results.terms), {x: found[x] for x in names})

        def at_home(labels: dict[str, Array], point: Array) -> Outcome:
            terms, found = outcome(home, labels, point)
            return Outcome(_at_rows(terms, pooled, pool.rows), found)

        in_pool = jit(lambda *inputs: outcome(pooled, *inputs))(pooled_labels, point)
        in_pool, own = jax.tree.map(np.array, (in_pool, jit(at_home)(own_labels, point)))
    own_in_pool = _at_rows(in_pool.terms, home, pool.slots)
    kept = {name: x for name, x in in_pool.values.items() if agree([x], [own.values[name]])}
    for name, place in home.places.items():
        is_lost = name in shard.outside and name in home.pieces and name not in kept
        if is_lost or not agree(own.terms[name], own_in_pool[name]):
            raise ModelError(f"{place} depends on which other rows this process has. {BEFOREHAND}")
    return Outcome(in_pool.terms, kept)


def _run_on_pool(shard: Shard, pool: Pool) -> Terms:
    try:
        pooled = Runs(pool.arguments).terms
    except (QuincunxError, IndexError, TypeError, ValueError) as error:
        evidence = f"at {raising_location(error)}: {error}"
    else:
        if not (evidence := _difference(shard, pooled, pool.size)):
            return pooled
    raise ModelError(
        f"The model must also run on other rows of plate {shard.plate.name!r}, but then "
        f"{evidence.rstrip('.')}. Pass every array of rows in the data, and use no method that "
        f"only a data frame's own library has. {BEFOREHAND}"
    )


def _difference(shard: Shard, pooled: Terms, size: int) -> str:
    home = shard.flat.terms
    if (list(pooled.places), list(pooled.labels)) != (list(home.places), list(home.labels)):
        return "it has other sites"
    plates = (x for own in pooled.plates.values() for x in own if x.name == shard.plate.name)
    if {x.size for x in plates} != {size}:
        return "that plate does not take their number for its size"
    changed = (x.name for x in shard.flat.pieces if pooled.pieces[x.name] != x)
    return next((f"{home.places[name]} changes shape" for name in changed), "")


def _check_axes(shard: Shard, pooled: Terms, pool: Pool) -> None:
    """A site in the plate must have one axis of rows, and any other must not even read them."""
    home, plate = shard.flat.terms, f"plate {shard.plate.name!r}"
    for name, place in home.places.items():
        for own, other in zip(home.results.terms[name], pooled.results.terms[name], strict=True):
            if name in shard.outside and _shapes_behind(home, own) != _shapes_behind(pooled, other):
                raise ModelError(
                    f"{place} is computed from rows, but is outside {plate}. Put it in there, with "
                    f"one term for each row. {BEFOREHAND}"
                )
            changes = [x for x in zip(own.aval.shape, other.aval.shape) if x[0] != x[1]]
            if name not in shard.outside and changes != [(shard.plate.size, pool.size)]:
                raise ModelError(
                    f"{place} is inside {plate} of {shard.plate.size:,} rows, but its log density "
                    f"has shape {own.aval.shape}. It must have one axis of rows."
                )


def _shapes_behind(terms: Terms, result: Any) -> set[tuple[int, ...]]:
    """They show what reads rows, even if a sum or a test of those agrees by luck at one point."""
    jaxpr, _ = dce_jaxpr(terms.recording.narrowed([result]).jaxpr, [True])
    return {result.aval.shape, *(x.aval.shape for step in nested(jaxpr.eqns) for x in step.invars)}


def _labels(flat: FlatModel, pooled: Terms, pool: Pool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of the sites that are summed out, at home and in the pool. Equal ones would hide much."""
    generator, at_home, in_pool = np.random.default_rng(0), {}, {}
    for name in flat.marginal.summed_out:
        own, other = flat.terms.pieces[name], pooled.pieces[name]
        low, high = map(int, other.bounds)
        in_pool[name] = generator.integers(low, high + 1, other.shape)
        axis = _row_axis(own.shape, other.shape)
        slots = np.zeros(own.shape[axis], int)
        slots[pool.rows] = pool.slots
        at_home[name] = np.take(in_pool[name], slots, axis)
    return at_home, in_pool


def _at_rows(terms: Any, others: Terms, rows: NDArray[np.int_]) -> Any:
    """Each term at these rows, if it has an axis that is of another length among the `others`."""

    def taken(term: Any, other: Any) -> Any:
        if term.shape == other.aval.shape:
            return term
        return term.take(rows, _row_axis(term.shape, other.aval.shape))

    return jax.tree.map(taken, terms, others.results.terms)


def _row_axis(shape: tuple[int, ...], other: tuple[int, ...]) -> int:
    return int(np.not_equal(shape, other).argmax())


def agree(first: list[Any], second: list[Any]) -> bool:
    return all(
        x.shape == y.shape and np.allclose(x, y, ROUNDING, ROUNDING, equal_nan=True)
        for x, y in zip(first, second, strict=True)
    )
