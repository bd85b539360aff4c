"""Every kind of column gives a model the same numbers."""

from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.data import Arguments

COUNTS = [100, 0, 17]

KINDS = {
    "list": list,
    **{name: np.dtype(name).type for name in ("float16", "float32", "int8", "uint8", "uint64")},
    "big-endian": lambda x: np.array(x, ">f4"),
    "strided": lambda x: np.repeat(np.array(x, ">i2"), 2)[::2],
    "objects": lambda x: np.array(x, object),
    "decimals": lambda x: list(map(Decimal, x)),
    "unmasked": np.ma.array,
    "jax": lambda x: jnp.asarray(np.array(x, np.float32)),
    "bfloat16": lambda x: np.array(x, jnp.bfloat16),
    "duplicate index": lambda x: pd.Series(x, index=[2, 0, 0]),
    **{
        name: lambda x, name=name: pd.Series(x, dtype=name)
        for name in ("UInt8", "Float32", "int8[pyarrow]", "object")
    },
    "polars": lambda x: pl.Series(x, dtype=pl.UInt8),
    "polars decimals": lambda x: pl.Series(x).cast(pl.Decimal(10, 2)),
    "arrow": lambda x: pa.chunked_array([x], pa.int8()),
    "xarray": lambda x: xr.DataArray(np.array(x, np.int8), dims="row"),
}

WITH_A_GAP = {
    "nan": np.array([1, np.nan, 0], np.float32),
    "none": [1, None, 0],
    "masked": np.ma.array([1, 7, 0], mask=[0, 1, 0]),
    "masked booleans": np.ma.array([True, True, False], mask=[0, 1, 0]),
    "objects": pd.Series([Decimal(1), pd.NA, 0]),
    **{name: pd.Series([1, None, 0], dtype=name) for name in ("Int64", "Float64", "boolean")},
    "arrow": pd.Series([True, None, False], dtype="bool[pyarrow]"),
    "polars": pl.Series([1, None, 0], dtype=pl.UInt8),
    "polars booleans": pl.Series([True, None, False]),
    "categories": pd.Series(["yes", None, "no"], dtype="category"),
}


def received(**data):
    seen = {}
    Arguments(lambda **given: seen.update(given), data).run()
    return seen


@pytest.mark.parametrize("kind", KINDS)
def test_arithmetic_neither_wraps_nor_rounds(kind):
    x = received(x=KINDS[kind](COUNTS))["x"]
    assert isinstance(x, np.ndarray) and x.dtype in (np.int64, np.float64)
    assert (x**3 - 1).tolist() == [999_999, -1, 4912]


@pytest.mark.parametrize("kind", KINDS)
def test_columns_in_a_closure(kind):
    scale, y = KINDS[kind]([3, 7, 11]), KINDS[kind]([100, 5, 17])

    def model():
        qx.sample("y", dist.LogNormal(qx.sample("mu", dist.Normal()), scale), obs=y)

    expected = stats.lognorm.logpdf([100, 5, 17], [3, 7, 11]).sum() + stats.norm.logpdf(0)
    assert qx.log_density(model).value_and_grad([0.0])[0] == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("kind", WITH_A_GAP)
def test_every_spelling_of_a_missing_outcome(kind):
    def model(y=WITH_A_GAP[kind]):
        qx.sample("y", dist.Bernoulli(logits=qx.sample("eta", dist.Normal())), obs=y)

    chance = 1 / (1 + np.exp(-0.5))
    for data in ({"y": WITH_A_GAP[kind]}, {}):
        density = qx.log_density(model, data)
        value, gradient = density.value_and_grad([0.5])
        assert value == pytest.approx(np.log(chance * (1 - chance)) + stats.norm.logpdf(0.5))
        assert gradient == pytest.approx([1 - 2 * chance - 0.5])
        assert density.flat.missing == {"y": 1}


def test_scalars_are_widened_too():
    given = received(n=np.uint8(200), d=Decimal("0.5"), name=np.str_("a"))
    assert (given["n"] ** 2, given["d"], given["name"]) == (40_000, 0.5, "a")


def test_labels_that_disagree_are_ambiguous():
    x = pd.Series([1.0, 2.0, 3.0])
    with pytest.raises(
        qx.ModelError, match=r"'x' and 'y' disagree: row 0 .* 0 in one and 2 .* amb"
    ):
        received(x=x, y=x[::-1])
    with pytest.raises(qx.ModelError, match="'X' and 'y' disagree"):
        received(X=x.to_frame("x"), y=x[::-1])
    assert received(x=x[::-1], y=x[::-1], fewer=x[1:])["y"].tolist() == [3, 2, 1]

    grid = xr.DataArray(np.eye(2), coords={"a": [0, 1], "b": [0, 1]})
    with pytest.raises(qx.ModelError, match="coordinates along 'a'"):
        received(x=grid, y=grid[::-1])
    with pytest.raises(qx.ModelError, match=r"dimensions \('a', 'b'\) and 'y' has \('b', 'a'\)"):
        received(x=grid, y=grid.T)
