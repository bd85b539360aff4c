import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

from quincunx.least_squares.linear.minimum_degree import minimum_degree
from quincunx.least_squares.linear.ordering import order_blocks
from tests.least_squares.linear import problems

pytestmark = pytest.mark.xdist_group("linear solvers")


def graph_of(edges):
    count = edges.max() + 1
    links = sparse.csr_array((np.ones(len(edges)), edges.T), shape=(count, count))
    return sparse.csr_array(links + links.T + count * sparse.eye_array(count))


def entries_in_factor(matrix, ordering="NATURAL"):
    return splu(matrix.tocsc(), ordering, 0.0, options={"SymmetricMode": True}).L.nnz


def grid(rng):
    return problems.grid(rng, side=50).structure.patterns[0].blocks


def random_links(rng):
    return rng.integers(0, 1000, (2500, 2))


def landmarks(rng):
    sightings = np.column_stack([np.arange(2000), 2000 + rng.integers(0, 30, 2000)])
    return np.vstack([problems.chain(2000), sightings])


def grid_with_a_hub(rng):
    return np.vstack([1 + grid(rng), np.column_stack([np.zeros(2500, int), 1 + np.arange(2500)])])


@pytest.mark.parametrize("edges", [grid, random_links, landmarks, grid_with_a_hub])
def test_fills_in_about_as_little_as_superlu(edges):
    graph = graph_of(edges(np.random.default_rng(0)))
    order, _ = order_blocks(graph, np.ones(graph.shape[0], int), None)
    assert sorted(order) == list(range(graph.shape[0]))
    assert entries_in_factor(graph[order][:, order]) < 1.15 * entries_in_factor(
        graph, "MMD_AT_PLUS_A"
    )


def test_a_tree_does_not_fill_in():
    children = np.arange(1, 500)
    graph = graph_of(np.column_stack([children, np.random.default_rng(0).integers(0, children)]))
    order = minimum_degree(graph, np.ones(500, int))
    assert entries_in_factor(graph[order][:, order]) == 500 + 499


def test_a_degree_counts_parameters_not_blocks():
    ring = graph_of(np.vstack([problems.chain(4), [3, 0]]))
    assert minimum_degree(ring, np.array([1, 50, 1, 50]))[0] in (1, 3)


def test_starts_again_if_its_lists_outgrow_their_room(monkeypatch):
    graph = graph_of(grid(np.random.default_rng(0)))
    expected = minimum_degree(graph, np.ones(2500, int))
    monkeypatch.setitem(minimum_degree.__globals__, "_ROOM_PER_LINK", 1)
    assert list(minimum_degree(graph, np.ones(2500, int))) == list(expected)
