"""The sampler's options: checked for the user, then split by whether they change the code."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from quincunx.errors import QuincunxError
from quincunx.records import record

DEFAULT_WARMUP = 250
DEFAULT_TREE_DEPTH = 10
_DEEPEST_TREE = 30
_AUTOMATIC_TARGETS = (0.75, 0.98)


@dataclass(frozen=True)
class Options:
    chains: int
    draws: int
    warmup: int = DEFAULT_WARMUP
    target_accept: float | None = None
    max_tree_depth: int = DEFAULT_TREE_DEPTH

    def __post_init__(self) -> None:
        require_integer("chains", self.chains, 1)
        require_integer("draws", self.draws, 1)
        require_integer("warmup", self.warmup, 0)
        require_integer("max_tree_depth", self.max_tree_depth, 1, _DEEPEST_TREE)
        for count in ("chains", "draws", "warmup", "max_tree_depth"):
            object.__setattr__(self, count, int(getattr(self, count)))  # NumPy's can overflow.
        target: Any = self.target_accept
        if not (target is None or (isinstance(target, numbers.Real) and 0 < float(target) < 1)):
            raise QuincunxError(
                f"target_accept must be a number above 0 and below 1, but it is {target!r}. "
                "Values near 1, such as 0.95, give smaller steps."
            )


@record
class Settings:
    """What compiled code reads at run time, so that changing it compiles nothing."""

    dim: Array
    warmup: Array
    max_depth: Array
    lowest_target: Array  # For the acceptance rate.
    highest_target: Array


@dataclass(frozen=True)
class Layout:
    """The sizes of arrays: all that the sampler's code depends on."""

    size: int  # Of a vector, with padding.
    levels: int  # Of the stack of subtrees.
    held: int = 0  # Of the vector that trajectories hold still, with padding.

    @property
    def block(self) -> int:
        """The most draws that one call of compiled code returns."""
        return min(max(2**17 // (self.size + self.held), 16), 1024)


def settings_for(dim: int, options: Options) -> Settings:
    counts = (dim, options.warmup, options.max_tree_depth)
    targets = _AUTOMATIC_TARGETS if options.target_accept is None else [options.target_accept] * 2
    scalar: Any = np.array
    return Settings(*(scalar(n, np.int64) for n in counts), *(scalar(float(t)) for t in targets))


def layout_for(dim: int, options: Options, held: int = 0) -> Layout:
    """Sizes go 8, 16, 24, 32, 48, 64, 96, 128, 192, ..., so that models share machine code."""
    unit = max(8, 2 ** (dim - 1).bit_length() // 4)
    depth = max(options.max_tree_depth, DEFAULT_TREE_DEPTH)
    # The held vector is only copied, so its sizes can be coarser: 1,024, 4,096, 16,384, ...
    held_size = max(1024, 4 ** -(-(held - 1).bit_length() // 2)) if held else 0
    return Layout(size=-(-max(dim, 1) // unit) * unit, levels=depth + 1, held=held_size)


def require_integer(name: str, value: Any, least: int, most: int | None = None) -> None:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (is_integer and value >= least and (most is None or value <= most)):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise QuincunxError(f"{name} must be an integer {bounds}, but it is {value!r}.")
