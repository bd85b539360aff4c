import os
import re
import signal
import threading
import time

import pytest

import quincunx as qx
from quincunx.api import checkpoints
from quincunx.mcmc import driver
from tests.api.breaks import assert_identical
from tests.sharding.models import line, rows_of
from tests.sharding.processes import SECONDS_AT_MOST, log_of, outcomes, started

OPTIONS = {"chains": 1, "warmup": 50, "draws": 200, "seed": 0}


def density(rank):
    return qx.shard_rows(line, rows_of(rank), plate="row")


def stall_midway(folder):
    """Leave a checkpoint of some draws, say so, and go on only when told to."""
    checkpoints._LEAST_SECONDS_APART = checkpoints._SAMPLING_PER_WRITING = 0.0

    def pace(run, *_):
        run._budget = 100
        if run.draws_finished > 60:
            (folder / "stalled").touch()
            wait_for(folder / "go on")

    driver.Run._pace = pace


def wait_for(path, running=()):
    deadline = time.monotonic() + SECONDS_AT_MOST
    while not path.exists():
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in running), log_of(path.parent, 0)
        time.sleep(0.05)


def stalled(rank, folder):
    stall_midway(folder)
    return resumed(rank, folder)


def resumed(rank, folder):
    return qx.mcmc(density(rank), checkpoint=folder / "run.nc", **OPTIONS)


def unbroken(rank, _):
    return qx.mcmc(density(rank), **OPTIONS)


def interrupted_in_the_follower(rank, folder):
    def press_ctrl_c():
        wait_for(folder / "stalled")
        os.kill(os.getpid(), signal.SIGINT)
        (folder / "go on").touch()

    stall_midway(folder)
    if rank:
        threading.Thread(target=press_ctrl_c).start()
    return unbroken(rank, folder)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_death_fails_the_other_process_and_the_run_resumes(tmp_path, victim):
    with started(__file__, tmp_path, [stalled]) as running:
        wait_for(tmp_path / "stalled", running)
        running[victim].kill()
        (tmp_path / "go on").touch()
        assert running[1 - victim].wait(60) != 0
    # JAX may be the first to notice that its coordinator, which is in process 0, has gone.
    expected = "has lost touch with another" + ("" if victim else "|another task died")
    assert re.search(expected, log_of(tmp_path, 1 - victim))
    assert 0 < qx.load(tmp_path / "run.nc").size[1] < OPTIONS["draws"]

    results = outcomes(__file__, tmp_path, [resumed, unbroken])
    assert_identical(results[resumed][1], results[unbroken][0])


def failing_in_the_script(rank, folder):
    if rank:
        raise FileNotFoundError("rows-1.csv")
    return unbroken(rank, folder)


def test_an_error_in_the_script_of_one_process_ends_the_other(tmp_path):
    with started(__file__, tmp_path, [failing_in_the_script]) as running:
        assert [process.wait(SECONDS_AT_MOST) for process in running] == [1, 1]
    assert "Process 1 has come to the end of its script" in log_of(tmp_path, 0)


def test_ctrl_c_in_any_process_gives_all_the_draws_so_far(tmp_path):
    (fits,) = outcomes(__file__, tmp_path, [interrupted_in_the_follower]).values()
    assert_identical(*fits)
    assert fits[0].interrupted
    assert 60 < fits[0].size[1] < OPTIONS["draws"]
