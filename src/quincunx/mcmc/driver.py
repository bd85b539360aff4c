"""Runs chains on threads in short bursts, between which Python can report and be interrupted."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.chain import Block, Chain, Start, new_chain
from quincunx.mcmc.held import HeldStart, new_held
from quincunx.mcmc.keeping import Arrays, Kept, Recorder
from quincunx.mcmc.reviews import Frame, Review
from quincunx.mcmc.runners import Report, Snapshot, paced
from quincunx.mcmc.samplers import Sampler, State
from quincunx.mcmc.schedule import Schedule
from quincunx.mcmc.settings import SCOUTS_DEPTH, Layout, Options, Settings, layout_for, settings_for
from quincunx.mcmc.threads import run_in_turns, usable_cores
from quincunx.memory import require_memory

# Takes a block, its chain's number, and which of the stage's trajectories it holds.
Keeper = Callable[[Block, int, slice], None]
# From a number of chains, and how far warm-up has come, to fresh starts, their random streams, and
# the gradients that those took.
Launcher = Callable[[int, int], tuple[Sequence[Start], NDArray[np.uint64], int]]

_SCOUTS = 12
_BYTES_PER_PARAMETER = 512  # Of each chain, at least.

_SECONDS_PER_BURST = 0.1


class Standing(NamedTuple):
    """How far a chain has come. It is replaced whole, and only once its draws are kept.

    So a run can go on from its standings, whenever they were read and wherever it was interrupted.
    """

    state: State
    iterations: int = 0
    gradients: int = 0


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
        recorder: Recorder,
        held: Sequence[HeldStart] = (),
        frame: Frame | None = None,
        launch: Launcher | None = None,
    ) -> None:
        self.options, self.recorder, self.frame = options, recorder, frame
        self._held, self._launch = held, launch
        self.dim = len(starts[0][0])
        require_memory(
            _BYTES_PER_PARAMETER * options.chains * self.dim,
            f"{options.chains:,} chains of {self.dim:,} parameters",
            "Run fewer chains, or use qx.approximate.",
        )
        self._layout = layout_for(self.dim, options, len(held[0].vector) if held else 0)
        self.sampler = sampler_for(self._layout)
        # With held variables, the log density would say little of where a chain is.
        self.schedule = Schedule.of(options, has_frame=frame is not None, has_reviews=not held)
        padded = [new_held(start, self.dim, self._layout.held) for start in held]
        self.standings = [
            Standing(self.sampler.load(new_chain(start, stream, self._layout, own)))
            for start, stream, own in zip_longest(starts, streams, padded)
        ]
        self.other_gradients = 0  # Than the chains' own.
        self.review: Review | None = None  # That the chains are filling.
        self.kept = Kept(recorder, options.chains, 0, self.schedule.thin)
        self._budget = 1
        self._spare_cores = max(len(usable_cores()) // options.chains - 1, 0)  # For each chain.

    @property
    def gradient_evaluations(self) -> int:
        return self.other_gradients + sum(standing.gradients for standing in self.standings)

    @property
    def trajectories(self) -> int:
        """Of all chains so far, with warm-up."""
        return sum(standing.iterations for standing in self.standings[: self.options.chains])

    @property
    def is_scouting(self) -> bool:
        return len(self.standings) > self.options.chains

    @property
    def draws_finished(self) -> int:
        return self.schedule.draws_made([standing.iterations for standing in self.standings])[0]

    def may_snapshot(self, is_due: bool) -> bool:
        return is_due and not self.is_scouting

    def advance_to(self, draws: int, report: Report) -> None:
        """Go on until every chain has so many draws. The calling thread often calls `report`."""
        schedule = self.schedule
        act = partial(self._act_on, report=report)
        schedule.follow(self.options, partial(self._observe, report=report), act)
        _, begun = schedule.draws_made([standing.iterations for standing in self.standings])
        self.kept = self.kept.with_room(draws, begun, schedule.thin)
        window = range(schedule.warmup, schedule.length(draws))
        self._run_stage(window, partial(self.kept.keep, self._points), report)

    def fork(self) -> Self:
        """A run that can go on after warm-up, and leave this one as it is."""
        fork = copy.copy(self)
        fork.standings = list(self.standings)
        return fork

    def snapshot(self) -> Snapshot:
        """Other threads may be running the chains. What they keep meanwhile is made again."""
        standings = list(self.standings)
        finished, begun = self.schedule.draws_made([x.iterations for x in standings])
        leaves = [jax.tree.leaves(self.sampler.unload(standing.state)) for standing in standings]
        arrays = {
            "counts": np.array([(x.iterations, x.gradients) for x in standings]),
            "other_gradients": np.array(self.other_gradients),
            "schedule": np.array(astuple(self.schedule)),
            **{f"state_{n}": np.stack(leaf) for n, leaf in enumerate(zip(*leaves))},
            **self.kept.snapshot(finished, begun),
        }
        if self.frame is not None:
            arrays["evidence"] = self.frame.evidence
        if review := self.review:
            arrays["window"] = np.array([review.window.start, review.window.stop])
            arrays["window_positions"] = review.positions
            arrays["window_statistics"] = review.statistics
        return finished, arrays

    def restore(self, finished: Arrays, arrays: Arrays) -> None:
        structure: Any = jax.tree.structure(self.sampler.unload(self.standings[0].state))
        states = zip(*(arrays[f"state_{n}"] for n in range(structure.num_leaves)))
        self.standings = [
            Standing(self.sampler.load(structure.unflatten(leaves)), *counts)
            for leaves, counts in zip(states, arrays["counts"].tolist())
        ]
        self.other_gradients = int(arrays["other_gradients"])
        warmup, thin, next_pause, last_pause, main_time = arrays["schedule"].tolist()
        self.schedule = Schedule(int(warmup), int(thin), next_pause, int(last_pause), main_time)
        self.kept = self.kept.restored(finished, arrays, int(thin))
        if self.frame is not None:
            self.frame = self.frame.given(arrays["evidence"])
        if "window" in arrays:
            window = range(*arrays["window"].tolist())
            self.review = Review(window, self.options.chains, self.dim)
            self.review.positions[:] = arrays["window_positions"]
            self.review.statistics[:] = arrays["window_statistics"]

    def _run_stage(
        self, window: range, keep: Keeper, report: Report, first: int = 0, **changes: int
    ) -> None:
        """Run the chains from number `first` on to the end of a window, and keep what is in it."""
        settings = settings_for(self.dim, self.options, self.schedule.warmup, window)
        self._run_chains(
            range(first, len(self.standings)), settings._replace(**changes), keep, report
        )

    def _run_chains(self, numbers: range, settings: Settings, keep: Keeper, report: Report) -> None:
        run_in_turns((self._bursts(number, settings, keep) for number in numbers), report)

    def _bursts(self, number: int, settings: Settings, keep: Keeper) -> Iterator[None]:
        while self._burst(number, settings, keep) < settings.pause:
            yield

    def _burst(self, number: int, settings: Settings, keep: Keeper) -> int:
        """Return how many trajectories the chain has now made."""
        began, before = time.perf_counter(), self.standings[number]
        density = self.frame and self.frame.value_and_grad
        state, block = self.sampler.advance(
            before.state, settings._replace(budget=self._budget), density, self._spare_cores
        )
        self._accept(number, state, [block], settings, keep)
        self._pace(int(block.work), time.perf_counter() - began)
        return self.standings[number].iterations

    def _accept(
        self, number: int, state: State, blocks: list[Block], settings: Settings, keep: Keeper
    ) -> None:
        """A chain has come to this state by way of these blocks."""
        _, iterations, gradients = self.standings[number]
        for block in blocks:
            iterations, gradients = int(block.iterations), gradients + int(block.gradients)
            if count := int(block.count):
                stop = iterations - settings.first_kept
                keep(block, number, slice(stop - count, stop))
        self.standings[number] = Standing(state, iterations, gradients)

    def _pace(self, work: int, seconds: float) -> None:
        self._budget = paced(work, seconds, _SECONDS_PER_BURST)

    def _observe(self, window: range, report: Report) -> Review:
        review = self.review = self.review or Review(window, self.options.chains, self.dim)
        self._run_stage(window, review.keep, report)
        self.review = None
        return review

    def _chains(self) -> list[Chain]:
        return [self.sampler.unload(standing.state) for standing in self.standings]

    def _send_scouts(self, review: Review, report: Report) -> None:
        """Where some chains are lost, all may be. Were they just united, nothing would show it."""
        if self._launch is None or not review.moves(self._chains()):
            return
        starts, streams, spent = self._launch(_SCOUTS, review.window.stop)
        scouts = (new_chain(*pair, self._layout) for pair in zip(starts, streams))
        self.standings += [Standing(self.sampler.load(scout)) for scout in scouts]
        review.widen(_SCOUTS)
        first = self.options.chains
        self._run_stage(review.window, review.keep, report, first, max_depth=SCOUTS_DEPTH)
        review.gradients += spent + sum(scout.gradients for scout in self.standings[first:])

    def _act_on(self, review: Review, report: Report) -> None:
        if self.frame is None and not review.has_gaps:
            return
        self._send_scouts(review, report)
        chains = review.rescue(self._chains(), self.options.chains)
        if self.frame is not None:
            chains, self.frame = review.reframe(chains, self.frame)
        self.standings = [
            standing._replace(state=self.sampler.load(chain))
            for standing, chain in zip(self.standings, chains)
        ]
        self.other_gradients += review.gradients

    def _points(self, rows: Any) -> tuple[NDArray[np.float64], Any]:
        """Without padding and in the model's coordinates, and the log Jacobians of that change."""
        positions, held = rows[:, : self.dim], rows[:, self._layout.size :]
        if self._held:
            return np.hstack([positions, held[:, : self._held[0].variables]]), 0.0
        return (positions, 0.0) if self.frame is None else self.frame.to_model(positions)
