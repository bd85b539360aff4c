"""A few rows of every process, as one small data set that all of them have."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quincunx.density.data import Arguments
from quincunx.density.flat import FlatModel
from quincunx.density.subsamples import extreme_rows
from quincunx.sharding.shard import Shard
from quincunx.sharding.team import Team
from quincunx.tables.categorical import Categorical
from quincunx.tables.columns import as_categorical, as_stored

_POOLED_ROWS = 400  # Apart from the extremes.


class Pool(NamedTuple):
    arguments: Arguments
    size: int
    rows: NDArray[np.int_]  # Those that this process gave.
    slots: NDArray[np.int_]  # Where they are in the pool.


def columns_of(flat: FlatModel) -> dict[str, Any]:
    """The arrays and scalars of the data, by path."""
    return {at.path: x for at, x in flat.arguments.columns(also=flat.arguments.paths)}


def row_axes(shard: Shard, team: Team) -> dict[str, int]:
    """By path, an axis that is as long as the plate in every process. 0 for that length itself."""

    def candidates(x: Any) -> set[int]:
        lengths = [x] if x.ndim == 0 and as_stored(x).dtype.kind in "iu" else x.shape
        return {axis for axis, length in enumerate(lengths) if length == shard.plate.size}

    columns = columns_of(shard.flat)
    found = team.gather({path: candidates(x) for path, x in columns.items()})
    common = {path: set.intersection(*(x.get(path, set()) for x in found)) for path in columns}
    return {path: min(axes) for path, axes in common.items() if axes}


def pool_rows(shard: Shard, axes: Mapping[str, int], team: Team) -> Pool:
    flat = shard.flat
    columns = {path: x for path, x in columns_of(flat).items() if path in axes and x.ndim}
    rows, counts = _choose_rows(shard.plate.size, list(map(as_stored, columns.values())), team)
    parts = team.gather({path: _taken(x, rows, axes[path]) for path, x in columns.items()})
    size = sum(counts)

    def pooled(path: str, own: Any) -> Any:
        if path in columns:
            values = np.concatenate([part[path] for part in parts], axes[path])
            return _coded(values, own) if isinstance(own, Categorical) else values
        if path in axes:
            return size
        # A frame finds its length by changing a blank column, which has the frame's own path.
        is_frame_of_rows = any(x.startswith(f"{path}.") for x in columns)
        return np.zeros(size) if is_frame_of_rows else own

    slots = sum(counts[: team.rank]) + np.arange(len(rows))
    return Pool(flat.arguments.changed(pooled), size, rows, slots)


def _choose_rows(size: int, columns: list[Any], team: Team) -> tuple[NDArray[np.int_], list[int]]:
    """This process's, and how many each gives.

    They include the extremes, so that a maximum over the pool is that over all the rows. The pool
    is of another size than any process's plate, so that its shapes show which axes are of rows.
    """
    extremes = extreme_rows(size, [x for x in columns if x.dtype.kind in "biufmM"])
    most = max(_POOLED_ROWS // team.size, 1)
    sampled = np.random.default_rng(0).choice(size, min(size, most), replace=False)
    for count in range(most, 0, -1):
        rows = np.union1d(sampled[:count], np.array(extremes, int))
        sizes, counts = zip(*team.gather((size, len(rows))))
        if sum(counts) not in sizes:
            break
    return rows, list(counts)


def _taken(column: Any, rows: NDArray[np.int_], axis: int) -> NDArray[Any]:
    part = column[(*[slice(None)] * axis, rows)]
    return np.asarray(part.decoded() if isinstance(part, Categorical) else part)


def _coded(labels: NDArray[Any], own: Categorical) -> Categorical:
    """With the same categories, unless other processes have others, such as names of rows."""
    column = as_categorical(labels, own.coding.origin)
    is_covered = set(column.coding.labels) <= set(own.coding.labels)
    return own.with_codes(column.recoded(own.coding.labels).raw) if is_covered else column
