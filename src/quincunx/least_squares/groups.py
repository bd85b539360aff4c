"""Records that can share one compiled residual."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.least_squares.containers import Label
from quincunx.least_squares.losses import Loss
from quincunx.least_squares.parameters import Parameters
from quincunx.loops.advice import explaining_body_errors
from quincunx.loops.sequences import as_item


@dataclass(frozen=True)
class Group:
    """Each leaf of `stacked` has a row for each record. A function is one record with no fields."""

    title: str
    stacked: Any
    places: np.ndarray  # Where each record is in the user's list.
    place: Callable[[int], str]  # The same in words.
    loss: Loss | None = None
    function: Callable[[Any], Any] | None = None

    @property
    def count(self) -> int:
        return len(self.places)

    @property
    def columns(self) -> list[Any]:
        return jax.tree.leaves(self.stacked)

    def record(self, fields: Sequence[Any]) -> Any:
        """From one row of each of the `columns`."""
        return as_item(jax.tree.unflatten(jax.tree.structure(self.stacked), fields))

    def residual(self, parameters: Parameters, x: Array, fields: Sequence[Any]) -> Array:
        """Of one record, as a vector."""
        parts = jax.tree.leaves(self.stacked, is_leaf=lambda part: isinstance(part, Label))
        view = parameters.view(x, has_labels=any(isinstance(part, Label) for part in parts))
        with explaining_body_errors(f"{self.title} is traced once for all parameters"):
            try:
                result = (self.function or self.record(fields).residual)(view)
            except Exception as error:
                error.add_note(f"It was raised in tracing {self.describe(0)}.")
                raise
        leaves = list(map(jnp.asarray, jax.tree.leaves(result)))
        if not leaves or any(leaf.dtype.kind in "bc" for leaf in leaves):
            found = f"numbers of type {jnp.result_type(*leaves)}" if leaves else repr(result)
            raise ModelError(
                f"{self.title} returns {found}. Return a real number, an array or a tuple of them, "
                "with a complex residual as its real and imaginary parts."
            )
        return jnp.concatenate([leaf.ravel() for leaf in leaves]).astype(x.dtype)

    def residuals(self, parameters: Parameters, x: Array) -> Array:
        """A row for each record."""
        return jnp.asarray(self.each(partial(self.residual, parameters, x)))

    def each(self, function: Callable[..., Any], *others: Any) -> Any:
        """A function of a record's fields and of rows of the `others`, stacked."""
        return jax.vmap(function, axis_size=self.count)(self.columns, *others)

    def robustly(self, pieces: Sequence[Array]) -> tuple[Array, Array | None]:
        """The cost of residuals, in `(count, rows)` pieces, and any weights that they need.

        With those, the gradient of the squares is the gradient of the loss.
        """
        squares = reduce(jnp.add, (piece * piece for piece in pieces))
        has_own = isinstance(getattr(self.stacked, "loss", None), Loss)
        if self.loss is None and not has_own:
            return 0.5 * squares.sum(), None

        def of_record(fields: Sequence[Any], squared: Array) -> Any:
            loss: Any = self.record(fields).loss if has_own else self.loss
            unit = loss.scale * loss.scale
            rho, slope = jax.jvp(loss.rho, (squared / unit,), (jnp.ones_like(squared),))
            return unit * rho, jnp.sqrt(jnp.maximum(slope, 0))  # Rounding may take it below.

        costs, weights = self.each(
            of_record, squares if self.function else squares.sum(1, keepdims=True)
        )
        return 0.5 * costs.sum(), weights

    def describe(self, row: int) -> str:
        """Where a record is, and what it holds."""
        if self.function:
            return self.place(row)
        pairs = jax.tree.leaves_with_path(self.stacked, is_leaf=lambda x: isinstance(x, Label))
        shown = (f"{jax.tree_util.keystr(path)[1:]}={_shown(x, row)}" for path, x in pairs)
        return f"{self.place(row)}, {type(self.stacked).__name__}({', '.join(shown):.200})"


def _shown(column: Any, row: int) -> str:
    if isinstance(column, Label):
        return repr(column.names[column.code[row]])
    return " ".join(np.array2string(np.asarray(column[row]), threshold=8).split())
