"""A while loop that can be differentiated in reverse mode.

It is a primitive that stands for `lax.while_loop` and compiles to exactly that. Its derivative is
another such loop, which is linear in the tangents, and which JAX can ask it to transpose.
"""

from quincunx.loops.reversible import batching, derivatives
from quincunx.loops.reversible.primitive import reversible_while

__all__ = ["batching", "derivatives", "reversible_while"]
