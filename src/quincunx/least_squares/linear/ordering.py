"""The order in which blocks are eliminated, which decides how much the factor fills in."""

import math

import numpy as np
from scipy import sparse

from quincunx.least_squares.linear.minimum_degree import minimum_degree

_LEAST_SCHUR_SHARE = 0.6


def order_blocks(
    graph: sparse.csr_array, sizes: np.ndarray, schur: bool | None
) -> tuple[np.ndarray, bool]:
    """The order, and whether it forms a Schur complement. The graph links each block to itself.

    If most parameters are in blocks that share no record with each other, as the points of a
    bundle adjustment are, those go first. What they leave is the Schur complement.
    """
    is_leaf = _leaves(graph)
    if schur is None:
        schur = bool(sizes[is_leaf].sum() >= _LEAST_SCHUR_SHARE * sizes.sum())
    if not schur or is_leaf.all():
        return _hubs_last(graph, sizes), False
    leaves, rest = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)
    rows = graph[rest]
    links = rows[:, leaves]
    complement = rows[:, rest] + links @ links.T
    return np.concatenate([leaves, rest[_hubs_last(complement, sizes[rest])]]), True


def _leaves(graph: sparse.csr_array) -> np.ndarray:
    """The blocks that have fewer neighbours than any of their neighbours has."""
    degree = np.diff(graph.indptr)
    rank = degree * np.int64(len(degree)) + np.arange(len(degree))
    return np.asarray(np.minimum.reduceat(rank[graph.indices], graph.indptr[:-1]) == rank)


def _hubs_last(graph: sparse.csr_array, sizes: np.ndarray) -> np.ndarray:
    """A block that touches very many others belongs last, and would make the search quadratic."""
    is_hub = np.diff(graph.indptr) > 10 * math.sqrt(len(sizes))
    if is_hub.all() or not is_hub.any():
        return minimum_degree(graph, sizes)
    rest = np.flatnonzero(~is_hub)
    return np.append(
        rest[minimum_degree(graph[rest][:, rest], sizes[rest])], np.flatnonzero(is_hub)
    )
