"""Multiplying a wide matrix of data by many draws at once, so that it is read once for them all."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from quincunx.compiler import panels
from quincunx.recording import Recording

_LEAST_SIDE, _LEAST_ELEMENTS = 12, 2**14  # Below these, a pass that is fused does as well.
_COSTLY = {"dot_general", "scan", "while"}  # The work behind a product's vectors is done twice.


class Product(NamedTuple):
    """An equation that multiplies such a matrix by a vector of the draw, or by a matrix of them."""

    equation: Any
    side: int  # Of the data.

    @property
    def operands(self) -> list[Any]:
        """The data first."""
        return [self.equation.invars[x] for x in (self.side, 1 - self.side)]

    @property
    def axes(self) -> list[int]:
        """Those of the operands that are summed over."""
        summed = self.equation.params["dimension_numbers"][0]
        return [summed[x][0] for x in (self.side, 1 - self.side)]

    @property
    def result(self) -> Any:
        return self.equation.outvars[0]

    def for_block(self, link: Array, matrix: Array, stack: Array) -> Array:
        """Each draw's result, with the data's axis last and padded."""
        stack = jnp.moveaxis(stack, self.axes[1] + 1, -1)
        vectors = stack.reshape(-1, stack.shape[-1])
        padded = panels.products(link, vectors, jnp.moveaxis(matrix, self.axes[0], -1))
        return padded.reshape(*stack.shape[:-1], -1)

    def trimmed(self, padded: Array) -> Array:
        result = padded[..., : self.operands[0].aval.shape[1 - self.axes[0]]]
        return result if self.side else result.T


def wide_products(recording: Recording) -> list[Product]:
    varying, found = set(recording.jaxpr.invars), []
    for equation in recording.jaxpr.eqns:
        varies = [not isinstance(x, Literal) and x in varying for x in equation.invars]
        if any(varies):
            varying.update(equation.outvars)
        if equation.primitive.name == "dot_general" and sum(varies) == 1:
            found.append(Product(equation, varies.index(False)))
    return [x for x in found if _is_worth_moving(x, recording)]


def _is_worth_moving(product: Product, recording: Recording) -> bool:
    matrix, vectors = product.operands
    (summed, _), (batch, _) = product.equation.params["dimension_numbers"]
    return (
        (matrix.aval.ndim, len(summed), len(batch)) == (2, 1, 0)
        and vectors.aval.ndim <= 2
        and vectors.aval.size > 0
        and product.result.aval.dtype == np.float64
        and min(matrix.aval.shape) >= _LEAST_SIDE
        and matrix.aval.size >= _LEAST_ELEMENTS
        and _COSTLY.isdisjoint(x.primitive.name for x in recording.equations_behind([vectors]))
    )


def with_products_first(replay: Callable[..., list[Array]], link: Array, *blocks: Array) -> Any:
    """The results of `replay` for each row of the blocks. `link` is `panels.kernel_link()`."""
    firsts = [x[0] for x in blocks]
    recording = Recording(replay, *firsts)
    jaxpr, products = recording.jaxpr, wide_products(recording)
    matrices = recording.replay(firsts, only=[x.operands[0] for x in products])
    vectors = [x.operands[1] for x in products]
    stacks = lax.map(lambda rows: recording.replay(rows, only=vectors), blocks)
    taken = [x.for_block(link, *pair) for x, *pair in zip(products, matrices, stacks)]
    rest = jaxpr.replace(
        invars=[*jaxpr.invars, *(x.result for x in products)],
        eqns=[x for x in jaxpr.eqns if not any(x is product.equation for product in products)],
    )

    def finish(rows: tuple[Any, Any]) -> Any:
        results = map(Product.trimmed, products, rows[1])
        return jax.core.eval_jaxpr(rest, recording.constants, *rows[0], *results)

    return lax.map(finish, (blocks, taken))
