"""`mcmc`: joins the density, the sampler and the results."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from quincunx.api.arguments import as_density, check_progress, check_seed, led_by_one_process
from quincunx.api.devices import Plan, make_plan
from quincunx.api.launching import new_run, stored_names
from quincunx.api.runs import Sampling, require_room
from quincunx.compiler.jit import Backend
from quincunx.compiler.routines import without_own_threads
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import LogDensity
from quincunx.density.starts import InitialValues
from quincunx.errors import QuincunxError
from quincunx.mcmc.settings import DEFAULT_TREE_DEPTH, Goal, Options, Precision
from quincunx.model.stack import Model
from quincunx.results.posterior import Posterior
from quincunx.tracebacks import entry_point


@entry_point
@led_by_one_process
def mcmc(
    model_or_density: Model | LogDensity,
    data: Mapping[str, Any] | None = None,
    *,
    chains: int = 4,
    draws: int = 1000,
    seed: int | None = None,
    backend: Backend = "auto",
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    sites: Collection[str] | None = None,
    target_ess: float | None = None,
    max_draws: int | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    target_accept: float | None = None,
    max_tree_depth: int = DEFAULT_TREE_DEPTH,
    initial_values: InitialValues | None = None,
    vectorised: bool | None = None,
    superchains: int | None = None,
    precision: Precision = "float64",
    shard_chains: bool = False,
) -> Posterior:
    """Draw from a model's posterior with the No-U-Turn sampler.

    Discrete latent sites are summed out, or else updated between its trajectories. Ctrl-C after
    warm-up returns the draws so far, marked as `interrupted`.

    Args:
        model_or_density: A model, or a `LogDensity`, which saves tracing and compiling again.
        data: The model's arguments by name.
        chains: They run on as many threads as there are cores, or are `vectorised`.
        draws: Draws kept from each chain.
        seed: Fixes the draws on one machine. By default each call differs.
        backend: "native", "xla", or "auto": native, unless it cannot compile the model or a GPU is
            likely to be faster.
        progress: Whether to show a bar. By default one shows on a terminal or in a notebook.
        checkpoint: A file that the run keeps itself in. The same call again goes on from there.
        sites: The names of the latent and deterministic sites to store. By default all.
        target_ess: Go on past `draws` until every stored scalar has this bulk and tail ESS.
        max_draws: Of each chain, in a run to a `target_ess`. By default 100,000.
        warmup: Draws that each chain first spends on tuning, and discards. By default from 250 to
            1,024, by how soon the chains settle.
        thin: Trajectories for each draw that is kept. By default from 1 to 4, by how slowly the
            chains mix in warm-up.
        target_accept: The mean acceptance rate to tune for. Higher means smaller steps. By default
            it is 0.75 for a smooth posterior, and up to 0.98 for one that threatens divergences.
        max_tree_depth: A trajectory takes fewer than 2 ** max_tree_depth steps.
        initial_values: Every latent site's value by name, or a list of such for each chain.
        vectorised: Whether all chains take their steps together on XLA, and share a short warm-up.
            By default they do on a GPU, and on XLA's CPU device from 64 chains on.
        superchains: How many starts the vectorised chains share, for nested R-hat. By default from
            8 to 16 for 64 chains or more, while fewer chains each have their own.
        precision: "float32" computes the density's large arrays in single precision, for
            vectorised chains. The fit says if that rounds too much.
        shard_chains: Whether to share the chains among all the processes that `connect` has
            joined, each of which must make this call, and vectorised ones among their devices too.
    """
    goal = Goal(draws, target_ess, max_draws)
    options = Options(
        chains, warmup, thin, target_accept, max_tree_depth, vectorised, superchains, precision
    )
    check_seed(seed)
    check_progress(progress)

    def prepare() -> tuple[FlatModel, Plan]:
        density = as_density(model_or_density, data, backend)
        return density.flat, make_plan(density, backend, options, initial_values)

    def sample(flat: FlatModel, plan: Plan) -> Posterior:
        options, compiled = plan.options, plan.compiled
        names = stored_names(flat, sites)
        require_room(compiled, names, options.chains, goal.draws, options.thin or 1)

        def launch(seed: int | None) -> Sampling:
            return Sampling(flat, plan, new_run(flat, plan, seed, initial_values, names))

        with without_own_threads():  # From the starts on, since BLAS rounds by its threads.
            if checkpoint is None:
                return launch(seed).reach(goal, progress)
            from quincunx.api.checkpoints import Checkpoint, identity_of  # HDF5 is slow to import.

            identity = identity_of(
                flat, options, initial_values, backend=compiled.backend, sites=names
            )
            return Checkpoint(checkpoint, identity, seed, launch).reach(goal, progress)

    if not shard_chains:
        return sample(*prepare())
    if isinstance(model_or_density, LogDensity) and model_or_density.compiled("auto").is_sharded:
        raise QuincunxError("This density's rows are sharded already. Leave shard_chains out.")
    from quincunx.api.sharing import with_sharded_chains

    return with_sharded_chains(prepare, sample)
