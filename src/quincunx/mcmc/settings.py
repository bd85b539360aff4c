"""The sampler's options: checked for the user, then split by whether they change the code."""

import numbers
from dataclasses import dataclass

import numpy as np
from jax import Array

from quincunx.errors import QuincunxError
from quincunx.records import record

DEFAULT_WARMUP = 300
DEFAULT_TREE_DEPTH = 10
_DEEPEST_TREE = 30


@dataclass(frozen=True)
class Options:
    chains: int
    draws: int
    warmup: int
    target_accept: float
    max_tree_depth: int

    def __post_init__(self) -> None:
        require_integer("chains", self.chains, 1)
        require_integer("draws", self.draws, 1)
        require_integer("warmup", self.warmup, 0)
        require_integer("max_tree_depth", self.max_tree_depth, 1, _DEEPEST_TREE)
        if not (isinstance(self.target_accept, numbers.Real) and 0 < self.target_accept < 1):
            raise QuincunxError(
                f"target_accept must be a number above 0 and below 1, but it is "
                f"{self.target_accept!r}. Values near 1, such as 0.95, give smaller steps."
            )


@record
class Settings:
    """What compiled code reads at run time, so that changing it compiles nothing."""

    dim: Array
    warmup: Array
    draws: Array
    target_accept: Array
    max_depth: Array


@dataclass(frozen=True)
class Layout:
    """The sizes of arrays: all that the sampler's code depends on."""

    size: int  # Of a vector, with padding.
    levels: int  # Of the stack of subtrees.

    @property
    def block(self) -> int:
        """The most draws that one call of compiled code returns."""
        return min(max(2**17 // self.size, 16), 1024)


def settings_for(dim: int, options: Options) -> Settings:
    values: list = [  # type: ignore[type-arg]
        *(np.array(count, np.int64) for count in (dim, options.warmup, options.draws)),
        np.array(options.target_accept, np.float64),
        np.array(options.max_tree_depth, np.int64),
    ]
    return Settings(*values)


def layout_for(dim: int, options: Options) -> Layout:
    """Sizes go 8, 16, 24, 32, 48, 64, 96, 128, 192, ..., so that models share machine code."""
    unit = max(8, 2 ** (dim - 1).bit_length() // 4)
    return Layout(-(-dim // unit) * unit, max(options.max_tree_depth, DEFAULT_TREE_DEPTH) + 1)


def require_integer(name: str, value: object, least: int, most: float = np.inf) -> None:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (is_integer and least <= int(value) <= most):  # type: ignore[call-overload]
        bounds = f"of at least {least}" if most == np.inf else f"from {least} to {most}"
        raise QuincunxError(f"{name} must be an integer {bounds}, but it is {value!r}.")
