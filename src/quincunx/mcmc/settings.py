"""The sampler's options: checked for the user, then split by whether they change the code."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from quincunx.compiler.linking import LARGE, padded_size
from quincunx.errors import QuincunxError

Precision = Literal["float64", "float32"]

DEFAULT_TREE_DEPTH = 10
SCOUTS_DEPTH = 5
_BOUNDS = {"chains": [1], "warmup": [0], "thin": [1], "max_tree_depth": [1, 30], "superchains": [2]}
_USUAL_MOST_DRAWS = 100_000
_AUTOMATIC_TARGETS = (0.75, 0.98)


@dataclass(frozen=True)
class Options:
    """All that decides where the chains go."""

    chains: int
    warmup: int | None = None
    thin: int | None = None
    target_accept: float | None = None
    max_tree_depth: int = DEFAULT_TREE_DEPTH
    vectorised: bool | None = None
    superchains: int | None = None
    precision: Precision = "float64"

    def __post_init__(self) -> None:
        for name, bounds in _BOUNDS.items():
            if (count := getattr(self, name)) is not None or name in ("chains", "max_tree_depth"):
                require_integer(name, count, *bounds)
                object.__setattr__(self, name, int(count))  # NumPy's can overflow.
        target: Any = self.target_accept
        if not (target is None or (isinstance(target, numbers.Real) and 0 < float(target) < 1)):
            raise QuincunxError(
                f"target_accept must be a number above 0 and below 1, but it is {target!r}. "
                "Values near 1, such as 0.95, give smaller steps."
            )
        if self.vectorised not in (None, True, False):
            raise QuincunxError(
                f"vectorised must be True, False or None, but it is {self.vectorised!r}."
            )
        if self.precision not in ("float64", "float32"):
            raise QuincunxError(
                f"precision must be 'float64' or 'float32', but it is {self.precision!r}."
            )
        if self.precision == "float32" and self.warmup == 0:
            raise QuincunxError("precision='float32' is checked in warm-up, so warmup cannot be 0.")
        if self.superchains and 2 * self.superchains > self.chains:
            raise QuincunxError(
                f"{self.superchains} superchains need at least {2 * self.superchains} chains, two "
                f"for each, but chains is {self.chains}."
            )

    @property
    def targets(self) -> list[float]:
        """The lowest and the highest acceptance rate to tune for."""
        return [float(self.target_accept or automatic) for automatic in _AUTOMATIC_TARGETS]


@dataclass(frozen=True)
class Goal:
    """How far they go: so many `draws` each, and with a `target_ess` more, until that is met."""

    draws: int
    target_ess: float | None = None
    max_draws: int | None = None

    def __post_init__(self) -> None:
        require_integer("draws", self.draws, 1)
        object.__setattr__(self, "draws", int(self.draws))
        target: Any = self.target_ess
        if not (
            target is None or (isinstance(target, numbers.Real) and 0 < float(target) < np.inf)
        ):
            raise QuincunxError(f"target_ess must be a positive number, but it is {target!r}.")
        if self.max_draws is not None:
            require_integer("max_draws", self.max_draws, self.draws)
            if target is None:
                raise QuincunxError("max_draws limits a run to a target_ess, but none was given.")

    @property
    def most_draws(self) -> int:
        return int(self.max_draws or max(_USUAL_MOST_DRAWS, self.draws))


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
    return Settings(
        dim, warmup, window.start, window.stop, options.max_tree_depth, *options.targets
    )


def layout_for(dim: int, options: Options, held: int = 0) -> Layout:
    depth = max(options.max_tree_depth, SCOUTS_DEPTH if dim > LARGE else DEFAULT_TREE_DEPTH)
    # The held vector is only copied, so its sizes can be coarser: 1,024, 4,096, 16,384, ...
    held_size = max(1024, 4 ** -(-(held - 1).bit_length() // 2)) if held else 0
    return Layout(size=padded_size(dim), levels=depth + 1, held=held_size)


def require_integer(name: str, value: Any, least: int, most: int | None = None) -> None:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (is_integer and value >= least and (most is None or value <= most)):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise QuincunxError(f"{name} must be an integer {bounds}, but it is {value!r}.")
