"""Runs chains on threads in short bursts, between which Python can report and be interrupted."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.chain import Block, Start, new_chain
from quincunx.mcmc.held import HeldStart, new_held
from quincunx.mcmc.keeping import Collector, Kept
from quincunx.mcmc.progress import progress_bar
from quincunx.mcmc.reviews import Frame, Review
from quincunx.mcmc.samplers import Sampler
from quincunx.mcmc.schedule import Schedule
from quincunx.mcmc.settings import SCOUTS_DEPTH, Layout, Options, Settings, layout_for, settings_for
from quincunx.mcmc.threads import run_in_turns, usable_cores

# Takes a block, its chain's number, and which of the stage's trajectories it holds.
Keeper = Callable[[Block, int, slice], None]
# From a number of chains to fresh starts, their random streams, and the gradients that those took.
Launcher = Callable[[int], tuple[Sequence[Start], NDArray[np.uint64], int]]

_SCOUTS = 12

_SECONDS_PER_BURST = 0.1
_FIRST_BUDGET = 32
_FASTEST_BUDGET_GROWTH = 1000


class Run:
    """One chain from each start. Timers set only the length of bursts, never a draw.

    A `frame` must at first be the model's own coordinates, which the starts are in. With `launch`,
    warm-up searches for other modes if it finds that there are several.
    """

    def __init__(
        self,
        sampler_for: Callable[[Layout], Sampler],
        starts: Sequence[Start],
        streams: NDArray[np.uint64],
        options: Options,
        held: Sequence[HeldStart] = (),
        frame: Frame | None = None,
        launch: Launcher | None = None,
    ) -> None:
        self._options, self._held, self._frame, self._launch = options, held, frame, launch
        self._dim = len(starts[0][0])
        self._layout = layout_for(self._dim, options, len(held[0].vector) if held else 0)
        self._sampler = sampler_for(self._layout)
        self.schedule = Schedule(options)
        padded = [new_held(start, self._dim, self._layout.held) for start in held]
        self._states = [
            self._sampler.load(new_chain(start, stream, self._layout, own))
            for start, stream, own in zip_longest(starts, streams, padded)
        ]
        self._iterations = [0] * options.chains
        self._gradients = [0] * options.chains
        self._budget = _FIRST_BUDGET
        self._report: Callable[[], None] = lambda: None
        self._spare_cores = max(len(usable_cores()) // options.chains - 1, 0)  # For each chain.

    @property
    def gradient_evaluations(self) -> int:
        return sum(self._gradients)

    def finish(self, collect: Collector, progress: bool | None) -> Kept:
        chains, schedule = self._options.chains, self.schedule
        with progress_bar(chains * schedule.length, progress) as show:
            self._report = lambda: show(sum(self._iterations[:chains]), chains * schedule.length)
            if not self._held:  # Those would make the log density say little of where a chain is.
                schedule.follow(self._observe, self._act_on, self._frame is not None)
            kept = Kept(self._options, schedule.thin, self._points, collect)
            self._run_stage(range(schedule.warmup, schedule.length), kept.keep, range(chains))
        return kept

    def _run_stage(self, window: range, keep: Keeper, numbers: range, **changes: int) -> None:
        """Run these chains to the end of a window of trajectories, and keep those."""
        settings = settings_for(self._dim, self._options, self.schedule.warmup, window)
        jobs = (self._bursts(number, settings._replace(**changes), keep) for number in numbers)
        run_in_turns(jobs, self._report)

    def _bursts(self, number: int, settings: Settings, keep: Keeper) -> Iterator[None]:
        kept = self._burst(number, settings, keep, 0)
        while self._iterations[number] < settings.pause:
            yield
            kept = self._burst(number, settings, keep, kept)

    def _burst(self, number: int, settings: Settings, keep: Keeper, kept: int) -> int:
        """Return how many of the stage's trajectories the chain has now kept."""
        began, settings = time.perf_counter(), settings._replace(budget=self._budget)
        density = self._frame and self._frame.value_and_grad
        state, block = self._sampler.advance(
            self._states[number], settings, density, self._spare_cores
        )
        self._pace(int(block.work), time.perf_counter() - began)
        self._states[number], self._iterations[number] = state, int(block.iterations)
        self._gradients[number] += int(block.gradients)
        if count := int(block.count):
            keep(block, number, slice(kept, kept + count))
        return kept + count

    def _pace(self, work: int, seconds: float) -> None:
        growth = min(_SECONDS_PER_BURST / max(seconds, 1e-9), _FASTEST_BUDGET_GROWTH)
        self._budget = max(int(work * growth), _FIRST_BUDGET // 4)

    def _observe(self, window: range) -> Review:
        review = Review(window, self._options.chains, self._dim)
        self._run_stage(window, review.keep, range(self._options.chains))
        return review

    def _send_scouts(self, review: Review) -> None:
        """Where some chains are lost, all may be. Were they just united, nothing would show it."""
        if self._launch is None or not review.moves([*map(self._sampler.unload, self._states)]):
            return
        starts, streams, spent = self._launch(_SCOUTS)
        scouts = (new_chain(*pair, self._layout) for pair in zip(starts, streams))
        self._states += map(self._sampler.load, scouts)
        self._iterations[self._options.chains :] = [0] * _SCOUTS
        self._gradients += [0] * _SCOUTS
        review.widen(_SCOUTS)
        review.gradients += spent
        numbers = range(self._options.chains, len(self._states))
        self._run_stage(review.window, review.keep, numbers, max_depth=SCOUTS_DEPTH)

    def _act_on(self, review: Review) -> None:
        if self._frame is None and not review.has_gaps:
            return
        self._send_scouts(review)
        chains = review.rescue([*map(self._sampler.unload, self._states)], self._options.chains)
        if self._frame is not None:
            chains, self._frame = review.reframe(chains, self._frame)
        self._states = [*map(self._sampler.load, chains)]
        self._gradients[0] += review.gradients

    def _points(self, rows: Any) -> tuple[NDArray[np.float64], Any]:
        """Without padding and in the model's coordinates, and the log Jacobians of that change."""
        positions, held = rows[:, : self._dim], rows[:, self._layout.size :]
        if self._held:
            return np.hstack([positions, held[:, : self._held[0].variables]]), 0.0
        return (positions, 0.0) if self._frame is None else self._frame.to_model(positions)
