"""A model computes from text, frames and masked arrays what it would outside a fit."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.flat import FlatModel

SEX = np.array(["M", "F", "X", "F", "M"])
FRAME = pd.DataFrame(
    {"sex": SEX, "item": [3, 1, 2, 0, 1], "x": [0.5, -1.0, 2.0, 4.0, -0.25]}, index=[4, 3, 2, 1, 0]
)


def assert_is_as_outside(compute, given, outside):
    expected = np.asarray(compute(outside), float)

    def model(data):
        qx.deterministic("result", qx.sample("b", dist.Normal()) * np.asarray(compute(data), float))

    flat = FlatModel(model, {"data": given})
    with qx.handlers.substitute(data={"b": 1.0}), qx.handlers.trace() as seen:
        flat.arguments.run()
    np.testing.assert_allclose(seen["result"].value, expected)


def stored(x):
    copy = np.empty(len(x), object)
    copy[:] = x
    return copy


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: np.asarray(x) == "F",
        lambda x: np.array(x, dtype=object) == "F",
        lambda x: np.unique(x, return_inverse=True)[1],
        lambda x: np.isin(x, ["F", "X"]),
        lambda x: np.isin(["F", "Q"], x),
        lambda x: np.where(x == "F", 2.0, 3.0),
        lambda x: np.char.startswith(x, "F"),
        lambda x: np.searchsorted(["F", "M", "X"], x),
        lambda x: np.vectorize({"F": 5, "M": 7, "X": 9}.get)(x),
        lambda x: [{"F": 5, "M": 7, "X": 9}[label] for label in x],
        lambda x: [x.item(1) == "F", x.copy()[2] == "X", x.dtype.kind in "UO", *x.argsort()],
        lambda x: x[:, None] == np.unique(x),
        lambda x: stored(x) == "F",
        lambda x: pd.factorize(x)[0],
        lambda x: pd.Categorical(x, ["X", "M", "F"]).codes,
        lambda x: pd.get_dummies(x)["X"],
        lambda x: pd.Series(x).map({"F": 5, "M": 7, "X": 9}),
        lambda x: pd.DataFrame({"g": x, "v": np.arange(5)}).groupby("g").v.sum()[["X", "F"]],
        lambda x: pd.Index(["X", "M", "F"]).get_indexer(x),
        lambda x: pd.Series({"F": 5, "M": 7, "X": 9})[x],
    ],
)
def test_text(compute):
    assert_is_as_outside(compute, SEX, SEX)


def overwritten(df):
    df["x"] = df.x**2
    df.loc[df.x > 5, "x"] = 0.0
    return [*df.groupby("sex").x.mean(), *df.x]


@pytest.mark.parametrize(
    "compute",
    [
        lambda df: df.groupby("sex").x.transform("mean"),
        lambda df: df[df.x > 0].x.values,
        lambda df: df.item.to_numpy(),
        lambda df: [df.x[0], df.x[4], df.x.iloc[0]],
        lambda df: [len(name) for name in df],
        lambda df: df[["item", "x"]].std(axis=0),
        lambda df: df.sex.map({label: k for k, label in enumerate(df.sex.unique())}),
        lambda df: df.sex.str.lower() == "f",
        lambda df: df.sex.values == "F",
        lambda df: df.sex.astype("category").cat.codes,
        lambda df: pd.factorize(df["sex"])[0],
        lambda df: pd.get_dummies(df, columns=["sex"]),
        lambda df: pd.concat([df, df]).x,
        lambda df: df.x - df.sort_values("x").x,
        overwritten,
    ],
)
def test_frames(compute):
    assert_is_as_outside(compute, FRAME, FRAME.copy())


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x.mask,
        np.ma.getmaskarray,
        lambda x: x.filled(5.0),
        lambda x: np.ma.filled(x - x.mean(), 0.0) / x.std(),
        lambda x: [x.count(), *x.compressed(), *x[~x.mask]],
    ],
)
def test_masked_arrays(compute):
    x = np.ma.array([1.0, 7.0, 0.0, 3.0], mask=[0, 1, 0, 0])
    assert_is_as_outside(compute, x, x)


def test_a_comparison_does_not_hide_a_mask():
    with pytest.raises(qx.ModelError, match="missing value in row 1, which the comparison"):
        FlatModel(
            lambda x: qx.sample("b", dist.Normal(x > 0)), {"x": np.ma.array([1, 2], mask=[0, 1])}
        )


@pytest.mark.parametrize(
    "pick",
    [
        lambda a, i, j: a[i, j],
        lambda a, i, j: a[i + 1 - 1][np.arange(3), j],
        lambda a, i, j: jnp.take(a.ravel(), 2 * i + j),
        lambda a, i, j: a.ravel()[np.arange(4).reshape(2, 2)[i, j]],
    ],
)
def test_whole_floats_may_index(pick):
    def model(x, i, j):
        a = qx.sample("a", dist.Normal(np.zeros((2, 2))))
        qx.sample("y", dist.Normal(pick(a, i, j)), obs=x)

    data = pd.DataFrame({"x": [3.0, 0.0, 1.0], "i": [1.0, 0.0, 1.0], "j": [0.0, 1.0, 1.0]})
    a = [0.1, 0.2, 0.3, 0.4]
    expected = stats.norm.logpdf(a).sum() + stats.norm.logpdf([3, 0, 1], [0.3, 0.2, 0.4]).sum()
    assert qx.log_density(model, data).value_and_grad(a)[0] == pytest.approx(expected)
    with pytest.raises((qx.ModelError, IndexError, TypeError, ValueError), match="integer"):
        FlatModel(model, data.assign(i=[1.0, 0.5, 1.0]))


def test_only_indices_become_integers():
    def model(x, i):
        x[0] = 0.5
        with qx.plate("group", i.max() + 1):
            a = qx.sample("a", dist.Normal())
        qx.deterministic("mean", a[i] * x)

    density = qx.log_density(model, {"x": [3.0, 2.0], "i": [1.0, 0.0]})
    assert density.constrain([1.0, 4.0])["mean"].tolist() == [2.0, 2.0]
