"""Threads that each have cores of their own."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier, BrokenBarrierError

_CAN_PIN = hasattr(os, "sched_setaffinity")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if _CAN_PIN else list(range(os.cpu_count() or 1))


def thread_pool(tasks: int) -> ThreadPoolExecutor:
    """Left alone, Linux may queue two new threads on one core for as long as a small fit takes."""
    cores = usable_cores()
    count = min(tasks, len(cores))
    shares = [cores[first::count] for first in range(count)]
    all_placed = Barrier(count, timeout=0.1)

    def take_a_share() -> None:
        with suppress(OSError):  # A sandbox may refuse, which only costs time.
            os.sched_setaffinity(0, shares.pop())  # Zero stands for the calling thread.
        with suppress(BrokenBarrierError):
            all_placed.wait()  # Work begun now would hold up a thread that has yet to move.

    return ThreadPoolExecutor(count, "quincunx", take_a_share if _CAN_PIN else None)
