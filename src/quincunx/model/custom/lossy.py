"""Carrying evidence back through choices, censoring and binning."""

import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import lax

from quincunx.model.custom.evidence import Branch, Claim, Evidence, Span, both
from quincunx.model.custom.ledger import Ledger
from quincunx.model.custom.nodes import Elementwise, Operation, Refusal, Wrapped
from quincunx.model.custom.smooth import domain_reason, refuse_beyond_domain
from quincunx.probability.arrays import Numeric

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_ROUNDINGS = {"floor", "ceil", "round", "convert_element_type"}
LOSSY = {"max", "min", *_COMPARISONS, *_ROUNDINGS}


def through_branches(ledger: Ledger, claim: Claim, node: Operation) -> list[Claim]:
    """A choice by a known flag. Each side has the evidence, where it was chosen."""
    flag, *cases = node.operands
    chosen, active = ledger.values.at(flag, claim.indices), claim.evidence.active
    return [
        replace(
            claim.onto(case, active=both(active, chosen == side)),
            branches=(*claim.branches, Branch(node, side, claim.indices, active is None)),
        )
        for side, case in enumerate(cases)
    ]


def through_flag(ledger: Ledger, claim: Claim, node: Operation) -> list[Claim]:
    """A choice between two known values, which shows the flag."""
    flag, *cases = node.operands
    refuse_singular(claim)
    if any(ledger.is_continuous(case, claim.indices).any() for case in cases):
        raise _repeats(node)
    evidence = claim.evidence
    numbers = [ledger.number_at(case, claim.indices) for case in cases]
    refuse_beyond_domain(ledger, claim, jnp.minimum(*numbers), jnp.maximum(*numbers))
    allows = [agrees(evidence, number) for number in numbers]
    ledger.rule_out(~(allows[0] | allows[1]), evidence.active)
    if evidence.span is None:
        reason = f"{node.origin} chooses between equal values, which hides its condition"
        ledger.refuse_if(allows[0] & allows[1], evidence.active, reason)
        found = Evidence(allows[1].astype(float), active=evidence.active)
    else:
        span = Span(jnp.where(allows[0], -math.inf, 1.0), jnp.where(allows[1], math.inf, 0.0))
        found = Evidence(0.0, active=evidence.active, span=span)
    return [Claim(flag, claim.indices, found, claim.branches)]


def through_lossy(ledger: Ledger, claim: Claim, node: Operation, position: int) -> list[Claim]:
    operand, evidence = node.operands[position], claim.evidence
    if node.name == "convert_element_type":
        is_narrow = operand.dtype != bool and node.dtype.itemsize < min(
            4, operand.dtype.itemsize + 1
        )
        if is_narrow or (node.dtype.kind == "u" and operand.dtype.kind not in "ub"):
            raise Refusal(f"the conversion to {node.dtype} in {node.origin} may lose information")
        if node.is_float or not operand.is_float:
            return [claim.onto(operand)]
    if node.name in _ROUNDINGS and ledger.facts[operand].is_whole:
        return [claim.onto(operand)]
    refuse_singular(claim)
    if evidence.domain is not None:
        raise Refusal(domain_reason(claim))
    if node.name in _ROUNDINGS:
        span = _unrounded(node, *_whole_numbers(ledger, evidence))
        binned = Evidence(0.0, active=evidence.active, span=span)
        return [Claim(operand, claim.indices, binned, claim.branches, binning=node)]
    bound = ledger.number_at(node.operands[1 - position], claim.indices)
    if node.name not in _COMPARISONS:
        if ledger.is_continuous(node.operands[1 - position], claim.indices).any():
            raise _repeats(node)
        return [replace(claim, node=operand, evidence=_unclipped(ledger, node, evidence, bound))]
    first, last = _whole_numbers(ledger, evidence)
    ledger.rule_out((first > 1) | (last < 0), evidence.active)
    name = _as_inequality(ledger, node) if node.name in ("eq", "ne") else node.name
    is_greater = (name in ("gt", "ge")) == (position == 0)
    allows_below, allows_above = (first <= 0, last >= 1)[:: 1 if is_greater else -1]
    is_tie_above = (name in ("le", "ge")) == is_greater
    low, high = jnp.where(allows_below, -math.inf, bound), jnp.where(allows_above, math.inf, bound)
    span = Span(low, high, is_tie_above, not is_tie_above)
    return [
        Claim(
            operand, claim.indices, Evidence(0.0, active=evidence.active, span=span), claim.branches
        )
    ]


def _as_inequality(ledger: Ledger, node: Operation) -> str:
    """Where one operand never passes the other, as with `coin == 1` or `count != 0`."""
    first, second = (ledger.facts[x] for x in node.operands)
    if first.low >= second.high:
        return "le" if node.name == "eq" else "gt"
    if first.high <= second.low:
        return "ge" if node.name == "eq" else "lt"
    raise Refusal(f"{node.origin} tests for a value that is not at an end of the range")


