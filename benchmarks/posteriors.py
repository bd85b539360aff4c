"""The benchmark's posteriors, and their data in the form that every engine is given."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Data = dict[str, np.ndarray | float]


@dataclass(frozen=True)
class Posterior:
    data_file: str
    prepare: Callable[[dict[str, np.ndarray]], Data]
    dimension: int  # Of the unconstrained space.
    parameters: tuple[str, ...]  # The sites that are sampled, over which ESS is taken.
    derived: tuple[str, ...] = ()  # Further sites that the reference gives.
    same_as: str | None = None  # An easier form of it, which the peers run. It has the reference.

    @property
    def sites(self) -> tuple[str, ...]:
        return self.parameters + self.derived


def load(name: str, folder: str | Path) -> Data:
    """The arguments of the model `name`, from a folder laid out like posteriordb's repository."""
    posterior = POSTERIORS[name]
    member = f"{posterior.data_file}.json"
    path = Path(folder, "posterior_database", "data", "data", f"{member}.zip")
    with zipfile.ZipFile(path) as archive:
        fields = json.loads(archive.read(member))
    return posterior.prepare({key: np.asarray(value) for key, value in fields.items()})


def _eight_schools(raw):
    return {"sigma": raw["sigma"].astype(float), "y": raw["y"].astype(float)}


def _autoregression(raw):
    y, order = raw["y"], int(raw["K"])
    lags = np.column_stack([y[order - lag : -lag] for lag in range(1, order + 1)])
    return {"lags": lags, "y": y[order:]}


def _garch(raw):
    return {"sigma1": float(raw["sigma1"]), "y": raw["y"]}


def _only_y(raw):
    return {"y": raw["y"]}


def _gp_poisson(raw):
    return {"x": raw["x"].astype(float), "k": raw["k"]}


def _wells(raw):
    distance = _centred(raw["dist"]) / 100
    arsenic = _centred(raw["arsenic"])
    columns = [distance, arsenic, distance * arsenic, raw["assoc"], raw["educ"] / 4]
    return {"X": np.column_stack(columns), "switched": raw["switched"]}


def _radon(raw):
    return {
        "county": raw["county_idx"] - 1,
        "X": np.column_stack([raw["log_uppm"], raw["floor_measure"]]),
        "log_radon": raw["log_radon"],
    }


def _diamonds(raw):
    return {"X": _centred(raw["X"][:, 1:]), "y": raw["Y"]}


def _lynx_hare(raw):
    return {"times": np.append(0.0, raw["ts"]), "y": np.vstack([raw["y_init"], raw["y"]])}


def _election(raw):
    groups = {name: raw[name] - 1 for name in ("age", "edu", "age_edu", "state")}
    black, female = raw["black"], raw["female"]
    X = np.column_stack([np.ones(len(black)), black, female, raw["v_prev_full"], female * black])
    return groups | {"region": raw["region_full"] - 1, "X": X, "y": raw["y"]}


def _horseshoe(raw):
    priors = ("scale_icept", "scale_global", "nu_global", "nu_local", "slab_scale", "slab_df")
    return {"x": raw["x"], "y": raw["y"]} | {name: float(raw[name]) for name in priors}


def _loss_curves(raw):
    cohort = raw["cohort_id"] - 1
    return {
        "cohort": cohort,
        "period": raw["t_idx"] - 1,
        "times": raw["t_value"].astype(float),
        "premium": raw["premium"][cohort].astype(float),
        "loss": raw["loss"].astype(float),
    }


def _correlated_slopes(raw):
    return {
        "county": raw["county_idx"] - 1,
        "x": raw["floor_measure"].astype(float),
        "log_radon": raw["log_radon"],
    }


def _volatility(raw):
    return {"y": _centred(raw["y"])}


def _ordinal(raw):
    names = ("real_ideo", "race_adj", "age_discrete", "educ1", "gender", "income")
    return {"X": _centred(np.column_stack([raw[x] for x in names])), "y": raw["partyid7"] - 1}


def _centred(x):
    return x - x.mean(axis=0)


CORE = {
    "eight_schools": Posterior("eight_schools", _eight_schools, 10, ("mu", "tau", "z"), ("theta",)),
    "arK": Posterior("arK", _autoregression, 7, ("alpha", "beta", "sigma")),
    "garch": Posterior("garch", _garch, 4, ("mu", "alpha0", "alpha1", "beta1")),
    "hmm": Posterior("hmm_example", _only_y, 4, ("theta1", "theta2", "mu")),
    "mixture": Posterior("low_dim_gauss_mix", _only_y, 5, ("mu", "sigma", "theta")),
    "gp_poisson": Posterior("gp_pois_regr", _gp_poisson, 13, ("rho", "alpha", "z"), ("f",)),
    "wells": Posterior("wells_data", _wells, 6, ("alpha", "beta")),
    "radon": Posterior(
        "radon_mn", _radon, 90, ("mu_alpha", "beta", "sigma_alpha", "sigma_y", "z"), ("alpha",)
    ),
    "irt_2pl": Posterior(
        "irt_2pl", _only_y, 144, ("sigma_theta", "sigma_a", "sigma_b", "mu_b", "theta", "a", "b")
    ),
    "diamonds": Posterior("diamonds", _diamonds, 26, ("b", "Intercept", "sigma")),
}

HARD = {
    "centred_schools": Posterior(
        "eight_schools", _eight_schools, 10, ("mu", "tau", "theta"), same_as="eight_schools"
    ),
    "lynx_hare": Posterior("hudson_lynx_hare", _lynx_hare, 8, ("theta", "z_init", "sigma")),
    "election88": Posterior(
        "election88", _election, 90, ("beta", *"abcde", *(f"sigma_{x}" for x in "abcde"))
    ),
    "horseshoe": Posterior("ovarian", _horseshoe, 3075, ("z", "l", "tau", "caux", "beta0")),
}

FURTHER = {
    "capture": Posterior("Mth_data", _only_y, 394, ("omega", "p", "sigma", "z")),
    "loss_curves": Posterior(
        "loss_curves", _loss_curves, 15, ("omega", "theta", "mu", "tau", "ratio", "sigma")
    ),
    "correlated_slopes": Posterior(
        "radon_mn", _correlated_slopes, 176, ("mu", "tau", "rho", "z", "sigma")
    ),
    "volatility": Posterior("garch", _volatility, 203, ("mu", "phi", "sigma", "z")),
    "ordinal": Posterior("nes2000", _ordinal, 12, ("beta", "cutpoints")),
}

POSTERIORS = CORE | HARD | FURTHER
GROUPS = {"core": CORE, "hard": HARD, "further": FURTHER}
