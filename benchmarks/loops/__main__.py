"""Time loops beside JAX and PyTensor: `python -m benchmarks.loops [NAME ...]`.

Each figure is the least time of one compiled call from Python, in float64. A peer with several
ways to write or compile a case is credited with its fastest. Results are compared first.
"""

import os
import sys
import tempfile
from timeit import Timer

import jax
import numpy as np

from benchmarks.loops import in_jax, in_pytensor, in_quincunx
from benchmarks.loops.inputs import check_seating

ENGINES = {"Quincunx": in_quincunx, "JAX": in_jax, "PyTensor": in_pytensor}
STEPS = (100, 10_000)
CASES = {
    "restaurant_by_prefix": "Restaurant simulation, counting a prefix",
    "restaurant_by_counts": "Restaurant simulation, carrying the counts",
    "volatility": "Stochastic volatility, density and gradient",
    "smoother": "Gradient of a linear scalar scan",
    "growth": "Gradient of a rational scalar scan",
    "neuron": "Gradient of a scalar scan through tanh",
}


def main() -> None:
    print("Microseconds for one call.\n")
    print(f"| Case | Steps | {' | '.join(ENGINES)} | Faster peer / Quincunx |")
    print(f"| --- |{' ---: |' * (len(ENGINES) + 2)}")
    for case in sys.argv[1:] or CASES:
        for steps in STEPS:
            calls = [list(getattr(engine, case)(steps)) for engine in ENGINES.values()]
            _compare(case, [call() for ways in calls for call in ways])
            ours, *peers = times = _fastest(calls)
            cells = " | ".join(f"{seconds * 1e6:,.1f}" for seconds in times)
            print(f"| {CASES[case]} | {steps:,} | {cells} | {min(peers) / ours:.1f} |", flush=True)


def _compare(case: str, results: list) -> None:
    for result in results:
        if case.startswith("restaurant"):
            check_seating(np.asarray(result))
        else:
            for theirs, ours in zip(result, results[0], strict=True):
                np.testing.assert_allclose(theirs, ours, rtol=1e-7, atol=1e-7)


def _fastest(calls: list[list]) -> list[float]:
    """The engines take turns, so that a slow spell of the machine falls on all alike."""
    timers = [[Timer(call) for call in ways] for ways in calls]
    numbers = {timer: max(1, int(0.02 / timer.timeit(1))) for ways in timers for timer in ways}
    rounds = [
        [min(timer.timeit(numbers[timer]) / numbers[timer] for timer in ways) for ways in timers]
        for _ in range(7)
    ]
    return list(np.min(rounds, axis=0))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["QUINCUNX_CACHE_DIR"] = empty_cache
        main()
