import numpy as np
import pytest

import quincunx as qx
from quincunx.density.flat import FlatModel
from quincunx.sharding.devices import SpreadGradient
from tests.sharding.models import MODELS, evaluated, exact_line, line, table, towns
from tests.sharding.processes import outcomes

pytestmark = pytest.mark.xdist_group("sharded devices")


def densities(*_):
    return [evaluated(qx.shard_rows(x, data(table()), plate="row")) for x, data in MODELS.items()]


def lengths_on_devices(*_):
    data = SpreadGradient(FlatModel(towns, table())).data
    return [max(part.data.shape, default=1) for x in data for part in x.addressable_shards]


def mode(*_):
    return qx.optimize(qx.shard_rows(line, table(), plate="row"))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    jobs, folder = [densities, lengths_on_devices, mode], tmp_path_factory.mktemp("devices")
    return {
        job: x for job, (x,) in outcomes(__file__, folder, jobs, processes=1, devices=3).items()
    }


def test_density_and_gradient_are_those_of_one_device(results):
    for found, (model, data) in zip(results[densities], MODELS.items(), strict=True):
        expected = evaluated(qx.log_density(model, data(table())))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


def test_each_device_holds_a_third_of_the_rows(results):
    assert max(results[lengths_on_devices]) == 335


def test_a_fit_says_that_xla_ran(results):
    assert results[mode].backend == "xla"
    np.testing.assert_allclose(list(results[mode].values()), exact_line()[0], atol=1e-6)
