import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.sharding.services import Summing
from quincunx.sharding.team import team
from tests.sharding import models
from tests.sharding.models import MODELS, evaluated, exact_line, line, rows_of, table, towns
from tests.sharding.processes import outcomes

pytestmark = pytest.mark.xdist_group("sharded rows")


def sharded(model, data):
    return qx.shard_rows(model, data, plate="row")


def densities(rank, _):
    return [evaluated(sharded(model, data(rows_of(rank)))) for model, data in MODELS.items()]


def fits_of_the_line(rank, _):
    density = sharded(line, rows_of(rank))
    laplace = qx.approximate(density, method="laplace", seed=0)
    return qx.mcmc(density, chains=2, draws=400, seed=0), qx.optimize(density), laplace


def fit_of_the_towns(rank, _):
    return qx.mcmc(sharded(towns, rows_of(rank)), chains=2, draws=250, warmup=150, seed=0)


def regression(prepare=lambda x: x, prior=lambda y: 1.0):
    def model(x, y):
        slope = qx.sample("slope", dist.Normal(0.0, prior(y)))
        with qx.plate("row", len(x)):
            qx.sample("y", dist.Normal(slope * prepare(x), 1.0), obs=y)

    return model


def centred_rows(rank, _):
    sharded(regression(lambda x: x - x.mean()), rows_of(rank))


def scaled_rows(rank, _):
    sharded(regression(lambda x: x / x.max()), rows_of(rank))


def prior_from_the_rows(rank, _):
    sharded(regression(prior=np.nanstd), rows_of(rank))


def other_priors(rank, _):
    sharded(regression(prior=lambda _: 1.0 + rank), rows_of(rank))


def rows_in_a_closure(rank, _):
    rows = rows_of(rank)
    sharded(lambda: line(rows.x.to_numpy(), rows.y.to_numpy()), None)


def other_shared_data(rank, _):
    rows = rows_of(rank)
    data = {"x": rows.x, "y": rows.y, "centre": rows.x.mean()}
    sharded(lambda x, y, centre: line(x - centre, y), data)


def other_categories(rank, _):
    rows = rows_of(rank)
    sharded(
        towns, rows.assign(town=rows.town.astype(str).replace("Ayr", "Elgin" if rank else "Ayr"))
    )


def bad_cell(rank, _):
    rows = rows_of(rank)
    rows.loc[5, "x"] = np.nan if rank else 0.0
    sharded(towns, rows)


def latent_rows(rank, _):
    def model(y):
        with qx.plate("row", len(y)):
            qx.sample("y", dist.Normal(qx.sample("z", dist.Normal()), 1.0), obs=y)

    sharded(model, rows_of(rank))


def shared_label(rank, _):
    def model(x, y):
        line(x * qx.sample("sign", dist.Bernoulli(0.5)), y)

    sharded(model, rows_of(rank))


def bad_option(rank, _):
    qx.mcmc(sharded(line, rows_of(rank)), vectorised=True)


def other_points(rank, _):
    sharded(line, rows_of(rank)).value_and_grad(np.array([0.0, rank]))


def other_densities(rank, _):
    both = [sharded(line, rows_of(rank).assign(y=level)) for level in (0.0, 1.0)]
    qx.optimize(both[rank])


def stopped_in_a_gradient(rank, _):
    def own(point):
        if not rank:
            raise KeyboardInterrupt  # As machine code does when another thread has failed.
        return np.zeros(3)

    service = Summing(team(), own, 2)
    with pytest.raises(KeyboardInterrupt) as caught:
        service.lead(lambda: service.ask(np.zeros(2)))
    raise qx.QuincunxError(str(caught.value))


def checkpoint_of_other_rows(rank, folder):
    rows, options = rows_of(rank), {"chains": 1, "draws": 5, "warmup": 20}
    qx.mcmc(sharded(line, rows), checkpoint=folder / "run.nc", **options)
    rows.loc[5, "y"] += rank
    qx.mcmc(sharded(line, rows), checkpoint=folder / "run.nc", **options)


REFUSALS = {
    centred_rows: "site 'y' .* depends on which other rows",
    scaled_rows: "site 'y' .* depends on which other rows",
    prior_from_the_rows: "site 'slope' .* depends on which other rows",
    other_priors: "site 'slope' .* differs between processes 0 and 1",
    rows_in_a_closure: "for its size. Pass every array of rows in the data",
    other_shared_data: "differ in the value of 'centre'",
    other_categories: "differ in the categories of 'town'.*Elgin",
    bad_cell: "Column 'x'.* row 5",
    latent_rows: "site 'z' .* is inside plate 'row'",
    shared_label: "site 'sign' .* is outside plate 'row'",
    other_points: "have made different calls",
    other_densities: "have made different calls",
    stopped_in_a_gradient: "In process 0",
    bad_option: "no options of vectorised chains",
    checkpoint_of_other_rows: "another model or other data",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The refusals come first, which shows that the processes are still in step after them."""
    jobs = [*REFUSALS, densities, fits_of_the_line, fit_of_the_towns]
    return outcomes(__file__, tmp_path_factory.mktemp("rows"), jobs)


@pytest.mark.parametrize("number", range(len(MODELS)), ids=[x.__name__ for x in MODELS])
def test_density_and_gradient_are_those_of_all_the_rows(results, number):
    model, data = list(MODELS.items())[number]
    expected = evaluated(qx.log_density(model, data(table())))
    for found in results[densities]:
        np.testing.assert_allclose(found[number], expected, rtol=0, atol=1e-10)


def test_posterior_is_the_exact_one(results):
    (fit, mode, laplace), (copy, *_) = results[fits_of_the_line]
    np.testing.assert_equal(dict(fit), dict(copy))
    assert fit.missing == {"y": 3}
    for name, mean, sd in zip(["intercept", "slope"], *exact_line()):
        ess = fit.summary().row(name)["ess_bulk"]
        assert ess > 400
        assert abs(fit[name].mean() - mean) < 4.5 * sd / np.sqrt(ess)
        assert abs(fit[name].std() / sd - 1) < 4.5 / np.sqrt(400)
        assert mode[name] == pytest.approx(mean, abs=1e-6)
        assert abs(laplace[name].std() / sd - 1) < 4.5 / np.sqrt(2000)


def test_hierarchy_matches_one_process_and_keeps_only_shared_sites(results):
    fit, whole = results[fit_of_the_towns][1], qx.mcmc(towns, table(), seed=0)
    assert list(fit) == ["slope", "spread", "odds", "effect"]
    for name in ["slope", "spread", *(f"effect[{town}]" for town in models.TOWNS)]:
        ours, theirs = fit.summary().row(name), whole.summary().row(name)
        assert ours["ess_bulk"] > 100
        error = theirs["sd"] * np.sqrt(1 / ours["ess_bulk"] + 1 / theirs["ess_bulk"])
        assert abs(ours["mean"] - theirs["mean"]) < 4.5 * error
    predictions = qx.predict(towns, rows_of(1).drop(columns="won").assign(won=np.nan), fit, seed=0)
    assert predictions["level"].shape == (2, 250, 602)


@pytest.mark.parametrize("job", REFUSALS)
def test_every_process_refuses(results, job):
    for error in results[job]:
        with pytest.raises(qx.QuincunxError, match=REFUSALS[job]):
            raise error


def test_an_error_names_the_process_that_it_came_from(results):
    assert str(results[bad_cell][0]).startswith("In process 1: ")


def test_unknown_plate_is_refused():
    with pytest.raises(qx.ModelError, match="Did you mean 'row'"):
        qx.shard_rows(line, table(), plate="rows")
