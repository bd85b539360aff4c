"""CmdStan's runs, through CmdStanPy."""

import logging
import shutil
import tempfile
from functools import cache, partial

import cmdstanpy

from benchmarks.approximations.problems import ADVI_STEPS
from benchmarks.engines import DRAWS
from benchmarks.models.stan_models import program_path, with_sizes
from benchmarks.processes import REPOSITORY

PROGRAMS = REPOSITORY / "build" / "stan"  # Kept between runs.

_data_files = {}  # By case. Writing a large one takes seconds.


@cache
def program_of(model):
    """CmdStanPy builds it only if the source is newer."""
    cmdstanpy.utils.get_logger().setLevel(logging.CRITICAL)
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    source = shutil.copy2(program_path(model), PROGRAMS)
    return cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})


def ladders(problem, data):
    case = problem.case
    if case.batch_size:  # It has no minibatches.
        return []
    if case not in _data_files:
        _data_files[case] = f"{tempfile.mkdtemp()}/data.json"
        cmdstanpy.write_stan_json(_data_files[case], with_sizes(data))
    program, file = program_of(case.model), _data_files[case]

    def advi(steps, seed):
        options = {"iter": steps, "eval_elbo": steps, "tol_rel_obj": 1e-12}
        options["algorithm"] = "fullrank" if case.full_rank else "meanfield"
        fit = program.variational(file, seed=seed, draws=DRAWS, require_converged=False, **options)
        return partial(fit.stan_variable, mean=False)

    if problem.method == "advi":
        return [[partial(advi, steps) for steps in ADVI_STEPS]]
    call = {
        "optimize": partial(program.optimize, require_converged=False),
        "laplace": partial(program.laplace_sample, draws=DRAWS),
        "pathfinder": partial(program.pathfinder, draws=DRAWS),
    }[problem.method]
    return [[lambda seed: call(file, seed=seed).stan_variable]]
