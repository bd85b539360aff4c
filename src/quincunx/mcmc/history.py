"""What warm-up remembers of its draws: recent ones in full, or only their moments."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.rows import row, with_row
from quincunx.mcmc.nuts import Point
from quincunx.records import record

_ROWS = 256
# Shares of the draws so far: the oldest are never used, and the newest nearly always.
_ALWAYS_FORGOTTEN = 0.15
_USUALLY_KEPT = 0.4

# A chain that is still climbing has left behind the draws that are this much lower, per dimension.
_FAR_BELOW = 5.0
_FEWEST_KEPT = 8


@record
class History:
    """A ring of draws. A long warm-up thins them, so the ring always spans most of it."""

    positions: Array
    gradients: Array
    log_densities: Array
    iterations: Array  # Counted from 1. Zero marks an empty row.
    cursor: Array

    @staticmethod
    def empty(size: int) -> "History":
        zeros: Any = np.zeros
        vectors, scalars = zeros((_ROWS, size)), zeros(_ROWS)
        return History(vectors, vectors, scalars, scalars, zeros(()))

    @staticmethod
    def of(draws: Point, last: int) -> "History":
        count, size = draws.position.shape
        vectors: Any = np.zeros((2, _ROWS, size))
        scalars: Any = np.zeros((2, _ROWS))
        vectors[:, :count] = draws.position, draws.gradient
        scalars[:, :count] = draws.log_density, np.arange(last - count, last) + 1
        cursor: Any = np.array(count, float)
        return History(vectors[0], vectors[1], scalars[0], scalars[1], cursor)

    def add(self, point: Point, iteration: Array) -> "History":
        slot = lax.rem(self.cursor.astype(int), _ROWS)
        return History(
            with_row(self.positions, slot, point.position),
            with_row(self.gradients, slot, point.gradient),
            with_row(self.log_densities, slot, point.log_density),
            with_row(self.iterations, slot, iteration.astype(float)),
            self.cursor + jnp.minimum(1.0, _ROWS / iteration),
        )

    def deviations(self, iteration: Array) -> tuple[Array, Array, Array]:
        """The useful draws and gradients less their means, zero elsewhere, and their number."""
        newest = jnp.argmax(self.iterations)
        first = jnp.maximum(self._arrival(iteration), self._first_nearby(iteration, newest))
        is_useful = (self.iterations >= first)[:, None]
        count = jnp.sum(is_useful, dtype=float)

        def centred(rows: Array) -> Array:
            # Going by way of one row leaves exact zeros if the chain has not moved.
            offsets = jnp.where(is_useful, rows - row(rows, newest), 0.0)
            return jnp.where(is_useful, offsets - jnp.sum(offsets, axis=0) / count, 0.0)

        return centred(self.positions), centred(self.gradients), count

    def _arrival(self, iteration: Array) -> Array:
        """When the log density first reached its recent level. Earlier draws are far away."""
        start_of_recent = jnp.maximum((1.0 - _USUALLY_KEPT) * iteration - 2.0, 1.0)
        level = jnp.mean(self.log_densities, where=self.iterations >= start_of_recent)
        has_arrived = (self.log_densities >= level) & (self.iterations > 0)
        arrival = jnp.min(self.iterations, where=has_arrived, initial=np.inf)
        return jnp.clip(arrival, _ALWAYS_FORGOTTEN * iteration, start_of_recent)

    def _first_nearby(self, iteration: Array, newest: Array) -> Array:
        """On a steep climb even recent draws are from where the curvature was quite different."""
        size = self.positions.shape[1]
        floor = row(self.log_densities, newest) - _FAR_BELOW * (size + 10)
        last_far = jnp.max(self.iterations, where=self.log_densities < floor, initial=0.0)
        return jnp.minimum(last_far + 1.0, iteration - (_FEWEST_KEPT + size // 4))


@record
class Moments:
    """Welford's running moments, of draws in row 0 and gradients in row 1."""

    count: Array
    mean: Array
    squares: Array

    @staticmethod
    def empty(size: int) -> "Moments":
        zeros: Any = np.zeros
        return Moments(zeros(()), zeros((2, size)), zeros((2, size)))

    @staticmethod
    def of(draws: Point) -> "Moments":
        rows: Any = np.stack([draws.position, draws.gradient], axis=1)
        count: Any = np.array(len(rows), float)
        return Moments(count, rows.mean(axis=0), count * rows.var(axis=0))

    def add(self, point: Point) -> "Moments":
        count = self.count + 1.0
        step = jnp.stack([point.position, point.gradient]) - self.mean
        return Moments(count, self.mean + step / count, self.squares + self.count / count * step**2)
