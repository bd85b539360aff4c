import pytest

from quincunx.mcmc.settings import Options
from quincunx.mcmc.vectorised.stages import Stages


def last_of(options, *, wants_more):
    stages = Stages.of(options)
    while stages.begun < stages.warmup:
        assert stages.begun < stages.pause <= stages.warmup
        stages = stages.following(wants_more=wants_more)
    return stages


@pytest.mark.parametrize("warmup", [0, 1, 2, 3, 7, 50, 1001])
def test_a_given_warm_up_is_filled_exactly(warmup):
    assert last_of(Options(64, warmup), wants_more=False).begun == warmup


def test_a_warm_up_that_never_settles_still_ends():
    stages = last_of(Options(1024), wants_more=True)
    assert 600 < stages.fitting <= 1000 and stages.warmup == stages.fitting + 5 * stages.trying
