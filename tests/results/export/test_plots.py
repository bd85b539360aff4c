import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from tests.results.export import fits

pytest.importorskip("arviz_plots")
pyplot = pytest.importorskip("matplotlib.pyplot")
pytestmark = pytest.mark.xdist_group("export")


@pytest.fixture(autouse=True)
def no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def drawn(plots):
    figure = plots.viz["figure"].item()
    figure.draw_without_rendering()
    return list(plots.data.data_vars), figure.get_suptitle()


def test_among_thousands_the_problems_are_drawn():
    x = np.random.default_rng(0).normal(size=(2, 300, 3000))
    x[0, :, 1234] += 3.0
    draws = {"same": 0 * x[..., 0], "a": x[..., 0], "b": x[..., 1:2000], "c": x[..., 2000:]}
    fit = fits.posterior(draws, {"diverging": x[..., 2500] < -2.0})
    assert drawn(fit.plot_pair(most=2)) == (["b[1233]", "c[500]"], "2 of 3,001 quantities")
    assert drawn(fit.plot_trace(most=3))[0] == ["a", "b[1233]", "c[500]"]


def test_sites_and_rows_can_be_named():
    names, title = drawn(fits.fitted().plot_trace(["level[Rye/$a_$]", "is_high"]))
    assert (len(names), names[1], title) == (2, "is_high", "")
    with pytest.raises(qx.QuincunxError, match="Did you mean 'level'"):
        fits.fitted().plot_trace("levels")
    with pytest.raises(qx.QuincunxError, match="needs two"):
        fits.fitted().plot_pair("town")


@pytest.mark.parametrize("sites", ["y", "visits", None])
def test_a_predictive_check_makes_its_own_replicates(sites):
    assert drawn(fits.fitted().plot_ppc(sites=sites))[0] == ([sites] if sites else ["y", "visits"])


def test_asking_for_nothing_or_in_the_wrong_place_is_explained():
    with pytest.raises(qx.QuincunxError, match=r"pass sites=\["):
        fits.fitted().plot_ppc("y")
    with pytest.raises(qx.QuincunxError, match="sites is empty"):
        fits.fitted().plot_ppc(sites=[])
    with pytest.raises(qx.QuincunxError, match="no draws yet"):
        fits.posterior({"x": np.zeros((4, 0))}).plot_trace()


def test_a_check_needs_predictions_for_the_fitted_rows(tmp_path):
    fits.fitted().save(tmp_path / "fit.nc")
    loaded, data = qx.load(tmp_path / "fit.nc"), fits.data()
    assert drawn(loaded.plot_ppc(qx.predict(fits.model, data, draws=50), sites="y"))[0] == ["y"]
    with pytest.raises(qx.QuincunxError, match="pass the predictions"):
        loaded.plot_ppc()
    fewer = {name: column[:4] for name, column in data.items()}
    with pytest.raises(qx.QuincunxError, match="rows that were fitted"):
        loaded.plot_ppc(qx.predict(fits.model, fewer, loaded))


@pytest.mark.parametrize(
    ("trials", "y"), [(20, 7), (1, np.arange(30) % 3 == 0)], ids=["one", "bits"]
)
@pytest.mark.filterwarnings("error:.*look binary")
def test_checks_of_a_lone_count_and_of_binary_data(trials, y):
    def model(y):
        qx.sample("y", dist.Binomial(trials, qx.sample("p", dist.Beta(1.0, 1.0))), obs=y)

    assert len(drawn(qx.mcmc(model, {"y": y}, seed=0).plot_ppc())[0]) == 1
