"""Threads, bursts, interruption and the progress bar."""

import io
import os
import signal
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.log_density import CompiledDensity
from quincunx.mcmc import driver, progress
from tests.api.breaks import assert_identical

ENDLESS = {"chains": 3, "draws": 10**6, "warmup": 10**12}


def model():
    scale = qx.sample("scale", dist.HalfNormal(1.0))
    qx.sample("x", dist.Normal(0.0, 1.0 + scale).expand((3,)))


@pytest.fixture(scope="module", params=["native", "xla"])
def density(request):
    return qx.log_density(model, backend=request.param)


@pytest.mark.parametrize("cores", [1, 3])
def test_threads_do_not_change_the_draws(density, cores, monkeypatch):
    expected = qx.mcmc(density, draws=1100, seed=0)
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None, raising=False)
    assert_identical(qx.mcmc(density, draws=1100, seed=0), expected)


def test_pauses_inside_trajectories_do_not_change_the_draws(density, monkeypatch):
    options = {"chains": 2, "warmup": 100, "draws": 100, "seed": 0}
    expected = qx.mcmc(density, **options)
    monkeypatch.setattr(driver, "_SECONDS_PER_BURST", 1e-7)
    assert_identical(qx.mcmc(density, **options), expected)


def test_the_progress_bar_does_not_change_the_draws(density):
    assert_identical(*(qx.mcmc(density, seed=0, progress=shown) for shown in (True, False)))


def test_fits_can_run_at_the_same_time(density):
    expected = [qx.mcmc(density, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for pair in zip(pool.map(lambda seed: qx.mcmc(density, seed=seed), range(4)), expected):
            assert_identical(*pair)


def test_more_draws_extend_the_same_chains(density):
    short, long = (qx.mcmc(density, draws=draws, seed=0)["x"] for draws in (10, 2500))
    np.testing.assert_array_equal(long[:, :10], short)


def test_thinning_keeps_every_third_draw_and_accounts_for_the_others(density, monkeypatch):
    rough = {"seed": 0, "warmup": 100, "target_accept": 0.3, "max_tree_depth": 9}
    full = qx.mcmc(density, draws=300, thin=1, **rough)
    monkeypatch.setattr(driver, "_SECONDS_PER_BURST", 1e-7)  # Blocks then end anywhere.
    thinned = qx.mcmc(density, draws=100, thin=3, **rough)
    np.testing.assert_array_equal(thinned["x"], full["x"][:, 2::3])
    in_threes = {name: values.reshape(4, 100, 3) for name, values in full.stats.items()}
    assert in_threes["diverging"][..., 0].any()
    np.testing.assert_array_equal(thinned.stats["diverging"], in_threes["diverging"].any(-1))
    np.testing.assert_array_equal(thinned.stats["n_steps"], in_threes["n_steps"].sum(-1))
    np.testing.assert_array_equal(thinned.stats["lp"], in_threes["lp"][..., -1])


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_the_calling_thread_gets_its_cores_back(density):
    before = os.sched_getaffinity(0)
    qx.mcmc(density, draws=1, seed=0)
    assert os.sched_getaffinity(0) == before


def test_seeds_and_chains_differ(density):
    fits = [qx.mcmc(density, draws=1, seed=seed) for seed in (0, 1, None, None)]
    assert np.unique([fit["scale"] for fit in fits]).size == 16


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_every_thread(density, monkeypatch):
    expected = qx.mcmc(density, seed=0)
    before, sent = set(threading.enumerate()), []

    class Bar(io.StringIO):
        """Presses Ctrl-C once the bar shows that the chains are running."""

        def write(self, text):
            if "draws/s" in text and "? draws/s" not in text and not sent:
                sent.append(True)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # Its own thread outlives its bars.
    monkeypatch.setattr(sys, "stderr", Bar())
    with pytest.raises(KeyboardInterrupt):
        qx.mcmc(density, progress=True, **ENDLESS)
    assert set(threading.enumerate()) <= before
    assert_identical(qx.mcmc(density, seed=0), expected)


def test_an_error_on_a_thread_reaches_the_caller(density, monkeypatch):
    def fail(*_):
        raise MemoryError("on a chain's thread")

    before = set(threading.enumerate())
    monkeypatch.setattr(CompiledDensity, "constrain_into", fail)
    with pytest.raises(MemoryError, match="on a chain's thread"):
        qx.mcmc(density)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("wanted", "place", "is_shown"),
    [
        (True, "pipe", True),
        (None, "pipe", False),
        (None, "terminal", True),
        (None, "notebook", True),
        (False, "terminal", False),
    ],
)
def test_when_the_bar_shows(wanted, place, is_shown, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return place == "terminal"

    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.0)
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    qx.mcmc(model, chains=3, warmup=100, draws=100, thin=2, progress=wanted)
    assert "900/900" in stream.getvalue() if is_shown else stream.getvalue() == ""
