"""Runs that are killed, and go on from their files."""

import shutil
import subprocess
import sys
import time
from functools import partialmethod
from pathlib import Path

import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx import memory
from quincunx.api.checkpoints import Checkpoint
from quincunx.density.fingerprint import fingerprint
from quincunx.density.flat import FlatModel
from quincunx.mcmc import driver, threads
from tests.api.breaks import (
    EFFECTS,
    MODELS,
    assert_identical,
    density_of,
    hierarchy,
    stopping_after,
)


class Killed(Exception):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.nc"


@pytest.mark.parametrize("name", MODELS)
def test_a_run_that_is_killed_again_and_again_gives_the_same_draws(name, path, monkeypatch):
    density, options = density_of(name), {"seed": 3, "draws": 80, "thin": 2}
    expected = qx.mcmc(density, **options)
    update_if_due = Checkpoint._update_if_due

    # Another thread could finish the run meanwhile.
    monkeypatch.setattr(threads, "usable_cores", lambda: [0])
    monkeypatch.setattr(threads, "_CAN_PIN", False)

    def write_and_die(checkpoint, made):
        if checkpoint._sampling.run.trajectories >= 4 * made:
            checkpoint._due = 0.0
            update_if_due(checkpoint)
            raise Killed

    for made in (20, 70, 100, 200, 300, 370):  # In each window of warm-up, and after it.
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(driver.Run, "_pace", lambda run, *_: setattr(run, "_budget", 37))
            patch.setattr(Checkpoint, "_update_if_due", partialmethod(write_and_die, made))
            qx.mcmc(density, checkpoint=path, **options)
    so_far = qx.load(path)
    assert so_far.interrupted and 0 < so_far.size[1] < 80
    np.testing.assert_equal(dict(so_far), {x: expected[x][:, : so_far.size[1]] for x in expected})
    assert_identical(qx.mcmc(density, checkpoint=path, **options), expected)


def test_a_process_that_is_killed_is_resumed_by_another(path):
    call = f"qx.mcmc(hierarchy, draws=4000, thin=3, seed=0, checkpoint={str(path)!r})"
    script = "\n".join(
        [
            "import time, quincunx as qx",
            "from quincunx.mcmc.driver import Run",
            "from tests.api.breaks import hierarchy",
            "Run._pace = lambda run, *_: (time.sleep(0.02), setattr(run, '_budget', 200))",
            call,
        ]
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as process:
        while process.poll() is None and not (path.exists() and qx.load(path).size[1]):
            time.sleep(0.2)
        process.kill()
    assert qx.load(path).interrupted
    resumed = qx.mcmc(hierarchy, draws=4000, thin=3, seed=0, checkpoint=path)
    assert_identical(resumed, qx.mcmc(hierarchy, draws=4000, thin=3, seed=0))
    assert list(path.parent.iterdir()) == [path]


def test_a_finished_run_is_returned_shortened_or_lengthened(path):
    density = density_of("mixture")
    path.touch()
    first = qx.mcmc(density, draws=50, checkpoint=path)  # The file supplies the seed from now on.
    written = path.read_bytes()
    assert not qx.load(path).interrupted
    assert list(qx.load(path).to_arviz()) == ["posterior", "sample_stats"]
    assert_identical(qx.mcmc(density, draws=50, checkpoint=path), first)
    shorter = qx.mcmc(density, draws=20, checkpoint=path)
    np.testing.assert_equal(dict(shorter), {x: first[x][:, :20] for x in first})
    assert path.read_bytes() == written
    assert_identical(qx.mcmc(density, draws=80, checkpoint=path), first.extend(30))
    assert qx.load(path).size == (4, 80)


def test_ctrl_c_writes_the_file_and_a_target_is_still_met_alike(path, monkeypatch):
    density, options = density_of("hierarchy"), {"seed": 0, "draws": 100, "target_ess": 2000}
    with stopping_after(monkeypatch, KeyboardInterrupt, trajectories=4 * 700):
        fit = qx.mcmc(density, checkpoint=path, **options)
    assert qx.load(path).size == fit.size
    assert_identical(qx.mcmc(density, checkpoint=path, **options), qx.mcmc(density, **options))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "run.nc"
    qx.mcmc(hierarchy, draws=10, seed=0, checkpoint=path)
    return path


def other_family(y=EFFECTS):
    mu = qx.sample("mu", dist.Normal(0.0, 5.0))
    tau = qx.sample("tau", dist.HalfNormal(5.0))
    with qx.plate("school", len(y)):
        qx.sample("y", dist.Normal(qx.sample("theta", dist.Normal(mu, tau)), 12.0), obs=y)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (other_family, {}, {}, "another model or other data"),
        (hierarchy, {"y": np.nextafter(EFFECTS, 99)}, {}, "another model or other data"),
        (hierarchy, {"y": EFFECTS[::-1]}, {}, "another model or other data"),
        (hierarchy, {"noise": 12.000001}, {}, "another model or other data"),
        (hierarchy, {}, {"seed": 1}, "with seed=0, but this call has seed=1"),
        (hierarchy, {}, {"chains": 2}, "with chains=4, but this call has chains=2"),
        (hierarchy, {}, {"sites": ["mu"]}, "sites="),
        (hierarchy, {}, {"initial_values": {"mu": 0, "tau": 1, "theta": [0] * 8}}, "initial_val"),
    ],
)
def test_another_run_is_refused_and_the_file_left(model, data, options, message, finished):
    before = finished.read_bytes()
    with pytest.raises(qx.QuincunxError, match=message):
        qx.mcmc(model, data, checkpoint=finished, **options)
    assert finished.read_bytes() == before


