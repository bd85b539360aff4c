"""The format of a case in the contract suite, which gathers `CASES` from the other modules here.

    Case(
        dist.Exponential,
        Exact(
            log_prob=lambda x, rate: mp.log(rate) - rate * x,
            cdf=lambda x, rate: -mp.expm1(-rate * x),
            sf=lambda x, rate: mp.exp(-rate * x),
            moments=lambda rate: (1 / rate, 1 / rate**2),
        ),
        [
            Example({"rate": 2.5}, inside=[0, 0.2, 40], outside=[-1]),
            Example({"rate": 1e-100}, inside=[1, 1e104], float32=False),
        ],
        invalid={"rate": [-1.0, 0.0]},
    )

A case costs a few compilations and an example costs none, so prefer more examples to more cases.
`pytest tests/probability/test_families.py -k Exponential` runs the cases with that in their name.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np


@dataclass(frozen=True)
class Exact:
    """Formulas in mpmath, of a value and then the parameters in the examples' order.

    Numbers arrive as `mpf`, and arrays as NumPy arrays of them. Values lie in the support. The
    suite takes derivatives itself, by differences, and uses whichever of `cdf` and `sf` is smaller.
    """

    log_prob: Callable
    cdf: Callable | None = None  # Every scalar distribution needs both tails.
    sf: Callable | None = None
    moments: Callable | None = None  # The mean and variance, if the distribution has them.
    digits: int | None = 60  # None if the formulas take and return floats, as SciPy's do.


def from_scipy(freeze, *, tails=True, moments=True):
    """From a function of the parameters to a frozen SciPy distribution.

    Differences of floats are coarse, so gradients are then checked to five digits only, and not
    far into the tails.
    """

    def log_prob(x, *parameters):
        frozen = freeze(*parameters)
        return frozen.logpmf(x) if hasattr(frozen, "logpmf") else frozen.logpdf(x)

    def method(name):
        return (lambda x, *parameters: getattr(freeze(*parameters), name)(x)) if tails else None

    def mean_and_variance(*parameters):
        return freeze(*parameters).mean(), freeze(*parameters).var()

    return Exact(
        log_prob, method("cdf"), method("sf"), mean_and_variance if moments else None, digits=None
    )


@dataclass(frozen=True)
class Example:
    """One set of parameters. All examples of a case have the same names and shapes."""

    parameters: dict
    inside: Sequence  # Values in the support, its ends and far tails included.
    outside: Sequence = ()  # Values whose log density is minus infinity.
    _: KW_ONLY
    # Log probabilities, up to log(1/2). The quantile that leaves each in either tail is checked.
    levels: Sequence[float] = (-0.7, -3.0, -30.0, -200.0)
    # Parameters, or "value", with no derivative here. At the end of a scalar parameter's range the
    # one-sided derivative is checked, and wherever the exact result is infinite none is.
    kinks: Sequence[str] = ()
    draws: bool = True  # False if floats cannot resolve the draws.
    float32: bool = True  # False if the parameters are beyond float32's range or precision.
    tolerance: float | None = None  # Replaces the case's. Say why in a comment.


@dataclass(frozen=True)
class Case:
    """A family, or one use of a combinator. The first example should be an ordinary one."""

    family: type  # The exported class or function that the case covers.
    exact: Exact
    examples: Sequence[Example]
    _: KW_ONLY
    # For each parameter, values that are invalid among the first example's other parameters.
    invalid: dict = field(default_factory=dict)
    # From the parameters, by name, to the distribution. By default it is `family`.
    build: Callable | None = None
    label: str = ""  # Tells a family's cases apart.
    also_covers: Sequence[type] = ()  # Other exported names that the case exercises.
    whole: Sequence[str] = ()  # Parameters that are counts, and so are not differentiated.
    # For an array parameter that must stay in a set, what takes any array to a direction within
    # it: `sum_to_zero`, `symmetric`, `np.tril`. With "value", vector values are differentiated too.
    directions: dict = field(default_factory=dict)
    # For vectors and matrices: from many draws and the parameters, as floats, to a list of
    # arrays that are each uniform on (0, 1) if the sampler is right. Moments are checked anyway.
    uniforms: Callable | None = None
    has_atoms: bool = False  # Whether a continuous distribution also has point masses.
    pathwise: bool = True  # False if continuous draws have no unbiased gradient, as in a mixture.
    broadcasts: bool = True  # False if `build` cannot take parameters with more leading axes.
    tolerance: float = 1e-10  # Relative, for values and gradients.

    @property
    def name(self):
        return "-".join(filter(None, [self.family.__name__, self.label]))

    def distribution(self, parameters):
        return (self.build or self.family)(**parameters)


def sum_to_zero(vector):
    return vector - vector.mean(axis=-1, keepdims=True)


def symmetric(matrix):
    return (matrix + np.swapaxes(matrix, -1, -2)) / 2
