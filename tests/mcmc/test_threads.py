"""Jobs that take turns on threads."""

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from quincunx.compiler.routines import routine_address
from quincunx.mcmc.threads import run_in_turns


def blas_threads():
    return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}


@pytest.mark.parametrize(("jobs", "expected"), [(1, 2), (4, 1)])
def test_blas_has_threads_of_its_own_only_beside_one_job(jobs, expected):
    routine_address("dpotrf")
    seen = set()

    def job():
        seen.add(min(blas_threads()))
        yield

    with threadpool_limits(2, "blas"):
        run_in_turns([job() for _ in range(jobs)], lambda: None)
        assert blas_threads() == {2}
    assert seen == {expected}
