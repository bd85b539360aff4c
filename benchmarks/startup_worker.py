"""The child processes of `startup.py`. Each imports JAX, and then only its own engine."""

import importlib
import json
import resource
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np

from benchmarks.engines import CHAINS, DRAWS
from benchmarks.posteriors import load

OURS, PLAIN, WHOLE = "Quincunx", "NumPyro", "NumPyro, compiled whole"
REFITS = 500
_REFITS_TO_SETTLE = 50


class Quincunx:
    def __init__(self):
        self.library = importlib.import_module("quincunx")
        self.models = importlib.import_module("benchmarks.models.quincunx_models").MODELS

    def fit(self, model, data, chains=CHAINS, draws=DRAWS, warmup=None):
        options = {} if warmup is None else {"warmup": warmup}
        self.library.mcmc(
            model, data, chains=chains, draws=draws, seed=0, progress=False, **options
        )


class NumPyro:
    def __init__(self, *, whole=False):
        """`whole` compiles the search for a start too, which otherwise runs op by op."""
        self._is_whole = whole
        self.library = importlib.import_module("numpyro")
        self.models = importlib.import_module("benchmarks.models.numpyro_models").MODELS
        self.library.set_platform("cpu")
        self.library.set_host_device_count(CHAINS)
        self.library.enable_x64()

    def fit(self, model, data, chains=CHAINS, draws=DRAWS, warmup=1000):
        def run(seed, chains):
            infer = self.library.infer
            lengths = {"num_warmup": warmup, "num_samples": draws, "num_chains": chains}
            mcmc = infer.MCMC(infer.NUTS(model), **lengths, progress_bar=False)
            mcmc.run(jax.random.key(seed), **data)
            return mcmc.get_samples()

        if self._is_whole:
            jax.block_until_ready(jax.pmap(partial(run, chains=1))(np.arange(chains)))
        else:
            jax.block_until_ready(run(0, chains))


ENGINES = {OURS: Quincunx, PLAIN: NumPyro, WHOLE: partial(NumPyro, whole=True)}


def first_fit(engine, folder, posterior):
    """The time at which the draws were ready."""
    engine.fit(engine.models[posterior], load(posterior, folder))
    return time.time()


def edits(engine, folder, *posteriors):
    """By posterior, the seconds to the first draw of an edited model, after one of the original."""
    seconds = {}
    for posterior in posteriors:
        model, data = engine.models[posterior], load(posterior, folder)
        for version in (model, _edited(model, engine.library)):
            start = time.perf_counter()
            engine.fit(version, data, chains=1, draws=1, warmup=0)
            seconds[posterior] = time.perf_counter() - start
    return seconds


def refits(engine, folder, posterior):
    """Short fits to new data: the median seconds, the programs compiled, and the MiB gained."""
    from quincunx.compiler.cache import folder as cache_folder

    data, generator = load(posterior, folder), np.random.default_rng(0)
    seconds, programs, peaks = [], [], []
    for _ in range(_REFITS_TO_SETTLE + REFITS):
        new = {name: _jittered(value, generator) for name, value in data.items()}
        start = time.perf_counter()
        engine.fit(engine.models[posterior], new, chains=1, draws=1, warmup=0)
        seconds.append(time.perf_counter() - start)
        programs.append(len(list(cache_folder().iterdir())))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10)
    growth = peaks[-1] - peaks[_REFITS_TO_SETTLE]
    return statistics.median(seconds), programs[-1] - programs[0], growth


def _edited(model, library):
    """One more parameter, so that all code but the sampler's has to be made again."""

    def edited(**data):
        model(**data)
        library.sample("added", library.distributions.LogNormal(0.0, 1.0))

    return edited


def _jittered(value, generator):
    is_measured = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return value * generator.uniform(0.99, 1.01, value.shape) if is_measured else value


if __name__ == "__main__":
    output, command, name, *arguments = sys.argv[1:]
    measure = {"first_fit": first_fit, "edits": edits, "refits": refits}[command]
    Path(output).write_text(json.dumps(measure(ENGINES[name](), *arguments)))
