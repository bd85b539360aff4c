"""Whether the processes' models, each on its own rows, add up to one model on all the rows.

Each runs its model again on a pool of rows from them all. A row must add there what it adds at
home, and the pool must have the same terms in every process.
"""

from collections.abc import Container
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr
from numpy.typing import NDArray

from quincunx import checks
from quincunx.compiler.jaxpr.operands import nested
from quincunx.compiler.jit import jit
from quincunx.density.fingerprint import digest
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import Vector
from quincunx.density.runs import Runs
from quincunx.density.subsamples import ROUNDING
from quincunx.density.terms import Terms
from quincunx.errors import ModelError, QuincunxError, raising_location
from quincunx.sharding.pool import Pool, columns_of, pool_rows, row_axes
from quincunx.sharding.shard import Shard
from quincunx.sharding.team import Team
from quincunx.tables.categorical import Categorical

_BEFOREHAND = (
    "Compute such things as a mean, a maximum or a number of groups over all the rows beforehand, "
    "and pass the same values to every process."
)


class _Outcome(NamedTuple):
    """Of a model at one point, by site."""

    terms: dict[str, list[Any]]
    values: dict[str, Any]


def shared_sites(shard: Shard, point: Vector, team: Team) -> list[str]:
    """Those whose values no row bears on. It raises unless the processes' models add up."""
    axes = row_axes(shard, team)
    _check_outlines(team.gather(team.together(lambda: _outline(shard.flat, axes))))
    pool = pool_rows(shard, axes, team)
    first, *others = team.gather(team.together(lambda: _outcome_on_pool(shard, pool, point)))
    for rank, other in enumerate(others, 1):
        for name, place in shard.flat.terms.places.items():
            if not _agree(first.terms[name], other.terms[name]):
                raise ModelError(
                    f"On the same data, the log density of {place} differs between processes 0 "
                    f"and {rank}. Look for a global or a closure that differs. {_BEFOREHAND}"
                )
    return [
        name
        for name, value in first.values.items()
        if all(name in x.values and _agree([value], [x.values[name]]) for x in others)
    ]


def _outline(flat: FlatModel, of_rows: Container[str]) -> dict[str, Any]:
    """What every process must have the same of, by how a message refers to it."""
    codings = (x for x in flat.arguments.codings() if x.is_used)
    categories = {f"the categories of {x.origin.path!r}": x.labels for x in codings}
    labels = {
        f"the labels of plate {plate.name!r}": plate.labels
        for piece in flat.pieces
        for plate in filter(None, flat.labels[piece.name])
    }
    # Not by their places, since a script's name or its lines may differ between machines.
    shapes = {f"the shape of site {x.name!r}": x.shape for x in flat.pieces}
    shared = {
        f"the value of {path!r}, which has no axis of rows": _summary(x)
        for path, x in columns_of(flat).items()
        if path not in of_rows
    }
    return {"the sites": list(flat.terms.places), **categories, **labels, **shapes, **shared}


def _check_outlines(outlines: list[dict[str, Any]]) -> None:
    first = outlines[0]
    for rank, own in enumerate(outlines):
        for subject in (x for x in first | own if first.get(x) != own.get(x)):
            raise ModelError(
                f"Processes 0 and {rank} differ in {subject}: {_shown(first.get(subject))} and "
                f"{_shown(own.get(subject))}. {_BEFOREHAND} Declare a column's categories, as "
                "with pandas.Categorical(column, categories)."
            )


def _outcome_on_pool(shard: Shard, pool: Pool, point: Vector) -> _Outcome:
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

        def outcome(terms: Terms, labels: dict[str, Array], point: Array) -> _Outcome:
            inputs = labels | flat.split(point)
            found = terms.values(inputs)
            return _Outcome(terms.replay(inputs, terms.results.terms), {x: found[x] for x in names})

        def at_home(labels: dict[str, Array], point: Array) -> _Outcome:
            terms, found = outcome(home, labels, point)
            return _Outcome(_at_rows(terms, pooled, pool.rows), found)

        in_pool = jit(lambda *inputs: outcome(pooled, *inputs))(pooled_labels, point)
        in_pool, own = jax.tree.map(np.array, (in_pool, jit(at_home)(own_labels, point)))
    own_in_pool = _at_rows(in_pool.terms, home, pool.slots)
    kept = {name: x for name, x in in_pool.values.items() if _agree([x], [own.values[name]])}
    for name, place in home.places.items():
        is_lost = name in shard.outside and name in home.pieces and name not in kept
        if is_lost or not _agree(own.terms[name], own_in_pool[name]):
            raise ModelError(f"{place} depends on which other rows this process has. {_BEFOREHAND}")
    return _Outcome(in_pool.terms, kept)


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
        f"only a data frame's own library has. {_BEFOREHAND}"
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
                    f"one term for each row. {_BEFOREHAND}"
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


def _agree(first: list[Any], second: list[Any]) -> bool:
    return all(
        x.shape == y.shape and np.allclose(x, y, ROUNDING, ROUNDING, equal_nan=True)
        for x, y in zip(first, second, strict=True)
    )


def _summary(column: Any) -> Any:
    values = column.decoded() if isinstance(column, Categorical) else column
    is_large = values.size > 10 and values.dtype != object
    return f"an array with the digest {digest([values])[:12]}" if is_large else str(values.tolist())


def _shown(value: Any) -> str:
    text = "none" if value is None else str(value)
    return text if len(text) < 120 else f"{text[:120]}..."
