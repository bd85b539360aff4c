import multiprocessing
import pickle
import signal
import threading
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import quincunx as qx
from tests.api.breaks import assert_identical, stopping_after
from tests.api.many.workloads import ROWS, SMALL, count_builds, datasets, mean, troubled

pytestmark = pytest.mark.xdist_group("many")


def processes(count):
    return ProcessPoolExecutor(count, mp_context=multiprocessing.get_context("spawn"))


@contextmanager
def cluster(count):
    distributed = pytest.importorskip("distributed")

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # The scheduler serves its health checks even with no dashboard.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=count, processes=True, scheduler_kwargs=scheduler, **options
        ) as local,
        distributed.Client(local) as client,
    ):
        yield client.get_executor(pure=False)


EXECUTORS = {"threads": ThreadPoolExecutor, "processes": processes, "dask": cluster}


@pytest.fixture(scope="module", params=["here", *EXECUTORS])
def executor(request):
    if request.param == "here":
        yield None
    else:
        with EXECUTORS[request.param](2) as executor:
            yield executor


def assert_as_in_a_loop(fits, keys, seed):
    assert list(fits) == keys
    for key in keys:
        assert_identical(fits[key], qx.mcmc(mean, datasets(9)[key], seed=seed + key, **SMALL))


def test_the_draws_are_those_of_a_loop(executor):
    fits = qx.fit_many(mean, datasets(4), executor=executor, seed=7, **SMALL)
    assert_as_in_a_loop(fits, [0, 1, 2, 3], 7)
    assert not (fits.failures or fits.unfinished)


def test_failures_leave_the_other_fits(executor):
    data = datasets(4)
    data[0]["noise"], data[2]["trouble"] = -1.0, "raise"
    with pytest.warns(RuntimeWarning, match=r"2 of 4 fits \(0, 2\) failed.*scale must be positive"):
        fits = qx.fit_many(mean, data, executor=executor, seed=1, using=troubled)
    assert_as_in_a_loop(fits, [1, 3], 1)
    assert isinstance(fits.failures[0], qx.ValidationError)
    assert "workloads.py" in fits.failures[2].__notes__[0]
    assert 2 not in fits
    with pytest.raises(qx.QuincunxError, match=r"of 2 failed.*Unpicklable: this and that"):
        fits[2]


def test_a_returned_fit_predicts_and_is_saved_with_its_data(executor, tmp_path):
    (data,) = datasets(1)
    fit = qx.fit_many(mean, {"a": data}, executor=executor, log_likelihood=True, **SMALL)["a"]
    fit.save(tmp_path / "fit.nc")
    tree = qx.load(tmp_path / "fit.nc").to_arviz()
    np.testing.assert_array_equal(tree["observed_data"]["y"], data["y"])
    expected = stats.norm.logpdf(data["y"], fit["mu"][..., None])
    np.testing.assert_allclose(tree["log_likelihood"]["y"], expected)
    assert qx.predict(mean, data, fit)["y"].shape == (2, 50, ROWS)
    assert "mu" in str(fit.summary())


def test_warnings_are_kept_and_given_once(executor):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fits = qx.fit_many(mean, datasets(3), executor=executor, seed=0, **SMALL)
    (warning,) = (x for x in caught if x.category is qx.ConvergenceWarning)
    assert "3 of 3 fits (0, 1, 2) gave warnings" in str(warning.message)
    assert warning.filename == __file__
    assert fits[1].problems()[0] in str(fits.warnings[1][0])


def test_a_worker_compiles_once(tmp_path):
    data = [{**x, "cache": str(tmp_path / str(i))} for i, x in enumerate(datasets(4))]
    with processes(1) as pool:
        builds = qx.fit_many(mean, data, executor=pool, using=count_builds).values()
    assert [count > 0 for _, count in builds] == [True, False, False, False]


