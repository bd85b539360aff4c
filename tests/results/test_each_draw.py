import jax
import numpy as np
import pytest
from jax import lax
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.recording import Recording
from quincunx.results import each_draw

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1001, 20))


def regression(X):
    beta = qx.sample("beta", dist.Normal().expand([20]))
    scale = qx.sample("scale", dist.HalfNormal())
    qx.sample("y", dist.Normal(qx.deterministic("mean", X @ beta), scale))


def predicted(scale):
    draws = {"beta": np.random.default_rng(1).normal(size=(1, 103, 20)), "scale": scale}
    return qx.predict(regression, {"X": X}, draws, seed=0, redraw=["y"], backend="native")


def test_predictions_from_a_wide_matrix_do_not_depend_on_the_threads(monkeypatch):
    monkeypatch.setattr(each_draw, "usable_cores", lambda: [0])
    alone = predicted(1.0)
    np.testing.assert_allclose(alone["mean"], alone["beta"] @ X.T, atol=1e-12)
    assert stats.kstest((alone["y"] - alone["mean"]).ravel(), "norm").pvalue > 1e-3
    monkeypatch.setattr(each_draw, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(each_draw, "usable_cores", lambda: [0, 1, 2])
    np.testing.assert_array_equal(predicted(1.0)["y"], alone["y"])


def test_parameters_are_still_checked_after_a_wide_product():
    with pytest.raises(qx.ValidationError, match="scale"):
        predicted(-1.0)


def test_a_long_loop_with_one_result_is_shared_between_threads(monkeypatch):
    def halved(x):
        return [lax.fori_loop(0, 20_000, lambda _, y: 0.5 * y + x, x)]

    shares, run = [], each_draw.run_in_turns
    monkeypatch.setattr(each_draw, "usable_cores", lambda: [0, 1])
    monkeypatch.setattr(
        each_draw,
        "run_in_turns",
        lambda jobs, report: shares.append(len(jobs)) or run(jobs, report),
    )
    with jax.enable_x64(True):
        recording = Recording(halved, np.float64(0))
    (found,) = each_draw.EachDraw(recording, "native")(200, [np.arange(200.0)])
    np.testing.assert_allclose(found, 2 * np.arange(200.0))
    assert shares == [2]
