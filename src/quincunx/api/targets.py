"""What `optimize` and `approximate` both need from a density."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import jax
import numpy as np

from quincunx import checks
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import CompiledDensity, LogDensity, Vector
from quincunx.density.minibatches import MinibatchDensity
from quincunx.density.starts import InitialValues, find_starts, given_starts
from quincunx.errors import ModelError, QuincunxError
from quincunx.optimize.target import Target
from quincunx.recording import Recording
from quincunx.results.each_draw import EachDraw
from quincunx.variational.proposal import Minibatches
from quincunx.wording import quoted

_MUCH_DATA = 2**22  # Bytes.

# Kept for each density, so that XLA does not compile an algorithm for it twice.
_targets: WeakKeyDictionary[CompiledDensity | MinibatchDensity, Target] = WeakKeyDictionary()
_with_parts: WeakKeyDictionary[CompiledDensity, Target] = WeakKeyDictionary()
_in_bulk: WeakKeyDictionary[CompiledDensity, EachDraw | None] = WeakKeyDictionary()


def target_of(compiled: CompiledDensity | MinibatchDensity) -> Target:
    if compiled not in _targets:
        _targets[compiled] = Target(compiled.dim, compiled.gradient)
    return _targets[compiled]


def target_with_parts(compiled: CompiledDensity) -> Target:
    """One that can do without its Jacobian."""
    if compiled not in _with_parts:
        _with_parts[compiled] = Target(compiled.dim, compiled.gradient, compiled.log_jacobian)
    return _with_parts[compiled]


def bulk_values(flat: FlatModel, compiled: CompiledDensity) -> Callable[[Vector], Vector] | None:
    """A faster `Target.values`, without gradients. Only much data repay compiling it."""

    def values(each_draw: EachDraw, points: Vector) -> Vector:
        (found,) = each_draw(len(points), [points])
        return np.where(np.isfinite(found), found, -np.inf)

    if compiled.is_sharded or flat.terms.recording.constant_bytes <= _MUCH_DATA:
        return None
    if compiled not in _in_bulk:
        with jax.enable_x64(True), checks.raising(False):
            point = jax.ShapeDtypeStruct((flat.dim,), np.float64)
            recording = Recording(lambda x: [flat.log_density(flat.split(x))], point)
            is_reduced = recording.constant_bytes <= _MUCH_DATA  # To sufficient statistics.
            _in_bulk[compiled] = None if is_reduced else EachDraw(recording, compiled.backend)
    return None if (each_draw := _in_bulk[compiled]) is None else partial(values, each_draw)


def minibatches_of(compiled: CompiledDensity, position: Vector) -> Minibatches | None:
    if (density := compiled.minibatches) is None:
        return None
    density.check(position)
    return Minibatches(target_of(density), density.sizes, density.share)


def require_continuous(flat: FlatModel, call: str) -> None:
    if discrete := [piece.name for piece in flat.pieces if piece.is_discrete]:
        raise ModelError(
            f"{call} follows gradients, so it cannot fit discrete latent sites that are not "
            f"summed out: {quoted(discrete)}. Use mcmc, which updates them between trajectories."
        )
    if not flat.dim:
        raise ModelError(
            f"{call} needs a continuous latent site, but the model has only discrete ones: "
            f"{quoted(flat.latent_names)}. Use mcmc, which draws those exactly."
        )


@dataclass
class Starter:
    """Finds starting points when called with their number, and counts the gradients `spent`."""

    density: LogDensity
    compiled: CompiledDensity
    generator: np.random.Generator
    values: InitialValues | None
    spent: int = 0

    def __call__(self, count: int) -> list[Vector]:
        flat = self.density.flat
        if isinstance(self.values, list | tuple) and len(self.values) not in (1, count):
            each = f"one for each of the {count} paths, or one" if count > 1 else "a single one"
            raise QuincunxError(
                f"initial_values has {len(self.values)} dictionaries, but must have {each}."
            )
        if self.values is None and flat.start is not None and count == 1:
            self.spent += 1  # Whoever gives a function's start means the mode that is near it.
            if np.isfinite(np.append(*self.compiled.value_and_grad(flat.start))).all():
                return [flat.start]
        if self.values is None:
            starts, spent = find_starts(flat, self.compiled, count, self.generator)
        else:
            starts, spent = given_starts(flat, self.compiled, count, self.values)
        self.spent += spent
        return [start.position for start in starts]


def coordinate_name(flat: FlatModel, coordinate: int) -> str:
    """The site that a coordinate of the vector sets, with its index if it sets just one element."""
    for piece in flat.pieces:
        if coordinate < piece.size:
            break
        coordinate -= piece.size
    if not piece.shape or piece.shape != flat.terms.results.values[piece.name].aval.shape:
        return piece.name
    return f"{piece.name}[{', '.join(map(str, np.unravel_index(coordinate, piece.shape)))}]"
