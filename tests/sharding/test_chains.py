import numpy as np
import pytest

import quincunx as qx
from quincunx.sharding import chains
from tests.api import breaks
from tests.sharding.processes import outcomes

pytestmark = pytest.mark.xdist_group("sharded chains")

NAMES = "hierarchy", "count", "lesser mode"
OPTIONS = {"chains": 3, "draws": 200, "seed": 1}
VECTORISED = {"chains": 7, "draws": 100, "seed": 1, "vectorised": True}


def on_threads(*_):
    chains._SECONDS_PER_TURN, chains._SECONDS_PER_BURST = 1e-3, 1e-4  # Turns then end anywhere.
    return [qx.mcmc(breaks.MODELS[name][0], shard_chains=True, **OPTIONS) for name in NAMES]


def one_chain(*_):
    return qx.mcmc(breaks.hierarchy, chains=1, seed=1, shard_chains=True)


def vectorised(*_):
    return qx.mcmc(breaks.hierarchy, shard_chains=True, **VECTORISED)


def other_data(rank, _):
    qx.mcmc(breaks.hierarchy, {"y": breaks.EFFECTS + 1e-3 * rank}, shard_chains=True)


def other_options(rank, _):
    qx.mcmc(breaks.hierarchy, chains=4 + rank, shard_chains=True)


def bad_data(rank, _):
    qx.mcmc(breaks.hierarchy, {"noise": -1.0 if rank else 1.0}, shard_chains=True)


REFUSALS = {
    other_data: "the same model and data",
    other_options: "chains=4, but process 1 has 5",
    bad_data: "scale must be positive",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    jobs = [*REFUSALS, vectorised, one_chain, on_threads]
    return outcomes(__file__, tmp_path_factory.mktemp("chains"), jobs, devices=2)


@pytest.mark.parametrize("name", NAMES)
def test_draws_are_those_of_one_process(results, name):
    alone = qx.mcmc(breaks.density_of(name), **OPTIONS)
    for fits in results[on_threads]:
        breaks.assert_identical(fits[NAMES.index(name)], alone)


def test_a_process_may_have_no_chain(results):
    alone = qx.mcmc(breaks.density_of("hierarchy"), chains=1, seed=1)
    breaks.assert_identical(results[one_chain][1], alone)


def test_vectorised_chains_on_four_devices_match_threads(results):
    fit, alone = results[vectorised][1], qx.mcmc(breaks.density_of("hierarchy"), seed=0)
    assert fit.size == (7, 100)
    assert len(np.unique(fit["mu"][:, -1])) == 7
    for name in ("mu", "tau", "theta[0]"):
        ours, theirs = fit.summary().row(name), alone.summary().row(name)
        assert ours["ess_bulk"] > 200
        error = theirs["sd"] * np.sqrt(1 / ours["ess_bulk"] + 1 / theirs["ess_bulk"])
        assert abs(ours["mean"] - theirs["mean"]) < 4.5 * error


@pytest.mark.parametrize("job", REFUSALS)
def test_every_process_refuses(results, job):
    for error in results[job]:
        with pytest.raises(qx.QuincunxError, match=REFUSALS[job]):
            raise error
