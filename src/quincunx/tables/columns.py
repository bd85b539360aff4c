"""One column of any library as numbers, with NaN where they are missing, or as categories."""

from collections.abc import Hashable, Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from quincunx.tables.categorical import Categorical
from quincunx.tables.coding import NO_CATEGORY, Coding, Labels
from quincunx.tables.origins import Origin

_ABSENT = {"NoneType", "NAType", "NaTType", "MaskedConstant"}  # By name, to import nothing.
_NUMBERS = (Real, Decimal, np.bool_)


def read_column(value: Any, origin: Origin = Origin("")) -> Any:  # noqa: B008
    """It may share memory with `value`. Dates and other objects are left as NumPy has them."""
    if isinstance(value, Categorical):
        return value
    categories = getattr(getattr(value, "dtype", None), "categories", None)
    if categories is not None:
        # Polars' Categorical has no list of its own: its codes are shared by the whole process.
        declared = categories.to_list() if hasattr(categories, "to_list") else None
        rows = value.to_list() if hasattr(value, "to_list") else np.asarray(value).tolist()
        return _categorical(rows, (len(rows),), origin, declared)
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":  # JAX's, which NumPy does not know for a float.
        array = array.astype(np.float32)
    if np.ma.is_masked(value):
        gap: Any = np.nan if array.dtype.kind in "biuf" else None
        array = np.where(value.mask, gap, array)
    if array.dtype.kind in "US" and isinstance(value, list | tuple):
        array = np.array(value, object)  # NumPy would have spelt NaN out.
    if array.dtype.kind not in "OUT":
        return array
    cells = array.ravel().tolist()
    kinds = {kind for kind in set(map(type, cells)) if kind.__name__ not in _ABSENT}
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        return _numbers(cells).reshape(array.shape)
    if all(issubclass(kind, (str, *_NUMBERS)) for kind in kinds):
        return _categorical(cells, array.shape, origin)
    return array


def as_categorical(column: Any, origin: Origin) -> Categorical:
    """Numbers are taken for labels."""
    if isinstance(column, Categorical):
        return column
    return _categorical(column.ravel().tolist(), column.shape, origin)


def plate_labels(given: Any) -> Labels | None:
    """The categories of a column of groups, and None for anything else.

    A column that has each category once may instead name its rows, in their order. That is taken
    to be so until the model uses its codes: see `with_agreed_codes`.
    """
    if not hasattr(given, "to_list"):
        return None
    if isinstance(given, np.ndarray) or not isinstance(column := read_column(given), Categorical):
        return None
    coding = column.coding
    if column.ndim == 0 and not coding.is_fixed:
        return None
    is_all_once = coding.codes.size == len(coding.labels) and column.size == column.nunique()
    if coding.is_fixed or not is_all_once:
        return coding.labels
    coding.names_rows = True
    return tuple(column.tolist())


def widest_type(array: Any) -> np.dtype[Any]:
    """The type in which to compute with an array, so that nothing is rounded or wraps around."""
    dtype: np.dtype[Any] = array.dtype
    if dtype.kind == "f":
        return np.dtype(np.float64)
    if dtype.kind not in "iu":
        return dtype
    is_huge = dtype.name == "uint64" and array.max(initial=0) >= 2**63
    return np.dtype(np.float64 if is_huge else np.int64)


def as_integers(array: np.ndarray) -> np.ndarray | None:
    """Floats that are all whole, as integers. None for anything else."""
    if array.dtype.kind != "f" or not np.array_equal(array, np.round(array)):
        return None
    return array.astype(np.int64) if float(np.abs(array).max(initial=0)) < 2**53 else None


def as_stored(column: Any) -> np.ndarray:
    """Numbers, or the codes of categories."""
    return column.raw if isinstance(column, Categorical) else np.asarray(column)


def gaps_in(array: Any) -> np.ndarray | None:
    """Where it has NaN or the code for no category. If nowhere, that takes no memory to find."""
    array = as_stored(array)
    if array.dtype.kind == "f":
        return np.asarray(np.isnan(array)) if np.isnan(array.max(initial=0)) else None
    if array.dtype.kind == "i" and array.max(initial=0) >= NO_CATEGORY:
        gaps = np.asarray(array == NO_CATEGORY)
        return gaps if gaps.any() else None
    return None


def filled(array: Any, gaps: np.ndarray) -> np.ndarray:
    """A copy with the first value that is present in place of the `gaps`."""
    array, present = as_stored(array), ~gaps
    stand_in = array.flat[np.argmax(present)] if present.any() else array.dtype.kind == "f"
    return np.asarray(np.where(gaps, stand_in, array))


def _is_absent(cell: Any) -> bool:
    return type(cell).__name__ in _ABSENT or cell != cell


def _numbers(cells: list[Any]) -> np.ndarray:
    kinds = set(map(type, cells))
    if all(issubclass(kind, Integral | np.bool_) for kind in kinds):
        whole = np.array(cells)
        if whole.dtype != object:
            return whole
    absent = {kind for kind in kinds if kind.__name__ in _ABSENT}
    return np.array([np.nan if type(x) in absent else x for x in cells], float)


def _categorical(
    cells: list[Any], shape: tuple[int, ...], origin: Origin, declared: list[Any] | None = None
) -> Categorical:
    labels = _sorted(x for x in set(cells) if not _is_absent(x)) if declared is None else declared
    code_of = {label: code for code, label in enumerate(labels)}
    codes = np.array([code_of.get(x, NO_CATEGORY) for x in cells], np.int64).reshape(shape)
    return Categorical(Coding(tuple(labels), codes, origin, declared is not None))


def _sorted(labels: Iterable[Any]) -> list[Hashable]:
    """Numbers before text."""
    plain = (x.item() if isinstance(x, np.generic) else x for x in labels)
    return sorted(plain, key=lambda label: (isinstance(label, str), label))
