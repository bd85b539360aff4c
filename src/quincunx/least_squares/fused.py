"""The whole iteration as one compiled call, for a few unknowns.

One pass over the records sums the normal equations, so the Jacobian is never stored. The loop is
compiled apart from that pass and calls it through a pointer, so it serves any problem of its size.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from quincunx.compiler.interruption import raise_pending_error
from quincunx.compiler.jaxpr.foreign import Overwritten, call
from quincunx.compiler.jaxpr.importer import trace
from quincunx.compiler.loops.machine import Effort, host
from quincunx.compiler.native import Executable, cached, compile_jaxpr
from quincunx.least_squares import marquardt
from quincunx.least_squares.marquardt import Limits, Memory, Point, State, Status
from quincunx.least_squares.programs import Compiler
from quincunx.least_squares.terms import Band, Strip, Term
from quincunx.least_squares.unknowns import Unknowns

T = TypeVar("T")

MOST_UNKNOWNS = 32
_MOST_SUMMED_APART = 10  # With more, the sums would not stay in registers.
_WORST_CONDITION = 1e7


class Outcome(NamedTuple):
    x: np.ndarray
    scales: np.ndarray
    cost: float
    least_pivot: float  # Of the normal equations, scaled to a unit diagonal.
    memory: Memory


class Fused:
    """Vectors are padded with idle unknowns, so that a few compiled loops serve all sizes."""

    def __init__(self, equations: Executable, unknowns: Unknowns) -> None:
        self._equations, self._size, self._dim = equations, unknowns.parameters.size, unknowns.dim
        shape = (_padded(self._size), _padded(self._dim), unknowns.is_bounded)
        self._padding, self._idle = np.zeros(shape[0] - self._size), np.zeros(shape[1] - self._dim)
        bounds = np.tile([[-np.inf], [np.inf]], shape[1])
        if unknowns.bounds is not None:
            bounds[:, : self._dim] = unknowns.bounds
        self._loop = cached(f"marquardt-{shape}", lambda: _compile_loop(*shape)).rebound(bounds)

    def run(
        self, x: np.ndarray, scales: np.ndarray, tolerance: float, memory: Memory, until: int
    ) -> Outcome:
        # Each array that crosses into machine code costs as much as an iteration of a small fit.
        numbers = (self._dim, until, tolerance, *memory)
        state = np.concatenate([x, self._padding, scales, self._idle, numbers])
        with self._equations.linked() as link:
            (state,) = self._loop(link, state)
        raise_pending_error()  # From a check in the residuals.
        cost, least_pivot, *remembered = state[-2 - len(memory) :].tolist()
        scales = state[self._size + len(self._padding) :][: self._dim]
        return Outcome(state[: self._size], scales, cost, least_pivot, Memory(*remembered))

    def inverse(self, x: np.ndarray) -> np.ndarray | None:
        """Of `J.T @ J`, unless that would lose more than half its digits."""
        *_, normal = self._equations(np.append(x, self._padding), np.zeros(_padded(self._dim)))
        normal = normal[: self._dim, : self._dim]
        norms = np.outer(*[np.sqrt(normal.diagonal())] * 2)
        is_safe = np.linalg.cond(normal / norms) < _WORST_CONDITION
        return np.linalg.inv(normal / norms) / norms if is_safe else None


def compile_fused(terms: Sequence[Term], unknowns: Unknowns, compiler: Compiler) -> Fused | None:
    """None if the residuals need XLA."""
    x, step = np.zeros(_padded(unknowns.parameters.size)), np.zeros(_padded(unknowns.dim))
    program = compiler.compile(partial(_normal_equations, terms, unknowns), x, step)
    return Fused(program, unknowns) if isinstance(program, Executable) else None


def _normal_equations(terms: Sequence[Term], unknowns: Unknowns, start: Array, step: Array) -> Any:
    """Where a step leads, and there the unknowns' values, the cost, `J.T @ r` and `J.T @ J`."""
    x, dim = unknowns.plus(start[: unknowns.parameters.size], step[: unknowns.dim]), len(step)
    cost: Any = 0.0
    sums = jnp.zeros((dim + 1, dim + 1))
    for term in terms:
        own, bands = term.linearise(x)
        cost += own
        for band, strips in zip(term.bands, bands):
            tables = [_dense_columns(band, strip, dim) | {dim: strip.residuals} for strip in strips]
            products = _products([list(table.values()) for table in tables])
            sums = sums.at[np.ix_(*[list(tables[0])] * 2)].add(products)
    values = x[np.resize(unknowns.positions, dim)]
    return jnp.concatenate([x, start[len(x) :]]), values, cost, sums[dim, :dim], sums[:dim, :dim]


