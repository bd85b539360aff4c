"""The sum of a log density's terms, and the conditions on which it rests."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.model.custom.evidence import both
from quincunx.model.custom.facts import Facts, Kind
from quincunx.model.custom.nodes import Indices, Node, Refusal, labels_at
from quincunx.model.custom.values import Values
from quincunx.probability.arrays import Numeric

# From the values of a graph's nodes, one step's share of the forward map's log determinant.
LogSlope = Callable[[Values], Numeric]


class Tally(NamedTuple):
    log_density: Numeric
    is_impossible: Numeric  # None if no value can be.
    coordinates: dict[int, Array]  # By serial number, the draws' unconstrained values.


class Ledger:
    """`is_possible` is false if the value is known to be impossible, and None if it may not be.

    Parameters that are computed from an impossible value may be invalid through no one's fault.
    """

    def __init__(
        self,
        values: Values,
        facts: Mapping[Node, Facts],
        is_possible: Numeric = None,
        *,
        wants_coordinates: bool = False,
    ) -> None:
        self.values, self.facts, self.is_possible = values, facts, is_possible
        self.wants_coordinates = wants_coordinates
        self.tally = Tally(0.0, None, {})
        self.slopes: dict[Any, list[LogSlope]] = {values.graph: []}

    def for_body(self, values: Values) -> "Ledger":
        return Ledger(
            values, self.facts, self.is_possible, wants_coordinates=self.wants_coordinates
        )

    def add(self, terms: Numeric) -> None:
        self.tally = self.tally._replace(log_density=self.tally.log_density + jnp.sum(terms))

    def rule_out(self, flags: Numeric, where: Numeric = None) -> None:
        """The value is impossible if any flag is set."""
        if where is False:
            return
        found, earlier = jnp.any(both(flags, where)), self.tally.is_impossible
        self.tally = self.tally._replace(
            is_impossible=found if earlier is None else earlier | found
        )

    def refuse_if(self, flags: Numeric, where: Numeric, reason: str) -> None:
        """A refusal that only the parameters' values can decide. In a fit it gives NaN."""
        if not isinstance(flags, jax.Array) and not np.any(flags):
            return

        def report() -> None:
            raise Refusal(reason)

        failed = jnp.any(both(flags, where))
        if checks.raising.value:
            failed = checks.check(both(failed, self.is_possible), report)
        self.add(jnp.where(failed, np.nan, 0.0))

    def kinds(self, node: Node, indices: Indices) -> Any:
        return labels_at(self.facts[node].kind, indices)

    def is_continuous(self, node: Node, indices: Indices) -> Any:
        return self.kinds(node, indices) >= Kind.CONTINUOUS

    def number_at(self, node: Node, indices: Indices) -> Numeric:
        return as_number(self.values.at(node, indices))


def as_number(value: Numeric) -> Numeric:
    """Evidence is in the widest float, whatever the type of its node."""
    return value.astype(float)
