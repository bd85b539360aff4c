"""Fitting a metric to recent draws x and their gradients g.

The inverse mass matrix S solves S Cov(g) S = Cov(x) (Seyboldt and others, arXiv 2603.18845). For
a normal posterior that is exact from any draws that span the space, even before a chain converges.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx import splitmix
from quincunx.compiler.jaxpr.rows import row
from quincunx.mcmc.control import when
from quincunx.mcmc.history import History, Moments
from quincunx.mcmc.metrics import Dense, Diagonal, LowRank, Metric
from quincunx.mcmc.nuts import Point
from quincunx.records import record

LARGEST_DENSE = 64
LARGEST_LOW_RANK = 2048  # Beyond this, the history is large and its directions mostly noise.

# Shares added to the covariances' diagonals: with too few draws to span the space, and after.
_EARLY_RIDGE = 1e-5
RIDGE = 1e-10
_ROUNDING = 1e-16
_LARGEST_SERIAL_PRODUCT = LARGEST_DENSE**3  # In multiplications.

RANK = 8
_POWER_ITERATIONS = 4
_FIRST_LOW_RANK_ITERATION = 120


class Estimator(ABC):
    metric: Metric

    @abstractmethod
    def observe(self, point: Point, iteration: Array) -> "Estimator":
        """Note a draw."""

    @abstractmethod
    def knowing(self, draws: Point, last: int) -> "Estimator":
        """With a stack of draws, up to number `last`, in place of all it has noted. In NumPy."""

    @abstractmethod
    def refit(self, iteration: Array, dim: Array) -> "Estimator":
        """Update the metric, or keep it if the draws say too little."""


def first_scale(gradient: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(gradient == 0.0, 1.0, np.clip(np.abs(gradient), 1e-20, 1e20) ** -0.5)


def new_estimator(gradient: NDArray[np.float64]) -> Estimator:
    """The richest kind that suits the size, with a first guess from the starting gradient."""
    size = len(gradient)
    scale: Any = first_scale(gradient)
    if size <= LARGEST_DENSE:
        factor: Any = np.diag(scale)
        return DenseEstimator(Dense(factor, factor), History.empty(size))
    if size <= LARGEST_LOW_RANK:
        none: Any = np.zeros((RANK, size))
        return LowRankEstimator(LowRank(scale, none, none[0, :RANK]), History.empty(size))
    return DiagonalEstimator(Diagonal(scale), Moments.empty(size), Moments.empty(size))


@record
class DenseEstimator(Estimator):
    metric: Dense
    history: History

    def observe(self, point: Point, iteration: Array) -> Estimator:
        return replace(self, history=self.history.add(point, iteration))

    def knowing(self, draws: Point, last: int) -> Estimator:
        return replace(self, history=History.of(draws, last))

    def refit(self, iteration: Array, dim: Array) -> Estimator:
        draws, gradients, count = self.history.deviations(iteration)
        ridge = jnp.where(count < 1.5 * dim, _EARLY_RIDGE, RIDGE)
        factor = fit_factor(draws, gradients, ridge, dim)
        fitted = Dense(factor, factor.T)
        return replace(self, metric=when(jnp.isfinite(factor).all(), lambda _: fitted, self.metric))


@record
class LowRankEstimator(Estimator):
    """A diagonal, corrected along the posterior's widest and narrowest few directions."""

    metric: LowRank
    history: History

    def observe(self, point: Point, iteration: Array) -> Estimator:
        return replace(self, history=self.history.add(point, iteration))

    def knowing(self, draws: Point, last: int) -> Estimator:
        return replace(self, history=History.of(draws, last))

    def refit(self, iteration: Array, dim: Array) -> Estimator:
        draws, gradients, _ = self.history.deviations(iteration)
        squares = (jnp.sum(rows**2, axis=0) for rows in (draws, gradients))
        scale = _fit_scale(*squares, otherwise=self.metric.scale)

        def corrected(diagonal: LowRank) -> LowRank:
            directions, stretch = fit_directions(draws / scale, gradients * scale)
            fitted = LowRank(scale, directions, stretch)
            return when(jnp.isfinite(stretch).all(), lambda _: fitted, diagonal)

        diagonal = LowRank(scale, self.metric.directions, jnp.zeros(RANK))
        has_enough = iteration >= _FIRST_LOW_RANK_ITERATION
        return replace(self, metric=when(has_enough, corrected, diagonal))


