"""What a case's exact formulas say about one example, derivatives included."""

from dataclasses import dataclass

import mpmath as mp
import numpy as np

from quincunx.errors import ValidationError
from quincunx.probability import constraints

TINY = np.finfo(float).tiny
# A result that is a sum of terms near one, as a log density is, cannot be closer than this.
ROUNDING = 1e-13


@dataclass(frozen=True)
class Slope:
    """A derivative along `direction`, which has the size of the argument itself."""

    direction: np.ndarray
    size: float

    def of(self, gradient):
        with np.errstate(all="ignore"):
            return float(np.sum(gradient * self.direction))


class Expected:
    """The quantities are "log_prob", "log_cdf" and "log_sf"."""

    def __init__(self, case, example):
        self.case, self.example, self.exact = case, example, case.exact
        self.uses_floats = self.exact.digits is None
        self.tolerance = example.tolerance or case.tolerance
        self.slope_tolerance = max(self.tolerance, 1e-5) if self.uses_floats else self.tolerance
        self.slope_floor = 1e-7 if self.uses_floats else ROUNDING
        support = case.distribution(example.parameters).support
        self.is_discrete = support.is_discrete
        self.low, self.high = constraints.bounds(support)
        self._probabilities = {}
        self._directions = {
            name: self._direction(name, value)
            for name, value in example.parameters.items()
            if name not in (*case.whole, *example.kinks)
        }

    def value(self, quantity, x):
        with self._precision():
            return float(self._quantity(quantity, self._arguments(x)))

    def slopes(self, quantity, x, *, in_value=True):
        """By the argument's name. Those that are not finite are left out."""
        directions = dict(self._directions)
        if in_value and self._value_can_move(x):
            directions["value"] = self._direction("value", x)
        return self._slopes(lambda arguments: self._quantity(quantity, arguments), x, directions)

    def moments(self):
        with self._precision():
            return [np.array(m, float) for m in self._moments(self._arguments(0.0))]

    def moment_slopes(self, which, weights):
        """Of a weighted sum of the means, if `which` is 0, or of the variances."""
        return self._slopes(
            lambda arguments: np.sum(weights * self._moments(arguments)[which]),
            0.0,
            self._directions,
        )

    def is_beyond_the_ends(self, x):
        """Whether the tails are 0 and 1 there."""
        has_mass_at_low = self.is_discrete or self.case.has_atoms
        return x >= self.high or x < self.low or (x == self.low and not has_mass_at_low)

    def _moments(self, arguments):
        return self.exact.moments(*list(arguments.values())[1:])

    def _quantity(self, quantity, arguments):
        x, *parameters = arguments.values()
        if quantity == "log_prob":
            return np.sum(self.exact.log_prob(x, *parameters))
        if self.is_beyond_the_ends(x) or mp.isinf(x):
            return 0.0 if (x >= self.high) == (quantity == "log_cdf") else -np.inf
        x = x - x % 1 if self.is_discrete else x
        tail, other = (self.exact.cdf, self.exact.sf)[:: 1 if quantity == "log_cdf" else -1]
        probability = self._probability(tail, x, *parameters)
        if probability < 0.9:
            return mp.log(probability)
        return mp.log1p(-self._probability(other, x, *parameters))

    def _probability(self, tail, *arguments):
        """Remembered, since both tails and all their slopes ask for the same ones."""
        key = (tail, *(tuple(np.ravel(argument)) for argument in arguments))
        if key not in self._probabilities:
            self._probabilities[key] = mp.mpf(tail(*arguments))
        return self._probabilities[key]

    def _slopes(self, function, x, directions):
        step = 1e-6 if self.uses_floats else mp.mpf(10) ** (-self.exact.digits // 2)
        slopes = {}
        with self._precision():
            arguments = self._arguments(x)
            centre = function(arguments)
            for name, direction in directions.items() if mp.isfinite(centre) else ():
                change = self._number(direction) * step
                near = function(arguments | {name: arguments[name] + change})
                size = (near - centre) / step
                if self.uses_floats:  # One-sided, and of the second order.
                    far = function(arguments | {name: arguments[name] + 2 * change})
                    size = 2 * size - (far - centre) / (2 * step)
                if np.isfinite(float(size)):
                    slopes[name] = Slope(direction, float(size))
        return slopes

    def _direction(self, name, value):
        value = np.array(value, float)
        size = np.max(abs(value), initial=0.0, where=np.isfinite(value)) or 1.0
        if value.ndim:
            noise = np.random.default_rng(0).normal(size=value.shape)
            # With few bits, a direction's sums and symmetries hold exactly in mpmath too.
            noise = np.round(8 * noise) * value.size
            direction = self.case.directions.get(name, lambda x: x)(noise)
            return direction * 2.0 ** np.round(np.log2(size / (abs(direction).max() or 1.0)))
        return np.array(size if name == "value" or self._can_rise(name, value) else -size)

    def _can_rise(self, name, value):
        try:
            self.case.distribution(self.example.parameters | {name: value + 1e-5 * abs(value)})
        except ValidationError:
            return False
        return True

    def _value_can_move(self, x):
        if self.is_discrete or "value" in self.example.kinks:
            return False
        return "value" in self.case.directions if np.ndim(x) else self.low < x < self.high

    def _arguments(self, x):
        return {
            name: self._number(v) for name, v in ({"value": x} | self.example.parameters).items()
        }

    def _number(self, value):
        value = np.array(value, float)[()]
        return value if self.uses_floats else np.frompyfunc(mp.mpf, 1, 1)(value)

    def _precision(self):
        return mp.workdps(self.exact.digits or 15)


class Mismatches(list):
    """Collects every disagreement, so that one run shows them all."""

    def compare(self, what, found, expected, relative, absolute=0.0):
        with np.errstate(all="ignore"):
            agrees = np.isclose(found, expected, relative, absolute + TINY, equal_nan=True)
        self.require(np.all(agrees), f"{what} is {found}, not {expected}")

    def require(self, holds, message):
        if not holds:
            self.append(message)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if self and kind is None:
            raise AssertionError("\n".join([f"{len(self)} mismatches:", *self[:30]]))
