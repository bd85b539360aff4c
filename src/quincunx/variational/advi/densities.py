"""The density that the ELBO averages: of all the data, or of one minibatch for each pair."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from quincunx.optimize.target import Target, Vector
from quincunx.variational.proposal import Minibatches

# From points of shape (2, pairs, dim), and which of the sample's pairs those are, to the log
# densities and their gradients. Both are NaN where there is no density.
Density = Callable[[Vector, slice], tuple[Vector, Vector]]

_ELEMENTS_AT_ONCE = 2**18


def around(mean: Vector, offsets: Vector) -> Vector:
    """Pairs of points, on opposite sides of the mean."""
    points = np.empty((2, *offsets.shape))
    np.add(mean, offsets, out=points[0])
    np.subtract(mean, offsets, out=points[1])
    return points


def evaluate_pairs(target: Target, points: Vector) -> tuple[Vector, Vector]:
    values, gradients = target.evaluate(points.reshape(-1, target.dim))
    return values.reshape(points.shape[:-1]), gradients.reshape(points.shape)


class Anchor(NamedTuple):
    """A point, and the gradient there from all the data."""

    position: Vector
    gradient: Vector


class Subsampled:
    """Both points of a pair get the same rows, so the rows' own slope does not reach the scale.

    That slope would still move the mean, by many standard deviations of a large posterior. So it is
    replaced by the true one at an `anchor`, as in SVRG (Johnson and Zhang, 2013). The remaining
    error is in the curvature, and shrinks with the distance from the anchor.
    """

    def __init__(
        self,
        minibatches: Minibatches,
        pairs: int,
        anchor: Anchor | None,
        generator: np.random.Generator,
    ) -> None:
        self._target = minibatches.target
        self._rows = _deal(minibatches.plates, pairs, generator)
        self._dim = self._target.dim - self._rows.shape[1]
        self._origin = self._tilt = np.zeros(self._dim)
        if anchor is not None:
            repeated = np.broadcast_to(anchor.position, (1, pairs, self._dim))
            _, gradients = self(repeated, slice(None))
            tilt = anchor.gradient - gradients[0].mean(axis=0)
            self._origin, self._tilt = anchor.position, np.where(np.isfinite(tilt), tilt, 0.0)

    def __call__(self, points: Vector, pairs: slice) -> tuple[Vector, Vector]:
        values, gradients = np.empty(points.shape[:-1]), np.empty(points.shape)
        rows, length = self._rows[pairs], max(_ELEMENTS_AT_ONCE // self._target.dim, 1)
        for first in range(0, len(rows), length):
            some = slice(first, first + length)
            # The two points of a pair are neighbours, so that their rows are fetched once.
            joined = np.empty((len(rows[some]), len(points), self._target.dim))
            joined[..., : self._dim] = points[:, some].swapaxes(0, 1)
            joined[..., self._dim :] = rows[some, None]
            own_values, own_gradients = evaluate_pairs(self._target, joined)
            values[:, some] = own_values.T
            gradients[:, some] = own_gradients[..., : self._dim].swapaxes(0, 1)
        return values + (points - self._origin) @ self._tilt, gradients + self._tilt


def _deal(plates: Sequence[tuple[int, int]], count: int, generator: np.random.Generator) -> Vector:
    """So many batches, as rows. No row of the data comes again until all have come."""
    columns = []
    for size, batch_size in plates:
        wanted, dtype = count * batch_size, np.min_scalar_type(size)
        epochs = (
            generator.choice(size, min(size, wanted - size * epoch), replace=False).astype(dtype)
            for epoch in range(math.ceil(wanted / size))
        )
        columns.append(np.concatenate(list(epochs)).reshape(count, batch_size))
    return np.hstack(columns)
