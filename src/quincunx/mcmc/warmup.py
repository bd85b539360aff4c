"""Warm-up: when and how the metric and step size learn from the draws."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.mcmc import step_size
from quincunx.mcmc.control import when
from quincunx.mcmc.metrics import Dense, Diagonal, Metric, dense_factor
from quincunx.mcmc.nuts import Trajectory
from quincunx.mcmc.settings import Settings
from quincunx.records import record


@record
class Moments:
    count: Array
    mean: Array
    scatter: Array

    def add(self, value: Array) -> "Moments":
        count, step = self.count + 1.0, value - self.mean
        square = step[:, :, None] * step[:, None, :] if self.scatter.ndim == 3 else step**2
        return Moments(count, self.mean + step / count, self.scatter + self.count / count * square)


@record
class Tuning:
    metric: Metric
    step_size: Array
    max_depth: Array
    averaging: step_size.DualAveraging
    in_use: Moments
    filling: Moments


def initial_tuning(gradient, settings):
    size = len(gradient)
    scale = np.where(gradient == 0, 1.0, np.clip(np.abs(gradient), 1e-20, 1e20) ** -0.5)
    dense = size <= 32
    metric = Dense(np.diag(scale), np.diag(scale)) if dense else Diagonal(scale)
    zero = np.zeros(())
    moments = Moments(zero, np.zeros((2, size)), np.zeros((2, size, size) if dense else (2, size)))
    averaging = step_size.DualAveraging(zero, zero, zero, zero)
    return Tuning(
        metric, np.array(0.25), np.minimum(settings.max_depth, 5), averaging, moments, moments
    )


def adapt(tuning: Tuning, trajectory: Trajectory, done: Array, settings: Settings) -> Tuning:
    point = trajectory.tree_choice
    pair = jnp.stack([point.position, point.gradient])
    early = done < 0.3 * settings.warmup
    tuning = replace(tuning, in_use=tuning.in_use.add(pair), filling=tuning.filling.add(pair))
    full = tuning.filling.count >= jnp.where(early, 20, 80)
    learning = done < 0.85 * settings.warmup

    def fit(tuning):
        scatter = tuning.in_use.scatter
        if scatter.ndim == 2:
            scale = jnp.sqrt(jnp.sqrt(scatter[0] / scatter[1]))
            return replace(
                tuning,
                metric=Diagonal(
                    jnp.where((scale > 0) & (scale < np.inf), scale, tuning.metric.scale)
                ),
            )
        eye = jnp.eye(len(point.position))
        used = jnp.arange(len(eye)) < settings.dim
        a, b = (s * (1 + 1e-5 * eye) + eye * ~used for s in scatter)
        factor = dense_factor(a, b) * used * used[:, None]
        return when(
            jnp.isfinite(factor).all(), lambda t: replace(t, metric=Dense(factor, factor.T)), tuning
        )

    tuning = when(learning & (done % 10 == 0), fit, tuning)
    empty = Moments(jnp.zeros(()), jnp.zeros_like(pair), jnp.zeros_like(tuning.filling.scatter))
    tuning = when(
        full & (done < 0.7 * settings.warmup),
        lambda t: replace(t, in_use=t.filling, filling=empty),
        tuning,
    )
    shortfall = settings.target_accept - trajectory.total_acceptance / trajectory.steps
    averaging, log_step = step_size.update(tuning.averaging, shortfall)
    size = jnp.exp(jnp.where(done == settings.warmup, averaging.log_average, log_step))
    return replace(
        tuning,
        averaging=averaging,
        step_size=size,
        max_depth=jnp.where(early, tuning.max_depth, settings.max_depth),
    )
