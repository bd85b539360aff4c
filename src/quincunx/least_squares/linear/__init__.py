"""The linear least-squares problem inside each iteration."""

from dataclasses import replace
from typing import Literal

from quincunx.errors import ModelError, user_location
from quincunx.least_squares.linear.dense import DenseQR
from quincunx.least_squares.linear.structure import CONSTANT, Pattern, Solver, Structure

__all__ = ["CONSTANT", "Method", "Pattern", "Solver", "Structure", "analyse"]

Method = Literal["auto", "qr", "cholesky", "schur"]

# QR is the more accurate, so it is used wherever it costs little more than the alternative.
_ALWAYS_DENSE = 24
_NEVER_DENSE = 200
_NEGLIGIBLE_WORK = 1e6


def analyse(structure: Structure, method: Method = "auto") -> Solver:
    """A solver for this structure, with all that depends on the structure alone done."""
    structure = Structure(structure.sizes, [_joined(pattern) for pattern in structure.patterns])
    structure.verify()
    try:
        if method == "qr" or structure.dim == 0 or (method == "auto" and _suits_qr(structure)):
            return DenseQR(structure)
        # Late, so that curve fits need not import SciPy's sparse matrices.
        from quincunx.least_squares.linear.iterative import ConjugateGradients, is_worth_iterating
        from quincunx.least_squares.linear.normal import Elimination, NormalEquations

        elimination = Elimination(structure, None if method == "auto" else method == "schur")
        if method == "auto" and is_worth_iterating(elimination):
            return ConjugateGradients(elimination)
        return NormalEquations(elimination)
    except MemoryError as error:
        raise ModelError(
            f"{user_location()}: The equations of these {structure.dim:,} unknowns do not fit in "
            f"memory with solver={method!r} ({error}). Leave the solver automatic, and look for "
            "residuals that read very many parameters or link distant ones."
        ) from error


def _joined(pattern: Pattern) -> Pattern:
    """Records that all read the same blocks are one record with many rows."""
    records = len(pattern.blocks)
    if records > 1 and (pattern.blocks == pattern.blocks[0]).all():
        return replace(pattern, blocks=pattern.blocks[:1], rows=records * pattern.rows)
    return pattern


def _suits_qr(structure: Structure) -> bool:
    dense_work = sum(records * rows * structure.dim**2 for records, rows, _ in structure.shapes)
    sparse_work = sum(records * rows * width**2 for records, rows, width in structure.shapes)
    is_cheap = dense_work <= 4 * sparse_work + _NEGLIGIBLE_WORK
    return structure.dim <= (_NEVER_DENSE if is_cheap else _ALWAYS_DENSE)
