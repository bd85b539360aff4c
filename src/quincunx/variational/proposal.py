"""What every method of approximation is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from quincunx.optimize.target import Target, Vector


@dataclass(frozen=True)
class Minibatches:
    """An unbiased estimate of a density. Its target takes a position and then each plate's rows."""

    target: Target
    plates: Sequence[tuple[int, int]]  # How many rows each has, and how many of them a batch has.
    share: float  # Of the whole density's work, that a batch takes.


@dataclass(frozen=True)
class Task:
    target: Target
    draws: int  # That the user wants. A method makes more, to judge or to resample.
    generator: np.random.Generator
    starts: Callable[[int], list[Vector]]  # So many points with a finite density and gradient.
    name_of: Callable[[int], str] = str  # A coordinate's name, for messages.
    # Shows a count out of a total, from the calling thread.
    report: Callable[[int, int], None] = lambda count, total: None
    # Given a point at which to check them. None unless the model subsamples a plate.
    minibatches: Callable[[Vector], Minibatches | None] = lambda position: None


@dataclass(frozen=True)
class Proposal:
    """Independent draws as rows, with their normalised log density under the approximation."""

    points: Vector
    log_densities: Vector
    gradient_evaluations: int
    notes: Sequence[str] = ()  # Reasons to distrust it, in plain words.
    interrupted: bool = False
    is_resampled: bool = False  # By importance weight, where other methods' draws are kept as is.


def normal_log_density(noise: Vector, log_determinant: float) -> Vector:
    """Of rows of standard normal noise, once multiplied by a matrix with this log determinant."""
    constant = log_determinant + 0.5 * noise.shape[1] * np.log(2 * np.pi)
    return np.asarray(-0.5 * np.einsum("ij,ij->i", noise, noise) - constant)
