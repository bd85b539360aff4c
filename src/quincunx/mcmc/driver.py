"""Runs chains on threads in short bursts, between which Python can report and be interrupted."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.chain import (
    LOG_DENSITY,
    REJECTIONS_KEPT,
    STATISTICS,
    Block,
    Burst,
    Start,
    new_chain,
)
from quincunx.mcmc.held import HeldStart, new_held
from quincunx.mcmc.progress import progress_bar
from quincunx.mcmc.reviews import Frame, Review, review_windows
from quincunx.mcmc.samplers import Sampler
from quincunx.mcmc.settings import Layout, Options, layout_for, settings_for
from quincunx.mcmc.threads import run_in_turns, usable_cores

# Takes a chain's number, the index of a draw, and the positions of that draw and the next ones.
# Each position is followed by the held variables.
Collector = Callable[[int, int, NDArray[np.float64]], None]
# Takes a block, its chain's number, and which of the stage's draws it holds.
Keeper = Callable[[Block, int, slice], None]
# From a number of chains to fresh starts, their random streams, and the gradients that those took.
Launcher = Callable[[int], tuple[Sequence[Start], NDArray[np.uint64], int]]

_SCOUTS = 12
_SCOUTS_MAX_DEPTH = 5

_SECONDS_PER_BURST = 0.1
_FIRST_BUDGET = 32
_FASTEST_BUDGET_GROWTH = 1000


class Run:
    """One chain from each start. Timers set only the length of bursts, never a draw.

    A `frame` must at first be the model's own coordinates, which the starts are in. Without one,
    `launch` lets warm-up search for other modes if it finds that there are several.
    """

    def __init__(
        self,
        sampler_for: Callable[[Layout], Sampler],
        starts: Sequence[Start],
        streams: NDArray[np.uint64],
        options: Options,
        collect: Collector,
        held: Sequence[HeldStart] = (),
        frame: Frame | None = None,
        launch: Launcher | None = None,
    ) -> None:
        self._frame, self._launch = frame, None if frame else launch
        # The log density of a chain with held variables says little about the mass of its mode.
        self._windows = [] if held else review_windows(options.warmup, options.chains, bool(frame))
        self._options, self._collect = options, collect
        self._dim = len(starts[0][0])
        self._layout = layout_for(self._dim, options, len(held[0].vector) if held else 0)
        self._sampler = sampler_for(self._layout)
        self._variables = held[0].variables if held else 0
        settings = settings_for(self._dim, options)
        padded = [new_held(start, self._dim, self._layout.held) for start in held]
        self._states = [
            self._sampler.load(new_chain(start, stream, settings, self._layout, own))
            for start, stream, own in zip_longest(starts, streams, padded)
        ]
        self._statistics = np.empty((options.chains, options.draws, len(STATISTICS)))
        self._rejected: list[list[NDArray[np.float64]]] = [[] for _ in range(options.chains)]
        self._iterations = [0] * options.chains
        self._gradients = [0] * options.chains
        self._budget = _FIRST_BUDGET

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
        chains, warmup = self._options.chains, self._options.warmup
        length = warmup + self._options.draws
        with progress_bar(chains * length, progress) as show:

            def run_stage(window: range, keep: Keeper, numbers: range = range(chains)) -> None:
                helpers = max(len(usable_cores()) // len(numbers) - 1, 0)
                jobs = (self._bursts(number, window, keep, helpers) for number in numbers)
                run_in_turns(jobs, lambda: show(sum(self._iterations[:chains])))

            for window in self._windows:
                review = Review(window, chains, self._dim)
                run_stage(window, review.keep)
                if self._frame is not None or review.has_gaps:
                    if scouts := self._add_scouts(review):
                        run_stage(window, review.keep, scouts)
                    self._act_on(review)
            run_stage(range(warmup, length), self._keep)

    def _bursts(self, number: int, window: range, keep: Keeper, helpers: int) -> Iterator[None]:
        """Run a chain to the end of a window of draws, and keep those."""
        density, drawn = self._frame and self._frame.value_and_grad, 0
        while True:
            began, burst = time.perf_counter(), Burst(window.start, window.stop, self._budget)
            state, block = self._sampler.advance(self._states[number], burst, density, helpers)
            self._pace(int(block.work), time.perf_counter() - began)
            self._states[number], self._iterations[number] = state, int(block.iterations)
            self._gradients[number] += int(block.gradients)
            if count := int(block.count):
                keep(block, number, slice(drawn, drawn + count))
            if (drawn := drawn + count) == len(window):
                return
            yield

    def _add_scouts(self, review: Review) -> range:
        """Where some chains are lost, all may be. Were they just united, nothing would show it."""
        if self._launch is None or not review.moves([*map(self._sampler.unload, self._states)]):
            return range(0)
        starts, streams, spent = self._launch(_SCOUTS)
        shallow = settings_for(self._dim, replace(self._options, max_tree_depth=_SCOUTS_MAX_DEPTH))
        scouts = (new_chain(*pair, shallow, self._layout) for pair in zip(starts, streams))
        self._states += map(self._sampler.load, scouts)
        self._iterations += [0] * _SCOUTS
        self._gradients += [0] * _SCOUTS
        review.widen(_SCOUTS)
        review.gradients += spent
        return range(self._options.chains, len(self._states))

    def _act_on(self, review: Review) -> None:
        chains = review.rescue([*map(self._sampler.unload, self._states)])[: self._options.chains]
        if self._frame is not None:
            chains, self._frame = review.reframe(chains, self._frame)
        self._states = [*map(self._sampler.load, chains)]
        self._gradients[0] += review.gradients

    def _pace(self, work: int, seconds: float) -> None:
        growth = min(_SECONDS_PER_BURST / max(seconds, 1e-9), _FASTEST_BUDGET_GROWTH)
        self._budget = max(int(work * growth), _FIRST_BUDGET // 4)

    def _keep(self, block: Block, number: int, rows: slice) -> None:
        count = int(block.count)
        points, log_jacobians = self._points(block.positions[:count])
        self._statistics[number, rows] = block.statistics[:count]
        self._statistics[number, rows, LOG_DENSITY] -= log_jacobians
        self._collect(number, rows.start, points)
        if wanted := min(int(block.rejections), REJECTIONS_KEPT - len(self._rejected[number])):
            self._rejected[number].extend(self._points(block.rejected_positions[:wanted])[0])

    def _points(self, rows: Any) -> tuple[NDArray[np.float64], Any]:
        """Without padding and in the model's coordinates, and the log Jacobians of that change."""
        positions, held = np.asarray(rows)[:, : self._dim], rows[:, self._layout.size :]
        if self._variables:
            return np.hstack([positions, held[:, : self._variables]]), 0.0
        return (positions, 0.0) if self._frame is None else self._frame.to_model(positions)
