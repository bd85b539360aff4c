"""Running a loop at once, outside any JAX transformation.

XLA would compile at every call, because a body is a new closure each time. The native back end's
cache goes by the traced graph, so it compiles once and yet never misses a changed closure.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from quincunx.compiler.jaxpr.types import UnsupportedError, is_numeric
from quincunx.compiler.jit import Backend, jit


def run(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` as JAX arrays. Under a transformation it is simply called."""
    current = get_opaque_trace_state()
    with jax.core.eval_context():
        is_eager = current == get_opaque_trace_state()
    if not is_eager:
        return function(*args)
    backend: Backend = "native" if jax.default_backend() == "cpu" else "xla"
    try:
        results = jit(function, backend=backend)(*args)
    except UnsupportedError:
        results = jit(function, backend="xla")(*args)
    return jax.tree.map(lambda x: jax.device_put(x) if is_numeric(x.dtype) else x, results)
