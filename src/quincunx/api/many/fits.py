"""The result of `fit_many`."""

from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any

from quincunx.api.arguments import check_progress
from quincunx.api.many.jobs import Job, Outcome, run_jobs
from quincunx.errors import ConvergenceWarning, QuincunxError, warn_user

_MOST_NAMED = 5


class MissingFitError(QuincunxError, KeyError):
    """A fit was asked for that failed, did not finish, or was never among the data sets."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes.


class Fits(Mapping[Any, Any]):
    """The fits that succeeded, by their data sets' keys or positions, in the order given.

    `failures` has the errors of those that failed, and `unfinished` the keys of those that were
    interrupted. `warnings` has the warnings of those that gave any. `seeds` has every fit's seed.
    """

    def __init__(
        self,
        seeds: Mapping[Hashable, int],
        jobs: Mapping[Hashable, Job],
        outcomes: Mapping[Hashable, Outcome],
    ) -> None:
        ended = {key: outcomes[key] for key in seeds if key in outcomes}
        self._succeeded = {key: x for key, x in ended.items() if x.error is None}
        self._remaining = {key: x for key, x in jobs.items() if key not in self._succeeded}
        self.seeds = dict(seeds)
        self.failures = {key: x.error for key, x in ended.items() if x.error is not None}
        self.unfinished = [key for key in seeds if key not in ended]
        self.warnings = {key: list(x.warnings) for key, x in ended.items() if x.warnings}

    def retry(self, executor: Executor | None = None, *, progress: bool | None = None) -> "Fits":
        """These fits, with those that failed or did not finish run again from the same seeds."""
        check_executor(executor)
        check_progress(progress)
        outcomes = self._succeeded | run_jobs(self._remaining, executor, progress)
        fits = Fits(self.seeds, self._remaining, outcomes)
        if fits.failures and not fits and not fits.unfinished:
            key, error = next(iter(fits.failures.items()))
            error.add_note(f"No fit succeeded. This is the error of data set {key!r}.")
            raise error
        if lacking := fits._of_those_lacking():
            warn_user(RuntimeWarning(" ".join(lacking)))
        if kinds := {type(x) for warnings in fits.warnings.values() for x in warnings}:
            kind = ConvergenceWarning if ConvergenceWarning in kinds else UserWarning
            warn_user(kind(*fits._of_warnings()))
        return fits

    def __getitem__(self, key: Hashable) -> Any:
        if key in self._succeeded:
            return self._succeeded[key].value
        if (error := self.failures.get(key)) is not None:
            raise MissingFitError(f"The fit of {key!r} failed. {_in_words(error)}") from error
        if key in self.seeds:
            raise MissingFitError(f"The fit of {key!r} did not finish. Call retry() to run it.")
        raise MissingFitError(f"There is no data set {key!r}. They are: {_named(self.seeds)}.")

    def __iter__(self) -> Iterator[Any]:
        return iter(self._succeeded)

    def __len__(self) -> int:
        return len(self._succeeded)

    def __repr__(self) -> str:
        heading = f"{len(self):,} of {len(self.seeds):,} fits succeeded."
        return "\n".join([heading, *self._of_those_lacking(), *self._of_warnings()])

    def _of_those_lacking(self) -> list[str]:
        lines = []
        if self.failures:
            first = _in_words(next(iter(self.failures.values())))
            lines.append(f"{self._some(self.failures)} failed: see .failures. The first: {first}")
        if self.unfinished:
            lines.append(f"{self._some(self.unfinished)} did not finish: .retry() runs them.")
        return lines

    def _of_warnings(self) -> list[str]:
        if not self.warnings:
            return []
        first = next(iter(self.warnings.values()))[0]
        return [f"{self._some(self.warnings)} gave warnings: see .warnings. The first: {first}"]

    def _some(self, keys: Any) -> str:
        return f"{len(keys):,} of {len(self.seeds):,} fits ({_named(keys)})"


def check_executor(executor: Executor | None) -> None:
    if not isinstance(executor, Executor | None):
        raise QuincunxError(
            f"executor must be a concurrent.futures.Executor, but it is {executor!r}. Pass an "
            "instance, such as ThreadPoolExecutor(4), or for Dask client.get_executor(pure=False)."
        )


def _named(keys: Any) -> str:
    shown = [repr(key) for key, _ in zip(keys, range(_MOST_NAMED))]
    return ", ".join(shown + ["..."] * (len(keys) > _MOST_NAMED))


def _in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
