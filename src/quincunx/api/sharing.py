"""`mcmc` with `shard_chains`: every process prepares the model, and the first leads the run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from quincunx.api.devices import Plan
from quincunx.api.launching import frame_of, programs_for, sampler_for, sizes_of
from quincunx.density.flat import FlatModel
from quincunx.density.starts import find_starts
from quincunx.errors import QuincunxError
from quincunx.mcmc.settings import layout_for
from quincunx.results.posterior import Posterior
from quincunx.sharding.chains import ChainHost, ShardedPrograms, ShardedRun, WalkerHost
from quincunx.sharding.services import Asking
from quincunx.sharding.team import Team, team


def with_sharded_chains(
    prepare: Callable[[], tuple[FlatModel, Plan]], sample: Callable[[FlatModel, Plan], Posterior]
) -> Posterior:
    flat, plan = team().together(prepare)
    compiled, options = plan.compiled, plan.options
    if team().size == 1 and not (options.vectorised and jax.local_device_count() > 1):
        return sample(flat, plan)
    _require_one_model(flat, plan, team())
    if options.vectorised:
        density, programs = team().together(partial(programs_for, compiled, options))
        service = Asking(team(), WalkerHost(programs, density))
        devices = team().gather(jax.local_device_count())
        plan = replace(plan, programs=ShardedPrograms(service, programs, devices))
    else:
        dim, held = sizes_of(compiled)
        sampler = team().together(partial(sampler_for, compiled, layout_for(dim, options, held)))
        service = Asking(team(), ChainHost(sampler, frame_of(compiled, options)))
        plan = replace(plan, threaded_run=partial(ShardedRun, service))
    fit = service.lead(partial(sample, flat, plan))
    fit.flat = flat
    return fit


def _require_one_model(flat: FlatModel, plan: Plan, team: Team) -> None:
    """By its values, since the data may have been prepared on processors that round differently."""
    compiled, options = plan.compiled, plan.options
    calls = team.gather({"dimension": flat.dim, "backend": compiled.backend, **vars(options)})
    for rank, call in enumerate(calls):
        for name in (name for name in call if call[name] != calls[0][name]):
            raise QuincunxError(
                f"Process 0 has {name}={calls[0][name]!r}, but process {rank} has {call[name]!r}. "
                "With shard_chains, all need the same model, data and options."
            )
    (start,), _ = team.together(partial(find_starts, flat, compiled, 1, np.random.default_rng(0)))
    point = team.broadcast(start.position)
    found = team.gather(np.append(*compiled.value_and_grad(point)))
    for rank, own in enumerate(found):
        if not np.allclose(own, found[0], rtol=1e-9, atol=1e-9 * np.abs(found[0]).max()):
            raise QuincunxError(
                f"At one point the log density is {found[0][0]:.12g} in process 0, but "
                f"{own[0]:.12g} in process {rank}, or its gradient differs. With shard_chains, all "
                "need the same model and data. If each has its own rows, use qx.shard_rows."
            )
