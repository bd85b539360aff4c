"""The density that the ELBO averages: of all the data, or of one minibatch for each pair."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from quincunx.optimize.target import Target, Vector
from quincunx.variational.proposal import Minibatches, Task

# From points of shape (2, pairs, dim), and which of the sample's pairs those are, to the log
# densities and their gradients. Both are NaN where there is no density.
Density = Callable[[Vector, slice], tuple[Vector, Vector]]

_ELEMENTS_AT_ONCE = 2**18
_USUAL_STEPS = 8  # Of a climb, for the progress bar.


class OutOfGradientsError(Exception):
    pass


class Densities:
    """Makes a `Density` for each sample, and counts the gradients that they take."""

    spent = 0

    def __init__(self, task: Task, minibatches: Minibatches | None, max_gradients: int) -> None:
        self._task, self.minibatches, self._max_gradients = task, minibatches, max_gradients
        self._expected = 0

    def for_sample(self, pairs: int, anchor: Vector | None = None) -> Density:
        if self.spent + 2 * pairs > self._max_gradients:  # Before the sample takes any memory.
            raise OutOfGradientsError
        self._expected = max(self._expected, self.spent + 2 * pairs * _USUAL_STEPS)
        target, subsampled = self._task.target, None
        if self.minibatches:
            subsampled = _Subsampled(self.minibatches, pairs, self._task.generator)
            if anchor is not None:
                self._spend(1 + pairs)
                subsampled.anchor_at(anchor, _evaluate(target, anchor)[1])

        def density(points: Vector, some: slice) -> tuple[Vector, Vector]:
            self._spend(2 * points.shape[1])
            return subsampled(points, some) if subsampled else _evaluate(target, points)

        return density

    def _spend(self, gradients: int) -> None:
        if self.spent + gradients > self._max_gradients:
            raise OutOfGradientsError
        self.spent += gradients
        if self.spent > self._expected:
            self._expected = 2 * self.spent
        self._task.report(self.spent, self._expected)


def around(mean: Vector, offsets: Vector) -> Vector:
    """Pairs of points, on opposite sides of the mean."""
    points = np.empty((2, *offsets.shape))
    np.add(mean, offsets, out=points[0])
    np.subtract(mean, offsets, out=points[1])
    return points


class _Subsampled:
    """Both points of a pair get the same rows, so the rows' own slope does not reach the scale."""

    def __init__(self, minibatches: Minibatches, pairs: int, generator: np.random.Generator):
        self._target = minibatches.target
        self._rows = _deal(minibatches.plates, pairs, generator)
        self._dim = self._target.dim - self._rows.shape[1]
        self._anchor = self._tilt = np.zeros(self._dim)

    def anchor_at(self, position: Vector, gradient: Vector) -> None:
        """Tilt the density to have the `gradient` of all the data, as SVRG does.

        The rows' own slope would move the mean by many standard deviations of a large posterior.
        What remains is an error in the curvature, which does no harm near the anchor.
        """
        repeated = np.broadcast_to(position, (1, len(self._rows), self._dim))
        tilt = gradient - self(repeated, slice(None))[1][0].mean(axis=0)
        self._anchor, self._tilt = position, np.where(np.isfinite(tilt), tilt, 0.0)

    def __call__(self, points: Vector, pairs: slice) -> tuple[Vector, Vector]:
        values, gradients = np.empty(points.shape[:-1]), np.empty(points.shape)
        rows, length = self._rows[pairs], max(_ELEMENTS_AT_ONCE // self._target.dim, 1)
        for first in range(0, len(rows), length):
            some = slice(first, first + length)
            # The two points of a pair are neighbours, so that their rows are fetched once.
            joined = np.empty((len(rows[some]), len(points), self._target.dim))
            joined[..., : self._dim] = points[:, some].swapaxes(0, 1)
            joined[..., self._dim :] = rows[some, None]
            own_values, own_gradients = _evaluate(self._target, joined)
            values[:, some] = own_values.T
            gradients[:, some] = own_gradients[..., : self._dim].swapaxes(0, 1)
        return values + (points - self._anchor) @ self._tilt, gradients + self._tilt


def _evaluate(target: Target, points: Vector) -> tuple[Vector, Vector]:
    values, gradients = target.evaluate(points.reshape(-1, target.dim))
    return values.reshape(points.shape[:-1]), gradients.reshape(points.shape)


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
