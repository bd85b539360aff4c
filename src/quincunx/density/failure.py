"""Sentences that say why a model cannot be traced, or has no finite density or gradient."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import jax
import numpy as np

from quincunx.errors import ModelError, ValidationError, raising_location
from quincunx.model.site import Site
from quincunx.probability.arrays import Numeric
from quincunx.probability.validation import element, first_index, show

_NUMPYRO_IMPORTER = "quincunx.density.importers.numpyro.model"
_TRACER_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@contextmanager
def explaining_tracer_errors() -> Iterator[None]:
    """JAX's own advice is about `jit`, which the author of a model never called."""
    try:
        yield
    except _TRACER_ERRORS as error:
        location, frames = raising_location(error), traceback.walk_tb(error.__traceback__)
        if any(frame.f_globals.get("__name__", "").startswith("pandas") for frame, _ in frames):
            raise ModelError(
                f"{location} gives a traced value to pandas, which cannot compute with it. Call "
                "to_numpy() on the table or column first, or pass each column as its own argument."
            ) from error
        raise ModelError(
            f"{location} needs a concrete value but has a traced one. Parameters, and the results "
            "of all jax.numpy functions, are traced. For parameters use jax.numpy, with jnp.where "
            "in place of if, and jnp.asarray(x)[i] to index data by one; compute sizes and indices "
            "from the data with NumPy."
        ) from error
    except AssertionError as error:  # NumPyro's, when it has no key to draw with.
        modules = {x.f_globals.get("__name__") for x, _ in traceback.walk_tb(error.__traceback__)}
        if "numpyro.primitives" not in modules or _NUMPYRO_IMPORTER in modules:
            raise
        raise ModelError(
            f"{raising_location(error)} is a NumPyro statement. Pass qx.from_numpyro(model, data) "
            "in place of the model and its data."
        ) from error
    except TypeError as error:
        if not str(error).startswith(("Indexer must have integer", "JAX does not support string")):
            raise
        raise ModelError(
            f"{raising_location(error)} indexes by something other than integers. Convert a "
            "column of numbers with astype(int). Index by a column of groups as it is given, or "
            "by its .codes."
        ) from error


def explain_density(place: str, term: float, outcome: Site | ValidationError) -> str:
    """`outcome` is the site as run with concrete values, or the error that stopped that run."""
    cause = str(outcome) if isinstance(outcome, ValidationError) else _cause(outcome)
    return f"{place} has a log density of {term}: {cause.removeprefix(f'{place}: ')}"


def explain_gradient(place: str, gradients: Mapping[str, Numeric]) -> str:
    """`gradients` are those of the site's log density, by latent site."""
    name = next(name for name, gradient in gradients.items() if not np.isfinite(gradient).all())
    gradient = np.asarray(gradients[name])
    index = first_index(~np.isfinite(gradient))
    return (
        f"{place} has a finite log density, but its gradient with respect to "
        f"{element(name, index)} is {gradient[index]}. Look for a square root, power or logarithm "
        "of zero or less, even in a branch that jnp.where does not select."
    )


def _cause(site: Site) -> str:
    assert site.distribution is not None
    log_prob = np.asarray(site.log_prob())
    if np.isfinite(log_prob).all():
        return "Its elements are finite, but their sum or the Jacobian of its constraint is not."
    index = first_index(~np.isfinite(log_prob))
    if site.kind == "factor":
        return f"The factor {element(site.name, index)} is {log_prob[index]}."
    try:
        site.distribution.observable(site.value, name=site.name)
    except ValidationError as error:
        return str(error)
    value = np.broadcast_to(site.value, log_prob.shape + site.distribution.event_shape)[index]
    return (
        f"{element(site.name, index)} is {show(value)}, to which its {site.distribution.family} "
        f"gives a log density of {log_prob[index]}."
    )
