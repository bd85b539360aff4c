"""How chains are chosen to run."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.api import devices
from quincunx.density.flat import FlatModel
from quincunx.mcmc.settings import Options
from tests.api.breaks import count, density_of, lesser_mode


def plan_for(density, backend="auto", initial_values=None, **options):
    plan = devices.make_plan(density, backend, Options(**options), initial_values)
    return plan.compiled.backend, plan.options.vectorised, plan.options.superchains


def test_without_a_gpu_jax_is_not_asked_for_one(monkeypatch):
    monkeypatch.setattr(devices, "_has_plugins", lambda: False)
    monkeypatch.setattr(devices, "default_device", lambda: pytest.fail("It was asked."))
    assert plan_for(qx.log_density(lesser_mode), chains=1024) == ("native", False, None)


def test_auto_takes_a_gpu_for_many_chains(monkeypatch):
    monkeypatch.setattr(devices, "_has_plugins", lambda: True)
    monkeypatch.setattr(devices, "default_device", lambda: SimpleNamespace(platform="gpu"))
    density = qx.log_density(lesser_mode)
    assert plan_for(density, chains=256) == ("xla", True, 16)
    assert plan_for(density, chains=255) == ("native", False, None)
    assert plan_for(density, "xla", chains=4) == ("xla", True, None)
    assert plan_for(density_of("lesser mode"), chains=256)[0] == "native"  # As it was told.


def test_data_count_towards_a_gpu_unless_they_reduce_to_statistics():
    X = np.random.default_rng(0).normal(size=(50_000, 4))

    def regression(family):
        beta = qx.sample("beta", dist.Normal(0.0, 1.0).expand([4]).to_event(1))
        qx.sample("y", family(X @ beta, 1.0), obs=X[:, 0] ** 2)

    robust = FlatModel(lambda: regression(dist.Logistic))
    assert devices.suits_gpu(robust, 128) and not devices.suits_gpu(robust, 4)
    assert not devices.suits_gpu(FlatModel(lambda: regression(dist.Normal)), 128)
    assert not devices.suits_gpu(FlatModel(count), 1024)


def test_on_a_cpu_xla_vectorises_only_many_chains(monkeypatch):
    monkeypatch.setattr(devices, "default_device", lambda: SimpleNamespace(platform="cpu"))
    density = density_of("hierarchy on XLA")
    assert plan_for(density, chains=63) == ("xla", False, None)
    assert plan_for(density, chains=64) == ("xla", True, 8)
    assert plan_for(density, chains=64, vectorised=False) == ("xla", False, None)
    assert plan_for(density, initial_values=[{}] * 64, chains=64) == ("xla", True, None)
    assert plan_for(qx.log_density(count, backend="xla"), chains=64) == ("xla", False, None)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lesser_mode, {"precision": "float16"}, "precision must be"),
        (lesser_mode, {"precision": "float32", "backend": "native"}, "not backend='native'"),
        (lesser_mode, {"precision": "float32", "warmup": 0}, "warmup cannot be 0"),
        (lesser_mode, {"superchains": 2, "vectorised": False}, "not vectorised=False"),
        (lesser_mode, {"superchains": 3}, "need at least 6 chains"),
        (lesser_mode, {"vectorised": "yes"}, "vectorised must be"),
        (lesser_mode, {"superchains": 2, "initial_values": [{"x": 1.0}] * 4}, "each superchain"),
        (count, {"vectorised": True}, "Gibbs steps"),
    ],
)
def test_options_that_cannot_work_are_refused(model, options, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.mcmc(model, **options)


def test_a_model_that_vmap_refuses_runs_on_threads():
    @jax.custom_jvp
    def unbatchable(x):
        return jax.pure_callback(lambda x: x, jax.typeof(x), x)

    unbatchable.defjvps(lambda tangent, *_: tangent)
    density = qx.log_density(lambda: qx.factor("f", unbatchable(qx.sample("x", dist.Normal()))))
    assert plan_for(density, chains=64) == ("xla", False, None)
    with pytest.raises(qx.QuincunxError, match="vmap cannot transform the model"):
        plan_for(density, chains=64, vectorised=True)
