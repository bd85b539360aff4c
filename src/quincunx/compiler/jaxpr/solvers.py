"""Makes other libraries' solvers fail as a check does: with its error, or in a fit with NaN.

Left alone, Diffrax raises from a callback, which would end a fit at its first wild proposal. JAX's
`odeint` has no step limit, and when it gives up it extrapolates to a finite, wrong value. Any
other callback is kept in 64 bits.
"""

from functools import partial
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from quincunx.checks import check
from quincunx.compiler.jaxpr.libraries import eager_rule
from quincunx.compiler.jaxpr.rewriting import replaced, rewritten
from quincunx.errors import ValidationError
from quincunx.host import is_wide, on_host

_MOST_STEPS = 100_000  # Of `odeint` between two times, unless it is given `mxstep`.


def guard_solvers(part: Any, *, raises: bool) -> Any:
    return rewritten(part, partial(_guarded, raises=raises))


def _guarded(equation: Any, raises: bool) -> Any:
    if _is_equinox_error(equation):
        return replaced(equation, partial(_equinox_error, equation, raises))
    if _is_wide_callback(equation):
        return replaced(equation, partial(_wide_callback, equation))
    if _is_odeint_loop(equation):
        return replaced(equation, partial(_odeint_loop, equation, raises))
    if (rule := eager_rule(equation)) and (new := guard_solvers(rule, raises=raises)) is not rule:
        return replaced(equation, jaxpr_as_fun(new))
    return equation


def _is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def _spoilt(failed: Array, values: list[Array]) -> list[Array]:
    """Under `vmap`, the axes of `failed` lead those of the values."""
    return [jnp.where(failed.T, np.nan, x.T).T if _is_float(x) else x for x in values]


# Equinox's `error_if`, which Diffrax, Lineax and Optimistix use


def _is_equinox_error(equation: Any) -> bool:
    """The failing branch has two callbacks: one raises, and one is for devices that cannot."""
    if equation.primitive.name != "pure_callback":
        return False
    called = equation.params["callback"].callback_func
    return (
        getattr(called, "__module__", None) == "equinox._errors"
        and called.__name__ in ("raises", "tpu_msg")
        and any(_is_float(x.aval) for x in equation.outvars)  # Or nothing could hold the NaN.
    )


def _equinox_error(callback: Any, raises: bool, *operands: Array) -> list[Array]:
    called = callback.params["callback"].callback_func
    if called.__name__ != "raises":
        return list(operands[:-1])

    def report(which: np.ndarray) -> None:
        try:
            called(which)
        except RuntimeError as error:  # The rest of its text is about `jax.jit`.
            raise ValidationError(str(error).partition("\n\n\n")[0]) from None

    failed = jnp.asarray(True)
    blanks = [jnp.zeros(x.aval.shape, x.aval.dtype) for x in callback.outvars]
    return _spoilt(~check(failed, report, *operands) if raises else failed, blanks)


# A solver in Python, behind a callback


def _is_wide_callback(equation: Any) -> bool:
    atoms = chain(equation.invars, equation.outvars)
    return equation.primitive.name == "pure_callback" and any(is_wide(x.aval.dtype) for x in atoms)


def _wide_callback(equation: Any, *operands: Array) -> list[Array]:
    def called(*arrays: np.ndarray) -> Any:
        return equation.params["callback"](*jax.device_put(arrays, jax.devices("cpu")[0]))

    may_vmap = equation.params["vmap_method"] is not None
    return on_host(called, [x.aval for x in equation.outvars], *operands, may_vmap=may_vmap)


# JAX's `odeint`


def _is_odeint_loop(equation: Any) -> bool:
    if equation.primitive.name != "while":
        return False
    source = equation.params["cond_jaxpr"].jaxpr.debug_info.func_src_info.replace("\\", "/")
    return bool(source.startswith("cond_fun at ") and "jax/experimental/ode.py" in source)


def _odeint_loop(loop: Any, raises: bool, *operands: Array) -> list[Array]:
    """Runs a loop that goes on while `time < target & steps < mxstep & step_size > 0`."""
    test = loop.params["cond_jaxpr"].jaxpr
    equations = [x.replace(invars=list(map(_limited, x.invars))) for x in test.eqns]
    limited = ClosedJaxpr(test.replace(eqns=equations), ())
    state = loop.primitive.bind(*operands, **loop.params | {"cond_jaxpr": limited})

    comparison = next(x for x in test.eqns if x.primitive.name == "lt")
    is_early = jaxpr_as_fun(ClosedJaxpr(test.replace(outvars=comparison.outvars), ()))
    (gave_up,) = is_early(*operands[: loop.params["cond_nconsts"]], *state)
    # The time is spoilt too, so no later loop is entered.
    return _spoilt(check(gave_up, _report_odeint) if raises else gave_up, state)


def _limited(atom: Any) -> Any:
    is_unlimited = isinstance(atom, Literal) and atom.val == np.inf
    return Literal(np.array(_MOST_STEPS, atom.aval.dtype), atom.aval) if is_unlimited else atom


def _report_odeint() -> None:
    raise ValidationError(
        "odeint gave up: its solution stopped being finite, or it needed more steps between two "
        f"times than mxstep allows, which is {_MOST_STEPS:,} if not given. Raise mxstep, or use "
        "one of Diffrax's implicit solvers if the system is stiff."
    )