def test_the_same_model_and_data_in_another_form_are_accepted(finished):
    fit = qx.mcmc(lambda y: hierarchy(y), {"y": EFFECTS.tolist()}, draws=10, checkpoint=finished)
    np.testing.assert_equal(dict(fit), dict(qx.load(finished)))


def test_a_number_in_a_loop_is_part_of_the_model(path):
    def walk(scale):
        qx.scan(lambda x, _: (qx.sample("x", dist.Normal(x, scale)), None), 0.0, None, length=3)

    qx.mcmc(walk, {"scale": 1.5}, draws=1, checkpoint=path)
    with pytest.raises(qx.QuincunxError, match="another model"):
        qx.mcmc(walk, {"scale": 2.5}, draws=1, checkpoint=path)


class Unnamed:
    pass


def test_labels_count_but_not_their_addresses_or_the_order_of_a_set():
    def of(*labels):
        def model():
            mean = qx.sample("mean", dist.Normal(0.0, 1.0))
            with qx.plate("row", labels):
                qx.sample("y", dist.Normal(mean, 1.0), obs=np.ones(2))

        return fingerprint(FlatModel(model))

    first, second = Unnamed(), Unnamed()
    assert of(first, frozenset([0, 8])) == of(second, frozenset([8, 0]))
    assert of("a", "b") != of("a", "c")


def test_resuming_without_the_memory_for_it_is_refused(finished, monkeypatch):
    monkeypatch.setattr(memory, "_NEGLIGIBLE", 0)
    monkeypatch.setattr(memory, "available_bytes", lambda: finished.stat().st_size)
    with pytest.raises(qx.QuincunxError, match=r"Resuming from .* would take"):
        qx.mcmc(hierarchy, draws=10, checkpoint=finished)


def test_other_files_are_refused_and_left(finished, path):
    qx.load(finished).save(path)
    for content in (path.read_bytes(), finished.read_bytes()[:-100], b"county,radon\n"):
        path.write_bytes(content)
        with pytest.raises(qx.QuincunxError, match="left as it was"):
            qx.mcmc(hierarchy, checkpoint=path)
        assert path.read_bytes() == content


def test_a_path_that_cannot_be_written_fails_before_sampling(tmp_path, monkeypatch):
    monkeypatch.setattr(driver.Run, "_burst", lambda *_: pytest.fail("It sampled."))
    with pytest.raises(qx.QuincunxError, match="nowhere"):
        qx.mcmc(density_of("hierarchy"), checkpoint=tmp_path / "nowhere" / "run.nc")


def test_a_run_outlives_its_disk(path, monkeypatch):
    density, advance_to = density_of("hierarchy"), driver.Run.advance_to
    expected = qx.mcmc(density, seed=0)

    def without_the_folder(*args):
        shutil.rmtree(path.parent)
        advance_to(*args)

    monkeypatch.setattr(driver.Run, "advance_to", without_the_folder)
    with pytest.warns(RuntimeWarning, match="checkpoint is out of date"):
        assert_identical(qx.mcmc(density, seed=0, checkpoint=path), expected)
