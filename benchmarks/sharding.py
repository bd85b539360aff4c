"""What sharding costs, between two processes on loopback with one core each.

    python -m benchmarks.sharding

The model is a logistic regression. Times are of whole calls of `mcmc` once compiled, the least of
three. Bytes are those that the loopback interface carried, both ways and with TCP's headers, so
nothing else should be using it. It needs Linux.
"""

import os
import socket
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import jax
import numpy as np
import psutil

import quincunx as qx
from quincunx import distributions as dist

# Rows, columns, and a chain's draws.
FOR_ROWS = [(2000, 10, 100), (200_000, 10, 20), (2_000_000, 10, 2), (20_000, 1000, 2)]
FOR_CHAINS = [(2000, 10, 1000), (100_000, 10, 1000), (2000, 500, 200)]


def logistic(x, y):
    with qx.plate("column", x.shape[1]):
        beta = qx.sample("beta", dist.Normal(0.0, 1.0))
    with qx.plate("row", len(y)):
        qx.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)


def simulate(rows, columns, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, columns))
    return {"x": x, "y": generator.logistic(size=rows) < x.sum(1) / np.sqrt(columns)}


def measure(density, **options):
    """Seconds, bytes and gradients of a fit."""

    def once():
        sent, began = psutil.net_io_counters(True)["lo"].bytes_sent, time.perf_counter()
        fit = qx.mcmc(density, seed=0, progress=False, **options)
        seconds = time.perf_counter() - began
        sent = psutil.net_io_counters(True)["lo"].bytes_sent - sent
        return seconds, sent, fit.gradient_evaluations

    return min(once() for _ in range(3))


def in_one_process(address, processes, rank):
    warnings.simplefilter("ignore", qx.ConvergenceWarning)
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    if processes > 1:
        qx.connect(address, processes, rank, coordinator_bind_address=address)
    of_rows, of_chains = [], []
    for rows, columns, draws in FOR_ROWS:
        data = simulate(rows // processes, columns, rank)
        if processes > 1:
            density = qx.shard_rows(logistic, data, plate="row")
        else:
            density = qx.log_density(logistic, data)
        of_rows.append(measure(density, chains=1, warmup=10, draws=draws, max_tree_depth=4))
    for rows, columns, draws in FOR_CHAINS:
        density = qx.log_density(logistic, simulate(rows, columns, 0))
        of_chains.append(measure(density, draws=draws, shard_chains=processes > 1))
    if processes > 1:
        jax.distributed.shutdown()
    return of_rows, of_chains


def in_processes(processes):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        jobs = [pool.submit(in_one_process, address, processes, x) for x in range(processes)]
        return jobs[0].result()


def main():
    alone, shared = in_processes(1), in_processes(2)
    print("\n| Rows | Parameters | One process, µs | Two, µs | Speed-up | Bytes |")
    print("| ---: " * 6 + "|")
    for (rows, columns, _), one, two in zip(FOR_ROWS, alone[0], shared[0]):
        before, after = 1e6 * one[0] / one[2], 1e6 * two[0] / two[2]
        cells = (
            rows,
            columns,
            round(before),
            round(after),
            round(before / after, 2),
            two[1] // two[2],
        )
        print("|", " | ".join(f"{x:,}" for x in cells), "|")
    print("\n| Rows | Parameters | One process, ms | Two, ms | Speed-up | Bytes for a gradient |")
    print("| ---: " * 6 + "|")
    for (rows, columns, _), one, two in zip(FOR_CHAINS, alone[1], shared[1]):
        times = round(1e3 * one[0]), round(1e3 * two[0]), round(one[0] / two[0], 2)
        print("|", " | ".join(f"{x:,}" for x in (rows, columns, *times, two[1] // two[2])), "|")


if __name__ == "__main__":
    main()
