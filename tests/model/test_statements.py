import jax
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers


def observe(d, y, size=None):
    with handlers.trace() as sites:
        if size is None:
            qx.sample("y", d(), obs=y)
        else:
            with qx.plate("row", size):
                qx.sample("y", d(), obs=y)
    return sites["y"]


def test_plates_take_axes_from_the_right_and_can_be_reused():
    def model():
        rows, columns = qx.plate("row", ["a", "b"]), qx.plate("column", 3)
        with columns as index, rows:
            grid = qx.sample("grid", dist.Dirichlet(np.ones(4)))
        assert index.tolist() == [0, 1, 2]
        with rows:
            line = qx.sample("line", dist.Normal())
        with qx.plate("deep", 5, dim=-2), columns:
            block = qx.sample("block", dist.Normal())
        return grid, line, block

    shapes = [value.shape for value in jax.eval_shape(handlers.seed(model, 0))]
    assert shapes == [(2, 3, 4), (2,), (5, 3)]


def test_a_factor_counts_once_for_each_entry_of_its_plates():
    with handlers.trace() as sites, qx.plate("row", 3):
        qx.factor("each", -2.0)
    assert sites["each"].log_prob().sum() == -6.0


def test_column_of_data_under_a_row_of_distributions_is_refused():
    with pytest.raises(qx.ModelError) as caught:
        observe(dist.Normal, np.zeros((100, 1)), size=100)
    assert str(caught.value).startswith("site 'y' (test_statements.py:")
    assert str(caught.value).endswith(
        "observes shape (100, 1) under a distribution of shape (100,). That would score 10,000 "
        "pairs. Drop the last axis of the data."
    )


@pytest.mark.parametrize(
    ("loc", "y", "size", "message"),
    [
        ((100, 1), (100,), None, "Drop the last axis of the parameters"),
        ((100, 1), (100,), 100, "10,000 pairs"),
        ((100, 100), (100,), None, "10,000 pairs"),
        ((3,), (4,), None, "do not match"),
        ((3,), (3,), 4, "plate 'row' needs size 4"),
        ((100, 1), None, 100, "draw 10,000 pairs"),
    ],
)
def test_shape_accidents(loc, y, size, message):
    with pytest.raises(qx.ModelError, match=message):
        observe(lambda: dist.Normal(np.zeros(loc)), y and np.zeros(y), size)


@pytest.mark.parametrize(("loc", "y"), [((), (4,)), ((4,), (2, 4)), ((4,), ()), ((1, 4), (4,))])
def test_deliberate_broadcasts_are_scored(loc, y):
    site = observe(lambda: dist.Normal(np.zeros(loc)), np.ones(y))
    expected = stats.norm(np.zeros(loc)).logpdf(np.ones(y))
    np.testing.assert_allclose(jax.jit(site.log_prob)(), expected, strict=True)


@pytest.mark.parametrize(
    ("d", "y", "message"),
    [
        (
            lambda: dist.Normal(0, [1, -0.2]),
            [0, 0],
            r"scale must be positive, but scale\[1\] is -0.2",
        ),
        (lambda: dist.Poisson(1), [2.0, 2.7], r"whole number, at least 0, but y\[1\] is 2.7"),
        (lambda: dist.Normal(), [1, np.nan], r"must be finite, but y\[1\] is nan"),
        (
            lambda: dist.Bernoulli(np.full((2, 2), 0.5)).to_event(),
            [[0, 1], [2, 0]],
            r"y\[1, 0\] is 2",
        ),
        (lambda: dist.Dirichlet([1, 1]), [[0.5, 0.5], [0.5, 0.6]], r"y\[1\] is \[0.5, 0.6\]"),
        (lambda: dist.Normal(), ["a"], "must be a number"),
    ],
)
def test_validation_names_the_site_even_inside_a_trace(d, y, message):
    place = r"^site 'y' \(test_statements.py:\d+\): [^:]*"
    with pytest.raises(qx.ValidationError, match=place + message):
        jax.eval_shape(lambda: observe(d, y))


def test_masked_entries_are_not_validated():
    site = observe(lambda: dist.Normal(0, [2, np.nan]).mask([True, False]), [1, np.nan])
    np.testing.assert_allclose(jax.jit(site.log_prob)(), [stats.norm(0, 2).logpdf(1), 0])


def nested(outer, inner):
    with outer, inner:
        pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: qx.sample("x", dist.Normal()), "no source of randomness"),
        (lambda: qx.sample("x", dist.Normal), "needs a distribution"),
        (lambda: qx.sample(dist.Normal(), "x"), "first argument is its name"),
        (lambda: qx.plate("p", 2.5), "whole number"),
        (lambda: qx.plate("p", -1), "not be negative"),
        (lambda: qx.plate("p", 2, dim=0), "dim must be negative"),
        (lambda: qx.plate("p", np.array([1, 0, 1])), "1 is repeated"),
        (lambda: jax.eval_shape(lambda n: qx.plate("p", n), 3), "known before the model runs"),
        (lambda: nested(qx.plate("p", 2), qx.plate("p", 2)), "same name"),
        (lambda: nested(qx.plate("p", 2), qx.plate("q", 2, dim=-1)), "which plate 'p' has"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(qx.ModelError, match=message):
        mistake()
