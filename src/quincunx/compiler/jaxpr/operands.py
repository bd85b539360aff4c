"""Where the primitives of control flow keep their bodies and operands, in each version of JAX."""

from collections.abc import Iterator, Sequence
from typing import Any

from jax.extend.core import jaxprs_in_params

# Primitives that only call a jaxpr, once their derivative rules have been used.
CALLS = {
    "jit",
    "call",
    "closed_call",
    "eval_jaxpr",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
    "reversible_while",
}


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr and its constants, whether or not JAX has closed it over them."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def nested(equations: Sequence[Any]) -> Iterator[Any]:
    """Each equation, and those in its bodies at any depth."""
    for equation in equations:
        yield equation
        for body in jaxprs_in_params(equation.params):
            yield from nested(body.eqns)


def called_jaxpr(params: dict[str, Any]) -> Any:
    return params["call_jaxpr" if "call_jaxpr" in params else "jaxpr"]


def scan_operands(params: dict[str, Any], operands: list[Any]) -> list[list[Any]]:
    """A scan's constants, carries and stacked inputs."""
    if "ft_in" in params:  # From JAX 0.11.
        return list(map(list, params["ft_in"].update(operands).unpack()))
    first, last = params["num_consts"], params["num_consts"] + params["num_carry"]
    return [operands[:first], operands[first:last], operands[last:]]


def while_operands(params: dict[str, Any], operands: list[Any]) -> list[list[Any]]:
    """The constants of a loop's test, those of its body, and its carries."""
    first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    return [operands[:first], operands[first:last], operands[last:]]
