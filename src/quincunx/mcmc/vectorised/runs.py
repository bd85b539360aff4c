"""Runs vectorised chains in short bursts, between which Python can report and be interrupted."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx.compiler.linking import Pure
from quincunx.mcmc.chain import COLUMNS, Start
from quincunx.mcmc.estimators import first_scale
from quincunx.mcmc.keeping import Arrays, Indices, Kept, Recorder
from quincunx.mcmc.metrics import Metric
from quincunx.mcmc.reviews import Frame, Review, Rows
from quincunx.mcmc.runners import Report, Snapshot, paced
from quincunx.mcmc.settings import Options, settings_for
from quincunx.mcmc.vectorised.pauses import Pause
from quincunx.mcmc.vectorised.placement import Placement
from quincunx.mcmc.vectorised.pooling import corrected_step, diagonal_metric
from quincunx.mcmc.vectorised.programs import Programs
from quincunx.mcmc.vectorised.single import require_accuracy
from quincunx.mcmc.vectorised.stages import Stages
from quincunx.mcmc.vectorised.steps import Orders, Walker, new_walker
from quincunx.mcmc.vectorised.superchains import membership
from quincunx.mcmc.warmup import SMOOTH_DRAWS_ASSUMED, cautious_target

# Takes trajectories' chains, their numbers in the window, their positions and their statistics.
Keeper = Callable[[Indices, Indices, Rows, Rows], None]

_SECONDS_PER_BURST = 0.1
_REJECTIONS_KEPT = 32
_CROSSINGS_PER_STAGE = 2.0  # Each stage tunes more gently than the last.


class Standing(NamedTuple):
    """How far the chains have come. It is replaced whole, and only once their draws are kept."""

    walkers: Walker  # On the device.
    metric: Metric
    frame: Frame | None
    stages: Stages
    target: float  # For the acceptance rate.
    iterations: Indices
    gradients: int = 0  # Of the walkers.


class VectorisedRun:
    """Each start is shared by a superchain, or else is one chain's.

    A `frame` must at first be the model's own coordinates, and its density then stands for this one.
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
        placement: Placement,
    ) -> None:
        self.options, self.placement = options, placement
        self._programs, self._density = programs, density
        self._groups, self._dim, chains = len(starts), len(starts[0][0]), options.chains
        each = [new_walker(start, options.max_tree_depth) for start in starts]
        own = membership(chains, len(starts))
        walkers = jax.tree.map(lambda *leaves: np.stack(leaves)[own], *each)
        walkers = replace(walkers, trajectory=replace(walkers.trajectory, stream=streams))
        scale = first_scale(np.median(np.abs([start[2] for start in starts]), axis=0))
        self._settings = settings_for(self._dim, options, 0, range(0))
        self._standing = Standing(
            self._placed(walkers),
            diagonal_metric(scale, chains),
            frame,
            Stages.of(options),
            self._settings.lowest_target,
            walkers.iterations,
        )
        self.kept = Kept(recorder, chains, 0, self.schedule.thin)
        self.other_gradients = 0  # Than the walkers' own.
        self.steps = 0  # Batched gradients in this process, with those of chains that waited.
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
        return bool(self.placement.agreed(is_due))

    def snapshot(self) -> Snapshot:
        now = self._standing
        finished, begun = now.stages.draws_made(now.iterations)
        leaves = jax.tree.leaves((self.placement.fetch(now.walkers), now.metric))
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
        structure = jax.tree.structure((new.walkers, new.metric))
        leaves = (arrays[f"state_{n}"] for n in range(structure.num_leaves))
        walkers, metric = structure.unflatten(leaves)
        self._standing = Standing(
            self._placed(walkers),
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
            self.placement, density, before.walkers, before.metric, orders
        )
        seconds = time.perf_counter() - began
        iterations, gradients = self.placement.fetch((walkers.iterations, walkers.gradients))
        chains, filled = np.nonzero(np.arange(rows.positions.shape[1]) < rows.count[:, None])
        if len(chains):
            numbers = (iterations - rows.count - orders.first_kept)[chains] + filled
            keep(chains, numbers, rows.positions[chains, filled], rows.statistics[chains, filled])
        self._standing = before._replace(
            walkers=walkers, iterations=iterations, gradients=int(gradients.sum())
        )
        self.steps += steps
        self._pace(steps, seconds)

    def _pace(self, steps: int, seconds: float) -> None:
        self._budget = self.placement.agreed(paced(steps, seconds, _SECONDS_PER_BURST))

    def _new_review(self) -> Review:
        return Review(self.schedule.window(self.options.chains), self.options.chains, self._dim)

    def _warm_up_a_stage(self, report: Report) -> None:
        review = self._review = self._review or self._new_review()
        self._run(
            self.schedule.orders(self.options, self._standing.target), review.keep_each, report
        )
        self._review = None
        with np.errstate(all="ignore"):
            if self.options.precision == "float32" and review.window.stop == self.schedule.warmup:
                density = self._density_in(self._standing.frame)
                exact, _ = self._programs.evaluate(
                    self.placement, density, review.positions, in_double=True
                )
                require_accuracy(self._evaluate(self._standing.frame, review.positions)[0], exact)
            self._standing = self._pooled(self._standing, review)

    def _pooled(self, now: Standing, review: Review) -> Standing:
        """The chains at the start of the next stage."""
        stages, walkers, chains = now.stages, now.walkers, self.options.chains
        rough, own_steps = self.placement.fetch((walkers.rough_draws, walkers.search.log_step))
        wants_more, target = False, now.target
        if stages.pause >= stages.fitting:
            made = chains * (stages.pause - stages.begun)
            target = cautious_target(rough.sum() / (made + SMOOTH_DRAWS_ASSUMED), self._settings)
            target = min(target, self._settings.highest_target)
        if stages.is_fitting:
            pause = Pause(review, now.frame, self._groups, self._evaluate)
            pause.rescue()
            if self.options.warmup is None and stages.pause == stages.fitting:
                wants_more = not pause.is_settled()
            frame, metric, points = pause.refit(now.metric)
            trajectory = replace(walkers.trajectory, tree_choice=self._placed(points))
            walkers = replace(walkers, trajectory=trajectory)
            now, log_step = now._replace(frame=frame, metric=metric), np.median(own_steps)
        else:
            target = max(target, now.target) if stages.begun == stages.fitting else now.target
            tried = (review.statistics[..., COLUMNS[x]] for x in ("step_size", "acceptance_rate"))
            log_step = np.log(corrected_step(*tried, target))
        stages = stages.following(wants_more=wants_more)
        each = np.full(chains, log_step), np.full(chains, _CROSSINGS_PER_STAGE * stages.number)
        log_steps, crossings, none = self._placed((*each, np.zeros_like(rough)))
        search = replace(walkers.search, log_step=log_steps, crossings=crossings)
        walkers = replace(walkers, search=search, rough_draws=none)
        if stages.begun == stages.warmup:
            walkers = replace(walkers, has_rejected=self._placed(np.zeros(chains, bool)))
        return now._replace(walkers=walkers, stages=stages, target=target)

    def _keep_rejections(self) -> None:
        walkers = self._standing.walkers
        flags, positions = self.placement.fetch((walkers.has_rejected, walkers.rejected_position))
        if len(chains := np.flatnonzero(flags)[:_REJECTIONS_KEPT]):
            self.kept.rejected[0] = list(self._points(positions[chains])[0])

    def _evaluate(self, frame: Frame | None, rows: Rows) -> tuple[Rows, Rows]:
        self.other_gradients += rows[..., 0].size
        self.steps += -(-rows[..., 0].size // self.options.chains)
        return self._programs.evaluate(self.placement, self._density_in(frame), rows)

    def _density_in(self, frame: Frame | None) -> Any:
        return self._density if frame is None else frame.value_and_grad

    def _placed(self, tree: Any) -> Any:
        with jax.enable_x64(True):
            return self.placement.by_chain(tree)

    def _points(self, positions: Rows) -> tuple[Rows, Any]:
        frame = self._standing.frame
        return (positions, 0.0) if frame is None else frame.to_model(positions)
