import numpy as np
from scipy import linalg

import quincunx as qx
from quincunx.mcmc.estimators import fit_directions, fit_factor
from quincunx.mcmc.metrics import Dense, Diagonal, LowRank


def centred(rows):
    return rows - rows.mean(axis=0)


def test_a_few_draws_give_a_normal_covariance_exactly():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(5, 5))
    covariance = root @ root.T + np.eye(5)
    draws = centred(rng.uniform(size=(7, 5)))  # Not from that normal: any will do.
    gradients = -draws @ np.linalg.inv(covariance)
    padded = (np.pad(rows, [(0, 0), (0, 3)]) for rows in (draws, gradients))
    factor = qx.jit(fit_factor)(*padded, 0.0, 5)
    np.testing.assert_allclose(factor @ factor.T, np.pad(covariance, (0, 3)), atol=1e-9)


def test_the_dense_fit_is_a_geometric_mean():
    draws, gradients = map(centred, np.random.default_rng(1).normal(size=(2, 30, 4)))
    factor = qx.jit(fit_factor)(draws, gradients, 0.0, 4)
    of_draws, of_gradients = draws.T @ draws, gradients.T @ gradients
    expected = linalg.solve(of_gradients, linalg.sqrtm(of_gradients @ of_draws))
    np.testing.assert_allclose(factor @ factor.T, expected, atol=1e-10)


def test_the_low_rank_fit_shrinks_the_condition_number():
    rng = np.random.default_rng(2)
    rotation, _ = np.linalg.qr(rng.normal(size=(96, 96)))
    root = rotation * np.r_[30.0, 1 / 30, np.ones(94)]
    noise = centred(rng.normal(size=(256, 96)))
    directions, stretch = qx.jit(fit_directions)(noise @ root.T, -noise @ np.linalg.inv(root))
    np.testing.assert_allclose(directions @ directions.T, np.eye(len(stretch)), atol=1e-9)
    factor = np.eye(96) + directions.T @ (stretch[:, None] * directions)
    assert np.linalg.cond(np.linalg.solve(factor, root)) < np.sqrt(np.linalg.cond(root))


def test_each_metric_applies_its_factor_and_the_transpose():
    rng = np.random.default_rng(3)
    scale, vector, factor = rng.uniform(1, 2, 6), rng.normal(size=6), rng.normal(size=(6, 6))
    directions, stretch = np.linalg.qr(factor)[0][:2], np.array([3.0, -0.5])
    low_rank = np.diag(scale) @ (np.eye(6) + directions.T @ np.diag(stretch) @ directions)
    for metric, matrix in [
        (Diagonal(scale), np.diag(scale)),
        (Dense(factor, factor.T), factor),
        (LowRank(scale, directions, stretch), low_rank),
    ]:
        np.testing.assert_allclose(metric.velocity(vector), matrix @ vector, atol=1e-12)
        np.testing.assert_allclose(metric.whiten(vector), matrix.T @ vector, atol=1e-12)
