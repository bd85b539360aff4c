import datetime
import pickle

import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.model.site import Plate
from tests.results.export import fits

pytestmark = pytest.mark.xdist_group("export")
KEPT = np.delete(np.arange(fits.ROWS), fits.GAPS)


@pytest.fixture(scope="module")
def tree():
    fit, arguments = fits.fitted(), (fits.model, fits.data())
    prior, replicates = (
        qx.predict(*arguments, draws=50, seed=0),
        qx.predict(*arguments, fit, seed=0),
    )
    return fit.to_arviz(prior=prior, posterior_predictive=replicates)


def test_plates_are_dimensions_that_give_way_to_sites_and_to_arviz(tree):
    posterior = tree["posterior"]
    assert list(posterior.data_vars) == ["town", "rate.day", "level", "is_high"]
    assert posterior["rate.day"].dims == ("chain", "draw", "draw_dim")
    leap_day = posterior["rate.day"].sel(draw_dim="2024-02-29")
    np.testing.assert_array_equal(leap_day, fits.fitted()["rate/day"][..., 1])
    wye = posterior["level"].sel(town_dim="Wye")
    np.testing.assert_array_equal(wye, fits.fitted()["level"][..., 2])
    assert set(tree["prior"].data_vars) == set(posterior.data_vars)
    assert tree["sample_stats"]["diverging"].dtype == bool


def test_a_site_with_gaps_keeps_the_same_entries_in_every_group(tree):
    data, level = fits.data(), fits.fitted()["level"]
    for group in ("observed_data", "log_likelihood", "prior_predictive", "posterior_predictive"):
        np.testing.assert_array_equal(tree[group]["y"]["y_observed"], KEPT)
    expected = stats.norm.logpdf(data["y"], level[..., data["town"].codes] + data["x"])
    np.testing.assert_allclose(tree["log_likelihood"]["y"], expected[..., KEPT])
    np.testing.assert_array_equal(tree["observed_data"]["y"], data["y"][KEPT])
    np.testing.assert_array_equal(tree["constant_data"]["y"], data["y"])
    assert tree["observed_data"]["visits"].dtype == np.int64


@pytest.mark.parametrize("package", ["arviz_stats", "arviz"])
def test_arviz_takes_the_tree_as_it_is(tree, package):
    arviz = pytest.importorskip(package)
    ours = fits.fitted().summary()
    theirs = arviz.summary(tree, round_to="none")
    np.testing.assert_allclose(theirs["ess_bulk"], ours["ess_bulk"])
    loo = arviz.loo(tree, var_name="y")
    assert loo.n_data_points == len(KEPT) and np.isfinite(loo.elpd)
    assert len(arviz.compare({"a": tree, "b": tree}, var_name="y")) == 2
    assert arviz.loo_pit(tree, var_names=["y"])["y"].size == len(KEPT)
    if package == "arviz":
        assert not arviz.diagnose(tree)


def test_gaps_in_a_table_are_labelled_by_both_axes():
    def model(y):
        with qx.plate("sex", ["f", "m"], dim=-2), qx.plate("age", [10, 20], dim=-1):
            qx.sample("y", dist.Normal(qx.sample("mu", dist.Normal())), obs=y)

    tree = qx.mcmc(model, {"y": [[0.0, np.nan], [1.0, 2.0]]}, seed=0).to_arviz()
    assert tree["log_likelihood"]["y_observed"].values.tolist() == ["f, 10", "m, 10", "m, 20"]


def test_names_that_collide_are_told_apart():
    x = np.zeros((1, 4, 2))
    draws = {"a/b": x, "a.b": np.ones((1, 4, 3)), "chain": x, "energy": x, "": x[..., 0]}
    plates = {"a/b": Plate("p", 2, -1), "a.b": Plate("p", 3, -1), "chain": Plate("sample", 2, -1)}
    labels = {site: (plate,) for site, plate in plates.items()}
    tree = fits.posterior(draws, {"energy": x[..., 0]}, labels).to_arviz()
    assert {name: x.dims[2:] for name, x in tree["posterior"].data_vars.items()} == {
        "a.b_site": ("p",),
        "a.b": ("p_dim",),
        "chain_site": ("sample_dim",),
        "energy": ("energy_dim_0",),
        "_": (),
    }
    assert "energy" in tree["sample_stats"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ((("a", 1), ("b", 2)), ["a, 1", "b, 2"]),
        ((1, "1"), ["1 (0)", "1 (1)"]),
        ((1, 2.5), [1.0, 2.5]),
        ((2**70, None), [str(2**70), "None"]),
        ((datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),), ["2020-01-01 00:00:00+00:00"]),
    ],
)
def test_labels_become_distinct_coordinates(labels, expected):
    assert fits.labelled(*labels).to_arviz()["posterior"]["p"].values.tolist() == expected


def test_predictions_for_other_rows_get_their_own_dimension():
    data = {name: column[:4] for name, column in fits.data().items()}
    tree = fits.fitted().to_arviz(posterior_predictive=qx.predict(fits.model, data, fits.fitted()))
    assert tree["posterior_predictive"]["y"].sizes == {"chain": 2, "draw": 400, "row_dim": 4}


def test_wrong_predictions_are_refused():
    with pytest.raises(qx.QuincunxError, match="draws from the prior"):
        fits.fitted().to_arviz(posterior_predictive=qx.predict(fits.model, fits.data(), draws=50))
    with pytest.raises(qx.QuincunxError, match=r"result of qx\.predict"):
        fits.fitted().to_arviz(prior={"y": np.zeros(3)})


def test_a_log_likelihood_that_cannot_be_had_is_never_dropped_silently():
    fit = qx.mcmc(fits.model, fits.data(), chains=2, draws=400, seed=0, sites=["town"])
    with pytest.warns(UserWarning, match="left out.*'level'"):
        assert "log_likelihood" not in fit.to_arviz()
    with pytest.raises(qx.QuincunxError, match="did not store"):
        fit.to_arviz(log_likelihood=True)
    with pytest.raises(qx.QuincunxError, match="not pickle"):
        pickle.loads(pickle.dumps(fits.fitted())).to_arviz(log_likelihood=True)
