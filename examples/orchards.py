"""How much does sunshine sweeten an apple, and what should we expect of a new orchard?

The whole workflow on simulated data: prior checks, fitting, plots, model comparison, saving, and
predicting for a group that the fit has never seen. It needs pandas and `quincunx[plots]`.
Run `python examples/orchards.py FOLDER` to keep the plots and the fit there.
"""

import sys
import tempfile
from pathlib import Path

import arviz_stats as az
import numpy as np
import pandas as pd

import quincunx as qx
from quincunx import distributions as dist

# The number of apples that were tasted from each.
ORCHARDS = {"Ashmead": 40, "Blenheim": 32, "Cox": 25, "Egremont": 20, "Fiesta": 12, "Pippin": 3}
USUAL_SUN = 6.0  # Hours a day.


def simulate(seed=2):
    """Sugar in degrees Brix. Each hour of sun adds 0.6, and three readings were lost."""
    random = np.random.default_rng(seed)
    apples = pd.DataFrame({"orchard": np.repeat(list(ORCHARDS), list(ORCHARDS.values()))})
    soil = apples["orchard"].map({name: random.normal(12.0, 1.5) for name in ORCHARDS})
    apples["sun"] = random.uniform(3.0, 9.0, len(apples)).round(1)
    apples["sugar"] = random.normal(soil + 0.6 * (apples["sun"] - USUAL_SUN), 0.8).round(1)
    apples.loc[[5, 50, 100], "sugar"] = np.nan
    return apples


def by_orchard(orchard, sun, sugar=None):
    typical = qx.sample("typical", dist.Normal(12, 2))
    spread = qx.sample("spread", dist.HalfNormal(1.5))
    with qx.plate("orchard", orchard):
        level = qx.sample("level", dist.Normal(typical, spread))
    taste(level[orchard], sun, sugar)


def all_alike(sun, sugar=None):
    taste(qx.sample("typical", dist.Normal(12, 2)), sun, sugar)


def taste(level, sun, sugar):
    per_hour = qx.sample("per_hour", dist.Normal(0, 0.5))
    noise = qx.sample("noise", dist.HalfNormal(1))
    with qx.plate("apple", len(sun)):
        qx.sample("sugar", dist.Normal(level + per_hour * (sun - USUAL_SUN), noise), obs=sugar)


def main(folder):
    apples = simulate()

    prior = qx.predict(by_orchard, apples, seed=0)
    low, high = np.quantile(prior["sugar"], [0.05, 0.95])
    print(f"The prior expects 90% of apples to have {low:.0f} to {high:.0f} degrees of sugar.\n")

    fit = qx.mcmc(by_orchard, apples, seed=0)
    print(fit)

    replicates = qx.predict(by_orchard, apples, fit, seed=0)
    fit.plot_trace().savefig(folder / "trace.png")
    fit.plot_pair(["typical", "spread", "per_hour"]).savefig(folder / "pair.png")
    fit.plot_ppc(prior).savefig(folder / "prior_check.png")
    fit.plot_ppc(replicates).savefig(folder / "posterior_check.png")

    rival = qx.mcmc(all_alike, apples, seed=0)
    ranking = az.compare({"by_orchard": fit.to_arviz(), "all_alike": rival.to_arviz()})
    print("\nHow well each model predicts an apple that was left out:")
    print(ranking[["elpd", "se", "elpd_diff", "dse"]].round(1))

    fit.save(folder / "orchards.nc")
    next_year = qx.load(folder / "orchards.nc")

    offers = pd.DataFrame({"orchard": ["Ashmead", "Pippin", "Newton"], "sun": 8.0})
    sugar = qx.predict(by_orchard, offers, next_year, new_groups=True, seed=0)["sugar"]
    offers[["5%", "median", "95%"]] = np.quantile(sugar, [0.05, 0.5, 0.95], axis=(0, 1)).T
    print("\nAn apple from a sunny branch. Nobody has tasted Newton's, so they are the least sure:")
    print(offers.round(1).to_string(index=False))
    print(f"\nThe plots and the fit are in {folder}.")
    return fit, ranking, offers


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp())
    folder.mkdir(parents=True, exist_ok=True)
    main(folder)
