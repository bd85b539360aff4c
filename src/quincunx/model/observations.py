"""What is given as `obs`, as numbers with NaN where they are missing."""

from typing import Any

import jax
import numpy as np

from quincunx.errors import ModelError
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, as_numeric, is_traced, widened
from quincunx.probability.distribution import Distribution
from quincunx.tables.categorical import Categorical
from quincunx.tables.columns import read_column
from quincunx.tables.frames import row_labels
from quincunx.tables.origins import Origin

_OF_CATEGORIES = ("Bernoulli", "Categorical", "Ordered")  # How such families' names start.


def as_observed(value: Any, distribution: Distribution) -> Numeric:
    """A categorical column gives its codes to a family of categories, and else its values."""
    return widened(_as_numbers(value, distribution))


def _as_numbers(value: Any, distribution: Distribution) -> Numeric:
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if not (isinstance(value, list | tuple) or hasattr(value, "__array__")) or is_traced(value):
        return value
    if isinstance(value, jax.Array):
        return value
    try:
        column = read_column(value, Origin("", row_labels(value)))
    except ValueError:  # Ragged.
        return value
    if isinstance(column, Categorical) and _takes_codes(distribution, column):
        _check_categories(distribution, column)
        codes = column.codes.to_numpy()
        return np.where(column.isna(), np.nan, codes) if column.isna().any() else codes
    is_words = isinstance(column, Categorical) and isinstance(value, list)
    return as_numeric(value if is_words else column, "Its value")


def _takes_codes(distribution: Distribution, column: Categorical) -> bool:
    family, coding = distribution.family, column.coding
    if family.startswith("Bernoulli") and coding.is_numeric and set(coding.labels) <= {0, 1}:
        return False
    return family.startswith(_OF_CATEGORIES)


def _check_categories(distribution: Distribution, column: Categorical) -> None:
    coding, family = column.coding, distribution.family
    if not (coding.is_declared or coding.is_fixed):
        if coding.stray_text:
            raise ModelError(coding.stray_text)
        if family.startswith("Ordered"):
            raise ModelError(
                f"{family} needs to know the order of the categories, but {coding.origin.subject} "
                "has none. Make it a pandas Categorical with its categories in order, or a Polars "
                "Enum."
            )
    count = int(
        np.max(constraints.bounds(constraints.without_independence(distribution.support))[1])
    )
    if count + 1 != len(coding.labels) and not coding.is_plain:
        raise ModelError(
            f"This {family} has {count + 1} categories, but {coding.origin.subject} has "
            f"{len(coding.labels)}: {', '.join(map(repr, coding.labels[:12]))}. Size its "
            "parameters by len(column.categories), or declare the column's categories in full."
        )
