"""Keeping code harmless where it runs although it should not.

Under `vmap`, both branches of a `cond` run for every member of the batch, and a loop's body runs
for members that have finished. Their results are discarded, but a check could still fail there and
a loop might never end. So those are made to depend on whether the member is active.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive, jaxprs_in_params

from quincunx.compiler.jaxpr.operands import scan_operands


def evaluate_if(active: Array, closed: Any, *args: Any) -> list[Any]:
    """The results of a closed jaxpr. Where `active` is false they mean nothing."""
    jaxpr = guarded(closed.jaxpr, active)
    return list(jax.core.eval_jaxpr(jaxpr, closed.consts, *args))


def guarded(jaxpr: Any, active: Any) -> Any:
    """A copy to evaluate at once, whose checks pass and loops end where `active` is false."""
    equations = [
        x.replace(primitive=_Guarded(x.primitive, active)) if _needs_guard(x) else x
        for x in jaxpr.eqns
    ]
    return jaxpr.replace(eqns=equations)


def needs_guards(jaxpr: Any) -> bool:
    return any(map(_needs_guard, jaxpr.eqns))


def _needs_guard(equation: Any) -> bool:
    name = equation.primitive.name
    if name in ("jit", "scan", "cond"):
        return any(map(needs_guards, jaxprs_in_params(equation.params)))
    return name in ("check", "while", "reversible_while")


class _Guarded(Primitive):
    """Takes a primitive's place in an equation, and applies its guarded form."""

    def __init__(self, primitive: Primitive, active: Array) -> None:
        super().__init__(primitive.name)
        self.multiple_results = primitive.multiple_results
        self._primitive, self._active = primitive, active

    def bind(self, *args: Any, **params: Any) -> Any:
        active = self._active
        run = partial(evaluate_if, active)
        match self.name:
            case "check":  # Its flags have the axes of any vmap inside the guarded code.
                return self._primitive.bind(args[0] & active, *args[1:], **params)
            case "jit":
                return run(params["jaxpr"], *args)
            case "cond":
                return lax.switch(args[0], [partial(run, x) for x in params["branches"]], *args[1:])
            case "scan":
                return _scan(run, args, params)
            case "while" if params["cond_jaxpr"].out_avals[0].ndim == 0:
                return _while(run, active, args, params)
            case "reversible_while":
                return params["loop"].only_if_active()(active, *args)
        return self._primitive.bind(*args, **params)


def _scan(run: Callable[..., list[Any]], args: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    constants, init, stacks = scan_operands(params, list(args))

    def step(carries: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        results = run(params["jaxpr"], *constants, *carries, *rows)
        return results[: len(init)], results[len(init) :]

    carries, outputs = lax.scan(step, init, stacks, params["length"], params["reverse"])
    return [*carries, *outputs]


def _while(
    run: Callable[..., list[Any]], active: Array, args: Sequence[Any], params: dict[str, Any]
) -> list[Any]:
    first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    return lax.while_loop(
        lambda carries: active & run(params["cond_jaxpr"], *args[:first], *carries)[0],
        lambda carries: run(params["body_jaxpr"], *args[first:last], *carries),
        list(args[last:]),
    )
