"""What is fitted, and for how long."""

from pathlib import Path
from typing import NamedTuple

from benchmarks import posteriors, scaling


class Problem(NamedTuple):
    model: str
    chains: int
    draws: int
    warmup: int  # The peers', which have no default.
    rows: int | None = None  # Of simulated data.

    @property
    def sites(self) -> tuple[str, ...]:
        return posteriors.POSTERIORS[self.model].parameters

    def data(self, folder: Path) -> posteriors.Data:
        if self.rows is None:
            return posteriors.load(self.model, folder)
        return scaling.simulate(scaling.Case("logistic", self.rows, 100))


SIZES = {
    "full": {
        "logistic": Problem("wells", chains=4, draws=1000, warmup=300, rows=10**6),
        "irt_2pl": Problem("irt_2pl", chains=1024, draws=100, warmup=200),
        "election88": Problem("election88", chains=1024, draws=100, warmup=200),
    },
    "tiny": {
        "logistic": Problem("wells", chains=4, draws=100, warmup=100, rows=1000),
        "irt_2pl": Problem("irt_2pl", chains=4, draws=20, warmup=20),
        "election88": Problem("election88", chains=2, draws=10, warmup=10),
    },
}
