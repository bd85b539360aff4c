"""Rewriting a log density into a cheaper one of the same value."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import cache, partial
from functools import reduce as fold
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.dataflow import Graph, Replay, Value, steps_behind
from quincunx.density.reduction.grids import lookup_on_grid
from quincunx.density.reduction.logarithms import Shortcut, logarithm_of
from quincunx.density.reduction.plans import Plan, plans_for
from quincunx.density.reduction.rows import IrreducibleError
from quincunx.recording import Recording, new_input

_FEWEST_ROWS = 32


def reduced(log_density: Callable[..., Array], *examples: Any) -> Callable[..., Array]:
    """`log_density` takes arrays typed like `examples`, and closes over its data."""
    return with_shortcuts(Recording(log_density, *examples)) or log_density


def with_shortcuts(recording: Recording) -> Callable[..., Any] | None:
    """A cheaper function of the same inputs, if there is one."""
    graph = Graph(recording.jaxpr, recording.constants)
    # An effect such as a print is for seeing the model as it was written.
    shortcuts = {} if graph.effects else _shortcuts(graph.results)
    graph.forget_arrays()
    structure = jax.tree.structure(recording.results)

    def rewritten(*args: Array) -> Any:
        replay = Replay(dict(zip(graph.arguments, args)))
        for value, shortcut in shortcuts.items():
            replay.given[value] = shortcut(replay)
        return jax.tree.unflatten(structure, map(replay, graph.results))

    return rewritten if shortcuts else None


def has_long_arrays(recording: Recording) -> bool:
    """Without any, a model is not worth tracing again to look for reductions."""
    steps = steps_behind(Graph(recording.jaxpr, recording.constants).results)
    return any(x.size >= _FEWEST_ROWS for step in steps for x in step.args)


def _shortcuts(results: Sequence[Value]) -> dict[Value, Shortcut]:
    """Cheaper ways to make some of the values behind these, in the order they must run."""
    values, sums = _values_behind(results), {}
    for value in values:
        # Statistics that are not finite are caught afterwards.
        with suppress(IrreducibleError, UnsupportedError), np.errstate(all="ignore"):
            if (factors := _summed(value)) and (plans := plans_for(factors)):
                sums[value] = _recorded(plans)
    found: dict[Value, Shortcut] = {value: partial(_replayed, x) for value, x in sums.items()}

    tables = [table for recording in sums.values() for table in recording.sources]
    for value in _values_behind([*results, *tables], given=sums):
        is_long_log = value.name == "log" and value.size >= _FEWEST_ROWS
        if is_long_log and (shortcut := logarithm_of(value.args[0])):
            found[value] = shortcut
        with suppress(UnsupportedError):
            if shortcut := lookup_on_grid(value):
                found[value] = shortcut
    return {value: found[value] for value in values if value in found}


def _values_behind(results: Sequence[Value], given: Container[Value] = ()) -> list[Value]:
    """Those that depend on the parameters, in order."""
    used = [*(x for step in steps_behind(results, given) for x in step.args), *results]
    orders = {x: x.step.order for x in used if x.step is not None and not x.is_data}
    return sorted(orders, key=orders.__getitem__)


def _summed(value: Value) -> tuple[Value, ...] | None:
    """If it is a long sum, the arrays whose product it adds up."""
    if value.name not in ("reduce_sum", "dot_general") or value.shape:
        return None
    factors = value.args
    while len(factors) == 1 and factors[0].name == "reduce_sum":
        factors = factors[0].args
    is_float = all(x.dtype == np.float64 for x in (value, *factors))
    is_aligned = len(factors) == 1 or len(factors[0].shape) == 1
    return factors if is_float and is_aligned and factors[0].size >= _FEWEST_ROWS else None


def _recorded(plans: list[Plan]) -> Recording:
    """Computes the statistics, once. The recording's inputs are the tables that it looks up."""

    @cache
    def table(value: Value) -> Array:
        return new_input(value, value.shape, value.dtype)

    return Recording(lambda: fold(lax.add, [plan.total(table) for plan in plans]))


def _replayed(recording: Recording, replay: Replay) -> Any:
    return recording.replay(list(map(replay, recording.sources)))
