"""Replacing a file in one step, or not at all."""

import glob
import os
import shutil
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_LONGEST_STEM = 50  # Characters. A draft's name must fit wherever the file's does.


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft beside `path`, which takes its place once it is whole and on the disk."""
    path = path.resolve()  # A link stays a link.
    if path.exists() and not path.is_file():
        raise OSError("it is not an ordinary file")
    stem = f".{path.name}"
    if len(stem) > _LONGEST_STEM:  # Jobs on other machines may write names that begin alike.
        stem = f"{stem[:_LONGEST_STEM]}{zlib.crc32(os.fsencode(stem)):x}"
    draft = path.with_name(f"{stem}.{os.getpid()}-{threading.get_native_id()}.draft")
    _remove_abandoned_drafts(path.parent, stem)
    try:
        with draft.open("w+b") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path, stem: str) -> None:
    """A process that is killed while it writes leaves one."""
    for draft in folder.glob(f"{glob.escape(stem)}.*-*.draft"):
        import psutil

        process = draft.name[len(stem) + 1 :].partition("-")[0]
        if process.isdecimal() and not psutil.pid_exists(int(process)):
            with suppress(OSError):
                draft.unlink()