def test_a_dead_worker_breaks_a_pool_but_the_rest_can_be_retried(tmp_path):
    data = datasets(3)
    data[1] |= {"trouble": "die", "over": tmp_path / "over"}
    with processes(1) as pool, pytest.warns(RuntimeWarning, match="BrokenProcessPool"):
        fits = qx.fit_many(mean, data, executor=pool, seed=0, using=troubled)
        assert_as_in_a_loop(fits, [0], 0)
        failures = fits.retry(pool).failures
    assert [isinstance(failures[key], BrokenExecutor) for key in (1, 2)] == [True, True]
    again = pickle.loads(pickle.dumps(fits)).retry()
    assert_as_in_a_loop(again, [0, 1, 2], 0)


def test_a_cluster_outlives_a_dead_worker(tmp_path):
    data = datasets(3)
    data[1] |= {"trouble": "die", "over": tmp_path / "over"}
    with cluster(1) as dask:
        fits = qx.fit_many(mean, data, executor=dask, seed=0, using=troubled)
    assert (tmp_path / "over").exists()
    assert_as_in_a_loop(fits, [0, 1, 2], 0)


def test_ctrl_c_keeps_what_has_finished(tmp_path):
    data = datasets(4)
    data[2] |= {"trouble": "interrupt", "over": tmp_path / "over"}
    with pytest.warns(RuntimeWarning, match=r"2 of 4 fits \(2, 3\) did not finish"):
        fits = qx.fit_many(mean, data, seed=0, using=troubled)
    with pytest.raises(qx.QuincunxError, match="did not finish"):
        fits[3]
    again = fits.retry()
    assert again[0] is fits[0]
    assert_as_in_a_loop(again, [0, 1, 2, 3], 0)


def test_ctrl_c_cancels_what_an_executor_has_not_begun():
    begun, release = [], threading.Event()

    def using(model, data, seed):
        begun.append(seed)
        if seed == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            release.wait(60)
        return seed

    class Held(ThreadPoolExecutor):
        """Begins once it has all four jobs."""

        def submit(self, *call):
            futures.append(super().submit(lambda: submitted.wait(60) and call[0](*call[1:])))
            if len(futures) == 4:
                submitted.set()
            return futures[-1]

    futures, submitted = [], threading.Event()
    with Held(1) as pool, pytest.warns(RuntimeWarning, match="did not finish"):
        fits = qx.fit_many(mean, datasets(4), executor=pool, seed=0, using=using)
        release.set()
    assert (dict(fits), fits.unfinished) == ({0: 0}, [1, 2, 3])
    assert 2 not in begun


def test_a_fit_that_ctrl_c_cut_short_is_not_passed_off_as_whole(monkeypatch):
    with stopping_after(monkeypatch, KeyboardInterrupt, trajectories=160):
        assert qx.mcmc(mean, datasets(1)[0], seed=0, **SMALL).interrupted
        with pytest.raises(KeyboardInterrupt):
            qx.fit_many(mean, datasets(2), seed=0, **SMALL)


def test_groups_of_a_frame_are_optimised():
    frame = pd.DataFrame({"town": list("abab"), "y": [1.0, 5.0, 2.0, 7.0]})
    modes = qx.fit_many(mean, dict(list(frame.groupby("town"))), using=qx.optimize)
    found = {town: mode["mu"] for town, mode in modes.items()}
    assert found == pytest.approx({"a": 3 / 2.01, "b": 12 / 2.01}, rel=1e-5)


def test_fresh_seeds_differ_and_repeat_a_fit():
    first, second = (qx.fit_many(mean, datasets(1), **SMALL) for _ in range(2))
    assert first.seeds != second.seeds
    assert_as_in_a_loop(first, [0], first.seeds[0])
    assert not qx.fit_many(mean, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"datasets": datasets(1)[0]}, "is one data set"),
        ({"datasets": pd.DataFrame(datasets(1)[0])}, "is one data set"),
        ({"datasets": 3}, "must be a list or a dictionary"),
        ({"datasets": [{"x": 1.0}, {"x": 2.0}]}, "no such parameter"),
        ({"executor": ThreadPoolExecutor}, "Pass an instance"),
        ({"checkpoint": "run.nc"}, "cannot share"),
        ({"drawz": 3}, "unexpected keyword argument 'drawz'"),
        ({"using": "mcmc"}, "must be a function"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.fit_many(mean, **{"datasets": datasets(2), **arguments})
