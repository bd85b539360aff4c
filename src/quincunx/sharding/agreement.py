"""Whether the processes' models, each on its own rows, add up to one model on all the rows.

Each runs its model again on a pool of rows from them all. A row must add there what it adds at
home, and the pool must have the same terms in every process.
"""

from collections.abc import Container
from typing import Any

from quincunx.density.fingerprint import digest
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import Vector
from quincunx.errors import ModelError
from quincunx.sharding.independence import BEFOREHAND, agree, outcome_on_pool
from quincunx.sharding.pool import columns_of, pool_rows, row_axes
from quincunx.sharding.shard import Shard
from quincunx.sharding.team import Team
from quincunx.tables.categorical import Categorical


def shared_sites(shard: Shard, point: Vector, team: Team) -> list[str]:
    """Those whose values no row bears on. It raises unless the processes' models add up."""
    axes = row_axes(shard, team)
    _check_traits(team.gather(team.together(lambda: _traits(shard.flat, axes))))
    pool = pool_rows(shard, axes, team)
    first, *others = team.gather(team.together(lambda: outcome_on_pool(shard, pool, point)))
    for rank, other in enumerate(others, 1):
        for name, place in shard.flat.terms.places.items():
            if not agree(first.terms[name], other.terms[name]):
                raise ModelError(
                    f"On the same data, the log density of {place} differs between processes 0 "
                    f"and {rank}. Look for a global or a closure that differs. {BEFOREHAND}"
                )
    return [
        name
        for name, value in first.values.items()
        if all(name in x.values and agree([value], [x.values[name]]) for x in others)
    ]


def _traits(flat: FlatModel, of_rows: Container[str]) -> dict[str, Any]:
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


def _check_traits(traits: list[dict[str, Any]]) -> None:
    first = traits[0]
    for rank, own in enumerate(traits):
        for subject in (x for x in first | own if first.get(x) != own.get(x)):
            raise ModelError(
                f"Processes 0 and {rank} differ in {subject}: {_shown(first.get(subject))} and "
                f"{_shown(own.get(subject))}. {BEFOREHAND} Declare a column's categories, as "
                "with pandas.Categorical(column, categories)."
            )


def _summary(column: Any) -> Any:
    values = column.decoded() if isinstance(column, Categorical) else column
    is_large = values.size > 10 and values.dtype != object
    return f"an array with the digest {digest([values])[:12]}" if is_large else str(values.tolist())


def _shown(value: Any) -> str:
    text = "none" if value is None else str(value)
    return text if len(text) < 120 else f"{text[:120]}..."
