"""The linear least-squares problem inside each iteration."""

from quincunx.least_squares.linear.simple import Simple
from quincunx.least_squares.linear.structure import CONSTANT, Pattern, Solver, Structure

__all__ = ["CONSTANT", "Pattern", "Solver", "Structure", "analyse"]


def analyse(structure: Structure) -> Solver:
    """The solver that suits this structure, with all that depends on the structure alone done."""
    return Simple(structure)
