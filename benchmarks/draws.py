"""Time draws through `qx.jit` beside NumPy, PyTorch and JAX, all on one core.

    python -m benchmarks.draws [--torch PYTHON] [--dtype float32] [NAME ...]

PyTorch runs in a process of its own, so `PYTHON` may belong to another environment. Every library
gets the concentrations at run time, in the form that it is fastest with.
"""

import argparse
import json
import os
import subprocess
from collections.abc import Callable
from timeit import Timer

import numpy as np

# The family and its concentrations. One Dirichlet draw counts as an element for each of its parts.
CASES = {
    "Gamma(0.001)": ("Gamma", [0.001]),
    "Gamma(0.5)": ("Gamma", [0.5]),
    "Gamma(1)": ("Gamma", [1.0]),
    "Gamma(1.1)": ("Gamma", [1.1]),
    "Gamma(2.5)": ("Gamma", [2.5]),
    "Gamma(1000)": ("Gamma", [1000.0]),
    "Beta(0.01, 0.01)": ("Beta", [0.01, 0.01]),
    "Beta(0.5, 3)": ("Beta", [0.5, 3.0]),
    "Beta(2, 5)": ("Beta", [2.0, 5.0]),
    "Beta(1000, 3000)": ("Beta", [1000.0, 3000.0]),
    "Dirichlet(10 x 0.01)": ("Dirichlet", [[0.01] * 10]),
    "Dirichlet(10 x 0.5)": ("Dirichlet", [[0.5] * 10]),
    "Dirichlet(1, ..., 10)": ("Dirichlet", [list(range(1, 11))]),
}
SIZES = (10, 1_000_000)


def _quincunx(family, parameters, count):
    import jax

    import quincunx as qx

    def draw(key, *parameters):
        return getattr(qx.distributions, family)(*parameters).sample(key, (count,))

    compiled, key = qx.jit(draw, backend="native"), np.array(jax.random.PRNGKey(0))
    return lambda: compiled(key, *parameters)


def _jax(family, parameters, count):
    import jax

    sampler, dtype = getattr(jax.random, family.lower()), parameters[0].dtype
    compiled = jax.jit(lambda key, *parameters: sampler(key, *parameters, (count,), dtype))
    on_device = jax.device_put([jax.random.key(0), *parameters])
    return lambda: compiled(*on_device).block_until_ready()


def _numpy(family, parameters, count):
    generator, plain = np.random.default_rng(0), [x.tolist() for x in parameters]
    if family == "Gamma":
        return lambda: generator.standard_gamma(*plain, count, parameters[0].dtype)
    sampler = getattr(generator, family.lower())  # These have no float32 form.
    return lambda: sampler(*plain, count)


def _torch(family, parameters, count):
    import torch

    torch.set_num_threads(1)
    rate = [1.0] if family == "Gamma" else []
    distribution = getattr(torch.distributions, family)(*map(torch.tensor, parameters), *rate)
    return lambda: distribution.sample((count,))


LIBRARIES = {"Quincunx": _quincunx, "NumPy": _numpy, "JAX": _jax, "PyTorch": _torch}


def _microseconds(library: str, name: str, size: int, dtype: str) -> float:
    family, concentrations = CASES[name]
    parameters = [np.array(values, dtype) for values in concentrations]
    return 1e6 * _best_time(LIBRARIES[library](family, parameters, size // parameters[0].size))


def _best_time(call: Callable[[], object]) -> float:
    call()
    timer = Timer(call)
    once = timer.timeit(1)
    number = max(1, int(0.002 / once))
    return min(timer.repeat(int(np.clip(0.3 / once, 1, 25)), number)) / number


def _column(library: str, names: list[str], dtype: str) -> list[float]:
    return [_microseconds(library, name, size, dtype) for size in SIZES for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases that start with one of these")
    parser.add_argument("--torch", metavar="PYTHON", help="an interpreter that has PyTorch")
    parser.add_argument("--dtype", choices=("float64", "float32"), default="float64")
    parser.add_argument("--only", choices=LIBRARIES, help="print one library's times as JSON")
    options = parser.parse_args()
    names = [name for name in CASES if name.startswith(tuple(options.names) or "")]

    # Before JAX is imported, which sizes its pool of threads by the cores that it may use.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["JAX_ENABLE_X64"] = str(options.dtype == "float64")
    if options.only:
        print(json.dumps(_column(options.only, names, options.dtype)))
        return

    times = {name: _column(name, names, options.dtype) for name in LIBRARIES if name != "PyTorch"}
    if options.torch:
        arguments = ["--only", "PyTorch", "--dtype", options.dtype, *options.names]
        command = [options.torch, "-m", "benchmarks.draws", *arguments]
        times["PyTorch"] = json.loads(subprocess.check_output(command))

    print(f"Microseconds in {options.dtype}, and the fastest other's time over Quincunx's.\n")
    print(f"| Draws | Elements | {' | '.join(times)} | Ratio |")
    print(f"| --- |{' ---: |' * (len(times) + 2)}")
    rows = ((name, size) for size in SIZES for name in names)
    for (name, size), (ours, *others) in zip(rows, zip(*times.values()), strict=True):
        cells = " | ".join(f"{time:,.1f}" for time in (ours, *others))
        print(f"| {name} | {size:,} | {cells} | {min(others) / ours:.2f} |")


if __name__ == "__main__":
    main()
