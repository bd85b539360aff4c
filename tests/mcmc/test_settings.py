import re

import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.mcmc.settings import Options, layout_for


def model():
    qx.sample("x", dist.Normal())


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("chains", 0),
        ("chains", True),
        ("draws", 0),
        ("draws", 1e3),
        ("warmup", -1),
        ("thin", 0),
        ("draws", None),
        ("max_tree_depth", 0),
        ("max_tree_depth", 31),
        ("target_accept", 0),
        ("target_accept", 1.0),
        ("target_accept", float("nan")),
        ("target_accept", "0.9"),
        ("seed", -1),
        ("seed", 0.5),
        ("progress", "yes"),
        ("backend", "gpu"),
    ],
)
def test_a_bad_option_is_named_with_its_value(option, value):
    message = f"{option} must be .* but it is {re.escape(repr(value))}"
    with pytest.raises(qx.QuincunxError, match=message):
        qx.mcmc(model, **{option: value})


def test_narrow_numpy_integers_do_not_overflow():
    fit = qx.mcmc(model, chains=np.int8(3), draws=np.uint8(200), warmup=np.int8(100))
    assert fit["x"].shape == (3, 200)


def test_few_sizes_cover_all_dimensions_with_little_padding():
    dims = np.arange(1, 5000)
    sizes = np.array([layout_for(int(dim), Options(1)).size for dim in dims])
    assert np.all((dims <= sizes) & (sizes <= 1.5 * dims + 8))
    assert len(set(sizes)) < 30
