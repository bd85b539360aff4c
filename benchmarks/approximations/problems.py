"""The rows of the table."""

from functools import cache
from typing import NamedTuple

from benchmarks import scaling
from benchmarks.posteriors import POSTERIORS, load

METHODS = ("optimize", "laplace", "pathfinder", "advi")
ADVI_STEPS = [100 * 3**power for power in range(10)]  # For the peers.


class Case(NamedTuple):
    model: str
    simulated: scaling.Case | None = None
    methods: tuple[str, ...] = METHODS
    full_rank: bool = False
    batch_size: int | None = None

    @property
    def sites(self):
        return POSTERIORS[self.model].parameters


class Problem(NamedTuple):
    case: Case
    method: str


# A run that is cut short has still tried each method on a small and a large input.
CASES = {
    "wells": Case("wells"),
    "100,000 rows": Case("wells", scaling.Case("logistic", 100_000, 20)),
    "radon": Case("radon"),
    "radon, full rank": Case("radon", methods=("advi",), full_rank=True),
    "1,000,000 rows, minibatches": Case(
        "wells", scaling.Case("logistic", 1_000_000, 5), ("advi",), batch_size=500
    ),
    "1,000 groups": Case("radon", scaling.Case("hierarchical", 20_000, 1000)),
}


@cache
def data_of(case, folder):
    return scaling.simulate(case.simulated) if case.simulated else load(case.model, folder)
