"""The loop's derivative, and the transpose of that."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import ad, partial_eval

from quincunx.errors import ModelError, user_location
from quincunx.loops.guards import evaluate_if
from quincunx.loops.reversible.checkpoints import backwards
from quincunx.loops.reversible.primitive import (
    Flags,
    Loop,
    dependent_results,
    inverted,
    merged,
    traced,
    while_primitive,
)


def _differentiated(
    primals: Sequence[Any], tangents: Sequence[Any], *, loop: Loop, jaxpr: Any
) -> tuple[list[Any], list[Any]]:
    # The values come from a loop of their own, so they plainly do not depend on the tangents.
    results, first = while_primitive.bind(*primals, loop=loop, jaxpr=jaxpr), loop.first_carry
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    moving = [type(t) is not ad.Zero and _is_inexact(x) for x, t in zip(loop.types, tangents)]
    while True:
        body, carries = _body_with_tangents(loop, moving)
        if carries == moving[first:]:
            break
        moving[first:] = carries
    if not any(carries):
        return results, zeros

    def cond(*operands: Any) -> Any:
        return jaxpr_as_fun(loop.cond)(*_apart(operands, moving, first)[0])

    batches = tuple(_together(x, [*compress(x, moving)], moving, first) for x in loop.batches)
    joint = replace(
        loop, cond=traced(cond, body.in_avals), body=body, batches=batches, is_derivative=True
    )
    given = list(map(ad.instantiate_zeros, compress(tangents, moving)))
    changes = joint(*_together(primals, given, moving, first))[len(results) :]
    return results, merged(carries, changes, compress(zeros, inverted(carries)))


def _body_with_tangents(loop: Loop, moving: Flags) -> tuple[Any, list[bool]]:
    """The body on values and the tangents of the `moving` ones, and the carries that then move.

    Until those two agree it returns more tangents than it takes.
    """
    first = loop.first_carry
    inexact = list(map(_is_inexact, loop.types[first:]))

    def step(*operands: Any) -> list[Any]:
        values, tangents = _apart(operands, moving, first)
        fixed = list(compress(values, inverted(moving)))

        def on_moving(*xs: Any) -> Any:
            return jaxpr_as_fun(loop.body)(*merged(moving, xs, fixed))

        results, changes = jax.jvp(on_moving, list(compress(values, moving)), tangents)
        return [*results, *compress(changes, inexact)]

    types = _together(loop.types, list(compress(loop.types, moving)), moving, first)
    whole, count = traced(step, types), len(inexact)
    is_tangent = _together([False] * len(moving), [True] * sum(moving), moving, first)
    changed = merged(inexact, dependent_results(whole.jaxpr, is_tangent)[count:], [False] * count)
    carries = [old or new for old, new in zip(moving[first:], changed)]
    kept = [True] * count + list(compress(carries, inexact))
    return traced(lambda *xs: list(compress(jaxpr_as_fun(whole)(*xs), kept)), types), carries


def _together(values: Sequence[Any], tangents: list[Any], moving: Flags, first: int) -> list[Any]:
    """The constants' tangents come first and the carries' last, so that carries stay at the end."""
    constants = sum(moving[:first])
    return [*tangents[:constants], *values, *tangents[constants:]]


def _apart(operands: Sequence[Any], moving: Flags, first: int) -> tuple[list[Any], list[Any]]:
    start = sum(moving[:first])
    stop = start + len(moving)
    return list(operands[start:stop]), [*operands[:start], *operands[stop:]]


def _partially_evaluated(trace: Any, *tracers: Any, loop: Loop, jaxpr: Any) -> list[Any]:
    """A user's derivative rule may carry values and tangents in one loop. The values are known."""
    results = trace.default_process_primitive(
        while_primitive, tracers, {"loop": loop, "jaxpr": jaxpr}
    )
    unknown = loop.reached_from([not x.is_known() for x in tracers])
    later = unknown[loop.first_carry :]
    if loop.is_derivative or all(later) or loop.cond_reads(unknown):
        return list(results)
    known = inverted(unknown)
    values = loop.restricted(known)(*(x.pval.get_known() for x in compress(tracers, known)))
    return merged(later, compress(results, later), values)


def _transposed(cotangents: Sequence[Any], *operands: Any, loop: Loop, jaxpr: Any) -> list[Any]:
    wanted = list(map(ad.is_undefined_primal, operands))
    linear, first = loop.reached_from(wanted), loop.first_carry
    if loop.cond_reads(linear):
        raise ModelError(
            f"{user_location()}: A while_loop cannot be run backwards, since its condition depends "
            "on a tangent. In a derivative rule, test only the values. Inside the loop, use "
            "qx.while_loop in place of jax.lax.while_loop."
        )

    # The cotangent of each linear carry takes the place of its start, and has the same axes.
    seeds = [None] * first + list(cotangents)
    arguments = [
        (None if seed is None else ad.instantiate_zeros(seed)) if is_linear else operand
        for operand, seed, is_linear in zip(operands, seeds, linear)
    ]
    found = loop.batched(lambda *xs: _pulled_back(loop, linear, xs))(*arguments)
    found = merged(linear, found, [None] * len(linear))
    shared = [
        [axis for axis, x in enumerate(loop.batches) if not x[at]] for at in range(len(found))
    ]
    return [x.sum(axes) if is_wanted else None for x, axes, is_wanted in zip(found, shared, wanted)]


def _pulled_back(loop: Loop, linear: Flags, arguments: Sequence[Any]) -> list[Array]:
    """The cotangents of the linear operands, for one member of any batch."""
    first, types = loop.first_carry, list(compress(loop.types, linear))
    forward, count = loop.restricted(inverted(linear)), sum(linear[: loop.first_carry])
    values = list(compress(arguments, inverted(linear)))
    constants, init = values[: forward.first_carry], values[forward.first_carry :]

    def undo(active: Array, state: list[Array], cotangents: list[Array]) -> list[Array]:
        def linear_step(*xs: Array) -> list[Array]:
            results = evaluate_if(active, loop.body, *merged(linear, xs, constants + state))
            return list(compress(results, linear[first:]))

        found = jax.linear_transpose(linear_step, *types)(cotangents[count:])
        return [*map(jnp.add, cotangents[:count], found), *found[count:]]

    totals = [jnp.zeros(x.shape, x.dtype) for x in types[:count]]
    return backwards(
        lambda active, state: evaluate_if(active, forward.cond, *constants, *state)[0],
        lambda active, state: evaluate_if(active, forward.body, *constants, *state),
        undo,
        init,
        [*totals, *compress(arguments[first:], linear[first:])],
    )


def _is_inexact(aval: Any) -> bool:
    return bool(jnp.issubdtype(aval.dtype, np.inexact))


ad.primitive_jvps[while_primitive] = _differentiated
ad.primitive_transposes[while_primitive] = _transposed
partial_eval.custom_partial_eval_rules[while_primitive] = _partially_evaluated
