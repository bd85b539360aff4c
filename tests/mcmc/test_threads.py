"""Jobs that take turns on threads."""

from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler.routines import routine_address
from quincunx.mcmc.threads import run_in_turns


def blas_threads():
    return min(x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas")


@pytest.mark.parametrize("jobs", [1, 4])
def test_blas_has_threads_of_its_own_only_beside_one_job(jobs):
    routine_address("dpotrf")
    usual, seen = blas_threads(), set()

    def job():
        seen.add(blas_threads())
        yield

    run_in_turns([job() for _ in range(jobs)], lambda: None)
    assert seen == {usual if jobs == 1 else 1}
    assert blas_threads() == usual


def test_fits_that_call_blas_at_once_draw_what_they_do_alone():
    x = np.arange(150.0) / 9

    def process():
        length = qx.sample("length", dist.LogNormal(0, 0.3))
        covariance = jnp.exp(-((x[:, None] - x) ** 2) / length) + np.eye(len(x))
        qx.sample("y", dist.MultivariateNormal(0 * x, covariance), obs=np.sin(9 * x))

    def fit(chains):
        return qx.mcmc(process, seed=0, draws=15, warmup=15, chains=chains)["length"]

    alone, usual = list(map(fit, [1, 2])), blas_threads()
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_equal(list(pool.map(fit, [1, 2] * 2)), alone * 2)
    assert blas_threads() == usual
