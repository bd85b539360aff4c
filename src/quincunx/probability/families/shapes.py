"""Checks of the arguments that set the size of a family's events."""

import numbers

import numpy as np

from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, is_traced
from quincunx.probability.distribution import Distribution


def square_size(family: Distribution, *names: str) -> int:
    """The side of the matrices in whichever of these parameters was given."""
    name = next(name for name in names if vars(family)[name] is not None)
    shape = np.shape(vars(family)[name])
    if shape[-2] != shape[-1]:
        raise ModelError(f"{family.family}'s {name} must be square, but has shape {shape}.")
    return int(shape[-1])


def positive_size(family: Distribution, name: str, given: Numeric) -> int:
    size = None if is_traced(given) or np.ndim(given) else np.asarray(given).item()
    if not (isinstance(size, numbers.Integral) and int(size) >= 1):
        raise ModelError(
            f"{family.family}'s {name} sets a shape, so it must be a concrete positive integer, "
            f"but it is {given!r}."
        )
    return int(size)
