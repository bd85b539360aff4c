"""How far vectorised chains have come, and how they pass from a stage of warm-up to the next."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from quincunx.mcmc.keeping import Indices
from quincunx.mcmc.metrics import Metric
from quincunx.mcmc.reviews import Frame
from quincunx.mcmc.settings import Options
from quincunx.mcmc.vectorised.pauses import Pause
from quincunx.mcmc.vectorised.pooling import corrected_step
from quincunx.mcmc.vectorised.stages import Stages
from quincunx.mcmc.vectorised.steps import Walker
from quincunx.mcmc.warmup import SMOOTH_DRAWS_ASSUMED, cautious_target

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
        """The first try sets the target. By the second, a smaller step has hidden the roughness."""
        stages, target = self.stages, self.target
        if stages.begun == stages.fitting:
            made = options.chains * (stages.pause - stages.begun) + SMOOTH_DRAWS_ASSUMED
            roughness = jax.device_get(self.walkers.rough_draws).sum() / made
            lowest, highest = options.targets
            target = min(float(cautious_target(roughness, lowest)), highest)
        log_step = float(np.log(corrected_step(pause.review.statistics, target)))
        return self._replace(stages=stages.following(wants_more=False), target=target), log_step
