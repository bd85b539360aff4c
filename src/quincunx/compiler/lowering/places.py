"""Where a loop finds an array's elements, and how a vector of them is loaded and stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from quincunx.compiler import storage
from quincunx.compiler.graph.nodes import Along, DType, Node, Shape
from quincunx.compiler.loops.ir import Value, pack, shuffle
from quincunx.compiler.schedule.nests import stride_along, strides

# The counter of each loop, by axis of the domain. The lane axis has that of the first lane.
Position: TypeAlias = Mapping[int | None, Value | int]


class Blocking(NamedTuple):
    """A layout in which `width` neighbours along `axis` lie together, block after block."""

    axis: int
    width: int

    @staticmethod
    def of(shape: Shape, axis: int, width: int) -> "Blocking":
        """A table that is kept by columns is one block already."""
        is_one_block = axis == 0 and storage.is_kept_by_columns(shape)
        return Blocking(axis, shape[0] if is_one_block else width)

    def arrange(self, array: np.ndarray) -> np.ndarray:
        """The array in this layout and in private memory, by one copy at most."""
        if self.width == array.shape[self.axis]:
            return storage.by_rows(np.moveaxis(array, self.axis, -1))
        rows = np.moveaxis(array, self.axis, 0)
        (whole, rest), row = divmod(len(rows), self.width), rows.shape[1:]
        blocks = storage.private((whole + (rest > 0), *row, self.width), array.dtype)
        by_row = np.moveaxis(blocks, -1, 1)
        by_row[:whole] = rows[: len(rows) - rest].reshape(whole, self.width, *row)
        by_row[whole:] = 0
        by_row[whole:, :rest] = rows[len(rows) - rest :]
        return blocks


@dataclass(frozen=True)
class Place:
    """A pointer, and how many elements it moves for a step along each loop and for each lane."""

    pointer: Value
    dtype: DType
    steps: Mapping[int | None, int]
    lane_step: int

    @staticmethod
    def by_rows(pointer: Value, array: Node, along: Sequence[Along], lane: int | None) -> "Place":
        return _place(pointer, array.dtype, array.shape, along, lane, 1)

    @staticmethod
    def in_block(
        pointer: Value, array: Node, along: Sequence[Along], lane: int | None, width: int
    ) -> "Place":
        """One block of a blocked array, which has `width` lanes in place of the lane axis."""
        kept = [axis for axis, x in enumerate(along) if x.axis != lane]
        shape, along = tuple(array.shape[axis] for axis in kept), [along[axis] for axis in kept]
        return replace(_place(pointer, array.dtype, shape, along, lane, width), lane_step=1)

    @staticmethod
    def blocked(pointer: Value, array: Node, along: Sequence[Along], how: Blocking) -> "Place":
        lane = along[how.axis].axis
        block = Place.in_block(pointer, array, along, lane, how.width)
        rows = array.shape[how.axis]
        step = 1 if how.width == rows else array.size // rows
        return replace(block, steps={**block.steps, lane: step})

    def moved(self, elements: Value | int) -> "Place":
        pointer = self.pointer.builder.offset(self.pointer, elements, self.dtype)
        return Place(pointer, self.dtype, self.steps, self.lane_step)

    def at(self, position: Position) -> "Place":
        place = self
        # Outer loops come first in a position, so their share of the sum is done outside.
        for axis, counter in position.items():
            if step := self.steps.get(axis):
                place = place.moved(counter if step == 1 else counter * step)
        return place

    def lane(self, number: Value | int) -> "Place":
        return self.moved(number if self.lane_step == 1 else number * self.lane_step)

    def load(self, lanes: int, as_of: Value | None = None) -> Value:
        """One lane only, if all would be the same."""
        builder = self.pointer.builder
        if lanes == 1 or self.lane_step in (0, 1):
            return builder.load(self.pointer, self.dtype, lanes if self.lane_step else 1, as_of)
        if self.lane_step == -1:
            return _reversed(builder.load(self.lane(lanes - 1).pointer, self.dtype, lanes, as_of))
        return pack([self.lane(number).load(1, as_of) for number in range(lanes)])

    def store(self, value: Value) -> None:
        builder = self.pointer.builder
        if value.lanes == 1 or self.lane_step == 1:
            builder.store(self.pointer, value)
        elif self.lane_step == -1:
            builder.store(self.lane(value.lanes - 1).pointer, _reversed(value))
        else:
            for number in range(value.lanes):
                self.lane(number).store(value.lane(number))


def _place(
    pointer: Value, dtype: DType, shape: Shape, along: Sequence[Along], lane: int | None, unit: int
) -> Place:
    start = sum(x.start * stride for x, stride in zip(along, strides(shape)))
    steps = {x.axis: unit * stride_along(x.axis, shape, along) for x in along}
    return Place(pointer, dtype, steps, steps.get(lane, 0)).moved(unit * start)


def _reversed(vector: Value) -> Value:
    return shuffle(vector, vector, range(vector.lanes - 1, -1, -1))
