"""From the arrays behind a sum to the expression for one of its rows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from functools import reduce as fold
from itertools import product
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
from jax import lax
from numpy.typing import NDArray

from quincunx.dataflow import ELEMENTWISE, Step, Value
from quincunx.density.reduction.positions import Index, broadcast_index, interleaved, source
from quincunx.density.reduction.resizing import CustomFunction, apply_resized, source_of
from quincunx.density.reduction.rows import (
    GATHER_COST,
    Column,
    Constant,
    Lookup,
    Operation,
    Product,
    Row,
    Rows,
    primitive_cost,
)
from quincunx.probability.families.discrete.trials import log_outcome
from quincunx.special.elementary import reciprocal

_Made = TypeVar("_Made")

# Beyond these limits an array is left to be computed as before.
_LONGEST_UNROLLED = 32
_WIDEST_SOLVE = 8
_MOST_NODES = 600
_DEEPEST = 64

_FOLDS: dict[str, tuple[str, Callable[..., Any]]] = {
    "reduce_sum": ("add", lax.add),
    "reduce_max": ("max", lax.max),
    "reduce_min": ("min", lax.min),
    "reduce_and": ("and", lax.bitwise_and),
    "reduce_or": ("or", lax.bitwise_or),
}
_EXPONENTS = {"square": 2.0, "sqrt": 0.5, "rsqrt": -0.5}
_COPIES = ("convert_element_type", "copy", "stage")
_ARITHMETIC = ("add", "sub", "mul", "div", "neg")


class Reader:
    """Reads `count` rows of a sum of `size` elements.

    It stops at data, at arrays smaller than the sum, and at whatever it does not understand.
    """

    def __init__(self, size: int, count: int) -> None:
        self._size, self.count, self._depth = size, count, 0
        self._known: dict[Any, tuple[Any, Any]] = {}
        self.costs: dict[Step, int] = {}  # Of the steps that it has read through.
        self.masks: list[NDArray[np.bool_]] = []  # Data that choose a branch, outermost first.
        self.custom: dict[Step, CustomFunction] = {}

    def __call__(self, value: Value, index: Index) -> Row:
        self._depth += 1
        row = self._once(value, index, partial(self._read, value, index))
        self._depth -= 1
        return row

    def _once(self, what: Any, index: Sequence[Any], make: Callable[[], _Made]) -> _Made:
        key = (what, *(at if isinstance(at, int) else (id(at),) for at in index))
        if key not in self._known:
            self._known[key] = (make(), index)  # Holding the index keeps its ids from being reused.
        made: _Made = self._known[key][0]
        return made

    def _read(self, value: Value, index: Index) -> Row:
        is_shared = all(isinstance(at, int) for at in index)
        if value.is_data and value.name != "broadcast_in_dim":
            if not is_shared:
                return _column(value, index, value.dtype)
            if value.step is None:
                return Constant(value.array[index])
        is_small = not value.is_data and value.size < self._size
        is_enough = self._depth > _DEEPEST or len(self._known) > _MOST_NODES
        if is_shared or is_small or is_enough or value.step is None:
            return self._lookup(value, index)
        return self._through(value, value.step, index) or self._lookup(value, index)

    def _through(self, value: Value, step: Step, index: Index) -> Row | None:
        name, row = step.name, None
        if (found := source(value, index)) is not None:
            row, cost = self(*found), GATHER_COST if name == "gather" else 0
        elif name in ELEMENTWISE:
            row, cost = self._elementwise(value, step, index), primitive_cost(name)
        elif name == "custom_jvp_call":
            function = self.custom.get(step) or CustomFunction(step.equation)
            if function.is_elementwise():
                self.custom[step] = function
                row, cost = self._custom(value, function, index), function.cost
        elif name == "dot_general":
            row, cost = self._product(value, index), _summed_length(value)
        elif name == "triangular_solve":
            row, cost = self._solution(step, index), value.shape[0]
        elif name in _FOLDS:
            row, cost = self._unrolled(value, name, index), value.args[0].size // value.size
        if row is not None:
            self.costs[step] = cost * value.size
        return row

    def _lookup(self, table: Value, index: Sequence[Any]) -> Lookup:
        def column(at: Rows) -> Column:
            return self._once(Column, [at], lambda: Column(at.__getitem__))

        return Lookup(table, tuple(column(at) if np.ndim(at) else at for at in index))

    def _operands(self, values: Sequence[Value], index: Index) -> tuple[Row, ...]:
        return tuple(self(x, broadcast_index(x, index)) for x in values)

    def _elementwise(self, value: Value, step: Step, index: Index) -> Row:
        name, first = step.name, value.args[0]
        if name in _COPIES and first.dtype == value.dtype:
            return self(first, index)
        if name == "select_n" and first.is_data and first.dtype == bool:
            mask = first.array[broadcast_index(first, index)]
            if mask.all() or not mask.any():
                return self(value.args[2 if mask.all() else 1], index)
            self.masks.append(mask)
        args = self._operands(value.args, index)
        exponent = _EXPONENTS.get(name, value.params["y"] if name == "integer_pow" else None)
        if name == "pow" and isinstance(args[1], Constant):
            exponent = float(args[1].value)

        def function(*args: Any) -> Any:
            return apply_resized(step.equation, args)[0]

        numbers = value.args[1:] if name == "select_n" else value.args[: 1 if exponent else None]
        if any(x.dtype != np.float64 for x in (value, *numbers)):
            return Operation("other", function, args, primitive_cost(name))
        operation = Operation(name, function, args, primitive_cost(name), exponent)
        # So that `(y - mu) * (y - mu)` is seen to be a square.
        return self._once(name, args, lambda: operation) if name in _ARITHMETIC else operation

    def _custom(self, value: Value, function: CustomFunction, index: Index) -> Row:
        args, cost = self._operands(value.args, index), function.cost
        if value.dtype == np.float64:
            if function.source == source_of(reciprocal, 1):
                return Operation("reciprocal", reciprocal, args, cost, exponent=-1.0)
            if function.source == source_of(log_outcome, 2):
                return Operation("log_outcome", log_outcome, args, cost)
        call = self._once(value.step, index, lambda: Operation("custom", function, args, cost))
        return Operation("result", itemgetter(value.position), (call,), cost=0)

    def _product(self, value: Value, index: Index) -> Row | None:
        (summed, batch), width = value.params["dimension_numbers"], _summed_length(value)
        is_float = all(x.dtype == np.float64 or x.is_data for x in (value, *value.args))
        if not (len(summed[0]) == 1 and is_float and width):
            return None
        free = iter(index[len(batch[0]) :])
        sides = []  # Each operand, its index along the other axes, and the axis that is summed.
        for x, (axis,), paired in zip(value.args, summed, batch):
            fixed = dict(zip(paired, index))
            others = (a for a in range(len(x.shape)) if a != axis)
            sides.append((x, [fixed[a] if a in fixed else next(free) for a in others], axis))

        (data, at, axis), (table, places, along) = sorted(sides, key=lambda x: not x[0].is_data)
        if data.is_data and any(map(np.ndim, at)) and table.size < self._size * width:
            whole_rows = interleaved(at, {axis: slice(None)})
            matrix = self._once((data, axis), at, partial(_column, data, whole_rows, np.float64))
            vector = self._lookup(table, interleaved(places, {along: slice(None)}))
            return self._once(
                (matrix, table, along), places, lambda: Product(matrix, vector, width)
            )
        if width > _LONGEST_UNROLLED or data.dtype != np.float64:
            return None

        def summand(k: int) -> Row:
            pair = tuple(self(x, interleaved(at, {axis: k})) for x, at, axis in sides)
            return Operation("mul", lax.mul, pair)

        return _folded("add", lax.add, list(map(summand, range(width))))

    def _solution(self, step: Step, index: Index) -> Row | None:
        """Of one small triangular system, which whitens all the rows of a multivariate Normal."""
        (matrix, sides), options = step.args, step.params
        is_plain = options["left_side"] and options["lower"] and not options["transpose_a"]
        width, at = matrix.shape[0], index[0]
        is_small = len(index) == 2 and width <= _WIDEST_SOLVE and matrix.dtype == np.float64
        if not (is_plain and is_small and isinstance(at, int)):
            return None
        invert = partial(lax.linalg.triangular_solve, b=np.eye(width), **options)
        whole = (Lookup(matrix, (slice(None), slice(None))),)
        inverse = self._once(step, (), lambda: Operation("inverse", invert, whole, width**2))

        def summand(k: int) -> Row:
            element = Operation("element", itemgetter((at, k)), (inverse,), cost=0)
            return Operation("mul", lax.mul, (element, self(sides, (k, index[1]))))

        return _folded("add", lax.add, list(map(summand, range(at + 1))))

    def _unrolled(self, value: Value, reduction: str, index: Index) -> Row | None:
        (operand,), axes = value.args, value.params["axes"]
        sizes = [operand.shape[axis] for axis in axes]
        if not 0 < math.prod(sizes) <= _LONGEST_UNROLLED:
            return None
        name, function = _FOLDS[reduction]
        places = (interleaved(index, dict(zip(axes, at))) for at in product(*map(range, sizes)))
        parts = [self(operand, at) for at in places]
        return _folded(name if value.dtype == np.float64 else "other", function, parts)


def _summed_length(dot: Value) -> int:
    return math.prod(dot.args[0].shape[axis] for axis in dot.params["dimension_numbers"][0][0])


def _folded(name: str, function: Callable[..., Any], parts: list[Row]) -> Row:
    return Operation(name, lambda *xs: fold(function, xs), tuple(parts), len(parts) - 1)


def _column(data: Value, index: Sequence[Any], dtype: Any) -> Column:
    """A slice in the index becomes the last axis of what is read."""
    axes = sorted(range(len(index)), key=lambda axis: isinstance(index[axis], slice))
    ordered = [index[axis] for axis in axes]

    def read(rows: Rows) -> NDArray[Any]:
        places = tuple(at[rows] if np.ndim(at) else at for at in ordered)
        return np.asarray(data.array.transpose(axes)[places], dtype)

    return Column(read, math.prod(n for n, at in zip(data.shape, index) if isinstance(at, slice)))
