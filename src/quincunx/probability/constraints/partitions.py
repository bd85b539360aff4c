"""Partitions, written as the table of each customer."""

import numpy as np
from jax import lax

from quincunx.probability.arrays import Numeric, is_traced, namespace
from quincunx.probability.constraints.base import Constraint
from quincunx.probability.constraints.scalars import nonnegative_integer
from quincunx.records import record


@record
class Seating(Constraint):
    """Vectors of tables that are numbered from 0 in order of first use: one for each partition."""

    @property
    def event_dim(self) -> int:
        return 1

    @property
    def is_discrete(self) -> bool:
        return True

    def check(self, value: Numeric) -> Numeric:
        xp = namespace(value)
        value = xp.asarray(value)
        return xp.all(nonnegative_integer.check(value) & (value <= tables_in_use(value)), axis=-1)

    def describe(self) -> str:
        return "tables numbered from 0 in order of first use"

    def feasible_like(self, value: Numeric) -> Numeric:
        return 0.0


def tables_in_use(tables: Numeric) -> Numeric:
    """How many tables each customer finds occupied on arriving."""
    xp = namespace(tables)
    highest: Numeric
    if is_traced(tables):
        highest = lax.cummax(tables, tables.ndim - 1)
    else:
        highest = np.maximum.accumulate(np.asarray(tables), axis=-1)
    return xp.concatenate([xp.zeros_like(highest[..., :1]), highest[..., :-1] + 1], axis=-1)


def opens_table(tables: Numeric) -> Numeric:
    return tables == tables_in_use(tables)


seating = Seating()
