"""Running jobs here or on an executor, so that whatever befalls one leaves the others' results."""

import pickle
import traceback
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from typing import Any, NamedTuple

from quincunx.api.interrupts import remembering_ctrl_c
from quincunx.errors import QuincunxError, collecting_warnings
from quincunx.mcmc.progress import progress_bar

Job = Callable[[], Any]


class Outcome(NamedTuple):
    value: Any = None
    warnings: tuple[Warning, ...] = ()
    error: Exception | None = None


def run_jobs(
    jobs: Mapping[Hashable, Job], executor: Executor | None, progress: bool | None
) -> dict[Hashable, Outcome]:
    """The outcomes in order, less those of any jobs that Ctrl-C stopped or that were cancelled."""
    outcomes: dict[Hashable, Outcome] = {}
    futures: dict[Future[Outcome], Hashable] = {}
    try:
        with progress_bar(len(jobs), progress, "Fitting", " fits") as show:
            for key, job in jobs.items():
                if executor is None:
                    outcomes[key] = _attempt(job)
                    show(len(outcomes), len(jobs))
                else:
                    futures[_submitted(job, executor)] = key
            for count, _ in enumerate(as_completed(futures), 1):
                show(count, len(jobs))
    except KeyboardInterrupt:
        if not (outcomes or any(map(_outcome_of, futures))):
            raise
    finally:
        for future in futures:
            future.cancel()
    outcomes |= {key: x for future, key in futures.items() if (x := _outcome_of(future))}
    return outcomes


def _attempt(job: Job) -> Outcome:
    with remembering_ctrl_c() as remind_of_ctrl_c, collecting_warnings() as warnings:
        try:
            outcome = Outcome(job(), tuple(warnings))
        except Exception as error:
            outcome = Outcome(error=_portable(error))
        remind_of_ctrl_c()  # The job may have caught it, and cut its work short.
    return outcome


def _portable(error: Exception) -> Exception:
    """An error that cannot be unpickled would break a process pool. Its frames would hold data."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = QuincunxError(f"{type(error).__name__}: {error}")
    if not isinstance(error, QuincunxError):  # Ours name the user's line.
        copy.add_note(f"It was raised at:\n{frames.rstrip()}")
    return copy


def _submitted(job: Job, executor: Executor) -> Future[Outcome]:
    try:
        return executor.submit(_attempt, job)
    except BrokenExecutor as error:  # An earlier job has killed its worker.
        failed: Future[Outcome] = Future()
        failed.set_exception(error)
        return failed


def _outcome_of(future: Future[Outcome]) -> Outcome | None:
    if future.cancelled() or not future.done():
        return None
    if (error := future.exception()) is None:
        return future.result()
    # A terminal sends Ctrl-C to the workers too.
    return Outcome(error=error) if isinstance(error, Exception) else None
