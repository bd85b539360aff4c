"""Starts the workers, so that no engine shares a process with another."""

import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.engines import Fit

REPOSITORY = Path(__file__).parent.parent

# These would hold OpenBLAS to kernels other than the best for the processor.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class WorkerError(Exception):
    """A worker failed. The message is the end of its output."""


def warm_caches(engine: str, scratch: Path) -> None:
    _run_worker(scratch, "warm", engine)


def fit_in_new_process(
    engine: str, posterior: str, settings: tuple[str, ...], folder: Path, scratch: Path
) -> tuple[float, dict[str, list[Fit]]]:
    """The seconds until the first setting's first draws, and every setting's timed fits."""
    output = scratch / f"{engine}-{posterior}.pickle"
    started_at = time.time()
    _run_worker(scratch, "fit", engine, posterior, folder.resolve(), output, *settings)
    first_draws_at, fits = pickle.loads(output.read_bytes())
    output.unlink()
    return first_draws_at - started_at, fits


def _run_worker(scratch: Path, *arguments: str | Path) -> None:
    run_module("benchmarks.worker", scratch, *arguments)


def run_module(module: str, scratch: Path, *arguments: str | Path) -> None:
    """In a new process, whose caches are in `scratch`."""
    finished = subprocess.run(
        [sys.executable, "-m", module, *arguments],
        cwd=REPOSITORY,
        env=_environment(scratch),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if finished.returncode != 0:
        last_lines = finished.stdout.splitlines()[-20:]
        raise WorkerError("\n".join([*last_lines, f"Exit status {finished.returncode}."]))


def _environment(scratch: Path) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in UNSET}
    # Caches of this run's own, so that no model has been compiled before.
    return inherited | {
        "QUINCUNX_CACHE_DIR": str(scratch / "quincunx"),
        "PYTENSOR_FLAGS": f"base_compiledir={scratch / 'pytensor'}",
        "TMPDIR": str(scratch),
    }
