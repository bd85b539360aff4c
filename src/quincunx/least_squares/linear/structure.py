"""Where a block-sparse Jacobian has its entries, and what every solver of it offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

CONSTANT = -1
LEAST_INVOLVEMENT = 1e-6  # In a direction that is undetermined, for a parameter to count as such.


@dataclass(frozen=True)
class Pattern:
    """One class of records. Each record has `rows` residuals, and reads one block in each slot.

    Its Jacobians come stacked as `(records, rows, sum(widths))`, with the slots side by side. The
    columns of a `CONSTANT` block are ignored, and those of a block that is read twice add up.
    """

    blocks: np.ndarray  # (records, slots)
    widths: tuple[int, ...]  # The size of every block in each slot.
    rows: int


@dataclass(frozen=True)
class Structure:
    """The parameters are blocks of these sizes, laid end to end in one vector."""

    sizes: np.ndarray
    patterns: Sequence[Pattern]

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each block begins, and then the number of parameters."""
        return starts_of(self.sizes)

    @property
    def dim(self) -> int:
        return int(self.starts[-1])

    def columns(self, pattern: Pattern) -> np.ndarray:
        """The parameter of each column of each record's Jacobian, or `dim` for a constant."""
        blocks = np.repeat(pattern.blocks, pattern.widths, axis=1)
        within = np.array([at for width in pattern.widths for at in range(width)], np.int64)
        return np.where(blocks == CONSTANT, self.dim, self.starts[blocks] + within)

    def verify(self) -> None:
        """Machine code trusts the structure, so a mistake in it would corrupt memory."""
        assert (self.sizes > 0).all()
        for pattern in self.patterns:
            for blocks, width in zip(pattern.blocks.T, pattern.widths, strict=True):
                assert ((blocks >= CONSTANT) & (blocks < len(self.sizes))).all()
                assert (np.append(self.sizes, width)[blocks] == width).all()

    def checked(
        self, jacobians: Sequence[np.ndarray], residuals: Sequence[np.ndarray]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each pattern's arrays, in the form that machine code will trust them to have."""
        return [
            (
                np.ascontiguousarray(jacobian, float).reshape(shape),
                np.ascontiguousarray(residual, float).reshape(shape[:2]),
            )
            for shape, jacobian, residual in zip(self.shapes, jacobians, residuals, strict=True)
        ]

    @cached_property
    def shapes(self) -> list[tuple[int, int, int]]:
        return [(len(each.blocks), each.rows, sum(each.widths)) for each in self.patterns]


class Solver(Protocol):
    """The linear model `J @ step + r` of the residuals. Use one from one thread at a time."""

    method: str  # For reports, such as "dense QR".
    gradient: np.ndarray  # J.T @ r
    curvature: np.ndarray  # The squared norms of J's columns.

    def linearise(self, jacobians: Sequence[np.ndarray], residuals: Sequence[np.ndarray]) -> None:
        """Takes each pattern's stacked Jacobians and `(records, rows)` residuals.

        They must stay unchanged until the next call. If one is not finite, nor is `gradient` or
        `curvature`.
        """

    def step(self, damping: np.ndarray) -> np.ndarray | None:
        """Minimises `|J @ step + r|² + damping @ step²`, or gives None if that is singular.

        Infinite damping holds a parameter still. The model's cost falls by
        `(damping @ step² - gradient @ step) / 2`.
        """

    def undetermined(self) -> np.ndarray:
        """The parameters that can move together with no change in `J @ step`, in order."""

    def inverse(self, parameters: np.ndarray) -> np.ndarray:
        """These rows and columns of the inverse of `J.T @ J`, if nothing is undetermined."""


def starts_of(lengths: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def column_lengths(curvature: np.ndarray) -> np.ndarray:
    """With 1 for an empty column, so that they can divide."""
    return np.asarray(np.sqrt(np.where(curvature > 0, curvature, 1.0)))
