"""Fits give the same draws beside each other, in threads and processes, as they do alone."""

import gc
import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import psutil
import pytest

import quincunx as qx
from quincunx.compiler.loops import machine
from tests.api.breaks import count, hierarchy

# Each way starts with nothing in memory. The processes also race to fill one folder.
IN_EVERY_WAY = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from tests.faults.test_concurrency import digest

def show(pool):
    with pool:
        print(*pool.map(digest, range(4)), flush=True)

sys.setswitchinterval(1e-4)
show(ProcessPoolExecutor(2, multiprocessing.get_context("spawn")))
show(ThreadPoolExecutor(4))
show(ProcessPoolExecutor(2, multiprocessing.get_context("fork")))  # With code already loaded.
"""

KILLED_WHILE_WRITING = """
import os, signal, quincunx as qx
os.replace = lambda draft, _: (os.truncate(draft, 100), os.kill(os.getpid(), signal.SIGKILL))
qx.jit(lambda x: x * 77 + 1)(2)
"""


def digest(seed):
    fit = qx.mcmc(count if seed % 2 else hierarchy, draws=50, seed=seed)
    return sum(draws.sum() for draws in dict(fit).values()).hex()


def run(script, folder):
    environment = os.environ | {"QUINCUNX_CACHE_DIR": str(folder), "JAX_ENABLE_X64": "1"}
    command, root = [sys.executable, "-W", "ignore", "-c", script], Path(__file__).parents[2]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=root, timeout=600
    )


def test_threads_and_processes_draw_the_same(tmp_path):
    done = run(IN_EVERY_WAY, tmp_path)
    assert done.stdout.splitlines() == [" ".join(map(digest, range(4)))] * 3, done.stderr
    assert not list(tmp_path.glob("*.draft"))


def test_a_process_that_is_killed_while_writing_spoils_nothing(tmp_path, monkeypatch):
    assert run(KILLED_WHILE_WRITING, tmp_path).returncode == -signal.SIGKILL
    (draft,) = tmp_path.iterdir()
    monkeypatch.setenv("QUINCUNX_CACHE_DIR", str(tmp_path))
    assert qx.jit(lambda x: x * 77 + 1)(2) == 155
    (entry,) = set(tmp_path.iterdir()) - {draft}
    assert draft.name.startswith(entry.name)


NOTHING = "define zeroext i1 @main(ptr %arguments, ptr %environment) { ret i1 true }"


@pytest.mark.parametrize("stage", ["compiling", "loading"])
def test_llvm_keeps_little_of_each_program(stage):
    """Unless they are freed, a compilation leaves 50 kB and a function 9 kB."""
    code = machine.assemble(NOTHING, machine.host())
    kept = machine.Function(code, {})

    def memory_after_many():
        for _ in range(400 if stage == "compiling" else 2000):
            if stage == "compiling":
                machine.assemble(NOTHING, machine.host())
            else:
                machine.Function(code, {})
        return psutil.Process().memory_info().rss

    assert -memory_after_many() + memory_after_many() < 8e6
    assert kept.call(None, None)  # It has outlived its turn at the linker.


def test_nothing_keeps_a_models_data():
    y = np.arange(8.0)
    qx.mcmc(hierarchy, {"y": y}, draws=10, seed=0)
    reference = weakref.ref(y)
    del y
    gc.collect()
    assert reference() is None
