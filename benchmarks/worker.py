"""The child process, which loads one engine and fits one posterior.

Its start-up is timed, so it imports nothing that the engine does not need.
"""

import importlib
import pickle
import sys
import time

from benchmarks.plan import OURS
from benchmarks.posteriors import POSTERIORS, load

SEEDS = (1, 2, 3)


def fit(engine, posterior, folder, output, *settings):
    """Write the time at which the first draws were ready, and each setting's timed fits."""
    model = posterior if engine == OURS else POSTERIORS[posterior].same_as or posterior
    sample = _adapter(engine).compile_model(model, load(posterior, folder))
    sample(settings[0], seed=0)  # Absorbs whatever an engine leaves to its first call.
    first_draws_at = time.time()
    time.sleep(0.5)  # A BLAS that has just been loaded keeps every core busy for a moment.
    fits = {setting: [sample(setting, seed) for seed in SEEDS] for setting in settings}
    with open(output, "wb") as file:
        pickle.dump((first_draws_at, fits), file)


def warm(engine):
    adapter = _adapter(engine)
    if hasattr(adapter, "warm_cache"):
        adapter.warm_cache()


def _adapter(engine):
    return importlib.import_module(f"benchmarks.engines.{engine}_engine")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    {"fit": fit, "warm": warm}[command](*arguments)
