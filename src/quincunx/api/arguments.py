"""The arguments that every way to fit a model takes."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from quincunx.compiler.jit import Backend
from quincunx.density.log_density import LogDensity, log_density
from quincunx.errors import QuincunxError
from quincunx.mcmc.settings import require_integer
from quincunx.model.stack import Model

Call = ParamSpec("Call")
Result = TypeVar("Result")


def led_by_one_process(fit: Callable[Call, Result]) -> Callable[Call, Result]:
    """For a function of `model_or_density`, which may have sharded rows."""

    @wraps(fit)
    def led(*args: Call.args, **options: Call.kwargs) -> Result:
        density = args[0] if args else options.get("model_or_density")
        if isinstance(density, LogDensity):
            return density.lead(partial(fit, *args, **options))
        return fit(*args, **options)

    return led


def as_density(
    model_or_density: Model | LogDensity, data: Mapping[str, Any] | None, backend: Backend
) -> LogDensity:
    if not isinstance(model_or_density, LogDensity):
        return log_density(model_or_density, data, backend=backend)
    if data is not None:
        raise QuincunxError(
            "A LogDensity already holds its own data, but data were given with it. Leave the data "
            "out, or pass the model instead."
        )
    return model_or_density


def check_seed(seed: int | None) -> None:
    if seed is not None:
        require_integer("seed", seed, 0)


def as_generator(seed: int | None) -> np.random.Generator:
    check_seed(seed)
    return np.random.default_rng(seed)


def check_progress(progress: bool | None) -> None:
    if progress not in (None, True, False):
        raise QuincunxError(f"progress must be True, False or None, but it is {progress!r}.")
