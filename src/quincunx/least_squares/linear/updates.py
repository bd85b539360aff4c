"""Plans where the product of a dense matrix and its transpose lands in the factor.

Two kinds of *source* make such products: a record's Jacobian, which adds to the normal equations,
and a finished supernode, which is taken from later ones. The plan cuts a source's rows into pieces
that are contiguous in the target as well, so that the arithmetic needs no index for each number.
"""

from typing import Generic, NamedTuple

import numpy as np

from quincunx.compiler.loops.ir import Value, where
from quincunx.least_squares.linear.kernels import Array, Code, Kernel, T, Variable, least
from quincunx.least_squares.linear.supernodes import Layout, Supernodes


class Sources(NamedTuple, Generic[T]):
    """For each source, a range of entries: its blocks in order, and its first row for each."""

    begin: T
    end: T
    block: T
    row: T


class Updates(NamedTuple, Generic[T]):
    """Each changes a run of columns in one supernode, at a range of chunks."""

    first: T  # For each source.
    source_row: T  # The rows that are the columns' factors start here.
    size: T
    supernode: T
    column: T
    first_chunk: T
    end_chunk: T


class Chunks(NamedTuple, Generic[T]):
    """Runs of rows, each at most one vector long."""

    source_row: T
    size: T
    target_row: T


class Plan(NamedTuple):
    updates: Updates[np.ndarray]
    chunks: Chunks[np.ndarray]


def plan_updates(
    sources: Sources[np.ndarray], supernodes: Supernodes[np.ndarray], layout: Layout[np.ndarray]
) -> Plan:
    count, entries = len(sources.begin), len(sources.block)
    updates = Updates(np.zeros(count + 1, np.int64), *np.empty((6, entries), np.int32))
    room = np.array([8 * entries + 1])  # A guess. Memory that is never touched costs nothing.
    while True:
        chunks = Chunks(*np.empty((3, room[0] + 1), np.int32))
        _plan(count, sources, supernodes, layout, updates, chunks, room)
        if room[0] < len(chunks.size):
            return Plan(updates, chunks)
        if room[0] > np.iinfo(np.int32).max:
            raise MemoryError(f"The plan has {room[0]:,} chunks.")


@Kernel
def _plan(
    code: Code,
    count: Value,
    sources: Sources[Array],
    supernodes: Supernodes[Array],
    layout: Layout[Array],
    updates: Updates[Array],
    chunks: Chunks[Array],
    room: Array,
) -> None:
    """Replaces `room` by the number of chunks that are needed."""
    next_update, next_chunk, capacity = code.variable(0), code.variable(0), room[0]

    def add_chunks(run: _Run) -> None:
        for at in code.range(0, run.size, code.lanes):
            chunk = least(next_chunk.value, capacity)
            chunks.source_row[chunk], chunks.target_row[chunk] = run.source + at, run.target + at
            chunks.size[chunk] = least(run.size - at, code.lanes)
            next_chunk.value += 1

    for source in code.range(0, count):
        entry, end = code.variable(sources.begin[source]), sources.end[source]
        with code.as_long_as(lambda: entry.value < end):
            target = layout.owner[sources.block[entry.value]]
            width = supernodes.first_column[target + 1] - supernodes.first_column[target]
            first_update, first_chunk = next_update.value, next_chunk.value
            rest = code.variable(entry.value)
            with code.as_long_as(lambda: rest.value < end):
                start = rest.value
                run = _next_run(code, sources, layout, target, rest, end)
                add_chunks(run)
                with code.when(run.target < width):  # It starts in the target's own columns.
                    update, left = next_update.value, width - run.target
                    updates.source_row[update], updates.column[update] = run.source, run.target
                    updates.size[update] = least(run.size, left)
                    updates.supernode[update], updates.first_chunk[update] = target, first_chunk
                    next_update.value += 1
                    for within in code.range(start, rest.value):
                        is_done = layout.owner[sources.block[within]].equals(target)
                        entry.value += is_done.astype(int)
            for update in code.range(first_update, next_update.value):
                updates.end_chunk[update] = next_chunk.value
        updates.first[source + 1] = next_update.value
    room[0] = next_chunk.value


class _Run(NamedTuple):
    source: Value
    target: Value
    size: Value


def _next_run(
    code: Code,
    sources: Sources[Array],
    layout: Layout[Array],
    target: Value,
    entry: Variable,
    end: Value,
) -> _Run:
    """Moves `entry` past the blocks that follow each other in both the source and the target."""
    source_row, last = sources.row[entry.value], layout.first_entry[target + 1]
    found = _search(
        code, layout.entry_block, layout.first_entry[target], last, sources.block[entry.value]
    )
    target_row, count = layout.entry_row[found.value], code.variable(0)
    with code.repeat() as go_on_if:
        block = sources.block[entry.value]
        count.value += layout.block_start[block + 1] - layout.block_start[block]
        entry.value += 1
        found.value += 1
        follows = Variable((entry.value < end) & (found.value < last))
        with code.when(follows.value):
            in_target = sources.block[entry.value].equals(layout.entry_block[found.value])
            follows.value = in_target & sources.row[entry.value].equals(source_row + count.value)
        go_on_if(follows.value)
    return _Run(source_row, target_row, count.value)


def _search(code: Code, ordered: Array, start: Value, stop: Value, wanted: Value) -> Variable:
    """The place of a number among distinct ones. Often there is no gap before it."""
    latest = least(start + wanted - ordered[start], stop - 1)
    low = code.variable(where(ordered[latest].equals(wanted), latest, start))
    length = code.variable(latest + 1 - low.value)
    with code.as_long_as(lambda: length.value > 1):
        half = length.value >> 1
        low.value = where(ordered[low.value + half] <= wanted, low.value + half, low.value)
        length.value -= half
    return low
