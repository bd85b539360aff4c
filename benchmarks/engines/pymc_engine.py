"""PyMC's own NUTS, with its defaults. `pm.sample` compiles on every call, and times the rest."""

import pymc as pm

from benchmarks.engines import CHAINS, DRAWS, Fit, cores_in_use
from benchmarks.models.pymc_models import MODELS
from benchmarks.posteriors import POSTERIORS

IS_ONE_FIT = True  # It needs no brief fit first, and each further seed would compile again.


def compile_model(name, data):
    with pm.Model() as model:
        MODELS[name](**data)

    def sample(setting, seed, brief=False):
        trace = pm.sample(
            DRAWS,
            chains=CHAINS,
            cores=cores_in_use(),
            random_seed=seed,
            model=model,
            nuts_sampler="pymc",
            progressbar=False,
            compute_convergence_checks=False,
            discard_tuned_samples=False,
        )
        kept, warm_up = trace["sample_stats"], trace["warmup_sample_stats"]
        steps = int(kept["n_steps"].sum() + warm_up["n_steps"].sum())
        draws = {site: trace["posterior"][site].to_numpy() for site in POSTERIORS[name].sites}
        return Fit(kept.attrs["sampling_time"], steps, int(kept["diverging"].sum()), draws)

    return sample
