"""`mcmc`: joins the density, the sampler and the results."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from quincunx.api.arguments import as_density, as_generator, check_progress
from quincunx.compiler.jit import Backend
from quincunx.density.gibbs.sweep import Sweep
from quincunx.density.log_density import (
    CompiledDensity,
    LogDensity,
    Vector,
    XlaFunction,
)
from quincunx.density.rejections import explain_rejections
from quincunx.density.starts import InitialValues, Start, find_starts, given_starts
from quincunx.mcmc.chain import Start as ChainStart
from quincunx.mcmc.driver import Run
from quincunx.mcmc.held import HeldStart
from quincunx.mcmc.samplers import NativeSampler, Sampler, XlaSampler
from quincunx.mcmc.settings import DEFAULT_TREE_DEPTH, Layout, Options
from quincunx.model.stack import Model
from quincunx.results.posterior import Posterior
from quincunx.results.problems import warn_of_problems

_samplers: WeakKeyDictionary[CompiledDensity, dict[Layout, Sampler]] = WeakKeyDictionary()


def mcmc(
    model_or_density: Model | LogDensity,
    data: Mapping[str, Any] | None = None,
    *,
    chains: int = 4,
    draws: int = 1000,
    seed: int | None = None,
    backend: Backend = "auto",
    progress: bool | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    target_accept: float | None = None,
    max_tree_depth: int = DEFAULT_TREE_DEPTH,
    initial_values: InitialValues | None = None,
) -> Posterior:
    """Draw from a model's posterior with the No-U-Turn sampler.

    Discrete latent sites are summed out, or else updated between its trajectories.

    Args:
        model_or_density: A model, or a `LogDensity`, which saves tracing and compiling again.
        data: The model's arguments by name.
        chains: Independent chains, run on as many threads as there are cores.
        draws: Draws kept from each chain.
        seed: Fixes the draws on one machine. By default each call differs.
        backend: "native", "xla", or "auto" for native unless it cannot compile the model.
        progress: Whether to show a bar. By default one shows on a terminal or in a notebook.
        warmup: Draws that each chain first spends on tuning, and discards. By default from 250 to
            1,024, by how soon the chains settle.
        thin: Trajectories for each draw that is kept. By default from 1 to 4, by how slowly the
            chains mix in warm-up.
        target_accept: The mean acceptance rate to tune for. Higher means smaller steps. By default
            it is 0.75 for a smooth posterior, and up to 0.98 for one that threatens divergences.
        max_tree_depth: A trajectory takes fewer than 2 ** max_tree_depth steps.
        initial_values: Every latent site's value by name, or a list of such for each chain.
    """
    options = Options(chains, draws, warmup, thin, target_accept, max_tree_depth)
    generator = as_generator(seed)
    check_progress(progress)
    density = as_density(model_or_density, data, backend)
    compiled = density.compiled(backend)

    def launch(count: int) -> tuple[list[Start], NDArray[np.uint64], int]:
        streams = generator.integers(2**64, size=count, dtype=np.uint64)
        if initial_values is None:
            starts, evaluations = find_starts(density.flat, compiled, count, generator)
        else:
            starts, evaluations = given_starts(density.flat, compiled, count, initial_values)
        return starts, streams, evaluations

    def launch_scouts(count: int) -> tuple[list[ChainStart], NDArray[np.uint64], int]:
        starts, streams, evaluations = launch(count)
        return _split(starts, None)[0], streams, evaluations

    starts, streams, evaluations = launch(chains)
    sites, sweep = compiled.empty_sites(chains, draws), compiled.sweep

    def as_points(rows: Vector) -> Vector:
        return rows if sweep is None else sweep.join(rows)

    def collect(chain: int, first: int, positions: Vector) -> None:
        rest = {name: values[chain, first:] for name, values in sites.items()}
        compiled.constrain_into(rest, as_points(positions), int(streams[chain]) + first)

    moving, held = _split(starts, sweep)
    frame = compiled.centring.as_written if compiled.centring else None
    scouts = launch_scouts if initial_values is None and frame is None else None
    run = Run(partial(_sampler, compiled), moving, streams, options, held, frame, scouts)
    kept = run.finish(collect, progress)
    rejected = list(map(as_points, kept.rejected_points))
    fit = Posterior(
        sites,
        kept.statistics,
        warmup=run.schedule.warmup,
        thin=kept.thin,
        backend=compiled.backend,
        labels=density.flat.labels,
        gradient_evaluations=evaluations + run.gradient_evaluations,
        rejections=explain_rejections(density.flat, rejected, compiled.backend),
        fallback_reason=density.fallback_reason if backend == "auto" else None,
        flat=density.flat,
    )
    warn_of_problems(fit)
    return fit


def _split(starts: list[Start], sweep: Sweep | None) -> tuple[list[ChainStart], list[HeldStart]]:
    """The part of each start that NUTS moves, and any that it holds still."""
    if sweep is None:
        return [start[:3] for start in starts], []
    moving, held = [], []
    for start in starts:
        position, vector = sweep.split(start.position, start.tuning)
        moving.append((position, start.log_density, sweep.split(start.gradient)[0]))
        held.append(HeldStart(vector, sweep.variables, sweep.cost))
    return moving, held


def _sampler(compiled: CompiledDensity, layout: Layout) -> Sampler:
    known = _samplers.setdefault(compiled, {})
    if layout not in known:
        sweep = compiled.sweep
        gradient, jump = (sweep.value_and_grad, sweep.jump) if sweep else (compiled.gradient, None)
        if compiled.centring:
            gradient = compiled.centring.as_written.value_and_grad
        if isinstance(gradient, XlaFunction):
            dim, held = (sweep.dim, sweep.held_size) if sweep else (compiled.dim, 0)
            known[layout] = XlaSampler(layout, gradient, dim, jump, held)
        else:
            known[layout] = NativeSampler(layout, gradient, jump)
    return known[layout]
