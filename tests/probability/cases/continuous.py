"""The scalar continuous families that are not built on the Gamma."""

import mpmath as mp
import numpy as np

from quincunx import distributions as dist
from tests.probability.cases.case import Case, Exact, Example

CASES = [
    Case(
        dist.Normal,
        Exact(
            lambda x, loc, scale: mp.log(mp.npdf(x, loc, scale)),
            mp.ncdf,
            lambda x, loc, scale: mp.ncdf(-x, -loc, scale),
            lambda loc, scale: (loc, scale**2),
        ),
        [Example({"loc": 1.5, "scale": 0.7}, [-30, 0, 2])],
        invalid={"scale": [-1.0, 0.0], "loc": [np.nan]},
    ),
]
