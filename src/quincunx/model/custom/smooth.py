"""Carrying evidence back through operations that lose nothing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np

from quincunx.model.custom.curves import EVERYTHING, curve, ends
from quincunx.model.custom.evidence import Branch, Claim, Evidence, Span, both
from quincunx.model.custom.ledger import Ledger
from quincunx.model.custom.nodes import Indices, Node, Operation, Refusal
from quincunx.model.custom.values import Values
from quincunx.probability.arrays import Numeric, gated
from quincunx.probability.combinators.bounds import choose
from quincunx.probability.constraints import real
from quincunx.probability.transforms import Transform

# The known values that a step depends on, for some of its elements.
Others = Callable[[Values, Indices], list[Numeric]]


def through_elementwise(
    ledger: Ledger, claim: Claim, node: Operation, position: int
) -> list[Claim]:
    others = [x for i, x in enumerate(node.operands) if i != position]
    if any(ledger.is_continuous(x, claim.indices).any() for x in others):
        claim = replace(claim, leaning=node)
    return [
        _through_curve(ledger, claim, node, position, lambda v, at: [v.at(x, at) for x in others])
    ]


def through_running_total(ledger: Ledger, claim: Claim, node: Operation) -> list[Claim]:
    """Each element of a cumsum or cumprod is one step on from the element before it."""
    axis, is_reversed = node.params["axis"], node.params["reverse"]
    stride = math.prod(node.shape[axis + 1 :]) * (-1 if is_reversed else 1)
    place = np.unravel_index(claim.indices, node.shape)[axis]
    is_first = place == (node.shape[axis] - 1 if is_reversed else 0)
    before = np.where(is_first, claim.indices, claim.indices - stride)
    is_ready = ~is_first & ledger.values.known_at(node, before)
    leans = ledger.is_continuous(node, before)

    def earlier(values: Values, indices: Indices) -> list[Numeric]:
        return [values.at(node, indices - stride)]

    ready = [*claim.where(is_ready & ~leans), *replace(claim, leaning=node).where(is_ready & leans)]
    return [
        *(first.onto(node.operands[0]) for first in claim.where(is_first)),
        *(_through_curve(ledger, later, node, 0, earlier) for later in ready),
        *claim.where(~is_first & ~is_ready),
    ]


def _through_curve(
    ledger: Ledger, claim: Claim, node: Operation, position: int, others: Others
) -> Claim:
    evidence, operand = claim.evidence, node.operands[position]
    is_monotone = evidence.span is not None or evidence.domain is not None

    def step(known: Sequence[Numeric], where: Numeric = None) -> tuple[Transform, Numeric]:
        numbers = [gated(where, x.astype(float)) for x in known]
        if (found := curve(node, position, numbers, is_monotone=is_monotone)) is None:
            raise Refusal(f"{node.origin} cannot be undone")
        return found

    known = others(ledger.values, claim.indices)
    transform, margin = step(known)
    reason = f"{node.origin} cannot be undone, since another operand is zero or of the wrong sign"
    ledger.refuse_if(margin == 0, evidence.active, reason)
    undone = evidence
    if evidence.is_exact is not False:
        undone = _undone_value(ledger, claim, step(known, evidence.is_exact)[0])
    if evidence.span is not None:
        undone = undone._replace(span=_undone(step(known, evidence.is_spanned)[0], evidence.span))
    if evidence.domain is not None:
        undone = undone._replace(domain=_undone(transform, evidence.domain))
    claim = replace(claim, node=operand, evidence=undone, arithmetic=node)
    if transform.codomain != real:
        claim = replace(claim, image_limit=node, excludes_reals=False)

    for moving in claim.where(ledger.is_continuous(node, claim.indices)):

        def log_slope(
            values: Values, at: Indices = moving.indices, via: Any = moving.branches
        ) -> Numeric:
            is_taken = _taken(values, via)
            x = gated(is_taken, jnp.broadcast_to(values.at(operand, at), len(at)))
            slopes = step(others(values, at), is_taken)[0].forward(x)[1]
            return jnp.sum(slopes, where=is_taken)

        ledger.slopes[ledger.values.graph].append(log_slope)
    return _within_domain(ledger, claim, node, ends(transform.domain))


def _taken(values: Values, branches: Sequence[Branch]) -> Numeric:
    flags = (values.at(x.choice.operands[0], x.indices) == x.side for x in branches)
    return reduce(both, flags, None)


def _undone_value(ledger: Ledger, claim: Claim, transform: Transform) -> Evidence:
    node, evidence = claim.node, claim.evidence
    y, (low, high) = gated(evidence.is_exact, evidence.value), ends(transform.codomain)
    if (low, high) != EVERYTHING:
        if not (is_continuous := ledger.is_continuous(node, claim.indices)).all():
            for end in (low, high):  # Rounding must not carry a point mass off the edge.
                y = jnp.where(evidence.equals(end) & ~is_continuous, end, y)
        ledger.rule_out((y < low) | (y > high), evidence.is_exact)
    x, log_det = transform.inverse(y)
    eps = _precision(node, y)
    slack = (evidence.slack + eps * jnp.abs(y)) * jnp.exp(log_det) + eps * jnp.abs(x)
    return evidence._replace(value=x, log_jacobian=evidence.log_jacobian + log_det, slack=slack)


def _precision(node: Node, value: Numeric) -> float:
    return float(np.finfo(node.dtype if node.is_float else jnp.result_type(value)).eps)


def _undone(transform: Transform, span: Span) -> Span:
    """The interval that a monotone transform maps into `span`. Infinite ends stay infinite."""
    rises: Numeric = transform.is_increasing
    (first, last), (least, most) = ends(transform.domain), ends(transform.codomain)
    inner = transform.codomain.feasible_like(0.0)

    def undo(end: Numeric) -> Numeric:
        is_outside = (end <= least) | (end >= most)
        x = transform.inverse(jnp.where(is_outside, inner, end))[0]
        is_edge = jnp.isfinite(end) & ((end == least) | (end == most))
        is_lower = jnp.equal(end <= least, rises)
        edge, beyond = jnp.where(is_lower, first, last), jnp.where(is_lower, -math.inf, math.inf)
        return jnp.where(is_outside, jnp.where(is_edge, edge, beyond), x)

    low, high = undo(span.low), undo(span.high)
    return Span(
        choose(rises, low, high),
        choose(rises, high, low),
        choose(rises, span.has_low, span.has_high),
        choose(rises, span.has_high, span.has_low),
        span.applies,
    )


def _within_domain(ledger: Ledger, claim: Claim, node: Node, domain: tuple[float, float]) -> Claim:
    """Leave it to the draw to show that the operand stays in the domain, unless that is known."""
    facts, (low, high) = ledger.facts[claim.node], domain
    if low <= facts.low and facts.high <= high:
        return claim
    if (earlier := claim.evidence.domain) is not None:
        low, high = jnp.maximum(earlier.low, low), jnp.minimum(earlier.high, high)  # type: ignore[assignment]
    claim = claim.onto(claim.node, domain=Span(low, high))
    return replace(claim, domain_limit=node, excludes_reals=True)


def refuse_beyond_domain(ledger: Ledger, claim: Claim, low: Numeric, high: Numeric) -> None:
    """For a claim that goes no further, on elements that lie between these bounds."""
    if (domain := claim.evidence.domain) is not None:
        strays = _exceeds(domain.low, low) | _exceeds(high, domain.high)
        ledger.refuse_if(strays, claim.evidence.active, domain_reason(claim))


def _exceeds(first: Numeric, second: Numeric) -> Numeric:
    """By more than rounding."""
    excess = jnp.subtract(first, second)
    return (excess == math.inf) | (excess > 64 * np.finfo(excess.dtype).eps * (1 + jnp.abs(first)))


def domain_reason(claim: Claim) -> str:
    assert claim.domain_limit is not None
    return (
        f"{claim.domain_limit.origin} is one-to-one on only some numbers, and its operand may lie "
        "beyond those"
    )


def through_matrix(ledger: Ledger, claim: Claim, node: Operation, position: int) -> list[Claim]:
    """A product with a known square matrix. The claim is on all the elements, in order."""
    operand, matrix = node.operands[position], node.operands[1 - position]
    contracted, batches = node.params["dimension_numbers"]
    if any(batches) or len(contracted[0]) != 1 or matrix.shape != matrix.shape[:1] * 2:
        raise Refusal(f"{node.origin} is not a product with one square matrix")
    if not claim.evidence.is_certain or claim.evidence.domain is not None:
        raise Refusal(f"the result of {node.origin} is not known exactly")
    factor = jnp.asarray(ledger.values.whole(matrix), float)
    factor = factor if contracted[1 - position][0] == 1 else factor.T
    sign, log_det = jnp.linalg.slogdet(factor)
    ledger.refuse_if(sign == 0, None, f"the matrix in {node.origin} is singular")

    def mixed(weights: Numeric, vector: Numeric) -> Any:
        array = jnp.broadcast_to(vector, node.size).reshape(node.shape)
        product = jnp.tensordot(weights, array, (1, 0 if position else array.ndim - 1))
        return jnp.moveaxis(product, 0, contracted[position][0]).reshape(-1)

    def log_slope(values: Values) -> Numeric:
        return jnp.linalg.slogdet(values.whole(matrix))[1] * (node.size // len(factor))

    ledger.slopes[ledger.values.graph].append(log_slope)
    evidence, inverse = claim.evidence, jnp.linalg.inv(factor)
    slack = evidence.slack + len(factor) * _precision(node, factor) * jnp.abs(evidence.value)
    claim = claim.onto(
        operand,
        value=mixed(inverse, evidence.value),
        log_jacobian=evidence.log_jacobian - log_det / len(factor),
        slack=mixed(jnp.abs(inverse), slack),
    )
    leans = ledger.is_continuous(node, claim.indices).any()
    return [replace(claim, arithmetic=node, leaning=node if leans else claim.leaning)]
