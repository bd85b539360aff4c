"""Which plates to subsample, and finding one batch of rows again among all the rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from quincunx.density.flat import FlatModel
from quincunx.errors import warn_user
from quincunx.model.site import Plate
from quincunx.probability.arrays import Shape

# The indices of batches, by the sizes of their plate and of the batch.
Rows = Mapping[tuple[int, int], Any]

ROUNDING = 1e-8


class Probe(NamedTuple):
    """The batch of a plate that a model is traced on."""

    plate: Plate
    rows: NDArray[np.int_]

    @property
    def sizes(self) -> tuple[int, int]:
        """No two probes have the same, so an axis shows which plate it belongs to."""
        return self.plate.size, len(self.rows)

    def is_of(self, plate: Plate) -> bool:
        return _identity(plate) == _identity(self.plate)


def find_probes(flat: FlatModel) -> list[Probe]:
    """One for each plate that is to be subsampled.

    It has the extremes of every array, such as a row with a gap. So code that asks whether any
    value is special takes the path that it takes on all the rows.
    """
    plates = {_identity(x): x for own in flat.terms.plates.values() for x in own}
    probes: list[Probe] = []
    for plate in plates.values():
        if plate.subsample_size is None or not _can_subsample(plate, flat):
            continue
        special = extreme_rows(plate.size, flat.terms.recording.constants)
        count = max(plate.subsample_size, len(special), 2)  # An axis of one would broadcast.
        while (plate.size, count) in (probe.sizes for probe in probes):
            count += 1
        if count < plate.size:
            others = np.random.default_rng(0).integers(plate.size, size=count - len(special))
            probes.append(Probe(plate, np.array([*special, *others])))
    return probes


def source_of(part: Any, candidates: Sequence[Any], rows: Rows) -> NDArray[Any] | None:
    """The first array that has `part` at these rows."""
    for array in (x for x in candidates if isinstance(x, np.ndarray) and x.dtype == part.dtype):
        taken = take(np.asarray(array), part.shape, rows)
        if taken is not None and np.allclose(taken, part, ROUNDING, 0.0, equal_nan=True):
            return array
    return None


def take(array: Any, shape: Shape, rows: Rows) -> Any:
    """An array's batch of this shape, or None if it has no such batch."""
    if array.ndim != len(shape):
        return None
    sizes = {axis: pair for axis, pair in enumerate(zip(array.shape, shape)) if pair[0] != pair[1]}
    if not sizes:
        return array
    if any(pair not in rows for pair in sizes.values()):
        return None
    # All axes at once, since taking along one first would copy the whole of another.
    library: Any = np if isinstance(array, np.ndarray) else jnp
    axes, leading = tuple(sizes), tuple(range(len(sizes)))
    mesh = library.ix_(*(rows[pair] for pair in sizes.values()))
    return library.moveaxis(library.moveaxis(array, axes, leading)[mesh], leading, axes)


def _identity(plate: Plate) -> tuple[str, int]:
    """A plate that is entered twice has the same rows both times."""
    return plate.name, plate.size


def _can_subsample(plate: Plate, flat: FlatModel) -> bool:
    """Warns if not."""
    plates = flat.terms.plates
    inside = [x for x in flat.latent_names if _identity(plate) in map(_identity, plates[x])]
    if obstacles := inside or flat.marginal.summed_out:
        warn_user(
            UserWarning(
                f"ADVI uses every row of plate {plate.name!r} at each step, because the latent "
                f"{flat.terms.places[obstacles[0]]} is {'inside it' if inside else 'summed out'}. "
                "Remove subsample_size, or for minibatches write the model without that site, as "
                "MixtureSameFamily does for a mixture's labels."
            )
        )
    return not obstacles


def extreme_rows(size: int, arrays: Sequence[Any]) -> list[int]:
    rows: set[int] = set()
    for array in (np.asarray(x) for x in arrays if size in np.shape(x) and np.size(x)):
        for extreme in (array.argmin(), array.argmax()):
            indices = np.unravel_index(extreme, array.shape)
            rows.update(int(at) for at, length in zip(indices, array.shape) if length == size)
    return sorted(rows)
