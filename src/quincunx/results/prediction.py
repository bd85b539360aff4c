"""Draws from a model's prior or posterior predictive distribution."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx.compiler.jit import Backend, jit
from quincunx.density.data import check_names, quoted, suggestion, to_numpy
from quincunx.density.failure import explaining_tracer_errors
from quincunx.density.indices import check_indices
from quincunx.errors import ModelError, QuincunxError
from quincunx.mcmc.settings import require_integer
from quincunx.model.predictive import PredictiveTrace
from quincunx.model.site import Site
from quincunx.model.stack import Model, isolated
from quincunx.recording import Recording
from quincunx.results.posterior import Posterior

Draws = dict[str, NDArray[Any]]

_PRIOR_DRAWS = 1000


def predict(
    model: Model,
    data: Mapping[str, Any] | None = None,
    posterior: Posterior | None = None,
    *,
    draws: int | None = None,
    seed: int | None = None,
    redraw: Collection[str] = (),
    backend: Backend = "auto",
) -> Draws:
    """Run a model forwards. Return each site's values by name, with shape (chain, draw, ...).

    Args:
        model: The model that was fitted, or another that shares latent sites with it.
        data: The model's arguments by name. Observed sites are drawn again, given or not.
        posterior: Supplies the latent sites. Without one they come from the prior, as one chain.
        draws: For each chain. By default all the posterior's, or 1,000 from the prior.
        seed: Fixes the draws on one machine. By default each call differs.
        redraw: Latent sites to draw from the model in place of their fitted values.
        backend: "native", "xla", or "auto" for native unless it cannot compile the model.
    """
    check_names(model, data := {} if data is None else data)
    for name, value, least in (("draws", draws, 1), ("seed", seed, 0)):
        if value is not None:
            require_integer(name, value, least)
    size, fitted = _fitted(posterior, draws, redraw)
    seeds = np.random.default_rng(seed).integers(2**63, size=size[0] * size[1])
    names: list[str] = []

    def simulate(seed: Array, one: dict[str, Array]) -> list[Array]:
        run = PredictiveTrace(jax.random.key(seed), None if posterior is None else one)
        with isolated(), explaining_tracer_errors(), run:
            model(**{name: to_numpy(value) for name, value in data.items()})
        if posterior is not None:
            _check_fits(run, posterior, redraw)
        names.extend(run.predictions)
        return list(run.predictions.values())

    def simulate_all(*stacks: Any) -> Any:
        # Not vmap, under which both branches of a cond would run.
        return lax.map(lambda rows: recording.replay([], *rows), stacks)

    with jax.enable_x64(True):
        rows = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (seeds, fitted))
        recording = Recording(simulate, *rows)
        check_indices(recording.jaxpr, recording.constants)
        results = jit(simulate_all, backend=backend)(seeds, fitted)
    return {name: x.reshape(*size, *x.shape[1:]) for name, x in zip(names, results)}


def _fitted(
    posterior: Posterior | None, draws: int | None, redraw: Collection[str]
) -> tuple[tuple[int, int], Draws]:
    """The numbers of chains and draws, and evenly spaced draws with the chains end to end."""
    if posterior is None:
        return (1, draws or _PRIOR_DRAWS), {}
    if not isinstance(posterior, Posterior):
        raise QuincunxError(
            f"posterior must be the result of a fit, but it is of type {type(posterior).__name__}. "
            "To fix some sites, wrap the model in handlers.substitute."
        )
    if isinstance(redraw, str):
        raise QuincunxError(f"redraw takes a list of site names: write [{redraw!r}].")
    for name in (name for name in redraw if name not in posterior):
        raise QuincunxError(
            f"redraw has {name!r}, but the posterior has no such site.{suggestion(name, posterior)}"
        )
    chains, length = posterior.size
    count = draws or length
    chosen = slice(None) if count == length else np.arange(count) * length // count
    return (chains, count), {
        name: values[:, chosen].reshape(chains * count, *values.shape[2:])
        for name, values in posterior.draws.items()
        if name not in redraw
    }


def _check_fits(run: PredictiveTrace, posterior: Posterior, redraw: Collection[str]) -> None:
    if not (run.fitted_names or redraw):
        raise ModelError(
            f"The model has none of the posterior's sites, {quoted(posterior)}, as a latent site, "
            f"so its draws would all come from the prior. Its sites are: {quoted(run.sites)}."
        )
    for name in run.fitted_names:
        _check_labels(run.sites[name], posterior)


def _check_labels(site: Site, posterior: Posterior) -> None:
    for now, then in zip(site.axes, posterior.labels[site.name]):
        pairs = zip(now.labels or (), then.labels or ()) if now and then else ()
        for label, fitted in (pair for pair in pairs if pair[0] != pair[1]):
            raise ModelError(
                f"{site.place} has the label {label!r} where it was fitted with {fitted!r}. Keep "
                f"the fitted labels in their order, or pass redraw=[{site.name!r}] for new groups."
            )
