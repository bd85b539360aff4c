"""Text that is equal for two jaxprs only if they compute the same, and have the same gradient."""

import os
from collections.abc import Callable, Sequence
from enum import Enum
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.extend.linear_util import WrappedFun
from jax.extend.random import threefry_prng_impl

from quincunx.compiler.jaxpr.importer import KNOWN, is_structural
from quincunx.compiler.jaxpr.operands import opened

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
# Folders whose functions take data as arguments, and do not close over it.
_DATA_FREE = (
    f"{Path(jax.__file__).parent}{os.sep}",
    *(f"{_PACKAGE}{name}{os.sep}" for name in ("special", "probability", "density")),
)
_LARGEST_SPELT_OUT = 1024  # Elements of a constant.
_PLAIN = (type(None), int, float, str, np.generic, np.dtype, Enum, jax.sharding.Mesh)

Spell = Callable[[Any, Any], str]  # Takes a constant and its type.

# The text and `may_hold_data` of the libraries' jitted functions, whose jaxprs JAX keeps.
_library_calls: WeakKeyDictionary[Any, tuple[str, bool]] = WeakKeyDictionary()


class OpaqueError(Exception):
    """Part of a jaxpr is Python that might act otherwise the next time, as a callback does."""


class Description:
    """`spell` names the outermost literals. Those in the bodies of loops and calls are spelt out.

    If `is_differentiated`, once, then what the custom derivative rules do is described too.
    """

    def __init__(self, jaxpr: Any, spell: Spell, *, is_differentiated: bool) -> None:
        self.may_hold_data = False
        self.text = self._jaxpr(jaxpr, jaxpr.invars if is_differentiated else (), spell)

    def _jaxpr(self, jaxpr: Any, varying: Sequence[Any], spell: Spell) -> str:
        """Derivatives are taken with respect to the `varying` variables."""
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        names = {variable: str(number) for number, variable in enumerate(inputs)}
        active = set(map(id, filter(_is_float, varying)))

        def atoms(given: Sequence[Any]) -> str:
            return " ".join(spell(x.val, x.aval) if type(x) is Literal else names[x] for x in given)

        lines = [str(len(jaxpr.constvars)), *(_type(x.aval) for x in inputs)]
        for equation in jaxpr.eqns:
            name, varies = equation.primitive.name, [id(x) in active for x in equation.invars]
            if equation.effects or not _has_fixed_rules(equation.primitive):
                raise OpaqueError
            if any(varies) and name != "stop_gradient":
                active.update(map(id, filter(_is_float, equation.outvars)))
            lines.append(f"{name} {atoms(equation.invars)} {self._params(equation, varies)}")
            for variable in equation.outvars:
                names[variable] = str(len(names))
        return "{" + "\n".join([*lines, atoms(jaxpr.outvars)]) + "}"

    def _params(self, equation: Any, varies: list[bool]) -> str:
        name, params = equation.primitive.name, equation.params
        if name == "custom_jvp_call":
            rule = self._rule(params, varies[params["num_consts"] :]) if any(varies) else ""
            return self._body(name, params["call_jaxpr"], [False]) + rule
        is_plain_call = name == "jit" and not (any(varies) or params["jaxpr"].consts)
        if is_plain_call and _is_from_a_library(body := params["jaxpr"].jaxpr):
            return self._library_call(body)

        def describe(value: Any) -> str:
            if isinstance(value, _PLAIN):
                return repr(value)
            if value is threefry_prng_impl:
                return "threefry"
            if isinstance(value, tuple | list):
                return f"({' '.join(map(describe, value))})"
            if isinstance(value, Jaxpr | ClosedJaxpr):
                return self._body(name, value, varies)
            if _is_inert(value):
                return repr(value)
            raise OpaqueError

        return " ".join(f"{key}={describe(value)}" for key, value in params.items())

    def _library_call(self, jaxpr: Any) -> str:
        if jaxpr not in _library_calls:
            inner = Description(jaxpr, spelt_out, is_differentiated=False)
            _library_calls[jaxpr] = inner.text, inner.may_hold_data
        text, may_hold_data = _library_calls[jaxpr]
        self.may_hold_data |= may_hold_data
        return text

    def _rule(self, params: Any, varies: list[bool]) -> str:
        """A custom derivative rule is Python, which may read a global, so it is traced afresh."""
        rule, sees_zeros = params["jvp_jaxpr_fun"], params["symbolic_zeros"]
        # JAX may know of more zeros than `varies` does. Only our own rules are sure not to mind.
        if sees_zeros and _PACKAGE not in rule.debug_info.func_src_info:
            raise OpaqueError
        try:
            jaxpr, constants, zeros = rule.call_wrapped(*(sees_zeros and not x for x in varies))
        except Exception as error:  # If the rule is really needed, JAX will raise this again.
            raise OpaqueError from error
        return f"{self._body('rule', jaxpr, [False], constants)} {params['num_consts']} {zeros}"

    def _body(
        self, owner: str, closed: Any, varies: list[bool], constants: Sequence[Any] = ()
    ) -> str:
        jaxpr, own = opened(closed)
        constants = constants or own
        is_users = owner in ("scan", "while", "cond") or not _is_from_a_library(jaxpr)

        def spell(value: Any, aval: Any) -> str:
            if is_users and not is_in_the_code(as_array(value, aval)):
                self.may_hold_data = True
            return spelt_out(value, aval)

        if owner not in ("jit", "remat2"):  # A loop may pass what varies to any argument.
            varies = [any(varies)] * len(jaxpr.invars)
        varying = [variable for variable, flag in zip(jaxpr.invars, varies) if flag]
        leading = [*jaxpr.constvars, *jaxpr.invars]  # JAX's versions differ in which has constants.
        values = (spell(x, variable.aval) for variable, x in zip(leading, constants))
        return " ".join([self._jaxpr(jaxpr, varying, spell), *values])


def as_array(value: Any, aval: Any) -> np.ndarray:
    is_real = isinstance(aval.dtype, np.dtype) and aval.dtype.kind in "biuf"
    if not is_real or isinstance(value, jax.core.Tracer):
        raise OpaqueError
    return np.asarray(value, aval.dtype)


def spelt_out(value: Any, aval: Any) -> str:
    if aval.size > _LARGEST_SPELT_OUT:
        raise OpaqueError
    return f"{_type(aval)}:{as_array(value, aval).tobytes().hex()}"


def is_in_the_code(constant: np.ndarray) -> bool:
    return constant.ndim == 0 and is_structural(constant)


def _is_from_a_library(jaxpr: Any) -> bool:
    return any(folder in jaxpr.debug_info.func_src_info for folder in _DATA_FREE)


def _type(aval: Any) -> str:
    return f"{type(aval.dtype).__name__}{aval.shape}{'~' * aval.weak_type}"


def _is_float(variable: Any) -> bool:
    return isinstance(dtype := variable.aval.dtype, np.dtype) and dtype.kind not in "biu"


def _has_fixed_rules(primitive: Any) -> bool:
    """Those of another library's primitive, or of the user's, might read a global."""
    return primitive.name in KNOWN or str(primitive.impl.__module__).startswith("quincunx.")


def _is_inert(value: Any) -> bool:
    """Whether it is one of JAX's settings, such as a sharding, which its repr gives in full."""
    hides_more = callable(value) or isinstance(value, WrappedFun | jax.Array | np.ndarray)
    is_jaxs = type(value).__module__.partition(".")[0] in ("jax", "jaxlib")
    return is_jaxs and not hides_more and " at 0x" not in repr(value)
