"""Bijections, and the choice of one that maps unconstrained space onto a constraint."""

from quincunx.probability.transforms.base import (
    ComposeTransform,
    IdentityTransform,
    IndependentTransform,
    InverseTransform,
    Transform,
)
from quincunx.probability.transforms.bijections import biject_to
from quincunx.probability.transforms.matrices import (
    CholeskyTransform,
    CorrCholeskyTransform,
    CorrMatrixCholeskyTransform,
    LowerCholeskyTransform,
)
from quincunx.probability.transforms.scalars import (
    AffineTransform,
    ExpTransform,
    PowerTransform,
    SigmoidTransform,
    SoftplusTransform,
)
from quincunx.probability.transforms.vectors import (
    LowerCholeskyAffine,
    OrderedTransform,
    PositiveOrderedTransform,
    SimplexToOrderedTransform,
    SimplexTransform,
    StickBreakingTransform,
    ZeroSumTransform,
)

__all__ = [
    "AffineTransform",
    "CholeskyTransform",
    "ComposeTransform",
    "CorrCholeskyTransform",
    "CorrMatrixCholeskyTransform",
    "ExpTransform",
    "IdentityTransform",
    "IndependentTransform",
    "InverseTransform",
    "LowerCholeskyAffine",
    "LowerCholeskyTransform",
    "OrderedTransform",
    "PositiveOrderedTransform",
    "PowerTransform",
    "SigmoidTransform",
    "SimplexToOrderedTransform",
    "SimplexTransform",
    "SoftplusTransform",
    "StickBreakingTransform",
    "Transform",
    "ZeroSumTransform",
    "biject_to",
]
