"""Floating-point building blocks: formats, polynomials, and sums and products without error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from quincunx.compiler.loops.ir import DType, Operand, Value, intrinsic, where

# A rounded number, and a correction to add to it that is far smaller.
Pair: TypeAlias = tuple[Value, Value]


@dataclass(frozen=True)
class Format:
    """The layout of the bits of a floating-point type."""

    dtype: DType
    unsigned: DType
    fraction_bits: int
    bias: int

    @staticmethod
    def of(x: Value) -> "Format":
        info = np.finfo(x.dtype)
        return Format(x.dtype, np.dtype(f"u{x.dtype.itemsize}"), info.nmant, info.maxexp - 1)

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to an integer, and leaves that in the sum's lowest bits."""
        return 1.5 * 2.0**self.fraction_bits

    def bits(self, number: float) -> int:
        return int(np.array(number, self.dtype).view(self.unsigned))

    def power_of_two(self, rounded: Value) -> Value:
        """The number whose biased exponent is in the lowest bits of `rounded`."""
        return (rounded.view(self.unsigned) << self.fraction_bits).view(self.dtype)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return intrinsic("fma", a, b, c)


def at_least(x: Value, limit: float) -> Value:
    """Keeps NaN, and is one instruction on x86, unlike LLVM's `maximum`."""
    return where(x < limit, limit, x)


def at_most(x: Value, limit: float) -> Value:
    return where(x > limit, limit, x)


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    """Lowest power first. Pairing the terms halves the latency of Horner's rule for one product."""
    terms = [fma(x, odd, even) for even, odd in zip(coefficients[::2], coefficients[1::2])]
    rest = [*terms, *coefficients[2 * len(terms) :]]
    if len(rest) > 6:
        return polynomial(x * x, rest)
    *lower, total = rest
    for term in reversed(lower):
        total = fma(total, x * x, term)
    assert isinstance(total, Value)
    return total


def exact_sum(larger: Operand, smaller: Value) -> Pair:
    """Exact if `larger` is a multiple of the last place of `smaller` (Dekker's sum)."""
    total = smaller + larger
    return total, smaller - (total - larger)


def exact_product(a: Value, b: Operand) -> Pair:
    product = a * b
    return product, fma(a, b, -product)


def quotient(numerator: Value, denominator: Pair) -> Pair:
    high, low = denominator
    reciprocal = 1 / high
    estimate = numerator * reciprocal
    return estimate, fma(-estimate, low, fma(-estimate, high, numerator)) * reciprocal
