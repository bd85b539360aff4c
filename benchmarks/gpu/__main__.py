"""The GPU tests and benchmark, in under eight minutes: `python -m benchmarks.gpu POSTERIORDB`.

Each job has a process and a time limit of its own, and what it leaves goes to the later ones. A fit
is timed once, after compiling, from the start of warm-up until its constrained draws are on the
host. ESS is the least bulk ESS of any parameter, and R-hat the largest split one, for all samplers.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax

from benchmarks.gpu.problems import SIZES
from benchmarks.gpu.samplers import OURS, SAMPLERS
from benchmarks.processes import WorkerError, run_module
from benchmarks.report import cell
from benchmarks.scores import load_reference, mismatch

TARGET = 2.0


class Jobs:
    """Runs so many, all within the `seconds`. Each may take a few shares of the time left."""

    def __init__(self, count: int, seconds: float, scratch: Path) -> None:
        self._count, self._deadline, self._scratch = count, time.monotonic() + seconds, scratch
        self.failures: list[str] = []

    def run(self, label: str, module: str, *arguments: str | Path, shares: float = 2.0) -> str:
        """Why it did not end, or else nothing."""
        left = max(self._deadline - time.monotonic(), 0.0)
        limit = left * min(shares / (self._count + 1), 1.0)
        self._count -= 1
        print(f"{label}: up to {limit:.0f} s", file=sys.stderr)
        try:
            run_module(module, self._scratch, *arguments, time_limit=limit)
        except subprocess.TimeoutExpired:
            return f"out of time at {limit:.0f} s"
        except WorkerError as error:
            self.failures.append(f"{label} failed:\n{error}")
            return "failed"
        return ""

    def measure(self, label: str, module: str, *arguments: str | Path) -> tuple[dict, str]:
        """Whatever figures it wrote, and any excuse."""
        output = self._scratch / f"{self._count}.json"
        excuse = self.run(label, module, output, *arguments)
        return json.loads(output.read_text() or "{}") if output.exists() else {}, excuse


def table(heading: list[str], rows: list[list[str]]) -> str:
    padded = [row + [""] * (len(heading) - len(row)) for row in rows]
    lines = [heading, ["---"] * len(heading), *padded]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def gradient_table(figures: dict, excuse: str) -> str:
    rows = []
    for name, x in figures.get("gradients", {}).items():
        rate = x["bytes"] / x["seconds"]
        cells = 1e6 * x["seconds"], rate / 1e9, 100 * rate / figures["bandwidth"]
        rows.append([name, f"{x['chains']:,}", *map(cell, cells)])
    share = f"% of the measured {cell(figures['bandwidth'] / 1e9)} GB/s" if figures else "%"
    heading = ["Gradient", "Chains", "Microseconds", "Least bytes, in GB/s", share]
    return table(heading, rows + [[excuse]] * bool(excuse))


def fit_rows(name: str, fits: dict[str, tuple[dict, str]], reference: dict | None) -> list[list]:
    rates = {sampler: x["ess"] / x["seconds"] for sampler, (x, _) in fits.items() if x}
    rows = []
    for sampler, (x, excuse) in fits.items():
        if not x:
            rows.append([name, sampler, excuse])
            continue
        cells = map(cell, (rates[sampler], x["ess"], x["seconds"], x["compiling"]))
        means = (mismatch(x["moments"], reference) or "agree") if reference else "-"
        rows.append([name, sampler, *cells, f"{x['r_hat']:.3f}", f"{x['divergences']:,}", means])
    peers = [rate for sampler, rate in rates.items() if sampler != OURS]
    if OURS in rates and any(peers):
        rival = "the better peer" if len(rates) == len(fits) else "the only peer that ended"
        rows.append([name, f"{OURS} / {rival} (target {TARGET:g})", cell(rates[OURS] / max(peers))])
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("posteriordb", type=lambda path: Path(path).resolve())
    parser.add_argument("--precision", choices=["float64", "float32"], default="float64")
    parser.add_argument("--seconds", type=float, default=460.0, help="for all the jobs")
    parser.add_argument("--tiny", action="store_true", help="only try the command, on any device")
    options = parser.parse_args()

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share the card.
    device = jax.devices()[0]
    if device.platform != "gpu" and not options.tiny:
        parser.error('JAX has no GPU. Install it with pip install "jax[cuda12]", or pass --tiny.')
    size = "tiny" if options.tiny else "full"
    problems, shared = SIZES[size], (options.posteriordb, size, options.precision)

    with tempfile.TemporaryDirectory() as scratch:
        jobs = Jobs(2 + len(problems) * len(SAMPLERS), options.seconds, Path(scratch))
        workers = str(min(os.cpu_count() or 1, 6) * (device.platform == "gpu"))
        tests = jobs.run("Tests", "pytest", "tests/gpu", "-k", "on_gpu", "-n", workers, shares=3.0)
        gradients = jobs.measure("Gradients", "benchmarks.gpu.gradients", *shared)
        fits: dict[str, dict] = {name: {} for name in problems}
        # Those that are likely to take longest come last.
        order = [(name, OURS) for name in problems]
        order += [(name, peer) for name in problems for peer in SAMPLERS if peer != OURS]
        for name, sampler in order:
            label, module = f"{sampler} on {name}", "benchmarks.gpu.fits"
            fits[name][sampler] = jobs.measure(label, module, *shared, name, sampler)

    rows, failures = [], jobs.failures
    for name, problem in problems.items():
        reference = None if problem.rows else load_reference(problem.model, options.posteriordb)
        ours, excuse = fits[name][OURS]
        if problem.rows:  # Simulated data have no reference but the other NUTS.
            reference = fits[name]["NumPyro NUTS"][0].get("moments")
        if wrong := excuse or (
            reference and not options.tiny and mismatch(ours["moments"], reference)
        ):
            failures.append(f"{OURS} on {name}: {wrong}")
        rows += fit_rows(name, fits[name], reference)

    verdict = tests or ("passed" if device.platform == "gpu" else "skipped, for want of a GPU")
    print(f"{device.device_kind}, JAX {jax.__version__}, {options.precision}, {size} sizes")
    print(f"\nGPU tests: {verdict}\n\n{gradient_table(*gradients)}")
    heading = ["Posterior", "Sampler", "ESS per second", "ESS", "Seconds", "Compiling", "R-hat"]
    print(table([*heading, "Divergences", "Means"], rows), *failures, sep="\n")
    return int(bool(failures or tests or gradients[1]))


if __name__ == "__main__":
    sys.exit(main())
