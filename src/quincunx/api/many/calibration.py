"""`calibrate`: fits to data that were simulated from the prior, and the ranks of the truth."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from quincunx.api.arguments import as_generator
from quincunx.api.many.fitting import checked_options, fit_many
from quincunx.api.sampling import mcmc
from quincunx.density.signatures import Data, by_parameter
from quincunx.errors import ModelError, QuincunxError, collecting_warnings
from quincunx.mcmc.settings import require_integer
from quincunx.model.handlers import condition
from quincunx.model.stack import Model
from quincunx.results.calibration.ranks import Arrays, Ranks, ranks_in_fit
from quincunx.results.calibration.report import Calibration
from quincunx.results.posterior import Posterior
from quincunx.results.prediction import predict
from quincunx.tracebacks import entry_point
from quincunx.wording import quoted


class _Replication(NamedTuple):
    truth: Arrays
    observed: Arrays
    ties: np.random.SeedSequence


@entry_point
def calibrate(
    model: Model,
    data: Data = None,
    *,
    replications: int = 500,
    seed: int | None = None,
    executor: Executor | None = None,
    simulator: Model | None = None,
    using: Callable[..., Posterior] = mcmc,
    level: float = 0.01,
    progress: bool | None = None,
    **options: Any,
) -> Calibration:
    """Check by simulation that fits of a model give its true posterior.

    Each replication draws every site from the prior, and fits the model to the observed ones. If
    the fits are right, the true values and their log likelihood rank uniformly among the draws.

    Args:
        model: A model with proper priors, whose data are observed with `sample`.
        data: The model's arguments by name. They are held fixed, but observed sites are simulated.
        replications: How many data sets to simulate and fit.
        seed: Fixes the result on one machine, whatever the executor. By default each call differs.
        executor: Where the fits run, as for `fit_many`.
        simulator: Another model, with the same arguments and sites, to draw from in its place.
        using: `mcmc`, `approximate`, or a function that is called like them.
        level: The most that the chance of a false alarm may be, for all quantities together.
        progress: Whether to show a bar. By default one shows on a terminal or in a notebook.
        options: For `using`.
    """
    by_parameter(model, data)
    require_integer("replications", replications, 2)
    if not (isinstance(level, Real) and 0.0 < level < 1.0):
        raise QuincunxError(f"level must be between 0 and 1, but it is {level!r}.")
    fit = partial(using, **checked_options(using, options))
    of_prior, of_fits, of_ties = as_generator(seed).integers(2**62, size=3).tolist()
    prior = predict(simulator or model, data, draws=replications, seed=of_prior)
    simulated = {name: draws[0] for name, draws in prior.items()}
    cases = [
        _Replication(
            {name: x[number] for name, x in simulated.items() if name not in prior.observed},
            {name: simulated[name][number] for name in prior.observed},
            ties,
        )
        for number, ties in enumerate(np.random.SeedSequence(of_ties).spawn(replications))
    ]
    with collecting_warnings():  # The report tells of them.
        replicate = partial(_replicate, fit, data)
        fits = fit_many(
            model, cases, executor=executor, seed=of_fits, using=replicate, progress=progress
        )
    if len(fits) < 2:
        raise QuincunxError(f"A test needs the ranks of two fits or more. {fits}")
    shapes, ranks = zip(*fits.values())
    return Calibration(
        shapes[0],
        ranks,
        labels=prior.labels,
        level=level,
        simulated=simulated,
        seeds=list(fits.seeds.values()),
        failures=fits.failures,
        warnings=fits.warnings,
    )


def _replicate(
    using: Callable[..., Posterior], data: Data, model: Model, case: _Replication, seed: int
) -> tuple[dict[str, tuple[int, ...]], Ranks]:
    fit = using(condition(model, case.observed), data, seed=seed)
    if not isinstance(fit, Posterior) or fit.flat is None:
        raise QuincunxError(
            "Calibration needs the draws and the model of a fit, so `using` must return what mcmc "
            f"or approximate does. It returned a {type(fit).__name__} without them."
        )
    if set(fit.observed) != set(case.observed):
        raise ModelError(
            f"The model observes {quoted(fit.observed) or 'nothing'}, but the simulator "
            f"{quoted(case.observed) or 'nothing'}. They must have the same observed sites."
        )
    return ranks_in_fit(fit, case.truth, np.random.default_rng(case.ties))
