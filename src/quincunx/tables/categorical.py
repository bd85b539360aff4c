"""Columns of groups: codes where they index, and labels everywhere else."""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.errors import ModelError, user_location
from quincunx.tables.origins import Origin

Labels = tuple[Hashable, ...]

# Beyond any axis, where pandas' -1 would pick the last group. It survives JAX's 32-bit indices.
NO_CATEGORY = 2**30 + 48_611

_ON_CODES = {np.shape, np.ndim, np.size, np.reshape, np.ravel, np.squeeze, np.expand_dims}
_ON_CODES |= {np.transpose, np.repeat, np.tile, np.take, np.bincount, np.may_share_memory}
_EQUALITIES = (np.equal, np.not_equal)
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)


@dataclass(eq=False)
class Coding:
    """What all the parts of one column share."""

    labels: Labels
    codes: np.ndarray  # Of the whole column.
    origin: Origin
    is_declared: bool  # Whether the user chose the categories and their order.
    is_fixed: bool = False  # Whether they come from a fit, or from other columns.
    is_used: bool = False  # Whether the model has used the codes.
    names_rows: bool = False  # Whether a plate has taken its labels in the order of the rows.

    @cached_property
    def values(self) -> np.ndarray:
        """The labels as an array."""
        if all(isinstance(x, str) for x in self.labels) or self.is_numeric:
            return np.array(self.labels)
        return np.fromiter(self.labels, object, len(self.labels))

    @cached_property
    def is_numeric(self) -> bool:
        return all(isinstance(x, Real | np.bool_) for x in self.labels)

    @cached_property
    def is_plain(self) -> bool:
        """Whether each label is its own code, so that the two cannot be confused."""
        return self.is_numeric and self.labels == tuple(range(len(self.labels)))

    @cached_property
    def stray_text(self) -> str | None:
        """A sentence on the first word in a column that seems meant to hold numbers."""
        is_word = np.array([*(not _reads_as_number(x) for x in self.labels), False])
        words = is_word.take(self.codes, mode="clip")
        has_digits = any(letter.isdigit() for x in self.labels[:1] for letter in str(x)[:2])
        if not words.any() or (words.mean() > 0.5 and not has_digits):
            return None
        return (
            f"{self._example(words)}, where a number is needed. Correct it, or tell the reader of "
            "the file how it marks missing values and decimals."
        )

    def refusal(self) -> str:
        """Why the column cannot stand for numbers, as sentences that start in lower case."""
        if self.is_numeric:
            return (
                f"{self.origin.subject} is categorical, and this would compute with its codes in "
                "place of its values. Use it as an index, or take .astype(float) or .codes."
            )
        return self.stray_text or (
            f"{self._example(self.codes != NO_CATEGORY)}, where a number is needed. Convert it to "
            "numbers, use it as an index of group effects, compare it with a label, or take .codes."
        )

    def _example(self, chosen: np.ndarray) -> str:
        position = tuple(map(int, np.unravel_index(np.argmax(chosen), chosen.shape)))
        label = self.labels[self.codes[position]]
        kind = "text" if isinstance(label, str) else "category"
        return f"{self.origin.subject} has the {kind} {label!r}{self.origin.cell(position)}"


