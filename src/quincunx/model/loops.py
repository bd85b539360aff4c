"""The public control flow, in whose bodies statements work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from quincunx.errors import ModelError, user_location
from quincunx.loops import control
from quincunx.loops.advice import explaining_body_errors
from quincunx.loops.sequences import as_stacks, has_empty_list
from quincunx.loops.while_loop import counted_while_loop
from quincunx.model.bodies import Body, mismatched_site, with_absent_sites
from quincunx.model.site import Level
from quincunx.model.stack import has_handlers
from quincunx.recording import Recording, new_input
from quincunx.tracebacks import entry_point


@entry_point
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` in `xs`. Return the last carry and the stacked `y`.

    `init` is broadcast and promoted to the type that `f` gives the carry. `xs` is a list, or a
    pytree of arrays to take rows from. Sites in `f` are stacked along a new first axis. `unroll`
    is for XLA, and the native back end ignores it.
    """
    xs, length = as_stacks(xs, length)
    if not has_handlers() or has_empty_list(xs):
        return control.scan(f, init, xs, length, reverse, unroll)
    body = Body(Level("scan", length, reverse))
    count = partial(jnp.arange, length)

    def step(carry: Any, x: Any) -> tuple[Any, Any]:
        with body.during(new_input(count, (), int)) as outputs:
            carry, y = control.carry_and_output(f(carry, x))
        return carry, (y, outputs)

    carry, (ys, outputs) = control.scan(step, init, xs, length, reverse, unroll)
    body.release(outputs)
    return carry, ys


@entry_point
def map(f: Callable[[Any], Any], xs: Any) -> Any:
    """The stacked results of `f` on each item of a list, or on each row of a pytree of arrays."""
    return scan(lambda _, x: (None, f(x)), None, xs)[1]


@entry_point
def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """Run one of two functions on `operands`. Their results are broadcast and promoted to match.

    A site in the branch that is not taken adds nothing to the log density, and its value is NaN.
    """
    if not has_handlers():
        return control.cond(pred, true_fun, false_fun, *operands)

    def run(body: Body, branch: Callable[..., Any], *operands: Any) -> tuple[Any, Any]:
        with explaining_body_errors(), body.during() as outputs:
            return branch(*operands), outputs

    bodies = Body(Level("cond")), Body(Level("cond"))
    first = Recording(partial(run, bodies[0], true_fun), *operands)
    second = Recording(partial(run, bodies[1], false_fun), *operands)
    if mismatch := mismatched_site(first.types[1], second.types[1]):
        raise ModelError(f"{user_location()}: In cond, {mismatch}")

    def completed(own: Recording, other: Recording) -> Callable[..., tuple[Any, Any]]:
        inputs = [source() for source in own.sources]

        def branch(*operands: Any) -> tuple[Any, Any]:
            result, outputs = own.replay(inputs, *operands)
            return result, with_absent_sites(outputs, other.types[1])

        return branch

    branches = completed(first, second), completed(second, first)
    result, outputs = control.cond_with_extras(pred, *branches, *operands)
    bodies[0].release(outputs, bodies[1])
    return result


@entry_point
def while_loop(
    cond_fun: Callable[[Any], Any],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    *,
    max_steps: int | None = None,
) -> Any:
    """Run `carry = body_fun(carry)` while `cond_fun(carry)` holds. Return the last carry.

    `init_val` is broadcast and promoted to the type that the body gives the carry. The loop can be
    differentiated in either mode. If it would take more than `max_steps` steps, that is an error.
    """
    body = Body(Level("while_loop"))

    def step(index: Array, carry: Any) -> Any:
        if not has_handlers():
            return body_fun(carry)
        with body.during(index):
            return body_fun(carry)

    return counted_while_loop(cond_fun, step, init_val, max_steps)
