"""Modes and approximations beside CmdStan's and NumPyro's. Run it in the peers' environment.

    python -m benchmarks.approximations PATH/TO/posteriordb [--cases ...] [--methods ...]

Every engine has its defaults and all cores, returns 1,000 draws, and computes their importance
weights. Compiling is not timed. Figures are medians over three seeds, or one if a fit is long.
CmdStan's time includes its process and its files. Quincunx is timed on a `LogDensity`, and again
"with tracing" from the model and its data. NumPyro has no Pathfinder, and runs once with its own
BFGS and once with SciPy's L-BFGS-B.

A mode's error is its log density's shortfall from the best engine's. An approximation has two:
those of its means, in standard deviations, and of the logarithms of its standard deviations. Each
is a root mean square over the parameters, against a run of NUTS.
"""

import argparse
import logging
import shutil
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from time import perf_counter
from typing import NamedTuple

import numpy as np

from benchmarks import scaling
from benchmarks.engines import DRAWS, cores_in_use
from benchmarks.plan import SEEDS
from benchmarks.posteriors import POSTERIORS, load

METHODS = ("optimize", "laplace", "pathfinder")
LONG_FIT = 2.0  # Seconds. After a fit that is longer, the other seeds are left out.
MOST_FOR_BFGS = 200  # Parameters. NumPyro's own optimiser takes time in their cube.
SLIGHT_ERROR = 0.05


class Case(NamedTuple):
    model: str
    simulated: scaling.Case | None = None
    without: tuple[str, ...] = ()  # Methods.

    def data(self, folder):
        return scaling.simulate(self.simulated) if self.simulated else load(self.model, folder)


CASES = {
    "wells": Case("wells"),
    "diamonds": Case("diamonds"),
    "radon": Case("radon"),
    "100,000 rows": Case("wells", scaling.Case("logistic", 100_000, 20)),
    "1,000 groups": Case("radon", scaling.Case("hierarchical", 20_000, 1000)),
}


class Result(NamedTuple):
    seconds: float
    values: dict[str, np.ndarray]  # By site: the mode, or draws along the first axis.


def _quincunx(model, data, method, *, traces=False):
    import quincunx as qx
    from benchmarks.models.quincunx_models import MODELS

    arguments = (MODELS[model], data) if traces else (qx.log_density(MODELS[model], data),)

    def run(seed):
        if method == "optimize":
            return qx.optimize(*arguments, seed=seed, progress=False).__getitem__
        fit = qx.approximate(*arguments, method=method, draws=DRAWS, seed=seed, progress=False)
        return lambda site: fit[site][0]

    run(0)
    return run


@cache
def stan_program(model):
    import cmdstanpy

    from benchmarks.models.stan_models import program_path

    cmdstanpy.utils.get_logger().setLevel(logging.ERROR)
    program = shutil.copy(program_path(model), tempfile.mkdtemp())
    return cmdstanpy.CmdStanModel(stan_file=program, stanc_options={"O1": True})


def _cmdstan(model, data, method):
    import cmdstanpy

    from benchmarks.models.stan_models import with_sizes

    program, file = stan_program(model), f"{tempfile.mkdtemp()}/data.json"
    cmdstanpy.write_stan_json(file, with_sizes(data))
    calls = {
        "optimize": partial(program.optimize, require_converged=False),
        "laplace": partial(program.laplace_sample, draws=DRAWS),
        "pathfinder": partial(program.pathfinder, draws=DRAWS),
    }
    return lambda seed: calls[method](file, seed=seed).stan_variable


def _numpyro(model, data, method, *, with_scipy=False):
    """Whole programs are compiled ahead of time, which NumPyro's own calls would do every time."""
    import jax
    import numpyro
    from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_uniform
    from numpyro.infer.util import initialize_model
    from scipy.optimize import minimize

    from benchmarks.models.numpyro_models import MODELS

    if method == "pathfinder":
        return None
    numpyro.enable_x64()
    bound = partial(MODELS[model], **data)
    kind = autoguide.AutoDelta if method == "optimize" else autoguide.AutoLaplaceApproximation
    guide = kind(bound, init_loc_fn=init_to_uniform)
    svi = SVI(bound, guide, numpyro.optim.Minimize(), Trace_ELBO())
    state = svi.init(jax.random.key(0))
    start, unravel = jax.flatten_util.ravel_pytree(svi.optim.get_params(state.optim_state))
    if len(start) > MOST_FOR_BFGS and not with_scipy:
        return None
    potential = initialize_model(jax.random.key(0), bound).potential_fn

    def state_at(x):
        return state._replace(optim_state=svi.optim.init(unravel(x)))

    loss_and_gradient = jax.jit(jax.value_and_grad(lambda x: svi.evaluate(state_at(x))))

    @jax.jit
    def finish(x, seed):
        found = state_at(x) if with_scipy else svi.update(state_at(x))[0]
        if method == "optimize":
            return guide.median(svi.get_params(found)), None
        normal = guide.get_posterior(svi.get_params(found))
        points = normal.sample(jax.random.key(seed), (DRAWS,))
        energies = jax.lax.map(lambda x: potential(guide._unpack_latent(x)), points, batch_size=8)
        draws = guide._unpack_and_constrain(points, svi.get_params(found))
        return draws, -energies - normal.log_prob(points)

    def run(seed):
        x = np.random.default_rng(seed).uniform(-2, 2, len(start))
        if with_scipy:
            x = minimize(loss_and_gradient, x, jac=True, method="L-BFGS-B").x
        return jax.block_until_ready(finish(x, seed))[0].__getitem__

    run(0)
    return run


