"""`scan` and `cond`, with carries and results that are widened to fit."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import valid_jaxtype

from quincunx.errors import ModelError, user_location
from quincunx.loops import eager
from quincunx.loops.advice import explaining_body_errors
from quincunx.loops.carries import conform, settle, shared_types
from quincunx.loops.guards import guarded, needs_guards
from quincunx.loops.sequences import as_item, as_stacks, explaining_lists, has_empty_list
from quincunx.recording import Recording


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """A `new_input` in `f` is this step's row of what its source, a function, returns out here."""
    xs, length = as_stacks(xs, length)
    if has_empty_list(xs):
        return init, jnp.zeros(0)
    row = jax.tree.map(lambda x: jax.typeof(x).update(shape=x.shape[1:]), xs)
    with explaining_lists(xs):
        types, body = settle(lambda carry, x: carry_and_output(f(carry, as_item(x))), init, row)

    def step(carry: Any, rows: tuple[Any, Any]) -> tuple[Any, Any]:
        carry, y = body.replay(rows[0], carry, rows[1])
        return conform(carry, types), y

    def loop(init: Any, *stacks: Any) -> tuple[Any, Any]:
        return lax.scan(step, conform(init, types), stacks, length, reverse, unroll)

    carry, ys = eager.run(loop, init, [source() for source in body.sources], xs)
    return carry, ys


def carry_and_output(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        found = f"{len(result)} values" if isinstance(result, tuple | list) else "one value"
        raise ModelError(
            f"{user_location()}: The body of scan must return a pair, (carry, output), but it "
            f"returns {found}. For no output, return (carry, None)."
        )
    return result[0], result[1]


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`lax.cond`, with the results of the two branches widened to match."""
    first, second = (lambda *x, f=f: (f(*x), None) for f in (true_fun, false_fun))
    return cond_with_extras(pred, first, second, *operands)[0]


def cond_with_extras(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """Each branch returns the user's result, and then extras that are known to have one shape."""
    check_condition(pred, "cond", "To choose for each element, use jnp.where.")
    with explaining_body_errors():
        first, second = Recording(true_fun, *operands), Recording(false_fun, *operands)
    types = tuple(map(shared_types, first.types, second.types))

    def choose(pred: Any, *operands: Any) -> Any:
        pred = jnp.asarray(pred, bool)

        def branch(recording: Recording, wanted: bool, *operands: Any) -> Any:
            if needs_guards(recording.jaxpr):
                recording = copy.copy(recording)
                recording.jaxpr = guarded(recording.jaxpr, pred if wanted else ~pred)
            return conform(recording.replay([], *operands), types)

        branches = partial(branch, first, True), partial(branch, second, False)
        return lax.cond(pred, *branches, *operands)

    return eager.run(choose, pred, *operands)


def check_condition(condition: Any, construct: str, remedy: str) -> None:
    found = jax.typeof(condition) if valid_jaxtype(condition) else None
    if found is None or found.shape:
        evidence = f"is {condition!r}" if found is None else f"has shape {found.shape}"
        raise ModelError(
            f"{user_location()}: The condition of {construct} must be one truth value, but it "
            f"{evidence}. {remedy}"
        )
