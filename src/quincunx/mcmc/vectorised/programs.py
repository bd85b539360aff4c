"""The vectorised loop and the batched gradient, compiled by XLA for one density."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from quincunx.compiler.linking import Pure
from quincunx.mcmc.integrator import ValueAndGrad
from quincunx.mcmc.metrics import Metric
from quincunx.mcmc.reviews import Rows
from quincunx.mcmc.settings import Precision
from quincunx.mcmc.vectorised.shifts import chains_per_shift, in_shifts
from quincunx.mcmc.vectorised.single import in_single_precision
from quincunx.mcmc.vectorised.steps import Orders, Walker, advance

_NUMBERS_PER_BURST = 2**22  # In the draws that it returns.


class Programs:
    """Any `density` that their methods take must be this one, with the same or other data."""

    seconds_per_burst = 0.1

    def __init__(self, density: Pure, chains: int, dim: int, precision: Precision) -> None:
        self._chains = chains
        room = min(max(_NUMBERS_PER_BURST // (chains * (dim + 8)), 2), 256)

        most = chains_per_shift(density, dim)

        def bound(data: Any, precision: Precision = precision) -> ValueAndGrad:
            exact = partial(density.pure, data)
            one = exact if precision == "float64" else in_single_precision(exact, dim)
            return one if chains <= most else in_shifts(one, most)

        def burst(data: Any, walkers: Walker, metric: Metric, orders: Orders) -> Any:
            return advance(walkers, metric, orders, bound(data), room)

        def gradients(precision: Precision, data: Any, positions: Array) -> Any:
            return jax.vmap(bound(data, precision))(positions)

        self._burst, self.gradients = jax.jit(burst), jax.jit(partial(gradients, precision))
        self._exact_gradients = jax.jit(partial(gradients, "float64"))

    def advance(
        self, density: Pure, walkers: Walker, metric: Metric, orders: Orders
    ) -> tuple[Walker, Any, int]:
        """The walkers stay on the device. Their draws come to the host, with the steps taken."""
        walkers, *results = self._burst(
            density.data, walkers, metric, Orders(*map(np.asarray, orders))
        )
        draws, steps = jax.device_get(results)
        return walkers, draws, int(steps)

    def evaluate(self, density: Pure, rows: Rows, *, in_double: bool = False) -> tuple[Rows, Rows]:
        """The log densities and gradients of positions along any leading axes."""
        flat = rows.reshape(-1, rows.shape[-1])
        batches = np.resize(flat, (-(-len(flat) // self._chains), self._chains, flat.shape[1]))
        program = self._exact_gradients if in_double else self.gradients
        results = [program(density.data, x) for x in batches]
        values, gradients = (np.concatenate(x)[: len(flat)] for x in zip(*jax.device_get(results)))
        return values.reshape(rows.shape[:-1]), gradients.reshape(rows.shape)