# Each takes a model's name, its data and a method. It returns None if it lacks the method, or a
# function from a seed to a function from a site's name to its values.
ENGINES = {
    "Quincunx": _quincunx,
    "with tracing": partial(_quincunx, traces=True),
    "CmdStan": _cmdstan,
    "NumPyro": _numpyro,
    "NumPyro with SciPy": partial(_numpyro, with_scipy=True),
}
PEERS = ("CmdStan", "NumPyro", "NumPyro with SciPy")


def _measure(engine, case, method, folder):
    warnings.simplefilter("ignore")
    results, run = [], ENGINES[engine](case.model, case.data(folder), method)
    for seed in SEEDS if run else ():
        began = perf_counter()
        try:
            read = run(seed)
        except RuntimeError:  # CmdStan gave up.
            continue
        seconds, sites = perf_counter() - began, POSTERIORS[case.model].parameters
        results.append(Result(seconds, {site: np.asarray(read(site)) for site in sites}))
        if seconds > LONG_FIT:
            break
    return results


@cache
def _reference(case, folder):
    import quincunx as qx
    from benchmarks.models.quincunx_models import MODELS

    draws = DRAWS if case.simulated else 10 * DRAWS
    fit = qx.mcmc(MODELS[case.model], case.data(folder), draws=draws, seed=0, progress=False)
    return moments({x: np.concatenate(fit[x]) for x in POSTERIORS[case.model].parameters})


def moments(draws):
    joined = np.column_stack([values.reshape(len(values), -1) for values in draws.values()])
    return joined.mean(axis=0), joined.std(axis=0)


def _log_joint(case, folder, values):
    import jax

    from benchmarks.models.quincunx_models import MODELS
    from quincunx import handlers

    with jax.enable_x64(True), handlers.trace() as sites, handlers.substitute(data=values):
        MODELS[case.model](**case.data(folder))
        return sum(float(x.log_prob().sum()) for x in sites.values() if x.distribution is not None)


def _errors(case, method, folder, results):
    """For each engine that has results."""
    if method == "optimize":
        heights = {
            engine: np.median([_log_joint(case, folder, x.values) for x in own])
            for engine, own in results.items()
        }
        return {engine: [max(heights.values()) - x] for engine, x in heights.items()}
    mean, sd = _reference(case, folder)

    def errors(result):
        own_mean, own_sd = moments(result.values)
        with np.errstate(divide="ignore"):
            return np.sqrt(np.mean(np.square([(own_mean - mean) / sd, np.log(own_sd / sd)]), 1))

    return {engine: np.median([*map(errors, own)], axis=0) for engine, own in results.items()}


def _row(method, times, errors, engines):
    """The ratio is to the fastest peer whose errors are under twice ours, or nearly so."""
    style = ".0e" if method == "optimize" else ".2f"
    for engine in engines:
        text = ", ".join(format(error, style) for error in errors.get(engine, ()))
        yield f"{times[engine]:,.1f} ({text})" if engine in times else "-"
    ours, peers = np.array(errors["Quincunx"]), [x for x in PEERS if x in times]
    equals = [x for x in peers if (errors[x] < 2 * ours + SLIGHT_ERROR).all()]
    ratio = min((times[x] for x in equals or peers), default=np.nan) / times["Quincunx"]
    yield f"{ratio:.1f}{'' if equals else ', none as accurate'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a clone of posteriordb")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    engines = [x for x in ENGINES if x not in PEERS or x in options.peers]
    pools = {x: ProcessPoolExecutor(1, get_context("spawn")) for x in ("Quincunx", *PEERS[:2])}
    pools |= {"with tracing": pools["Quincunx"], "NumPyro with SciPy": pools["NumPyro"]}

    print(f"Milliseconds on {cores_in_use()} cores (errors), and the best peer's time over ours.\n")
    print(f"| Method | Case | {' | '.join(engines)} | Ratio |")
    print(f"| --- | --- |{' ---: |' * (len(engines) + 1)}")
    for method in options.methods:
        for name in (x for x in options.cases if method not in CASES[x].without):
            arguments = CASES[name], method, options.folder
            results = {x: pools[x].submit(_measure, x, *arguments).result() for x in engines}
            results = {engine: own for engine, own in results.items() if own}
            times = {x: 1e3 * np.median([one.seconds for one in own]) for x, own in results.items()}
            cells = _row(method, times, _errors(*arguments, results), engines)
            print(f"| {method} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
