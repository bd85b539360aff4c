"""Runs chains on threads in short bursts, between which Python can report and be interrupted."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.chain import REJECTIONS_KEPT, STATISTICS, Block, Start, new_chain
from quincunx.mcmc.held import HeldStart, new_held
from quincunx.mcmc.progress import progress_bar
from quincunx.mcmc.samplers import Sampler
from quincunx.mcmc.settings import Options, layout_for, settings_for
from quincunx.mcmc.threads import thread_pool

# Takes a chain's number, the index of a draw, and the positions of that draw and the next ones.
# Each position is followed by the held variables.
Collector = Callable[[int, int, NDArray[np.float64]], None]

_SECONDS_PER_BURST = 0.1
_FIRST_BUDGET = 32
_FASTEST_BUDGET_GROWTH = 1000


class Run:
    """One chain from each start. Timers set only the length of bursts, never a draw."""

    def __init__(
        self,
        sampler: Sampler,
        starts: Sequence[Start],
        streams: NDArray[np.uint64],
        options: Options,
        collect: Collector,
        held: Sequence[HeldStart] = (),
    ) -> None:
        self._sampler, self._options, self._collect = sampler, options, collect
        self._dim = len(starts[0][0])
        self._layout = layout_for(self._dim, options, len(held[0].vector) if held else 0)
        self._variables = held[0].variables if held else 0
        settings = settings_for(self._dim, options)
        padded = [new_held(start, self._dim, self._layout.held) for start in held]
        self._chains = [
            new_chain(start, stream, settings, self._layout, own)
            for start, stream, own in zip_longest(starts, streams, padded)
        ]
        self._statistics = np.empty((options.chains, options.draws, len(STATISTICS)))
        self._rejected: list[list[NDArray[np.float64]]] = [[] for _ in range(options.chains)]
        self._iterations = [0] * options.chains
        self._gradients = [0] * options.chains
        self._budget = _FIRST_BUDGET
        self._is_cancelled = False

    @property
    def statistics(self) -> dict[str, NDArray[Any]]:
        columns = np.moveaxis(self._statistics, -1, 0)
        return {
            name: column.astype(kind) for (name, kind), column in zip(STATISTICS.items(), columns)
        }

    @property
    def gradient_evaluations(self) -> int:
        return sum(self._gradients)

    @property
    def rejected_positions(self) -> list[NDArray[np.float64]]:
        """The first few points after each chain's warm-up that had no density."""
        return [position for chain in self._rejected for position in chain]

    def finish(self, progress: bool | None) -> None:
        self._sampler.prepare(self._chains[0], self._layout)
        chains = self._options.chains
        with (
            progress_bar(chains * self._length, progress) as show,
            thread_pool(chains) as pool,
        ):
            try:
                pending = {pool.submit(self._run_chain, number) for number in range(chains)}
                while pending:
                    ended, pending = wait(pending, _SECONDS_PER_BURST, FIRST_EXCEPTION)
                    for future in ended:
                        future.result()
                    show(sum(self._iterations))
            finally:
                self._is_cancelled = True

    @property
    def _length(self) -> int:
        return int(self._options.warmup) + int(self._options.draws)

    def _run_chain(self, number: int) -> None:
        drawn = 0
        with self._sampler.running(self._chains[number], self._layout) as run:
            while self._iterations[number] < self._length and not self._is_cancelled:
                began = time.perf_counter()
                block = run(self._budget)
                self._pace(int(block.work), time.perf_counter() - began)
                drawn += self._keep(block, number, drawn)

    def _pace(self, work: int, seconds: float) -> None:
        growth = min(_SECONDS_PER_BURST / max(seconds, 1e-9), _FASTEST_BUDGET_GROWTH)
        self._budget = max(int(work * growth), _FIRST_BUDGET // 4)

    def _keep(self, block: Block, number: int, first: int) -> int:
        count = int(block.count)
        if count:
            self._statistics[number, first : first + count] = block.statistics[:count]
            self._collect(number, first, self._unpadded(block.positions[:count]))
        wanted = min(int(block.rejections), REJECTIONS_KEPT - len(self._rejected[number]))
        self._rejected[number].extend(self._unpadded(block.rejected_positions[:wanted]))
        self._iterations[number] += int(block.iterations)
        self._gradients[number] += int(block.gradients)
        return count

    def _unpadded(self, rows: Any) -> NDArray[np.float64]:
        positions, held = np.asarray(rows)[:, : self._dim], rows[:, self._layout.size :]
        return np.hstack([positions, held[:, : self._variables]]) if self._variables else positions
