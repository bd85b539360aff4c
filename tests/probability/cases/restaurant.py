"""The Chinese restaurant process, against its definition one customer at a time."""

from functools import partial

import mpmath as mp
import numpy as np

from quincunx import distributions as dist
from tests.probability.cases.case import Case, Exact, Example

SIZE = 6


def chances(tables, customer, concentration):
    """Of each table in use when a customer arrives, and then of a new one."""
    sizes = np.bincount(np.array(tables[:customer], int))
    return [weight / (concentration + customer) for weight in (*map(int, sizes), concentration)]


def log_prob(tables, concentration):
    return sum(mp.log(chances(tables, i, concentration)[int(tables[i])]) for i in range(SIZE))


def uniforms(draws, concentration):
    """Each customer's choice, spread over its step of the CDF given the earlier choices."""
    generator = np.random.default_rng(0)
    for customer in range(1, SIZE):
        earlier, chosen = draws[:, :customer], draws[:, customer, None]
        company = (earlier == chosen).sum(axis=1)
        step = np.where(company, company, concentration) * generator.uniform(size=len(draws))
        yield ((earlier < chosen).sum(axis=1) + step) / (concentration + customer)


SEATINGS = [[0, 0, 1, 0, 2, 1], [0, 0, 0, 0, 0, 0], [0, 1, 2, 3, 4, 5], [0, 0, 0, 0, 0, 1]]
OUT_OF_ORDER = [[1, 0, 0, 0, 0, 0], [0, 2, 1, 0, 0, 0], [0, 0, -1, 0, 0, 0], [0, 0.5, 1, 0, 0, 0]]

CASES = [
    Case(
        dist.ChineseRestaurantProcess,
        Exact(log_prob, digits=200),
        [
            Example({"concentration": 1.5}, SEATINGS, [*OUT_OF_ORDER, [0, 0, 0, 0, 0, 9]]),
            Example({"concentration": 0.05}, SEATINGS),
            Example({"concentration": 40.0}, SEATINGS),
            Example({"concentration": 1e-100}, SEATINGS, float32=False),
            Example({"concentration": 1e100}, SEATINGS, float32=False),
        ],
        invalid={"concentration": [0.0, -1.0, np.nan]},
        build=partial(dist.ChineseRestaurantProcess, size=SIZE),
        uniforms=uniforms,
    )
]
