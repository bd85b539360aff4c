"""How far vectorised chains have come, and how they pass from a stage of warm-up to the next."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from quincunx.mcmc.chain import COLUMNS
from quincunx.mcmc.keeping import Indices
from quincunx.mcmc.metrics import Metric
from quincunx.mcmc.reviews import Frame
from quincunx.mcmc.settings import Options
from quincunx.mcmc.vectorised.pauses import Pause
from quincunx.mcmc.vectorised.pooling import log_correction
from quincunx.mcmc.vectorised.stages import Stages
from quincunx.mcmc.vectorised.steps import Walker
from quincunx.mcmc.warmup import SMOOTH_DRAWS_ASSUMED, cautious_target

_NEAR = 0.4  # In the logarithm of the step size.
_CROSSINGS_PER_STAGE = 2.0  # Each stage tunes more gently than the last.


class Standing(NamedTuple):
    """It is replaced whole, and only once the chains' draws are kept."""

    walkers: Walker  # On the device.
    metric: Metric
    frame: Frame | None
    stages: Stages
    target: float  # For the acceptance rate.
    iterations: Indices
    gradients: int = 0  # Of the walkers.

    def after(self, pause: Pause, options: Options) -> "Standing":
        """At the start of the next stage, with one step size and clean records."""
        pooled = self._fitted if self.stages.is_fitting else self._tried
        now, log_step = pooled(pause, options)

        def each(value: float) -> Any:
            return jax.device_put(np.full(options.chains, value))

        crossings = each(_CROSSINGS_PER_STAGE * now.stages.number)
        search = replace(now.walkers.search, log_step=each(log_step), crossings=crossings)
        walkers = replace(now.walkers, search=search, rough_draws=each(0), has_rejected=each(False))
        return now._replace(walkers=walkers)

    def _fitted(self, pause: Pause, options: Options) -> tuple["Standing", float]:
        pause.rescue()
        may_lengthen = options.warmup is None and self.stages.pause == self.stages.fitting
        stages = self.stages.following(wants_more=may_lengthen and not pause.is_settled())
        frame, metric, points = pause.refit(self.metric)
        trajectory = replace(self.walkers.trajectory, tree_choice=jax.device_put(points))
        walkers = replace(self.walkers, trajectory=trajectory)
        log_step = float(np.median(jax.device_get(walkers.search.log_step)))
        return self._replace(walkers=walkers, metric=metric, frame=frame, stages=stages), log_step

    def _tried(self, pause: Pause, options: Options) -> tuple["Standing", float]:
        """A step size that was far out, as after a much better metric, is tried again."""
        stages, target, statistics = self.stages, self.target, pause.review.statistics
        is_near = abs(log_correction(statistics, target)) < _NEAR
        if is_near:  # Otherwise the roughness says little of the step size that will be used.
            made = options.chains * stages.trying + SMOOTH_DRAWS_ASSUMED
            roughness = jax.device_get(self.walkers.rough_draws).sum() / made
            lowest, highest = options.targets
            target = float(np.clip(cautious_target(roughness, lowest), target, highest))
        tried = np.log(statistics[0, 0, COLUMNS["step_size"]])
        stages = stages.following(wants_more=options.warmup is None and not is_near)
        log_step = float(tried + log_correction(statistics, target))
        return self._replace(stages=stages, target=target), log_step
