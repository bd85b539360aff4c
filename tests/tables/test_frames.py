"""Whole frames, as the data or as one value of them."""

import io

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.flat import FlatModel

CSV = "note,g,u,v,y\nfine,b,1,0.5,1.5\n,a,2,-1,0.5\nodd,b,0,2,\nfine,a,4,0.25,-2\n"
READERS = {
    "pandas": lambda text: pd.read_csv(io.StringIO(text)).set_axis(list("wxyz")),
    "arrow-backed": lambda text: pd.read_csv(io.StringIO(text), dtype_backend="pyarrow"),
    "polars": lambda text: pl.read_csv(io.StringIO(text)),
}


def regression(g, y, predict):
    with qx.plate("g", g):
        a = qx.sample("a", dist.Normal())
    qx.sample("y", dist.Normal(a[g] + predict(qx.sample("b", dist.Normal(np.zeros(2))))), obs=y)


def by_columns(g, u, v, y=None):
    regression(g, y, lambda b: b[0] * u + b[1] * v)


def by_frame(df):
    regression(df["g"], df.y, lambda b: b[0] * df["u"].to_numpy() + df.v * b[1])


def by_matrix(g, X, y):
    regression(g, y, lambda b: (X @ b + jnp.dot(X, b)) / 2)


def by_selection(df):
    df = df[~np.isnan(df["y"])]
    regression(df["g"], df["y"], lambda b: df[["u", "v"]] @ b)


def uses(frame):
    yield by_columns, frame
    yield by_frame, {"df": frame}
    if not isinstance(frame, xr.Dataset):
        yield by_matrix, {"g": frame["g"], "X": frame[["u", "v"]], "y": frame["y"]}
        yield by_selection, {"df": frame}


@pytest.mark.parametrize("read", [*READERS.values(), lambda x: READERS["pandas"](x).to_xarray()])
def test_every_way_to_pass_a_frame(read):
    x = [0.3, -0.2, 0.7, 1.1]
    means = [-0.2 + 0.7 + 0.55, 0.3 + 1.4 - 1.1, 0.3 + 2.8 + 0.275]
    expected = stats.norm.logpdf(x).sum() + stats.norm.logpdf([1.5, 0.5, -2], means).sum()
    for model, data in uses(read(CSV)):
        assert qx.log_density(model, data).value_and_grad(x)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reader", "old", "new", "message"),
    [
        ("pandas", "2,-1,", "2,,", r"v' has a missing value in row 1 \(index label 'x'\)"),
        ("polars", "fine,a", "fine,", "g' has a missing value in row 3,"),
        ("polars", "0.25", "n/a", "v' has the text 'n/a' in row 3,"),
        ("pandas", "0.25", '"0,25"', r"v' has the text '0,25' in row 3 \(index label 'z'\)"),
        ("arrow-backed", "-2\n", "?\n", r"y' has the text '\?' in row 3,"),
    ],
)
def test_a_bad_cell_is_named(reader, old, new, message):
    for model, data in list(uses(READERS[reader](CSV.replace(old, new))))[:3]:
        with pytest.raises(qx.ModelError, match=message):
            FlatModel(model, data)


def test_a_column_that_the_model_needs():
    frame = READERS["pandas"](CSV)
    with pytest.raises(qx.ModelError, match=r"needs 'u', .* no such column\. Did you mean 'U'"):
        FlatModel(by_columns, frame.rename(columns={"u": "U"}))
    with pytest.raises(qx.ModelError, match="'y' is missing from the data"):
        FlatModel(by_columns, frame.drop(columns="y"))
    with pytest.raises(qx.ModelError, match="several columns named 'u'"):
        FlatModel(by_columns, frame.rename(columns={"note": "u"}))


def test_a_frame_keeps_its_own_methods_and_their_meanings():
    frame = READERS["pandas"](CSV)

    def summaries(df):
        df["w"] = df["u"] * 2
        X = df[["u", "v"]]
        return [
            df["y"].std(),
            df["y"].fillna(0.0).sum(),
            df.groupby("g")["u"].sum()["a"],
            *((X - X.mean()) / X.std()).to_numpy()[0],
            np.log1p(df["w"]).values[1],
            len(df[df["g"] == "a"]),
            *df.shape[:1],
        ]

    def model(df):
        np.testing.assert_allclose(summaries(df), summaries(frame.copy()))
        qx.sample("x", dist.Normal())

    FlatModel(model, {"df": frame})
    assert "w" not in frame
