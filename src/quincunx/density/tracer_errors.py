"""Saying why a model cannot be traced."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from quincunx.errors import ModelError, came_from_pandas, passed_through, raising_location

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
        location = raising_location(error)
        if came_from_pandas(error):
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
        modules = passed_through(error)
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
