"""Lists and dictionaries of like blocks, which a record's traced field can index."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from quincunx.records import record, static


class LabelNeededError(Exception):
    """A residual did something with a label other than look up a block."""


@record
class Label:
    """Stands for a string that differs between the records of a group: `names[code]`."""

    code: Any
    names: tuple[Hashable, ...] = static()

    def _refuse(self, *_: object) -> NoReturn:
        raise LabelNeededError

    __eq__ = __hash__ = __bool__ = __str__ = __format__ = _refuse


def as_label(values: list[Any]) -> Label | None:
    """None unless the values are strings that differ."""
    if not all(isinstance(value, str) for value in values):
        return None
    codes = {name: code for code, name in enumerate(dict.fromkeys(values))}
    return Label(np.array([codes[x] for x in values]), tuple(codes)) if len(codes) > 1 else None


@record
class BlockList:
    """Each leaf of `stacked` has a row for each item."""

    stacked: Any

    def __len__(self) -> int:
        return len(jax.tree.leaves(self.stacked)[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        rows = jax.tree.map(lambda leaf: leaf[index], self.stacked)
        return BlockList(rows) if isinstance(index, slice) else rows


@record
class BlockDictionary(Mapping[Any, Any]):
    """A traced key that is missing gives a block of NaN."""

    stacked: Any
    rows: dict[Hashable, int] = static()

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.rows)

    def __getitem__(self, key: Any) -> Any:
        row: Any
        if isinstance(key, Label):
            table = np.array([self.rows.get(name, -1) for name in key.names])
            row = jnp.asarray(table)[key.code]
            is_there = True if table.min() >= 0 else row >= 0
        elif isinstance(key, Tracer):
            keys = jnp.asarray(np.array(list(self.rows)))  # JAX has sorted them.
            row = jnp.minimum(jnp.searchsorted(keys, key), len(keys) - 1)
            is_there = keys[row] == key
        else:
            row, is_there = self.rows[key], True
        block = BlockList(self.stacked)[row]
        if is_there is True:
            return block
        return jax.tree.map(lambda leaf: leaf + jnp.where(is_there, 0.0, np.nan), block)
