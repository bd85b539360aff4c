"""Starts the workers, so that no engine shares a process with another."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engines import Fit

REPOSITORY = Path(__file__).parent.parent

# These would hold OpenBLAS to kernels other than the best for the processor.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class WorkerError(Exception):
    """A worker failed. The message is the end of its output."""


@dataclass(frozen=True)
class Outcome:
    fits: dict[str, list[Fit]]  # Those that finished, for each setting that was begun.
    is_out_of_time: bool


def fit_in_new_process(
    engine: str,
    posterior: str,
    settings: tuple[str, ...],
    folder: Path,
    scratch: Path,
    time_limit: float,
) -> Outcome:
    with tempfile.TemporaryDirectory(dir=scratch) as output:
        arguments = (engine, posterior, folder.resolve(), output, *settings)
        try:
            run_module("benchmarks.worker", scratch, *arguments, time_limit=time_limit)
            is_out_of_time = False
        except subprocess.TimeoutExpired:
            is_out_of_time = True
        fits = {
            setting: [pickle.loads(x.read_bytes()) for x in Path(output, setting).iterdir()]
            for setting in settings
            if Path(output, setting).exists()
        }
    return Outcome(fits, is_out_of_time)


def run_module(
    module: str, scratch: Path, *arguments: str | Path, time_limit: float | None = None
) -> None:
    """In a new process, whose caches are in `scratch`."""
    with subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        cwd=REPOSITORY,
        env=_environment(scratch),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,  # So that CmdStan's chains can be stopped along with it.
    ) as worker:
        try:
            output, _ = worker.communicate(timeout=time_limit)
        finally:
            if worker.poll() is None:
                os.killpg(worker.pid, signal.SIGKILL)
    if worker.returncode != 0:
        last_lines = output.splitlines()[-20:]
        raise WorkerError("\n".join([*last_lines, f"Exit status {worker.returncode}."]))


def _environment(scratch: Path) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in UNSET}
    # Caches of this run's own, so that no model has been compiled before.
    return inherited | {
        "QUINCUNX_CACHE_DIR": str(scratch / "quincunx"),
        "PYTENSOR_FLAGS": f"base_compiledir={scratch / 'pytensor'}",
        "TMPDIR": str(scratch),
    }
