"""The elementary functions against mpmath, compiled straight from the loop IR."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import inf, nan

import jax
import numpy as np
import pytest
from mpmath import mp

from quincunx.compiler.elementary import ELEMENTARY
from quincunx.compiler.jit import jit
from quincunx.compiler.loops.emit import emit
from quincunx.compiler.loops.inspect import verify
from quincunx.compiler.loops.ir import POINTER, Builder
from quincunx.compiler.loops.machine import Function, Target, assemble, host
from tools import fit_polynomials

POINTS_PER_RANGE = 250
HAS_AVX2 = {"+avx2", "+fma"} <= set(host().features.split(","))
SHAPES = [
    pytest.param(1, host(), id="scalar"),
    pytest.param(3, host(), id="odd"),
    pytest.param(16, host(), id="wide"),
    pytest.param(
        8,
        Target(host().triple, "haswell", "+avx2,+fma"),
        id="avx2",
        marks=pytest.mark.skipif(not HAS_AVX2, reason="The host lacks AVX2 or FMA."),
    ),
]
each_shape = pytest.mark.parametrize(("lanes", "target"), SHAPES)
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32])

FUNCTIONS = {
    **ELEMENTARY,
    "logistic": jax.nn.sigmoid,
    "log1p_of_decay": lambda x: ELEMENTARY["log1p"](ELEMENTARY["exp"](-abs(x))),
}


@cache
def compiled(function, arity, dtype, lanes, target):
    builder = Builder()
    *sources, result = (
        builder.load(builder.offset(builder.arguments, i, POINTER), POINTER)
        for i in range(arity + 1)
    )
    operands = [builder.load(source, dtype, lanes) for source in sources]
    value = function(*operands)
    assert (value.dtype, value.lanes) == (dtype, lanes)
    builder.store(result, value)
    verify(builder)
    return Function(assemble(emit(builder), target), {})


def run(function, operands, lanes, target):
    if function is jax.nn.sigmoid:  # It is put together in the graph.
        return jit(function, backend="native", target=target)(*operands)
    count, dtype = len(operands[0]), operands[0].dtype
    code = compiled(function, len(operands), dtype, lanes, target)
    arrays = [np.resize(x, count + lanes) for x in (*operands, operands[0])]
    starts = np.array([x.ctypes.data for x in arrays], np.uintp)
    for table in starts + np.arange(0, count, lanes, np.uintp)[:, None] * dtype.itemsize:
        code.call(table.ctypes.data, None)
    return arrays[-1][:count]


class Points:
    """Seeded arguments for one floating-point type."""

    def __init__(self, dtype):
        self.random = np.random.default_rng(0)
        self.info = np.finfo(dtype)
        self.tiny, self.huge = float(self.info.smallest_subnormal), float(self.info.max)
        self.normal = float(self.info.smallest_normal)

    def between(self, low, high):
        return self.random.uniform(low, high, POINTS_PER_RANGE)

    def signs(self):
        return self.random.choice([-1.0, 1.0], POINTS_PER_RANGE)

    def magnitudes(self, low=None, high=None):
        return np.exp(self.between(math.log(low or self.tiny), math.log(high or self.huge)))

    def signed(self, high=None):
        return self.signs() * self.magnitudes(high=high)

    def near(self, centres):
        offsets = self.signs() * self.magnitudes(float(self.info.eps) / 2, 0.1)
        return self.random.choice(centres, POINTS_PER_RANGE) * (1 + offsets)

    def exponents(self, log=math.log):
        """Up to overflow and through the subnormal results, with the places where k steps."""
        low, high = log(self.tiny) - 2, log(self.huge)
        ends = [self.between(low, log(self.normal) + 1), self.near([high]), self.signed(-2 * low)]
        steps = self.near((np.arange(-60, 60) + 0.5) * log(2))
        return [*ends, steps, self.between(low, high), self.between(-40, 40), self.between(-2, 2)]

    def positives(self):
        ends = [self.magnitudes(high=4 * self.normal), [self.tiny, self.normal, self.huge]]
        return [*ends, self.magnitudes(), self.between(0, 4), self.near([0.5, 0.75, 1, 1.5, 2])]

    def above_minus_one(self):
        wholes = [x - 1.0 for x in self.positives()[3:]]
        return [*self.positives(), *wholes, self.signed(1), self.between(0.5, 1) * self.huge]

    def angles(self):
        quarters = np.rint(self.magnitudes(1, 2.0**31)) * (math.pi / 2)
        eighths = self.near(np.arange(-20, 20) * math.pi / 4)
        return [quarters, eighths, self.signed(), self.between(-7, 7), self.between(-2e9, 2e9)]

    def tails(self):
        underflow = math.sqrt(-math.log(self.tiny))
        ranges = [(-6, 6), (-1.5, 1.5), (0, underflow), (underflow - 1, underflow + 1)]
        return [self.signed(100), self.near([-1, 1]), *(self.between(*ends) for ends in ranges)]

    def probabilities(self):
        ends = self.signs() * (1 - self.magnitudes(float(self.info.epsneg), 0.01))
        return [ends, [1 - self.info.epsneg], self.signed(0.9), self.between(-0.9999, 0.9999)]

    def gamma_arguments(self):
        joins = self.near([0.5, 1, 1.4616321449683622, 2, 8])
        positive = [joins, self.magnitudes(), self.between(0, 3), self.between(3, 20)]
        awkward = self.near([*range(-20, 0), -0.504083, -1.573498, -2.457025, -2.747683])
        return [*positive, awkward, -self.magnitudes(high=1e15), self.between(-10, 0)]

    def powers(self):
        """Bases of every size, with exponents that give results of every size."""
        bases = np.concatenate([*self.positives(), self.near([0.5**0.5, 2**0.5])])
        bases = bases.astype(self.info.dtype).astype(float)
        bases = bases[(bases != 1) & (bases > 0)]
        logs = self.random.uniform(math.log(self.tiny) - 2, math.log(self.huge) + 2, len(bases))
        x = [bases, self.between(0, 10), self.between(-10, 0)]
        y = [logs / np.log(bases), self.between(-4, 4), np.rint(self.between(-30, 30))]
        return np.concatenate(x), np.concatenate(y)


def log_abs_gamma(x):
    return mp.loggamma(x).real


@dataclass(frozen=True)
class Claim:
    """A row of docs/accuracy.md: bounds in units in the last place."""

    exact: Callable
    points: Callable
    float64: float
    float32: float = 0.51
    reflects: bool = False


CLAIMS = {
    "exp": Claim(mp.exp, Points.exponents, 1.25, 1.25),
    "exp2": Claim(lambda x: 2**x, lambda points: points.exponents(math.log2), 1.25, 1.25),
    "expm1": Claim(mp.expm1, Points.exponents, 1.5, 1.5),
    "logistic": Claim(lambda x: 1 / (1 + mp.exp(-x)), Points.exponents, 2, 2),
    "tanh": Claim(mp.tanh, Points.exponents, 2, 2),
    "log": Claim(mp.log, Points.positives, 1.5, 1.5),
    "log2": Claim(lambda x: mp.log(x, 2), Points.positives, 0.51),
    "log1p": Claim(mp.log1p, Points.above_minus_one, 1.5, 1.5),
    "pow": Claim(mp.power, Points.powers, 1.5),
    "sin": Claim(mp.sin, Points.angles, 1.5),
    "cos": Claim(mp.cos, Points.angles, 1.5),
    "erf": Claim(mp.erf, Points.tails, 1.5),
    "erfc": Claim(mp.erfc, Points.tails, 3),
    "erf_inv": Claim(mp.erfinv, Points.probabilities, 3),
    "lgamma": Claim(log_abs_gamma, Points.gamma_arguments, 7, reflects=True),
    "digamma": Claim(mp.digamma, Points.gamma_arguments, 7, reflects=True),
}


@dataclass(frozen=True)
class Reference:
    """The exact results are `nearest + remainder * unit`."""

    operands: list
    nearest: np.ndarray
    remainder: np.ndarray
    unit: np.ndarray

    def errors(self, results):
        with np.errstate(over="ignore", invalid="ignore"):
            overflowed = np.isinf(results) & (results == self.nearest.astype(results.dtype))
            return np.where(
                overflowed, 0, abs((results - self.nearest) / self.unit - self.remainder)
            )


def reference_at(claim, operands):
    info, rows = np.finfo(operands[0].dtype), []
    # mpmath loses up to 60 bits at the zero of digamma, and in huge powers of numbers near one.
    with mp.workprec(140):
        for args in zip(*(map(mp.mpf, x.tolist()) for x in operands)):
            exact = claim.exact(*args)
            size = abs(exact)
            if claim.reflects and args[0] < 0:
                size = max(size, 1, claim.exact(1 - args[0]))
            size = min(max(size, float(info.smallest_normal)), float(info.max))
            unit = mp.ldexp(1, mp.frexp(size)[1] - 1 - info.nmant)
            rows.append((float(exact), float((exact - float(exact)) / unit), float(unit)))
    return Reference(operands, *np.array(rows).T)


@cache
def reference(name, dtype):
    claim = CLAIMS[name]
    points = claim.points(Points(dtype))
    if name == "pow":
        return reference_at(claim, [x.astype(dtype) for x in points])
    x = np.concatenate(points).astype(dtype)
    is_pole = (x <= 0) & (x == np.rint(x)) if claim.reflects else (x == -1) & (name == "log1p")
    return reference_at(claim, [x[~is_pole]])


def assert_within(bound, expected, results):
    errors = expected.errors(results)
    worst = np.argmax(errors)
    assert errors[worst] <= bound, f"at {[x[worst] for x in expected.operands]}"


def assert_identical(results, expected):
    np.testing.assert_array_equal(results, expected)
    is_zero = expected == 0
    np.testing.assert_array_equal(np.signbit(results[is_zero]), np.signbit(expected[is_zero]))


@each_shape
@each_dtype
@pytest.mark.parametrize("name", CLAIMS)
def test_error_is_within_the_documented_bound(name, dtype, lanes, target):
    expected = reference(name, dtype)
    results = run(FUNCTIONS[name], expected.operands, lanes, target)
    assert_within(getattr(CLAIMS[name], dtype.__name__), expected, results)


BIG = 1e30
NO_LOGARITHM = [(0.0, -inf), (-0.0, -inf), (-1e-40, nan), (-1, nan), (-inf, nan)]
ZEROS = [(0.0, 0.0), (-0.0, -0.0)]
EXPONENTIAL = [(0.0, 1), (-0.0, 1), (inf, inf), (BIG, inf), (-inf, 0), (-BIG, 0), (-1100, 0)]
SPECIAL_VALUES = {
    "exp": EXPONENTIAL,
    "exp2": [*EXPONENTIAL, (1024, inf), *((k, 2.0**k) for k in (-1074, -149, -1, 10, 127, 1023))],
    "expm1": [*ZEROS, (inf, inf), (710, inf), (BIG, inf), (-inf, -1), (-BIG, -1), (-40, -1)],
    "logistic": [(0.0, 0.5), (-0.0, 0.5), (inf, 1), (BIG, 1), (-inf, 0), (-BIG, 0)],
    "tanh": [*ZEROS, (inf, 1), (20, 1), (BIG, 1), (-inf, -1), (-BIG, -1)],
    "log": [*NO_LOGARITHM, (1, 0), (inf, inf)],
    "log2": [*NO_LOGARITHM, (inf, inf), *((2.0**k, k) for k in range(-149, 128))],
    "log1p": [*ZEROS, (-1, -inf), (-1.5, nan), (-BIG, nan), (-inf, nan), (inf, inf)],
    "log1p_of_decay": [(inf, 0), (-inf, 0), (BIG, 0)],
    "sin": [*ZEROS, (inf, nan), (-inf, nan)],
    "cos": [(0.0, 1), (-0.0, 1), (inf, nan), (-inf, nan)],
    "erf": [*ZEROS, (inf, 1), (BIG, 1), (-inf, -1), (-BIG, -1)],
    "erfc": [(0.0, 1), (-0.0, 1), (inf, 0), (BIG, 0), (-inf, 2), (-BIG, 2)],
    "erf_inv": [*ZEROS, (1, inf), (-1, -inf), (1.5, nan), (-BIG, nan), (inf, nan), (-inf, nan)],
    "lgamma": [(1, 0), (2, 0), *((x, inf) for x in (0.0, -0.0, -1, -2, -9, -BIG, inf, -inf))],
    "digamma": [(inf, inf), *((x, nan) for x in (0.0, -0.0, -1, -2, -9, -BIG, -inf))],
}


@each_shape
@each_dtype
@pytest.mark.parametrize("name", SPECIAL_VALUES)
def test_special_values_are_exact(name, dtype, lanes, target):
    # The last NaN has every bit set, which exponent arithmetic must not turn into a number.
    nans = [(nan, nan), (-nan, nan), (np.int64(-1).view(np.float64), nan)]
    with np.errstate(over="ignore"):
        x, expected = np.array(SPECIAL_VALUES[name] + nans).astype(dtype).T
    assert_identical(run(FUNCTIONS[name], [x], lanes, target), expected)


@each_shape
@each_dtype
def test_pow_has_the_special_cases_of_c99(dtype, lanes, target):
    sizes = [0.0, 0.25, 1, 4, inf, nan]
    exponents = [0.0, 0.5, 1, 2, 3, 2.0**23 + 1, 2.0**53 - 1, 2.0**53, float(np.finfo(dtype).max)]
    pairs = product(sizes, [*exponents, inf, nan], (1, -1), (1, -1))
    x, y = np.array([(a * x, b * y) for x, y, a, b in pairs], dtype).T
    with np.errstate(all="ignore"):
        # Extended precision reaches the C library's pow, not one of NumPy's vectorised ones.
        expected = np.power(x.astype(np.longdouble), y.astype(np.longdouble)).astype(dtype)
    assert_identical(run(ELEMENTARY["pow"], [x, y], lanes, target), expected)


def test_pow_repeats_a_scalar_operand():
    x, power = np.array([2.0, 3.0, 4.0]), ELEMENTARY["pow"]
    assert run(lambda v: power(v, v.lane(0)), [x], 3, host()) == pytest.approx(x**2, rel=1e-15)
    assert run(lambda v: power(v.lane(0), v), [x], 3, host()) == pytest.approx(2**x, rel=1e-15)


@each_dtype
def test_short_log1p_of_a_decay_keeps_the_bound(dtype):
    x = np.concatenate(Points(dtype).exponents()).astype(dtype)
    decay = run(ELEMENTARY["exp"], [-abs(x)], 16, host())
    results = run(FUNCTIONS["log1p_of_decay"], [x], 16, host())
    assert_within(CLAIMS["log1p"].float64, reference_at(CLAIMS["log1p"], [decay]), results)


def test_log1p_of_another_exponential_takes_the_general_path():
    exp, log1p, x = ELEMENTARY["exp"], ELEMENTARY["log1p"], np.linspace(-30, 30, 16)
    results = run(lambda v: log1p(exp(-v)), [x], 16, host())
    assert results == pytest.approx(np.logaddexp(0, -x), rel=1e-15, abs=0)


@each_dtype
@pytest.mark.parametrize("name", sorted(ELEMENTARY.keys() - CLAIMS.keys()))
def test_c_library_functions_are_the_right_ones(name, dtype):
    x = np.array([0.2, 0.5, 0.9], dtype) + (name == "acosh")
    operands = [x, -x[::-1]] if name == "atan2" else [x]
    expected = [getattr(math, name)(*args) for args in zip(*operands)]
    results = run(ELEMENTARY[name], operands, 3, host())
    np.testing.assert_allclose(results, expected, rtol=np.finfo(dtype).eps * 4)


def test_fitting_script_reproduces_the_coefficients():
    assert fit_polynomials.source() == fit_polynomials.OUTPUT.read_text()