@record
class DiagonalEstimator(Estimator):
    """One set of moments is in use while the next fills. They switch at each power of two."""

    metric: Diagonal
    in_use: Moments
    filling: Moments

    def observe(self, point: Point, iteration: Array) -> Estimator:
        empty = jax.tree.map(jnp.zeros_like, self.filling)
        return when(
            iteration & (iteration - 1) == 0,
            lambda full: replace(full, in_use=full.filling, filling=empty),
            replace(self, in_use=self.in_use.add(point), filling=self.filling.add(point)),
        )

    def knowing(self, draws: Point, last: int) -> Estimator:
        moments = Moments.of(draws)
        return replace(self, in_use=moments, filling=moments)

    def refit(self, iteration: Array, dim: Array) -> Estimator:
        scale = _fit_scale(*self.in_use.squares, otherwise=self.metric.scale)
        return replace(self, metric=Diagonal(scale))


def fit_factor(draws: Array, gradients: Array, ridge: Array | float, dim: Array | int) -> Array:
    """A dense F from centred rows. It is zero in the padding, and not finite if the fit fails."""
    identity = jnp.eye(draws.shape[1])
    is_used = jnp.arange(len(identity)) < dim
    of_draws, of_gradients = (
        _gram(rows) * (1.0 + ridge * identity) + identity * ~is_used for rows in (draws, gradients)
    )
    lower = lax.linalg.cholesky(of_draws, symmetrize_input=False)
    vectors, values = lax.linalg.eigh(lower.T @ of_gradients @ lower, symmetrize_input=False)
    # Along a direction that the draws have barely explored, rounding can leave nothing positive.
    values = jnp.where(values <= 0.0, _ROUNDING * jnp.max(values), values)
    # Rotating back keeps the padding in its own block, whatever the order of the eigenvectors.
    factor = lower @ (vectors * lax.rsqrt(jnp.sqrt(values))) @ vectors.T
    return jnp.where(is_used & is_used[:, None], factor, 0.0)


def _gram(rows: Array) -> Array:
    """In blocks that OpenBLAS keeps on one thread. Its others would spin on the chains' cores."""
    if rows.size * rows.shape[1] <= _LARGEST_SERIAL_PRODUCT or len(rows) % LARGEST_DENSE:
        return rows.T @ rows
    blocks = rows.reshape(-1, LARGEST_DENSE, rows.shape[1])
    return jnp.sum(blocks.mT @ blocks, axis=0)


def fit_directions(draws: Array, gradients: Array) -> tuple[Array, Array]:
    """Directions and their stretches: a dense fit within the leading principal components."""

    def sharpen(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        of_draws, of_gradients = state[1]
        basis = _orthonormal(jnp.concatenate([of_draws @ draws, of_gradients @ gradients]))
        wide, narrow = jnp.split(basis, 2)
        return basis, jnp.stack([wide @ draws.T, narrow @ gradients.T])

    count, size = draws.shape
    _, noise = splitmix.normal(jnp.zeros((), np.uint64), jnp.asarray(RANK * count), RANK * count)
    start = (jnp.zeros((RANK, size)), noise.reshape(2, -1, count))
    basis, _ = lax.fori_loop(0, _POWER_ITERATIONS, sharpen, start)
    factor = fit_factor(draws @ basis.T, gradients @ basis.T, RIDGE, RANK)
    vectors, variances = lax.linalg.eigh(factor @ factor.T, symmetrize_input=False)
    return vectors.T @ basis, jnp.sqrt(variances) - 1.0


def _fit_scale(of_draws: Array, of_gradients: Array, *, otherwise: Array) -> Array:
    scale = jnp.sqrt(jnp.sqrt(of_draws / of_gradients))
    return jnp.where((scale > 0.0) & (scale < np.inf), scale, otherwise)


def _orthonormal(rows: Array) -> Array:
    """Modified Gram-Schmidt."""

    def settle(index: Array, rows: Array) -> Array:
        unit = row(rows, index) / jnp.linalg.norm(row(rows, index))
        number = jnp.arange(len(rows))[:, None]
        overlap = jnp.where(number > index, (rows @ unit)[:, None], 0.0)
        return jnp.where(number == index, unit, rows - overlap * unit)

    return jnp.asarray(lax.fori_loop(0, len(rows), settle, rows))