class Categorical(np.ndarray[Any, Any]):
    """Holds the codes, so that it can index any array. NumPy's functions see the labels instead.

    JAX's functions cannot be made to, so `density/codes.py` checks what they did with it.
    """

    coding: Coding

    def __new__(cls, coding: Coding) -> "Categorical":
        column = super().__new__(cls, coding.codes.shape, np.int64)
        column[...] = coding.codes
        column.coding = coding
        column.flags.writeable = False
        coding.codes = np.asarray(column)
        return column

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, Categorical):
            self.coding = parent.coding

    # The spellings of pandas and Polars

    @property
    def categories(self) -> np.ndarray:
        self.coding.is_used = True
        return self.coding.values.copy()

    @property
    def codes(self) -> np.ndarray:
        self.coding.is_used = True
        return np.array(self)

    cat = values = property(lambda self: self)

    def to_numpy(self, dtype: Any = None) -> Any:
        return self if dtype is None else self.astype(dtype)

    def get_categories(self) -> np.ndarray:
        return self.categories

    def to_physical(self) -> np.ndarray:
        return self.codes

    def isna(self) -> np.ndarray:
        return np.asarray(np.asarray(self) == NO_CATEGORY)

    def isin(self, labels: Sequence[Hashable]) -> np.ndarray:
        wanted = set(labels)
        return self._by_label([x in wanted for x in self.coding.labels])

    def map(self, lookup: Any) -> np.ndarray:
        find = lookup if callable(lookup) else lambda label: lookup.get(label, np.nan)
        return self._by_label(list(map(find, self.coding.labels)))

    def unique(self) -> np.ndarray:
        """In the order of the categories."""
        return np.asarray(self.coding.values[np.unique(np.asarray(self)[~self.isna()])])

    def nunique(self) -> int:
        return len(self.unique())

    is_null, is_in, n_unique = isna, isin, nunique

    # Labels

    def decoded(self) -> np.ndarray:
        """The label of each row. A missing one is NaN among numbers, and else None."""
        return self._by_label(self.coding.values, np.nan if self.coding.is_numeric else None)

    def as_numbers(self) -> np.ndarray:
        if not self.coding.is_numeric:
            raise self._refusal()
        return self.decoded()

    def recoded(self, labels: Labels) -> "Categorical":
        """With these categories, which must include those of its rows."""
        old, code_of = self.coding, {label: code for code, label in enumerate(labels)}
        codes = self._by_label([code_of.get(x, NO_CATEGORY) for x in old.labels], NO_CATEGORY)
        return Categorical(Coding(labels, codes, old.origin, old.is_declared, is_fixed=True))

    def with_codes(self, codes: np.ndarray) -> "Categorical":
        return Categorical(replace(self.coding, codes=codes))

    def tolist(self) -> Any:
        return self.decoded().tolist()

    to_list = tolist

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if isinstance(dtype, str) and dtype == "category":
            return self
        kind = np.dtype(dtype).kind
        if kind in "iu" and (_is_called_by_jax() or not self.coding.is_numeric):
            return super().astype(dtype, *args, **options)
        try:
            return self.decoded().astype(dtype, *args, **options)
        except (TypeError, ValueError):
            raise self._refusal() from None

    def max(self, *args: Any, **options: Any) -> Any:
        """The last code, so that `group.max() + 1` counts the groups as it does for integers."""
        if self.coding.is_numeric and not self.coding.is_plain:
            raise ModelError(
                f"{user_location()}: {self.coding.origin.subject} is categorical, so max() could "
                "mean a code or a value. Use len(column.categories), or .astype(float).max()."
            )
        return np.where(self.isna(), 0, self.codes).max(*args, **options)

    def __getitem__(self, key: Any) -> Any:
        part: Any = super().__getitem__(key)
        if not isinstance(part, Categorical):
            part = with_coding(np.asarray(part), self.coding)
            if not self.coding.is_numeric or self.coding.is_plain:
                return part.tolist()
        return part if coding_behind(np.asarray(part)) else part.copy()

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, label: object) -> bool:
        return label in self.unique().tolist()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.tolist())

    def __format__(self, specification: str) -> str:
        return format(self.tolist(), specification)

    def __repr__(self) -> str:
        return f"Categorical({self})"

    def __str__(self) -> str:
        return str(self.decoded())

    def __jax_array__(self) -> jax.Array:
        """Without this, `jnp.asarray(column, float)` would leave no trace of the codes."""
        if self.ndim == 0:
            raise self._refusal()
        return jnp.asarray(np.asarray(self))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in _ON_CODES:
            return super().__array_function__(function, types, args, options)
        if function in (np.max, np.amax):
            return self.max(*args[1:], **options)
        if function is np.unique and len(args) == 1 and not options:
            return np.sort(self.unique())
        return self._on_labels(function, args, options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        function = getattr(ufunc, method)
        if method == "at" or _is_called_by_jax():  # It asks whether any index is negative.
            return function(*_replaced(args, np.asarray), **options)
        if ufunc is np.isnan:
            return self.isna()
        if any(isinstance(x, Categorical) for x in options.get("out", ())):
            raise self._refusal()
        if method == "__call__" and ufunc in (*_EQUALITIES, *_ORDERINGS):
            return self._compared(ufunc, args)
        return self._on_labels(function, args, options)

    def _compared(self, ufunc: np.ufunc, args: tuple[Any, ...]) -> Any:
        """NaN where the group is missing, since neither answer would be right."""
        coding, columns = self.coding, [x for x in args if isinstance(x, Categorical)]
        others = [x for x in args if not isinstance(x, Categorical)]
        if not coding.is_numeric and any(np.asarray(x).dtype.kind in "biuf" for x in others):
            raise self._refusal()
        if ufunc in _ORDERINGS and coding.is_declared and not coding.is_numeric:
            rank = np.vectorize({x: code for code, x in enumerate(coding.labels)}.__getitem__)
            sides = [np.asarray(x) if isinstance(x, Categorical) else rank(x) for x in args]
        else:
            sides = _replaced(args, lambda x: x.coding.values.take(np.asarray(x), mode="clip"))
        answer, is_missing = ufunc(*sides), columns[0].isna() | columns[-1].isna()
        return np.where(is_missing, np.nan, answer) if is_missing.any() else answer

    def _on_labels(self, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        args, values = _replaced((args, list(options.values())), Categorical.decoded)
        try:
            return function(*args, **dict(zip(options, values)))
        except TypeError:
            if self.coding.is_numeric:
                raise
            raise self._refusal() from None

    def _by_label(self, table: Any, missing: Any = np.nan) -> np.ndarray:
        """Each row's entry in a table with one for each category."""
        if self.isna().any():
            table = np.append(table, [missing]) if len(table) else np.array([missing])
        return np.asarray(np.take(table, np.asarray(self), axis=0, mode="clip"))

    def _refusal(self) -> ModelError:
        error = ModelError(f"{user_location()}: {self.coding.refusal()}")
        vars(error)["unplaced_message"] = self.coding.refusal()  # A site may give its own place.
        return error


def coding_behind(array: Any) -> Coding | None:
    """Of the column whose memory this array shows, if any."""
    while isinstance(array, np.ndarray) and not isinstance(array, Categorical):
        array = array.base
    return array.coding if isinstance(array, Categorical) else None


def with_coding(codes: np.ndarray, coding: Coding) -> Categorical:
    part = codes.view(Categorical)
    part.coding = coding
    return part


def _replaced(values: Any, change: Callable[[Categorical], Any]) -> Any:
    if type(values) in (list, tuple):
        return type(values)(_replaced(x, change) for x in values)
    return change(values) if isinstance(values, Categorical) else values


def _is_called_by_jax() -> bool:
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("jax.")


def _reads_as_number(label: Any) -> bool:
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True
