"""The sampler's options: checked for the user, then split by whether they change the code."""

import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from quincunx.errors import QuincunxError

DEFAULT_TREE_DEPTH = 10
SCOUTS_DEPTH = 5
_LARGE = 2048  # Beyond this, padding would cost a fit more than compiling does.
_BOUNDS = {"chains": [1], "draws": [1], "warmup": [0], "thin": [1], "max_tree_depth": [1, 30]}
_AUTOMATIC_TARGETS = (0.75, 0.98)


@dataclass(frozen=True)
class Options:
    chains: int
    draws: int
    warmup: int | None = None
    thin: int | None = None
    target_accept: float | None = None
    max_tree_depth: int = DEFAULT_TREE_DEPTH

    def __post_init__(self) -> None:
        for name, bounds in _BOUNDS.items():
            if (count := getattr(self, name)) is not None or name not in ("warmup", "thin"):
                require_integer(name, count, *bounds)
                object.__setattr__(self, name, int(count))  # NumPy's can overflow.
        target: Any = self.target_accept
        if not (target is None or (isinstance(target, numbers.Real) and 0 < float(target) < 1)):
            raise QuincunxError(
                f"target_accept must be a number above 0 and below 1, but it is {target!r}. "
                "Values near 1, such as 0.95, give smaller steps."
            )


class Settings(NamedTuple):
    """What one call of compiled code is told, so that changing it compiles nothing.

    Trajectories are counted from 0, with warm-up.
    """

    dim: Any = 0
    warmup: Any = 0
    first_kept: Any = 0  # The first trajectory to hand back.
    pause: Any = 0  # The first not to make.
    max_depth: Any = 0
    lowest_target: Any = 0.0  # For the acceptance rate.
    highest_target: Any = 0.0
    budget: Any = 0  # Of work, in gradients.


@dataclass(frozen=True)
class Layout:
    """The sizes of arrays: all that the sampler's code depends on."""

    size: int  # Of a vector, with padding.
    levels: int  # Of the stack of subtrees.
    held: int = 0  # Of the vector that trajectories hold still, with padding.

    @property
    def block(self) -> int:
        """The most draws that one call of compiled code returns."""
        return min(max(2**17 // (self.size + self.held), 4), 1024)


def settings_for(dim: int, options: Options, warmup: int, window: range) -> Settings:
    targets = [float(options.target_accept or automatic) for automatic in _AUTOMATIC_TARGETS]
    return Settings(dim, warmup, window.start, window.stop, options.max_tree_depth, *targets)


def layout_for(dim: int, options: Options, held: int = 0) -> Layout:
    """Sizes go 8, 16, 24, 32, 48, 64, 96, 128, 192, ..., so that models share machine code."""
    is_large = dim > _LARGE
    unit = max(8, 2 ** (dim - 1).bit_length() // (16 if is_large else 4))
    depth = max(options.max_tree_depth, SCOUTS_DEPTH if is_large else DEFAULT_TREE_DEPTH)
    # The held vector is only copied, so its sizes can be coarser: 1,024, 4,096, 16,384, ...
    held_size = max(1024, 4 ** -(-(held - 1).bit_length() // 2)) if held else 0
    return Layout(size=-(-max(dim, 1) // unit) * unit, levels=depth + 1, held=held_size)


def require_integer(name: str, value: Any, least: int, most: int | None = None) -> None:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (is_integer and value >= least and (most is None or value <= most)):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise QuincunxError(f"{name} must be an integer {bounds}, but it is {value!r}.")
