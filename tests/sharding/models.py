import numpy as np
import pandas as pd

import quincunx as qx
from quincunx import distributions as dist

EDGES = 0, 401, 1003  # Unequal shares, which no number of devices divides.
TOWNS = ["Ayr", "Bath", "Cork", "Derry"]


def table():
    generator = np.random.default_rng(0)
    x, town = generator.normal(size=EDGES[-1]), generator.integers(4, size=EDGES[-1])
    level = 0.7 * x + np.array([-1.0, 0.0, 0.5, 1.0])[town]
    y = level + generator.normal(size=len(x))
    y[[3, 500, 600]] = np.nan
    won = generator.random(len(x)) < 1 / (1 + np.exp(-level))
    town = pd.Categorical.from_codes(town, TOWNS)
    return pd.DataFrame({"x": x, "town": town, "y": y, "won": won.astype(int)})


def rows_of(rank):
    return table().iloc[EDGES[rank] : EDGES[rank + 1]].reset_index(drop=True)


def line(x, y):
    intercept = qx.sample("intercept", dist.Normal(0.0, 0.05))  # So that counting it twice shows.
    slope = qx.sample("slope", dist.Normal(0.0, 0.05))
    with qx.plate("row", len(x)):
        qx.sample("y", dist.Normal(intercept + slope * x, 1.0), obs=y)


def exact_line():
    """The posterior's means and standard deviations."""
    known = table().dropna()
    design = np.column_stack([np.ones(len(known)), known.x])
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 0.05**2)
    return covariance @ design.T @ known.y, np.sqrt(np.diag(covariance))


def towns(x, town, won):
    slope = qx.sample("slope", dist.Normal(0.0, 1.0))
    spread = qx.sample("spread", dist.HalfNormal(1.0))
    qx.deterministic("odds", np.e**slope)
    with qx.plate("town", town):
        effect = qx.sample("effect", dist.Normal(0.0, spread))
    level = qx.deterministic("level", slope * x + effect[town])
    qx.deterministic("mean level", level.mean())
    with qx.plate("row", len(x)):
        qx.sample("won", dist.Bernoulli(logits=level), obs=won)


def mixture(frame):
    gap = qx.sample("gap", dist.HalfNormal(2.0))
    with qx.plate("row", len(frame)):
        label = qx.sample("label", dist.Bernoulli(0.3))
        qx.sample("x", dist.Normal(gap * label, 1.0), obs=frame["x"])


def counted_groups(n, group, won):
    with qx.plate("group", group.max() + 1):
        effect = qx.sample("effect", dist.Normal(0.0, 1.0))
    with qx.plate("row", n):
        qx.sample("won", dist.Bernoulli(logits=effect[group]), obs=won)


def with_a_rare_group(rows):
    group = np.array(rows.town.cat.codes)
    group[rows.x.isin(table().x[[7, 700]])] = 4
    return {"n": len(rows), "group": group, "won": rows.won}


MODELS = {
    line: lambda rows: rows,
    towns: lambda rows: rows,
    mixture: lambda rows: {"frame": rows},
    counted_groups: with_a_rare_group,
}


def points(dim):
    return np.random.default_rng(1).normal(size=(3, dim))


def evaluated(density):
    return np.array([np.append(*density.value_and_grad(x)) for x in points(density.dim)])
