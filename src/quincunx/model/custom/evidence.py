"""What a value of the result says about some elements of an array that it was computed from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.model.custom.nodes import Indices, Node
from quincunx.model.custom.pieces import merged, take
from quincunx.probability.arrays import Numeric

_ROUNDINGS_ALLOWED = 8


class Span(NamedTuple):
    """An interval that holds the element."""

    low: Numeric
    high: Numeric
    has_low: Numeric = True
    has_high: Numeric = True
    applies: Numeric = None  # Where it takes the place of the exact value. None is everywhere.


class Evidence(NamedTuple):
    """Each array is a vector with an entry for each element, or a scalar that serves them all."""

    value: Numeric
    log_jacobian: Numeric = 0.0  # Of the map from the result back to here.
    slack: Numeric = 0.0  # How far rounding may have moved the value.
    active: Numeric = None  # Where the result came from these elements. None is everywhere.
    span: Span | None = None
    domain: Span | None = None  # Unless the element is sure to lie here, a step is not undone.

    @property
    def is_certain(self) -> bool:
        """Whether it gives every element's value."""
        return self.active is None and self.span is None

    @property
    def is_exact(self) -> Numeric:
        """Where `value` counts. None is everywhere."""
        if self.span is None:
            return self.active
        applies = self.span.applies
        return False if applies is None else both(self.active, jnp.logical_not(applies))

    @property
    def is_spanned(self) -> Numeric:
        return False if self.span is None else both(self.active, self.span.applies)

    def equals(self, other: Numeric) -> Numeric:
        """Whether only rounding separates the value from `other`."""
        slack = jnp.nan_to_num(self.slack, posinf=0.0)
        return (self.value == other) | (jnp.abs(self.value - other) <= _ROUNDINGS_ALLOWED * slack)


@dataclass(frozen=True, eq=False)
class Branch:
    """One side of a choice between two arrays."""

    choice: Node
    side: int
    indices: Indices  # Of the choice's elements.
    is_outermost: bool


@dataclass(frozen=True, eq=False)
class Claim:
    """Evidence about elements of a node, with what is known of its way there."""

    node: Node
    indices: Indices
    evidence: Evidence
    branches: tuple[Branch, ...] = ()
    # The last operation that did each of these things to it:
    arithmetic: Node | None = None
    image_limit: Node | None = None  # Could have given only some numbers.
    domain_limit: Node | None = None  # Set `evidence.domain`.
    binning: Node | None = None  # Gave a span two finite ends.
    leaning: Node | None = None  # Took in another continuous draw, so this must be continuous too.
    excludes_reals: bool = False  # Whether the domain is sure to leave out some numbers.

    def only(self, chosen: Indices) -> "Claim":
        return replace(
            self,
            indices=self.indices[chosen],
            evidence=jax.tree.map(lambda x: take(x, chosen), self.evidence),
            branches=tuple(replace(x, indices=x.indices[chosen]) for x in self.branches),
        )

    def where(self, mask: Any) -> list["Claim"]:
        return [self.only(np.flatnonzero(mask))] if np.any(mask) else []

    def onto(self, node: Node, **changes: Any) -> "Claim":
        """The claim on an operand, with these changes to the evidence."""
        return replace(self, node=node, evidence=self.evidence._replace(**changes))


def both(first: Numeric, second: Numeric) -> Numeric:
    """The conjunction of flags, where None is true."""
    if first is None or second is None:
        return second if first is None else first
    return jnp.logical_and(first, second)


def joined(claims: Sequence[Claim]) -> Claim:
    """One claim, in order of the indices, from several on different elements of a node."""
    evidence = jax.tree.map(
        lambda *vectors: merged([(claim.indices, x) for claim, x in zip(claims, vectors)]),
        *_alike([claim.evidence for claim in claims]),
    )
    indices = np.sort(np.concatenate([claim.indices for claim in claims]))
    return replace(_with_all_notes(claims), indices=indices, evidence=evidence, branches=())


def are_alternatives(first: Claim, second: Claim) -> bool:
    """Whether they reach the same elements through the two sides of the same choices."""
    if not (first.branches and second.branches):
        return False
    one, other = first.branches[-1], second.branches[-1]
    ways = [[(x.choice, x.side) for x in claim.branches[:-1]] for claim in (first, second)]
    return (
        (one.choice, one.side, ways[0]) == (other.choice, 1 - other.side, ways[1])
        and np.array_equal(one.indices, other.indices)
        and np.array_equal(first.indices, second.indices)
    )


def either(first: Claim, second: Claim) -> Claim:
    """From two alternatives, the claim that holds whichever was chosen."""
    evidence = jax.tree.map(
        lambda x, y: jnp.where(first.evidence.active, x, y),
        *_alike([first.evidence, second.evidence]),
    )
    if first.branches[-1].is_outermost:
        evidence = evidence._replace(active=None)
    claim = _with_all_notes([first, second])
    return replace(claim, evidence=evidence, branches=first.branches[:-1])


def _with_all_notes(claims: Sequence[Claim]) -> Claim:
    notes: dict[str, Any] = {
        name: next((note for claim in claims if (note := getattr(claim, name))), None)
        for name in ("arithmetic", "image_limit", "domain_limit", "binning", "leaning")
    }
    return replace(claims[0], **notes, excludes_reals=all(x.excludes_reals for x in claims))


def _alike(all_evidence: Sequence[Evidence]) -> list[Evidence]:
    """The same evidence, with each part that any has spelled out in all."""
    if len(all_evidence) == 1:
        return list(all_evidence)
    has_active, has_span, has_domain = (
        any(getattr(x, name) is not None for x in all_evidence)
        for name in ("active", "span", "domain")
    )

    def spelled_out(evidence: Evidence) -> Evidence:
        active, span, domain = evidence.active, evidence.span, evidence.domain
        if has_span:
            span = span or Span(-math.inf, math.inf, applies=False)
            span = span._replace(applies=True) if span.applies is None else span
        return evidence._replace(
            active=True if has_active and active is None else active,
            span=span,
            domain=domain or (Span(-math.inf, math.inf) if has_domain else None),
        )

    return list(map(spelled_out, all_evidence))
