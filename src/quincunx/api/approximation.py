"""`approximate`: joins the density, a method of approximation and the results."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np

from quincunx.api.arguments import as_density, as_generator, check_progress, led_by_one_process
from quincunx.api.devices import device_of
from quincunx.api.targets import (
    Starter,
    bulk_values,
    coordinate_name,
    minibatches_of,
    require_continuous,
    target_of,
)
from quincunx.compiler.jit import Backend
from quincunx.density.failure import explain_failure
from quincunx.density.log_density import LogDensity, Vector
from quincunx.density.starts import InitialValues
from quincunx.errors import ModelError, QuincunxError
from quincunx.mcmc.progress import progress_bar
from quincunx.mcmc.settings import require_integer
from quincunx.memory import require_memory
from quincunx.model.stack import Model
from quincunx.results.posterior import Posterior
from quincunx.results.problems import warn_of_problems
from quincunx.tracebacks import entry_point
from quincunx.variational.advi.method import advi
from quincunx.variational.importance import evaluate_until_clear, resample, smooth
from quincunx.variational.laplace import laplace
from quincunx.variational.pathfinder import pathfinder
from quincunx.variational.proposal import Proposal, Task
from quincunx.wording import quoted, suggestion

Method = Literal["pathfinder", "advi", "laplace"]

# Each method takes a task, and then its own options by keyword.
_METHODS: dict[str, Callable[..., Proposal]] = {
    "pathfinder": pathfinder,
    "advi": advi,
    "laplace": laplace,
}


@entry_point
@led_by_one_process
def approximate(
    model_or_density: Model | LogDensity,
    data: Mapping[str, Any] | None = None,
    *,
    method: Method = "pathfinder",
    draws: int = 1000,
    seed: int | None = None,
    backend: Backend = "auto",
    progress: bool | None = None,
    initial_values: InitialValues | None = None,
    **options: Any,
) -> Posterior:
    """Draw from a fast approximation to a model's posterior, and judge it by Pareto k.

    Args:
        model_or_density: A model, or a `LogDensity`, which saves tracing and compiling again.
        data: The model's arguments by name.
        method: "pathfinder", "advi" or "laplace".
        draws: Draws to return, as one chain.
        seed: Fixes the draws on one machine. By default each call differs.
        backend: "native", "xla", or "auto" for native unless it cannot compile the model.
        progress: Whether to show a bar. By default one shows on a terminal or in a notebook.
        initial_values: Every latent site's value by name, or a list of such for each path.
        options: The method's own.
    """
    propose = _method(method, options)
    require_integer("draws", draws, 1)
    generator = as_generator(seed)
    check_progress(progress)
    density = as_density(model_or_density, data, backend)
    require_continuous(density.flat, "approximate")
    compiled, draws = density.compiled(backend), int(draws)
    count = max(draws, 1000)  # To judge the fit by, even if fewer are kept.
    require_memory(32 * count * density.dim, f"{count:,} draws", "Ask for fewer draws.")
    target, starter = target_of(compiled), Starter(density, compiled, generator, initial_values)

    with progress_bar(1, progress, "Approximating", " steps") as report:
        name_of = partial(coordinate_name, density.flat)
        minibatches = partial(minibatches_of, compiled)
        proposal = propose(Task(target, draws, generator, starter, name_of, report, minibatches))
        in_bulk = bulk_values(density.flat, compiled)
        log_densities = evaluate_until_clear(
            in_bulk or target.values, proposal, is_costly=bool(in_bulk), draws=draws
        )
    possible = np.flatnonzero(log_densities > -np.inf)
    if len(possible) < len(log_densities) / 100:
        raise ModelError(
            "The approximation failed: the model has no density at nearly all of its draws. At "
            f"one, {explain_failure(density.flat, proposal.points[np.argmin(log_densities)])} "
            "Use mcmc."
        )
    log_weights, pareto_k = smooth(log_densities - proposal.log_densities[: len(log_densities)])
    kept = np.arange(draws)
    if proposal.is_resampled:
        kept = resample(log_weights, pareto_k, draws, generator)

    stats = {"log_q": proposal.log_densities[None, kept]}
    if len(log_densities) >= draws:
        stats["lp"] = log_densities[None, kept]
    sites = compiled.empty_sites(1, draws)
    rows = {name: values[0] for name, values in sites.items()}
    compiled.constrain_into(rows, proposal.points[kept], int(generator.integers(2**63)))
    fit = Posterior(
        sites,
        stats,
        backend=compiled.backend,
        device=device_of(compiled),
        labels=density.flat.labels,
        gradient_evaluations=starter.spent + proposal.gradient_evaluations + len(log_densities),
        fallback_reason=density.fallback_reason if backend == "auto" else None,
        method=method,
        pareto_k=pareto_k,
        interrupted=proposal.interrupted,
        notes=proposal.notes or _of_impossible_draws(stats.get("lp", log_densities)),
        flat=density.flat,
    )
    warn_of_problems(fit)
    return fit


def _of_impossible_draws(log_densities: Vector) -> list[str]:
    if not (count := np.count_nonzero(log_densities == -np.inf)):
        return []
    return [
        f"The model has no density at {count:,} of {log_densities.size:,} draws of the "
        "approximation. Give the parameters priors whose supports rule such points out, or use "
        "method='pathfinder', which leaves them out."
    ]


def _method(name: str, options: Mapping[str, Any]) -> Callable[[Task], Proposal]:
    if not isinstance(name, str) or name not in _METHODS:
        raise QuincunxError(f"method must be one of {quoted(_METHODS)}, but it is {name!r}.")
    known = list(_METHODS[name].__kwdefaults__ or ())
    for option in options:
        if option not in known:
            raise QuincunxError(
                f"The method {name!r} has no option {option!r}.{suggestion(option, known)} Its "
                f"own options are: {quoted(known)}."
            )
    return partial(_METHODS[name], **options)
