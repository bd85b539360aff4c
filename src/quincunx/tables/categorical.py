"""Columns of groups: codes where they index, and labels everywhere else."""

import dis
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from quincunx.errors import ModelError, user_location
from quincunx.tables.coding import NO_CATEGORY, Coding, Labels
from quincunx.tables.series import SeriesLike

_REARRANGING = {"reshape", "ravel", "flatten", "squeeze", "expand_dims", "transpose", "copy"}
_REARRANGING |= {"repeat", "tile", "take", "broadcast_to"}
_ON_CODES = {np.shape, np.ndim, np.size, np.bincount, np.may_share_memory, np.take}
_EQUALITIES = (np.equal, np.not_equal)
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
# Python 3.14 counts `x[i]` among its binary operations. The others never ask for an array.
_SUBSCRIPTS = {"BINARY_SUBSCR", "STORE_SUBSCR", "BINARY_OP"}


@jax.tree_util.register_pytree_node_class
class Categorical(NDArrayOperatorsMixin):
    """An array of codes to JAX and within square brackets, and of labels to everything else.

    No ndarray could be both, since `np.asarray` shows its memory. Nor does an index have a protocol
    of its own, so the class looks at who is asking. `density/codes.py` checks what JAX then did.
    """

    def __init__(self, coding: Coding, part: np.ndarray | None = None) -> None:
        self.coding = coding
        self.raw = coding.mark(coding.codes if part is None else np.asarray(part))
        self.shape, self.ndim, self.size = self.raw.shape, self.raw.ndim, self.raw.size

    # The spellings of pandas and Polars

    @property
    def categories(self) -> np.ndarray:
        self.coding.is_used = True
        return self.coding.values.copy().view(SeriesLike)

    @property
    def codes(self) -> SeriesLike:
        self.coding.is_used = True
        return self.raw.copy().view(SeriesLike)

    cat = values = property(lambda self: self)

    def to_numpy(self, dtype: Any = None) -> Any:
        return self if dtype is None else self.astype(dtype)

    def get_categories(self) -> np.ndarray:
        return self.categories

    def to_physical(self) -> np.ndarray:
        return self.codes

    def isna(self) -> np.ndarray:
        return np.asarray(self.raw == NO_CATEGORY)

    def isin(self, labels: Sequence[Hashable]) -> np.ndarray:
        wanted = set(labels)
        return self._by_label([x in wanted for x in self.coding.labels])

    def map(self, lookup: Any) -> np.ndarray:
        find = lookup if callable(lookup) else lambda label: lookup.get(label, np.nan)
        return self._by_label(list(map(find, self.coding.labels)))

    def unique(self) -> np.ndarray:
        self.coding.is_listed = True
        return self.present()

    def nunique(self) -> int:
        return len(self.present())

    is_null, is_in, n_unique = isna, isin, nunique

    # Labels

    def decoded(self) -> np.ndarray:
        """The label of each row. A missing one is NaN among numbers, and else None."""
        self.coding.is_decoded = True
        return self._by_label(self.coding.values, np.nan if self.coding.is_numeric else None)

    def present(self) -> np.ndarray:
        """The labels that occur, in the order of the categories."""
        return np.asarray(self.coding.values[np.unique(self.raw[~self.isna()])])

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
        """Words have no numbers but their codes."""
        if isinstance(dtype, str) and dtype == "category":
            return self
        if _is_called_by_jax():
            return jnp.asarray(self.raw).astype(dtype)
        try:
            return self.decoded().astype(dtype, *args, **options)
        except (TypeError, ValueError):
            if np.dtype(dtype).kind in "iu" and not self.coding.stray_text:
                return self
            raise self._refusal() from None

    def max(self, *args: Any, **options: Any) -> Any:
        """The last code, so that `group.max() + 1` counts the groups as it does for integers."""
        if self.coding.is_numeric and not self.coding.is_plain:
            raise ModelError(
                f"{user_location()}: {self.coding.origin.subject} is categorical, so max() could "
                "mean a code or a value. Use len(column.categories), or .astype(float).max()."
            )
        return np.where(self.isna(), 0, self.codes.to_numpy()).max(*args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"A column of groups has no attribute {name!r}.")
        if name in _REARRANGING:
            return partial(self._rearranged, getattr(np.ndarray, name))
        return getattr(self.raw if _is_called_by_jax() else self.decoded(), name)

    def __getitem__(self, key: Any) -> Any:
        part = Categorical(self.coding, self.raw[key])
        is_ambiguous = self.coding.is_numeric and not self.coding.is_plain
        return part if part.ndim or is_ambiguous else part.tolist()

    def __len__(self) -> int:
        return len(self.raw)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist()) if self.ndim == 1 else map(self.__getitem__, range(len(self)))

    def __contains__(self, label: object) -> bool:
        return label in self.present().tolist()

    def __bool__(self) -> bool:
        return bool(self.decoded())

    def __float__(self) -> float:
        return float(self.as_numbers())

    def __hash__(self) -> int:
        return hash(self.tolist())

    def __format__(self, specification: str) -> str:
        return format(self.tolist(), specification)

    def __repr__(self) -> str:
        return f"Categorical({self.decoded()})"

    # What JAX sees

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """JAX's indexing takes nothing but arrays, where its functions take `__jax_array__`."""
        is_index = _is_called_by_jax() and "indexing" in sys._getframe(1).f_globals["__name__"]
        return np.ndarray if is_index else Categorical

    @property
    def __jax_array__(self) -> Callable[[], jax.Array] | None:
        """None for `typeof`, which would otherwise refuse it as an index."""
        is_typed = sys._getframe(1).f_code.co_name == "typeof"
        return None if is_typed else partial(jnp.asarray, self.raw)

    def tree_flatten(self) -> tuple[list[np.ndarray], None]:
        return [self.raw], None

    @classmethod
    def tree_unflatten(cls, _: None, codes: list[Any]) -> Any:
        return codes[0]

    # What NumPy sees

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if _is_called_by_jax() or (dtype is None and _is_called_by_subscript()):
            self.coding.is_used = True
            return self.raw
        converted = self.decoded() if dtype is None else self.astype(dtype)
        return self.codes.to_numpy() if converted is self else converted

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function.__name__ in _REARRANGING and args and args[0] is self:
            return self._rearranged(function, *args[1:], **options)
        if function in _ON_CODES:
            return function(*_replaced(args, lambda x: x.raw), **options)
        if function in (np.max, np.amax):
            return self.max(*args[1:], **options)
        if function is np.unique and len(args) == 1 and not options:
            return np.sort(self.present())
        return self._on_labels(function, args, options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        function = getattr(ufunc, method)
        if method == "at" or _is_called_by_jax():  # It asks whether any index is negative.
            return function(*_replaced(args, lambda x: x.raw), **options)
        if ufunc is np.isnan:
            return self.isna()
        if any(isinstance(x, Categorical) for x in options.get("out", ())):
            raise self._refusal()
        if method == "__call__" and ufunc in (*_EQUALITIES, *_ORDERINGS):
            return self._compared(ufunc, args)
        return self._on_labels(function, args, options)

    def _rearranged(self, function: Any, *args: Any, **options: Any) -> "Categorical":
        return Categorical(self.coding, function(self.raw, *args, **options))

    def _compared(self, ufunc: np.ufunc, args: tuple[Any, ...]) -> Any:
        """NaN where the group is missing, since neither answer would be right."""
        coding, columns = self.coding, [x for x in args if isinstance(x, Categorical)]
        others = [x for x in args if not isinstance(x, Categorical)]
        if not coding.is_numeric and any(np.asarray(x).dtype.kind in "biuf" for x in others):
            raise self._refusal()
        ordered = [x.coding for x in columns if x.coding.is_declared and not x.coding.is_numeric]
        if ufunc in _ORDERINGS and ordered:
            order = max(ordered, key=lambda x: len(x.labels))
            sides = [_ranked(x, order) for x in args]
        else:
            sides = _replaced(args, lambda x: x.coding.values.take(x.raw, mode="clip"))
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
        return np.asarray(np.take(table, self.raw, axis=0, mode="clip"))

    def _refusal(self) -> ModelError:
        error = ModelError(f"{user_location()}: {self.coding.refusal()}")
        vars(error)["unplaced_message"] = self.coding.refusal()  # A site may give its own place.
        return error


def _ranked(value: Any, order: Coding) -> np.ndarray:
    """Where labels come in a declared order, which another column's own codes need not show."""
    rank_of = {label: rank for rank, label in enumerate(order.labels)}
    is_column = isinstance(value, Categorical)
    for label in (value.present() if is_column else np.ravel(value)).tolist():
        if label not in rank_of:
            raise ModelError(
                f"{user_location()}: {label!r} has no place in the order of "
                f"{order.origin.subject}, which is {list(order.labels)}. Declare it as a category."
            )
    if not is_column:
        return np.asarray(np.vectorize(rank_of.get)(value))
    own = value.coding
    shared = [rank_of[label] for label in own.labels if label in rank_of]
    if own.is_declared and shared != sorted(shared):
        raise ModelError(
            f"{user_location()}: The order of {order.origin.subject} is {list(order.labels)}, but "
            f"that of {own.origin.subject} is {list(own.labels)}. Declare one order for both."
        )
    return np.asarray(value._by_label([rank_of.get(label, 0) for label in own.labels], 0))


def _replaced(values: Any, change: Callable[[Categorical], Any]) -> Any:
    if type(values) in (list, tuple):
        return type(values)(_replaced(x, change) for x in values)
    return change(values) if isinstance(values, Categorical) else values


def _is_called_by_jax() -> bool:
    """Of the method that asks, apart from any of NumPy's operators in between."""
    frame: Any = sys._getframe(2)
    if frame.f_globals.get("__name__") == NDArrayOperatorsMixin.__module__:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("jax.")


def _is_called_by_subscript() -> bool:
    frame = sys._getframe(2)
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in _SUBSCRIPTS
