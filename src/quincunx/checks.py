"""A run-time check that survives jit, vmap, grad and loops.

Compiled code only tests a flag. If that is set it hands the evidence to Python, where the same
code that checks concrete values raises the error.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from quincunx.errors import QuincunxError
from quincunx.host import on_host

Report = Callable[..., object]

# False while tracing code in which a failure should give NaN instead: a sampler must be able to
# propose an invalid point. JAX's caches of traces tell the two apart.
raising: Any = jax.make_user_context(default_value=True)
# A third setting, under which any failure raises `Alarm`. Such code refers to nothing in Python, so
# it is cached like any other. To learn what failed, trace it again under True.
ALARM = "quincunx_alarm"

_check = Primitive("check")
_raised_under_xla: deque[QuincunxError] = deque(maxlen=16)


class Alarm(QuincunxError):
    def __init__(self) -> None:
        super().__init__("A check failed.")


def check(suspect: Array, report: Report, *evidence: Any) -> Array:
    """False, or else the error that `report(*evidence)` raises if the scalar `suspect` is true.

    Use the result, or the check is dead code. Under `vmap`, `report` sees one member of the batch.
    """
    if raising.value == ALARM:
        return _check.bind(suspect, report=None)  # type: ignore[no-any-return]
    flag: Array = _check.bind(suspect, *evidence, report=report)
    return flag


def investigate(suspects: Any, *evidence: Any, report: Report | None) -> np.ndarray:
    """The check on concrete arrays, which all have the batch's axes first."""
    for member in map(tuple, np.argwhere(suspects)):
        if report is None:
            raise Alarm
        report(*(np.asarray(x)[member] for x in evidence))
    return np.zeros(np.shape(suspects), bool)


@contextmanager
def original_errors() -> Iterator[None]:
    """XLA passes on only the text of a failed check's error. This raises the error itself."""
    try:
        yield
    except (ValueError, jax.errors.JaxRuntimeError) as wrapper:
        for error in reversed(list(_raised_under_xla)):
            if str(error) in str(wrapper):
                raise error from None
        raise


def _on_xla(suspects: Array, *evidence: Array, report: Report) -> Array:
    def investigated(*arrays: np.ndarray) -> list[np.ndarray]:
        try:
            return [investigate(*arrays, report=report)]
        except QuincunxError as error:
            _raised_under_xla.append(error)
            raise

    def ask_host() -> Array:
        return on_host(investigated, [jax.typeof(suspects)], suspects, *evidence)[0]

    return jnp.asarray(lax.cond(suspects.any(), ask_host, lambda: suspects))


def _batched(operands: Sequence[Array], axes: Sequence[Any], *, report: Report) -> tuple[Any, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    leading = (batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes))
    return _check.bind(*leading, report=report), 0


def _differentiated(primals: Sequence[Array], _: Any, *, report: Report) -> tuple[Any, Any]:
    flag = _check.bind(*primals, report=report)
    return flag, ad.Zero(jax.typeof(flag).to_tangent_aval())


_check.def_impl(lambda *operands, report: jnp.asarray(investigate(*operands, report=report)))
_check.def_abstract_eval(lambda suspects, *_, report: suspects)
mlir.register_lowering(_check, mlir.lower_fun(_on_xla, multiple_results=False))
batching.primitive_batchers[_check] = _batched
ad.primitive_jvps[_check] = _differentiated
