"""Rejection sampling in which each element runs alone, so that the loop fits vector registers.

Nothing is split or indexed in the loop, and a draw does not depend on its neighbours' luck.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.noise import Noise, seeds
from quincunx.special.elementwise import for_each

Proposal = Callable[..., tuple[Array, Array]]
_State = tuple[Array, Array, Array]

# Only invalid parameters get this far, if a tenth or more of the proposals are accepted.
_MAX_ATTEMPTS = 1000


def until_accepted(
    propose: Proposal, key: Array, shape: Shape, *parameters: Numeric, where: Numeric = True
) -> Array:
    """For each element of `shape`, the first draw that `propose` accepts. It has no gradient.

    `propose(noise, *parameters)` is a function of scalars, and returns a float and whether it is
    accepted. The result is NaN at once outside `where` or where a parameter is NaN, and in the end
    if nothing is accepted.
    """
    fixed = [lax.stop_gradient(jnp.asarray(x)) for x in parameters]
    return jnp.asarray(_until_accepted(propose, key, tuple(shape), where, *fixed))


@partial(jax.jit, static_argnums=(0, 2))  # An eager loop would be compiled at every call.
def _until_accepted(
    propose: Proposal, key: Array, shape: Shape, where: Array, *parameters: Array
) -> Array:
    def draw(counter: Array, salt: Array, is_wanted: Array, *scalars: Array) -> Array:
        def attempt(state: _State) -> _State:
            count = state[0]
            value, is_accepted = propose(Noise((counter, salt), count), *scalars)
            goes_on = ~is_accepted & (count < _MAX_ATTEMPTS)
            return count + 1, jnp.where(is_accepted, value, np.nan), goes_on

        first = jnp.uint32(1), jnp.asarray(np.nan, dtype), is_wanted
        return lax.while_loop(lambda state: state[2], attempt, first)[1]

    dtype = jnp.result_type(*(x for x in parameters if jnp.issubdtype(x.dtype, jnp.floating)))
    for x in parameters:
        where = where & ~jnp.isnan(x)
    return for_each(draw, *seeds(key, shape), where, *parameters)
