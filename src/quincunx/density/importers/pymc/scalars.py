"""PyTensor's elementwise operations, in JAX."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special as jax_special

from quincunx import special
from quincunx.density.importers.pymc.graphs import entry_for
from quincunx.probability.arrays import Numeric, broadcast_up, is_traced
from quincunx.special.bessel import ive
from quincunx.special.normal import erfcx

_UNROLLED_POWERS = range(-8, 9)


def scalar_function(op: Any) -> Callable[..., Numeric] | None:
    """The function on arrays that a scalar Op stands for, if JAX has one."""
    name, arity, _ = getattr(op, "nfunc_spec", None) or ("", 0, 0)
    function = getattr(jnp, name, None)
    if function and arity == 2:
        function = partial(_folded, function)
    function = entry_for(op, _FUNCTIONS) or function
    return function and partial(_with_plain_numbers, function)


def _with_plain_numbers(function: Callable[..., Numeric], *operands: Numeric) -> Numeric:
    """PyTensor gives a number axes of length 1, which would hide it from our rewrites."""
    plain = {id(x): x.reshape(()) for x in operands if x.size == 1 and not is_traced(x)}
    result = function(*(plain.get(id(x), x) for x in operands))
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return broadcast_up(result, shape) if is_traced(result) else np.broadcast_to(result, shape)


def _folded(function: Callable[..., Numeric], *operands: Numeric) -> Numeric:
    """Sums and products take any number of operands. The smallest go first, to save work."""
    return reduce(function, sorted(operands, key=np.size) if len(operands) > 2 else operands)


def _switch(condition: Numeric, if_true: Numeric, if_false: Numeric) -> Numeric:
    """PyMC tests its data against the support at every call. Here such tests leave no trace."""
    if if_true is if_false:
        return if_true
    if is_traced(condition) or np.any(condition) != np.all(condition):
        return jnp.where(condition, if_true, if_false)
    return if_true if np.all(condition) else if_false


def _power(base: Numeric, exponent: Numeric) -> Numeric:
    if is_traced(exponent) or exponent.ndim or exponent.item() not in _UNROLLED_POWERS:
        return jnp.power(base, exponent)
    return lax.integer_pow(base.astype(jnp.result_type(base, exponent)), int(exponent))


def _of_floats(function: Callable[..., Numeric]) -> Callable[..., Numeric]:
    return lambda *operands: function(*(x.astype(float) for x in operands))


_SPECIAL: dict[str, Callable[..., Numeric]] = {
    "BetaInc": special.betainc,
    "BetaIncInv": special.betaincinv,
    "Erf": lax.erf,
    "Erfc": lax.erfc,
    "Erfcinv": lambda y: -math.sqrt(0.5) * special.ndtri_exp(jnp.log(0.5 * y)),
    "Erfcx": erfcx,
    "Erfinv": lax.erf_inv,
    "Gamma": jax_special.gamma,
    "GammaInc": special.gammainc,
    "GammaIncC": special.gammaincc,
    "GammaIncCInv": special.gammainccinv,
    "GammaIncInv": special.gammaincinv,
    "GammaLn": lax.lgamma,
    "I0": jax_special.i0,
    "I0e": jax_special.i0e,
    "I1": jax_special.i1,
    "I1e": jax_special.i1e,
    "Ive": ive,
    "Log1mexp": special.log1mexp,
    "NdtriExp": special.ndtri_exp,
    "Psi": lax.digamma,
    "RoundHalfAwayFromZero": lax.round,
    "Sigmoid": lax.logistic,
    "Softplus": jax.nn.softplus,
    "TriGamma": special.trigamma,
}
_FUNCTIONS: dict[str, Callable[..., Numeric]] = {
    **{name: _of_floats(function) for name, function in _SPECIAL.items()},
    "Cast": lambda x: x,  # Every result is converted to its declared kind.
    "Clip": lambda x, low, high: jnp.where(x < low, low, jnp.where(x > high, high, x)),
    "Identity": lambda x: x,
    "PolyGamma": lambda order, x: jax_special.polygamma(order, x.astype(float)),
    "Pow": _power,
    "Second": lambda _, x: x,
    "Switch": _switch,
}
