"""Refusing at once what would run out of memory later."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from quincunx.errors import QuincunxError

_NEGLIGIBLE = 2**26  # Bytes. Asking the system would slow a small fit.
_MEMBERSHIPS, _CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # By controller.


def require_memory(needed: int, subject: str, remedy: str) -> None:
    """`subject` begins a sentence, such as "The draws", and `remedy` is a whole one."""
    if needed > _NEGLIGIBLE and needed > (free := available_bytes()):
        raise QuincunxError(
            f"{subject} would take {in_units(needed)} of memory, but only {in_units(free)} is "
            f"available. {remedy}"
        )


def available_bytes() -> int:
    import psutil

    free = psutil.virtual_memory().available  # Of the host, even inside a container.
    used = psutil.Process().memory_info().rss
    return max(int(min([free, *(limit - used for limit in _limits())])), 0)


def _limits() -> Iterator[int]:
    """Those that a container or a cluster's scheduler sets, on the process's group or above it."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controller, group = line.split(":", 2)
        if name := _LIMIT_FILES.get(controller):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # The file is missing, or says "max".
                    yield int((_CONTROL_GROUPS / controller / folder / name).read_text())


def in_units(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
