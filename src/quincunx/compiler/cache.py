"""Keeps binaries between calls and between processes."""

import hashlib
import io
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import jax
import llvmlite
import numpy as np
import platformdirs

from quincunx.compiler.binary import Binary, Slot, Type
from quincunx.compiler.loops.machine import Target
from quincunx.compiler.lowering.places import Blocking

_MOST_IN_MEMORY = 256
_SEAL_BYTES = hashlib.sha256().digest_size


class Entry(NamedTuple):
    binary: Binary
    data: Sequence[np.ndarray] = ()


def _fingerprint() -> str:
    digest = hashlib.sha256(f"{jax.__version__} {llvmlite.__version__}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


# Taken now, or a process that outlives an upgrade would store old code as the new version's.
_FINGERPRINT = _fingerprint()
_recent: dict[str, Entry] = {}


def fetch(kind: str | None, description: str, target: Target, make: Callable[[], Entry]) -> Entry:
    """What `make` returns, or returned for this description with the same code and processor.

    The file's name starts with `kind`. Without one, the entry is kept only in memory.
    """
    identity = "\n".join([_FINGERPRINT, repr(target), description])
    key = hashlib.sha256(identity.encode()).hexdigest()
    if (entry := _recent.pop(key, None)) is None:
        entry = make() if kind is None else _stored(folder() / f"{kind}-{key}", make)
    _recent[key] = entry
    for oldest in list(_recent)[:-_MOST_IN_MEMORY]:
        _recent.pop(oldest, None)  # Another thread may have done so.
    return entry


def folder() -> Path:
    return Path(os.environ.get("QUINCUNX_CACHE_DIR") or platformdirs.user_cache_dir("quincunx"))


def _stored(path: Path, make: Callable[[], Entry]) -> Entry:
    if (entry := _read(path)) is None:
        entry = make()
        _write(path, entry)
    return entry


def _read(path: Path) -> Entry | None:
    """None if the file is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    seal, arrays = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
    if seal != _seal(path, arrays):
        return None
    with np.load(io.BytesIO(arrays)) as archive:
        header, *data = (archive[name] for name in archive.files)
    return Entry(_decode(json.loads(header.tobytes())), data)


def _write(path: Path, entry: Entry) -> None:
    """A cache that cannot be written only costs time."""
    header = np.frombuffer(json.dumps(asdict(entry.binary), default=bytes.hex).encode(), np.uint8)
    np.savez(archive := io.BytesIO(), header, *entry.data)
    arrays = archive.getvalue()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            draft = Path(staging, path.name)
            draft.write_bytes(_seal(path, arrays) + arrays)
            draft.replace(path)


def _seal(path: Path, arrays: bytes) -> bytes:
    """An archive's own checksums leave out its index, and say nothing of whose code it holds."""
    return hashlib.sha256(path.name.encode() + arrays).digest()


def _decode(fields: dict[str, Any]) -> Binary:
    return Binary(
        code=bytes.fromhex(fields["code"]),
        symbols=fields["symbols"],
        inputs=[Type(dtype, tuple(shape)) for dtype, shape in fields["inputs"]],
        outputs=[Type(dtype, tuple(shape)) for dtype, shape in fields["outputs"]],
        scratch_bytes=fields["scratch_bytes"],
        slots=[Slot(source, layout and Blocking(*layout)) for source, layout in fields["slots"]],
        preparation=fields["preparation"] and _decode(fields["preparation"]),
        most_parts=fields["most_parts"],
    )
