"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.2  # Many fits end before a bar could be read.


@contextmanager
def progress_bar(
    total: int, wanted: bool | None, label: str = "Sampling", unit: str = " draws", start: int = 0
) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that shows a count out of a total. By default, only if someone watches."""
    if not (is_watched() if wanted is None else wanted):
        yield lambda done, total: None
        return

    from tqdm import tqdm  # Imported late because it takes longer than many fits.

    delay = 0.0 if wanted else _QUIET_SECONDS
    with tqdm(total=total, initial=start, desc=label, unit=unit, delay=delay) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show


def is_watched() -> bool:
    in_notebook = "ipykernel" in sys.modules
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
