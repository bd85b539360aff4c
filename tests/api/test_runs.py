"""Ctrl-C, more draws, and the choice of what to store."""

import pickle
import re
import signal
from threading import current_thread, main_thread

import numpy as np
import pytest
from arviz_stats.base import array_stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx import memory
from quincunx.mcmc import driver
from tests.api.breaks import MODELS, assert_identical, density_of, stopping_after


@pytest.mark.parametrize("name", MODELS)
def test_extending_gives_the_draws_of_one_run(name):
    density, options = density_of(name), {"seed": 0, "thin": 2}
    short = qx.mcmc(density, draws=30, **options)
    expected = qx.mcmc(density, draws=100, **options)
    assert_identical(short.extend(20).extend(50), expected)
    assert_identical(short.extend(70), expected)
    assert_identical(short, qx.mcmc(density, draws=30, **options))


@pytest.mark.parametrize("name", MODELS)
def test_ctrl_c_keeps_the_finished_draws_and_loses_none(name, monkeypatch):
    density, options = density_of(name), {"seed": 0, "draws": 200, "warmup": 30, "thin": 3}
    expected = qx.mcmc(density, **options)
    with (
        stopping_after(monkeypatch, KeyboardInterrupt, trajectories=4 * 300),
        pytest.warns(qx.ConvergenceWarning, match="interrupted"),
    ):
        fit = qx.mcmc(density, **options)
    _, draws = fit.size
    assert fit.interrupted and not expected.interrupted
    assert 0 < draws < 200
    for got, whole in [(fit, expected), (fit.stats, expected.stats)]:
        np.testing.assert_equal(dict(got), {key: whole[key][:, :draws] for key in whole})
    assert_identical(fit.extend(200 - draws), expected)


def test_a_slow_gradient_is_not_taken_many_times_between_looks_at_the_keyboard(monkeypatch):
    monkeypatch.setattr(driver, "_SECONDS_PER_BURST", 1e-9)
    spent, burst = [], driver.Run._burst

    def counted(run, *args):
        before, result = run.gradient_evaluations, burst(run, *args)
        spent.append(run.gradient_evaluations - before)
        return result

    monkeypatch.setattr(driver.Run, "_burst", counted)
    qx.mcmc(density_of("hierarchy"), chains=1, warmup=10, draws=5, max_tree_depth=9, seed=0)
    assert max(spent) == 1


def least_ess(fit):
    scalars = np.concatenate([fit[x].reshape(*fit.size, -1) for x in fit], -1).transpose(2, 0, 1)
    tails = array_stats.ess(scalars, method="tail", prob=0.05)
    return min(array_stats.ess(scalars, method="bulk").min(), tails.min())


def test_a_target_is_reached_and_not_far_overshot():
    density = density_of("hierarchy")
    fit = qx.mcmc(density, draws=100, target_ess=5000, seed=0)
    assert 5000 <= least_ess(fit) < 10_000
    assert_identical(fit, qx.mcmc(density, draws=100, seed=0).extend(target_ess=5000))
    assert qx.mcmc(density, target_ess=100, seed=0).size == (4, 1000)


def test_a_target_out_of_reach_is_reported():
    with pytest.warns(qx.ConvergenceWarning, match="short of the target of 1,000,000"):
        fit = qx.mcmc(density_of("hierarchy"), target_ess=1e6, max_draws=1500, seed=0)
    assert fit.size == (4, 1500)


def test_a_target_that_memory_rules_out_keeps_the_draws(monkeypatch):
    monkeypatch.setattr(memory, "_NEGLIGIBLE", 0)
    monkeypatch.setattr(memory, "available_bytes", lambda: 2_000_000)
    with pytest.warns(qx.ConvergenceWarning, match="short of the target.*only 2 MB"):
        fit = qx.mcmc(density_of("hierarchy"), target_ess=1e6, thin=1, seed=0)
    assert fit.size == (4, 1000)


@pytest.mark.parametrize(
    ("name", "sites", "omitted"),
    [("hierarchy", ["tau", "mu"], ("theta",)), ("mixture", ["label"], ("centre",))],
)
def test_chosen_sites_have_the_same_draws(name, sites, omitted):
    whole, some = (qx.mcmc(density_of(name), seed=0, sites=x) for x in (None, sites))
    np.testing.assert_equal(dict(some), {site: whole[site] for site in sites})
    assert (some.omitted, whole.omitted) == (omitted, ())


def test_draws_that_cannot_fit_are_refused_before_sampling(monkeypatch):
    def wide():
        x = qx.sample("x", dist.Normal(0.0, 1.0))
        qx.deterministic("curve", x * np.arange(100_000))

    density = qx.log_density(wide)
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    fit = qx.mcmc(density, sites=["x"], seed=0)
    monkeypatch.setattr(driver.Run, "_burst", lambda *_: pytest.fail("It sampled."))
    with pytest.raises(qx.QuincunxError, match=r"3\.2 GB.*only 1\.0 GB.*'curve'.*sites=.*thin"):
        qx.mcmc(density)
    with pytest.raises(qx.QuincunxError, match="of memory"):
        fit.extend(10**8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": "mu"}, r"list of the names to store, such as \['mu'\]"),
        ({"sites": []}, "list of the names to store"),
        ({"sites": ["Tau"]}, "Did you mean 'tau'"),
        ({"sites": ["y"]}, "'y', which cannot be stored"),
        ({"target_ess": -1}, "positive number"),
        ({"target_ess": np.nan}, "positive number"),
        ({"max_draws": 5000}, "none was given"),
        ({"target_ess": 10, "max_draws": 10}, "at least 1000"),
        ({"checkpoint": True}, "path of a file"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.mcmc(density_of("hierarchy"), **options)


def test_extending_needs_the_chains_and_a_goal():
    fit = qx.mcmc(density_of("hierarchy"), draws=10, seed=0)
    with pytest.raises(qx.QuincunxError, match="checkpoint"):
        pickle.loads(pickle.dumps(fit)).extend(10)
    with pytest.raises(qx.QuincunxError, match="draws must be an integer of at least 1"):
        fit.extend(-5)
    with pytest.raises(qx.QuincunxError, match="draws or target_ess"):
        fit.extend()


class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)


def as_another_error():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise RuntimeError("A callback failed.") from None


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("press", [Finalised, as_another_error])
def test_a_ctrl_c_that_python_drops_or_disguises_still_stops_the_run(press, monkeypatch):
    presses = [press]

    def pace(run, *_):
        run._budget = 37
        if run.draws_finished and presses and current_thread() is main_thread():
            presses.pop()()

    monkeypatch.setattr(driver.Run, "_pace", pace)
    fit = qx.mcmc(density_of("hierarchy"), draws=5000, seed=0)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert fit.interrupted and fit.size[1] < 5000


def test_the_bar_of_a_run_that_goes_on_starts_where_it_was(capsys):
    fit = qx.mcmc(density_of("hierarchy"), warmup=50, draws=50, thin=1, seed=0)
    fit.extend(100, progress=True)
    assert re.search(r"\d+/\d+", capsys.readouterr().err)[0] == "400/800"


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_the_limit_of_a_job_or_a_container_counts(membership, file, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    assert memory.available_bytes() > 0
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{membership}\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("1000\n")
    assert memory.available_bytes() == 0
