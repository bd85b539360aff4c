"""A model on three processes is either refused, or has the density that it has on one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.errors import collecting_warnings
from tests.sharding.models import evaluated, table
from tests.sharding.processes import outcomes

pytestmark = pytest.mark.xdist_group("sharded agreement")

EDGES = 0, 4, 500, 1003  # The first has as many rows as there are towns.


def rows_of(rank):
    """With years that never span two processes, as when each file has its own."""
    rows = table()
    rows["year"] = np.searchsorted(EDGES, rows.index, "right") + rows.index % 2 / 2
    rows["name"] = [f"row {number}" for number in rows.index]
    return rows if rank is None else rows[EDGES[rank] : EDGES[rank + 1]].reset_index(drop=True)


def slope():
    return qx.sample("slope", dist.Normal(0.0, 1.0))


def observe(level, y):
    with qx.plate("row", len(y)):
        qx.sample("y", dist.Normal(level, 1.0), obs=y)


def walk(panel):
    def step(level, seen):
        level = qx.sample("level", dist.Normal(level, 1.0))
        observe(level, seen)
        return level, None

    qx.scan(step, 0.0, panel)


def across(design, weights, y):
    observe(qx.sample("beta", dist.Normal(0.0, weights)) @ design, y)


def named(name, town, year, y):
    with qx.plate("town", town):
        effect = qx.sample("effect", dist.Normal(0.0, 1.0))
    level = effect[town] + slope() * year
    with qx.plate("row", name):
        qx.sample("y", dist.Censored(dist.Normal(level, 1.0), high=1.0), obs=np.minimum(y, 1.0))


def whole_frame(frame):
    observe(slope() * frame["x"] + (frame["town"] == "Cork"), frame["y"])


def in_polars(rows):
    import polars as pl

    town = pl.Series(rows.town.tolist(), dtype=pl.Enum(list(rows.town.cat.categories)))
    return {"frame": pl.DataFrame({"x": rows.x.to_numpy(), "y": rows.y.to_numpy(), "town": town})}


def prior_on_xla(x, y):
    value = slope()
    qx.factor("rough", -(jnp.fft.fft(value * np.arange(4.0)).real.sum() ** 2))
    observe(value * x, y)


def tallies(x):
    gap = qx.sample("gap", dist.HalfNormal(2.0))
    with qx.plate("row", len(x)):
        label = qx.sample("label", dist.Bernoulli(0.3))
        qx.sample("x", dist.Normal(gap * label, 1.0), obs=x)
    qx.deterministic("count", label.sum())
    qx.deterministic("outliers", (x > 50 * gap + 50).sum())
    qx.deterministic("shifted", gap - x.mean())
    qx.deterministic("twice", 2 * gap)


def imported(x, won):
    import numpyro

    value = numpyro.sample("slope", numpyro.distributions.Normal(0.0, 1.0))
    with numpyro.plate("row", len(x)):
        numpyro.sample("won", numpyro.distributions.Bernoulli(logits=value * x), obs=won)


ACCEPTED = {
    walk: lambda rows: {"panel": np.stack([rows.x, rows.y, rows.won])},
    across: lambda rows: {
        "design": np.stack([rows.x**power for power in range(4)]),
        "weights": np.arange(1.0, 5.0),
        "y": rows.y,
    },
    named: lambda rows: rows,
    whole_frame: in_polars,
    prior_on_xla: lambda rows: rows,
    tallies: lambda rows: rows,
    imported: lambda rows: rows,
}


def density_of(model, rank):
    data = ACCEPTED[model](rows_of(rank))
    if model is imported:
        model, data = qx.from_numpyro(model, data), None
    if rank is not None:
        return qx.shard_rows(model, data, plate="row")
    return model if data is None else qx.log_density(model, data)


def since_the_first_year(year, y):
    observe(slope() * (year - year.min()), y)


def numbered_by_itself(year, y):
    observe(slope() * np.unique(year, return_inverse=True)[1], y)


def behind_a_label(x, y):
    value = slope()
    with qx.plate("row", len(y)):
        label = qx.sample("label", dist.Bernoulli(0.3))
        qx.sample("y", dist.Normal(value * label * (x - x.mean()), 1.0), obs=y)


def penalised(x, y):
    observe(level := slope() * x, y)
    qx.factor("penalty", -jax.nn.relu(level - 100.0).sum())


def bounded_by_the_rows(year, y):
    qx.sample("end", dist.ImproperUniform(dist.constraints.greater_than(year.max()), (), ()))
    observe(slope(), y)


def only_labels(x):
    with qx.plate("row", len(x)):
        qx.sample("x", dist.Normal(qx.sample("label", dist.Bernoulli(0.3)), 1.0), obs=x)


def scaled_by_a_global(x, y):
    observe(slope() * x / (1.0 + jax.process_index()), y)


REFUSED = {
    since_the_first_year: "site 'y' .* depends on which other rows",
    numbered_by_itself: "site 'y' .* depends on which other rows",
    behind_a_label: "site 'y' .* depends on which other rows",
    penalised: "site 'penalty' .* is computed from rows",
    bounded_by_the_rows: "site 'end' .* depends on which other rows",
    only_labels: "nothing to share",
    scaled_by_a_global: "site 'y' .* differs between processes 0 and 1",
}


def densities(rank, _):
    found = {}
    for model in ACCEPTED:
        density = density_of(model, rank)
        found[model.__name__] = evaluated(density), list(density.constrain(np.zeros(density.dim)))
    return found


def refusals(rank, _):
    found = {}
    for model in REFUSED:
        try:
            qx.shard_rows(model, rows_of(rank), plate="row")
        except qx.ModelError as error:
            found[model.__name__] = error
    return found


def repeated_rows(rank, _):
    with collecting_warnings() as caught:
        qx.shard_rows(tallies, rows_of(min(rank, 1)), plate="row")
    return [str(warning)[:36] for warning in caught]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreement")
    return outcomes(__file__, folder, [densities, refusals, repeated_rows], processes=3)


@pytest.mark.parametrize("model", ACCEPTED)
def test_density_and_gradient_are_those_of_all_the_rows(results, model):
    expected = evaluated(density_of(model, None))
    for found in results[densities]:
        np.testing.assert_allclose(found[model.__name__][0], expected, rtol=1e-13, atol=1e-10)


def test_only_sites_that_no_row_bears_on_are_kept(results):
    assert results[densities][0]["tallies"][1] == ["gap", "twice"]
    assert results[densities][0]["walk"][1] == ["level"]


def test_rows_that_two_processes_have_are_warned_of(results):
    assert results[repeated_rows] == [[], [], ["Processes 1 and 2 have the same rows"]]


@pytest.mark.parametrize("model", REFUSED)
def test_every_process_refuses(results, model):
    for found in results[refusals]:
        with pytest.raises(qx.ModelError, match=REFUSED[model]):
            raise found[model.__name__]
