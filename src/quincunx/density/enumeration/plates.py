"""Summing out a piece whose labels share no row, so that each has a sum of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from quincunx import splitmix
from quincunx.density.enumeration.factors import Factor, Neighbours, Placement, combined
from quincunx.density.enumeration.labels import Labels, is_affordable
from quincunx.density.enumeration.weights import draw, log_sum


@dataclass(frozen=True)
class PlateSum:
    labels: Labels
    neighbours: Neighbours
    placements: list[Placement]

    @property
    def pieces(self) -> list[Labels]:
        return [self.labels]

    @property
    def count(self) -> int:
        return self.labels.count

    def summed(self, tables: Sequence[Array]) -> Array:
        """A table for the neighbours, with a row for each label."""
        return log_sum(self._joint(tables))

    def draw(
        self, tables: Sequence[Array], drawn: dict[Labels, Array], stream: Array
    ) -> dict[Labels, Array]:
        """The labels' states, given those `drawn` for the neighbours."""
        log_weights = self.neighbours.given(self._joint(tables), 1, drawn)
        return {self.labels: draw(log_weights, splitmix.uniforms(stream, (self.count,))[1])}

    def _joint(self, tables: Sequence[Array]) -> Array:
        table = combined(self.placements, tables, 1 + len(self.neighbours.columns), (self.count,))
        return jnp.broadcast_to(table, (self.labels.states, *table.shape[1:]))


def plate_sum(labels: Labels, factors: Sequence[Factor]) -> PlateSum | None:
    """`factors` are all that involve the piece. None if its labels cannot be summed out yet."""
    neighbours, placements = Neighbours(labels.count), []
    for factor in factors:
        cells, *others = (members for piece, members in factor.columns if piece is labels)
        if others:
            return None
        axes = []
        for column in factor.columns:
            position = -1 if column[0] is labels else neighbours.add(column, cells)
            if position is None:
                return None
            axes.append(1 + position)
        placements.append(Placement(factor, tuple(axes), cells))
    fits = is_affordable((labels.states, *neighbours.states), labels.count)
    return PlateSum(labels, neighbours, placements) if fits else None
