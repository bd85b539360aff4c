"""A digest that tells a model with its data from any other, and is the same in every process."""

import hashlib
import re
from collections.abc import Iterator
from enum import Enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from quincunx.compiler.jaxpr.operands import opened
from quincunx.density.flat import FlatModel
from quincunx.model.site import Plate

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def fingerprint(flat: FlatModel) -> str:
    """Of the sites, the operations, and every number in them. Files and lines do not count."""
    terms = flat.terms
    axes = {**flat.labels, **{site: x.axes for site, x in terms.observed.items()}}
    names = _spelled((*terms.places, *axes.items(), *flat.categories.values()))
    return digest(
        [names, *flat.other_rows, *terms.recording.constants, *_parts(terms.recording.jaxpr)]
    )


def digest(parts: list[Any]) -> str:
    """Of strings and arrays."""
    hashed = hashlib.sha256()
    for part in parts:
        is_key = jnp.issubdtype(getattr(part, "dtype", float), jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(part) if is_key else part, order="C")
        hashed.update(f"{array.dtype} {array.shape}".encode())
        hashed.update(array.reshape(-1).view(np.uint8).data)
    return hashed.hexdigest()


def _spelled(label: object) -> str:
    """Without what differs between processes: addresses, and the order of a set."""
    match label:
        case Plate():
            return _spelled((label.name, label.size, label.labels))
        case tuple():
            return f"({', '.join(map(_spelled, label))})"
        case frozenset():
            return str(sorted(map(_spelled, label)))
    return repr(_ADDRESS.sub("", str(label)))


def _parts(closed: Any) -> Iterator[Any]:
    jaxpr, constants = opened(closed)
    yield from constants
    numbers = {x: str(n) for n, x in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def atoms(given: list[Any]) -> Iterator[Any]:
        return (x.val if isinstance(x, Literal) else numbers[x] for x in given)

    for equation in jaxpr.eqns:
        yield f"{equation.primitive.name} {[str(x.aval) for x in equation.outvars]}"
        yield from atoms(equation.invars)
        for setting in jax.tree.leaves(equation.params):
            if isinstance(setting, Jaxpr | ClosedJaxpr):
                yield from _parts(setting)
            elif isinstance(setting, int | float | np.number | Enum):  # Others may hold addresses.
                yield repr(setting)
        for variable in equation.outvars:
            numbers[variable] = str(len(numbers))
    yield from atoms(jaxpr.outvars)
