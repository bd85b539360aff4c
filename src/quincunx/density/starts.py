"""Starting points at which the log density and its gradient are finite."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np

from quincunx.density.failure import explain_failure
from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.guesses import guess
from quincunx.density.log_density import CompiledDensity, Vector
from quincunx.errors import ModelError, QuincunxError

InitialValues = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_TRIES = 100
_SETTLING_ROUNDS = 4  # Of a few sweeps each: to become possible, and as many again to move on.

_HALVINGS = 50  # Of the distance from a given start.
_GREATEST_DROP = 5.0  # From its log density, per dimension.

_MOST_STEPS_OFF_A_CLIFF = 100
_CLIFF = 1000.0  # The gain in log density from one step, per dimension.


class Start(NamedTuple):
    position: Vector
    log_density: float
    gradient: Vector
    tuning: Vector | None = None  # Of the steps for discrete sites.


def find_starts(
    flat: FlatModel, density: CompiledDensity, chains: int, generator: np.random.Generator
) -> tuple[list[Start], int]:
    """A start for each chain, and the number of gradients that the search took."""

    @cache  # Merely wrapping a function takes a twentieth of a small fit.
    def prior_point() -> Any:
        return jax.jit(lambda seed: flat.prior_point(jax.random.key(seed)))

    def candidates(partner: Start | None) -> Iterator[Vector]:
        if flat.start is not None:
            yield from _around(flat.start, flat.continuous_dim, density, generator)
        for attempt in range(_TRIES):
            guesses = (guess(x, generator, flat.tables.get(x.name)).ravel() for x in flat.pieces)
            position = np.concatenate([np.zeros(0), *guesses])
            # Independent starts would often all have one sign, and miss a mode of the other.
            if partner is not None and attempt == 0:
                moving = slice(flat.continuous_dim)
                position[moving] = np.copysign(position[moving], -partner.position[moving])
            yield position
        for _ in range(_TRIES):
            with jax.enable_x64(True):
                position = np.array(prior_point()(generator.integers(2**63)))
            yield position

    starts: list[Start] = []
    evaluations = 0
    for chain in range(chains):
        for candidate in candidates(starts[-1] if chain % 2 else None):
            evaluations += 1
            position, tuning = _settled(density, candidate, generator)
            if start := _finite_start(density, position):
                start, spent = _leave_cliff(density, start)
                starts.append(start._replace(tuning=tuning))
                evaluations += spent
                break
        else:
            raise ModelError(
                f"No starting point has a finite log density and gradient, in {_TRIES} tries near "
                f"the origin and {_TRIES} draws from the prior. At the last, "
                f"{explain_failure(flat, position)} If the model is right, pass initial_values."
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
                f"A chain cannot start at initial_values: {explain_failure(flat, position)}"
            )
        starts.append(start)
    return starts * (chains // len(starts)), len(starts)


def _around(
    centre: Vector, moving: int, density: CompiledDensity, generator: np.random.Generator
) -> Iterator[Vector]:
    """Points ever nearer to `centre`, once its density is not far above theirs. Then itself."""
    least = density.value_and_grad(centre)[0] - _GREATEST_DROP * (moving + 1)
    for radius in 0.5 ** np.arange(_HALVINGS):
        position = centre.copy()
        position[:moving] += generator.uniform(-radius, radius, moving)
        if density.value_and_grad(position)[0] >= least:
            yield position
    yield centre.copy()


def _settled(
    density: CompiledDensity, position: Vector, generator: np.random.Generator
) -> tuple[Vector, Vector | None]:
    """The point once its discrete values suit the data and the rest, and the tuning that took."""
    if density.sweep is None:
        return position, None
    points = density.sweep.settled(position, generator)
    for position, _ in islice(points, _SETTLING_ROUNDS):
        if _finite_start(density, position):
            return next(islice(points, _SETTLING_ROUNDS - 1, None))
    return position, None


def _leave_cliff(density: CompiledDensity, start: Start) -> tuple[Start, int]:
    """Climb while the slope is extreme. Return the best point, and the gradients spent.

    A random start can have a log density of -1e40, where rounding swamps the sampler's energies.
    Rprop (Riedmiller and Braun, 1993) uses only the gradient's signs, so no scale upsets it. It
    stops well short of the mode, which keeps the chains apart and out of the necks of funnels.
    """
    best, position, gradient = start, start.position, start.gradient
    steps = np.full(len(position), 0.5)
    for spent in range(_MOST_STEPS_OFF_A_CLIFF):
        if np.abs(gradient) @ steps < _CLIFF * (len(position) + 10):
            return best, spent
        direction = np.sign(gradient)
        if moved := _finite_start(density, position + steps * direction):
            position, gradient = moved.position, moved.gradient
            steps *= np.where(np.sign(gradient) == direction, 1.2, 0.5)
            best = moved if moved.log_density > best.log_density else best
        else:
            steps *= 0.5
    return best, _MOST_STEPS_OFF_A_CLIFF


def _finite_start(density: CompiledDensity, position: Vector) -> Start | None:
    value, gradient = density.value_and_grad(position)
    is_finite = np.isfinite(value) and np.isfinite(gradient).all() and np.isfinite(position).all()
    return Start(position, value, gradient) if is_finite else None
