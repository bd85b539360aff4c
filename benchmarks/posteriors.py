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


def _centred(x):
    return x - x.mean(axis=0)


POSTERIORS = {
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

NAMES = tuple(POSTERIORS)
