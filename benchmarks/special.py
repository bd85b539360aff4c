"""Time the incomplete beta and gamma functions beside SciPy and TensorFlow Probability on JAX.

`python -m benchmarks.special [NAME ...]` needs `tfp-nightly`. Everything runs on one core.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from time import perf_counter
from timeit import Timer

# Before any library sizes its pool of threads.
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import numpy as np
import scipy.special
from tensorflow_probability.substrates.jax import math as tfp

import quincunx as qx

_generator = np.random.default_rng(0)


def _shapes(low, high, *size):
    return np.exp(_generator.uniform(np.log(low), np.log(high), size))


def _beta(low, high):
    """Each element has its own shapes, and a point drawn from its own distribution."""

    def arguments(size):
        a, b = _shapes(low, high, 2, size)
        return a, b, np.clip(_generator.beta(a, b), 1e-100, 1 - 1e-15)

    return arguments


def _gamma(size):
    a = _shapes(0.5, 50, size)
    return a, _generator.gamma(a)


def _quantile(count):
    return lambda size: (*_shapes(0.5, 50, count, size), _generator.random(size))


# Each gives the function's name here and in SciPy, the peer on JAX, and its arguments for a size.
CASES = {
    "betainc": ("betainc", tfp.betainc, _beta(0.5, 50)),
    "betainc, shapes 1e-3 to 1e5": ("betainc", tfp.betainc, _beta(1e-3, 1e5)),
    "betaincinv": ("betaincinv", tfp.betaincinv, _quantile(2)),
    # TensorFlow Probability leaves this one to JAX.
    "gammainc": ("gammainc", jax.scipy.special.gammainc, _gamma),
    "gammaincinv": ("gammaincinv", tfp.igammainv, _quantile(1)),
}
SIZES = (10, 1_000_000)


def main() -> None:
    print("Microseconds on one core, in float64. The gradient is in every argument.\n")
    print("| Function | Elements | qx.jit | TFP | SciPy | Fastest peer / qx.jit | First call, s |")
    print(f"| --- |{' ---: |' * 6}")
    for name in sys.argv[1:] or CASES:
        function, on_jax, make_arguments = CASES[name]
        ours, in_scipy = getattr(qx.special, function), getattr(scipy.special, function)
        for size in SIZES:
            arguments = make_arguments(size)
            _report(name, arguments, ours, on_jax, in_scipy)
            _report(f"{name}, with gradient", arguments, *map(_with_gradient, (ours, on_jax)))


def _with_gradient(function: Callable) -> Callable:
    def value_and_gradient(*args):
        value, pull_back = jax.vjp(function, *args)
        return value, pull_back(jax.numpy.ones_like(value))

    return value_and_gradient


def _report(
    name: str, arguments: tuple, ours: Callable, on_jax: Callable, in_scipy: Callable | None = None
) -> None:
    native, theirs = qx.jit(ours, backend="native"), jax.jit(on_jax)
    on_device = jax.device_put(arguments)  # JAX is spared the copy.
    calls = [lambda: native(*arguments), lambda: jax.block_until_ready(theirs(*on_device))]
    calls += [lambda: in_scipy(*arguments)] if in_scipy else []
    results, firsts, times = zip(*map(_measure, calls))
    for mine, other in zip(*map(jax.tree.leaves, (results[0], results[-1])), strict=True):
        # This guards against timing the wrong thing. The peers are inexact at extreme shapes.
        assert np.isfinite(mine).all()
        assert np.isclose(mine, other, rtol=1e-6, atol=1e-12).mean() >= 0.9
    cells = [f"{time * 1e6:,.1f}" for time in times] + ["-"] * (3 - len(times))
    cells += [f"{min(times[1:]) / times[0]:.1f}", f"{firsts[0]:.2f}"]
    print(f"| {name} | {len(arguments[0]):,} | {' | '.join(cells)} |", flush=True)


def _measure(call: Callable[[], object]) -> tuple[object, float, float]:
    """The result, the time of the first call, and the best time of a later one."""
    start = perf_counter()
    result = call()
    first = perf_counter() - start
    timer = Timer(call)
    once = timer.timeit(1)
    if once > 2:
        return result, first, once
    number = max(1, int(0.02 / once))
    return result, first, min(timer.repeat(5, number)) / number


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache, jax.enable_x64(True):
        os.environ["QUINCUNX_CACHE_DIR"] = empty_cache
        main()
