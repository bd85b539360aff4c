"""The order in which blocks are eliminated, which decides how much the factor fills in."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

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
        return _minimum_degree(graph), False
    leaves, rest = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)
    rows = graph[rest]
    links = rows[:, leaves]
    complement = rows[:, rest] + links @ links.T
    return np.concatenate([leaves, rest[_minimum_degree(complement)]]), True


def _leaves(graph: sparse.csr_array) -> np.ndarray:
    """The blocks that have fewer neighbours than any of their neighbours has."""
    degree = np.diff(graph.indptr)
    rank = degree * np.int64(len(degree)) + np.arange(len(degree))
    return np.asarray(np.minimum.reduceat(rank[graph.indices], graph.indptr[:-1]) == rank)


def _minimum_degree(graph: sparse.csr_array) -> np.ndarray:
    count = graph.shape[0]
    degree = np.diff(graph.indptr)
    # A block that touches very many others belongs last, and would make the search quadratic.
    is_hub = degree > 10 * math.sqrt(count)
    if is_hub.all():
        return np.arange(count)
    if is_hub.any():
        rest = np.flatnonzero(~is_hub)
        return np.append(rest[_minimum_degree(graph[rest][:, rest])], np.flatnonzero(is_hub))
    # SciPy offers SuperLU's ordering only with a factorisation, so that is of the identity.
    is_diagonal = graph.indices == np.repeat(np.arange(count), degree)
    identity = sparse.csc_array((is_diagonal.astype(float), graph.indices, graph.indptr))
    factors = spilu(
        identity,
        drop_tol=0.5,
        fill_factor=1,
        permc_spec="MMD_AT_PLUS_A",
        relax=1,
        panel_size=1,
        options={"SymmetricMode": True},
    )
    return np.argsort(factors.perm_c)
