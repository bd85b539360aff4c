"""`fit_many`: one model, fitted to each of many data sets."""

import copy
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

from quincunx.api.arguments import as_generator
from quincunx.api.many.fits import Fits
from quincunx.api.sampling import mcmc
from quincunx.density.signatures import Data, by_parameter
from quincunx.errors import QuincunxError
from quincunx.model.stack import Model
from quincunx.results.export.schema import evidence_of
from quincunx.results.posterior import Posterior
from quincunx.tables.frames import column_names
from quincunx.tracebacks import entry_point


@entry_point
def fit_many(
    model: Model,
    datasets: Iterable[Data] | Mapping[Any, Data],
    *,
    executor: Executor | None = None,
    seed: int | None = None,
    using: Callable[..., Any] = mcmc,
    log_likelihood: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Fits:
    """Fit a model to each data set. A fit that fails, or Ctrl-C, does not lose the others.

    The fit at position `i` is `using(model, data, seed=seed + i, **options)`, wherever it runs.

    Args:
        model: A model. For an executor with processes it must be picklable, as must the data.
        datasets: A list of data sets, or a dictionary of them by any keys.
        executor: Any `concurrent.futures.Executor`. By default the fits run here, in turn.
        seed: That of the first fit. By default each call differs.
        using: `mcmc`, `approximate`, `optimize`, or a function that is called like them. Its data
            sets and its result may be anything.
        log_likelihood: Whether each `Posterior` keeps its pointwise log likelihood, for `loo`.
        progress: Whether to show a bar. By default one shows on a terminal or in a notebook.
        options: For `using`.
    """
    by_parameter(model, None)
    keyed, options = _by_key(datasets, model), checked_options(using, options)
    if not isinstance(log_likelihood, bool):
        raise QuincunxError(f"log_likelihood must be True or False, not {log_likelihood!r}.")
    fresh = int(as_generator(seed).integers(2**62))
    seeds = {key: (fresh if seed is None else int(seed)) + i for i, key in enumerate(keyed)}
    jobs = {
        key: partial(_fit, partial(using, model, data, seed=seeds[key], **options), log_likelihood)
        for key, data in keyed.items()
    }
    return Fits(seeds, jobs, {}).retry(executor, progress=progress)


def _fit(call: Callable[[], Any], log_likelihood: bool) -> Any:
    fit = call()
    if not isinstance(fit, Posterior):
        return fit
    if fit.interrupted:
        raise KeyboardInterrupt
    # As a pickle would, the copy leaves the model and its code behind, whatever the executor.
    portable = copy.copy(fit)
    portable.stored_evidence = evidence_of(fit, log_likelihood)
    return portable


def _by_key(datasets: Any, model: Model) -> dict[Hashable, Data]:
    is_one = column_names(datasets) is not None
    if isinstance(datasets, Mapping) and not is_one:
        parameters = inspect.signature(model).parameters
        is_one = any(
            key in parameters and not isinstance(data, Mapping) and column_names(data) is None
            for key, data in datasets.items()
        )
    if is_one:
        raise QuincunxError(
            "datasets is one data set, but it must be a list or a dictionary of them. To fit each "
            "group of a frame, pass dict(list(frame.groupby(column)))."
        )
    if isinstance(datasets, str) or not isinstance(datasets, Iterable):
        raise QuincunxError(
            f"datasets must be a list or a dictionary of data sets, but it is {datasets!r}."
        )
    return dict(datasets.items() if isinstance(datasets, Mapping) else enumerate(datasets))


def checked_options(using: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Here, so that a slip is not sent to every worker. The fits show no bars of their own."""
    if not callable(using):
        raise QuincunxError(f"using must be a function such as qx.optimize, but it is {using!r}.")
    if options.get("checkpoint") is not None:
        raise QuincunxError(
            "The fits cannot share one checkpoint. Pass a function as `using` that calls mcmc with "
            "a file of each fit's own, such as checkpoint=f'fit-{seed}.nc'."
        )
    signature = inspect.signature(using)
    try:
        signature.bind(None, None, seed=0, **options)
    except TypeError as error:
        raise QuincunxError(
            f"Each fit is {getattr(using, '__name__', 'using')}(model, data, seed=seed, "
            f"**options), but that call fails: {error}."
        ) from None
    return {**options, "progress": False} if "progress" in signature.parameters else options
