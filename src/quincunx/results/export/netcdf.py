"""Groups in a netCDF-4 file, which is HDF5 with a few conventions.

h5py is called directly, since xarray takes ten times as long over a small file.
"""

import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, BinaryIO, TypedDict

import h5py
import numpy as np
from numpy.typing import NDArray

from quincunx.results.export.groups import Group

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable.{:10}"  # Word for word.
_SLAB = 2**24  # Bytes. One is checked on another thread while the next is read or written.


class Entry(TypedDict):
    """Where an array is, and all that is needed to know that it came back whole."""

    path: str
    dtype: str
    shape: list[int]
    crc32: int


def create(stream: BinaryIO) -> h5py.File:
    # HDF5 1.8's format is the first to checksum its own structure, and every reader knows it.
    return h5py.File(stream, "w", libver=("v108", "v108"), track_order=True)


def write_group(file: h5py.File, name: str, group: Group) -> dict[Any, Entry]:
    folder = file.create_group(name, track_order=True)
    write_attributes(folder, group.attributes)
    scales, entries = {}, {}
    for dim in group.dims:
        scales[dim], _ = _write_array(folder, dim.name, dim.coordinate)
        scales[dim].make_scale(dim.name)
    for key, x in group.variables.items():
        entries[key] = _write_variable(folder, x.name, x.values, [scales[dim] for dim in x.dims])
    return entries


def write_plain_group(
    file: h5py.File, name: str, arrays: Mapping[str, NDArray[Any]]
) -> dict[str, Entry]:
    """With no coordinates, which for an array of bytes would be eight times its size."""
    folder = file.create_group(name, track_order=True)

    @cache
    def scale(axis: int, size: int) -> h5py.Dataset:
        dataset = folder.create_dataset(f"axis_{axis}_of_{size}", (size,), "<f4")  # Never filled.
        dataset.make_scale(_BARE_DIMENSION.format(size))
        return dataset

    return {
        key: _write_variable(folder, key, x, [scale(*pair) for pair in enumerate(x.shape)])
        for key, x in zip(arrays, map(np.asarray, arrays.values()))
    }


def write_attributes(owner: Any, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():  # Text of fixed length is in the checksummed header.
        owner.attrs[name] = np.bytes_(value) if isinstance(value, str) else value


def read_array(file: h5py.File, entry: Entry) -> NDArray[Any]:
    """Raises ValueError if it is not what was written."""
    dataset, dtype = file[entry["path"]], np.dtype(entry["dtype"])
    if list(dataset.shape) != entry["shape"]:
        raise ValueError(f"{entry['path']} has shape {dataset.shape}, not {entry['shape']}")
    values = np.empty(dataset.shape, _stored_type(dtype))

    def read() -> Iterator[NDArray[Any]]:
        for where in _slabs(values):
            dataset.read_direct(values, where, where)
            yield values[where]

    if _checksum(read(), values.nbytes) != entry["crc32"]:
        raise ValueError(f"the values of {entry['path']} do not match their checksum")
    return values.astype(dtype, copy=False)


def _write_variable(
    folder: h5py.Group, name: str, values: NDArray[Any], scales: list[h5py.Dataset]
) -> Entry:
    dataset, checksum = _write_array(folder, name, values)
    for axis, scale in enumerate(scales):
        h5py.h5ds.attach_scale(dataset.id, scale.id, axis)
    path = f"{folder.name[1:]}/{name}"
    return Entry(path=path, dtype=values.dtype.name, shape=list(values.shape), crc32=checksum)


def _write_array(folder: h5py.Group, name: str, values: NDArray[Any]) -> tuple[h5py.Dataset, int]:
    if values.dtype.kind == "O":
        return folder.create_dataset(name, data=values, dtype=h5py.string_dtype()), 0
    dtype = _stored_type(values.dtype)
    dataset = folder.create_dataset(name, values.shape, dtype)
    if values.dtype.kind == "b":  # These attributes are how xarray restores a type.
        write_attributes(dataset, {"dtype": "bool"})
    elif values.dtype.kind == "M":
        units = "microseconds since 1970-01-01"
        write_attributes(dataset, {"units": units, "calendar": "proleptic_gregorian"})

    def write() -> Iterator[NDArray[Any]]:
        for where in _slabs(values):
            slab = values[where].astype(dtype, order="C", copy=False)
            dataset[where] = slab
            yield slab

    return dataset, _checksum(write(), values.nbytes)


def _stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """netCDF has no booleans, times or floats of under four bytes."""
    if dtype.kind in "bM":
        return np.dtype("<i1" if dtype.kind == "b" else "<i8")
    return dtype.newbyteorder("<") if dtype.kind in "iu" or dtype.itemsize >= 4 else np.dtype("<f4")


def _slabs(values: NDArray[Any]) -> list[Any]:
    """Indices that cover the array in order."""
    if values.nbytes <= _SLAB:
        return [...] if values.size else []
    if values.ndim > 1 and values[0].nbytes > _SLAB:
        return [(row, *where) for row in range(len(values)) for where in _slabs(values[0])]
    rows = _SLAB // values[0].nbytes
    return [(slice(at, at + rows),) for at in range(0, len(values), rows)]


def _checksum(slabs: Iterator[NDArray[Any]], size: int) -> int:
    if size <= _SLAB:
        return zlib.crc32(next(slabs, np.empty(0)).data)
    with ThreadPoolExecutor(1) as thread:
        so_far: Future[int] = thread.submit(int)
        for slab in slabs:
            so_far = thread.submit(zlib.crc32, slab.data, so_far.result())
        return so_far.result()
