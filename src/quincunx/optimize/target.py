"""A compiled log density, as the algorithms that climb or approximate it see it."""

import copy
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx.compiler.linking import Linker, ValueAndGrad, padded_size
from quincunx.compiler.native import Executable
from quincunx.mcmc.threads import run_in_turns, usable_cores
from quincunx.optimize.lbfgs import Limits, row, with_row
from quincunx.optimize.line_search import Point

Vector = NDArray[np.float64]


class Counting(Protocol):
    @property
    def evaluations(self) -> Any: ...


State = TypeVar("State", bound=Counting)

_SECONDS_PER_BURST = 0.1
_SECONDS_WORTH_THREADS = 0.002
_FIRST_BUDGET = 16
_FASTEST_BUDGET_GROWTH = 1000
_ELEMENTS_PER_BATCH = 2**14


class Target:
    """A value and gradient of `dim` numbers. Compiled algorithms see vectors padded to `size`.

    They return to Python after `budget` gradients, for the progress bar and Ctrl-C. Timers set
    that, so nothing that they compute may depend on it.
    """

    def __init__(self, dim: int, density: Any, log_jacobian: Any = None) -> None:
        self.dim, self.size = dim, padded_size(dim)
        self.budget = _FIRST_BUDGET
        self._parts = [density] if log_jacobian is None else [density, log_jacobian]
        self._linker, self._weights = Linker(dim, *self._parts), [0.0] * (len(self._parts) - 1)

    def with_jacobian(self, share: float) -> "Target":
        """With only this share of the `log_jacobian`, if that was given, left in the density."""
        changed = copy.copy(self)
        changed._weights = [share - 1.0] * len(self._weights)
        return changed

    def padded(self, vectors: Vector) -> Vector:
        wide = np.zeros((*vectors.shape[:-1], self.size))
        wide[..., : self.dim] = vectors
        return wide

    def point(self, position: Vector) -> Point:
        """The position with its value and gradient, padded."""
        value, gradient = self._parts[0](position)
        point = Point(self.padded(position), value, self.padded(gradient))
        return self._with_rest(point, self._weights)

    def rescored(self, point: Point, former: "Target") -> Point:
        """A point of a target with another share of the Jacobian, without reading the data."""
        return self._with_rest(point, map(operator.sub, self._weights, former._weights))

    def _with_rest(self, point: Point, weights: Iterable[float]) -> Point:
        position, value, gradient = point
        for weight, part in zip(weights, self._parts[1:]):
            more, steeper = part(position[: self.dim])
            value, gradient = value + weight * more, gradient + weight * self.padded(steeper)
        return Point(position, value, gradient)

    def helped(self) -> AbstractContextManager[None]:
        """In this context the other cores share each gradient's rows, if there are many.

        They spin while they wait, so keep `values` and `evaluate`, which have threads, outside it.
        """
        if isinstance(density := self._parts[0], Executable):
            return density.helped(len(usable_cores()) - 1)
        return nullcontext()

    def advance(
        self,
        algorithm: Callable[..., State],
        state: State,
        limits: Limits,
        *rest: Any,
        helpers: int = 0,
    ) -> State:
        """The state after one burst of `algorithm(value_and_grad, state, limits, *rest)`."""
        began, spent = time.perf_counter(), int(state.evaluations)
        limits = limits._replace(evaluations=np.int64(spent + self.budget))
        leaves = self._linker.run(algorithm, self._weights, state, limits, *rest, helpers=helpers)
        after: State = jax.tree.unflatten(jax.tree.structure(state), leaves)
        self._pace(int(after.evaluations) - spent, began)
        return after

    def _pace(self, gradients: int, began: float) -> None:
        """Set the budget from a burst that took so many gradients since this `perf_counter`."""
        growth = _SECONDS_PER_BURST / max(time.perf_counter() - began, 1e-9)
        self.budget = max(int(max(gradients, 1) * min(growth, _FASTEST_BUDGET_GROWTH)), 1)

    def values(self, points: Vector) -> Vector:
        """The log density at each row, or -inf where it has none."""
        values = np.empty(len(points))
        self._evaluate_into([values], points)
        return np.where(np.isfinite(values), values, -np.inf)

    def evaluate(self, points: Vector) -> tuple[Vector, Vector]:
        """The log density at each row, and its gradient. Both are NaN where it has none."""
        values, gradients = np.empty(len(points)), np.empty(points.shape)
        self._evaluate_into([values, gradients], points)
        outside = ~np.isfinite(values)
        values[outside] = gradients[outside] = np.nan
        return values, gradients

    def _evaluate_into(self, results: list[Vector], points: Vector) -> None:
        def bursts(first: int, stop: int) -> Iterator[None]:
            batch = np.empty((max(_ELEMENTS_PER_BATCH // self.size, 1), self.size))
            while count := min(len(batch), self.budget, stop - first):
                began, rows = time.perf_counter(), slice(first, first + count)
                batch[:count, : self.dim] = points[rows]
                arguments = self._weights, batch, np.int64(count)
                values, gradients = self._linker.run(_evaluate, *arguments)
                for result, computed in zip(results, [values, gradients[:, : self.dim]]):
                    result[rows] = computed[:count]
                self._pace(count, began)
                first += count
                yield

        seconds = _SECONDS_PER_BURST * len(points) / self.budget
        if seconds < _SECONDS_WORTH_THREADS:
            with self.helped():
                list(bursts(0, len(points)))
        else:
            edges = np.linspace(0, len(points), len(usable_cores()) + 1).astype(int)
            run_in_turns(map(bursts, edges, edges[1:]), lambda: None)


def _evaluate(density: ValueAndGrad, points: Array, count: Array) -> list[Array]:
    def fill(number: Array, results: list[Array]) -> list[Array]:
        return [with_row(rows, number, x) for rows, x in zip(results, density(row(points, number)))]

    return list(lax.fori_loop(0, count, fill, [jnp.zeros(len(points)), jnp.zeros_like(points)]))
