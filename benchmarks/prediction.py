"""`predict` and the pointwise log likelihood beside NumPyro and CmdStan.

Run `python -m benchmarks.prediction` in the peers' environment, with nothing else running.

Each engine has a process of its own with empty caches. It first handles another small model, and
traces this one, as it would have in a fit. All get the same 4 x 1,000 draws of a hierarchical
regression, in float64, and return one array. A later call's time is the least of several.

NumPyro's whole call is under `jax.jit`. The quickest way counts: with its `vmap` or its loop, and
for the likelihood with the data as arguments or as constants. Its like in Quincunx is a call on a
`LogDensity`, since neither traces the model again, as a call on the model does. CmdStan's time is
that of `generate_quantities` on all cores, without reading its files. It is extrapolated from fewer
draws where there are many rows, and its first call includes building the program.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.models.stan_models import program_path, with_sizes
from benchmarks.processes import run_module
from benchmarks.report import cell
from benchmarks.startup import show

CHAINS, DRAWS = 4, 1000
FAMILIES = ("normal", "bernoulli", "poisson")
TASKS = ("predict", "log likelihood")
# The family, and the numbers of rows, predictors and groups.
CASES = [
    ("normal", 20, 1, 4),
    ("bernoulli", 200, 3, 10),
    ("poisson", 2000, 5, 50),
    ("normal", 5000, 25, 10),
    ("normal", 2000, 200, 10),
    ("bernoulli", 20_000, 5, 500),
    ("normal", 20_000, 2, 500),
]
WARM_UP = ("normal", 3, 2, 2)
MOST_STAN_VALUES = 2_000_000


def regression(library, family):
    dist = library.distributions

    def model(X, group, groups, y=None):
        spread = library.sample("spread", dist.HalfNormal(1.0))
        sigma = library.sample("sigma", dist.HalfNormal(1.0))
        with library.plate("group", groups):
            z = library.sample("z", dist.Normal(0.0, 1.0))
        with library.plate("predictor", X.shape[1]):
            beta = library.sample("beta", dist.Normal(0.0, 1.0))
        eta = (spread * z)[group] + X @ beta
        with library.plate("row", len(X)):
            if family == "normal":
                library.sample("y", dist.Normal(eta, sigma), obs=y)
            elif family == "bernoulli":
                library.sample("y", dist.Bernoulli(logits=eta), obs=y)
            else:
                library.sample("y", dist.Poisson(jnp.exp(eta)), obs=y)

    return model


def inputs(family, rows, predictors, groups):
    """The data, and draws with the chains end to end."""
    random, count = np.random.default_rng(0), CHAINS * DRAWS
    outcomes = random.normal(size=rows), random.integers(2, size=rows), random.poisson(2, rows)
    data = {
        "X": random.normal(size=(rows, predictors)),
        "group": random.integers(groups, size=rows),
        "groups": groups,
        "y": outcomes[FAMILIES.index(family)],
    }
    draws = {
        "spread": random.uniform(0.4, 0.6, count),
        "sigma": random.uniform(0.9, 1.1, count),
        "z": random.normal(size=(count, groups)),
        "beta": random.normal(0.3, 0.1, (count, predictors)),
    }
    return data, draws


def timed(call, seconds=0.3):
    """The first call's time, and the least of the later ones."""
    times = []
    while len(times) < 2 or sum(times[1:]) < seconds:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return times[0], min(times[1:])


def with_quincunx(task, family, data, draws):
    import quincunx as qx
    from quincunx.results.likelihood import pointwise_log_likelihood

    model = regression(qx, family)
    density = qx.log_density(model, data)  # As a fit would have made.
    draws = {name: x.reshape(CHAINS, DRAWS, *x.shape[1:]) for name, x in draws.items()}
    if task == "log likelihood":
        first, later = timed(lambda: pointwise_log_likelihood(density.flat, draws))
        return {"first": first, "later": later}
    first, traced = timed(lambda: qx.predict(model, data, draws, sites=["y"], seed=0))
    _, later = timed(lambda: qx.predict(density, None, draws, sites=["y"], seed=0))
    return {"first": first, "later": later, "traced": traced}


