"""Fits with awkward names, labels and types, which the tests here share."""

import datetime
from functools import cache

import numpy as np
import pandas as pd

import quincunx as qx
from quincunx import distributions as dist
from quincunx.model.site import Plate

DAYS = (datetime.date(2024, 2, 28), datetime.date(2024, 2, 29))
ROWS, GAPS = 30, [3, 9]


def model(town, x, y=None, visits=None):
    scale = qx.sample("town", dist.LogNormal(0.0, 0.3))
    with qx.handlers.scope(prefix="rate"), qx.plate("draw", DAYS):
        rate = qx.sample("day", dist.Gamma(5.0, 1.0))
    with qx.plate("town", town):
        level = qx.sample("level", dist.Normal(0.0, scale))
    qx.deterministic("is_high", level[0] > 0)
    with qx.plate("row", len(x)):
        qx.sample("y", dist.Normal(level[town] + x, 1.0), obs=y)
        qx.sample("visits", dist.Poisson(rate[0]), obs=visits)


def data():
    random = np.random.default_rng(0)
    x = random.normal(size=ROWS)
    y, visits = random.normal(x), random.poisson(4, ROWS).astype(float)
    y[GAPS] = visits[5] = np.nan
    town = pd.Categorical(np.resize(["Ely", "Rye/$a_$", "Wye"], ROWS))
    return {"town": town, "x": x, "y": y, "visits": visits}


@cache
def fitted():
    return qx.mcmc(model, data(), chains=2, draws=400, seed=0)


def posterior(draws, stats=None, labels=None, **options):
    return qx.Posterior(
        draws, stats or {}, backend="native", labels=labels or {}, gradient_evaluations=7, **options
    )


def labelled(*labels):
    draws = np.random.default_rng(0).normal(size=(2, 20, len(labels)))
    return posterior({"x": draws}, labels={"x": (Plate("p", len(labels), -1, labels),)})
