"""Runs vectorised chains in short bursts, between which Python can report and be interrupted."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx.compiler.linking import Pure
from quincunx.mcmc.chain import Start
from quincunx.mcmc.estimators import first_scale
from quincunx.mcmc.keeping import Arrays, Indices, Kept, Recorder
from quincunx.mcmc.reviews import Frame, Review, Rows
from quincunx.mcmc.runners import Report, Snapshot, paced
from quincunx.mcmc.settings import Options
from quincunx.mcmc.vectorised.pauses import Pause
from quincunx.mcmc.vectorised.pooling import diagonal_metric
from quincunx.mcmc.vectorised.programs import Programs
from quincunx.mcmc.vectorised.single import require_accuracy
from quincunx.mcmc.vectorised.stages import Stages
from quincunx.mcmc.vectorised.standings import Standing
from quincunx.mcmc.vectorised.steps import Orders, Walker, new_walker
from quincunx.mcmc.vectorised.superchains import membership
from quincunx.memory import require_memory

# Takes trajectories' chains, their numbers in the window, their positions and their statistics.
Keeper = Callable[[Indices, Indices, Rows, Rows], None]

_REJECTIONS_KEPT = 32


class VectorisedRun:
    """Each start is shared by a superchain, or else is one chain's.

    A `frame` must at first be the model's own coordinates. Its density then replaces this one.
    """

    def __init__(
        self,
        programs: Programs,
        density: Pure,
        starts: Sequence[Start],
        streams: NDArray[np.uint64],
        options: Options,
        recorder: Recorder,
        frame: Frame | None,
    ) -> None:
        self.options = options
        self._programs, self._density = programs, density
        self._groups, self._dim, chains = len(starts), len(starts[0][0]), options.chains
        each = [new_walker(start, options.max_tree_depth) for start in starts]
        require_memory(
            2 * chains * sum(leaf.nbytes for leaf in jax.tree.leaves(each[0])),
            f"The state of {chains:,} chains in {self._dim:,} dimensions",
            "Use fewer chains, or a lower max_tree_depth.",
        )
        own = membership(chains, len(starts))
        walkers = jax.tree.map(lambda *leaves: np.stack(leaves)[own], *each)
        walkers = replace(walkers, trajectory=replace(walkers.trajectory, stream=streams))
        scale = first_scale(np.median(np.abs([start[2] for start in starts]), axis=0))
        self._standing = Standing(
            _on_device(walkers),
            diagonal_metric(scale, chains),
            frame,
            Stages.of(options),
            options.targets[0],
            walkers.iterations,
        )
        self.kept = Kept(recorder, chains, 0, self.schedule.thin)
        self.other_gradients = 0  # Than the walkers' own.
        self._review: Review | None = None
        self._budget = 1

    @property
    def schedule(self) -> Stages:
        return self._standing.stages

    @property
    def gradient_evaluations(self) -> int:
        return self.other_gradients + self._standing.gradients

    @property
    def trajectories(self) -> int:
        return int(self._standing.iterations.sum())

    @property
    def draws_finished(self) -> int:
        return self.schedule.draws_made(self._standing.iterations)[0]

    def advance_to(self, draws: int, report: Report) -> None:
        with jax.enable_x64(True):
            while self.schedule.begun < self.schedule.warmup:
                self._warm_up_a_stage(report)
            _, begun = self.schedule.draws_made(self._standing.iterations)
            self.kept = self.kept.with_room(draws, begun, self.schedule.thin)
            orders = self.schedule.sampling_orders(self.options, draws)
            self._run(orders, lambda *rows: self.kept.keep_each(self._points, *rows), report)
            self._keep_rejections()

    def fork(self) -> Self:
        return copy.copy(self)

    def may_snapshot(self, is_due: bool) -> bool:
        return is_due

    def snapshot(self) -> Snapshot:
        now = self._standing
        finished, begun = now.stages.draws_made(now.iterations)
        leaves = jax.tree.leaves((jax.device_get(now.walkers), now.metric))
        arrays = {
            "stages": np.array(astuple(now.stages)),
            "target": np.array(now.target),
            "other_gradients": np.array(self.other_gradients),
            **{f"state_{n}": leaf for n, leaf in enumerate(leaves)},
            **self.kept.snapshot(finished, begun),
        }
        if now.frame is not None:
            arrays["evidence"] = now.frame.evidence
        if review := self._review:
            arrays |= {"window_positions": review.positions, "window_statistics": review.statistics}
        return finished, arrays

    def restore(self, finished: Arrays, arrays: Arrays) -> None:
        new = self._standing
        structure: Any = jax.tree.structure((new.walkers, new.metric))
        leaves = (arrays[f"state_{n}"] for n in range(structure.num_leaves))
        walkers, metric = structure.unflatten(leaves)
        self._standing = Standing(
            _on_device(walkers),
            metric,
            new.frame and new.frame.given(arrays["evidence"]),
            Stages(*arrays["stages"].tolist()),
            float(arrays["target"]),
            walkers.iterations,
            int(walkers.gradients.sum()),
        )
        self.other_gradients = int(arrays["other_gradients"])
        self.kept = self.kept.restored(finished, arrays, self.schedule.thin)
        if "window_positions" in arrays:
            self._review = self._new_review()
            self._review.positions[:] = arrays["window_positions"]
            self._review.statistics[:] = arrays["window_statistics"]

    def _run(self, orders: Orders, keep: Keeper, report: Report) -> None:
        while self._standing.iterations.min() < orders.pause:
            self._burst(orders, keep)
            report()

    def _burst(self, orders: Orders, keep: Keeper) -> None:
        began, before = time.perf_counter(), self._standing
        density, orders = self._density_in(before.frame), orders._replace(budget=self._budget)
        walkers, rows, steps = self._programs.advance(
            density, before.walkers, before.metric, orders
        )
        seconds = time.perf_counter() - began
        iterations, gradients = jax.device_get((walkers.iterations, walkers.gradients))
        chains, filled = np.nonzero(np.arange(rows.positions.shape[1]) < rows.count[:, None])
        if len(chains):
            numbers = (iterations - rows.count - orders.first_kept)[chains] + filled
            keep(chains, numbers, rows.positions[chains, filled], rows.statistics[chains, filled])
        self._standing = before._replace(
            walkers=walkers, iterations=iterations, gradients=int(gradients.sum())
        )
        self._pace(steps, seconds)

    def _pace(self, steps: int, seconds: float) -> None:
        self._budget = paced(steps, seconds, self._programs.seconds_per_burst)

    def _new_review(self) -> Review:
        return Review(self.schedule.window(self.options.chains), self.options.chains, self._dim)

    def _warm_up_a_stage(self, report: Report) -> None:
        review = self._review = self._review or self._new_review()
        orders = self.schedule.orders(self.options, self._standing.target)
        self._run(orders, review.keep_each, report)
        self._review, now = None, self._standing
        with np.errstate(all="ignore"):
            if self.options.precision == "float32" and orders.pause == self.schedule.warmup:
                levels = partial(self._evaluate, now.frame, review.positions)
                require_accuracy(levels()[0], levels(in_double=True)[0])
            pause = Pause(review, now.frame, self._groups, self._evaluate)
            self._standing = now.after(pause, self.options)

    def _keep_rejections(self) -> None:
        walkers = self._standing.walkers
        flags, positions = jax.device_get((walkers.has_rejected, walkers.rejected_position))
        if len(chains := np.flatnonzero(flags)[:_REJECTIONS_KEPT]):  # All are filed as one chain's.
            self.kept.rejected[0] = list(self._points(positions[chains])[0])

    def _evaluate(
        self, frame: Frame | None, rows: Rows, in_double: bool = False
    ) -> tuple[Rows, Rows]:
        self.other_gradients += rows[..., 0].size
        return self._programs.evaluate(self._density_in(frame), rows, in_double=in_double)

    def _density_in(self, frame: Frame | None) -> Any:
        return self._density if frame is None else frame.value_and_grad

    def _points(self, positions: Rows) -> tuple[Rows, Any]:
        frame = self._standing.frame
        return (positions, 0.0) if frame is None else frame.to_model(positions)


def _on_device(walkers: Walker) -> Any:
    with jax.enable_x64(True):
        return jax.device_put(walkers)
