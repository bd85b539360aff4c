"""CmdStan, through CmdStanPy."""

import shutil
import tempfile
from time import perf_counter

import cmdstanpy

from benchmarks.engines import BRIEF, CHAINS, DRAWS, Fit, cores_in_use
from benchmarks.models.stan_models import METRICS, program_path, with_sizes
from benchmarks.posteriors import POSTERIORS

# Programs that use a faster built-in function, which stanli lacks.
OWN_PROGRAMS = {"hmm": "hmm_marginal"}


def compile_model(name, data):
    # A fresh folder forces a build and keeps the executable out of the repository.
    folder = tempfile.mkdtemp()
    program = shutil.copy(program_path(OWN_PROGRAMS.get(name, name)), folder)
    model = cmdstanpy.CmdStanModel(stan_file=program, stanc_options={"O1": True})
    data_file = f"{folder}/data.json"
    cmdstanpy.write_stan_json(data_file, with_sizes(data))

    def sample(setting, seed, brief=False):
        start = perf_counter()
        fit = model.sample(
            data_file,
            chains=CHAINS,
            parallel_chains=cores_in_use(),
            iter_warmup=BRIEF if brief else None,
            iter_sampling=BRIEF if brief else DRAWS,
            seed=seed,
            metric=METRICS[setting],
            save_warmup=True,  # The only way to count its steps.
            show_progress=False,
        )
        seconds = perf_counter() - start
        steps = fit.draws(inc_warmup=True)[..., fit.column_names.index("n_leapfrog__")].sum()
        draws = {site: _by_chain(fit.stan_variable(site)) for site in POSTERIORS[name].sites}
        divergences = fit.draws()[..., fit.column_names.index("divergent__")].sum()
        return Fit(seconds, int(steps), int(divergences), draws)

    return sample


def _by_chain(draws):
    return draws.reshape(CHAINS, -1, *draws.shape[1:])
