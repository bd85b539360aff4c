"""A density whose large arrays are in single precision.

Those are what take a GPU's time. Parameters, sums and the sampler stay in double precision, so the
rounding of a million terms grows only as the root of their number.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from quincunx.errors import QuincunxError
from quincunx.mcmc.integrator import ValueAndGrad
from quincunx.mcmc.reviews import Rows

_ALWAYS_SMALL = 64
_WORST_ROUNDING = 0.2  # The standard deviation of the log density's error.
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
# Whatever else there is, such as a loop, a factorisation or a sum, runs as it was traced.
_NARROWED = frozenset(
    """abs add add_any broadcast_in_dim concatenate cos div dot_general eq erf erfc exp expm1 gather
    ge gt integer_pow is_finite le log log1p logistic lt max min mul ne neg pow reshape rsqrt
    select_n sign sin slice sqrt square squeeze stop_gradient sub tanh transpose""".split()  # noqa: SIM905
)


def in_single_precision(density: ValueAndGrad, dim: int) -> ValueAndGrad:
    """An array is large if it outnumbers the parameters. Data are rounded now, not at each call."""
    traced = jax.make_jaxpr(density)(jax.ShapeDtypeStruct((dim,), np.float64))
    most = max(dim, _ALWAYS_SMALL)
    rounded = {id(x): x.astype(np.float32) for x in traced.consts if x.dtype == np.float64}

    def cast(value: Any, variable: Any, is_single: bool) -> Any:
        if variable.aval.dtype != np.float64:
            return value
        if is_single and id(value) in rounded:
            return rounded[id(value)]
        return jnp.asarray(value, np.float32 if is_single else np.float64)

    def run(closed: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments]))

        def read(variable: Any) -> Any:
            return variable.val if isinstance(variable, Literal) else known[variable]

        for eqn in jaxpr.eqns:
            name, values, params = eqn.primitive.name, list(map(read, eqn.invars)), eqn.params
            if name in _CALLS:
                known.update(zip(eqn.outvars, run(params[_CALLS[name]], values)))
                continue
            is_large = any(x.aval.size > most for x in (*eqn.invars, *eqn.outvars))
            is_single = is_large and name in _NARROWED
            if is_single and name == "dot_general" and eqn.outvars[0].aval.dtype == np.float64:
                # By default a GPU would multiply with only ten bits.
                highest = (lax.Precision.HIGHEST,) * 2
                params = {**params, "precision": highest, "preferred_element_type": None}
            operands = (cast(*pair, is_single) for pair in zip(values, eqn.invars))
            results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(params))
            known.update(zip(eqn.outvars, results if eqn.primitive.multiple_results else [results]))
        return list(map(read, jaxpr.outvars))

    def value_and_grad(position: Array) -> tuple[Array, Array]:
        value, gradient = run(traced, [position])
        return jnp.asarray(value, np.float64), jnp.asarray(gradient, np.float64)

    return value_and_grad


def require_accuracy(single: Rows, double: Rows) -> None:
    """Of log densities at the same draws. An error that they all share changes nothing."""
    if not (error := float(np.std(single - double))) <= _WORST_ROUNDING:
        found = f"rounds by about {error:.2g}" if np.isfinite(error) else "is not finite"
        raise QuincunxError(
            f"precision='float32' cannot fit this model: in warm-up its log density {found}, and "
            f"rounding above {_WORST_ROUNDING} would distort the posterior. Leave precision out, "
            "or centre and scale the data, so that no small residual is the difference of large "
            "numbers."
        )
