"""New data must mean by their labels what the fitted data meant."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import quincunx as qx
from quincunx import distributions as dist

GROUPS = {"g": list("abcabc"), "y": [0.0, 10, 20] * 2}


def effects(count):
    return qx.sample("b", dist.Normal(0, 1e4).expand([count]))


def observe(mean, y):
    qx.sample("y", dist.Normal(qx.deterministic("mean", mean), 0.01), obs=y)


def means(model, data, fit, **options):
    return qx.predict(model, data, fit, draws=1, seed=0, **options)["mean"][0, 0]


def by_position(X, y=None):
    observe(X @ effects(len(X.columns)), y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_columns_of_a_matrix_pair_by_name(frame, tmp_path):
    data = {"X": frame({"u": [1.0, 0], "v": [0.0, 1]}), "y": [10, 20]}
    qx.mcmc(by_position, data, draws=400, seed=0).save(tmp_path / "fit.nc")
    fit = qx.load(tmp_path / "fit.nc")
    found = means(by_position, {"X": frame({"v": [0.0], "u": [1.0]})}, fit)
    assert found == pytest.approx([10], abs=0.05)  # Five standard deviations.
    with pytest.raises(qx.ModelError, match=r"has not seen 'w' in X\[columns\]"):
        means(by_position, {"X": frame({"u": [0.0], "w": [1.0]})}, fit)


def test_a_frame_that_is_read_by_name_may_have_other_columns():
    def model(df, y=None):
        observe(df[:1]["u"] * effects(1), y)

    mode = qx.optimize(model, {"df": pd.DataFrame({"u": [1.0], "v": [0.0]}), "y": [10]})
    assert means(model, {"df": pd.DataFrame({"w": [5.0], "u": [2.0]})}, mode) == pytest.approx([20])


def test_a_column_may_be_named_nan():
    X = pd.get_dummies(pd.Series([1.0, np.nan]), dummy_na=True)
    mode = qx.optimize(by_position, {"X": X, "y": [10, 20]})
    assert means(by_position, {"X": X.iloc[:, ::-1]}, mode) == pytest.approx([10, 20])


def test_text_that_the_model_never_reads_may_be_new():
    def model(note, y=None):
        observe(effects(2), y)

    mode = qx.optimize(model, {"note": ["old", "old"], "y": [10, 20]})
    assert means(model, {"note": ["new", "new"]}, mode) == pytest.approx([10, 20])


@pytest.mark.parametrize(
    ("counties", "states"),
    [(["Cook", "Washington"], ["Washington", "Wyoming"]), ([0, 1, 2], [1, 2])],
)
def test_a_table_may_share_labels_with_other_groups(counties, states):
    def model(county, state, level, y):
        observe(effects(len(counties))[county] + level[state], y)

    level = pd.Series([1.0, 2.0], pd.Index(states, name="state"))
    state = pd.Categorical([states[1]] * len(counties), states)
    data = {"county": pd.Categorical(counties), "state": state, "level": level, "y": 12.0}
    assert qx.optimize(model, data)["b"] == pytest.approx([10] * len(counties))


def by_group(g, level, y=None):
    observe(effects(1) * level[g], y)


@pytest.mark.parametrize("labels", [list("abc"), [3, 5, 7]])
def test_a_table_by_group_must_follow_the_codes(labels):
    def data(rows):
        frame = pd.DataFrame({"g": pd.Categorical(rows), "level": list(map(labels.index, rows))})
        return {"g": frame.g, "level": frame.groupby("g", observed=True)["level"].first()}

    fitted = data(labels[1:] * 2) | {"y": [10, 20] * 2}
    with pytest.raises(qx.ModelError, match=r"'level' seems to have a row for each group of .*'g'"):
        qx.optimize(by_group, fitted | {"level": fitted["level"][::-1]})
    mode, new = qx.optimize(by_group, fitted), data(labels)
    with pytest.raises(qx.ModelError, match=f"row 0 is {labels[0]!r} where code 0 stands for"):
        means(by_group, new, mode, new_groups=True)
    new["level"] = new["level"].reindex([*labels[1:], labels[0]])
    assert means(by_group, new, mode, new_groups=True) == pytest.approx([0, 10, 20])


def test_rows_that_are_labelled_by_their_groups_keep_their_order():
    def model(g, y):
        observe(effects(3)[g], y)

    frame = pd.DataFrame({"g": list("cab"), "y": [20.0, 0, 10]}, index=list("cab"))
    assert qx.optimize(model, frame)["b"] == pytest.approx([0, 10, 20], abs=1e-6)


@pytest.mark.parametrize(
    "dummies", [lambda g: np.asarray(pd.get_dummies(g), float), lambda g: jax.nn.one_hot(g, 3)]
)
def test_an_unseen_group_is_refused_without_a_plate(dummies):
    def model(g, y=None):
        observe(dummies(g) @ effects(3), y)

    with pytest.raises(qx.ModelError, match="has not seen 'd' in g"):
        means(model, {"g": list("bcd")}, qx.optimize(model, GROUPS))


def test_groups_that_the_model_codes_itself_get_the_real_error():
    def model(g, y=None):
        codes, labels = pd.factorize(g)
        observe(effects(len(labels))[codes], y)

    with pytest.raises(qx.ModelError, match=r"has shape \(2,\), but was fitted with shape \(3,\)"):
        means(model, {"g": list("cb")}, qx.optimize(model, GROUPS))
