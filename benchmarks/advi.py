"""ADVI beside CmdStan's and NumPyro's, at equal accuracy. Run it in the peers' environment.

    python -m benchmarks.advi PATH/TO/posteriordb [--cases ...]

Every engine returns 1,000 draws and computes importance weights. Compiling is not timed. The error
is the larger of two root mean squares over the parameters: of the means, in standard deviations,
and of the logarithms of the standard deviations. It is measured from the family's optimum, as
Quincunx finds it on all the rows with a fifth of the usual tolerance. The draws alone give 0.03.

Quincunx has its defaults. A peer gets three times as many steps until its error is at most 0.06,
and only that last run is timed, with the best of its settings. NumPyro's are Adam's first step
size, which falls to a thousandth, and whether to use minibatches. A time after ">" is that of a
run that was still not accurate.
"""

import argparse
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count, product
from multiprocessing import get_context
from time import perf_counter
from typing import NamedTuple

import numpy as np

from benchmarks import approximations, scaling
from benchmarks.approximations import Case
from benchmarks.engines import DRAWS, cores_in_use
from benchmarks.plan import SEEDS
from benchmarks.posteriors import POSTERIORS

ACCURATE = 0.06
FIRST_STEPS = 100
LEAST_PATIENCE, PATIENCE = 0.5, 2.0  # No run follows one of more seconds, and times ours, than so.
STEP_SIZES = (0.1, 0.02)
JUDGED_ON_MINIBATCHES = 250  # Draws that get an importance weight, as in Quincunx.


class Problem(NamedTuple):
    case: Case
    full_rank: bool = False
    batch_size: int | None = None


PROBLEMS = {
    "eight schools": Problem(Case("eight_schools")),
    **{x: Problem(approximations.CASES[x]) for x in ("wells", "radon")},
    **{f"{x}, full rank": Problem(approximations.CASES[x], True) for x in ("wells", "radon")},
    **{x: Problem(approximations.CASES[x]) for x in ("100,000 rows", "1,000 groups")},
    "1,000,000 rows, minibatches": Problem(
        Case("wells", scaling.Case("logistic", 1_000_000, 5)), batch_size=500
    ),
}


class Timing(NamedTuple):
    seconds: float
    error: float


def _quincunx(problem, data, **options):
    import quincunx as qx
    from benchmarks.models.quincunx_models import MODELS, flat
    from quincunx import distributions as dist

    def subsampled(X, switched):
        alpha = qx.sample("alpha", flat(dist.constraints.real))
        beta = qx.sample("beta", flat(dist.constraints.real, (X.shape[1],)))
        with qx.plate("household", len(X), subsample_size=problem.batch_size) as idx:
            qx.sample("switched", dist.Bernoulli(logits=alpha + X[idx] @ beta), obs=switched[idx])

    density = qx.log_density(subsampled if problem.batch_size else MODELS[problem.case.model], data)
    options = {"full_rank": problem.full_rank, "draws": DRAWS, "progress": False} | options

    def run(seed):
        fit = qx.approximate(density, method="advi", seed=seed, **options)
        return lambda site: fit[site][0]

    return run


def _cmdstan(problem, data):
    import cmdstanpy

    from benchmarks.models.stan_models import with_sizes

    if problem.batch_size:  # It has no minibatches.
        return []
    program, file = approximations.stan_program(problem.case.model), f"{tempfile.mkdtemp()}/d.json"
    cmdstanpy.write_stan_json(file, with_sizes(data))
    options = {"draws": DRAWS, "tol_rel_obj": 1e-12, "require_converged": False}
    options["algorithm"] = "fullrank" if problem.full_rank else "meanfield"

    def run(steps, seed):
        fit = program.variational(file, seed=seed, iter=steps, eval_elbo=steps, **options)
        return partial(fit.stan_variable, mean=False)

    return [run]


