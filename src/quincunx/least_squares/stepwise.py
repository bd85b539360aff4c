"""Iterating from Python, with the Jacobian in memory and a linear solver that suits it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.least_squares import linear
from quincunx.least_squares.blocks import block_structure
from quincunx.least_squares.marquardt import Point
from quincunx.least_squares.programs import Compiler
from quincunx.least_squares.terms import Strip, Term
from quincunx.least_squares.unknowns import Unknowns

T = TypeVar("T")


class Stepwise:
    """An engine for `marquardt`. Its solver holds the last point that it adopted."""

    xp: Any = np

    def __init__(
        self, terms: Sequence[Term], unknowns: Unknowns, compiler: Compiler, method: linear.Method
    ) -> None:
        self._unknowns, self._method = unknowns, method
        self._bands = [band for term in terms for band in term.bands]

        def visit(x: Array, step: Array) -> Any:
            x = unknowns.plus(x, step)
            costs, parts = zip(*(term.linearise(x) for term in terms))
            bands = [band for part in parts for band in part]
            residuals = [jnp.concatenate([x.residuals for x in strips], 1) for strips in bands]
            return x, sum(costs), list(map(_jacobian, bands)), residuals

        size, dim = unknowns.parameters.size, unknowns.dim
        self._visit = compiler.compile(visit, np.zeros(size), np.zeros(dim))

    @cached_property
    def solver(self) -> linear.Solver:
        bands = [band for band in self._bands if band.columns.size]
        return linear.analyse(block_structure(bands, self._unknowns.dim), self._method)

    def choose(self, condition: Any, first: Callable[[], T], second: Callable[[], T]) -> T:
        return first() if condition else second()

    def visit(self, x: np.ndarray, step: np.ndarray) -> Point:
        if not np.isfinite(step).all():
            return Point(x, None, np.float64(np.nan), None, None, None)
        x, cost, *arrays = self._visit(x, step)
        model = [
            (band, jacobian.reshape(*residuals.shape, band.columns.shape[1]), residuals)
            for band, jacobian, residuals in zip(self._bands, arrays, arrays[len(self._bands) :])
        ]
        return Point(x, None, cost[()], None, None, model)

    def adopted(self, point: Point) -> Point:
        used = [(len(band.columns), j, r) for band, j, r in point.model if band.columns.size]
        self.solver.linearise(
            [jacobian.reshape(count, -1, jacobian.shape[-1]) for count, jacobian, _ in used],
            [residuals.reshape(count, -1) for count, _, residuals in used],
        )
        return point._replace(
            values=point.x[self._unknowns.positions],
            gradient=self.solver.gradient,
            curvature=self.solver.curvature,
        )

    def solve(self, point: Point, damping: np.ndarray) -> np.ndarray:
        step = self.solver.step(damping)
        return np.full_like(damping, np.nan) if step is None else step

    def stretch(self, point: Point, step: np.ndarray) -> Any:
        padded = np.append(step, 0.0)
        changes = (np.einsum("...ij,...j", j, padded[band.columns]) for band, j, _ in point.model)
        return sum(np.vdot(change, change) for change in changes)

    def failure_at(self, x: np.ndarray) -> ModelError:
        """For a start whose cost is not finite."""
        point, names = self.visit(x, np.zeros(self._unknowns.dim)), self._unknowns.parameters
        if (broken := np.flatnonzero(~np.isfinite(point.x))).size:
            return ModelError(
                f"The manifold of {names.listed(broken)} gives NaN for a step of zero. Start on "
                "the manifold: a quaternion of no rotation is (1, 0, 0, 0)."
            )
        for band, _, residuals in point.model:
            if (bad := np.argwhere(~np.isfinite(residuals))).size:
                return ModelError(
                    f"At the start, {band.origin(*bad[0])}, gives {residuals[tuple(bad[0])]}"
                    f"{_others(bad)}. Look for missing data or a key that the parameters lack, "
                    "or start where the residual is defined."
                )
        for band, jacobian, _ in point.model:
            columns = np.broadcast_to(band.columns[:, None], jacobian.shape)
            if (bad := np.argwhere(~np.isfinite(jacobian))).size:
                record, row, _ = bad[0]
                moved = columns[record, row][~np.isfinite(jacobian[record, row])]
                involved = names.listed(self._unknowns.positions[moved[moved != linear.CONSTANT]])
                return ModelError(
                    f"At the start, {band.origin(record, row)}, has a derivative of "
                    f"{jacobian[tuple(bad[0])]} with respect to {involved or 'a constant'}. A root "
                    "or a norm has none at zero: start elsewhere, and for rotations use "
                    "qx.rotations."
                )
        return ModelError(
            "At the start, the squares of the residuals or their derivatives overflow. Start "
            "nearer the solution, or use smaller units."
        )


def _jacobian(strips: list[Strip]) -> Array:
    """In the order of `(count, rows, columns)`, with each element written once."""
    slabs = [slab for strip in strips for slab in strip.slabs]
    return jnp.concatenate(slabs, -1) if slabs else jnp.zeros(0)


def _others(bad: np.ndarray) -> str:
    return f", and {len(bad) - 1:,} more are not finite" if len(bad) > 1 else ""
