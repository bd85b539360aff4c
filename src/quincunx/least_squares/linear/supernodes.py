"""Where the Cholesky factor has its entries, given an order of elimination.

A supernode is a run of columns that share their rows, and is stored as one dense matrix. The
analysis works on blocks, not single parameters. It rests on one fact: the entries in a row of the
factor lie on the paths that lead up the elimination tree from that row's entries in the matrix.
"""

from typing import Generic, NamedTuple

import numpy as np
from scipy import sparse

from quincunx.compiler.loops.ir import Value, where
from quincunx.least_squares.linear.kernels import WIDEST_VECTOR, Array, Code, Kernel, T, least
from quincunx.least_squares.linear.structure import starts_of

# A supernode joins its parent if that costs fewer operations on zeros than it saves in handling.
_HANDLING_PER_ENTRY = 4
_HANDLING_PER_SUPERNODE = 1500


class Lists(NamedTuple, Generic[T]):
    """List `i` is `items[starts[i]:starts[i + 1]]`."""

    starts: T
    items: T


class Supernodes(NamedTuple, Generic[T]):
    """Each is stored by columns. Its rows are its own columns, those below, and then padding."""

    first_column: T  # This and the next two have a last entry for the end.
    first_row: T
    first_value: T
    rows: T  # Padding has the row after the last.


class Layout(NamedTuple, Generic[T]):
    """The same by blocks, which are numbered in the order of elimination."""

    block_start: T
    owner: T  # The supernode that has each block's columns.
    first_entry: T
    entry_block: T  # The blocks of rows in each supernode.
    entry_row: T  # Where each of them starts there.


class _Tree(NamedTuple, Generic[T]):
    """The elimination tree. Roots have a parent that comes after the last block."""

    parent: T
    blocks_below: T
    rows_below: T


def find_supernodes(
    graph: sparse.csr_array, sizes: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, Supernodes[np.ndarray], Layout[np.ndarray]]:
    """Also returns the order, rearranged with no more fill so that supernodes are contiguous."""
    count = len(order)
    neighbours = Lists(graph.indptr.astype(np.int64), graph.indices.astype(np.int64))
    tree = _Tree(np.full(count, count), *np.zeros((2, count), np.int64))
    _grow_tree(count, neighbours, order, inverted(order), sizes, tree, np.empty(count, np.int64))
    top, rank = np.empty((2, count + 1), np.int64)
    _merge_columns(count, tree, sizes[order], top, np.full(count + 1, -1))
    _number_depth_first(count, tree.parent, rank, np.ones(count + 1, np.int64))

    shuffled = np.argsort(rank[top[:count]] * count + rank[:count])
    is_top = top[shuffled] == shuffled
    tops, owner = shuffled[is_top], np.cumsum(is_top) - is_top
    order = order[shuffled]
    parent = np.append(owner[inverted(shuffled)], len(tops))[tree.parent[tops]]

    block_start = starts_of(sizes[order])
    first_block = np.append(0, np.flatnonzero(is_top) + 1)
    widths = np.diff(block_start[first_block])
    heights = -(-(widths + tree.rows_below[tops]) // WIDEST_VECTOR) * WIDEST_VECTOR
    rows = np.full(heights.sum(), block_start[-1], np.int32)
    supernodes = Supernodes(
        starts_of(widths), starts_of(heights), starts_of(widths * heights), rows
    )
    first_entry = starts_of(np.diff(first_block) + tree.blocks_below[tops])
    layout = Layout(block_start, owner, first_entry, *np.empty((2, first_entry[-1]), np.int32))
    filled = _Filled(first_entry.copy(), np.zeros(len(tops), np.int64), np.full(len(tops), -1))
    _list_rows(count, neighbours, order, inverted(order), parent, supernodes, layout, filled)
    return order, supernodes, layout


def inverted(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


@Kernel
def _grow_tree(
    code: Code,
    count: Value,
    graph: Lists[Array],
    order: Array,
    position: Array,
    sizes: Array,
    tree: _Tree[Array],
    last_row: Array,
) -> None:
    for row in code.range(0, count):
        block = order[row]
        last_row[row] = row
        for edge in code.range(graph.starts[block], graph.starts[block + 1]):
            neighbour = position[graph.items[edge]]
            path = code.variable(least(neighbour, row))
            with code.as_long_as(lambda: last_row[path.value].differs(row)):
                column = path.value
                last_row[column] = row
                tree.blocks_below[column] += 1
                tree.rows_below[column] += sizes[block]
                path.value = least(tree.parent[column], row)
                tree.parent[column] = path.value


@Kernel
def _merge_columns(
    code: Code, count: Value, tree: _Tree[Array], width: Array, top: Array, twin: Array
) -> None:
    """Finds the last block, `top`, of each block's supernode. `width` starts as their sizes."""
    # A child that has all its parent's rows is a twin, and joins it for nothing.
    for block in code.range(0, count):
        parent = tree.parent[block]
        with code.when(twin[block] >= 0):
            width[block] += width[twin[block]]
        with code.when(parent < count):
            is_twin = tree.blocks_below[block].equals(tree.blocks_below[parent] + 1)
            twin[parent] = where(is_twin, block, twin[parent])

    for block in code.range(count - 1, -1, -1):
        parent = tree.parent[block]
        top[block] = block
        with code.when(parent < count):
            above, is_twin = top[parent], twin[parent].equals(block)
            apart, joined = tree.rows_below[block], width[above] + tree.rows_below[above]
            wasted = width[block] * (joined * joined - apart * apart)
            saved = apart * apart * _HANDLING_PER_ENTRY + _HANDLING_PER_SUPERNODE
            with code.when(is_twin | (wasted < saved)):
                top[block] = above
                width[above] += where(is_twin, 0, width[block])


@Kernel
def _number_depth_first(code: Code, count: Value, parent: Array, rank: Array, size: Array) -> None:
    """A subtree's columns are then worked on together, while they are in the cache."""
    for block in code.range(0, count):
        size[parent[block]] += size[block]
    free = size  # Once a block has its rank, this is the highest that is left for its subtree.
    free[count] = count - 1
    for block in code.range(count - 1, -1, -1):
        rank[block] = free[parent[block]]
        free[parent[block]] -= size[block]
        free[block] = rank[block] - 1


class _Filled(NamedTuple, Generic[T]):
    next_entry: T
    height: T
    last_block: T


@Kernel
def _list_rows(
    code: Code,
    count: Value,
    graph: Lists[Array],
    order: Array,
    position: Array,
    parent: Array,
    supernodes: Supernodes[Array],
    layout: Layout[Array],
    filled: _Filled[Array],
) -> None:
    def append(block: Value, supernode: Value) -> None:
        entry, height = filled.next_entry[supernode], filled.height[supernode]
        start = layout.block_start[block]
        size = layout.block_start[block + 1] - start
        layout.entry_block[entry], layout.entry_row[entry] = block, height
        rows = supernodes.rows.after(supernodes.first_row[supernode] + height)
        for at in code.range(0, size):
            rows[at] = start + at
        filled.next_entry[supernode], filled.height[supernode] = entry + 1, height + size
        filled.last_block[supernode] = block

    for block in code.range(0, count):
        append(block, layout.owner[block])
        for edge in code.range(graph.starts[order[block]], graph.starts[order[block] + 1]):
            neighbour = position[graph.items[edge]]
            path = code.variable(layout.owner[least(neighbour, block)])
            with code.as_long_as(lambda: filled.last_block[path.value].differs(block)):
                append(block, path.value)
                path.value = parent[path.value]
