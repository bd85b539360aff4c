"""Conjugate gradients on the normal equations, for problems whose factor would be dense."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from quincunx.compiler.loops.ir import Value, intrinsic
from quincunx.least_squares.linear.kernels import (
    Array,
    Code,
    Kernel,
    Variable,
    aligned_zeros,
    total,
)
from quincunx.least_squares.linear.normal import Elimination, NormalEquations
from quincunx.least_squares.linear.structure import CONSTANT, Pattern, Structure, starts_of

_WORK_PER_ENTRY = 50  # A factorisation does so many operations while a round passes one entry of J.
_FEWEST_ROUNDS = 25
_REMAINDER = 1e-4  # Of the gradient's squared length, as the preconditioner measures it.


def is_worth_iterating(elimination: Elimination) -> bool:
    """A Schur complement fills in when many cameras share points, and then few rounds will do."""
    if not elimination.is_schur or _affordable_rounds(elimination) < _FEWEST_ROUNDS:
        return False
    # The preconditioner takes a record's slots apart, which is wrong if two are one block.
    tables = (np.sort(pattern.blocks) for pattern in elimination.structure.patterns)
    return not any(((x[:, 1:] == x[:, :-1]) & (x[:, 1:] != CONSTANT)).any() for x in tables)


class ConjugateGradients:
    """A `Solver`, preconditioned by the blocks on the diagonal.

    If a step takes as long as a factorisation would, it and all later ones are factorised.
    """

    def __init__(self, elimination: Elimination) -> None:
        self._elimination, self._structure = elimination, elimination.structure
        self.method = "conjugate gradients"
        self._has_given_up = self._is_direct_current = False
        structure = self._structure
        slots = [
            Pattern(blocks[:, None], (width,), pattern.rows)
            for pattern in structure.patterns
            for blocks, width in zip(pattern.blocks.T, pattern.widths)
        ]
        self._diagonal = NormalEquations(Elimination(Structure(structure.sizes, slots), False))
        self._direction, self._response = aligned_zeros(structure.dim), aligned_zeros(structure.dim)
        self._multipliers = [
            _multiply.bind(
                *pattern.blocks.shape,
                pattern.rows,
                starts_of(np.array(pattern.widths)),
                np.append(structure.starts, CONSTANT).astype(np.int32)[pattern.blocks.ravel()],
                self._direction,
                self._response,
                later=1,
            )
            for pattern in structure.patterns
        ]

    def linearise(self, jacobians: Sequence[np.ndarray], residuals: Sequence[np.ndarray]) -> None:
        self._arrays = self._structure.checked(jacobians, residuals)
        self._is_direct_current = False
        slots = [
            (part, residual)
            for pattern, (jacobian, residual) in zip(self._structure.patterns, self._arrays)
            for part in np.split(jacobian, np.cumsum(pattern.widths)[:-1], axis=2)
        ]
        if not self._has_given_up:
            self._diagonal.linearise(*zip(*slots))
        source = self._direct() if self._has_given_up else self._diagonal
        self.gradient, self.curvature = source.gradient, source.curvature

    def step(self, damping: np.ndarray) -> np.ndarray | None:
        if not self._has_given_up:
            if not self._diagonal.factorised(damping):
                return None
            if (step := self._iterate(np.where(damping < np.inf, damping, 0))) is not None:
                return step
            self._has_given_up, self.method = True, self._direct().method
        return self._direct().step(damping)

    def undetermined(self) -> np.ndarray:
        return self._direct().undetermined()

    def inverse(self, parameters: np.ndarray) -> np.ndarray:
        return self._direct().inverse(parameters)

    def _iterate(self, damping: np.ndarray) -> np.ndarray | None:
        """The preconditioner gives zeros for the parameters that are held."""
        step, remainder = np.zeros_like(damping), -self.gradient
        direction, response = self._direction, self._response
        direction[:] = self._diagonal.solve(remainder)
        first = size = remainder @ direction
        for _ in range(_affordable_rounds(self._elimination)):
            if size <= _REMAINDER * first:
                return step
            np.multiply(damping, direction, out=response)
            for multiply, (jacobian, _) in zip(self._multipliers, self._arrays):
                multiply(jacobian)
            length = size / (direction @ response)
            step += length * direction
            remainder -= length * response
            downhill = self._diagonal.solve(remainder)
            earlier, size = size, remainder @ downhill
            direction *= size / earlier
            direction += downhill
        return None

    def _direct(self) -> NormalEquations:
        if not self._is_direct_current:
            self._equations.linearise(*zip(*self._arrays))
            self._is_direct_current = True
        return self._equations

    @cached_property
    def _equations(self) -> NormalEquations:
        return NormalEquations(self._elimination)


def _affordable_rounds(elimination: Elimination) -> int:
    entries = sum(records * rows * width for records, rows, width in elimination.structure.shapes)
    return int(elimination.work / (_WORK_PER_ENTRY * max(entries, 1)))


@Kernel
def _multiply(
    code: Code,
    records: Value,
    slots: Value,
    rows: Value,
    first_column: Array,
    first_parameter: Array,
    direction: Array,
    response: Array,
    jacobians: Array,
) -> None:
    """Adds `J.T @ J @ direction` to the response, in one pass over J."""

    def pieces(record: Value, row: Array) -> Iterator[tuple[Value, Value]]:
        """Vectors of a row's slopes, and the parameter at which each starts."""
        for slot in code.range(0, slots):
            start, column = first_parameter[record * slots + slot], first_column[slot]
            width = first_column[slot + 1] - column
            with code.when(start > CONSTANT):
                for at in code.range(0, width, code.lanes):
                    yield row.vector(column + at, code.lane_numbers() < width - at), start + at

    for record in code.range(0, records):
        for number in code.range(record * rows, (record + 1) * rows):
            row, terms = jacobians.after(number * first_column[slots]), Variable(code.zeros())
            for slopes, at in pieces(record, row):
                terms.value = intrinsic("fmuladd", slopes, direction.vector(at), terms.value)
            change = total(terms.value)
            for slopes, at in pieces(record, row):
                response[at] = intrinsic("fmuladd", slopes, change, response.vector(at))
