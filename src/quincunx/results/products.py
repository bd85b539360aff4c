"""Multiplying a wide matrix of data by many draws at once, so that it is read once for them all."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Literal

from quincunx.recording import Recording

_LEAST_COLUMNS, _LEAST_ELEMENTS = 32, 2**15  # Below these, a pass that is fused does as well.
_COSTLY = {"dot_general", "scan", "while"}  # The work behind a product's vector is done twice.


def wide_products(recording: Recording) -> list[Any]:
    """The equations that multiply such a matrix by a vector of the draw."""
    varying, found = set(recording.jaxpr.invars), []
    for equation in recording.jaxpr.eqns:
        varies = [not isinstance(x, Literal) and x in varying for x in equation.invars]
        if any(varies):
            varying.update(equation.outvars)
        if equation.primitive.name != "dot_general" or sum(varies) != 1:
            continue
        vector, matrix = equation.invars[:: 1 if varies[0] else -1]
        if (
            (vector.aval.ndim, matrix.aval.ndim, equation.outvars[0].aval.ndim) == (1, 2, 1)
            and not equation.params["dimension_numbers"][1][0]
            and vector.aval.size >= _LEAST_COLUMNS
            and matrix.aval.size >= _LEAST_ELEMENTS
            and _COSTLY.isdisjoint(x.primitive.name for x in recording.equations_behind([vector]))
        ):
            found.append(equation)
    return found


def with_products_first(recording: Recording, products: Sequence[Any], *blocks: Array) -> Any:
    """The recording's results for each row of the blocks, given its `wide_products`."""
    jaxpr, results = recording.jaxpr, [x.outvars[0] for x in products]
    operands = [x.invars for x in products]
    vectors = [min(pair, key=lambda x: x.aval.ndim) for pair in operands]
    matrices = [max(pair, key=lambda x: x.aval.ndim) for pair in operands]
    stacks = lax.map(lambda rows: recording.replay(rows, only=vectors), blocks)
    data = recording.replay([x[0] for x in blocks], only=matrices)
    taken = []
    for product, stack, matrix in zip(products, stacks, data):
        contracted = product.params["dimension_numbers"][0][product.invars[1].aval.ndim == 2]
        dtype = product.outvars[0].aval.dtype
        taken.append(jnp.tensordot(stack, matrix, ((1,), contracted), preferred_element_type=dtype))
    others = [x for x in jaxpr.eqns if not any(x is product for product in products)]
    rest = jaxpr.replace(invars=[*jaxpr.invars, *results], eqns=others)
    return lax.map(
        lambda rows: jax.core.eval_jaxpr(rest, recording.constants, *rows), [*blocks, *taken]
    )
