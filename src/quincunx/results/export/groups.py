"""Arrays with the names, dimensions and coordinates that netCDF and ArviZ accept."""

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from quincunx.model.site import Plate
from quincunx.results.export.labels import as_coordinate, as_text

if TYPE_CHECKING:
    from xarray import DataTree

SAMPLE_DIMS = ("chain", "draw")
_DIMS_OF_ARVIZ = (*SAMPLE_DIMS, "sample", "summary", "model", "column")  # Which it adds itself.


@dataclass(frozen=True, eq=False)
class Dimension:
    name: str
    coordinate: NDArray[Any]


@dataclass(frozen=True)
class Variable:
    name: str
    values: NDArray[Any]
    dims: tuple[Dimension, ...]


@dataclass
class Group:
    variables: dict[Any, Variable] = field(default_factory=dict)  # Most are by site.
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def dims(self) -> list[Dimension]:
        return list(dict.fromkeys(dim for x in self.variables.values() for dim in x.dims))


class Namer:
    """Gives each site and each plate one name, the same in every group. Sites choose first."""

    def __init__(self, sites: Iterable[str]) -> None:
        self._taken = set(SAMPLE_DIMS)
        self._names: dict[Hashable, str] = {}
        self._dimensions: dict[Hashable, Dimension] = {}
        for site in sorted(sites, key=lambda site: _legal(site) != site):
            self.name(site)

    def name(self, key: Hashable, wanted: str | None = None) -> str:
        """Of a site, or of another variable that would like the name `wanted`."""
        if key not in self._names:
            self._names[key] = self._take(_legal(wanted or str(key)), "_site")
        return self._names[key]

    def dimension(self, key: Hashable, name: str, coordinate: NDArray[Any]) -> Dimension:
        if key not in self._dimensions:
            name = self._take(_legal(name), "_dim", _DIMS_OF_ARVIZ)
            self._dimensions[key] = Dimension(name, coordinate)
        return self._dimensions[key]

    def sample_dims(self, values: NDArray[Any]) -> tuple[Dimension, ...]:
        """Their names are never changed, since each group has its own."""
        return tuple(
            self._dimensions.setdefault((name, size), Dimension(name, np.arange(size)))
            for name, size in zip(SAMPLE_DIMS, values.shape)
        )

    def dims(
        self, site: str, shape: Sequence[int], plates: Sequence[Plate | None] | None
    ) -> tuple[Dimension, ...]:
        found: list[Dimension] = []
        for axis, (size, plate) in enumerate(zip(shape, plates or [None] * len(shape))):
            dim = None if plate is None else self._of_plate(plate)
            if dim is None or dim in found:
                name = f"{self.name(site)}_dim_{axis}"
                dim = self.dimension(("axis", site, axis, size), name, np.arange(size))
            found.append(dim)
        return tuple(found)

    def _of_plate(self, plate: Plate) -> Dimension:
        key = (plate.name, plate.size, plate.labels)
        if key in self._dimensions:
            return self._dimensions[key]
        labels = np.arange(plate.size) if plate.labels is None else as_coordinate(plate.labels)
        return self.dimension(key, plate.name, labels)

    def _take(self, name: str, suffix: str, reserved: Collection[str] = ()) -> str:
        found, number = name, 1
        while found in self._taken or found in reserved:
            found, number = f"{name}{suffix}{number if number > 1 else ''}", number + 1
        self._taken.add(found)
        return found


def _legal(name: str) -> str:
    """A slash would start a group. netCDF also restricts the first and last characters."""
    name = re.sub(r"[/\x00-\x1f\x7f]", ".", as_text(name))
    return re.sub(r"\A(?![\w\x80-\U0010ffff])|(?<= )\Z", "_", name)


def as_tree(groups: dict[str, Group]) -> "DataTree":
    import xarray  # It takes longer to import than many fits.

    def as_dataset(group: Group) -> xarray.Dataset:
        arrays = {
            x.name: ([dim.name for dim in x.dims], x.values) for x in group.variables.values()
        }
        coordinates = {dim.name: dim.coordinate for dim in group.dims}
        return xarray.Dataset(arrays, coordinates, group.attributes)

    return xarray.DataTree.from_dict({name: as_dataset(group) for name, group in groups.items()})
