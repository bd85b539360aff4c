"""The Hessian at a point, from differences of gradients.

No one step suits every direction. So the axes are stretched and turned until each is about one
standard deviation long, where a fixed fraction of it is accurate.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from quincunx.optimize.target import Target, Vector

STEP = 0.01  # As a fraction of an axis.

_LEEWAY = 25.0  # The curvature along an axis may differ from 1 by this factor.
_MOST_STRETCHES = 16
_MOST_TURNS = 5
_LEAST_EIGENVALUE = 1e-3  # That one measurement can resolve.
_ROUGH = 0.05  # The asymmetry of a Hessian whose diagonal is 1.
_LONGEST = 1e10  # In conditional standard deviations. Any curvature beyond that is rounding.
_AGREEMENT = 0.05  # Between a slope and its prediction.
_LEAST_FALL = 0.01  # As a share of the slope that the curvature predicts.


@dataclass(frozen=True)
class Curvature:
    """The log density has a second derivative of -1 along each row of `axes`, and no cross terms.

    That holds if there is no `fault`: a direction in which it does not fall on both sides. Where
    it `curves_up` along the fault, the second derivative is +1. Axes that could not be measured
    are None. The density `is_rough` if it falls every way, but no Hessian fits its slopes.
    """

    axes: Vector | None
    fault: Vector | None = None
    curves_up: bool = False
    evaluations: int = 0
    is_rough: bool = False


def measure(target: Target, position: Vector, axes: Vector) -> Curvature:
    """Within the space that the rows of `axes` span. Their lengths are a first guess."""
    probes = _Probes(target, position, axes)
    for turn in range(_MOST_TURNS):
        if len(unsettled := probes.stretch()):
            return Curvature(None, probes.axes[unsettled[0]], evaluations=probes.evaluations)
        if turn == 0:
            conditional_scales = np.abs(probes.axes).max(axis=0) + np.finfo(float).tiny
        axes = probes.axes / np.sqrt(np.abs(probes.curvatures))[:, None]
        matrix = probes.differences @ axes.T / np.sqrt(np.abs(probes.curvatures))[:, None]
        error = np.linalg.norm(matrix - matrix.T, axis=0).max()
        matrix, least = (matrix + matrix.T) / 2, max(_LEAST_EIGENVALUE, min(10 * error, 0.5))
        with suppress(np.linalg.LinAlgError):  # Far cheaper than the eigenvalues, if all are large.
            np.linalg.cholesky(matrix - least * np.eye(len(matrix)))
            axes = np.linalg.solve(np.linalg.cholesky(matrix), axes)
            return Curvature(axes, probes.lopsided_axis(), evaluations=probes.evaluations)
        eigenvalues, vectors = np.linalg.eigh(matrix)
        sizes = np.maximum(np.abs(eigenvalues), _LEAST_EIGENVALUE**3)
        axes = (vectors / np.sqrt(sizes)).T @ axes
        if sizes.min() > least and eigenvalues[0] < 0.0:
            return Curvature(axes, axes[0], True, probes.evaluations)
        if (np.abs(axes) > _LONGEST * conditional_scales).any():
            return Curvature(None, axes[np.argmin(sizes)], evaluations=probes.evaluations)
        probes.axes = axes
    is_rough = error > _ROUGH and probes.lopsided_axis() is None
    return Curvature(None, axes[np.argmin(sizes)], False, probes.evaluations, is_rough)


def curvatures_along(target: Target, position: Vector, axes: Vector) -> Vector:
    """Minus the second derivative along each row."""
    probes = _Probes(target, position, axes)
    probes.take(np.arange(len(axes)))
    return probes.curvatures


def predicts_slopes(target: Target, position: Vector, axes: Vector, weights: Vector) -> bool:
    """Whether a `Curvature`'s axes give the slopes in the directions that weigh them by each row.

    One pair of gradients so tests every axis, where `curvatures_along` takes a pair for each.
    """
    probes = _Probes(target, position, weights @ axes)
    probes.take(np.arange(len(weights)))
    return bool((np.abs(probes.differences @ axes.T / weights - 1.0) < _AGREEMENT).all())


class _Probes:
    """The gradients a short way ahead and behind, along each axis."""

    def __init__(self, target: Target, position: Vector, axes: Vector) -> None:
        self._target, self._position, self.axes = target, position, axes.copy()
        self.differences = np.empty(axes.shape)  # Minus the Hessian times each axis.
        self._slopes = np.empty((2, len(axes)))  # Back towards the position.
        self.evaluations = 0

    @property
    def curvatures(self) -> Vector:
        return np.asarray(self._slopes.mean(axis=0) / STEP)

    def take(self, rows: np.ndarray) -> None:
        steps = np.multiply.outer([STEP, -STEP], self.axes[rows])
        _, gradients = self._target.evaluate(np.concatenate(self._position + steps))
        ahead, behind = gradients = gradients.reshape(steps.shape)
        self.differences[rows] = (behind - ahead) / (2 * STEP)
        self._slopes[:, rows] = np.einsum("sij,sij->si", gradients, steps) / -STEP
        self.evaluations += 2 * len(rows)

    def stretch(self) -> np.ndarray:
        """Bring each axis's curvature near to 1. Return the rows for which that failed."""
        rows = np.arange(len(self.axes))
        for attempt in range(_MOST_STRETCHES):
            self.take(rows)
            sizes = np.nan_to_num(np.abs(self.curvatures), nan=np.inf)
            if not len(rows := np.flatnonzero((sizes > _LEEWAY) | (sizes < 1 / _LEEWAY))):
                break
            # The square root is right for a parabola, but would oscillate on a flatter peak.
            power = -1 / 3 if attempt else -1 / 2
            self.axes[rows] *= np.clip(sizes[rows], 1e-6, 1e6)[:, None] ** power
        return rows

    def lopsided_axis(self) -> Vector | None:
        """One along which the density is level or rises on a side, as it does on an asymptote."""
        falls = self._slopes.min(axis=0) / (STEP * np.abs(self.curvatures))
        return self.axes[np.argmin(falls)] if falls.min() < _LEAST_FALL else None
