"""stanli, the Stan interpreter, in its fast mode."""

from functools import partial
from time import perf_counter

import numpy as np
import stanli

from benchmarks.engines import BRIEF, CHAINS, DRAWS, Fit, cores_in_use
from benchmarks.models.stan_models import METRICS, program_path, with_sizes
from benchmarks.posteriors import POSTERIORS


def compile_model(name, data):
    model = stanli.Model(stan_file=program_path(name), data=with_sizes(data), fast_math=True)

    def sample(setting, seed, brief=False):
        start = perf_counter()
        fit = model.sample(
            chains=CHAINS,
            parallel_chains=cores_in_use(),
            **({"warmup": BRIEF, "samples": BRIEF} if brief else {"samples": DRAWS}),
            seed=seed,
            metric=METRICS[setting],
            save_warmup=True,  # The only way to count its steps.
            refresh=0,
        )
        seconds = perf_counter() - start
        draws = {site: fit.draws(site)[:, -DRAWS:] for site in POSTERIORS[name].sites}
        divergences = fit["divergent__"].reshape(CHAINS, -1)[:, -DRAWS:].sum()
        return Fit(seconds, int(fit["n_leapfrog__"].sum()), int(divergences), draws)

    return sample


def compile_gradient(name, data):
    model = stanli.Model(stan_file=program_path(name), data=with_sizes(data), fast_math=True)
    return partial(model.log_prob_grad, np.full(model.n_unconstrained, 0.01))
