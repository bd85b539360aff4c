"""When `jax.vmap` can stand in for a loop over independent calls, which a GPU would run in turn."""

from typing import Any

from jax.extend.core import jaxprs_in_params

_ALWAYS_RUN = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "scan"}


def suits_vmap(jaxpr: Any, guards: frozenset[str] = frozenset()) -> bool:
    """Under it a branch runs whether or not it is taken, and a loop goes on past its end.

    A check there might then fail falsely, and a loop in a branch might never end. `guards` are the
    primitives that this jaxpr is inside, and that may not run it.
    """
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if equation.effects or name.endswith("callback") or (name == "check" and guards):
            return False
        if "while" in name and "cond" in guards:
            return False
        within = guards if name in _ALWAYS_RUN else guards | {name}
        if not all(suits_vmap(body, within) for body in jaxprs_in_params(equation.params)):
            return False
    return True
