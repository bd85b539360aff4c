"""The line that shows how a long solve is going."""

import time
from collections.abc import Callable
from typing import Any

from quincunx.least_squares.marquardt import Memory
from quincunx.mcmc.progress import is_watched

Reporter = Callable[[Memory, float], None]

_QUIET_SECONDS = 0.5


class progress_line:
    """Yields a `Reporter`. With `wanted` None, it shows a long solve if someone is watching."""

    def __init__(self, wanted: bool | None) -> None:
        self._wanted, self._began = wanted, time.perf_counter()
        self._bar: Any = None

    def __enter__(self) -> Reporter:
        return self._report

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def _report(self, memory: Memory, cost: float) -> None:
        if self._wanted is None and time.perf_counter() - self._began > _QUIET_SECONDS:
            self._wanted = is_watched()
        if not self._wanted:
            return
        if self._bar is None:
            from tqdm import tqdm  # Imported late because it takes longer than many solves.

            self._bar = tqdm(bar_format="Least squares: iteration {n}{postfix} [{elapsed}]")
        self._bar.set_postfix_str(f"cost {cost:.7g}, damping {memory.damping:.0e}", refresh=False)
        self._bar.update(int(memory.iterations) - self._bar.n)
