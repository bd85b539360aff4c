"""Compares random programs and their derivatives with JAX's. See docs/fuzzing.md."""

import argparse
import faulthandler
import gc
import multiprocessing
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.compiler.fuzzing.comparison import check, setting_for
from tests.compiler.fuzzing.programs import generate

PROGRAMS_PER_WORKER = 500  # JAX's caches grow.
PATIENCE_SECONDS = 600


def prepare_worker():
    faulthandler.enable()
    gc.freeze()
    gc.set_threshold(100_000, 50, 100)


def outcome_of(seed):
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
    try:
        return check(seed)
    except Exception:
        traceback.print_exc()
        return "failed"


def outcomes(seeds):
    """Each seed and its outcome. A worker process takes the crashes."""
    pending, context = list(reversed(seeds)), multiprocessing.get_context("spawn")
    while pending:
        with ProcessPoolExecutor(1, context, prepare_worker) as worker:
            for _ in range(min(PROGRAMS_PER_WORKER, len(pending))):
                seed = pending.pop()
                try:
                    yield seed, worker.submit(outcome_of, seed).result()
                except BrokenProcessPool:
                    print(setting_for(seed), generate(seed), sep="\n", file=sys.stderr)
                    yield seed, "crashed"
                    break


def main():
    parser = argparse.ArgumentParser("python -m tests.compiler.fuzzing", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="the seed to stop before")
    options = parser.parse_args()
    if options.stop is None:
        print(generate(options.first))
    counts, bad = Counter(), []
    for seed, outcome in outcomes(range(options.first, options.stop or options.first + 1)):
        counts[f"{outcome} on {setting_for(seed).processor}"] += 1
        if outcome in ("failed", "crashed"):
            bad.append(seed)
            print(f"Seed {seed} {outcome}.", flush=True)
        if seed % 100 == 99:
            print(f"Done before seed {seed + 1}.", flush=True)
    print(*(f"{count} {outcome}" for outcome, count in sorted(counts.items())), sep="\n")
    print(f"Failed or crashed: {bad}")
    return bool(bad)


if __name__ == "__main__":
    # The worker finds functions by their module's name, and cannot import `__main__`.
    from tests.compiler.fuzzing.__main__ import main

    sys.exit(main())
