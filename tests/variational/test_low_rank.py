import numpy as np
from scipy import stats

import quincunx as qx
from quincunx.optimize.lbfgs import new_search
from quincunx.optimize.line_search import Point
from quincunx.variational.low_rank import LowRankNormal, factors_of, place


def test_is_the_normal_whose_covariance_the_dense_bfgs_updates_give():
    random, dim = np.random.default_rng(0), 5
    root = random.normal(size=(dim, dim))
    steps = random.normal(size=(3, dim))
    changes = steps @ (root @ root.T + np.eye(dim))
    lengths = np.sqrt(np.sum(steps * changes, axis=1, keepdims=True))
    steps, changes, diagonal = steps / lengths, changes / lengths, random.uniform(0.1, 3.0, dim)
    covariance = np.diag(diagonal)
    for slot in (1, 2, 0):  # The fourth pair has replaced the first in the ring.
        projection = np.eye(dim) - np.outer(steps[slot], changes[slot])
        covariance = projection @ covariance @ projection.T + np.outer(steps[slot], steps[slot])
    point = Point(random.normal(size=dim), 0.0, random.normal(size=dim))
    exact = stats.multivariate_normal(point.position + covariance @ point.gradient, covariance)

    def draw(search, noise):
        factors = factors_of(search, dim)
        return factors, place(factors, noise)

    search = new_search(point, 3)._replace(steps=steps, changes=changes, diagonal=diagonal)
    factors, points = qx.jit(draw)(search._replace(pairs=np.int64(4)), np.eye(dim))
    np.testing.assert_allclose((points - exact.mean).T @ (points - exact.mean), covariance)
    normal = LowRankNormal(factors, dim)
    np.testing.assert_allclose(normal.place(np.eye(dim)), points)
    np.testing.assert_allclose(normal.log_density(points), exact.logpdf(points))
