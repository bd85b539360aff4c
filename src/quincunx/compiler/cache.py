"""Keeps binaries between calls and between processes."""

import hashlib
import io
import json
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jaxlib
import llvmlite
import numpy as np
import platformdirs

from quincunx.compiler.binary import Binary, Slot, Type
from quincunx.compiler.loops.machine import Target
from quincunx.compiler.lowering.places import Blocking

_MOST_IN_MEMORY = 256
_SEAL_BYTES = hashlib.sha256().digest_size

# Files are pruned in groups, by their key's first digit, so that a write looks at only a few.
_BYTES_PER_GROUP = 2**29 // 16
_OWN_FILE = re.compile(r"(builtin|graph)-(?P<group>[0-9a-f])[0-9a-f]{63}(\.\w+\.draft)?")


class Entry(NamedTuple):
    binary: Binary
    data: Sequence[np.ndarray] = ()


def _fingerprint() -> str:
    versions = [library.__version__ for library in (jax, jaxlib, llvmlite, np)]
    digest = hashlib.sha256(f"{sys.version_info} {versions}".encode())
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
    # This setting changes random bits, and yet leaves no mark on a jaxpr.
    is_partitionable = jax.threefry_partitionable.value
    identity = "\n".join([_FINGERPRINT, repr(target), str(is_partitionable), description])
    key = hashlib.sha256(identity.encode()).hexdigest()
    if (entry := _recent.pop(key, None)) is None:
        entry = make() if kind is None else _stored(folder() / f"{kind}-{key}", make)
    _recent[key] = entry
    for oldest in list(_recent)[:-_MOST_IN_MEMORY]:
        _recent.pop(oldest, None)  # Another thread may have done so.
    return entry


def folder() -> Path:
    chosen = os.environ.get("QUINCUNX_CACHE_DIR") or platformdirs.user_cache_dir("quincunx")
    return Path(os.path.expanduser(chosen))


def _stored(path: Path, make: Callable[[], Entry]) -> Entry:
    if (entry := _read(path)) is None:
        entry = make()
        _write(path, entry)
    return entry


def _read(path: Path) -> Entry | None:
    """None if the file is missing or damaged, or if another user could have written it."""
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            content = file.read()
    except OSError:
        return None
    seal, arrays = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
    if seal != _seal(path, arrays):
        return None
    with suppress(OSError):
        os.utime(path)  # The files that were used least recently are the first to go.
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
        _make_room(path, _SEAL_BYTES + len(arrays))
        descriptor, draft = tempfile.mkstemp(".draft", f"{path.name}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_seal(path, arrays) + arrays)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # Its modes and owners say nothing of who may write.
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_room(path: Path, size: int) -> None:
    """Deletes the oldest files of its group. Among them are the drafts of killed processes."""
    group, files = _group(path.name), []
    for name in os.listdir(path.parent):
        if _group(name) == group:
            with suppress(OSError):  # Another process may be pruning too.
                status = (other := path.parent / name).stat()
                files.append((status.st_mtime_ns, status.st_size, other))
    for _, more, other in sorted(files, reverse=True):
        if (size := size + more) > _BYTES_PER_GROUP:
            with suppress(OSError):
                other.unlink()


def _group(name: str) -> str | None:
    """None for a file that is not the cache's."""
    return match["group"] if (match := _OWN_FILE.fullmatch(name)) else None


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
