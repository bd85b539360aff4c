"""Loops over vectors, and arithmetic across their lanes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from quincunx.compiler.graph.operations import identity
from quincunx.compiler.loops.ir import INDEX, Builder, Value, pack, shuffle
from quincunx.compiler.lowering.arithmetic import FUNCTIONS
from quincunx.compiler.lowering.places import Place, Position


@contextmanager
def loops(builder: Builder, extents: Mapping[int, int]) -> Iterator[Position]:
    """One loop inside another for each axis."""
    with ExitStack() as stack:
        yield {axis: stack.enter_context(builder.count(size)) for axis, size in extents.items()}


def strips(builder: Builder, extent: int, width: int) -> Iterator[tuple[Value | int, int]]:
    """The first lane and the number of lanes: once inside a loop, and once for the rest."""
    whole = extent - extent % width
    if whole:
        with builder.count(whole, width) as start:
            yield start, width
    if whole < extent:
        yield whole, extent - whole


def lane_numbers(builder: Builder, lanes: int) -> Value:
    return pack([builder.constant(lane, INDEX) for lane in range(lanes)])


def spilled(vector: Value) -> Place:
    place = Place(vector.builder.stack(vector.dtype, vector.lanes), vector.dtype, {}, 1)
    place.store(vector)
    return place


def padded(vector: Value, lanes: int, filler: Any) -> Value:
    if vector.lanes == lanes:
        return vector
    return shuffle(vector, vector.like(filler), [min(lane, vector.lanes) for lane in range(lanes)])


def across_lanes(combiner: str, vector: Value, left: int = 1) -> Value:
    """Combines lanes until only so many are `left`, which is a power of two."""
    lanes = max(1 << (vector.lanes - 1).bit_length(), left)
    vector = padded(vector, lanes, identity(combiner, vector.dtype))
    while (lanes := lanes // 2) >= left:
        low, high = (shuffle(vector, vector, range(at, at + lanes)) for at in (0, lanes))
        vector = FUNCTIONS[combiner](low, high)
    return vector


def sums_of_each(vectors: Sequence[Value]) -> Value:
    """A lane for each vector. Adding them up together takes a third of the instructions."""
    count, span = len(vectors), vectors[0].lanes  # So many neighbours are yet to be added up.
    while span := span // 2:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        lanes = vectors[0].lanes * min(len(vectors), 2)
        vectors = [
            shuffle(a, b, range(0, lanes, 2)) + shuffle(a, b, range(1, lanes, 2)) for a, b in pairs
        ]
    (sums,) = vectors
    return sums if sums.lanes == count else shuffle(sums, sums, range(count))
