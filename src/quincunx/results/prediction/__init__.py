"""Draws from a model's prior or posterior predictive distribution."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx import checks, garbage
from quincunx.compiler.jit import Backend, check_backend
from quincunx.density.blame import GapError, blaming_gaps
from quincunx.density.data import Arguments
from quincunx.density.log_density import LogDensity
from quincunx.density.signatures import Data
from quincunx.errors import QuincunxError
from quincunx.mcmc.settings import require_integer
from quincunx.model.stack import Model
from quincunx.results.posterior import Posterior
from quincunx.results.prediction.fitted import Fitted, unpacked
from quincunx.results.prediction.gaps import leave_unpredictable_rows
from quincunx.results.prediction.groups import Groups, refuse_unseen
from quincunx.results.prediction.simulation import Simulation
from quincunx.tracebacks import entry_point

_latest: WeakKeyDictionary[LogDensity, tuple[object, Simulation]] = WeakKeyDictionary()


@jax.tree_util.register_pytree_node_class
class Predictions(dict[str, NDArray[Any]]):
    """Draws by site, with the `labels` and `categories` that a `Posterior` would have.

    `observed` names the sites that stand for data.
    """

    def __init__(self, draws: Mapping[str, NDArray[Any]], of: Simulation, is_prior: bool) -> None:
        super().__init__(draws)
        self.labels = {name: of.labels[name] for name in draws}
        self.categories = of.categories
        self.observed = tuple(name for name in of.observed if name in draws)
        self.is_prior = is_prior

    # JAX would otherwise take a subclass of dict for a leaf.

    def tree_flatten(self) -> tuple[list[NDArray[Any]], tuple[str, ...]]:
        return list(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: list[Any]) -> dict[str, Any]:
        return dict(zip(names, values))


@entry_point
def predict(
    model: Model | LogDensity,
    data: Data = None,
    posterior: Posterior | Mapping[str, Any] | None = None,
    *,
    draws: int | None = None,
    seed: int | None = None,
    sites: Collection[str] | None = None,
    new_groups: bool | Collection[str] = False,
    redraw: Collection[str] = (),
    backend: Backend = "auto",
) -> Predictions:
    """Run a model forwards. Return each site's values by name, with shape (chain, draw, ...).

    Args:
        model: The model that was fitted, another that shares latent sites with it, or a
            `LogDensity`, which keeps whichever of its own data are not given anew.
        data: The model's arguments by name. Observed sites are drawn again, given or not.
        posterior: A fit, or draws by name, for the latent sites. Without one they come from the
            prior, as one chain.
        draws: For each chain. By default all the posterior's, or 1,000 from the prior.
        seed: Fixes the draws on one machine. By default each call differs.
        sites: Those to return. By default all but the factors.
        new_groups: True, or names of plates, to draw the groups that the fit has not seen. The
            others keep their fitted values.
        redraw: Latent sites to draw from the model, whatever the posterior has for them.
        backend: "native", "xla", or "auto" for native unless it cannot compile the model.
    """
    check_backend(backend)
    for name, value, least in (("draws", draws, 1), ("seed", seed, 0)):
        if value is not None:
            require_integer(name, value, least)
    sites = None if sites is None else _names("sites", sites)
    new_groups = new_groups if isinstance(new_groups, bool) else _names("new_groups", new_groups)
    redraw = _names("redraw", redraw)
    contents, values = (None, {}) if posterior is None else unpacked(posterior)
    entropy = np.random.SeedSequence(seed)
    # A density is traced once, but a model on every call, in case a global has changed.
    density = model if isinstance(model, LogDensity) and data is None else None
    request = contents, sites, new_groups, redraw, backend

    def run(simulation: Simulation) -> Predictions:
        results = simulation.run(values, draws, np.random.default_rng(entropy))
        return Predictions(results, simulation, is_prior=posterior is None)

    def trace(arguments: Arguments, allows_gaps: bool = False) -> Simulation:
        fitted = Fitted(contents, Groups(new_groups), redraw) if contents else None
        with garbage.collection_paused():
            return Simulation(arguments, fitted, sites, backend, allows_gaps)

    def attempt(arguments: Arguments, allows_gaps: bool = False) -> tuple[Simulation, Predictions]:
        with suppress(checks.Alarm), checks.raising(checks.ALARM):
            return (simulation := trace(arguments, allows_gaps)), run(simulation)
        with checks.raising(True):  # The same draws again, to name what failed.
            return (simulation := trace(arguments, allows_gaps)), run(simulation)

    if density and density in _latest and _latest[density][0] == request:
        with suppress(checks.Alarm):
            return run(_latest[density][1])
    arguments, allows_gaps = _arguments(model, data, contents and contents.categories), False
    try:
        simulation, predictions = blaming_gaps(arguments, attempt)
    except GapError:
        allows_gaps = True
        simulation, predictions = blaming_gaps(arguments, partial(attempt, allows_gaps=True))
    if contents and contents.categories and not new_groups and not redraw:
        refuse_unseen(arguments, contents.categories)
    rerun = partial(trace, allows_gaps=allows_gaps)
    has_gaps = leave_unpredictable_rows(predictions, simulation, arguments, rerun, values)
    if density and not has_gaps:
        _latest[density] = request, simulation
    return predictions


def _arguments(model: Model | LogDensity, data: Data, categories: Any) -> Arguments:
    if not isinstance(model, LogDensity):
        return Arguments(model, data, categories)
    flat = model.flat
    return flat.arguments.updated(data, flat.categories if categories is None else categories)


def _names(option: str, names: Any) -> tuple[str, ...]:
    if isinstance(names, str):
        raise QuincunxError(f"{option} takes a list of names: write [{names!r}].")
    if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
        raise QuincunxError(f"{option} takes a list of names, but it is {names!r}.")
    return tuple(names)
