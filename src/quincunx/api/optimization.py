"""`optimize`: joins the density, the search for its mode and the result."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from quincunx.api.arguments import as_density, as_generator, check_progress, led_by_one_process
from quincunx.api.targets import (
    Starter,
    coordinate_name,
    require_continuous,
    target_of,
    target_with_parts,
)
from quincunx.compiler.jit import Backend
from quincunx.density.log_density import CompiledDensity, LogDensity, Vector
from quincunx.density.starts import InitialValues
from quincunx.errors import ConvergenceWarning, ModelError, QuincunxError, warn_user
from quincunx.mcmc.progress import progress_bar
from quincunx.mcmc.settings import require_integer
from quincunx.model.stack import Model
from quincunx.optimize.ascent import DEFAULT_ITERATIONS, Verdict
from quincunx.optimize.verdicts import explain
from quincunx.results.mode import Mode
from quincunx.tracebacks import entry_point
from quincunx.variational.importance import smooth
from quincunx.variational.laplace import laplace
from quincunx.variational.modes import find_mode
from quincunx.variational.proposal import Task


@entry_point
@led_by_one_process
def optimize(
    model_or_density: Model | LogDensity,
    data: Mapping[str, Any] | None = None,
    *,
    jacobian: bool = False,
    seed: int | None = 0,
    backend: Backend = "auto",
    progress: bool | None = None,
    initial_values: InitialValues | None = None,
    max_iterations: int = DEFAULT_ITERATIONS,
) -> Mode:
    """Find a mode of a model's posterior by L-BFGS, and warn if the search ends anywhere else.

    Args:
        model_or_density: A model, or a `LogDensity`, which saves tracing and compiling again.
        data: The model's arguments by name.
        jacobian: Whether to maximise the density of the unconstrained values, in place of that of
            the sites' own values.
        seed: Chooses the starting point, which may decide among several modes.
        backend: "native", "xla", or "auto" for native unless it cannot compile the model.
        progress: Whether to show a bar. By default one shows on a terminal or in a notebook.
        initial_values: Every latent site's value by name.
        max_iterations: Of L-BFGS.
    """
    generator = as_generator(seed)
    check_progress(progress)
    require_integer("max_iterations", max_iterations, 1)
    if jacobian not in (True, False):
        raise QuincunxError(f"jacobian must be True or False, but it is {jacobian!r}.")
    density = as_density(model_or_density, data, backend)
    require_continuous(density.flat, "optimize")
    compiled = density.compiled(backend)
    target = target_of(compiled) if jacobian else target_with_parts(compiled)
    starter = Starter(density, compiled, generator, initial_values)
    name_of = partial(coordinate_name, density.flat)
    with progress_bar(max_iterations, progress, "Optimizing", " iterations") as report:
        task = Task(target_of(compiled), 0, generator, starter, name_of, report)
        summit = find_mode(task, target, max_iterations)

    message = "" if summit.verdict is Verdict.MODE else explain(summit, name_of)
    sites = compiled.empty_sites(1)
    compiled.constrain_into(sites, summit.position[None], int(generator.integers(2**63)))
    mode = Mode(
        {name: values[0] for name, values in sites.items()},
        density.flat.labels,
        partial(_pareto_k, compiled, summit.position, generator),
        categories=density.flat.categories,
        observed=tuple(density.flat.terms.observed),
        missing=density.flat.missing,
        log_density=summit.value,
        message=message,
        iterations=summit.iterations,
        gradient_evaluations=starter.spent + summit.evaluations,
        backend=compiled.backend,
        fallback_reason=density.fallback_reason if backend == "auto" else None,
    )
    if message:
        warn_user(ConvergenceWarning(message))
    return mode


def _pareto_k(
    compiled: CompiledDensity, start: Vector, generator: np.random.Generator
) -> float | None:
    target = target_of(compiled)
    task = Task(target, 0, generator, lambda _: [start])
    try:
        proposal = laplace(task)
    except ModelError:
        return None
    return smooth(target.values(proposal.points) - proposal.log_densities)[1]
