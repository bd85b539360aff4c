"""What to write instead, when a body needs a concrete value and has a traced one."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from quincunx.errors import ModelError, came_from_pandas, raising_location

_SLICE = "For x[:n], write qx.prefix(x, n), which has sum, mean, max and min."
_WINDOW = "For a window of fixed size, use jax.lax.dynamic_slice."
_MASK = "Pass the mask as where=, or use jnp.where; for the first n rows, use qx.prefix(x, n)."
_COUNTS = "qx.prefix(x, n) has bincount and unique_counts, whose results have a fixed length."
_INDEX = "To index a list or NumPy array with a traced value, write jnp.asarray(x)[i]."


@contextmanager
def explaining_body_errors(
    reason: str = "The body of a loop or branch is traced once for all steps",
) -> Iterator[None]:
    """JAX's own advice is about `jit`, which the author of a loop never called."""
    try:
        yield
    except (TypeError, IndexError) as error:
        if (advice := _advice(error)) is None:
            raise
        raise ModelError(f"{raising_location(error)}: {reason}, so {advice}") from error


def _advice(error: Exception) -> str | None:
    text = str(error).lower()
    match error:
        case jax.errors.TracerBoolConversionError():
            return (
                "Python's if, while, and, or, min and max cannot test a traced value. Use qx.cond "
                "or jnp.where to choose, qx.while_loop to repeat, and & or | to combine tests."
            )
        case jax.errors.NonConcreteBooleanIndexError():
            return f"a traced mask cannot select elements, since their number would vary. {_MASK}"
        case jax.errors.TracerIntegerConversionError():
            return f"a traced integer cannot bound a slice or a range. {_SLICE} {_INDEX}"
        case jax.errors.TracerArrayConversionError() if came_from_pandas(error):
            return "pandas cannot compute with a traced value. Pass the column to np.asarray first."
        case jax.errors.TracerArrayConversionError():
            return (
                "NumPy cannot take a traced value as an argument, an index or a mask. Use "
                f"jax.numpy's functions. {_INDEX} To count or reduce part of an array, use "
                "qx.prefix(x, n) or a mask passed as where=."
            )
        case jax.errors.ConcretizationTypeError() if "unique" in text or "bincount" in text:
            return f"a result's length cannot depend on traced values. {_COUNTS}"
        case IndexError() if "slice" in text and "static" in text:
            return f"a slice cannot have a traced bound. {_SLICE} {_WINDOW}"
        case jax.errors.ConcretizationTypeError() if "`float` function" in text:
            return "float() and the math module cannot take a traced value. Use jax.numpy."
        case jax.errors.ConcretizationTypeError():
            return (
                "a traced value cannot become a Python number or set a shape. Keep arrays at "
                f"their full size. {_SLICE}"
            )
        case TypeError() if "sequences of concrete values" in text:
            return f"a traced value cannot set a shape. Keep arrays at their full size. {_SLICE}"
        case TypeError() if "string indexing" in text:
            return "the row of a table is an array. To read it by name, loop over dict(table)."
    return None