def with_numpyro(task, family, data, draws):
    import numpyro
    from numpyro.infer import Predictive, log_likelihood
    from numpyro.infer.util import log_density

    numpyro.enable_x64()
    model = partial(regression(numpyro, family), groups=data["groups"])
    data, draws = jax.device_put(({x: data[x] for x in ("X", "group", "y")}, draws))
    point, key = {name: x[0] for name, x in draws.items()}, jax.random.key(0)
    jax.eval_shape(lambda point: log_density(model, (), data, point)[0], point)

    def run(parallel, data, draws, key):
        if task == "log likelihood":
            return log_likelihood(model, draws, parallel=parallel, **data)["y"]
        predictive = Predictive(model, draws, return_sites=["y"], parallel=parallel)
        return predictive(key, data["X"], data["group"])["y"]

    ways = [partial(jax.jit(partial(run, parallel)), data) for parallel in (True, False)]
    if task == "log likelihood":  # XLA may then work out the terms of the data alone just once.
        ways += [jax.jit(partial(run, parallel, data)) for parallel in (True, False)]
    times = [timed(lambda way=way: way(draws, key).block_until_ready()) for way in ways]
    return dict(zip(("first", "later"), map(min, zip(*times))))


def stan_engine():
    import cmdstanpy

    folder = Path(tempfile.mkdtemp())
    start = perf_counter()
    source = shutil.copy(program_path("prediction"), folder)
    program = cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})
    building = perf_counter() - start
    data_file = folder / "data.json"

    def seconds_for(draws, count):
        files = [_as_stan_output(draws, count, folder / f"{x}.csv") for x in range(CHAINS)]
        command = [program.exe_file, "data", f"file={data_file}", "generate_quantities"]
        start = perf_counter()
        running = [
            subprocess.Popen([*command, f"fitted_params={x}", "output", f"file={x}.out.csv"])
            for x in files
        ]
        if {process.wait() for process in running} != {0}:
            raise RuntimeError("CmdStan failed.")
        return perf_counter() - start

    def with_stan(task, family, data, draws):
        options = {"family": FAMILIES.index(family), "predicts": int(task == "predict")}
        cmdstanpy.write_stan_json(str(data_file), with_sizes(data) | options)
        count = min(DRAWS, MOST_STAN_VALUES // (CHAINS * len(data["y"])))
        one, some = seconds_for(draws, 1), seconds_for(draws, count)
        later = one + (some - one) * (DRAWS - 1) / (count - 1)
        return {"first": building + later, "later": later}

    return with_stan


def _as_stan_output(draws, count, path):
    names = ["lp__"]
    for name, x in draws.items():
        names += [f"{name}.{at + 1}" for at in range(x.shape[1])] if x.ndim > 1 else [name]
    table = np.column_stack([np.zeros(count), *(x[:count] for x in draws.values())])
    np.savetxt(path, table, "%.8g", ",", header=",".join(names), comments="")
    return path


def work(engine, output):
    measure = {"quincunx": with_quincunx, "numpyro": with_numpyro}.get(engine) or stan_engine()

    def times_of(task, case):
        np.ones((CHAINS * DRAWS, case[1]))  # A virtual machine is slow to touch memory at first.
        return measure(task, case[0], *inputs(*case))

    times = {task: [times_of(task, case) for case in (WARM_UP, *CASES)][1:] for task in TASKS}
    output.write_text(json.dumps(times))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prediction", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=("numpyro", "cmdstan"))
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options.worker[0], Path(options.worker[1]))
        return
    peers, times = ["numpyro", "cmdstan"] if options.peers is None else options.peers, {}
    for engine in ("quincunx", *peers):
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "times.json")
            run_module("benchmarks.prediction", Path(scratch), "--worker", engine, output)
            times[engine] = json.loads(output.read_text())
    for task in TASKS:
        for call in ("first", "later"):
            print(f"\n## Milliseconds for {task}, {call} call\n")
            compare({engine: own[task] for engine, own in times.items()}, call)


def compare(times, call):
    is_traced = call == "later" and "traced" in times["quincunx"][0]
    rows = []
    for (family, count, predictors, _), ours, *peers in zip(CASES, *times.values()):
        best = min((x[call] for x in peers), default=None)
        figures = [1000 * x[call] for x in (ours, *peers)] + [best and best / ours[call]]
        if is_traced:
            figures += [1000 * ours["traced"], best and best / ours["traced"]]
        rows.append([f"{family}, {count:,} x {predictors}", *map(cell, figures)])
    further = ["quincunx, tracing again", "Speed-up"] if is_traced else []
    show(["Rows x predictors", *times, "Speed-up", *further], rows)


if __name__ == "__main__":
    main()
