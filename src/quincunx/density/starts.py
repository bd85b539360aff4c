"""Starting points at which the log density and its gradient are finite."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from quincunx.density.flat import FlatModel
from quincunx.density.log_density import CompiledDensity, Vector
from quincunx.errors import ModelError, QuincunxError

Start = tuple[Vector, float, Vector]  # A position, its log density and its gradient.
InitialValues = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_TRIES = 100
_RADIUS = 2.0

_MOST_STEPS_OFF_A_CLIFF = 100
_CLIFF = 1000.0  # The gain in log density from one step, per dimension.


def find_starts(
    flat: FlatModel, density: CompiledDensity, chains: int, generator: np.random.Generator
) -> tuple[list[Start], int]:
    """A start for each chain, and the number of gradients that the search took."""

    @cache  # Merely wrapping a function takes a twentieth of a small fit.
    def prior_point() -> Any:
        return jax.jit(lambda seed: flat.prior_point(jax.random.key(seed)))

    def candidates() -> Iterator[Vector]:
        for _ in range(_TRIES):
            yield generator.uniform(-_RADIUS, _RADIUS, flat.dim)
        for _ in range(_TRIES):
            with jax.enable_x64(True):
                position = np.array(prior_point()(generator.integers(2**63)))
            yield position

    starts, evaluations = [], 0
    for _ in range(chains):
        for position in candidates():
            evaluations += 1
            if start := _finite_start(density, position):
                start, spent = _leave_cliff(density, start)
                starts.append(start)
                evaluations += spent
                break
        else:
            raise ModelError(
                f"No starting point has a finite log density and gradient, in {_TRIES} tries near "
                f"the origin and {_TRIES} draws from the prior. At the last, "
                f"{flat.explain_failure(position)} If the model is right, pass initial_values."
            )
    return starts, evaluations


def given_starts(
    flat: FlatModel, density: CompiledDensity, chains: int, values: InitialValues
) -> tuple[list[Start], int]:
    """Starts at the user's values: one dictionary for every chain, or one for each."""
    given = [values] if isinstance(values, Mapping) else values
    if not (isinstance(given, Sequence) and all(isinstance(one, Mapping) for one in given)):
        raise QuincunxError(
            "initial_values must be a dictionary from site names to values, or a list with one "
            f"for each chain, but it is {values!r}."
        )
    if len(given) not in (1, chains):
        raise QuincunxError(
            f"initial_values has {len(given)} entries, but chains is {chains}. Give one "
            "dictionary for each chain, or one for all."
        )
    starts = []
    for one in given:
        position = np.array(flat.unconstrain(one))
        if not (start := _finite_start(density, position)):
            raise ModelError(
                f"A chain cannot start at initial_values: {flat.explain_failure(position)}"
            )
        starts.append(start)
    return starts * (chains // len(starts)), len(starts)


def _leave_cliff(density: CompiledDensity, start: Start) -> tuple[Start, int]:
    """Climb while the slope is extreme. Return the best point, and the gradients spent.

    A random start can have a log density of -1e40, where rounding swamps the sampler's energies.
    Rprop (Riedmiller and Braun, 1993) uses only the gradient's signs, so no scale upsets it. It
    stops well short of the mode, which keeps the chains apart and out of the necks of funnels.
    """
    best, (position, _, gradient) = start, start
    steps = np.full(len(position), 0.5)
    for spent in range(_MOST_STEPS_OFF_A_CLIFF):
        if np.abs(gradient) @ steps < _CLIFF * (len(position) + 10):
            return best, spent
        direction = np.sign(gradient)
        if moved := _finite_start(density, position + steps * direction):
            position, value, gradient = moved
            steps *= np.where(np.sign(gradient) == direction, 1.2, 0.5)
            best = moved if value > best[1] else best
        else:
            steps *= 0.5
    return best, _MOST_STEPS_OFF_A_CLIFF


def _finite_start(density: CompiledDensity, position: Vector) -> Start | None:
    value, gradient = density.value_and_grad(position)
    is_finite = np.isfinite(value) and np.isfinite(gradient).all() and np.isfinite(position).all()
    return (position, value, gradient) if is_finite else None
