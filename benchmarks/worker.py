"""The child process, which loads one engine and fits one posterior."""

import importlib
import pickle
import sys
import time
from pathlib import Path

from benchmarks.plan import LONG_FIT, OURS, SEEDS
from benchmarks.posteriors import POSTERIORS, load


def main(engine, posterior, folder, output, *settings):
    """Write each fit to `output/setting/seed` as it ends, since the process may be stopped."""
    adapter = importlib.import_module(f"benchmarks.engines.{engine}_engine")
    model = posterior if engine == OURS else POSTERIORS[posterior].same_as or posterior
    sample = adapter.compile_model(model, load(posterior, folder))
    for setting in settings:
        Path(output, setting).mkdir()
        sample(setting, seed=0, brief=True)
        time.sleep(0.3)  # A BLAS that has just been loaded keeps every core busy for a moment.
        for seed in SEEDS:
            fit = sample(setting, seed)
            unfinished = Path(output, "unfinished")
            unfinished.write_bytes(pickle.dumps(fit))
            unfinished.rename(Path(output, setting, str(seed)))
            if fit.seconds > LONG_FIT:
                break


if __name__ == "__main__":
    main(*sys.argv[1:])
