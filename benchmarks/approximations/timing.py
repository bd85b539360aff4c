"""Timing an engine's runs, in a process of its own."""

import importlib
import os
import signal
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from time import perf_counter
from typing import NamedTuple

import numpy as np

from benchmarks.approximations.problems import data_of
from benchmarks.plan import SEEDS

ACCURATE = 0.06  # The error at which a ladder is left. The noise of 1,000 draws alone gives 0.03.
LONG_FIT = 1.0  # Seconds. After a fit that is longer, the other seeds are left out.


class Timing(NamedTuple):
    seconds: float
    error: float


class Worker:
    """A process that is replaced if a call fails or takes too long."""

    def __init__(self, scratch):
        self._scratch, self._pool = scratch, None

    def call(self, time_limit, module, function, *arguments):
        """Of a module in this package, which only the worker imports."""
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, get_context("spawn"))
            self._group = self._pool.submit(_begin, self._scratch).result()
        try:
            return self._pool.submit(_call, module, function, *arguments).result(time_limit)
        except BaseException:
            self.close()
            raise

    def close(self):
        if self._pool is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._group, signal.SIGKILL)
            self._pool.shutdown()
            self._pool = None


def measure(engine, problem, folder, reference, patience):
    """A timing for each setting. A ladder is climbed until a run is accurate or outlasts patience.

    Each comes with every seed's values. `engine` names a module and its function, and `reference`
    has `moments`, or is None for a mode.
    """
    timings = []
    for ladder in _call(*engine, problem, data_of(problem.case, folder)):
        for run in ladder:
            timing, values = _repeat(run, problem, reference, is_last=run is ladder[-1])
            if timing.error <= ACCURATE or timing.seconds > patience:
                break
        timings.append((timing, values))
    return timings


def moments(draws):
    joined = np.column_stack([values.reshape(len(values), -1) for values in draws.values()])
    return joined.mean(axis=0), joined.std(axis=0)


def _repeat(run, problem, reference, is_last):
    timings, values = [], []
    for seed in SEEDS:
        began = perf_counter()
        try:
            read = run(seed)
        except RuntimeError:  # CmdStan gave up.
            timings.append(Timing(perf_counter() - began, np.inf))
            continue
        seconds = perf_counter() - began
        values.append({site: np.asarray(read(site)) for site in problem.case.sites})
        timings.append(Timing(seconds, _error(values[-1], reference)))
        if seconds > LONG_FIT or (timings[0].error > 2 * ACCURATE and not is_last):
            break
    return Timing(*np.median(timings, axis=0)), values


def _error(draws, reference):
    if reference is None:
        return 0.0
    (mean, sd), (true_mean, true_sd) = moments(draws), reference
    errors = np.square([(mean - true_mean) / true_sd, np.log(sd / true_sd)])
    return np.nan_to_num(np.sqrt(errors.mean(axis=1).max()), nan=np.inf, posinf=np.inf)


def _begin(scratch):
    warnings.simplefilter("ignore")
    tempfile.tempdir = scratch
    os.setpgid(0, 0)  # So that CmdStan can be stopped along with it.
    return os.getpid()


def _call(module, function, *arguments):
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)(*arguments)
