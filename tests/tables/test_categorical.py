"""Columns of groups as indices, plate labels and outcomes."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.density.data import Arguments
from quincunx.density.flat import FlatModel

ROWS, Y = ["c", "a", "c", "b"], np.array([0.5, -1.0, 2.0, 3.0])
EFFECTS = {"a": 0.1, "b": -0.7, "c": 1.3, "unused": 0.4}


def polars_categorical(rows):
    earlier = pl.Series(["z", "c", "y"], dtype=pl.Categorical)  # These take the first codes.
    return pl.concat([earlier, pl.Series(rows, dtype=pl.Categorical)])[3:]


def grouped(pick=lambda a, g: a[g], labels=lambda g: g):
    def model(g, y):
        with qx.plate("group", labels(g)):
            a = qx.sample("a", dist.Normal())
        qx.sample("y", dist.Normal(pick(a, g)), obs=y)

    return model


def assert_is_right(density, rows, y=Y):
    labels = density.flat.labels["a"][0].labels
    x = [EFFECTS[label] for label in labels]
    expected = stats.norm.logpdf(x).sum() + stats.norm.logpdf(y, [EFFECTS[g] for g in rows]).sum()
    assert density.value_and_grad(x)[0] == pytest.approx(expected)
    return labels


def as_given(column, categories=None):
    seen = []
    Arguments(lambda g: seen.append(g), {"g": column}, categories).run()
    return seen[0]


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        *((make(ROWS), "abc") for make in (list, np.array, pd.Series, pl.Series, pd.Categorical)),
        (polars_categorical(ROWS), "abc"),
        (pd.Series(ROWS, dtype="string[pyarrow]"), "abc"),
        (pd.Series(pd.Categorical(ROWS, ["c", "unused", "b", "a"])), ["c", "unused", "b", "a"]),
        (pl.Series(ROWS, dtype=pl.Enum(["c", "unused", "b", "a"])), ["c", "unused", "b", "a"]),
    ],
)
def test_groups_index_effects_and_label_their_plate(column, labels):
    density = qx.log_density(grouped(), {"g": column, "y": Y})
    assert assert_is_right(density, ROWS) == density.flat.categories["g"] == tuple(labels)


@pytest.mark.parametrize(
    "model",
    [
        grouped(lambda a, g: a[g.codes], lambda g: g.categories),
        grouped(lambda a, g: a[g.cat.codes.values], lambda g: g.cat.categories.to_numpy()),
        grouped(lambda a, g: a[g.cat.codes], lambda g: g.cat.categories),
        grouped(lambda a, g: a[np.unique(g, return_inverse=True)[1]], np.unique),
        grouped(labels=lambda g: ["b", "c", "a"]),
        grouped(lambda a, g: a[np.unique(np.asarray(g), return_inverse=True)[1]]),
        grouped(lambda a, g: (a[:, None] * np.ones(2))[g, 0]),
        grouped(lambda a, g: jax.jit(lambda own: a[own])(g)),
        grouped(lambda a, g: a[np.arange(3)[g]]),
        grouped(lambda a, g: a[g.astype(int)[:, None]].ravel()),
        grouped(lambda a, g: a[g] * (jnp.zeros(3).at[g].add(1.0) / np.bincount(g))[g]),
        grouped(lambda a, g: (jax.ops.segment_sum(a[g], g, 3) / np.bincount(g))[g]),
        grouped(lambda a, g: jax.nn.one_hot(g, g.max() + 1) @ a),
        grouped(lambda a, g: jnp.take(a, jnp.asarray(g))),
        grouped(lambda a, g: qx.map(lambda own: a[own], g)),
        grouped(lambda a, g: sum(a[k] * (g == name) for k, name in enumerate(g.categories))),
    ],
)
def test_other_spellings(model):
    assert_is_right(qx.log_density(model, {"g": ROWS, "y": Y}), ROWS)


@pytest.mark.parametrize("make", [list, pd.Categorical])
def test_a_column_with_each_label_once_names_the_rows_unless_it_indexes(make):
    data = {"g": make(["c", "a", "b"]), "y": Y[:3]}
    by_row = qx.log_density(grouped(lambda a, g: a), data)
    assert assert_is_right(by_row, "cab", Y[:3]) == tuple("cab")
    assert by_row.flat.categories == {}
    for pick in (lambda a, g: a[g], lambda a, g: a[g.codes]):
        assert assert_is_right(qx.log_density(grouped(pick), data), "cab", Y[:3]) == tuple("abc")


def test_columns_that_index_one_site_share_their_categories():
    def league(home, away, y):
        with qx.plate("team", home):
            a = qx.sample("a", dist.Normal())
        qx.sample("y", dist.Normal(0 * a[home] + (1 * a)[away]), obs=y)

    home, away = ["a", "c", "a", "c"], ["c", "b", "b", "b"]
    density = qx.log_density(league, {"home": home, "away": away, "y": Y})
    assert assert_is_right(density, away) == tuple("acb")
    with pytest.raises(qx.ModelError, match=r"'away' indexes .* 'a', .* 'b' where plate 'team'"):
        FlatModel(league, {"home": pd.Categorical(home), "away": pd.Categorical(away), "y": Y})


@pytest.mark.parametrize(
    "pick",
    [
        lambda a, g: a[g - 1],
        lambda a, g: a[jnp.asarray(g) + 1],
        lambda a, g: np.asarray(g, float),
        lambda a, g: a[0] * g,
        lambda a, g: a[0] * g[np.arange(4)],
        lambda a, g: jnp.asarray(g, float),
        lambda a, g: jnp.log(g),
        lambda a, g: a[0] * (g == 1),
        lambda a, g: qx.map(lambda own: a[0] * own, g),
        lambda a, g: g,
    ],
)
def test_codes_are_not_numbers(pick):
    with pytest.raises(qx.ModelError, match=r"\.py:\d+.* column 'g' has the text 'c' in row 0"):
        FlatModel(grouped(pick), {"g": ROWS, "y": Y})


def test_numpy_sees_the_labels():
    dose = as_given(pd.Categorical([10, -5, 10]))
    assert ((dose / 5).tolist(), (dose < 0).tolist()) == ([2, -1, 2], [False, True, False])
    assert (np.array([7, 8])[dose].tolist(), f"{dose[0]}") == ([8, 7, 8], "10")
    with pytest.raises(qx.ModelError, match="would compute with its codes"):
        FlatModel(grouped(lambda a, g: a[0] * g), {"g": pd.Categorical([10, -5] * 2), "y": Y})

    size = as_given(pd.Categorical(["large", "small"], ["small", "medium", "large"]))
    assert ((size >= "medium").tolist(), list(size)) == ([True, False], ["large", "small"])


SIZES = ["small", "medium", "large"]


@pytest.mark.parametrize("convert", [pd.Series, lambda x: pd.Categorical(x, SIZES[1:])])
def test_two_columns_are_compared_in_the_declared_order(convert):
    before = as_given(pd.Categorical(["small", "medium", "large", "small"], SIZES))
    after = as_given(convert(["medium", "large", "medium", None]))
    np.testing.assert_array_equal(before < after, [1, 1, 0, np.nan])
    np.testing.assert_array_equal(after <= before, [0, 0, 1, np.nan])


def test_comparisons_that_no_declared_order_decides():
    size = as_given(pd.Categorical(SIZES, SIZES))
    with pytest.raises(qx.ModelError, match=r"\.py:\d+: 'huge' has no place in the order"):
        np.less(size, "huge")
    with pytest.raises(qx.ModelError, match="Declare one order for both"):
        np.less(size, as_given(pd.Categorical(SIZES, SIZES[::-1])))


def test_whole_labels_that_could_index_the_effects_themselves():
    with pytest.raises(qx.ModelError, match="3 categories but indexes the 4 effects"):
        FlatModel(grouped(labels=lambda g: 4), {"g": pd.Categorical([1, 3, 2, 1]), "y": Y})


def test_new_data_take_the_fitted_codes():
    column = as_given(pd.Categorical(["new", "b"], ["unused", "new", "b"]), {"g": ("a", "b")})
    assert (column.codes.tolist(), column.categories.tolist()) == ([2, 1], ["a", "b", "new"])
    assert as_given([2002], {"g": (2001, 2002)}).codes.tolist() == [1]


def test_categorical_outcomes():
    def ordinal(y, cutpoints=(-1.0, 1.0)):
        qx.sample("y", dist.OrderedLogistic(qx.sample("eta", dist.Normal()), cutpoints), obs=y)

    order, rows = ["low", "mid", "high"], ["high", None, "low", "high"]
    expected = np.log(special.expit([-0.7, -1.3, -0.7])).sum() + stats.norm.logpdf(0.3)
    for y in (pd.Categorical(rows, order), pl.Series(rows, dtype=pl.Enum(order))):
        assert qx.log_density(ordinal, {"y": y}).value_and_grad([0.3])[0] == pytest.approx(expected)
    with pytest.raises(qx.ModelError, match="needs to know the order"):
        FlatModel(ordinal, {"y": rows})
    with pytest.raises(qx.ModelError, match="has 3 categories, but column 'y' has 2"):
        FlatModel(ordinal, {"y": pd.Categorical(rows)})
