"""The labels of a column of groups, and the integer codes that stand for them."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from quincunx.tables.origins import Origin

Labels = tuple[Hashable, ...]

# Beyond any axis, where pandas' -1 would pick the last group. It survives JAX's 32-bit indices.
NO_CATEGORY = 2**30 + 48_611


@dataclass(eq=False)
class Coding:
    """What all the parts of one column share."""

    labels: Labels
    codes: np.ndarray  # Of the whole column.
    origin: Origin
    is_declared: bool  # Whether the user chose the categories and their order.
    is_fixed: bool = False  # Whether they come from a fit, or from other columns.
    is_used: bool = False  # Whether the model has used the codes.
    is_decoded: bool = False  # Whether it has taken the labels of the rows.
    is_listed: bool = False  # Whether it has called `unique`, which pandas orders differently.
    names_rows: bool = False  # Whether a plate has taken its labels in the order of the rows.

    def mark(self, codes: np.ndarray) -> np.ndarray:
        """A copy of some codes, by which `coding_behind` finds this column."""
        owner = _Marked(codes.shape, np.int64)
        owner[...], owner.coding, owner.flags.writeable = codes, self, False
        return np.asarray(owner)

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


class _Marked(np.ndarray[Any, Any]):
    coding: Coding


def coding_behind(array: Any) -> Coding | None:
    """Of the column whose codes this array shows, if any."""
    while isinstance(array, np.ndarray) and not isinstance(array, _Marked):
        array = array.base
    return array.coding if isinstance(array, _Marked) else None


def _reads_as_number(label: Any) -> bool:
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True
