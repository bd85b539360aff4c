"""A JAX log density over a pytree, as a model with one flat site for each leaf."""

import reprlib
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import jax
import numpy as np
from jax import Array

from quincunx.compiler.jit import Backend
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import LogDensity, density_of
from quincunx.errors import ModelError
from quincunx.model.statements import factor, sample
from quincunx.probability.arrays import Numeric
from quincunx.probability.constraints import real
from quincunx.probability.families.uniform import ImproperUniform
from quincunx.tracebacks import entry_point

_ROOT = "x"  # The name of a bare array, and the start of a name that would start with a number.


@entry_point
def from_function(
    logp: Callable[[Any], Numeric], start: Any, *, backend: Backend = "auto"
) -> LogDensity:
    """Compile `logp`, a JAX function from a pytree like `start` to a scalar log density.

    Each leaf is a site, named by its path: "x" for a bare array, "mu" for a key or a field,
    "layers.0.w" further down. The flat vector is the leaves end to end. Fits begin around `start`.
    """
    if not callable(logp):
        raise ModelError(f"logp must be a function of the parameters, but it is {logp!r}.")
    density = density_of(lambda: _FlatFunction(logp, start), backend)
    if not np.isfinite(value := density.value_and_grad(density.flat.start)[0]):
        raise ModelError(
            f"logp(start) is {value}, but it must be finite. Give a start inside the support, and "
            "look in logp for a logarithm, root or quotient that is not defined there."
        )
    return density


def named_leaves(tree: Any, prefix: str | None = None) -> dict[str, Any]:
    """The arrays in a pytree, in order, by the names of their sites."""
    leaves = {}
    for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=_is_list_of_numbers):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if prefix or not name or name[0].isdigit():
            name = ".".join(filter(None, [prefix or _ROOT, name]))
        if name in leaves:
            raise ModelError(f"Two parts of a pytree would both be named {name!r}. Rename one.")
        leaves[name] = leaf
    return leaves


class _FlatFunction(FlatModel):
    def __init__(self, logp: Callable[[Any], Numeric], start: Any) -> None:
        structure = jax.tree.structure(start, is_leaf=_is_list_of_numbers)
        leaves = {name: _as_reals(name, leaf) for name, leaf in named_leaves(start).items()}
        if not any(leaf.size for leaf in leaves.values()):
            raise ModelError(f"start must hold at least one number, but it is {start!r}.")

        def model() -> None:
            values = [sample(n, ImproperUniform(real, (), x.shape)) for n, x in leaves.items()]
            factor("logp(...)", _as_scalar(logp(jax.tree.unflatten(structure, values))))

        super().__init__(model)
        self.start = np.concatenate([leaf.ravel() for leaf in leaves.values()])

    def unconstrain(self, values: Mapping[str, Numeric]) -> Array:
        """Takes a pytree like `start`, as well as the sites by name."""
        return super().unconstrain(named_leaves(values))


def _is_list_of_numbers(node: Any) -> bool:
    """Such a list is a way to write an array, unless it is ragged."""
    if not (isinstance(node, list) and node):
        return False
    if all(isinstance(item, Number) for item in node):
        return True
    return all(map(_is_list_of_numbers, node)) and len(set(map(np.shape, node))) == 1


def _as_reals(name: str, leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ModelError(
            f"start must hold real numbers, but {name!r} is {reprlib.repr(leaf)}. Let logp close "
            "over whatever is not a parameter."
        )
    if not np.isfinite(array).all():
        raise ModelError(f"start must be finite, but {name!r} is {reprlib.repr(leaf)}.")
    return array.astype(np.float64)


def _as_scalar(result: Any) -> Numeric:
    if not isinstance(result, float | int | np.generic | np.ndarray | Array) or np.iscomplexobj(
        result
    ):
        raise ModelError(f"logp must return one real number, but it returns {result!r}.")
    if np.ndim(result):
        raise ModelError(
            f"logp must return a scalar, but its result has shape {np.shape(result)}. Sum it."
        )
    return result
