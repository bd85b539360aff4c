"""Runs functions of a test module in real processes, which JAX joins on loopback."""

import os
import pickle
import runpy
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import quincunx as qx

ROOT = Path(__file__).parents[2]
SECONDS_AT_MOST = 600


@contextmanager
def started(script, folder, jobs, *, processes=2, devices=1):
    """Each process calls `job(rank, folder)` for each job, and keeps its result or its error."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-m", "tests.sharding.processes", script, folder, address]
    with ExitStack() as stack:
        running = []
        for rank in range(processes):
            log = stack.enter_context(open(folder / f"log-{rank}", "w"))
            arguments = map(str, [*command, processes, rank, *(job.__name__ for job in jobs)])
            running.append(
                subprocess.Popen(list(arguments), cwd=ROOT, env=environment, stdout=log, stderr=log)
            )
            stack.callback(running[-1].wait)
            stack.callback(running[-1].kill)
        yield running


def outcomes(script, folder, jobs, **options):
    """By job, a list with what it returned or raised in each process."""
    with started(script, folder, jobs, **options) as running:
        for rank, process in enumerate(running):
            assert process.wait(SECONDS_AT_MOST) == 0, log_of(folder, rank)
    return {
        job: [
            pickle.loads((folder / f"{job.__name__}-{rank}").read_bytes())
            for rank in range(len(running))
        ]
        for job in jobs
    }


def log_of(folder, rank):
    return (folder / f"log-{rank}").read_text()


def main(script, folder, address, processes, rank, *jobs):
    if int(processes) > 1:
        qx.connect(address, int(processes), int(rank), coordinator_bind_address=address)
    functions = runpy.run_path(script)
    for job in jobs:
        try:
            outcome = functions[job](int(rank), Path(folder))
        except qx.ProcessLostError:
            raise
        except qx.QuincunxError as error:
            outcome = error
        Path(folder, f"{job}-{rank}").write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
