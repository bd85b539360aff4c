"""An error's traceback has the user's frames, and ours only if they may be at fault."""

import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density import log_density


def bad_scale():
    qx.sample("x", dist.Normal(0.0, -1.0))


def python_if():
    if qx.sample("x", dist.Normal(0.0, 1.0)) > 0:
        qx.factor("bonus", 1.0)


def own_mistake(*_):
    return {}["missing"]


def in_a_loop():
    qx.scan(own_mistake, 0.0, np.ones(3))


def frames_of(call):
    """The names of the functions in each traceback that Python would print."""
    with pytest.raises(Exception) as caught:
        call()
    error, chain = caught.value, []
    while error is not None:
        chain.append([frame.name for frame in traceback.extract_tb(error.__traceback__)])
        error = error.__cause__
    assert chain[0][:2] == ["frames_of", "<lambda>"]
    return [chain[0][2:], *chain[1:]]


@pytest.mark.parametrize("name", ["mcmc", "optimize", "approximate", "log_density", "predict"])
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (bad_scale, [["bad_scale"]]),
        (own_mistake, [["own_mistake"]]),
        (in_a_loop, [["in_a_loop", "own_mistake"]]),
    ],
)
def test_an_error_in_a_model(name, model, expected):
    assert frames_of(lambda: getattr(qx, name)(model, {})) == expected


def test_the_cause_of_an_error_is_as_short():
    assert frames_of(lambda: qx.mcmc(python_if)) == [[], ["python_if"]]


def test_other_calls():
    assert frames_of(lambda: qx.mcmc(bad_scale, chains=0)) == [[]]
    assert frames_of(lambda: qx.jit(own_mistake)(1.0)) == [["own_mistake"]]
    assert frames_of(lambda: qx.least_squares(own_mistake, np.ones(2))) == [["own_mistake"]]
    assert frames_of(lambda: qx.from_function(own_mistake, np.ones(2))) == [["own_mistake"]]


def test_a_library_that_the_model_calls_keeps_its_frames():
    def mismatch():
        jnp.ones(2) + qx.sample("x", dist.Normal(0.0, 1.0).expand([3]))

    assert frames_of(lambda: qx.mcmc(mismatch))[0][0] == "mismatch"


def test_a_bug_of_ours_keeps_its_frames(monkeypatch):
    monkeypatch.setattr(log_density, "FlatModel", None)
    (frames,) = frames_of(lambda: qx.mcmc(bad_scale))
    assert {"mcmc", "as_density", "log_density"} <= set(frames)


def test_jaxs_switch_shows_every_frame():
    usual = jax.config.jax_traceback_filtering
    jax.config.update("jax_traceback_filtering", "off")
    try:
        (frames,) = frames_of(lambda: qx.mcmc(bad_scale))
    finally:
        jax.config.update("jax_traceback_filtering", usual)
    assert {"mcmc", "log_density", "bad_scale"} < set(frames)
