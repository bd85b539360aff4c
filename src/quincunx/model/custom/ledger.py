"""The sum of a log density's terms, and the conditions on which it rests."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.model.custom.evidence import both
from quincunx.model.custom.facts import Facts, Kind
from quincunx.model.custom.nodes import Graph, Indices, Node, Refusal, labels_at
from quincunx.model.custom.values import Values
from quincunx.probability.arrays import Numeric, is_traced, sum_last_axes

# From the values of a graph's nodes, one step's share of the forward map's log determinant.
LogSlope = Callable[[Values], Numeric]


class Tally(NamedTuple):
    """A flag is None if nothing could set it."""

    log_density: Numeric
    is_impossible: Numeric
    is_refused: Numeric  # If so, even `is_impossible` means nothing.
    coordinates: dict[int, Array]  # By serial number, the draws' unconstrained values.


class Aim(Enum):
    DENSITY = auto()
    # Also rule out values whose mass is zero. That costs a pass, and only spares false errors.
    ZERO_MASSES = auto()
    COORDINATES = auto()


class Ledger:
    def __init__(self, values: Values, facts: Mapping[Node, Facts], aim: Aim) -> None:
        self.values, self.facts, self.aim = values, facts, aim
        self.tally = Tally(0.0, None, None, {})
        self.slopes: dict[Graph, list[LogSlope]] = {values.graph: []}

    def for_body(self, body: Graph, given: Mapping[Node, Numeric]) -> "Ledger":
        values = Values(body, given, self.values.is_checked)
        return Ledger(values, self.facts, self.aim)

    def add(self, terms: Numeric) -> None:
        total = sum_last_axes(terms, np.ndim(terms))
        self.tally = self.tally._replace(log_density=self.tally.log_density + total)

    def include(self, steps: Tally) -> None:
        self.add(steps.log_density)
        self.tally = self.tally._replace(
            is_impossible=_any(self.tally.is_impossible, steps.is_impossible),
            is_refused=_any(self.tally.is_refused, steps.is_refused),
        )

    def rule_out(self, flags: Numeric, where: Numeric = None) -> None:
        """The value is impossible if any flag is set."""
        found = _any(self.tally.is_impossible, both(flags, where))
        self.tally = self.tally._replace(is_impossible=found)

    def refuse_if(self, flags: Numeric, where: Numeric, reason: str) -> None:
        """A refusal that only run-time values can decide. In a fit it gives NaN."""
        if not is_traced(flags) and not np.any(flags):
            return

        def report() -> None:
            raise Refusal(reason)

        failed = jnp.any(both(flags, where))
        self.tally = self.tally._replace(is_refused=_any(self.tally.is_refused, failed))
        if checks.raising.value:
            failed = checks.check(failed & self.values.is_checked, report)
        self.add(jnp.where(failed, np.nan, 0.0))

    def is_continuous(self, node: Node, indices: Indices) -> Any:
        return labels_at(self.facts[node].kind, indices) >= Kind.CONTINUOUS

    def number_at(self, node: Node, indices: Indices) -> Numeric:
        """Evidence is in the widest float, whatever the type of its node."""
        return self.values.at(node, indices).astype(float)


def _any(flag: Numeric, others: Numeric) -> Numeric:
    if others is None:
        return flag
    return jnp.any(others) if flag is None else flag | jnp.any(others)
