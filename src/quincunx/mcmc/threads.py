"""Long jobs that take turns on threads, each with cores of its own."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from threading import Thread

import jax

from quincunx.compiler.interruption import stopping_if
from quincunx.compiler.routines import without_own_threads

_CAN_PIN = hasattr(os, "sched_setaffinity")
_SECONDS_BETWEEN_REPORTS = 0.1


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if _CAN_PIN else list(range(os.cpu_count() or 1))


def run_in_turns(jobs: Iterable[Iterator[None]], report: Callable[[], object]) -> None:
    """Exhaust the jobs, which yield whenever they can be put aside. An error stops them all.

    The calling thread works too, since waking it would take as long as a small job. It alone calls
    `report`, after each of its turns.
    """
    waiting = deque(jobs)
    with without_own_threads() if len(waiting) > 1 else nullcontext():
        _exhaust(waiting, report)


def _exhaust(waiting: deque[Iterator[None]], report: Callable[[], object]) -> None:
    cores = usable_cores()
    count = min(len(waiting), len(cores))
    errors: list[BaseException] = []

    @stopping_if(lambda: bool(errors))
    def work(share: int, after_turn: Callable[[], object] = lambda: None) -> None:
        _pin(cores[share::count])
        while not errors:
            try:
                job = waiting.popleft()
            except IndexError:
                return
            try:
                for _ in job:
                    waiting.append(job)
                    break
            except BaseException as error:
                errors.append(error)
            after_turn()

    def help_on(device: object, share: int) -> None:
        with jax.default_device(device):  # The caller's choice holds only in its own thread.
            work(share)

    device = jax.default_device.value
    helpers = [
        Thread(target=help_on, args=[device, share], name="quincunx") for share in range(1, count)
    ]
    try:
        for helper in helpers:
            helper.start()
        work(0, report)
        for helper in helpers:
            while helper.is_alive():
                helper.join(_SECONDS_BETWEEN_REPORTS)
                report()
        report()
    except BaseException as error:
        errors.append(error)
        for helper in filter(Thread.is_alive, helpers):
            helper.join()
    finally:
        _pin(cores)
    if errors:
        raise errors[0]


def _pin(cores: list[int]) -> None:
    """Left alone, Linux may queue two threads on one core for as long as a small fit takes."""
    if _CAN_PIN:
        with suppress(OSError):  # A sandbox may refuse, which only costs time.
            os.sched_setaffinity(0, cores)  # Zero stands for the calling thread.
