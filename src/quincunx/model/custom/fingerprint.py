"""Telling when two recordings are the same, so that one compiled program can serve both."""

from collections.abc import Collection, Hashable
from dataclasses import fields
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from quincunx.loops.reversible.primitive import Loop


def fingerprint(value: Any, skipped_calls: Collection[str] = ()) -> Hashable:
    """Equal only if the values are interchangeable. The bodies of `skipped_calls` do not count."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _of_jaxpr(value, skipped_calls)
    if isinstance(value, tuple | list):
        return tuple(fingerprint(item, skipped_calls) for item in value)
    if isinstance(value, Loop):
        return fingerprint([getattr(value, field.name) for field in fields(value)], skipped_calls)
    if isinstance(value, partial):
        return value.func, fingerprint([value.args, list(value.keywords.items())], skipped_calls)
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value.dtype, _Identity(value)
    if isinstance(value, float | np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    return value if isinstance(value, Hashable) else _Identity(value)


def _of_jaxpr(closed: Any, skipped_calls: Collection[str]) -> Hashable:
    jaxpr = getattr(closed, "jaxpr", closed)
    numbers: dict[Any, int] = {}

    def atoms(given: Any) -> Hashable:
        return tuple(
            (x.aval, fingerprint(x.val))
            if isinstance(x, Literal)
            else (x.aval, numbers.setdefault(x, len(numbers)))
            for x in given
        )

    def params(equation: Any) -> Hashable:
        if equation.primitive.name == "check":  # Each trace makes its report afresh.
            report = equation.params["report"]
            if closure := getattr(report, "__closure__", None):
                return report.__code__, fingerprint([cell.cell_contents for cell in closure])
        if equation.primitive.name == "jit" and equation.params["name"] in skipped_calls:
            return str(equation.params["name"])
        return fingerprint(list(equation.params.items()), skipped_calls)

    return (
        fingerprint(getattr(closed, "consts", ())),
        atoms([*jaxpr.constvars, *jaxpr.invars]),
        tuple((x.primitive, atoms(x.invars), atoms(x.outvars), params(x)) for x in jaxpr.eqns),
        atoms(jaxpr.outvars),
    )


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)
