"""Refusing at once what would run out of memory later."""

from contextlib import suppress
from pathlib import Path

from quincunx.errors import QuincunxError

_NEGLIGIBLE = 2**26  # Bytes. Asking the system would slow a small fit.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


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
    with suppress(OSError, ValueError):  # The file is missing, or says "max".
        free = min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return int(free)


def in_units(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