def _padded(length: int) -> int:
    return length + -length % 4


class _Engine:
    xp: Any = jnp

    def __init__(self, link: Array) -> None:
        self._link = link

    def choose(self, condition: Any, first: Callable[[], T], second: Callable[[], T]) -> T:
        chosen: T = lax.cond(condition, first, second)
        return chosen

    def visit(self, x: Array, step: Array) -> Point:
        shapes = (x.shape, step.shape, (), step.shape, 2 * step.shape)
        outputs = (Overwritten(jnp.zeros(shape)) for shape in shapes)
        x, values, cost, gradient, normal = call(None, self._link, x, step, *outputs)
        return Point(x, values, cost, gradient, _diagonal(normal), normal)

    def adopted(self, point: Point) -> Point:
        return point

    def solve(self, point: Point, damping: Array) -> Array:
        scale, factor = _scaled_factor(point, damping)
        return -scale * cho_solve((factor, True), scale * point.gradient)

    def stretch(self, point: Point, step: Array) -> Array:
        return jnp.asarray(step @ point.model @ step)


def _compile_loop(size: int, dim: int, is_bounded: bool) -> Executable:
    def loop(bounds: Array, link: Array, state: Array) -> Array:
        x, scales, numbers = jnp.split(state, [size, size + dim])
        engine, (real, until, tolerance, *memory) = _Engine(link), numbers
        limits = Limits(tolerance, (bounds[0], bounds[1]) if is_bounded else None)

        def goes_on(state: State) -> Any:
            return (state.memory.status == Status.RUNNING.value) & (state.memory.iterations < until)

        first = marquardt.begin(engine, x, scales, Memory(*memory))
        last = lax.while_loop(goes_on, partial(marquardt.iterate, engine, limits), first)
        _, factor = _scaled_factor(last.point, jnp.where(np.arange(dim) < real, 0.0, np.inf))
        pivot = _diagonal(factor).min() ** 2
        return jnp.hstack([last.point.x, last.scales, last.point.cost, pivot, *last.memory])

    state = np.zeros(size + dim + 3 + len(Memory._fields))
    traced = trace(loop, np.zeros((2, dim)), np.zeros(2, np.uint64), state)
    return compile_jaxpr(traced.jaxpr, replace(host(), effort=Effort.LIGHT), bound=1)


def _scaled_factor(point: Point, damping: Array) -> tuple[Array, Array]:
    """Infinite damping gives a scale of zero, which takes an unknown out of the equations."""
    scale = 1 / jnp.sqrt(point.curvature + damping)
    scaled = jnp.where(np.eye(len(scale), dtype=bool), 1.0, scale[:, None] * point.model * scale)
    return scale, lax.linalg.cholesky(scaled, symmetrize_input=False)


def _diagonal(matrix: Array) -> Array:
    return jnp.where(np.eye(len(matrix), dtype=bool), matrix, 0.0).sum(axis=0)


def _dense_columns(band: Band, strip: Strip, dim: int) -> dict[int, Any]:
    """The Jacobian's column for each unknown that the band reads."""
    local = [column for slab in strip.slabs for column in jnp.unstack(slab, axis=-1)]
    columns: dict[int, Any] = {}
    for column, unknowns in zip(local, band.columns.T):
        for unknown in np.flatnonzero(np.bincount(unknowns + 1, minlength=dim + 1)[1:]).tolist():
            is_own = unknowns == unknown
            part = column if is_own.all() else jnp.where(is_own[:, None], column, 0.0)
            columns[unknown] = columns[unknown] + part if unknown in columns else part
    return columns


def _products(strips: list[list[Array]]) -> Array:
    """The inner product of each pair of columns, over all the strips."""
    size = len(strips[0])
    if size > _MOST_SUMMED_APART:
        stacks = (jnp.stack([column.ravel() for column in strip]) for strip in strips)
        return reduce(lax.add, (stack @ stack.T for stack in stacks))
    first, second = np.triu_indices(size)
    products = (
        reduce(lax.add, (lax.mul(x[i], x[j]) for x in strips)) for i, j in zip(first, second)
    )
    table = np.zeros((size, size), int)
    table[first, second] = table[second, first] = range(len(first))
    return jnp.stack([lax.reduce_sum(product, (0, 1)) for product in products])[table]
