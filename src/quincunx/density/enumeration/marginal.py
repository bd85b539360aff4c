"""A model's log density with as many discrete sites as possible summed out."""

from collections.abc import Container, Sequence
from itertools import accumulate

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import splitmix
from quincunx.density.enumeration.elimination import Elimination, eliminate
from quincunx.density.enumeration.evaluation import stretched
from quincunx.density.enumeration.factors import Placement, combined, factors_of
from quincunx.density.enumeration.labels import Entangled, Ids, Labels, is_finite, shortened
from quincunx.density.enumeration.term_graph import Summand, TermGraph
from quincunx.density.enumeration.weights import IMPOSSIBLE, OUT_OF_SUPPORT, decoded, encoded
from quincunx.density.terms import Inputs, Terms
from quincunx.probability.arrays import Shape


class Marginal:
    """Its methods take the values of every piece but those `summed_out`."""

    summed_out: tuple[str, ...]

    def __init__(self, terms: Terms, whole: Container[str] = ()) -> None:
        self._terms, self._whole = terms, whole
        pieces = list(filter(is_finite, terms.pieces.values()))
        firsts = accumulate((piece.size for piece in pieces), initial=0)
        everyone = list(map(Labels, pieces, firsts))
        while everyone and (culprits := self._plan(everyone)):
            everyone = [labels for labels in everyone if labels not in culprits]
        self.summed_out = tuple(labels.piece.name for labels in everyone)

    def log_density(self, inputs: Inputs) -> Array:
        if not self.summed_out:
            return self._terms.total(inputs)
        tables, rest = self._tables(inputs)
        totals = [Placement(x, (), np.zeros_like(x.rows)) for x in self._elimination.totals]
        return sum(rest, start=decoded(combined(totals, tables, 0, (1,))[0]))

    def complete(self, inputs: Inputs, seed: Array) -> Inputs:
        """The inputs, with a draw of the others from their distribution given these."""
        if not self.summed_out:
            return inputs
        tables, _ = self._tables(inputs)
        stream = splitmix.hashed(jnp.asarray(seed, np.uint64))
        drawn: dict[Labels, Array] = {}
        for step in reversed(self._elimination.sums):
            stream, own = splitmix.fork(stream)
            drawn |= step.draw(tables, drawn, own)
        return {**inputs, **{x.piece.name: x.value(states) for x, states in drawn.items()}}

    def _plan(self, everyone: Sequence[Labels]) -> set[Labels]:
        """Plans to sum out all these pieces, or else returns some that are in the way."""
        for uses_masks in (False, True):
            self._graph = TermGraph(self._terms, everyone, uses_masks, whole=self._whole)
            if not (culprits := self._graph.culprits):
                rows = [_rows_of(summand) for summand in self._graph.summands if summand.slots]
                factors = [x for at, row in enumerate(rows) for x in factors_of(at, *row, everyone)]
                outcome = eliminate(everyone, factors, len(rows))
                if not isinstance(outcome, Entangled):
                    self._elimination: Elimination = outcome
                    self._shapes = [shape for shape, _ in rows]
                    return set()
                culprits = set(outcome.culprits)
        return culprits

    def _tables(self, inputs: Inputs) -> tuple[list[Array], list[Array]]:
        """All the tables that factors use, and the totals of the summands that have no labels."""
        summands, shapes = self._graph.summands, iter(self._shapes)
        tables, rest = [], []
        for (site, value, slots), table in zip(summands, self._graph.tables(inputs)):
            if not slots:
                rest.append(jnp.sum(stretched(table, value.shape)))
                continue
            table = _summed_to(table, [x.states for x in slots], value.shape, next(shapes))
            tables.append(encoded(table, OUT_OF_SUPPORT if site in self.summed_out else IMPOSSIBLE))
        return self._with_sums(tables), rest

    def _with_sums(self, of_summands: Sequence[Array]) -> list[Array]:
        tables = list(of_summands)
        for step in self._elimination.sums:
            tables.append(step.summed(tables))
        return tables


def _rows_of(summand: Summand) -> tuple[Shape, list[Ids]]:
    """The shape and owners of a summand, once it is summed along axes with the same labels."""
    owners = shortened([slot.owners for slot in summand.slots])
    return np.broadcast_shapes(*(x.shape for x in owners)), owners


def _summed_to(table: Array, states: Sequence[int], full: Shape, rows: Shape) -> Array:
    axes = [len(states) + axis for axis in range(len(full)) if full[axis] > rows[axis]]
    own = table.shape[len(states) :]
    shape = (*states, *(length if length > row else at for length, row, at in zip(full, rows, own)))
    table = stretched(table, shape)
    return jnp.sum(table, axes, keepdims=True) if axes else table