def _repeats(node: Operation) -> Refusal:
    return Refusal(f"{node.origin} may repeat a continuous draw that another element reveals")


def snapped_to_bounds(ledger: Ledger, claim: Claim) -> Numeric:
    """The claim's value, with a clipped one exactly at its bound: later steps may test for that."""
    value, waiting = claim.evidence.value, [claim.node]
    while waiting:
        match node := waiting.pop():
            case Wrapped():
                waiting.append(node.written_out)
            case Elementwise(name="max" | "min") if node.is_float:
                for operand in node.operands:
                    if ledger.values.known_at(operand, claim.indices).all():
                        bound = ledger.number_at(operand, claim.indices)
                        value = jnp.where(claim.evidence.equals(bound), bound, value)
                    else:
                        waiting.append(operand)
    return value


def refuse_singular(claim: Claim) -> None:
    """For a claim that has reached values with probabilities of their own."""
    if claim.leaning is not None:
        raise Refusal(
            f"{claim.leaning.origin} combines a continuous draw that another element reveals with "
            "a value that has point masses, so the result has no density"
        )


def agrees(evidence: Evidence, number: Numeric) -> Numeric:
    """Whether the evidence allows an element to be this number."""
    if (span := evidence.span) is None:
        return evidence.equals(number)
    above = jnp.where(span.has_low, number >= span.low, number > span.low)
    within = above & jnp.where(span.has_high, number <= span.high, number < span.high)
    return (
        within if span.applies is None else jnp.where(span.applies, within, evidence.equals(number))
    )


def whole_ends(span: Span) -> tuple[Numeric, Numeric]:
    """The first and last whole numbers in a span whose ends may have been rounded."""

    def snapped(end: Numeric) -> Numeric:
        end = lax.stop_gradient(jnp.asarray(end, float))
        is_whole = jnp.abs(end - jnp.round(end)) <= 4 * np.finfo(end.dtype).eps * jnp.abs(end)
        return jnp.where(is_whole, jnp.round(end), end)

    low, high = snapped(span.low), snapped(span.high)
    first = jnp.where(span.has_low, jnp.ceil(low), jnp.floor(low) + 1)
    return first, jnp.where(span.has_high, jnp.floor(high), jnp.ceil(high) - 1)


def as_whole(ledger: Ledger, evidence: Evidence) -> Evidence:
    """Rounded to whole numbers. A value that is not near one is impossible."""
    if evidence.is_exact is False:
        return evidence
    whole = jnp.round(lax.stop_gradient(evidence.value))
    is_off = (~evidence.equals(whole) & ~jnp.isnan(whole)) | jnp.isinf(whole)
    ledger.rule_out(is_off, evidence.is_exact)
    return evidence._replace(value=whole, slack=0.0)


def _whole_numbers(ledger: Ledger, evidence: Evidence) -> tuple[Numeric, Numeric]:
    """The first and last that the evidence allows."""
    first = last = as_whole(ledger, evidence).value
    ledger.add(jnp.where(both(jnp.isnan(first), evidence.is_exact), math.nan, 0.0))
    if (span := evidence.span) is not None:
        applies = True if span.applies is None else span.applies
        first, last = (jnp.where(applies, end, first) for end in whole_ends(span))
        ledger.rule_out(first > last, evidence.active)
    return first, last


def _unrounded(node: Operation, first: Numeric, last: Numeric) -> Span:
    if node.name == "floor":
        return Span(first, last + 1, True, False)
    if node.name == "ceil":
        return Span(first - 1, last, False, True)
    if node.name != "round":  # A conversion rounds towards zero.
        return Span(first - (first <= 0), last + (last >= 0), first > 0, last < 0)
    if node.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return Span(first - 0.5, last + 0.5, first % 2 == 0, last % 2 == 0)
    return Span(first - 0.5, last + 0.5, first > 0, last < 0)


def _unclipped(ledger: Ledger, node: Operation, evidence: Evidence, bound: Numeric) -> Evidence:
    """At the bound the operand may be anywhere beyond it, and past the bound is impossible."""
    is_max, is_at_bound = node.name == "max", agrees(evidence, bound)
    span = evidence.span or Span(evidence.value, evidence.value, applies=False)
    applies = True if span.applies is None else span.applies
    low, high = (jnp.where(applies, end, bound) for end in (span.low, span.high))
    inner = jnp.where(applies, high if is_max else low, evidence.value)
    ledger.rule_out(~is_at_bound & (inner <= bound if is_max else inner >= bound), evidence.active)
    span = Span(
        jnp.where(is_at_bound, -math.inf, low) if is_max else low,
        high if is_max else jnp.where(is_at_bound, math.inf, high),
        jnp.where(applies, span.has_low, True),
        jnp.where(applies, span.has_high, True),
        None if span.applies is None else applies | is_at_bound,
    )
    return evidence._replace(span=span)
