"""The loop under `vmap`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import batching

from quincunx.loops.reversible.primitive import Flags, Loop, traced, while_primitive


def _batched(
    operands: Sequence[Any], axes: Sequence[Any], *, loop: Loop, jaxpr: Any
) -> tuple[list[Any], list[int | None]]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    flags, first = loop.reached_from([axis is not None for axis in axes]), loop.first_carry
    if loop.cond_reads(flags) and not loop.stops_together:
        flags[first:] = [True] * len(flags[first:])
        loop, places = replace(loop, batches=(flags, *loop.batches)), [0] * len(flags)
    else:
        # The axis goes inside those of the earlier batches, where the jaxprs see it.
        places = [sum(batch[at] for batch in loop.batches) for at in range(len(flags))]
        loop = _in_step(loop, flags, size)
    moved = [
        jnp.moveaxis(batching.bdim_at_front(x, axis, size), 0, place) if flag else x
        for x, axis, place, flag in zip(operands, axes, places, flags)
    ]
    return loop(*moved), [place if flag else None for place, flag in zip(places, flags)][first:]


def _in_step(loop: Loop, flags: Flags, size: int) -> Loop:
    """One loop for a batch whose members all take the same number of steps."""
    axes = [0 if flag else None for flag in flags]
    types = [x.update(shape=(size, *x.shape)) if flag else x for x, flag in zip(loop.types, flags)]
    cond = jax.vmap(jaxpr_as_fun(loop.cond), tuple(axes), 0 if loop.cond_reads(flags) else None)
    body = jax.vmap(jaxpr_as_fun(loop.body), tuple(axes), axes[loop.first_carry :])
    return replace(loop, cond=traced(lambda *x: cond(*x)[0].any(), types), body=traced(body, types))


batching.primitive_batchers[while_primitive] = _batched
