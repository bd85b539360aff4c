"""Saving a fit and loading it again. docs/file-format.md defines the file."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from quincunx.errors import QuincunxError
from quincunx.results.export import netcdf
from quincunx.results.export.atomic import replacing
from quincunx.results.export.manifest import Manifest, describe, rebuild
from quincunx.results.export.schema import arrange, evidence_of
from quincunx.results.posterior import PathLike, Posterior

FORMAT_VERSION = 1
_VERSION, _CHECKSUM = "quincunx_format_version", "quincunx_manifest_crc32"
_RELEASE = "quincunx_release"
_MANIFEST = "quincunx/manifest"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

Arrays = Mapping[str, NDArray[Any]]


class StorageError(QuincunxError):
    """A fit cannot be written to a file, or a file is not a fit that can be read."""


class MissingFileError(StorageError, FileNotFoundError):
    """There is no file to load."""


def save(
    fit: Posterior,
    path: PathLike,
    *,
    log_likelihood: bool | None = None,
    extra: Mapping[str, Arrays] | None = None,
) -> None:
    """`extra` has further groups of plain arrays, which only `read_extra` reads."""
    path = _as_path(path)
    evidence = evidence_of(fit, log_likelihood)
    groups = arrange(fit, evidence)
    try:
        with replacing(path) as stream, netcdf.create(stream) as file:
            entries = {name: netcdf.write_group(file, name, x) for name, x in groups.items()}
            manifest = describe(fit, evidence, entries)
            write_plain = partial(netcdf.write_plain_group, file)
            manifest["extra"] = {name: write_plain(name, x) for name, x in (extra or {}).items()}
            text = np.frombuffer(json.dumps(manifest, allow_nan=False).encode(), np.uint8)
            checksum = write_plain("quincunx", {"manifest": text})["manifest"]["crc32"]
            attributes = {_VERSION: FORMAT_VERSION, _CHECKSUM: checksum, _RELEASE: _release()}
            netcdf.write_attributes(file, attributes)
    except OSError as error:
        raise StorageError(
            f"The fit cannot be saved to {path}: {error.strerror or error}. Anything that was "
            "there is unchanged."
        ) from error


def load(path: PathLike) -> Posterior:
    with _reading(path) as (file, manifest):
        return rebuild(manifest, partial(netcdf.read_array, file))


def read_extra(path: PathLike, group: str) -> dict[str, NDArray[Any]] | None:
    """None if the file is a fit that was saved without that group."""
    with _reading(path) as (file, manifest):
        if (entries := manifest["extra"].get(group)) is None:
            return None
        return {name: netcdf.read_array(file, entry) for name, entry in entries.items()}


@contextmanager
def _reading(path: PathLike) -> Iterator[tuple[h5py.File, Manifest]]:
    path = _as_path(path)
    try:
        stream = path.open("rb")
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
        raise kind(f"{path} cannot be opened: {error.strerror}.") from error
    with stream:
        if not _HDF5_SIGNATURE.startswith(stream.read(len(_HDF5_SIGNATURE))):
            raise StorageError(f"{path} is not a fit that Quincunx saved: it is not netCDF-4.")
        try:
            with h5py.File(stream, "r") as file:
                yield file, _manifest(file, path)
        except (OSError, LookupError, ValueError, TypeError, RuntimeError) as error:
            raise StorageError(
                f"{path} is truncated or damaged, or was changed after it was saved: {error}. "
                "Restore it from a copy, or fit the model again."
            ) from error


def _manifest(file: h5py.File, path: Path) -> Manifest:
    if _VERSION not in file.attrs:
        raise StorageError(
            f"{path} is not a fit that Quincunx saved: it has no attribute {_VERSION}. Try "
            "xarray.open_datatree."
        )
    version, checksum = (np.asarray(file.attrs.get(x, 0)).item() for x in (_VERSION, _CHECKSUM))
    if int(version) > FORMAT_VERSION:
        raise StorageError(
            f"{path} is in version {version} of the file format, which is newer than the version "
            f"{FORMAT_VERSION} that this release reads. Upgrade Quincunx."
        )
    shape = list(file[_MANIFEST].shape)
    entry = netcdf.Entry(path=_MANIFEST, dtype="uint8", shape=shape, crc32=checksum)
    manifest: Manifest = json.loads(netcdf.read_array(file, entry).tobytes())
    return manifest


@cache
def _release() -> str:
    """So that a later reader can make up for a writer's mistake."""
    return next((x.version for x in metadata.distributions(name="quincunx")), "unknown")


def _as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise StorageError(f"path must be a file's name, but it is of type {type(path).__name__}.")
    return Path(path).expanduser()