def _numpyro(problem, data):
    """One compiled program does the whole fit, for any number of steps and step size."""
    import jax
    import numpyro
    from numpyro.infer import SVI, Trace_ELBO, autoguide
    from numpyro.infer.util import initialize_model

    from benchmarks.models.numpyro_models import MODELS

    numpyro.enable_x64()
    whole = MODELS[problem.case.model]
    kind = autoguide.AutoMultivariateNormal if problem.full_rank else autoguide.AutoDiagonalNormal
    arrays = jax.device_put(data) if problem.batch_size else {}  # Others size plates by the data.

    def subsampled(X, switched):
        """NumPyro's own subsampling takes time in proportion to all the rows. Priors are flat."""
        idx = jax.random.randint(numpyro.prng_key(), (problem.batch_size,), 0, len(X))
        with numpyro.handlers.scale(scale=len(X) / len(idx)):
            whole(X[idx], switched[idx])

    def program_for(model):
        bound = partial(model, **({} if arrays else data))
        guide = kind(bound, init_loc_fn=numpyro.infer.init_to_feasible)
        start = SVI(bound, guide, numpyro.optim.Adam(1.0), Trace_ELBO()).init(key, **arrays)

        @jax.jit
        def fit(arrays, step_size, steps, seed):
            adam = numpyro.optim.Adam(lambda step: step_size * 1e-3 ** (step / steps))
            svi = SVI(bound, guide, adam, Trace_ELBO())
            svi.init(key, **arrays)
            state = start._replace(rng_key=jax.random.key(seed))
            state = jax.lax.fori_loop(0, steps, lambda _, x: svi.update(x, **arrays)[0], state)
            normal = guide.get_posterior(parameters := svi.get_params(state))
            points = normal.sample(state.rng_key, (DRAWS,))
            energy = potential_for(**(arrays or data))
            judged = points[:JUDGED_ON_MINIBATCHES] if arrays else points
            energies = jax.lax.map(lambda x: energy(guide._unpack_latent(x)), judged, batch_size=8)
            draws = jax.vmap(guide._unpack_latent)(points)
            return jax.vmap(constrain_for(**(arrays or data)))(draws), energies, parameters

        return fit

    def run(fit, step_size, steps, seed):
        return jax.block_until_ready(fit(arrays, step_size, steps, seed))[0].__getitem__

    key = jax.random.key(0)
    _, potential_for, constrain_for, _ = initialize_model(
        key, whole, model_kwargs=data, dynamic_args=True
    )
    programs = [program_for(x) for x in ([whole, subsampled] if problem.batch_size else [whole])]
    for program in programs:
        run(program, 0.1, 1, 0)
    return [partial(run, *setting) for setting in product(programs, STEP_SIZES)]


# Each returns a function for each setting, from steps and a seed to a reader of a site's draws.
PEERS = {"CmdStan": _cmdstan, "NumPyro": _numpyro}


def _moments(problem, read):
    sites = POSTERIORS[problem.case.model].parameters
    return approximations.moments({site: np.asarray(read(site)) for site in sites})


def _time(problem, optimum, run, seed):
    began = perf_counter()
    try:
        read = run(seed)
    except RuntimeError:  # CmdStan gave up.
        return Timing(perf_counter() - began, np.inf)
    seconds, (mean, sd) = perf_counter() - began, _moments(problem, read)
    errors = np.square([(mean - optimum[0]) / optimum[1], np.log(sd / optimum[1])])
    return Timing(seconds, np.nan_to_num(np.sqrt(errors.mean(axis=1).max()), nan=np.inf))


def _measure_quincunx(problem, folder):
    """The optimum's moments too."""
    warnings.simplefilter("ignore")
    data = problem.case.data(folder)
    draws = (3 if problem.case.simulated else 10) * DRAWS
    exact = _quincunx(problem._replace(batch_size=None), data, tolerance=0.002, draws=draws)
    optimum, run = _moments(problem, exact(0)), _quincunx(problem, data)
    run(0)
    return Timing(*np.median([_time(problem, optimum, run, x) for x in SEEDS], axis=0)), optimum


def _measure_peer(peer, problem, folder, optimum, patience):
    warnings.simplefilter("ignore")
    timings = []
    for run in PEERS[peer](problem, problem.case.data(folder)):
        for steps in (FIRST_STEPS * 3**power for power in count()):
            timing = _time(problem, optimum, partial(run, steps), SEEDS[0])
            if timing.error <= ACCURATE or timing.seconds > patience or steps > 10**7:
                break
        timings.append(timing)
    return min(timings, key=lambda x: (max(x.error, ACCURATE), x.seconds), default=None)


def _cell(timing):
    bound = "> " if timing and timing.error > ACCURATE else ""
    return f"{bound}{1e3 * timing.seconds:,.0f} ({timing.error:.2f})" if timing else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a clone of posteriordb")
    parser.add_argument("--cases", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    engines = ["Quincunx", *options.peers]
    pools = {x: ProcessPoolExecutor(1, get_context("spawn")) for x in engines}

    print(
        f"Milliseconds on {cores_in_use()} cores (error), and the faster peer's time over ours.\n"
    )
    print(f"| Case | {' | '.join(engines)} | Ratio |\n| --- |{' ---: |' * (len(engines) + 1)}")
    for name in options.cases:
        arguments = PROBLEMS[name], options.folder
        ours, optimum = pools["Quincunx"].submit(_measure_quincunx, *arguments).result()
        arguments += optimum, max(LEAST_PATIENCE, PATIENCE * ours.seconds)
        theirs = [pools[x].submit(_measure_peer, x, *arguments).result() for x in options.peers]
        ratio = "-"
        if best := min(filter(None, theirs), default=None):
            ratio = f"{'> ' if best.error > ACCURATE else ''}{best.seconds / ours.seconds:.1f}"
        print(f"| {name} | {' | '.join(map(_cell, [ours, *theirs]))} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
