"""PyTensor's `scan`, as JAX's."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from quincunx.density.importers.pymc.tensors import VaryingSizeError, sizes
from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric


def scan(op: Any, body: Callable[..., list[Numeric]], inputs: list[Numeric]) -> list[Numeric]:
    """A recurrence's input is a buffer that starts with its first values, and is its output too."""
    if op.info.as_while or op.info.n_mit_mot:
        raise ModelError(
            "A scan that stops by `until`, or is the gradient of another, is not supported. Run "
            "a fixed number of steps, and hold the state still with pm.math.switch."
        )
    (steps,) = sizes(inputs[0])
    buffers = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
    lags = [*op.info.mit_sot_in_slices, *op.info.sit_sot_in_slices]
    firsts = [buffer[: -min(taps)] for buffer, taps in zip(buffers, lags)]
    if not steps:  # The body may be invalid, and gives no shapes when it is unrolled.
        empties = [jnp.zeros((0,) * (x.ndim + 1)) for x in op.inner_nitsot_outs(op.inner_outputs)]
        return [*firsts, *empties, *op.outer_untraced_sit_sot(inputs)]

    def step(carry: Any, rows: list[Numeric]) -> tuple[Any, list[Numeric]]:
        histories, states = carry
        past = [history[tap] for history, taps in zip(histories, lags) for tap in taps]
        results = body(*rows, *past, *states, *op.outer_non_seqs(inputs))
        stacked = len(buffers) + op.info.n_nit_sot
        histories = [[*history[1:], new] for history, new in zip(histories, results)]
        return (histories, results[stacked:]), results[:stacked]

    start = [list(first) for first in firsts], list(op.outer_untraced_sit_sot(inputs))
    sequences = [sequence[:steps] for sequence in op.outer_seqs(inputs)]
    try:
        (_, states), stacks = lax.scan(step, start, sequences, steps)
    except VaryingSizeError:  # Such as that of `x[:t]`, which is known at each step.
        (_, states), stacks = _unrolled(step, start, sequences, steps)
    wholes = [jnp.concatenate([first, stack]) for first, stack in zip(firsts, stacks)]
    return [*wholes, *stacks[len(wholes) :], *states]


def _unrolled(step: Callable[..., Any], carry: Any, sequences: list[Numeric], steps: int) -> Any:
    rows = []
    for at in range(steps):
        carry, row = step(carry, [sequence[at] for sequence in sequences])
        rows.append(row)
    return carry, [jnp.stack(column) for column in zip(*rows)]
